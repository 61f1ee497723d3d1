import tracemalloc

import numpy as np
import pytest

import distarray as da
from distarray.primitives.factoring import cyclic, tridiagonal
from tests.harness import Case, assert_same, cases, line, place, sample
from tests.reasons import PANELS

N = 45


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    monkeypatch.setattr(cyclic, "MIN_WIDTH", 8)
    monkeypatch.setattr(tridiagonal, "LEAF", 6)
    with da.config.override(gather_limit=0):
        yield


def rotated(values, seed=0):
    q = np.linalg.qr(np.random.default_rng(seed).normal(size=(N, N)))[0]
    return q * values @ q.T


def banded(diagonal, beside):
    return np.diag(diagonal) + np.diag(beside, 1) + np.diag(beside, -1)


HARD = {
    "random": sample(N, N) + sample(N, N).T,
    "complex": sample(N, N, dtype=complex) + sample(N, N, dtype=complex).conj().T,
    "repeated": rotated(np.arange(N) // 15 - 1.0),
    "clustered": rotated(1 + 1e-14 * np.arange(N)),
    "graded": rotated(np.logspace(0, -30, N)),
    "rank one": np.ones((N, N)),
    "zero": np.zeros((N, N)),
    "identity": np.eye(N),
    "wilkinson": banded(abs(np.arange(N) - 22.0), np.ones(N - 1)),
    "glued": banded(np.arange(N) % 5.0, np.where(np.arange(N - 1) % 5 == 4, 1e-9, 1)),
    "huge": rotated(np.arange(N)) * 1e300,
    "tiny": rotated(np.arange(N)) * 1e-290,
}


def assert_close(actual, expected, scale=1):
    assert abs(actual - expected).max() <= 2e-14 * scale


def assert_orthonormal(columns):
    assert_close(columns.conj().T @ columns, np.eye(columns.shape[1]))


@pytest.mark.parametrize("name", HARD)
def test_eigh(name):
    a = HARD[name]
    expected, (values, vectors) = np.linalg.eigvalsh(a), np.linalg.eigh(place(a, "rows"))
    assert not vectors._layout.replicated
    values, vectors, scale = values.to_numpy(), vectors.to_numpy(), abs(expected).max()
    assert_close(values, expected, scale)
    assert_close(a @ vectors, vectors * values, scale)
    assert_orthonormal(vectors)


SHAPES = {"tall": sample(70, 20), "nearly square": sample(25, 21, dtype=complex)}
SHAPES |= {"wide": sample(12, 3) @ sample(3, 30), "one column": sample(9, 1)}


@pytest.mark.thorough
@pytest.mark.parametrize("name", [*HARD, *SHAPES])
def test_svd(name):
    a = (HARD | SHAPES)[name]
    expected = np.linalg.svd(a, full := name != "tall")
    u, s, vh = factors = [x.to_numpy() for x in np.linalg.svd(place(a, "grid"), full)]
    assert [x.shape for x in factors] == [x.shape for x in expected]
    assert_close(s, expected.S, s[0])
    assert_close(u[:, : len(s)] * s @ vh[: len(s)], a, s[0])
    assert_orthonormal(u)
    assert_orthonormal(vh.T)


def large(source, *arrays, **options):
    defaults = {
        "moves": 2,
        "small": True,
        "rtol": 1e-10,
        "layouts": ["uneven", "boxes", "partial"],
    }
    return Case(source, *arrays, **defaults | options)


@cases(
    large("np.linalg.qr(a)", sample(20, 20), moves=1),
    large("[np.linalg.qr(a, mode) for mode in ('complete', 'r', 'raw')]", SHAPES["nearly square"]),
    large("np.linalg.qr(a)", sample(11, 30, dtype="f4"), rtol=1e-6),
    large(
        "(np.linalg.eigvalsh(a), np.linalg.eigvalsh(a, 'U'))",
        sample(12, 12, dtype=complex),
        moves=PANELS(15),
    ),
    large(
        "(np.linalg.svdvals(a), np.linalg.svd(a, 0, 0, True))",
        sample(12, 12, dtype=int),
        moves=PANELS(35),
    ),
    large("(np.linalg.pinv(a), np.linalg.cond(a))", sample(9, 9), moves=PANELS(36)),
    large("np.linalg.lstsq(a, a[0] + 1)", sample(9, 9), moves=PANELS(57)),
    large("np.linalg.matrix_rank(a)", HARD["repeated"], moves=PANELS(16)),
    large("np.linalg.svd(a)", np.full((9, 9), np.nan), raises=np.linalg.LinAlgError),
    large("np.linalg.eigh(a)", sample(9, 8), raises=np.linalg.LinAlgError),
    large("np.linalg.eigh(a, 'X')", sample(9, 9), raises=ValueError),
)
def test_against_numpy(case):
    case.check()


def test_qr_of_deficient_rank():
    q, r = np.linalg.qr(place(HARD["rank one"], "rows"))
    assert_orthonormal(q.to_numpy())
    assert_same(q @ r, HARD["rank one"])


@pytest.mark.thorough
@pytest.mark.host_only
@pytest.mark.parametrize(("name", "blocks"), [("eigh", 5), ("qr", 5), ("svd", 9)])
def test_a_rank_needs_a_few_times_its_block(monkeypatch, name, blocks):
    monkeypatch.setattr(tridiagonal, "LEAF", 128)
    monkeypatch.setattr(tridiagonal, "_TILE_COLUMNS", 32)
    monkeypatch.setattr(cyclic, "_STRIP_ELEMENTS", 1)
    x = da.random.default_rng(0).random((1000, 1000), mesh=line())
    da.release_buffers()
    with da.config.override(pool_limit=0):
        tracemalloc.start()
        getattr(np.linalg, name)(x)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < blocks * x.nbytes / line().size + 3e6
