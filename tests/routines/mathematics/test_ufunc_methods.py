import numpy as np

from tests.harness import Case, cases, sample

A, LONG = sample(12, 7), sample(200)


@cases(
    Case("np.subtract.outer(a, b)", sample(9), sample(5), moves=2),
    Case("(np.multiply.outer(a, [1, 2]), np.add.outer(2, a), np.divmod.outer(a, 2))", A, moves=0),
    Case("np.add.outer(a, b, dtype='f4')", A, sample(2, 3), moves=1, layouts=["rows", "grid"]),
    Case("np.add.reduceat(a, [0, 7, 7, 150, 20, 199])", LONG, moves=0, small=True),
    Case("np.add.reduceat(a, b)", LONG, sample(90, dtype=int) * 37 % 200, moves=0, small=True),
    Case("np.add.reduceat(a, b)", LONG, np.arange(400) // 2, moves=0, small=True),
    Case("np.add.reduceat(a, [0, 150])", np.arange(200).astype("m8[s]"), moves=0, small=True),
    Case("[np.maximum.reduceat(a, [5, 1, 4], k) for k in (0, -1)]", A, moves=0, small=True),
    Case("np.logical_or.reduceat(a, b)", LONG > 4, np.arange(0, 200, 9), moves=0, small=True),
    Case("np.subtract.reduceat(a, [0, 5])", A, moves=1),
    Case("np.add.reduceat(a, [])", LONG, moves=0, small=True),
    Case("np.add.reduceat(a, [0, 200])", LONG, moves=0, raises=IndexError),
)
def test_against_numpy(case):
    case.check()
