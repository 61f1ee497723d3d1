"""What stands for SciPy's classes of sparse matrices, and makes ours."""

import operator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.operands import mesh_of, operand
from distarray.arrays.tracing import is_traced, recorder
from distarray.backends.host import HOST
from distarray.comm.agreement import from_all
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.errors import LayoutError
from distarray.layout.grid import sized_split
from distarray.scipy.calls import call, derivatives, is_sharded, may_create, operands_in
from distarray.scipy.mirrors import stand_in
from distarray.scipy.sparse import listings, storage
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.listings import Order, Source
from distarray.scipy.sparse.matrices import SparseArray, is_sparse
from distarray.scipy.sparse.storage import Rows, Splits, cut_by, dense_from, even, even_splits

ENTRY_BYTES = 12


def extent(matrix: Any) -> int:
    """How many entries a plain matrix has, or rows or columns if those are more."""
    return int(max(np.size(matrix), *np.shape(matrix), 0))


def mesh_for(*values: Any) -> DeviceMesh:
    """The mesh of the first sparse matrix among `values`, or else that of the arrays."""
    matrices = [x for x in operands_in(values) if isinstance(x, SparseArray)]
    return matrices[0].mesh if matrices else mesh_of(*values)


def is_array(matrix: Any) -> bool:
    """Whether `matrix` is of the newer kind, such as a ``csr_array``."""
    return type(matrix) is SparseArray or isinstance(matrix, sparse.sparray)


def kind_of(matrices: Any) -> type[SparseArray]:
    """SciPy's rule: the result is of the older kind unless an operand is of the newer."""
    return SparseArray if any(map(is_array, matrices)) else SparseMatrix


def from_compressed(
    mesh: DeviceMesh, splits: Splits, data: Any, indices: Any, indptr: Any
) -> Source:
    """A copy of the three vectors of a CSR matrix. Their order is kept, sorted or not."""
    block = storage.cut_compressed(mesh, splits, data, indices, indptr)
    canonical = np.array([block.has_canonical_format], np.int64)
    mesh._transport.all_reduce(canonical, "min", HOST)
    if canonical[0]:
        return Rows(mesh, splits, block)
    entries, split, cut = block.tocoo(), storage.sized(mesh, block.nnz), even(mesh, len(indptr))
    rows = Rows(mesh, splits, block.copy())
    starts = dense_from(mesh, cut, np.array(cut_by(mesh, cut, indptr)))
    order = Order(split, entries.row.astype(np.int64) + rows.span[0], entries.col, starts)
    return listings.listed(mesh, splits, order, dense_from(mesh, split, entries.data), rows)


def _from_vectors(
    kind: Any, mesh: DeviceMesh, form: str, given: Any, shape: Any, dtype: Any
) -> Any:
    """The matrix of ``(data, (row, col))`` or ``(data, indices, indptr)``."""
    host, turned, step = mesh._on("cpu"), form == "csc", -1 if form == "csc" else 1
    vectors = given if len(given) == 3 else (given[0], given[1][0], given[1][1])
    data, *index = [x if is_sharded(x) else np.asarray(x) for x in vectors]
    data = data if dtype is None else data.astype(dtype, copy=False)
    sparse.csr_array((1, 1), dtype=data.dtype)
    if shape is not None:
        shape = sparse.coo_array(tuple(map(operator.index, shape))).shape[::step]
    if len(given) == 3:
        shape = shape or (len(index[1]) - 1, int(index[0].max()) + 1)
        source = from_compressed(host, even_splits(host, shape), data, *index)
        return kind(source, mesh.device, turned)
    if data.ndim != 1 or any([x.shape != data.shape for x in index]):
        raise ValueError("all index and data arrays must be vectors of the same length")
    index = index[::step]
    shape = shape or tuple([int(x.max()) + 1 for x in index])
    if form == "coo":
        return kind._from_triplets(mesh, shape, data, *index)
    rows, columns, values = (cut_by(host, even(host, len(data)), x) for x in (*index, data))
    triplets = rows.astype(np.int64, copy=False), columns, values
    return kind(
        storage.from_triplets(host, even_splits(host, shape), triplets), mesh.device, turned
    )


def _from_matrix(kind: Any, mesh: DeviceMesh, form: str, x: Any, copy: bool) -> Any:
    """The sharded dense or sparse matrix `x`, on `mesh`."""
    host, turned = mesh._on("cpu"), form == "csc"
    if not is_sparse(x):
        rows = storage.from_dense(host, x.T if turned else x)
        return kind(rows, mesh.device, turned).asformat(form)
    x = x.asformat(form, copy)
    if x._source.latest.mesh is host:
        return kind(x._source, mesh.device, x._turned, x._form)
    vectors = (x._values(), x.coords) if form == "coo" else (x._values(), x.indices, x.indptr)
    return _from_vectors(kind, mesh, form, vectors, x.shape, None)


