"""Each form has the vectors, the order and the sharing of SciPy's."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import distarray as da
from distarray.scipy import sparse
from tests.harness import place

ROW, COL = np.array([4, 0, 2, 0, 5, 3, 2, 1]), np.array([1, 3, 2, 3, 0, 5, 0, 1])
DATA, STARTS = np.array([1.0, -2, 3, 4, 0, 6, 7, 8]), np.array([0, 2, 2, 5, 6, 8, 8])

MATRICES = {
    "coo": "sparse.coo_array((data, (ROW, COL)))",
    "unsorted": "sparse.csr_array((data, COL.copy(), STARTS))",
    "csc": "sparse.csc_array((data, [1, 3, 0, 2, 4, 5, 0, 1], STARTS))",
    "dia": "sparse.diags_array([data[:5], data[2:], 2.0], offsets=[1, 0, -2])",
    "spdiags": "sparse.spdiags(data.reshape(2, 4), [0, -1], 6, 6)",
}


def vectors(x):
    """All that a program can see of `x`."""
    if isinstance(x, (tuple, list)):
        return list(map(vectors, x))
    if not hasattr(x, "nnz"):
        return np.asarray(x).tolist()
    names = {"coo": "data row col", "dia": "data offsets"}.get(x.format, "data indices indptr")
    seen = [x.toarray(), x @ np.arange(x.shape[1]), *[getattr(x, name) for name in names.split()]]
    return [x.format, x.nnz, x.dtype, sparse.isspmatrix(x), *vectors(seen)]


def outline(x):
    """What SciPy promises of a result whose entries may lie in any order."""
    return x.format, x.toarray()


def compare(matrix, program, layout="rows"):
    """Run `program`, which yields what is to be compared, on SciPy's `a` and on ours."""

    def run(module, data):
        names = {**globals(), "sparse": module, "data": data}
        exec(f"def run():\n a = {matrix}\n {program}", names)
        return list(map(vectors, names["run"]()))

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", scipy.sparse.SparseEfficiencyWarning)
        warnings.simplefilter("ignore", da.GatherWarning)
        expected = run(scipy.sparse, DATA.copy())
        assert run(sparse, place(DATA, layout) if layout else DATA.copy()) == expected


@pytest.mark.parametrize("layout", [None, "uneven"])
@pytest.mark.parametrize("form", MATRICES)
@pytest.mark.parametrize(
    "program",
    [
        "yield a, a.copy(), -a, a * 2, a.tocoo().nonzero(), a.sum(0)",
        "a.data[...] = np.arange(1.0, a.data.size + 1).reshape(a.data.shape); yield a",
        "d, t = a.data, a.T; yield a; d *= 3; a /= 2; yield a, d, outline(t)",
        "data[1] = 9; yield a; a.data = new = np.ones(a.data.shape); new[0] = 5; yield a",
        "d = a.data; a.setdiag([5, 6], int(a.format != 'dia')); d *= 2; yield outline(a)",
    ],
)
def test_values_are_where_scipy_has_them(form, program, layout):
    compare(MATRICES[form], program, layout)


@pytest.mark.parametrize("form", MATRICES)
def test_a_conversion_is_new_unless_the_form_is_the_same(form):
    program = "for f in 'csr csc coo dia'.split():"
    program += " b = getattr(a, 'to' + f)(); b.data *= 2; yield b is a, outline(b), outline(a)"
    compare(MATRICES[form], program)


@pytest.mark.parametrize("form", ["coo", "csc", "dia"])
def test_results_have_scipys_form(form):
    results = "a + b, a - a, b.multiply(a), a @ b, b @ a, a != b, a.multiply(np.ones(6)), a + 0"
    results += ", sparse.vstack([a, b]), sparse.hstack([b, b]), sparse.tril(a), abs(a)"
    program = f"for b in a, a.tocsr(): yield list(map(outline, ({results})))"
    compare(MATRICES[form], program)


@pytest.mark.parametrize(
    "program",
    [
        "yield a.T, a.has_canonical_format; a.sum_duplicates(); yield a, a.has_canonical_format",
        "a = a.T; a.sum_duplicates(); yield a, a.tocsc().tocoo()",
        "a.eliminate_zeros(); yield a; a.setdiag(7, -1); yield a",
        "yield sparse.tril(a), sparse.triu(a, 1), sparse.block_array([[a, a.T], [None, a]])",
        "yield sparse.coo_matrix(a), sparse.coo_array(a, dtype='f4'), a.astype('f4'), abs(-a)",
        "b = sparse.coo_array((data != 0, a.coords)); yield b.sum(0), b @ data[:6], b.astype(int)",
        "b = sparse.coo_array((data, a.coords), copy=True); data[:] = 0; yield b",
        "a = a.tocsr(); d, t = a.data, a.T; a[2, 2] = 9; a.setdiag([1], 3); d += 1; yield a, t",
        "a = sparse.eye_array(6, k=-1) * 2; yield a, a + a, a.T, a.tocsr(), a.T.tocsr()",
    ],
)
def test_order_and_duplicates(program):
    compare(MATRICES["coo"], program)


def test_a_write_to_one_ranks_block_reaches_the_matrix():
    a = sparse.coo_array((place(DATA, "rows"), (ROW, COL)))
    block = a.data.to_local()
    assert a.sum() == DATA.sum()
    block[:] = 1
    assert a.sum() == len(DATA)


def test_an_operator_follows_its_matrix():
    for module in sparse, scipy.sparse:
        a = module.coo_array((DATA.copy(), (ROW, COL)))
        operator, x = sparse.linalg.aslinearoperator(a), place(np.ones(6), "rows")
        assert (operator @ x).sum() == DATA.sum()
        a.data[:] = 1
        assert (operator @ x).sum() == len(DATA)


def test_what_a_form_lacks():
    a = sparse.eye_array(4)
    assert isinstance(a, sparse.dia_array) and not isinstance(a, sparse.coo_array)
    with pytest.raises(AttributeError, match=r"dia_array has no attribute 'indptr'; call tocsr"):
        _ = a.indptr
    with pytest.warns(da.GatherWarning):
        a[1, 1] = 5
    assert a.format == "dia" and a.sum() == 8
    assert vectors(a.to_scipy()) == vectors(a)


def test_methods_take_the_values_of_a_series():
    a, values = sparse.eye_array(8, format="csr"), pd.Series(DATA)
    a.setdiag(values)
    assert np.array_equal(a.multiply(values).toarray().to_numpy(), np.diag(DATA**2))
