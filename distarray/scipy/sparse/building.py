"""SciPy's functions that build matrices. No rank ever has more of the result than its own rows."""

from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.operands import mesh_of, operand
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.layout.boxes import flat_range_boxes
from distarray.scipy.calls import family, is_sharded, operands_in, version
from distarray.scipy.sparse import storage
from distarray.scipy.sparse.bands import Band, from_diagonals
from distarray.scipy.sparse.classes import CLASSES, ENTRY_BYTES, extent, kind_of, mesh_for
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.matrices import SparseArray, is_sparse, model_of, rows_of
from distarray.scipy.sparse.selecting import diagonal_length
from distarray.scipy.sparse.storage import Rows, Triplets, even_splits

_EDITABLE = ("lil", "dok")
"""Forms that are asked for in order to set elements one by one. They stay SciPy's own."""


def _eye_bytes(n: Any, m: Any = None, **_: Any) -> int:
    return ENTRY_BYTES * max(int(m or 0), int(n or 0))


def _diags_bytes(diagonals: Any, offsets: Any, shape: Any, **_: Any) -> int:
    lengths = map(np.size, diagonals if np.ndim(offsets) else [diagonals])
    return int(ENTRY_BYTES * np.size(offsets) * max(lengths if shape is None else shape, default=0))


def _kron_bytes(A: Any, B: Any, **_: Any) -> int:
    return ENTRY_BYTES * extent(A) * extent(B)


def _stays_plain(format: Any, *values: Any) -> bool:
    return format in _EDITABLE and not any(map(is_sharded, operands_in(values)))


def _finished(
    kind: type[SparseArray], rows: Rows, mesh: DeviceMesh, format: Any, band: Band | None = None
) -> Any:
    """`rows` in `format`. If they are made of the diagonals of a `band`, the default is DIA."""
    if band and format in (None, "dia"):
        return kind(rows, mesh.device, form=band)
    return kind(rows, mesh.device).asformat(format)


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


@family(sparse.eye_array, sparse.eye, sparse.identity, creates=_eye_bytes, on_host=False)
def _eye(function: Any, n: Any, dtype: Any, format: Any, m: Any = None, k: int = 0) -> Any:
    if _stays_plain(format):
        return NotImplemented
    m, n, mesh = int(n if m is None else m), int(m if n is None else n), resolve_mesh(None)
    model = function(min(m, n, 1), dtype=dtype, format=format)
    if (length := diagonal_length((m, n), k)) < 0:
        raise ValueError(f"Offset {k} is out of bounds for shape {(m, n)}")
    ones = np.broadcast_to(np.ones((), model.dtype), length)
    rows = from_diagonals(mesh, (m, n), {k: ones}, model.dtype)
    return _finished(kind_of([model]), rows, mesh, format, Band((k,), max(min(m + k, n), 0)))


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
    width = max(
        [max(min(m + k, n - k) + max(k, 0), k + diagonal_length((m, n), k)) for k in offsets]
    )
    rows = from_diagonals(mesh, (m, n), chosen, model.dtype)
    return _finished(kind_of([model]), rows, mesh, format, Band(tuple(offsets), width))


@version(sparse.spdiags, creates=lambda data, **_: ENTRY_BYTES * np.size(data), on_host=False)
def _spdiags(data: Any, diags: Any, m: Any, n: Any, format: Any) -> Any:
    if _stays_plain(format, data):
        return NotImplemented
    mesh = mesh_of(data)
    data, offsets = np.atleast_2d(operand(data, mesh)), np.atleast_1d(diags).tolist()
    sparse.spdiags(np.ones((len(data), 1), data.dtype), offsets, 1, 1, format)
    shape = (data.shape[1],) * 2 if m is None else tuple(m) if n is None else (m, n)
    band = Band(tuple(offsets), data.shape[1])
    rows = band.assemble(mesh, even_splits(mesh, shape), shape, data)
    matrix = SparseMatrix(band.listing(rows, data), mesh.device, form=band)
    matrix._share(data, equal=True)
    return matrix.asformat(format)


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
    return _finished(kind_of([A, B]), rows, mesh, format or "coo")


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
        from_diagonals(mesh, x.shape, {0: np.broadcast_to(1, x.shape[0])}, dtype) for x in (a, b)
    )
    inner, outer = _kron_rows(mesh, eye_b, a), _kron_rows(mesh, b, eye_a)
    return _finished(kind_of([A, B]), inner.with_block(inner.block + outer.block), mesh, format)


