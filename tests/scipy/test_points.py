"""Interpolation, distances and sums of exponentials."""

import numpy as np
import pytest
import scipy.interpolate

import distarray as da
from distarray.scipy import interpolate
from distarray.scipy.spatial import pairs
from tests.harness import assert_same, cases, place, sample
from tests.reasons import SEVERAL
from tests.scipy.oracle import Call

VALUES, SPOTS, A, B = sample(20, 7), sample(5, 8, 2) / 5, sample(17, 3), sample(9, 3)
GRID = "(np.linspace(-1, 1, 20) ** 3, np.linspace(1, -1, 7))"


def grid(source, *arrays, **options):
    return Call(source.replace("GRID", GRID), *arrays, **{"moves": 2, **options})


@cases(
    grid("interpolate.interpn(GRID, a, b)", VALUES, SPOTS, layouts=None),
    grid("interpolate.interpn(GRID, a, b * 1.5, 'nearest', False, -1)", VALUES, SPOTS),
    grid("interpolate.interpn(GRID, a, b * 1.5, 'pchip', False, None)", VALUES, SPOTS[0]),
    grid("interpolate.interpn(GRID, a, b * 1.5)", VALUES, SPOTS, raises=ValueError),
    grid("interpolate.interpn(GRID, a, b)", VALUES[1:], SPOTS, raises=ValueError),
    grid("interpolate.interpn(GRID, a, [0.5, 0.25])", sample(20, 7, 4, dtype=int), small=True),
    grid(
        "interpolate.RegularGridInterpolator(GRID, a)((b[0, :, :1], b[1, :, 1]))",
        VALUES * 1j,
        SPOTS,
        moves=2.8,
    ),
    grid("interpolate.RegularGridInterpolator(GRID, np.eye(20, 7), 'cubic')(a)", SPOTS, moves=2),
    Call("spatial.distance.cdist(a, b)", A, B, moves=1, layouts=None),
    Call("spatial.distance.cdist(b, a, lambda u, v: u[0] - v[1])", A, B, moves=1),
    Call(
        "[spatial.distance.cdist(a, b, m) for m in ('seuclidean', 'mahalanobis')]",
        A,
        B,
        moves=SEVERAL(5),
    ),
    Call(
        "spatial.distance.cdist(a, b, 'minkowski', p=3, out=c) is c", A, B, sample(17, 9), moves=1
    ),
    Call("spatial.distance.cdist(a, b, 'nearness')", A, B, moves=3, raises=ValueError),
    Call("special.softmax(a, 0), special.log_softmax(a), special.erf(a)", A, moves=1),
    Call("special.logsumexp(a), special.logsumexp(a * 300, 0)", A, moves=1, small=True),
    Call(
        "special.logsumexp(a, 1)",
        np.array([[-np.inf] * 2, [np.inf, 1], [0, -50]]),
        moves=1,
        small=True,
    ),
)
def test_against_scipy(case):
    case.check()


def test_distances_in_several_panels(monkeypatch):
    monkeypatch.setattr(pairs, "_PANEL_ELEMENTS", 12)
    Call("spatial.distance.cdist(a, b), spatial.distance.cdist(b, a)", A, B, moves=2).check()


def test_a_spline_through_a_sharded_grid_gathers():
    nodes = np.linspace(-1, 1, 20), np.linspace(-1, 1, 7)
    f = interpolate.RegularGridInterpolator(nodes, place(VALUES, "rows"), "cubic")
    assert isinstance(f, interpolate.RegularGridInterpolator)
    with pytest.warns(da.GatherWarning, match="cubic"):
        assert_same(f(SPOTS), scipy.interpolate.interpn(nodes, VALUES, SPOTS, "cubic"))
