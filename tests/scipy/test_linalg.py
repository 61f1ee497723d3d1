import numpy as np
import pytest
import scipy.linalg

import distarray as da
from distarray.primitives.factoring import cyclic
from distarray.routines.linalg import square
from distarray.scipy import linalg
from tests.harness import assert_same, cases, place, sample
from tests.reasons import PANELS
from tests.scipy.oracle import Call

RNG = np.random.default_rng(0)
A, Z = RNG.normal(size=(14, 14)), RNG.normal(size=(14, 14)) + 1j * RNG.normal(size=(14, 14))
HEAVY, POSITIVE = Z + 8 * np.eye(14), Z @ Z.conj().T + np.eye(14)
B, BANDS = sample(14, 4), sample(6, 3, 14) + np.array([[0], [20], [0]])


@pytest.fixture(autouse=True)
def narrow_panels(monkeypatch):
    monkeypatch.setattr(cyclic, "MIN_WIDTH", 4)
    monkeypatch.setattr(square, "SMALL_ORDER", 4)


def call(source, *arrays, **options):
    return Call(source, *arrays, **{"moves": 2, "rtol": 1e-10, "small": True, **options})


@cases(
    call("linalg.solve_triangular(a, b)", HEAVY, B, layouts=None, small=False, moves=PANELS(5)),
    call("[linalg.solve_triangular(a, b, t, True, t == 'T') for t in 'NTC']", HEAVY, B[:, 0]),
    call("linalg.solve_triangular(a, b)", np.triu(A, 1), B, raises=np.linalg.LinAlgError),
    call("linalg.solve_triangular(a, b)", A, B[1:], raises=ValueError),
    call("linalg.solve_triangular(a, b)", np.where(A > 2, np.inf, A), B, raises=ValueError),
    call("linalg.solve_triangular(a, b)", np.stack([HEAVY, HEAVY.T] * 2), B),
    call(
        "linalg.cholesky(a), linalg.cholesky(a, True), np.triu(linalg.cho_factor(a)[0])", POSITIVE
    ),
    call(
        "[linalg.cho_solve(linalg.cho_factor(a, low), b) for low in (0, 1)]", POSITIVE, B, moves=1
    ),
    call("linalg.cholesky(a)", A, raises=np.linalg.LinAlgError),
    call("linalg.lu_factor(a), linalg.lu(a)", Z),
    call("linalg.lu(a, p_indices=True), linalg.lu(a.T, True), linalg.lu_factor(a.T)", A[:, :9]),
    call("[linalg.lu_solve(linalg.lu_factor(a), b, t) for t in range(3)]", Z, B, moves=1),
    call("linalg.solve_banded((1, 1), a, b)", BANDS, sample(6, 14, 2), moves=1, small=False),
    call("linalg.solve_banded((1, 1), a, b)", BANDS[0], B, small=False, moves=2.8),
    call(
        "linalg.solve_banded((1, 1), a, b)",
        BANDS * (np.arange(6) < 5)[:, None, None],
        B[:, 0],
        raises=np.linalg.LinAlgError,
    ),
    call("linalg.solveh_banded(a, b, lower=True)", BANDS[:, 1:], B[:, 0]),
    call("linalg.solve(a, b), linalg.solve(a, b, assume_a='pos')", POSITIVE, B, moves=1),
    call("linalg.inv(a), np.float64(linalg.det(a)), np.float64(linalg.norm(a, 1))", A),
    call("linalg.svd(a), linalg.svdvals(a), linalg.qr(a), linalg.qr(a, mode='economic')", B),
)
def test_against_scipy(case):
    case.check()


def test_a_singular_factorisation_warns():
    with pytest.warns(scipy.linalg.LinAlgWarning, match="number 2"):
        linalg.lu_factor(place(np.ones((6, 6)), "rows"))


def test_eigh_of_a_large_matrix():
    with da.config.override(gather_limit=0):
        values, vectors = linalg.eigh(place(POSITIVE, "rows"), subset_by_index=(2, 5))
        within = linalg.eigvalsh(place(POSITIVE, "rows"), subset_by_value=(3, 40))
    assert_same(values, scipy.linalg.eigvalsh(POSITIVE)[2:6], 1e-12)
    assert_same(POSITIVE @ vectors, (vectors * values).to_numpy(), 1e-12)
    assert_same(within, scipy.linalg.eigvalsh(POSITIVE, subset_by_value=(3, 40)), 1e-12)


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1e160, "f8"), (1e-170, "f8"), (1e25, "f4"), (1e-25, "f4"), (1e160, "c16"), (0, "f8")],
)
def test_the_length_of_a_vector_needs_no_square_to_fit(scale, dtype):
    vector = (sample(30) * scale).astype(dtype)
    length = linalg.norm(place(vector, "rows"))
    assert type(length) is float
    assert length == pytest.approx(scipy.linalg.norm(vector), rel=1e-6, abs=0)