def block_starts(grid: dict[tuple[int, int], Any], axis: int) -> list[int]:
    """Where each row or column of the blocks in `grid` starts, and where the last ends."""
    count = max([at[axis] for at in grid]) + 1
    sizes = [{x.shape[axis] for at, x in grid.items() if at[axis] == k} for k in range(count)]
    if any([len(found) > 1 for found in sizes]):
        raise ValueError(f"blocks have incompatible dimensions along axis {axis}: {sizes}")
    return [0, *accumulate(map(sum, sizes))]


def _tiled(kind: Any, grid: dict[tuple[int, int], Any], format: str, dtype: Any) -> Any:
    """The matrix made of the blocks in `grid`."""
    mesh = mesh_for(list(grid.values()))
    blocks = {place: _as_entries(x, mesh, format) for place, x in grid.items()}
    starts = [block_starts(blocks, axis) for axis in (0, 1)]
    parts: list[Triplets] = []
    for (i, j), block in blocks.items():
        if isinstance(block, Rows):
            rows, columns, values = block.triplets()
        else:
            values, rows, columns = block._triplets()
        parts.append((rows + np.int64(starts[0][i]), columns + np.int64(starts[1][j]), values))
    rows, columns, values = map(np.concatenate, zip(*parts))
    shape, values = (starts[0][-1], starts[1][-1]), values.astype(dtype or values.dtype, copy=False)
    if format == "coo":
        return kind._from_triplets(mesh, shape, values, rows, columns)
    made = storage.from_triplets(mesh._on("cpu"), even_splits(mesh, shape), (rows, columns, values))
    return _finished(kind, made, mesh, format)


def _as_entries(value: Any, mesh: DeviceMesh, format: str) -> Any:
    """An operand of a result in `format`. Only for COO does the order of its entries matter."""
    if format != "coo":
        return as_rows(value, mesh)
    if sparse.issparse(value):
        return SparseArray._from_scipy(sparse.coo_array(value), mesh)
    return value if is_sparse(value) else SparseArray(as_rows(value, mesh), mesh.device)


@family(sparse.block_array, sparse.bmat, sparse.vstack, sparse.hstack, on_host=False)
def _blocks(function: Any, blocks: Any, format: Any, dtype: Any) -> Any:
    nested = {sparse.vstack: [[x] for x in blocks], sparse.hstack: [blocks]}.get(function, blocks)
    if not all([isinstance(row, (list, tuple)) and len(row) == len(nested[0]) for row in nested]):
        raise ValueError("blocks must be 2-D")
    grid = {(i, j): x for i, row in enumerate(nested) for j, x in enumerate(row) if x is not None}
    if not all(map(_is_matrix, grid.values())):
        return NotImplemented
    kind = SparseArray if function is sparse.block_array else kind_of(grid.values())
    models = [[model_of(x) if is_sparse(x) else None for x in row] for row in nested]
    if format is None and all([x is not None for row in models for x in row]):
        format = sparse.block_array(models).format
    return _tiled(kind, grid, format or "coo", dtype)


@version(sparse.block_diag, on_host=False)
def _block_diag(mats: Any, format: Any, dtype: Any) -> Any:
    if not all(map(_is_matrix, mats)):
        return NotImplemented
    grid = {(k, k): x for k, x in enumerate(mats)}
    return _tiled(kind_of(mats), grid, format or "coo", dtype)


@family(sparse.tril, sparse.triu, on_host=False)
def _triangle(function: Any, A: Any, k: int, format: Any) -> Any:
    mesh, kind = mesh_for(A), kind_of([A])
    if format in (None, "coo") and isinstance(A, SparseArray) and A._order is not None:
        data, row, col = A._triplets()
        kept = col - row <= k if function is sparse.tril else col - row >= k
        return kind._from_triplets(mesh, A.shape, data[kept], row[kept], col[kept])
    rows = rows_of(A, mesh) if is_sparse(A) else as_rows(A, mesh)
    block = function(rows.block, k + rows.span[0])
    return _finished(kind, rows.with_block(block), mesh, format or "coo")


@version(sparse.find, on_host=False)
def _find(A: Any) -> Any:
    (matrix := CLASSES["csr_array"](A).sorted_indices()).eliminate_zeros()
    return matrix.row.copy(), matrix.col.copy(), matrix.data.to_device(matrix.mesh.device)


TESTS = [getattr(sparse, name) for name in sparse.__all__ if name.startswith("issp")]


@family(*TESTS, on_host=False)
def _test(function: Any, x: Any) -> bool:
    return isinstance(x, SparseArray) and bool(function(model_of(x)))
