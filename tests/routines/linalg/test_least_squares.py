import numpy as np

from tests.harness import Case, cases, sample
from tests.reasons import SEVERAL

TALL, Z, SQUARE = sample(40, 3), sample(12, 3, dtype=complex), sample(5, 5)
DEFICIENT = TALL[:, [0, 1, 2, 0]]
FEW = ["rows", "columns", "uneven", "grid"]


def fit(source, *arrays, **options):
    return Case(
        source, *arrays, **{"moves": 2, "small": True, "rtol": 1e-11, "layouts": FEW, **options}
    )


@cases(
    fit("np.linalg.lstsq(a, b)", TALL, sample(40), layouts=None, moves=1),
    fit("(np.linalg.lstsq(a, b), np.linalg.lstsq(a, b[:, :2], 0.9))", Z, sample(12, 9)),
    fit("(np.linalg.lstsq(a, b), np.linalg.lstsq(a, b[:, 0]))", DEFICIENT, sample(40, 9)),
    fit("np.linalg.lstsq(a, b, -1)", Z.T.copy(), sample(3)),
    fit("np.linalg.lstsq(a, b)", TALL.astype("f4"), sample(40, 2, dtype="f4"), rtol=1e-6),
    fit("np.linalg.lstsq(a, b)", sample(4, 3, dtype=int), sample(4, dtype=int)),
    fit("np.linalg.lstsq(np.eye(5) + 1, a)", SQUARE),
    fit("np.linalg.lstsq(a, b)", TALL, sample(39), layouts=["rows"], raises=np.linalg.LinAlgError),
    fit("(np.linalg.pinv(a), np.linalg.pinv(a.T), np.linalg.pinv(a, rtol=0.9))", Z),
    fit("np.linalg.pinv(a, rtol=None).ravel('K')", DEFICIENT),
    fit("[np.linalg.matrix_rank(x) for x in (a, a.T, a[0], 0 * a)]", DEFICIENT, moves=SEVERAL(8)),
    fit("(np.linalg.matrix_rank(a, 19), np.linalg.matrix_rank(a, rtol=0.9))", TALL, moves=2.8),
    fit("(np.linalg.cond(a), np.linalg.cond(a.T, -2))", TALL, moves=2.8),
    fit("[np.linalg.cond(x, p) for x in (a, 0 * a) for p in (1, 'fro')]", SQUARE, moves=2.8),
    fit("np.linalg.cond(a, 1)", TALL, layouts=["rows"], raises=np.linalg.LinAlgError),
)
def test_against_numpy(case):
    case.check()
