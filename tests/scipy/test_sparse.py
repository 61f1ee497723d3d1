import copy
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse

import distarray as da
from distarray.scipy import sparse
from tests.harness import assert_same, cases, line, place, plane, sample
from tests.reasons import ENTRIES
from tests.scipy.oracle import Call


def thin(*shape, **options):
    """A dense array, mostly of zeros."""
    a = sample(*shape, **options)
    return a * (sample(*shape, seed=7) > 1.5)


A, B, SQUARE, Z = thin(13, 9), thin(13, 9, seed=1), thin(9, 9), thin(13, 9, dtype=complex)
X, Y = sample(9, 4), sample(13, 2)
I, J, V = abs(sample(60, dtype=int)) % 7, abs(sample(60, dtype=int, seed=1)) % 5, sample(60)  # noqa: E741


def call(source, *arrays, **options):
    """In `source`, A and B are the sparse forms of a and b, and sparse results are made dense."""
    made = "sparse.csr_array(a), np.ndim(b) == 2 and sparse.csr_array(b)"
    source = f"(lambda A, B: dense(({source})))({made})" if "A" in source else f"dense(({source}))"
    return Call(source, *arrays, **{"moves": 2, **options})


@cases(
    call(
        "A @ b, A @ b[:, 0], A @ np.ones(9), A.dot(b[:, :1])", A, X, layouts=None, moves=ENTRIES(4)
    ),
    call(
        "b.T @ A, b[:, 0] @ A, A.T @ b, np.ones((2, 13)) @ A, A.tocsc().T @ b",
        Z,
        Y,
        moves=ENTRIES(5),
    ),
    call("A @ b, b.T @ A.T", A.astype("i2"), X.astype("f4"), moves=ENTRIES(4)),
    call("A @ b", A > 0, X > 0),
    call("A @ b", A, Y, raises=ValueError),
    call("A @ 2", A, raises=ValueError),
    call("A @ B, A.T @ A, B.T @ A.T, A @ A.T", Z, SQUARE, moves=ENTRIES(7)),
    call("A + B, A - B, A * B, A.maximum(B), A != B, A.T + B.tocsc().T, A > B", A, B, moves=2.8),
    call("A + A.T", A, raises=ValueError),
    call("A + 1", A, raises=NotImplementedError),
    call("-A, 2 * A, A / 4, abs(A), A**2, A.conj(), A.real, A.imag, np.sqrt(A), A + 0", Z),
    call("A > 1, A.astype('f4'), A.minimum(2), A * A.sum(), A.multiply(1j), A.sign()", A),
    call(
        "A * b, A * b[0], A / (b[:, :1] + 9), A.T * b[:, 0], b[:1] * A, A * b[:1, :1]",
        A,
        B,
        moves=2.8,
    ),
    call("A + b, b - A, A - b[0], A.T + b.T", A, B, moves=ENTRIES(5)),
    call("A.sum(0), A.sum(1), A.T.sum(-1), A.mean(0), A.mean(1), A.count_nonzero(0)", A, moves=2.8),
    call("A.sum(0), A.sum(1), A.sum(1, 'f4'), A.mean(1)", A > 0),
    call("A.sum(), A.mean(), A.max(), (-abs(A)).max(), A.min(), A.trace(1)", A, small=True),
    call("[M.diagonal(k) for k in (-11, -2, 0, 3, 20) for M in (A, A.T)]", A, small=True),
    call("A.data, A.indices, A.indptr, A.nnz, A.T.shape, A.nonzero(), sparse.find(A)", A),
    call(
        "A.tocsc().data, A.tocsc().indptr, A.T.format, A.tocoo().row, A.T.tocoo().row",
        A,
        moves=ENTRIES(4),
    ),
    call(
        "A[2:11], A[::-2, 1:], A[:, [3, 3, -1]], A.T[1:4, ::-1], A[5:5], A[:, 2:2]",
        A,
        moves=ENTRIES(4),
    ),
    call(
        "A[b], A[:, b % 9], A[np.ix_([1, 0], [2, 3])], A[A.sum(1) > 0]", A, I - 3, moves=ENTRIES(7)
    ),
    call("A[3, 4], A[-1, -2], A.T[8, 0]", A + 1, small=True),
    call("A[[13]]", A, raises=IndexError),
    call(
        "sparse.tril(A), sparse.triu(A, 2), sparse.tril(a, -3), sparse.triu(A.T)",
        A,
        moves=ENTRIES(5),
    ),
    call(
        "sparse.vstack([A, B]), sparse.hstack([A, b]), sparse.block_diag([A, B.T])",
        A,
        B,
        moves=ENTRIES(8),
    ),
    call(
        "sparse.block_array([[A, None], [B, A.T]]), sparse.bmat([[A], [b]])",
        A,
        SQUARE,
        moves=ENTRIES(7),
    ),
    call("sparse.diags([a, -a[1:]], [0, 1]) * a", V, moves=ENTRIES(5)),
    call("sparse.linalg.matrix_power(A, 5)", SQUARE, moves=ENTRIES(14)),
    call("sparse.hstack([A, B])", A, SQUARE, raises=ValueError),
    call(
        "sparse.kron(A, B), sparse.kron(B[:1], A), sparse.kron(np.eye(2), b)",
        A,
        X,
        moves=ENTRIES(6),
    ),
    call(
        "sparse.kronsum(A, B), sparse.kronsum(B, np.ones((2, 2)))", SQUARE, X[:4], moves=ENTRIES(10)
    ),
    call("sparse.kronsum(A, A)", A, raises=ValueError),
    call(
        "sparse.csr_array((a, (b, c))), sparse.csc_array((a, (b, c)), (9, 6), 'f4')",
        V,
        I,
        J,
        moves=ENTRIES(6),
    ),
    call("sparse.coo_array((a, np.stack([b, c])), (8, 8)).tocsr().nnz", V, I, J, moves=2.8),
    call("sparse.csr_array((a, (b, c)), (6, 6))", V, I, J, raises=ValueError),
    call("sparse.csr_array((a, (b - 1, c)))", V, I, J, raises=ValueError),
    call("sparse.csr_array((a, (b, c[1:])))", V, I, J, raises=ValueError),
    call(
        "[f((a, b, c), (7, 7)) for f in (sparse.csr_array, sparse.csc_array)]",
        V,
        I,
        np.array([0, 0, 9, 30, 30, 31, 50, 58]),
        moves=ENTRIES(4),
    ),
    call("sparse.csr_array((a, b, c))", V, I, np.array([0, 20, 61]), raises=ValueError),
    call(
        "sparse.diags_array([a[1:], a, 2.0], offsets=[-1, 0, 3]), sparse.diags_array(a)",
        V,
        moves=ENTRIES(5),
    ),
    call("sparse.diags_array(a, offsets=[2, -4], shape=(6, 11), format='csc')", X.T[:2]),
    call("sparse.diags_array([a, a], offsets=[1, 0])", V, raises=ValueError),
    call("sparse.spdiags(a, [-2, 0, 1, 12], 7, 11), sparse.spdiags(a[:1], 0)", X.T),
    call(
        "sparse.eye_array(5, 7, k=1), sparse.eye(6, k=-2), sparse.identity(3, 'i1')",
        X,
    ),
    call(
        "(lambda M: (M * b, M * M, 2 * M, b.T * M, M**3, M**0, M[1], M.getcol(2), M.getH()))"
        "(sparse.csr_matrix(a))",
        SQUARE,
        X,
        moves=ENTRIES(10),
    ),
)
def test_against_scipy(case):
    case.check()


