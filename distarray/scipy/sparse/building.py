"""SciPy's constructors. No rank ever has more of the result than its own rows."""

import operator
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.operands import mesh_of, operand
from distarray.comm.agreement import from_all
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.errors import LayoutError
from distarray.layout.boxes import flat_range_boxes
from distarray.layout.grid import sized_split
from distarray.scipy.calls import call, family, is_sharded, may_create, operands_in, version
from distarray.scipy.mirrors import stand_in
from distarray.scipy.sparse import storage
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.matrices import SparseArray, is_sparse, rows_of
from distarray.scipy.sparse.selecting import diagonal_entries, diagonal_length
from distarray.scipy.sparse.storage import Rows, Triplets, cut_by, even, even_splits

_EDITABLE = ("lil", "dok")
"""Forms that are asked for in order to set elements one by one. They stay SciPy's own."""


_ENTRY_BYTES = 12


def _extent(matrix: Any) -> int:
    """How many entries a plain matrix has, or rows or columns if those are more."""
    return int(max(np.size(matrix), *np.shape(matrix), 0))


def _eye_bytes(n: Any, m: Any = None, **_: Any) -> int:
    return _ENTRY_BYTES * max(int(m or 0), int(n or 0))


def _diags_bytes(diagonals: Any, offsets: Any, shape: Any, **_: Any) -> int:
    lengths = map(np.size, diagonals if np.ndim(offsets) else [diagonals])
    return int(
        _ENTRY_BYTES * np.size(offsets) * max(lengths if shape is None else shape, default=0)
    )


def _kron_bytes(A: Any, B: Any, **_: Any) -> int:
    return _ENTRY_BYTES * _extent(A) * _extent(B)


def mesh_for(*values: Any) -> DeviceMesh:
    """The mesh of the first sparse matrix among `values`, or else that of the arrays."""
    matrices = [x for x in operands_in(values) if isinstance(x, SparseArray)]
    return matrices[0].mesh if matrices else mesh_of(*values)


def _stays_plain(format: Any, *values: Any) -> bool:
    return format in _EDITABLE and not any(map(is_sharded, operands_in(values)))


def _finished(kind: type[SparseArray], rows: Rows, mesh: DeviceMesh, format: Any) -> Any:
    matrix = kind(rows, mesh.device)
    return matrix if format in (None, "coo", "dia", "bsr") else matrix.asformat(format)


def _is_array(matrix: Any) -> bool:
    return type(matrix) is SparseArray or isinstance(matrix, sparse.sparray)


def _kind_of(matrices: Any) -> type[SparseArray]:
    """SciPy's rule: the result is of the older kind unless an operand is of the newer."""
    return SparseArray if any(map(_is_array, matrices)) else SparseMatrix


def _as_matrix(value: Any, mesh: DeviceMesh) -> Any:
    """`value` as our `Rows` if it is sharded, and else as SciPy's ``csr_array``."""
    if isinstance(value, SparseArray):
        rows = rows_of(value, mesh)
        return rows.cut_as(mesh._on("cpu"), even_splits(mesh, rows.shape))
    if is_sharded(value):
        return storage.from_dense(mesh._on("cpu"), np.atleast_2d(value))
    return sparse.csr_array(value if is_sparse(value) else np.atleast_2d(np.asarray(value)))


def as_rows(value: Any, mesh: DeviceMesh) -> Rows:
    """Any dense or sparse matrix, with its rows cut evenly on `mesh`. For reading."""
    matrix = _as_matrix(value, mesh)
    return matrix if isinstance(matrix, Rows) else storage.from_whole(mesh._on("cpu"), matrix)


def _from_vectors(mesh: DeviceMesh, form: str, parts: Any, shape: Any, dtype: Any) -> Rows:
    """Triplets, or compressed rows. For the CSC form, what is returned is the transpose."""
    data, *index = [x if is_sharded(x) else np.asarray(x) for x in parts]
    data = data if dtype is None else data.astype(dtype, copy=False)
    sparse.csr_array((1, 1), dtype=data.dtype)
    if shape is not None:
        shape = sparse.coo_array(tuple(map(operator.index, shape))).shape[
            :: -1 if form == "csc" else 1
        ]
    if form.startswith("compressed"):
        shape = shape and shape[:: -1 if form.endswith("csc") else 1]
        shape = shape or (len(index[1]) - 1, int(index[0].max()) + 1)
        return storage.from_compressed(mesh, even_splits(mesh, shape), data, *index)
    if data.ndim != 1 or any([x.shape != data.shape for x in index]):
        raise ValueError("all index and data arrays must be vectors of the same length")
    index = index[::-1] if form == "csc" else index
    shape = shape or tuple([int(x.max()) + 1 for x in index])
    rows, columns, values = (cut_by(mesh, even(mesh, len(data)), x) for x in (*index, data))
    triplets = rows.astype(np.int64), columns.astype(np.int64), values
    return storage.from_triplets(mesh, even_splits(mesh, shape), triplets)


