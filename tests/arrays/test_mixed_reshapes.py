"""A reshape that is a view on some ranks and a linked copy on others."""

import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same, line


def pair(xp, shape):
    """Only rank 0 has rows of the first, and its block has other strides than NumPy's array."""
    whole = xp.arange(12.0 * line().size * 36).reshape(-1, 6, 6)
    a = np.cumsum(whole.T, 0).T[:8]
    return a, a.reshape(shape)


def test_loops_over_the_elements_of_both():
    def function(a, flat):
        return sum([float(flat[j]) * float(a[j % 8, 1, 1]) for j in range(40)])

    assert function(*pair(da, -1)) == function(*pair(np, -1))


def test_both_multiply_a_spectrum():
    def function(*arrays):
        return [np.fft.fftn(x) * x for x in arrays]

    assert_same(function(*pair(da, (8, 36))), function(*pair(np, (8, 36))), rtol=1e-12)


def test_all_ranks_see_that_they_share_memory():
    a, flat = pair(da, -1)
    assert flat.base is a.base is not None
    assert np.shares_memory(a.base, flat)


def test_a_view_stays_one_when_its_shape_is_set():
    a, _ = pair(da, -1)
    a.shape = (a.size,)
    with pytest.raises(ValueError, match="does not own"):
        a.resize(400)


def test_elements_that_were_fetched_ahead_do_not_survive_a_resize():
    x = da.arange(100.0)
    assert [float(x[k]) for k in range(12)] == list(range(12))
    x.resize(10)
    x.resize(100)
    assert x[12] == 0
