"""Sparse matrices with traced values, and the solvers' implicit rules."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.sparse

import distarray as da
from distarray.autodiff import checkpoint, grad, stop_gradient, value_and_grad
from distarray.scipy import sparse
from distarray.scipy.sparse import linalg
from tests.autodiff.differences import check_derivative, function_of, noise
from tests.harness import assert_same, place

pytestmark = [pytest.mark.host_only, pytest.mark.filterwarnings("ignore::distarray.GatherWarning")]

N = 10
K, B, VALUES = noise(N) + 2, noise(N, seed=1), noise(24)
ROW, COL = np.arange(24) * 7 % N, np.arange(24) ** 2 % N


def stiffness(k, drift=0.0):
    """Symmetric and positive definite, if there is no `drift`."""
    steps = sparse.eye_array(N) - sparse.eye_array(N, k=1)
    return (steps.T @ sparse.diags_array(k) @ steps + drift * steps).tocsr()


def stencil(k, v):
    return 3 * k * v - np.roll(v, 1) * k[0] - np.roll(v, -1) / 2


NAMES = {
    "sparse": sparse,
    "linalg": linalg,
    "stiffness": stiffness,
    "stencil": stencil,
    "ROW": ROW,
    "COL": COL,
    "TIGHT": {"rtol": 1e-14},
    "Operator": partial(linalg.LinearOperator, (N, N)),
    "OWN": scipy.sparse.diags_array([1.0, 4, -2], offsets=[-1, 0, 1], shape=(N, N), format="csr"),
}
COO = "m = sparse.coo_array((a, (ROW, COL))); "


def check(source, *arrays):
    """Bytes are metered by another test, on arrays that are large enough to show a gather."""
    check_derivative(function_of(source, **NAMES), *arrays, moves=100)


@pytest.mark.parametrize(
    "source",
    [
        COO + "m @ b, b @ m.tocsr(), m.T @ np.outer(b, b[:2]), m.sum(0), m.toarray(), m.data",
        "m = sparse.csc_array((a, (ROW, COL))); m @ b, m.data, m.diagonal(1), m.tocoo().data",
        "m = sparse.csr_array((a, COL, np.arange(11) * 2)); m @ b, m.data, m.mean(1)",
        COO + "(m @ m.T - b[0] * m + OWN) @ b, (OWN @ m / 2).diagonal(), (-m @ m).toarray()",
        COO + "m = m.tocsr(); t = m.T; u = t @ b; m *= b[0]; u, t @ b",
        COO + "m = m.tocsr(); t = m.T.T.T; t.data[::2] *= b[0]; m @ b, t @ b",
        COO + "m = m.tocsr(); t = sparse.csr_matrix(m); m.data **= 2; t * b, m @ b",
        "m = stiffness(b, a[0]); m.tocoo().data[::3] *= a[1]; m @ b",
        "m = stiffness(b, a[0]).tocsc(); m.tocoo().data[::3] *= a[1]; m @ b",
        "m = stiffness(b, a[0]); t = m.T; m.setdiag(a[:10]); t @ b, m @ b",
        "m = stiffness(b, a[0]); d = m.data; m.setdiag(a[:10]); d *= d; m @ b",
        "m = stiffness(b, a[0]); t = m.T; m.setdiag(a[:5], 5); m *= 2; t @ b, m @ b",
        COO + "abs(m) @ b, m.multiply(m.T) @ b, (m * b) @ b, (m**2).sum(), m.tanh() @ b",
        COO + "m = m.tocsr(); m[1:-1][:, [3, 1]] @ b[:2], m[7, 1], sparse.tril(m) @ b",
        COO + "m.data[::2] *= b[0]; a[1] = 3; m *= b[1]; y = m @ b; m.setdiag(b[:4], 1); y, m @ b",
        "m = sparse.diags_array([a[:9], b[0], -a[:8]], offsets=[1, 0, -2]); m @ b, m.tocsr().data",
        "m = sparse.spdiags(a.reshape(3, 8), [-1, 0, 2], 10, 10); m * b, (m * m).toarray()",
        "sparse.dia_array((a.reshape(2, 12), [1, -1]), shape=(10, 10)) @ b",
        "m = sparse.diags_array(a[:2]); sparse.kron(m, sparse.eye_array(5, k=1) * a[5]) @ b",
        "m = sparse.diags_array(a[:4], offsets=1); sparse.kronsum(m, m.tocsr()[:2, :2]) @ b",
        "m = sparse.diags_array(a[:5]); sparse.block_array([[m, None], [m @ m, m.T]]) @ b",
        "sparse.coo_array(([a[0], 2.0, b[1]], ([0, 1, 0], [1, 1, 1]))) @ b[:2]",
        "sparse.csr_array(a.reshape(4, 6)).T @ b[:4], (a[0] * OWN) @ b",
    ],
)
@pytest.mark.thorough
def test_matrices(source):
    check(source, VALUES, B)


@pytest.mark.parametrize(
    "source",
    [
        "linalg.cg(stiffness(a), b, **TIGHT)[0]",
        "m = stiffness(a); linalg.cg(m, b, a, M=linalg.jacobi(m), **TIGHT)[0]",
        "m = stiffness(a, 1); linalg.gmres(m, b[:, None], M=linalg.block_jacobi(m), **TIGHT)[0]",
        "m = stiffness(a, 1j); linalg.bicgstab(m, b, M=sparse.diags(1 / m.diagonal()), **TIGHT)[0]",
        "m = stiffness(a, 1).tocsc(); ilu = Operator(linalg.spilu(m).solve, dtype=float); "
        "linalg.gmres(m, b, M=ilu, **TIGHT)[0]",
        "linalg.gmres(OWN, a * b, **TIGHT)[0], linalg.gmres(np.diag(a) + 0.1, b, **TIGHT)[0]",
        "linalg.gmres(Operator(lambda v: stencil(a, v)), b, **TIGHT)[0]",
        "linalg.cg(linalg.aslinearoperator(stiffness(a)) * 2, b, **TIGHT)[0]",
        "linalg.spsolve(stiffness(a, 1), b), linalg.spsolve(OWN, np.outer(a, b))",
        "lu = linalg.splu(stiffness(a, 1).tocsc()); lu.solve(b), lu.solve(b, 'T')",
        "linalg.spsolve_triangular(sparse.triu(stiffness(a, 1), 0, 'csr'), b, False)",
        "linalg.factorized(OWN.tocsc())(a * b)",
    ],
)
@pytest.mark.thorough
def test_solves(source):
    check(source, K, B)


def test_an_entry_that_is_zero_has_its_gradient():
    def f(k):
        a = sparse.diags_array(k) + sparse.eye_array(N, k=1)
        return (B @ (a @ a.T) @ B) + a.tocsr().data.sum()

    assert_same(grad(f)(place(np.zeros(N), "rows")), 2 * B * np.append(0, B[:-1]) + 1)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dia"])
@pytest.mark.parametrize("library", [sparse, scipy.sparse])
def test_the_gradient_by_a_matrix_has_its_pattern(library, form):
    a = library.csr_array(NAMES["OWN"]).asformat(form)
    found = grad(lambda a: K @ linalg.gmres(a, B, rtol=1e-13)[0])(a)
    dense = NAMES["OWN"].toarray()
    expected = -np.outer(np.linalg.solve(dense.T, K), np.linalg.solve(dense, B)) * (dense != 0)
    assert (type(found), found.format, found.nnz) == (type(a), form, a.nnz)
    assert_same(found.toarray(), expected, 1e-9)


@pytest.mark.parametrize("wrap", [lambda f: f, checkpoint])
def test_what_the_program_changes_after_a_solve(wrap):
    def f(k, solve):
        u, weights = B, np.ones(N)
        for _ in range(2):
            u = wrap(solve)(k, weights, u)
            k, weights[:] = k + u**2, 2
        return (u**2).sum()

    def by_operator(k, weights, u):
        operator = linalg.LinearOperator((N, N), lambda v: weights * stencil(k, v), dtype=float)
        return linalg.gmres(operator, u, rtol=1e-13)[0]

    def by_matrix(k, weights, u):
        dense = weights[:, None] * np.stack([stencil(k, v) for v in np.eye(N)], 1)
        return linalg.gmres(sparse.csr_array(dense), u, rtol=1e-13)[0]

    def by_numpy(k, weights, u):
        return np.linalg.solve(np.stack([weights * stencil(k, v) for v in np.eye(N)], 1), u)

    for solve in by_operator, by_matrix:
        assert_same(grad(f)(place(K, "rows"), solve), grad(f)(K, by_numpy), 1e-9)


def test_an_operator_that_cannot_be_traced():
    own, scale = NAMES["OWN"], [1.0]

    def f(b, change=False, **transposed):
        operator = linalg.LinearOperator(
            (N, N), lambda v: scale[0] * own @ np.array(v), **transposed
        )
        x = linalg.gmres(operator, b, rtol=1e-13)[0]
        scale[0] += change
        return K @ x

    adjoint = {"rmatvec": lambda v: scale[0] * own.T @ np.array(v)}
    assert_same(grad(f)(place(B, "rows"), **adjoint), np.linalg.solve(own.toarray().T, K), 1e-9)
    with pytest.raises(da.UnsupportedError, match="Give it an rmatvec"):
        grad(f)(B)
    with pytest.raises(da.UnsupportedError, match="other results"):
        grad(f)(B, True, **adjoint)


def test_an_incomplete_factorisation_in_an_operator_without_a_dtype():
    def f(k, solve):
        return B @ solve(stiffness(k, 1).tocsc())

    def by_gmres(a):
        helper = linalg.LinearOperator(a.shape, linalg.spilu(a).solve)
        return linalg.gmres(a, B, M=helper, rtol=1e-13)[0]

    assert_same(grad(f)(K, by_gmres), grad(f)(K, lambda a: linalg.spsolve(a, B)), 1e-9)


def test_a_solve_that_fails_raises():
    a, exact = stiffness(K), np.linalg.solve(stiffness(K).toarray().to_numpy(), B)
    with pytest.raises(np.linalg.LinAlgError, match="cg did not converge"):
        grad(lambda b: linalg.cg(a, b, maxiter=2)[0].sum())(B)
    with pytest.raises(np.linalg.LinAlgError, match="backward pass"):
        grad(lambda b: linalg.cg(a, b, exact, maxiter=2)[0].sum())(B)
    assert grad(lambda t: t * linalg.cg(a, B, maxiter=2)[1])(1.0) == 2


@pytest.mark.thorough
def test_tiny_cotangents_and_second_derivatives():
    def f(t):
        return (linalg.bicgstab(stiffness(K + t * B, 1), B * t, rtol=1e-13)[0] ** 2).sum()

    assert grad(lambda t: 1e-40 * f(t))(0.5) * 1e40 == pytest.approx(grad(f)(0.5))
    change = (grad(f)(0.5 + 1e-5) - grad(f)(0.5 - 1e-5)) / 2e-5
    assert grad(grad(f))(0.5) == pytest.approx(change, 1e-6)


def test_a_matrix_that_outlives_the_differentiation_is_an_ordinary_one():
    def f(data):
        a = sparse.coo_array((2 * data, (ROW, COL)))
        return a.sum(), a

    a = grad(f, has_aux=True)(place(VALUES, "rows"))[1]
    a.data[:] = 1
    assert (a @ np.ones(N)).sum() == linalg.norm(a, 1, 0).sum() == len(VALUES)


def test_scipys_own_matrix_times_a_traced_number():
    own = NAMES["OWN"]
    found = grad(lambda k: ((own * k[0]) @ K).sum())(K)
    assert_same(found, np.eye(len(K))[0] * (own @ K).sum())


def test_refusals_and_stop_gradient():
    for source, message in [
        ("stiffness(a).max()", "max of a sparse matrix has no .* custom_vjp"),
        ("linalg.eigsh(stiffness(a), 1)[0]", "eigsh has no .* custom_vjp"),
        ("linalg.eigsh(Operator(lambda v: a * v), 1)[0]", "eigsh has no .* custom_vjp"),
        ("m = sparse.eye_array(10, format='csr'); m.data = a; m @ a", "with the same pattern"),
        ("m = stiffness(np.ones(10)); m.setdiag(a); m @ a", "setdiag: .* diags_array"),
        ("m = stiffness(np.ones(10)); m *= a[0]; m @ a", "in place: .* a \\* factor"),
        ("stiffness(np.ones(10)).maximum(a[0]) @ a", "maximum: "),
        ("OWN.multiply(a[0])", "own sparse matrices"),
        ("linalg.jacobi(stiffness(a)) @ a", "Use it as a solver's M="),
        ("v = da.ones(24); m = sparse.coo_array((v, (ROW, COL))); v[0] = a[0]; m @ a", "copy"),
    ]:
        with pytest.raises(da.UnsupportedError, match=message):
            grad(lambda a: function_of(source, **NAMES)(a).sum())(place(K, "rows"))  # noqa: B023
    assert_same(grad(lambda k: (stop_gradient(sparse.diags_array(k)) @ k).sum())(K), K)


@pytest.mark.parametrize("form", ["triplets", "operator"])
def test_the_backward_solve_costs_what_the_forward_one_does(form):
    n = 70_000
    along, k = da.arange(n), da.ones(n)

    def f(k):
        if form == "operator":
            a = linalg.LinearOperator((n, n), lambda v: 5 * k * v - np.roll(v, 1) - np.roll(v, -1))
        else:
            data = np.stack([5 * k, -k / k, -k / k], 1).ravel()
            columns = np.stack([along, along - 1, along + 1], 1).ravel() % n
            a = sparse.csr_array((data, (np.repeat(along, 3), columns)))
        return (linalg.cg(a, np.sin(along * along), rtol=1e-10)[0] ** 2).sum()

    costs = []
    for run in f, f, value_and_grad(f):
        tracemalloc.start()
        with da.config.override(pool_limit=0), da.trace_communication() as trace:
            run(k)
        costs.append((trace.bytes_received, tracemalloc.get_traced_memory()[1]))
        tracemalloc.stop()
    assert costs[2][0] <= 3 * costs[1][0] and costs[2][1] <= 2 * costs[1][1]
