import numpy as np

from tests.harness import Case, cases, sample

A, LONG = sample(24, 20), sample(400)
POINTS = np.cumsum(abs(sample(400, seed=1)) + 1)
FEW = ["uneven", "reversed", "grid"]


def halo(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0.05, "layouts": FEW, **options})


@cases(
    halo("(np.diff(a), np.diff(a, 3), np.diff(a, 0), np.diff(a > 0))", LONG, layouts=None),
    halo("(np.diff(a, axis=0), np.diff(a), np.diff(a[:1], axis=0))", A, moves=0.3),
    halo("np.diff(a)", sample(9, dtype="M8[D]")),
    halo("np.diff(a, -1)", LONG, raises=ValueError),
    halo("(np.diff(a, prepend=0), np.diff(a, 2, append=a[:2], prepend=[1, 2]))", LONG, moves=2),
    halo("np.diff(a, axis=0, append=1.5)", A, moves=1),
    halo("(np.ediff1d(a), np.ediff1d(a, [1, 2], 3))", LONG, moves=1, layouts=None),
    halo("np.ediff1d(a, to_begin=0.5)", sample(9, dtype=int), raises=TypeError),
    halo("(np.trapezoid(a), np.trapezoid(a, b))", LONG, POINTS, small=True, layouts=None),
    halo("(np.trapezoid(a, np.arange(24), axis=0), np.trapezoid(a, a, 2))", A, small=True),
    halo("(np.unwrap(a), np.unwrap(a, 4), np.unwrap(a, period=2))", LONG, layouts=None, rtol=1e-12),
    halo("(np.unwrap(a, period=8), np.unwrap(a, axis=0, period=7))", A.astype("i2") * 4, moves=1),
    halo("(np.gradient(a), np.gradient(a, 0.5, edge_order=2))", LONG, layouts=None),
    halo("(np.gradient(a, b), np.gradient(a, b, edge_order=2))", LONG, POINTS),
    halo("np.gradient(a, b)", LONG, POINTS.astype("m8[s]")),
    halo("np.gradient(a)", A.astype("f4"), moves=0.6, layouts=None),
    halo("np.gradient(a, np.arange(20), np.arange(24) ** 2, axis=(1, 0))", A.astype("i1"), moves=2),
    halo("np.gradient(a)", sample(9, dtype="M8[D]")),
    halo("[np.gradient(a[:n]) for n in (2, 3, 4)]", LONG),
    halo("[np.gradient(a[:n], b[:n]) for n in (3, 4)]", LONG, POINTS),
    halo("np.gradient(a[:2], edge_order=2)", LONG, raises=ValueError),
    halo("np.gradient(a, 1, 2, 3)", A, raises=TypeError),
)
def test_against_numpy(case):
    case.check()