def _construct(
    original: Any,
    arg1: Any,
    shape: Any = None,
    dtype: Any = None,
    copy: bool = False,
    **options: Any,
) -> Any:
    form, kind = original.__name__[:3], SparseArray if _is_array(original((1, 1))) else SparseMatrix
    mesh = resolve_mesh(options.pop("mesh", None) or mesh_for(arg1))
    host, turned = mesh._on("cpu"), form == "csc"
    if not any(map(is_sharded, operands_in([arg1]))):
        whole = call(original, arg1, shape=shape, dtype=dtype, **options)
        if whole.ndim != 2 or not may_create(lambda: _ENTRY_BYTES * _extent(whole)):
            return whole
        return kind(storage.from_whole(host, whole.T if turned else whole), mesh.device, turned)
    if isinstance(arg1, tuple):
        if len(arg1) == 3 and form != "coo":
            form, parts = f"compressed {form}", arg1
        elif len(arg1) == 2 and len(arg1[1]) == 2:
            parts = arg1[0], arg1[1][0], arg1[1][1]
        else:
            return call(original, arg1, shape=shape, dtype=dtype)
        return kind(_from_vectors(host, form, parts, shape, dtype), mesh.device, turned)
    source = arg1 if is_sparse(arg1) else operand(arg1, mesh_of(arg1))
    if source.ndim != 2:
        return call(original, source, shape=shape, dtype=dtype)
    if shape is not None and tuple(shape) != source.shape:
        raise ValueError(f"inconsistent shapes: {tuple(shape)} != {source.shape}")
    source = source.T if turned else source
    rows = rows_of(source, host) if is_sparse(source) else storage.from_dense(host, source)
    if rows.mesh is not host:
        splits = even_splits(host, rows.shape)
        rows = Rows(host, splits, rows.cut_as(host, splits).block.copy())
    result = kind(rows, mesh.device, turned)
    recast = dtype is not None and np.dtype(dtype) != result.dtype
    return result.astype(dtype) if recast else result.copy() if copy else result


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


def _constructor(original: Any) -> Any:
    """What stands for one of SciPy's classes. It makes, and counts as the class of, ours."""
    form, is_array = original.__name__[:3], issubclass(original, sparse.sparray)

    def counts(value: Any) -> bool:
        ours = isinstance(value, SparseArray) and _is_array(value) == is_array
        return ours and form in (value.format, "coo")

    make = partial(_construct, original)
    make.__doc__ = f"As SciPy's ``{original.__name__}``, sharded over ``mesh=``. Collective."
    return stand_in(original, "distarray.scipy.sparse", make, counts)


CLASSES = {
    name: _constructor(getattr(sparse, name))
    for name in ("csr_array", "csc_array", "coo_array", "csr_matrix", "csc_matrix", "coo_matrix")
}


GATHERING_CLASSES = {
    kind.__name__: stand_in(kind, "distarray.scipy.sparse", partial(call, kind), lambda _: False)
    for form in ("bsr", "dia", *_EDITABLE)
    for kind in (getattr(sparse, f"{form}_array"), getattr(sparse, f"{form}_matrix"))
}


def _banded(mesh: DeviceMesh, shape: tuple[int, int], diagonals: Any, dtype: Any) -> Rows:
    """The matrix with the vectors `diagonals`, by offset. Zeros are not stored."""
    mesh = mesh._on("cpu")
    splits = even_splits(mesh, shape)
    start, stop = splits[0].cuts[mesh._rank]
    narrow = np.int32 if max(shape) < 2**31 else np.int64
    parts = [diagonal_entries(mesh, splits[0], diagonals[k], k) for k in sorted(diagonals)]
    rows, columns, values = (
        np.concatenate([np.empty(0, kind), *[p[k] for p in parts]], dtype=kind, casting="unsafe")
        for k, kind in enumerate((narrow, narrow, dtype))
    )
    block = sparse.csr_array((values, (rows, columns)), shape=(stop - start, shape[1]))
    block.eliminate_zeros()
    return Rows(mesh, splits, block)