def assert_equal(ours, theirs):
    assert (ours.shape, ours.format) == (theirs.shape, theirs.format)
    assert_same(ours.toarray(), theirs.toarray())


def poisson(n, module=sparse):
    second = module.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return module.kronsum(second, second, format="csr")


def test_a_product_moves_only_the_boundary_rows():
    a, x = poisson(48), place(sample(48 * 48), "rows")
    expected = poisson(48, scipy.sparse) @ sample(48 * 48)
    assert_same(a @ x, expected, rtol=0)
    for product in (lambda: a @ x, lambda: x @ a, lambda: (2 * a.T) @ x / 2):
        with da.trace_communication() as trace:
            y = product()
        assert len(trace.events) <= 1 and trace.bytes_received <= 2 * 48 * 8
        assert_same(y, expected)
        assert y.spec == x.spec
    with da.trace_communication() as trace:
        square = a @ a
    assert trace.bytes_received <= 2 * 48 * (8 + 5 * 12) + 8 * line().size
    assert square.nnz == (poisson(48, scipy.sparse) @ poisson(48, scipy.sparse)).nnz


@pytest.mark.thorough
def test_no_rank_ever_has_the_whole_matrix():
    with da.config.override(gather_limit=0), da.trace_communication() as trace:
        tracemalloc.start()
        a = poisson(300) + sparse.eye_array(90000)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 6 * 12 * a.nnz / line().size
    assert trace.bytes_received < 50_000


def test_from_each_ranks_rows():
    whole, (rank, size) = scipy.sparse.csr_array(SQUARE), (line().rank, line().size)
    edges = [0, *[0, 7, 7, 8][: size - 1], 9]
    a = sparse.from_local(whole[edges[rank] : edges[rank + 1]])
    assert a.local_slices[0] == slice(edges[rank], edges[rank + 1])
    assert (a.to_local() != whole[a.local_slices]).nnz == 0
    even = sparse.csr_array(whole, mesh=plane())
    assert_same(a @ place(X, "grid"), SQUARE @ X)
    assert_equal(a @ even + even - a.T, whole @ whole + whole - whole.T)
    assert_equal(whole @ a + (whole + even) * whole, whole @ whole + 2 * whole * whole)
    if size > 1:
        with pytest.raises(da.LayoutError, match="columns"):
            sparse.from_local(scipy.sparse.eye_array(2, 2 + rank))


