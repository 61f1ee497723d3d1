import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, line, sample

A, B, V = sample(7, 5), sample(7, 5, dtype="i2"), sample(9)
FEW = ("rows", "reversed", "grid", "partial")


@cases(
    Case("np.concatenate([a, b, a[:0], np.ones((2, 5), 'f4')])", A, B, moves=1),
    Case("np.concat((a, b), -1)", A, B, moves=0, layouts=("rows", "uneven", "reversed")),
    Case("np.concatenate([a, 1.5], axis=None)", A.astype("f4"), moves=1),
    Case("np.concatenate(a)", A, moves=2, layouts=FEW),
    Case("np.concatenate([a, a], 1).ravel('K')", A, moves=1, layouts=["transposed"]),
    Case("np.concatenate([a[3:], a[:3]], out=b)", A, -A, moves=2),
    Case("np.concatenate([a, a], dtype=int)", A, moves=0, layouts=FEW, raises=TypeError),
    Case("np.concatenate([a, a.T])", A, moves=0, layouts=FEW, raises=ValueError),
    Case("np.concatenate([a, a[0]])", A, moves=0, layouts=FEW, raises=ValueError),
    Case("np.concatenate([a, ['long word']])", np.array(list("abcde")), moves=1),
    Case("(np.stack([a, a + 1]), np.stack((a, a), -1, dtype='f4'), np.dstack([a, a]))", A, moves=0),
    Case("np.stack([a, a[1:]])", A, moves=0, layouts=FEW, raises=ValueError),
    Case("(np.vstack([a[5], a[0], a[2], a[6], range(5)]), np.hstack([a, a]))", A, moves=1),
    Case("(np.hstack([0, a, [1, 2]]), np.append(a, 3), np.append([[1]], a))", V, moves=1),
    Case("(np.column_stack([a, a * 2, range(9)]), np.vstack([a, a]))", V, moves=0),
    Case("np.block([[a, b], [np.ones((1, 9)), 7]])", A, B, moves=1),
    Case("(np.block(a), np.block([[[a]], [[a]]]))", V, moves=0, layouts=FEW),
    Case("np.block([[a], a])", V, moves=0, layouts=FEW, raises=ValueError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize(
    "join",
    [
        lambda x: np.concatenate([x, x, x]),
        lambda x: np.concatenate([x[:2], np.ones((90, 3))]),
        lambda x: np.stack(list(x)),
    ],
)
def test_results_are_balanced(join):
    x = sample(48, 3)
    joined = join(da.distribute(x))
    assert_same(joined, join(x))
    assert joined.local_nbytes <= 1.3 * joined.nbytes / line().size


def test_a_small_addition_moves_nothing():
    x = da.arange(100.0)
    with da.forbid_communication():
        np.concatenate([[0], x, [1, 2]])
