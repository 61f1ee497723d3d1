import numpy as np

from tests.harness import Case, cases, sample

A, V, W, POINTS = sample(20, 9), sample(200), sample(200, seed=1), sample(200, 3)
LABELS = sample(200, dtype="u1") % 7
FEW = ["uneven", "grid", "partial"]


def counts(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0, "small": True, "layouts": FEW, **options})


@cases(
    counts("(np.histogram(a), np.histogram_bin_edges(a, 3))", A, layouts=None),
    counts("(np.histogram(a, 4, (-1, 2), True), np.histogram(a, [-9, 0, 1]))", A.astype("f4")),
    counts("np.histogram(a, 7, weights=b)", V, W, layouts=None),
    counts("np.histogram(a, b, density=True)", V, np.arange(-3.0, 4)),
    counts("np.histogram(a, range=(a.min(), a.max() / 2))", V),
    counts("(np.histogram(a[:0]), np.histogram(a * 0), np.histogram(a > 0))", V),
    counts("np.histogram(a)", np.append(V, np.nan), raises=ValueError),
    counts("np.histogram(a, weights=a[1:])", V, raises=ValueError),
    counts("np.histogram2d(a, b, (3, 4))", V, W, layouts=None),
    counts("np.histogram2d(a, b, [-5, 0, 1], density=True, weights=abs(a))", V, W),
    counts("np.histogram2d(a, b[1:])", V, W, raises=ValueError),
    counts("np.histogramdd(a, (2, 3, 2))", POINTS, moves=1, layouts=None),
    counts("(np.histogramdd([a, b], 3, [None, (0, 1)]), np.histogramdd(a))", V, W),
    counts("(np.bincount(a), np.bincount(a, b, 12))", LABELS, W, layouts=None),
    counts("(np.bincount(a[:0], minlength=2), np.bincount(a > 3), np.bincount(a * 0))", LABELS),
    counts("np.bincount(a)", np.arange(8, -2, -1), raises=ValueError),
    counts("np.bincount(a)", V, raises=TypeError),
)
def test_against_numpy(case):
    case.check()