def test_writes_reach_the_matrix_and_its_plan():
    ours, theirs = sparse.csr_array(SQUARE), scipy.sparse.csr_array(SQUARE)
    x, before = place(X, "rows"), copy.deepcopy(ours)
    for change in (
        "a.data *= 2",
        "a.data[a.data < 0] = 0; a.eliminate_zeros()",
        "a /= 4",
        "a.T.data[:3] = 7",
        "a.data = np.ones(a.nnz, 'f4')",
        "a.setdiag(3); a.setdiag([1, 2], -4)",
    ):
        for a in (ours, theirs):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", scipy.sparse.SparseEfficiencyWarning)
                exec(change, {"a": a, "np": np})
        assert ours.nnz == theirs.nnz
        assert_same(ours @ x, theirs @ X)
    assert_same(before @ x, SQUARE @ X)
    with pytest.raises(ValueError, match="read-only"):
        ours.indices[0] = 1


def test_other_methods_gather_and_write_back():
    a, whole = sparse.csr_array(A + 1), scipy.sparse.csr_array(A + 1)
    with pytest.warns(da.GatherWarning, match="csr_array"):
        a[0, 0] = whole[0, 0] = 5
        assert_same(a.argmax(1), whole.argmax(1))
        assert a.tolil().rows[0] == whole.tolil().rows[0]
    assert_equal(a, whole)
    with pytest.warns(da.GatherWarning, match="connected_components"):
        assert sparse.csgraph.connected_components(poisson(3))[0] == 1
    with pytest.warns(da.GatherWarning, match="lil_array"):
        assert sparse.lil_array(a)[0, 0] == 5
    with da.config.override(gather_limit=10), pytest.raises(da.GatherLimitError):
        a.todok()


def test_the_older_classes_give_numpys_matrix():
    ours, theirs = sparse.csr_matrix(A), scipy.sparse.csr_matrix(A)
    for source in ("a.sum(0)", "a.T.sum(0)", "a.mean(1)", "a.todense()"):
        with pytest.warns(da.GatherWarning, match="csr_array"):
            result = eval(source, {"a": ours})
        assert type(result) is np.matrix
        assert_same(result.A, eval(source, {"a": theirs}).A)


def test_kinds():
    a, old = sparse.eye_array(3, format="csr"), sparse.eye(3, format="csc")
    assert isinstance(a, sparse.csr_array) and not isinstance(a.T, sparse.csr_array)
    assert isinstance(scipy.sparse.csr_array(A), sparse.csr_array)
    assert sparse.issparse(a) and not sparse.issparse(place(A, "rows"))
    assert sparse.isspmatrix_csc(old) and not sparse.isspmatrix(a)
    assert type(sparse.eye_array(3, format="lil")) is scipy.sparse.lil_array
    with da.forbid_communication():
        assert "3 stored" in repr(a.T)


@pytest.mark.parametrize("left", ["csr_array", "csc_matrix"])
@pytest.mark.parametrize("right", ["csc_array", "csr_matrix"])
def test_the_left_operand_decides_what_an_operator_means(left, right):
    def results(first, second):
        a, b = getattr(first, left)(SQUARE), getattr(second, right)(SQUARE[::-1])
        return [a * b, a - b, a @ b, a + b]

    expected = results(scipy.sparse, scipy.sparse)
    for modules in (sparse, sparse), (scipy.sparse, sparse), (sparse, scipy.sparse):
        for ours, theirs in zip(results(*modules), expected):
            assert sparse.isspmatrix(ours) == sparse.isspmatrix(theirs)
            assert_same(ours.toarray(), theirs.toarray())


def test_a_rank_by_itself_builds_scipys_own():
    def doubled(block):
        return (sparse.eye_array(len(block)) + sparse.csr_array(np.eye(len(block)))) @ block

    with line()._on("cpu"):
        assert_same(da.map_blocks(doubled, da.distribute(V)), 2 * V)


def test_the_tests_of_kind():
    names = (
        "isspmatrix_bsr isspmatrix_coo isspmatrix_csr isspmatrix_dia isspmatrix_dok isspmatrix_lil"
    )
    found = [name for name in names.split() if getattr(sparse, name)(sparse.csr_matrix(A))]
    assert found == ["isspmatrix_csr"]


def test_small_matrices_stay_scipys_under_the_policy():
    with da.config.override(small_bytes=4000):
        small, large = poisson(3), poisson(20)
        assert type(small) is type(sparse.csr_array(A)) is scipy.sparse.csr_array
        assert type(sparse.eye(3)) is scipy.sparse.dia_matrix
        assert type(large @ np.ones(400)) is np.ndarray and type(large.sum()) is np.float64
        assert isinstance(large @ np.ones((400, 2)), da.DistArray)
    assert da.on_root(lambda: type(sparse.eye_array(3))) is scipy.sparse.dia_array
