import numpy as np
import pytest

import distarray as da
from distarray.backends import lapack
from distarray.layout.lattice import Lattice
from distarray.primitives.factoring import cyclic, cyclic_grid
from distarray.routines.linalg import square
from tests.harness import Case, assert_same, cases, line, place, sample
from tests.reasons import PANELS

A, Z = sample(14, 14), sample(14, 14, dtype=complex)
np.fill_diagonal(A, 0)  # Elimination without pivoting fails at once.
POSITIVE = Z @ Z.conj().T + np.triu(A, 1) / 8
FEW = ["rows", "columns", "grid"]


def dense(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": PANELS(20), "rtol": 1e-10, "layouts": FEW, **options})


@pytest.fixture(params=[3, 64], ids=["blocked", "one panel"])
def width(request, monkeypatch):
    monkeypatch.setattr(cyclic, "MIN_WIDTH", request.param)
    monkeypatch.setattr(square, "SMALL_ORDER", request.param)


DENSE = cases(
    dense("np.linalg.solve(a, b)", A, sample(14, 5), layouts=None),
    dense("(np.linalg.solve(a, b), np.linalg.solve(a, np.arange(14)))", Z, sample(14)),
    dense("np.linalg.solve(a, b)", A.astype("f4"), sample(2, 14, 3, dtype="f4"), rtol=1e-6),
    dense("np.linalg.solve(a, b)", A, sample(14, 0)),
    dense("np.linalg.solve(a, b)", A, sample(13), layouts=["rows"], raises=ValueError),
    dense("(np.linalg.inv(a), np.linalg.inv(b))", Z, sample(14, 14, dtype="i1")),
    dense("(np.linalg.det(a), np.linalg.slogdet(a[::-1]), np.linalg.slogdet(b))", A, Z, small=True),
    dense("(np.linalg.det(a), np.linalg.slogdet(a))", A * (np.arange(14) != 9), small=True),
    dense("np.linalg.inv(a)", A * (np.arange(14) != 9), raises=np.linalg.LinAlgError),
    dense("np.linalg.solve(a, a[0])", np.ones((14, 14)), raises=np.linalg.LinAlgError),
    dense("np.linalg.cholesky(a)", POSITIVE, layouts=None),
    dense("np.linalg.cholesky(a, upper=True)", POSITIVE.astype("c8"), rtol=1e-6),
    dense("np.linalg.cholesky(a)", np.diag(12.5 - np.arange(14)), raises=np.linalg.LinAlgError),
    dense("np.linalg.inv(a)", sample(14, 5), layouts=["rows"], raises=np.linalg.LinAlgError),
    dense("(np.linalg.inv(a), np.linalg.det(a))", sample(0, 0), small=True),
)


@DENSE
def test_against_numpy(case, width):
    case.check()


@DENSE
def test_where_lapack_cannot_be_reached(case, monkeypatch):
    monkeypatch.setattr(cyclic, "MIN_WIDTH", 10)
    monkeypatch.setattr(square, "SMALL_ORDER", 10)
    monkeypatch.setattr(lapack, "_routine", lambda *_: None)
    Case(case.source, *case.arrays, **case.options | {"layouts": ["rows"]}).check()


@DENSE
def test_on_a_grid_of_ranks(case, monkeypatch):
    """Four ranks are too few to gain by it; tests/jobs/test_scaling.py bounds the traffic."""
    if line().size != 4:
        pytest.skip("it takes 2 x 2 ranks")
    monkeypatch.setattr(cyclic, "MIN_WIDTH", 3)
    monkeypatch.setattr(square, "SMALL_ORDER", 3)
    monkeypatch.setattr(cyclic_grid, "lattice_of", lambda ranks: Lattice((2, 2)))
    Case(case.source, *case.arrays, **case.options | {"moves": PANELS(40)}).check()


def test_large_system_is_backward_stable_and_never_whole_on_a_rank():
    rng = np.random.default_rng(0)
    u, v = np.linalg.qr(rng.normal(size=(2, 300, 300))).Q
    a = u * np.logspace(0, -12, 300) @ v
    b, sharded = a @ np.ones(300), place(a, "rows")
    with da.trace_communication() as trace:
        x = np.linalg.solve(sharded, b)
    assert all(event.bytes_received < a.nbytes / 3 for event in trace.events)
    assert abs(a @ np.asarray(x) - b).max() < 1e-14
    assert_same(np.linalg.slogdet(sharded), np.linalg.slogdet(a), rtol=1e-6)


def test_large_cholesky_factor_of_a_nearly_singular_kernel():
    points = np.linspace(0, 1, 300)
    a = np.exp(-((points[:, None] - points) ** 2)) + 1e-11 * np.eye(300)
    factor = np.linalg.cholesky(da.distribute(a, line()))
    assert factor.placements == (da.Shard(0),)
    assert_same(factor @ factor.T, a)