def _sharing(matrix: SparseArray, given: Any, copy: bool) -> SparseArray:
    """`matrix`, with the program's own ``data`` if SciPy's would take that as it is."""
    if isinstance(given, tuple) and not copy and (len(given) == 3 or matrix.format == "coo"):
        data = given[0]
        if isinstance(data, (np.ndarray, DistArray)) and data.dtype == matrix.dtype:
            matrix._share(data if len(data) == matrix.nnz else data[: matrix.nnz], equal=True)
    return matrix


def _has_traced(given: Any) -> bool:
    """Whether a class's first argument is traced, or a vector in it, or an item of its data."""
    if not isinstance(given, tuple) or not given:
        return is_traced(given)
    listed = given[0] if isinstance(given[0], list) and recorder.get() else []
    return any(map(is_traced, [*given, *listed]))


def _construct(
    original: Any,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
    **options: Any,
) -> Any:
    form = original.__name__[:3]
    if _has_traced(arg1):
        make = partial(_construct, original, shape=shape, dtype=dtype, **options)
        return derivatives().construct(make, form, arg1, copy)
    kind = SparseArray if issubclass(original, sparse.sparray) else SparseMatrix
    mesh = resolve_mesh(options.pop("mesh", None) or mesh_for(arg1))
    if not any(map(is_sharded, operands_in([arg1]))):
        whole = call(original, arg1, shape=shape, dtype=dtype, copy=copy, **options)
        if whole.ndim != 2 or not may_create(lambda: ENTRY_BYTES * extent(whole)):
            return whole
        return _sharing(kind._from_scipy(whole, mesh), arg1, copy)
    if isinstance(arg1, tuple):
        if (len(arg1) == 3 and form != "coo") or (len(arg1) == 2 and len(arg1[1]) == 2):
            return _sharing(_from_vectors(kind, mesh, form, arg1, shape, dtype), arg1, copy)
        return call(original, arg1, shape=shape, dtype=dtype)
    source = arg1 if is_sparse(arg1) else operand(arg1, mesh_of(arg1))
    if source.ndim != 2:
        return call(original, source, shape=shape, dtype=dtype)
    if shape is not None and tuple(shape) != source.shape:
        raise ValueError(f"inconsistent shapes: {tuple(shape)} != {source.shape}")
    result = _from_matrix(kind, mesh, form, source, copy)
    if dtype is None or np.dtype(dtype) == result.dtype:
        return result
    return result._linear("astype", dtype)


def from_local(block: Any, mesh: DeviceMesh | None = None) -> SparseArray:
    """The sparse array of which `block` has this rank's rows. Collective; only sizes are sent.

    Parameters
    ----------
    block : one of SciPy's sparse matrices
        Any number of consecutive rows, with all the columns. They follow those of the rank before,
        and are copied. The vectors that a square matrix gives and takes are cut in the same way.
    mesh : DeviceMesh, optional
        The default is all ranks.

    Examples
    --------
    >>> import scipy.sparse
    >>> from distarray.scipy import sparse
    >>> sparse.from_local(scipy.sparse.eye_array(2, 5)).shape[1]
    5
    """
    mesh, own = resolve_mesh(mesh), []

    def describe() -> Any:
        if isinstance(block, (SparseArray, DistArray)) or block is None:
            raise TypeError("from_local takes this rank's rows as one of SciPy's own matrices")
        own.append(sparse.csr_array(block, copy=True))
        m, n = own[0].shape
        return m, n, own[0].dtype

    counts, widths, dtypes = zip(*from_all(mesh._transport, describe))
    if len(set(widths)) > 1:
        raise LayoutError(f"from_local: the ranks' blocks differ in their columns: {widths}")
    dtype = np.result_type(*[d for d, count in zip(dtypes, counts) if count] or dtypes)
    split = sized_split(counts, tuple(range(mesh.ndim)))
    splits = split, split if sum(counts) == widths[0] else even(mesh, widths[0])
    return SparseArray(Rows(mesh._on("cpu"), splits, own[0].astype(dtype, copy=False)), mesh.device)


def _stand_in(name: str, distributed: bool) -> Any:
    """What stands for one of SciPy's classes. Our matrices of its form count as its instances."""
    original = getattr(sparse, name)

    def counts(value: Any) -> bool:
        return isinstance(value, SparseArray) and value._scipys() is original

    make = partial(_construct if distributed else call, original)
    if distributed:
        make.__doc__ = f"As SciPy's ``{name}``, sharded over ``mesh=``. Collective."
    return stand_in(original, "distarray.scipy.sparse", make, counts)


CLASSES = {
    f"{form}_{kind}": _stand_in(f"{form}_{kind}", form in ("csr", "csc", "coo"))
    for form in ("csr", "csc", "coo", "dia", "bsr", "lil", "dok")
    for kind in ("array", "matrix")
}
