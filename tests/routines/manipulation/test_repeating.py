import numpy as np
import pytest

import distarray as da
from tests.harness import LAYOUTS, Case, assert_same, cases, line, place, sample
from tests.reasons import SEVERAL

A, V = sample(7, 5), sample(9, dtype="i4")
FEW = ("rows", "reversed", "grid", "partial")


@cases(
    Case("(np.roll(a, 2, 0), np.roll(a, (-1, 8, 1), (0, -1, 0)), np.roll(a, 7, 0))", A, moves=1),
    Case("(np.roll(a, 3), np.roll(a[:0], 1, 0), np.roll(a, (1, 2)))", A, moves=SEVERAL(4)),
    Case(
        "[np.roll(a, (1, 2), (0, k)) for k in (1, 1.0)]", A, moves=1, layouts=FEW, raises=TypeError
    ),
    Case("np.roll(a, 1, 2)", A, moves=0, layouts=FEW, raises=np.exceptions.AxisError),
    Case("(np.tile(a, 2), np.tile(a, (2, 3, 1)), np.tile(a, 1), np.tile(a, (0, 2)))", A, moves=2.8),
    Case("(np.tile(a, 20), np.tile(a, (20, 1)))", V, moves=1),
    Case("np.tile(a[2], (20, 2))", A, moves=1),
    Case("np.tile(a, -1)", V, moves=0, layouts=FEW, raises=ValueError),
    Case("(np.resize(a, (4, 6)), np.resize(a, 5), np.resize(a[:0], (2, 3)))", V, moves=1),
    Case("(np.outer(a, b), np.outer([1, 2], b))", A, V, moves=1),
    Case("(np.kron(a, b), np.kron(b, a[:2, :2]), np.kron(2, a))", A, V, moves=1),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "partial"])
def test_roll_keeps_the_layout(layout):
    x = place(A, layout)
    assert np.roll(x, 2, 0).shards == np.roll(x, 2).shards == x.shards


def test_roll_sends_only_a_halo():
    x = da.zeros((100, 10))
    with da.trace_communication() as trace:
        np.roll(x, (1, 3), (0, 1))
    assert trace.bytes_received <= 10 * x.itemsize


def test_copies_of_one_row_are_spread():
    tiled = np.tile(da.distribute(A)[0], (48, 1))
    assert tiled.local_nbytes <= 1.3 * tiled.nbytes / line().size
    assert_same(tiled, np.tile(A[0], (48, 1)))
