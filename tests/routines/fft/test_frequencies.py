import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, sample


@cases(
    Case("(np.fft.fftshift(a), np.fft.ifftshift(a))", sample(7, 5), moves=2),
    Case(
        "(np.fft.fftshift(a, 1), np.fft.ifftshift(a, [-1]))",
        sample(7, 5),
        moves=0,
        layouts=["rows"],
    ),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
def test_frequencies_are_distributed_and_exact(name):
    ours, numpys = getattr(da.fft, name), getattr(np.fft, name)
    for n in (1, 8, 9):
        with da.forbid_communication():
            result = ours(n, 0.3)
        assert result.placements == (da.Shard(0),)
        assert_same(result, numpys(n, 0.3), rtol=0)
    assert_same(ours(6, da.arange(3.0)[2]), numpys(6, 2.0), rtol=0)
    with pytest.raises(ValueError, match="integer"):
        ours(4.0)
