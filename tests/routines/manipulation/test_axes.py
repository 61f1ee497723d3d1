import weakref

import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, line, sample
from tests.reasons import SEVERAL

A, CUBE = sample(6, 4), sample(3, 4, 5)


@cases(
    Case("(a.T, a.mT, a.transpose(1, 0, 2), np.transpose(a, (-1, 0, 1)))", CUBE, moves=0),
    Case("(a.swapaxes(0, 1), np.moveaxis(a, 0, -1), np.rollaxis(a, 2))", CUBE, moves=0),
    Case("np.linalg.matrix_transpose(a)", CUBE, moves=0),
    Case("a.transpose(0, 1)", CUBE, moves=0, raises=ValueError),
    Case("(np.expand_dims(a, (0, 2)), a[:1].squeeze(), np.squeeze(a[:, 2:3], 1))", A, moves=0),
    Case("a.squeeze(0)", A, moves=0, raises=ValueError),
    Case("(np.flip(a), np.flip(a, -2))", A, moves=0),
    Case("(np.broadcast_to(a, (2, 6, 4)), np.broadcast_to(a[2:3], (5, 4)))", A, moves=0),
    Case("(np.flipud(a), np.fliplr(a), [np.rot90(a, k, (2, 0)) for k in range(4)])", CUBE, moves=0),
    Case("(np.atleast_1d(a), np.atleast_2d(a[0], a), np.atleast_3d(a, a[0]))", A, moves=0),
    Case("np.broadcast_arrays(a, a[:, :1], a[1])", A, moves=0),
    Case("np.lib.stride_tricks.sliding_window_view(a, (3, 2))", A, moves=2),
    Case("np.lib.stride_tricks.sliding_window_view(a, (2, 3), (0, 0))[::2]", A, moves=2),
    Case("np.lib.stride_tricks.sliding_window_view(a, 2, 1)", CUBE, moves=0),
    Case(
        "np.lib.stride_tricks.sliding_window_view(a, 7, 0)",
        A,
        moves=0,
        layouts=["rows"],
        raises=ValueError,
    ),
    Case(
        "(np.shares_memory(a[::2], a[1::2]), np.shares_memory(a[-1], a.T), np.min_scalar_type(a),"
        " np.may_share_memory(a, a + 1), np.shares_memory(a, a.reshape(8, 3)[2:]))",
        A,
        moves=2,
    ),
    Case("np.broadcast_to(a, (6, 5))", A, moves=0, raises=ValueError),
    Case("(a.reshape(6, 1, 4), a[None].reshape(6, 4, 1), a.reshape(6, -1))", A, moves=0),
    Case("a.reshape(8, 3)", A, moves=2),
    Case("a.reshape(2, 12)", A, moves=2),
    Case("a.reshape(-1)", A, moves=2),
    Case("a.reshape(3, 8, order='F')", A, moves=2),
    Case("a.reshape(12, 5)", CUBE, moves=2),
    Case("a.reshape(3, 2, 2, 5)", CUBE, moves=2),
    Case("a.reshape(10, 10)", np.arange(100), moves=1),
    Case("a.reshape(24, copy=True)", A, moves=2),
    Case("a.T.reshape(24, copy=False)", A, moves=2, may_raise=ValueError),
    Case("a[::2].reshape(3, 2, 2)", A, moves=2),
    Case("(a.ravel(), a.ravel('F'), a.ravel('K'), a.flatten(), a[:, 1].ravel())", A, moves=1),
    Case("(a[:0].reshape(4, 0), a[:1, :1].reshape(()), a[0, 0, ...].reshape(1, 1))", A, moves=0),
    Case("a.reshape(5, 5)", A, moves=0, raises=ValueError),
    Case("a.reshape(-1, -1)", A, moves=0, raises=ValueError),
    Case("a.reshape(8, 3)[1] = 0", A, moves=1),
    Case("a.ravel()[::5] += 1", A, moves=1),
    Case("t = a.T + 0; t.reshape(-1)[:3] = 9; a[...] = t.T", A, moves=1),
    Case(
        "r = a.reshape(8, 3); s = a.reshape(2, 12); r[0] = 1; s[1] += r[0, 0]", A, moves=SEVERAL(4)
    ),
    Case("(np.shape(a), np.ndim(a), np.size(a, 1), np.result_type(a, 1j), a.nbytes)", A, moves=0),
    Case(
        "(np.can_cast(a, int), np.common_type(a), np.iscomplexobj(a), np.isrealobj(a))", A, moves=0
    ),
    Case(
        "(a.strides, a[::2].T.strides, a.flags.c_contiguous, (a + 1).flags.f_contiguous)",
        A,
        moves=0,
    ),
)
def test_against_numpy(case):
    case.check()


def test_a_moved_reshape_does_not_keep_its_source():
    source = da.arange(100)
    square, block = source.reshape(10, 10), weakref.ref(source._block)
    del source
    assert block() is None or square.base is not None
    square[0] = -1
    with da.forbid_communication():
        square += 1
    assert_same(square[:2], np.array([[0] * 10, range(11, 21)]))


def test_a_lagging_reshape_says_so_rather_than_show_old_blocks():
    source = da.distribute(A, line(), da.ChunkShardingSpec(1, [0, 0, line().size - 1]))
    flat = source.reshape(-1)
    source[0] = 0
    assert "out of date" in repr(flat)
    with pytest.raises(da.StaleViewError, match="wait"):
        flat.to_local()
    assert flat.wait().to_local().ndim == 1


def test_reshapes_follow_each_other_when_the_arrays_between_are_gone():
    def function(source):
        first, second = source.reshape(-1), source.reshape(2, 12)
        third = source.reshape(8, 3).reshape(3, 8)
        source += 1
        del source
        first[0] = 1
        third[2] *= 2
        return first, second, third

    spec = da.ChunkShardingSpec(1, [0, 0, line().size - 1])
    assert_same(function(da.distribute(A, line(), spec)), function(A.copy()))
