import numpy as np
import pytest
import scipy.sparse
from scipy import special

import distarray as da
from distarray.autodiff import grad
from distarray.graph import queue
from tests.autodiff.differences import check_derivative, function_of, noise
from tests.harness import assert_same, place

A, B, V, W = noise(7, 6), noise(7, 6, seed=1), noise(6), noise(7)
T, M, S = noise(4, 5, 6), noise(6, 5), noise()
Z, Y = noise(7, 6, dtype=complex), noise(7, 6, dtype=complex, seed=1)
SQUARE = noise(6, 6) / 3 + 2 * np.eye(6)
COMPLEX_SQUARE = noise(6, 6, dtype=complex) / 4 + 2 * np.eye(6)
STACK = noise(4, 3, 3) / 3 + 2 * np.eye(3)
LONG = noise(40)

UNARY = (
    "positive negative conjugate absolute sign square reciprocal exp exp2 expm1 log1p sin cos tan "
    "arcsin arccos arctan sinh cosh tanh arcsinh arctanh real imag angle"
)
REAL = "fabs cbrt deg2rad rad2deg sinc floor rint round nan_to_num"
BINARY = "maximum minimum fmax fmin remainder fmod arctan2 hypot logaddexp logaddexp2 copysign"

ELEMENTWISE = [
    *[(f"np.{name}(a)", x) for name in UNARY.split() for x in (A, Z)],
    *[(f"np.{name}(a)", A) for name in REAL.split()],
    *[
        (f"np.{name}(a + 2)", x)
        for name in ["sqrt", "log", "log2", "log10", "arccosh"]
        for x in (A, Z)
    ],
    *[(f"np.{name}(a, b)", A, B) for name in BINARY.split()],
]

