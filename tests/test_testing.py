import numpy as np
import pytest

import distarray as da
import distarray.testing as testing


@pytest.mark.parametrize(
    "name",
    ["equal", "almost_equal", "allclose", "array_equal", "array_almost_equal", "array_max_ulp"],
)
def test_assertions_pass_and_fail_on_every_rank(name):
    assertion, x = getattr(testing, f"assert_{name}"), da.arange(6.0)
    assertion(x, np.arange(6.0))
    assertion(x.sum(), 15)
    with pytest.raises(AssertionError):
        assertion(x, x * (x < 5))


def test_nested_values_and_other_names():
    testing.assert_equal({"a": [da.arange(3)]}, {"a": [[0, 1, 2]]})
    testing.assert_raises(ValueError, np.reshape, da.arange(3), 2)
