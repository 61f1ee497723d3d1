from functools import partial

import numpy as np

from tests import harness
from tests.harness import cases, sample
from tests.reasons import INDICES

A, B, LINE = sample(7, 5), sample(7, 5, seed=1), sample(11)
COUNTS, PLACES = np.array([2, 0, 1, 3, 0, 0, 4]), np.array([7, 0, -2, 3, 3, 0])
FEW = ("rows", "columns", "uneven", "grid")
# These routines are built on indexing by arrays, whose own tests cover every layout.
Case = partial(harness.Case, layouts=("columns", "uneven", "owner", "grid", "boxes", "partial"))


@cases(
    Case("(np.compress(b, a, 0), a.compress(b[:3], 1), a.compress([0, 1, 1]))", A, COUNTS, moves=1),
    Case("np.compress(b, a, 1)", A, COUNTS, moves=0, layouts=FEW, raises=IndexError),
    Case("(np.extract(b > 0, a), np.extract(b[0], a))", A, B, moves=1, layouts=FEW),
    Case("(a.repeat(2, 0), np.repeat(a, [3], 1), a.repeat(0, 0))", A, moves=0),
    Case("(np.repeat(a, b, 0), a.repeat([1, 0, 2, 0, 1], 1), a.repeat(2))", A, COUNTS, moves=1),
    Case("np.repeat(a, b - 1, 0)", A, COUNTS, moves=0, layouts=FEW, raises=ValueError),
    Case("np.repeat(a, b, 1)", A, COUNTS, moves=0, layouts=["rows"], raises=ValueError),
    Case("(np.delete(a, -1, 0), np.delete(a, np.s_[::2], 1), np.delete(a, [], 0))", A, moves=1),
    Case("(np.delete(a, b, 0), np.delete(a, b > 0, 0), np.delete(a, b))", A, COUNTS, moves=1),
    Case("np.delete(a, 2, 0)", A.astype(">f8"), moves=1, layouts=["rows"]),
    Case("np.delete(a, 7, 0)", A, moves=0, layouts=["rows"], raises=IndexError),
    Case("np.delete(a, [True], 0)", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("(np.insert(a, 2, b[:, 0], 1), np.insert(a, [-1], b[:2], 0))", A, B, moves=1),
    Case(
        "(np.insert(a, b, c[:6], 0), np.insert(a, b, 9))",
        A,
        PLACES,
        B,
        moves=INDICES(9),
        layouts=FEW,
    ),
    Case("(np.insert(a, [11, 0, 4], [1, 2, 3]), np.insert(a, np.s_[::4], 0))", LINE, moves=1),
    Case("(np.insert(a[:0], [0, 0], [1, 2]), np.insert(a, [], 1))", LINE, moves=1, small=True),
    Case("np.insert(a, [12, 0], 0)", LINE, moves=0, layouts=["rows"], raises=IndexError),
    Case("np.insert(a, 12, 0)", LINE, moves=0, layouts=["rows"], raises=IndexError),
    Case("[np.trim_zeros(a, ends) for ends in ('fb', 'f', 'B')]", np.pad(A, (2, 1)), moves=1),
    Case("(np.trim_zeros(a, axis=1), np.trim_zeros(a * 0))", np.pad(A, 1), moves=2, layouts=FEW),
)
def test_against_numpy(case):
    case.check()