# Source, operands, and perhaps how many all-to-alls of them the pullback may add.
CASES = [
    ("a + b, a - b, a * b, a / b, -a, 2 / a, 1 - a", A, B),
    ("a * b, b / a, a - b", Z, A),
    ("a * b + c", A, V, S, 1),
    ("(a + 2) ** b, a**2, a**3, 2**a, a**0, abs(a) ** 0.5", A, B),
    ("(a + 2) ** b", Z, Y),
    ("np.where(a > b, a, 2 * b), np.clip(a, -0.5, 0.5), a.clip(b), divmod(a, b)[1]", A, B),
    ("np.divide(a, b * (b > 0), out=np.zeros_like(a), where=b > 0)", A, B),
    ("np.select([a > 0.5, a > 0], [a, b], 1), np.polyval([1, 2, 3], a)", A, B),
    ("np.subtract.outer(a, b), np.outer(a, b)", V, W, 4),
    ("a.astype(complex), a.copy(), np.array(a, like=a), da.asarray(a), np.copy(a)", A),
    ("a.sum(), a.sum(0), np.sum(a, (0, 2), keepdims=True), np.add.reduce(a)", T),
    ("a.mean(), a.mean(1), a.mean(0, where=a > -0.8), a.sum(where=a > 0)", A),
    ("a.max(), a.min(0), np.maximum.reduce(a, 1), np.ptp(a, 0)", A),
    ("a.prod(0), (a * (a > -0.7)).prod(1), np.logaddexp.reduce(a, 1)", A, 1),
    ("a.var(), a.std(0, ddof=1), np.average(a, 1, b), np.average(a, weights=a + 2)", A, V, 1),
    ("a.var(0), a.prod(1), np.linalg.norm(a)", Z, 1),
    ("x = np.where(a > 0.7, np.nan, a); np.nansum(x), np.nanmean(x, 0), np.nanstd(x, 0)", A, 1),
    ("a.cumsum(0), a.cumsum(1), np.cumulative_sum(a, axis=0, include_initial=True)", A),
    ("a.cumsum(), a.cumprod(0), (a * (a > -0.7)).cumprod(1)", A, 2),
    ("np.maximum.accumulate(a, 0), np.minimum.accumulate(a, 1)", A, 4),
    ("np.median(a, 0), np.percentile(a, [10, 75]), np.quantile(a, 0.3, 1, keepdims=True)", A, 9),
    ("np.cov(a), np.corrcoef(a, rowvar=False), np.trace(a, 1)", A, 2),
    ("a @ b, a.dot(b)", A, M, 2),
    ("a @ b, np.dot(c, a), b @ b, np.inner(a, b)", A, V, W, 2),
    ("a @ b, a @ c, c @ a.mT, a.mT @ a, np.dot(b.T, a.mT)", T, M, V, 2),
    ("a @ b.T, np.vdot(a, b), np.vecdot(a, b), np.matvec(a, b[0])", Z, Y, 2),
    ("np.tensordot(a, b, ([1, 2], [1, 0])), np.einsum('...j,jk', a, b)", T, M, 2),
    ("np.einsum('ij,kj,k->i', a, b, c), np.einsum('ij,ij->', a, b[:1])", A, B, W, 2),
    ("np.einsum('ii', a), np.einsum('ii->i', a), np.einsum('ij->i', a)", SQUARE, 1),
    ("np.kron(a[:2], b), np.cross(a[:, :3], a[:, 3:])", A, V, 4),
    ("a.T, a.reshape(3, -1), a.ravel(), a.flatten('F'), a.reshape(6, 7, order='F')", A, 2),
    ("a.transpose(2, 0, 1), np.moveaxis(a, 0, -1), a.swapaxes(0, 1), np.flip(a), np.rot90(a)", T),
    ("a[None].squeeze(0), np.expand_dims(a, 1), np.atleast_3d(a), np.fliplr(a)", A),
    ("np.broadcast_to(a, (3, 7, 6)), np.broadcast_arrays(a, b)", A, V, 1),
    ("np.diagonal(a, 1), np.diag(b, -1), np.triu(a), np.tril(a, 1)", A, V, 2),
    ("np.lib.stride_tricks.sliding_window_view(a, 3).sum(-1)", LONG),
    ("np.split(a, 2, 1), np.array_split(a, 3), np.unstack(a)[2], list(a)[-1]", A),
    ("a[1:-1], a[::-2, 3], a[2], a[3, 4], a[..., None, 1:]", A),
    ("a[[0, 6, 0]], a[:, [1, 1, -1]], a[[0, 1], [2, 2]], a[a > 0], a[b > 0]", A, W, 2),
    ("np.take(a, [3, 3, 40]), a.take([8], 0, mode='wrap'), np.delete(a, 2, 1)", A, 2),
    ("np.take_along_axis(a, np.argsort(b, 0)[:3], 0)", A, B, 4),
    ("np.bincount(np.array([0, 3, 3, 1, 0, 5]), a), np.choose(1 * (a > 0), [a, a * a])", V, 2),
    ("a[1:-1] = b[2:] * a[:-2]; a", A, B, 1),
    ("a[1:] += a[:-1] * b; a[0] = 0; a[:, 0] *= a[:, 1]; a -= b; a", A, V, 1),
    ("a[2, 3] = a[0, 0] * b; a[2, 3] += a[1, 1]; a[4] = b; a", A, S),
    ("a[a > 0] = b; a[a < 0] *= a[a < 0]; a", A, S, 1),
    ("a[[0, 3, 0]] = b[:3]; a[[1, -6]] += b[4:6]; a[[2, 5], [1, 1]] = b[0, :2]; a", A, B, 3),
    ("np.add.at(a, [0, 3, 0], b[:3]); np.subtract.at(a, ([1, 1], [2, 2]), b[0, 0]); a", A, B, 2),
    ("v = a.T[1:]; w = a[2]; v *= v; a[2] += 1; a * a, v, w", A, 1),
    ("a = a.copy(); v = a.reshape(-1); y = a * a; v[5:20] = b[:15]; a.T * y.T", A, LONG, 3),
    ("a.real += b; a.imag[1:] = b[1:] ** 2; a.imag *= b; a * a", Z, A),
    ("np.multiply(a, b, out=a); np.copyto(b, a, where=a > 0); np.exp(b, b); b", A, B),
    ("np.fill_diagonal(a, b); np.put(a, [1, 9], b[:2]); np.putmask(a, a < 0, 2 * a); a", A, V, 2),
    ("x = np.zeros_like(a); x[1:] = a[:-1]; x.fill(x.sum()); x + np.full_like(a, b)", A, S),
    ("x = da.zeros((7, 6)); x[1:] = a[1:]; x += da.full((7, 6), b); x", A, S, 2),
    ("np.array([a[0], b, [a[0, 0], 1, 2, 3, 4, b[1]]], like=a)", A, V, 2),
    ("np.concatenate([a, b, np.ones((1, 6))]), np.hstack([a, b]), np.append(a, b)", A, B, 1),
    ("np.stack([a, b], -1), np.vstack([a, a[0]]), np.block([[a, b], [b, a]])", A, B, 1),
    ("np.column_stack([a, b]), np.dstack([a, a]), np.meshgrid(b, b[1:])", A, W, 4),
    ("np.insert(a, 2, b, 1), np.insert(a, [4, 1], b[:2], 1), np.insert(b, 0, a[0, 0])", A, W, 4),
    ("np.roll(a, 1, 0), np.roll(a, (2, -1), (0, 1)), np.roll(a, 5)", A),
    ("np.pad(a, 1), np.pad(a, ((2, 0), (1, 3)), 'edge'), np.pad(a, 1, constant_values=b)", A, S),
    ("[np.pad(a, (2, 9), mode) for mode in ('wrap', 'reflect', 'symmetric')]", A, 3),
    ("np.repeat(a, 2, 0), a.repeat([1, 0, 2, 1, 1, 3], 1), np.tile(a, (2, 1, 2))", A, 6),
    (
        "np.diff(a, 2, 0), np.diff(a, prepend=0, append=b[:, :1]), np.trapezoid(a, b, axis=0)",
        A,
        B,
        1,
    ),
    ("np.gradient(a, b), np.gradient(a, np.arange(7) ** 2, axis=0, edge_order=2)", A, S, 1),
    (
        "[f(a, b, m) for f in (np.convolve, np.correlate) for m in ('full', 'same', 'valid')]",
        LONG,
        V,
        6,
    ),
    ("np.convolve(b, a, 'same'), np.correlate(b, a, 'same')", LONG, V, 3),
    ("np.interp(a, np.linspace(-0.8, 0.8, 6), b), np.linspace(b[0], b[1], 5)", LONG, V, 4),
    ("np.sort(a, 0), np.sort(a), np.sort(a, None), np.partition(a, 2)[:, 2]", A, 9),
    ("np.fft.fft(a), np.fft.ifft2(a, norm='ortho'), np.fft.fftn(a, (4, 9), (0, 1))", Z, 1),
    ("np.fft.rfft(a), np.fft.rfft(a, axis=0), np.fft.rfft2(a, (8, 5)), np.fft.ihfft(a)", A, 1),
    ("np.fft.irfft(a), np.fft.irfft2(a, (7, 7)), np.fft.hfft(a, 13), np.fft.fftshift(a)", Z, 1),
    ("np.linalg.solve(a, b), np.linalg.solve(a, c)", SQUARE, V, M, 3),
    ("np.linalg.solve(a, b[0, 0]), np.linalg.cholesky(a), np.linalg.det(b)", STACK, STACK, 3),
    ("np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)", SQUARE, 9),
    ("np.linalg.cholesky(a), np.linalg.inv(a), np.linalg.eigvalsh(a)", COMPLEX_SQUARE, 9),
    ("np.linalg.slogdet(a)[1], np.linalg.matrix_power(a, 3), np.linalg.eigh(a)[1] ** 2", SQUARE, 9),
    ("[np.linalg.norm(a, k, 0) for k in (None, 1, 3, np.inf)], np.linalg.norm(a)", A, 1),
    ("[np.linalg.norm(a, k) for k in ('fro', 1, -np.inf, 2, 'nuc')], np.linalg.svdvals(a)", A, 9),
    ("da.distribute(a, da.default_mesh(), da.Shard(1)) ** 2", A, 1),
    ("da.distribute(a, da.default_mesh(), da.Partial()).redistribute(da.Replicate()) ** 2", A, 1),
]


