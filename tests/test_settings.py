"""The program sets a setting with the same words as the environment does."""

import pytest

import distarray as da


def test_settings_take_text():
    with da.config.override(gather_limit="4MiB", pool_limit=1e6, defer="off", wait_warning="inf"):
        assert (da.config.gather_limit, da.config.pool_limit) == (4 << 20, 10**6)
        assert da.config.defer is False and da.config.wait_warning == float("inf")
        with pytest.raises(da.GatherLimitError, match="4"):
            da.zeros(600_000).tolist()


@pytest.mark.parametrize(
    "bad",
    [{"gather_limit": "lots"}, {"pool_limit": -1}, {"defer": "maybe"}, {"wait_warning": None}],
)
def test_a_bad_value_is_refused_and_changes_nothing(bad):
    before = repr(da.config)
    with pytest.raises(ValueError, match=next(iter(bad))), da.config.override(compile=False, **bad):
        pass
    assert repr(da.config) == before
