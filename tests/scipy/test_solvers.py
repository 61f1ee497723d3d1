import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg as theirs

import distarray as da
from distarray.scipy import sparse
from distarray.scipy.sparse import linalg
from tests.harness import assert_same, cases, line, place, sample
from tests.reasons import ITERATIONS, SEVERAL
from tests.scipy.oracle import Call
from tests.scipy.test_sparse import poisson, thin

N = 20
GENERAL = thin(N, N) + 25 * np.eye(N)
POSITIVE, B = GENERAL @ GENERAL.T / 25, sample(N)
Z, TALL = GENERAL + 1j * thin(N, N, seed=1), thin(N, 8) + 9 * np.eye(N, 8)
FORMS = "(a, sparse.csr_array(a), sparse.linalg.LinearOperator(a.shape, a.dot, a.conj().T.dot))"


def call(source, *arrays, **options):
    """`source` with A as each form of the operator a."""
    options = {"moves": 2, "rtol": 1e-9, "layouts": ["rows", "uneven"], **options}
    return Call(f"[{source.replace('L.', 'sparse.linalg.')} for A in {FORMS}]", *arrays, **options)


def numbers(source):
    return f"[np.asarray(x, float) if np.isscalar(x) else x for x in {source}]"


@cases(
    call(
        "L.cg(A, b)",
        POSITIVE,
        B,
        layouts=["rows", "grid", "boxes", "partial", "replicated"],
        moves=ITERATIONS(11),
    ),
    call(
        "L.cg(A, b[:, None], b, maxiter=3, M=np.eye(20) / 2)",
        Z @ Z.conj().T,
        B,
        moves=ITERATIONS(9),
    ),
    call(
        "L.cg(A, b, 'Mb', atol=1e-2)",
        POSITIVE.astype("f4"),
        B.astype("f4"),
        rtol=1e-5,
        moves=ITERATIONS(12),
    ),
    call("L.bicgstab(A, b)", Z, B, moves=ITERATIONS(14)),
    call(
        "L.bicgstab(A, b, M=sparse.eye_array(20) / 25, maxiter=2)",
        GENERAL,
        B.astype(int),
        moves=ITERATIONS(6),
    ),
    call(
        "L.gmres(A, b)",
        GENERAL,
        B,
        layouts=["rows", "partial", "half", "owner"],
        moves=ITERATIONS(13),
    ),
    call(
        "L.gmres(A, b, b, restart=3, maxiter=2, M=np.diag(1 / np.arange(1, 21)))",
        Z,
        B,
        moves=ITERATIONS(18),
    ),
    call(numbers("L.lsqr(A, b, calc_var=True, iter_lim=5)"), TALL, B, small=True),
    call(numbers("L.lsqr(A, b, 2.0, 1e-2, x0=np.ones(20))"), TALL.T, B[:8], small=True),
    call("[f(A, 0 * b) for f in (L.cg, L.gmres, L.bicgstab)]", GENERAL, B),
    call("L.lsqr(A, 0 * b)[:3]", TALL, B, moves=2.8),
    call(
        "[f(A, b, maxiter=9) for f in (L.cg, L.gmres, L.bicgstab)]",
        GENERAL * np.nan,
        B,
        moves=ITERATIONS(6),
    ),
    call(
        "[f(A, b, maxiter=9) for f in (L.cg, L.gmres, L.bicgstab)]",
        GENERAL * 0,
        B,
        moves=ITERATIONS(4),
    ),
    call("L.lsqr(A, b)[:3]", TALL, B * np.nan, moves=2.8),
    call("L.cg(A, b)", TALL, B, raises=ValueError),
    call("L.gmres(A, b)", GENERAL, B[1:], raises=ValueError),
    call("L.bicgstab(A, b, atol=-1)", GENERAL, B, raises=ValueError),
    call("L.lsqr(A, b)", TALL, B[1:], raises=ValueError),
    call("L.eigsh(A, 2)", TALL, raises=ValueError),
    call("L.eigsh(A, 0)", POSITIVE, raises=ValueError),
    call("L.eigsh(A, 2, which='XX')", POSITIVE, raises=ValueError),
    call("L.svds(A, 8)", TALL, raises=ValueError),
    call("L.eigsh(A, 3, return_eigenvectors=False)", POSITIVE, small=True, moves=ITERATIONS(38)),
    call("L.svds(A, 3, return_singular_vectors=False)", TALL, small=True, moves=ITERATIONS(24)),
    call(
        "(lambda P: ((P + 2j * P).H @ b, b @ (P @ P.T - P**2), -P / 2 @ np.eye(20, 3)))"
        "(L.aslinearoperator(A))",
        Z,
        B,
        small=True,
    ),
    Call(
        "(lambda A, f: [np.float64(f(A, k)) for k in (None, 1, -1, 2, np.inf)] + [f(A, axis=0)])"
        "(sparse.csr_array(a), sparse.linalg.norm)",
        TALL,
        moves=SEVERAL(6),
        small=True,
    ),
)
def test_against_scipy(case):
    case.check()