def check(row, layouts):
    source, *arrays = row
    moves = arrays.pop() if isinstance(arrays[-1], int) else 0
    check_derivative(function_of(source), *arrays, layouts=layouts, moves=moves)


@pytest.mark.parametrize("row", ELEMENTWISE, ids=lambda row: f"{row[0]}-{row[1].dtype}")
def test_ufuncs(row):
    check(row, ["uneven"])


@pytest.mark.parametrize("row", CASES, ids=lambda row: row[0])
def test_rules(row):
    check(row, ["uneven"])


@pytest.mark.thorough
@pytest.mark.parametrize("row", CASES, ids=lambda row: row[0])
def test_rules_on_every_layout(row):
    check(row, None)


@pytest.mark.host_only
def test_special_functions():
    names = "erf erfc erfinv ndtr expit log_expit logit gamma gammaln j0 i0"
    for name in names.split():
        check_derivative(getattr(special, name), abs(A), layouts=["rows"])
    check_derivative(special.xlogy, A, abs(B), layouts=["rows"])


@pytest.mark.host_only
@pytest.mark.parametrize("kind", ["csr_array", "csc_array", "csr_matrix"])
def test_sparse_products(kind):
    def products(a, v, w):
        return matrix @ a.T, matrix.dot(v), w @ matrix, a @ matrix.T

    dense = np.triu(np.tril(A, 1), -1)
    for library, layouts in (scipy.sparse, ["replicated"]), (da.scipy.sparse, ["rows", "boxes"]):
        matrix = getattr(library, kind)(dense)
        check_derivative(products, B, V, W, layouts=layouts, moves=2)
        if kind == "csr_matrix":
            assert_same(grad(lambda v: (matrix * v).sum())(V), dense.sum(0))  # noqa: B023
        else:
            assert_same(grad(lambda a: (a * matrix).sum())(A), dense)  # noqa: B023


