import numpy as np
import pytest

from distarray.routines.statistics import histograms
from tests.harness import Case, cases, line, sample
from tests.reasons import LARGER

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


def sharded(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": LARGER(30), **options})


ODD = np.append(V[3:], [np.nan, np.inf, 2.0])


@cases(
    sharded("np.bincount(a, minlength=300), np.bincount(a * 40, b)", LABELS, W, rtol=0),
    sharded("np.histogram(a, 300)[0], np.histogram(a, 300, (-1, 2), True)[0]", A.astype("f4")),
    sharded("np.histogram(a, 300, (-1, 2), weights=b)[0]", ODD, W.astype("f4")),
    sharded("np.histogram(a, np.arange(-150, 150), weights=a)[0]", sample(200, dtype="i2")),
    sharded("np.histogram2d(a, b, (20, 30), [(-1, 2), (0, 9)], weights=a)[0]", ODD, W),
    sharded("np.histogram2d(a, b, np.arange(-9, 9), density=True)[0]", V, W),
    sharded("np.histogramdd(a, (7, 8, 9))[0]", POINTS),
    sharded("np.histogram2d(a, b, 30, weights=a * 1j)", V, W, raises=TypeError),
)
def test_a_large_table_is_sharded(case, monkeypatch):
    monkeypatch.setattr(histograms, "MOST_REPLICATED", 100)
    if line().size == 1:
        pytest.skip("one rank holds every table whole")
    case.check()