@family(sparse.eye_array, sparse.eye, sparse.identity, creates=_eye_bytes, on_host=False)
def _eye(function: Any, n: Any, dtype: Any, format: Any, m: Any = None, k: int = 0) -> Any:
    if _stays_plain(format):
        return NotImplemented
    m, n, mesh = int(n if m is None else m), int(m if n is None else n), resolve_mesh(None)
    model = function(min(m, n, 1), dtype=dtype, format=format)
    if (length := diagonal_length((m, n), k)) < 0:
        raise ValueError(f"Offset {k} is out of bounds for shape {(m, n)}")
    ones = np.broadcast_to(np.ones((), model.dtype), length)
    rows = _banded(mesh, (m, n), {k: ones}, model.dtype)
    return _finished(_kind_of([model]), rows, mesh, format)


@family(sparse.diags_array, sparse.diags, creates=_diags_bytes, on_host=False)
def _diags(function: Any, diagonals: Any, offsets: Any, shape: Any, format: Any, dtype: Any) -> Any:
    if _stays_plain(format, diagonals):
        return NotImplemented
    mesh = mesh_of(diagonals)
    if not np.ndim(offsets):
        if len(diagonals) and np.ndim(diagonals[0]):
            raise ValueError("Different number of diagonals and offsets.")
        diagonals = [diagonals]
    vectors = [x if is_sharded(x) else np.atleast_1d(np.asarray(x)) for x in diagonals]
    offsets = np.atleast_1d(offsets).tolist()
    if len(vectors) != len(offsets):
        raise ValueError("Different number of diagonals and offsets.")
    if len(set(offsets)) < len(offsets):
        raise ValueError("offset array contains duplicates")
    m, n = (len(vectors[0]) + abs(offsets[0]),) * 2 if shape is None else map(int, shape)
    samples = [np.ones(1, x.dtype) for x in vectors]
    count = len(samples)
    model = function(samples, offsets=range(count), shape=(1, count), format=format, dtype=dtype)
    chosen = {}
    for j, (k, x) in enumerate(zip(offsets, vectors)):
        if (length := diagonal_length((m, n), k)) < 0:
            raise ValueError(f"Offset {k} (index {j}) out of bounds")
        if x.ndim != 1 or 1 != len(x) < length or (not len(x) and length):
            raise ValueError(
                f"Diagonal length (index {j}: {len(x)} at offset {k}) does not agree with array "
                f"size ({m}, {n})."
            )
        chosen[k] = np.broadcast_to(np.asarray(x), length) if len(x) == 1 else x[:length]
    return _finished(_kind_of([model]), _banded(mesh, (m, n), chosen, model.dtype), mesh, format)


@version(sparse.spdiags, creates=lambda data, **_: _ENTRY_BYTES * np.size(data), on_host=False)
def _spdiags(data: Any, diags: Any, m: Any, n: Any, format: Any) -> Any:
    if _stays_plain(format, data):
        return NotImplemented
    mesh = mesh_of(data)
    data, offsets = np.atleast_2d(operand(data, mesh)), np.atleast_1d(diags).tolist()
    sparse.spdiags(np.ones((len(data), 1), data.dtype), offsets, 1, 1, format)
    shape = (data.shape[1],) * 2 if m is None else tuple(m) if n is None else (m, n)
    chosen = {
        k: data[j, max(k, 0) :][: max(diagonal_length(shape, k), 0)] for j, k in enumerate(offsets)
    }
    return _finished(SparseMatrix, _banded(mesh, shape, chosen, data.dtype), mesh, format)


def _kron_rows(mesh: DeviceMesh, a: Any, b: Any) -> Rows:
    """Row ``(i, j)`` of the product needs row i of `a` and row j of `b`."""
    (m, n), (p, q), mesh = a.shape, b.shape, mesh._on("cpu")
    splits = even_splits(mesh, (m * p, n * q))
    boxes = list(flat_range_boxes((m, p), *splits[0].cuts[mesh._rank]))
    factors = []
    for axis, matrix in enumerate((a, b)):
        spans = [box[axis] for box in boxes] or [(0, 0)]
        first, last = min(spans)[0], max([stop for _, stop in spans])
        rows = (
            matrix.take(np.arange(first, last)) if isinstance(matrix, Rows) else matrix[first:last]
        )
        factors.append([rows[start - first : stop - first] for start, stop in spans])
    dtype = np.result_type(a.dtype, b.dtype)
    pieces = [sparse.csr_array(sparse.kron(x, y, "coo"), dtype=dtype) for x, y in zip(*factors)]
    return Rows(mesh, splits, sparse.vstack(pieces, "csr"))


def _is_matrix(value: Any) -> bool:
    return not is_sparse(value) or value.ndim == 2