STENCILS = [
    "a[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] - a[1:-1, 2:] + 2 * a[1:-1, :-2]); a * a",
    "f = b[1:] * (a[1:] - a[:-1]); a[1:-1] -= f[1:] - f[:-1]; a[..., 1:] = b[0, 0]; a, -f",
    "x = a * b; x[...] = x[::-1]; x[1:] = x[:-1]; x[3] = 0; sum(x[k : k + 7] for k in [0, 2] * 7)",
]


@pytest.mark.parametrize("source", STENCILS)
def test_large_slices_are_added_up_in_one_pass(source, monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    arrays = noise(9, 8), noise(9, 8, seed=1)
    check_derivative(function_of(source), *arrays, layouts=["uneven", "grid", "partial"], moves=2)


@pytest.mark.parametrize(
    "source",
    [
        "np.roll(a, 2, 0)",
        "np.diff(a, 2, 0)",
        "np.gradient(a, axis=0)",
        "np.trapezoid(a, axis=0)",
        "np.pad(a, 2, 'wrap')",
        "np.pad(a, 2, 'reflect')",
        "np.concatenate([a[:1], a, a[-1:]])",
        "a.cumsum(0)",
        "np.convolve(a[:, 0], a[:3, 1], 'same')",
        "np.linalg.norm(a - a.mean(0))",
        "a.T @ (a @ a[:3])",
    ],
)
def test_pullbacks_move_halos_and_sums_but_not_the_array(source):
    f, a = function_of(source), place(noise(6000, 3), "rows")
    with da.trace_communication() as trace:
        grad(lambda a: (f(a) ** 2).sum())(a)
    assert trace.bytes_received < a.nbytes / 50, str(trace)