@pytest.mark.parametrize("name", ["cg", "bicgstab", "gmres"])
def test_an_iteration_is_scipys_and_moves_only_the_boundary(name):
    a, b, seen, expected = poisson(24), sample(24 * 24), [], []
    options = {"callback_type": "pr_norm", "maxiter": 2} if name == "gmres" else {"maxiter": 15}
    x, info = getattr(theirs, name)(a.to_scipy(), b, callback=expected.append, **options)
    with da.trace_communication() as trace:
        result = getattr(linalg, name)(a, b, callback=seen.append, **options)
    assert_same(result, (x, info), 1e-9)
    assert len(seen) == len(expected) and not result[0]._layout.replicated
    products = {"cg": 15, "bicgstab": 30, "gmres": 42}[name]
    assert trace.bytes_received <= (products + 1) * (2 * 24 * 8 + 200)


@pytest.mark.thorough
def test_preconditioners():
    scales = sparse.diags_array(np.logspace(0, 2, 64))
    a, b = scales @ poisson(8) @ scales, place(sample(64), "rows")
    solvers = theirs.spilu, theirs.factorized, lambda block: np.linalg.inv(block.toarray())
    counts = []
    for m in None, linalg.jacobi(a), linalg.block_jacobi(a), linalg.block_jacobi(a.toarray()):
        steps = []
        x, info = linalg.cg(a, b, M=m, rtol=1e-10, callback=steps.append)
        assert info == 0 and np.linalg.norm(a @ x - b) < 1e-8
        counts.append(len(steps))
    assert counts[0] > counts[1] > counts[2] == counts[3]
    exact = (linalg.block_jacobi(a) @ b).to_numpy()
    for solver in solvers:
        assert_same(linalg.block_jacobi(a, solver) @ b, exact, 1e-2)
    m = linalg.jacobi(a)
    with da.forbid_communication():
        scaled = m @ b
    assert_same(scaled, sample(64) / a.to_scipy().diagonal())


def test_a_block_that_is_singular_on_one_rank():
    a = sparse.diags_array(np.arange(12.0))
    with pytest.raises(RuntimeError, match="singular"):
        linalg.block_jacobi(a)
    with pytest.raises(np.linalg.LinAlgError, match="element 0"):
        linalg.jacobi(a)


def test_vectors_lie_as_an_uneven_matrix_does():
    whole, edges = poisson(10, scipy.sparse), [0, *[10, 10, 90][: line().size - 1], 100]
    a = sparse.from_local(whole[edges[line().rank] : edges[line().rank + 1]])
    x, info = linalg.cg(a, np.ones(100), M=linalg.block_jacobi(a), rtol=1e-12)
    assert info == 0 and x.local_shape == a.to_local().shape[:1]
    assert_same(x, theirs.spsolve(whole, np.ones(100)), 1e-10)