@version(sparse.kron, creates=_kron_bytes, on_host=False)
def _kron(A: Any, B: Any, format: Any) -> Any:
    if _stays_plain(format, A, B) or not (_is_matrix(A) and _is_matrix(B)):
        return NotImplemented
    mesh = mesh_for(A, B)
    rows = _kron_rows(mesh, _as_matrix(A, mesh), _as_matrix(B, mesh))
    return _finished(_kind_of([A, B]), rows, mesh, format)


@version(sparse.kronsum, creates=_kron_bytes, on_host=False)
def _kronsum(A: Any, B: Any, format: Any) -> Any:
    if _stays_plain(format, A, B) or not (_is_matrix(A) and _is_matrix(B)):
        return NotImplemented
    mesh = mesh_for(A, B)
    a, b = _as_matrix(A, mesh), _as_matrix(B, mesh)
    for name, x in (("A", a), ("B", b)):
        if x.shape[0] != x.shape[1]:
            raise ValueError(f"{name} is not square")
    dtype = np.result_type(a.dtype, b.dtype)
    eye_a, eye_b = (
        _banded(mesh, x.shape, {0: np.broadcast_to(1, x.shape[0])}, dtype) for x in (a, b)
    )
    inner, outer = _kron_rows(mesh, eye_b, a), _kron_rows(mesh, b, eye_a)
    return _finished(_kind_of([A, B]), inner.with_block(inner.block + outer.block), mesh, format)


def _tiled(
    kind: Any, grid: dict[tuple[int, int], Any], counts: Any, format: Any, dtype: Any
) -> Any:
    """The matrix made of the blocks in `grid`, which has `counts` rows and columns of them."""
    mesh = mesh_for(list(grid.values()))
    blocks = {place: as_rows(x, mesh) for place, x in grid.items()}
    starts = []
    for axis, count in enumerate(counts):
        sizes = [{x.shape[axis] for at, x in blocks.items() if at[axis] == k} for k in range(count)]
        if any([len(found) > 1 for found in sizes]):
            raise ValueError(f"blocks have incompatible dimensions along axis {axis}: {sizes}")
        starts.append([0, *accumulate(map(sum, sizes))])
    parts: list[Triplets] = []
    for (i, j), block in blocks.items():
        rows, columns, values = block.triplets()
        parts.append((rows + starts[0][i], columns + starts[1][j], values))
    rows, columns, values = map(np.concatenate, zip(*parts))
    splits = even_splits(mesh, (starts[0][-1], starts[1][-1]))
    triplets = rows, columns, values.astype(dtype or values.dtype, copy=False)
    return _finished(kind, storage.from_triplets(mesh._on("cpu"), splits, triplets), mesh, format)


@family(sparse.block_array, sparse.bmat, sparse.vstack, sparse.hstack, on_host=False)
def _blocks(function: Any, blocks: Any, format: Any, dtype: Any) -> Any:
    nested = {sparse.vstack: [[x] for x in blocks], sparse.hstack: [blocks]}.get(function, blocks)
    if not all([isinstance(row, (list, tuple)) and len(row) == len(nested[0]) for row in nested]):
        raise ValueError("blocks must be 2-D")
    grid = {(i, j): x for i, row in enumerate(nested) for j, x in enumerate(row) if x is not None}
    if not all(map(_is_matrix, grid.values())):
        return NotImplemented
    kind = SparseArray if function is sparse.block_array else _kind_of(grid.values())
    return _tiled(kind, grid, (len(nested), len(nested[0])), format, dtype)


@version(sparse.block_diag, on_host=False)
def _block_diag(mats: Any, format: Any, dtype: Any) -> Any:
    if not all(map(_is_matrix, mats)):
        return NotImplemented
    grid = {(k, k): x for k, x in enumerate(mats)}
    return _tiled(_kind_of(mats), grid, (len(mats), len(mats)), format, dtype)


@family(sparse.tril, sparse.triu, on_host=False)
def _triangle(function: Any, A: Any, k: int, format: Any) -> Any:
    mesh = mesh_for(A)
    rows = rows_of(A, mesh) if is_sparse(A) else as_rows(A, mesh)
    kept = rows.with_block(function(rows.block, k + rows.span[0]))
    return _finished(_kind_of([A]), kept, mesh, format)


@version(sparse.find, on_host=False)
def _find(A: Any) -> Any:
    (matrix := CLASSES["csr_array"](A, copy=True)).eliminate_zeros()
    return matrix.row.copy(), matrix.col.copy(), matrix.data.to_device(matrix.mesh.device)


_TESTS = {name: getattr(sparse, name) for name in sparse.__all__ if name.startswith("issp")}


@family(*_TESTS.values(), on_host=False)
def _test(function: Any, x: Any) -> bool:
    if not isinstance(x, SparseArray):
        return False
    model = x._scipys((1, 1))
    return bool(function(model.T if x._turned else model))
