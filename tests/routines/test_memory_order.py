"""Results lie in memory as NumPy's do, so that a write through ``ravel()`` lands or not alike."""

from itertools import permutations

import numpy as np
import pytest

import distarray as da
from tests.harness import assert_same

SOURCES = """
x.sum(1); x.mean(0); x.std(2); np.nanmax(x, 1); np.nanmean(x, 1); np.ptp(x, 1); np.median(x, 1)
np.quantile(x, 0.3, 1); x.argmax(1); np.linalg.norm(x, axis=1); x.sum(1, where=x > 0.5)
np.logical_xor.reduce(x > 0.5, 1); x.cumsum(1); np.diff(x, axis=1); np.sort(x, 1); np.argsort(x, 1)
x[[1, 2]]; x[:, [1, 2]]; x[x[:, :, 0] > 0.2]; x[0, 0][(x * 3).astype(int)]; np.take(x, [1, 2], 1)
np.delete(x, [1, 2], 1); np.delete(x, [1, 2], 0); np.delete(x, 1, 2); np.delete(x, slice(1, 3), 1)
np.insert(x, [1, 2], 0, 1); np.tile(x, 2); np.array([x, x]); np.round(x, 1); np.round(x)
np.interp(x, [0, 1], [1, 2]); np.digitize(x, [0.5, 0]); np.select([x > 0.5], [x]); x.imag
np.choose((x > 0.5) * 1, [x, -x]); np.vectorize(abs)(x); np.isreal(x); np.iscomplex(x); x.byteswap()
np.packbits(x > 0.5, 1); np.unpackbits((x * 99).astype("u1"), 1, 9); np.dot(x, 2)
x[0][(x * 3).astype(int)]; x.take((x * 3).astype(int)); x.take([0, 1], 0); x.flat[x.argsort()]
np.dot(x[0], 2); np.einsum("ijk,ijk->ki", x, x)
np.einsum("ijk,ljk->il", x, x, optimize=True)
"""


@pytest.mark.parametrize("source", SOURCES.strip().replace("\n", "; ").split("; "))
def test_a_write_through_ravel_lands_if_it_does_in_numpy(source):
    a = np.random.default_rng(0).random((6, 5, 4))
    for order in permutations(range(3)):
        ours, theirs = (eval(source, {"np": m, "x": m.array(a).transpose(order)}) for m in (da, np))
        assert ours.flags.c_contiguous == theirs.flags.c_contiguous, order
        assert ours.flags.f_contiguous == theirs.flags.f_contiguous, order
        if theirs.flags.writeable:
            ours.ravel()[::2] = theirs.ravel()[::2] = 0
        assert_same(ours, theirs)


def test_calls_that_change_nothing_give_the_array_itself():
    x = da.arange(6.0)[::2]
    assert x.astype(float, order="k", copy=False) is x and np.squeeze(x) is x


def test_a_view_of_a_replicated_array_knows_its_base():
    x = da.ones((2, 3, 4), placements=[da.Replicate()])
    view = np.moveaxis(x, 0, -1)
    assert view.base is x and np.flip(view).base is x and not view.flags.owndata
    assert np.sort(view).base is None