def test_subclasses_and_scipys_own_operators_get_distributed_vectors():
    def product(x):
        assert isinstance(x, da.DistArray)
        return 4 * x - np.roll(x, 1) - np.roll(x, -1)

    class Ring(linalg.LinearOperator):
        def _matvec(self, x):
            return product(x)

    own = theirs.LinearOperator((N, N), product, dtype=float)
    assert isinstance(own, linalg.LinearOperator) and not isinstance(own, Ring)
    for a in Ring(float, (N, N)), own, (Ring(float, (N, N)) + own) / 2:
        x, _ = linalg.cg(a, place(B, "rows"), rtol=1e-13)
        assert_same(product(x), B, 1e-11)


def test_a_plain_system_stays_scipys_and_other_solvers_gather():
    x, _ = linalg.cg(linalg.LinearOperator((N, N), POSITIVE.dot, dtype=float), B)
    assert type(x) is np.ndarray
    for a in sparse.csr_array(POSITIVE), linalg.aslinearoperator(sparse.csr_array(POSITIVE)):
        with pytest.warns(da.GatherWarning, match="minres"):
            assert_same(linalg.minres(a, place(B, "rows")), theirs.minres(POSITIVE, B), 1e-10)


def assert_eigenpairs(a, pairs, expected):
    values, vectors = (x.to_numpy() for x in pairs)
    np.testing.assert_allclose(values, expected, atol=1e-11)
    np.testing.assert_allclose(a @ vectors, vectors * values, atol=1e-11)
    np.testing.assert_allclose(vectors.conj().T @ vectors, np.eye(len(values)), atol=1e-12)


@pytest.mark.thorough
@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA", "BE"])
def test_eigsh_selects_and_orders_as_scipy_does(which):
    a = scipy.sparse.diags_array(np.sinh(np.linspace(-2.05, 2, 24)))
    options = {"k": 3, "which": which}
    assert_eigenpairs(
        a, linalg.eigsh(sparse.csr_array(a), **options), theirs.eigsh(a, **options)[0]
    )
    options["return_eigenvectors"] = False
    assert_same(linalg.eigsh(sparse.csr_array(a), **options), theirs.eigsh(a, **options), 1e-11)


@pytest.mark.thorough
def test_eigsh_finds_every_copy_of_an_eigenvalue():
    rings = scipy.sparse.kron(
        np.eye(3), scipy.sparse.csgraph.laplacian(abs(poisson(5, scipy.sparse)))
    )
    for a, k in (poisson(9, scipy.sparse), 6), (rings, 4), (scipy.sparse.eye_array(30), 3):
        with da.config.override(gather_limit=0):
            pairs = linalg.eigsh(sparse.csr_array(a), k, which="SA", rng=5)
        assert not pairs[1]._layout.replicated
        assert_eigenpairs(a, pairs, np.linalg.eigvalsh(a.toarray())[:k])


def test_eigsh_of_a_complex_matrix_and_with_a_shift():
    a = Z + Z.conj().T
    spectrum, inverse = np.linalg.eigvalsh(a), np.linalg.inv(a - 50 * np.eye(N))
    assert_eigenpairs(a, linalg.eigsh(place(a, "grid"), 2, v0=B), spectrum[-2:])
    nearest = np.sort(spectrum[np.argsort(abs(spectrum - 50))[:2]])
    assert_eigenpairs(a, linalg.eigsh(a, 2, sigma=50, OPinv=place(inverse, "rows")), nearest)


def second_differences(n=60):
    return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n)).tolil()


@pytest.mark.parametrize(("which", "k"), [("LA", 4), ("SA", 2)])
def test_eigsh_resolves_small_values_beside_penalties(which, k):
    a = second_differences(42)
    a[0, 0], a[-1, -1] = 1e15, 1e18
    spectrum = np.append(2 - 2 * np.cos(np.pi * np.arange(1, 41) / 41), [1e15, 1e18])
    values = linalg.eigsh(sparse.csr_array(a), k, which=which)[0].to_numpy()
    np.testing.assert_allclose(values, spectrum[-k:] if which == "LA" else spectrum[:k], 1e-9)


