import numpy as np

from tests.harness import Case, cases, sample

A, CUBE = sample(7, 5, dtype=int) // 20, sample(2, 3, 5) > 0
NUMBERS = sample(4, 6, dtype=int) % 30
FEW = ("rows", "columns", "uneven", "grid")


@cases(
    Case("(a.nonzero(), np.where(a), np.flatnonzero(a), np.argwhere(a))", A, moves=1),
    Case("(np.nonzero(a), np.nonzero(a[:, :0]), np.nonzero(a & False))", CUBE, moves=2),
    Case("np.nonzero(a)", np.array(["", "a", "", "0", "b"]), moves=0.1, layouts=FEW),
    Case("np.nonzero(a[0, 0, ...])", A, moves=0, layouts=["rows"], raises=ValueError),
    Case("(np.unravel_index(a, (2, 3, 5)), np.unravel_index(a, (6, 5), 'F'))", NUMBERS, moves=0.1),
    Case("np.unravel_index(a, (4, 5))", NUMBERS, moves=0, layouts=FEW, raises=ValueError),
    Case(
        "np.ravel_multi_index((a, 2, -a), (30, 3, 4), ('raise', 'clip', 'wrap'))", NUMBERS, moves=1
    ),
    Case("np.ravel_multi_index(a[:2], (30, 30), order='F')", NUMBERS, moves=1, small=True),
    Case(
        "np.ravel_multi_index((a, a), (30, 20))", NUMBERS, moves=0, layouts=FEW, raises=ValueError
    ),
    Case("a[np.ix_(b > 0, b[:3])]", A, np.array([3, 0, 4, 0, 1, 1, 2]), moves=1),
    Case("a[:5][np.diag_indices_from(a[:5])]", A, moves=2, layouts=FEW),
    Case("(np.tril_indices_from(a), np.triu_indices_from(a, -1))", A, moves=1, layouts=FEW),
)
def test_against_numpy(case):
    case.check()
