"""Views in NumPy that are linked copies here, on some ranks or on all."""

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


@pytest.mark.parametrize("dtype", ["u1", "c16"])
def test_another_item_size(dtype):
    def function(xp):
        a, _ = pair(xp, -1)
        raw = a.view(dtype)
        raw[0, 1] = 0
        a[2] += 1
        return a, raw

    assert_same(function(da), function(np))


@pytest.mark.host_only
@pytest.mark.parametrize("frozen", [0, 1])
def test_a_read_only_side_still_follows_the_other(frozen):
    flat = da.arange(15.0)
    sides = [flat, flat.reshape(5, 3)]
    sides[frozen].flags.writeable = False
    sides[1 - frozen] += 1
    assert_same(sides[frozen].ravel(), np.arange(1.0, 16))


def test_a_reshape_that_moved_data_does_not_own_it():
    flat = da.zeros(15)
    da.require(flat.reshape(5, 3), requirements="O")[...] = 1
    assert not flat.any()


def test_an_array_still_owns_its_data_after_a_resize():
    x = da.ones((6, 4), order="F")
    x.resize(24)
    x.resize(36)
    x.resize(4, 9)
    assert x.flags.owndata and x.sum() == 24


def test_fortran_order_ignores_axes_of_length_one():
    x = da.zeros((4, 6))
    da.asfortranarray(x.T[None])[...] = 1
    assert x.all()


def test_a_broadcast_array_is_flattened_in_the_order_of_numpys_iterator():
    for shape in [(3,), (2, 1), (1, 3)]:
        ours, numpys = (xp.arange(np.prod(shape)).reshape(shape) for xp in (da, np))
        assert_same(*[np.broadcast_to(x, (4, 2, 3)).ravel("K") for x in (ours, numpys)])