@pytest.mark.thorough
def test_eigsh_beside_many_penalties():
    def penalised(count):
        diagonal = np.append(np.full(count, 1e15), np.zeros(30))
        return sparse.csr_array(second_differences(count + 30) + scipy.sparse.diags_array(diagonal))

    values = linalg.eigsh(penalised(10), 2, which="SA")[0].to_numpy()
    np.testing.assert_allclose(values, 2 - 2 * np.cos(np.pi * np.arange(1, 3) / 31), 1e-9)
    with pytest.raises(theirs.ArpackNoConvergence, match="penalties"):
        linalg.eigsh(penalised(100), 2, which="SA")


@pytest.mark.parametrize(("scale", "dtype"), [(1e-24, "f4"), (1e24, "f4"), (1e-200, "f8")])
def test_lanczos_at_any_scale(scale, dtype):
    a = sparse.csr_array(thin(24, 24) + thin(24, 24).T)
    largest, scaled = np.linalg.norm(a.toarray().to_numpy(), 2), (a * scale).astype(dtype)
    for values in linalg.eigsh(scaled, 1)[0], linalg.svds(scaled, 1)[1]:
        assert abs(float(values[0])) / scale == pytest.approx(largest, 1e-5)


def test_eigsh_beyond_the_rank():
    tall = sample(40, 2)
    values = linalg.eigsh(place(tall @ tall.T, "rows"), 4, maxiter=5)[0].to_numpy()
    np.testing.assert_allclose(values, np.linalg.eigvalsh(tall @ tall.T)[-4:], atol=1e-11)


@pytest.mark.parametrize("maxiter", [1, 5])
def test_eigsh_honours_maxiter(maxiter):
    a, calls = sparse.csr_array(second_differences()), []
    operator = linalg.LinearOperator(a.shape, lambda v: calls.append(1) or a @ v, dtype=float)
    with pytest.raises(theirs.ArpackNoConvergence):
        linalg.eigsh(operator, 3, maxiter=maxiter, v0=place(sample(60), "rows"))
    assert 20 < len(calls) <= 20 * (maxiter + 1)


def test_eigsh_fails_as_scipy_does():
    with pytest.raises(theirs.ArpackNoConvergence):
        linalg.eigsh(poisson(12), 4, which="SM", maxiter=1)
    with pytest.raises(theirs.ArpackError, match="-9999"):
        linalg.eigsh(poisson(4) * np.nan, 2)
    with pytest.raises(theirs.ArpackError, match="zero"):
        linalg.eigsh(poisson(4), 2, v0=da.zeros(16))


@pytest.mark.parametrize(("a", "which"), [(thin(40, 25), "LM"), (TALL.T * (1 + 2j), "SM")])
def test_svds(a, which):
    factors = linalg.svds(sparse.csr_array(a), 3, which=which)
    assert not factors[0]._layout.replicated and not factors[2]._layout.replicated
    (u, s, vh), expected = (x.to_numpy() for x in factors), theirs.svds(a, 3, which=which, rng=0)
    assert_same(s, expected[1], 1e-11)
    assert_same(u * s @ vh, expected[0] * expected[1] @ expected[2], 1e-9)


def test_superlu_gathers_its_matrix_and_each_right_hand_side():
    a, expected = sparse.csc_array(GENERAL), np.linalg.solve(GENERAL, B)
    with pytest.warns(da.GatherWarning):
        factors = linalg.splu(a)
        solves = factors.solve, linalg.factorized(a), linalg.spilu(a.to_scipy(), 0).solve
    assert factors.L.shape == (N, N)
    for solve in solves:
        with pytest.warns(da.GatherWarning, match="solve"):
            assert_same(solve(place(B, "rows")), expected)
