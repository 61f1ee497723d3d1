"""Matrix Market files of sparse matrices. Each rank parses, or formats, its share of the lines."""

import os
from typing import Any

import numpy as np
import scipy.io

from distarray.comm.agreement import from_root
from distarray.comm.mesh import resolve_mesh
from distarray.io.arguments import is_path
from distarray.io.lines import compressor
from distarray.io.text_input import loadtxt
from distarray.io.text_output import savetxt
from distarray.scipy.calls import call, file_size, version
from distarray.scipy.sparse import storage
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.matrices import SparseArray

_VALUES: dict[str, list[tuple[str, type]]] = {
    "pattern": [],
    "real": [("real", np.float64)],
    "double": [("real", np.float64)],
    "integer": [("real", np.int64)],
    "unsigned-integer": [("real", np.uint64)],
    "complex": [("real", np.float64), ("imag", np.float64)],
}
"""For each field, the columns that follow the two indices."""
_MIRRORS: dict[str, Any] = {
    "symmetric": np.positive,
    "skew-symmetric": np.negative,
    "hermitian": np.conjugate,
}
"""For each symmetry, the value across the diagonal from a stored one."""


def _line_type(field: str) -> np.dtype[Any]:
    return np.dtype([("row", np.int64), ("column", np.int64), *_VALUES[field]])


def _header(path: str) -> tuple[Any, ...]:
    """What ``mminfo`` says, and then the number of lines before the entries."""
    info = scipy.io.mminfo(path)
    with (compressor(path) or open)(path, "rb") as file:
        return *info, next(k for k, line in enumerate(file, 1) if line.strip()[:1] not in b"%")


@version(
    scipy.io.mmread,
    creates=lambda source, **_: file_size(source),
    gathers="an open file; a dense matrix",
)
def _mmread(source: Any, spmatrix: bool) -> Any:
    mesh, kind = resolve_mesh(None), SparseMatrix if spmatrix else SparseArray
    host = mesh._on("cpu")
    if not is_path(source):
        whole = scipy.io.mmread(source, spmatrix=spmatrix)
        dense = isinstance(whole, np.ndarray)
        return whole if dense else kind(storage.from_whole(host, whole), mesh.device)
    path = os.fsdecode(source)
    m, n, count, form, field, symmetry, skip = from_root(host._transport, lambda: _header(path))
    if form != "coordinate":
        return NotImplemented
    lines = np.empty(0, _line_type(field))
    if count:
        table = loadtxt(path, lines.dtype, "%", skiprows=skip, ndmin=1, mesh=host)
        if len(table) != count:
            raise ValueError(f"{path} has {len(table)} entries, but its header says {count}")
        lines = storage.cut_by(host, storage.even(host, count), table)
    rows, columns = lines["row"] - 1, lines["column"] - 1
    values = np.ones(len(lines)) if field == "pattern" else lines["real"].copy()
    if field == "complex":
        values = values.astype(complex)
        values.imag = lines["imag"]
    if symmetry in _MIRRORS:
        off = rows != columns
        rows, columns = np.append(rows, columns[off]), np.append(columns, rows[off])
        values = np.append(values, _MIRRORS[symmetry](values[off]))
    splits = storage.even_splits(host, (m, n))
    return kind(storage.from_triplets(host, splits, (rows, columns, values)), mesh.device)


@version(scipy.io.mmwrite, on_host=False, gathers="a dense matrix")
def _mmwrite(target: Any, a: Any, comment: Any, field: Any, precision: Any, symmetry: Any) -> Any:
    if not isinstance(a, SparseArray):
        return NotImplemented
    kinds = {"c": "complex", "f": "real", "u": "unsigned-integer"}
    field, symmetry = field or kinds.get(a.dtype.kind, "integer"), str(symmetry).lower()
    symmetry = "general" if symmetry in ("auto", "none") else symmetry
    if field not in _VALUES or symmetry not in ("general", *_MIRRORS):
        raise ValueError(f"Matrix Market has no field {field!r} with symmetry {symmetry!r}")
    if symmetry != "general":
        a = call(scipy.sparse.tril, a, -(symmetry == "skew-symmetric"))
    stored = a._stored
    rows, columns, values = stored.triplets()
    lines = np.empty(len(rows), _line_type(field))
    lines["row"], lines["column"] = (
        (columns + 1, rows + 1) if a._turned else (rows + 1, columns + 1)
    )
    for part, _ in _VALUES[field]:
        lines[part] = getattr(values, part)
    number = "%d" if "integer" in field else f"%.{precision or 17}g"
    header = [f"%%MatrixMarket matrix coordinate {field} {symmetry}"]
    header += [f"%{line}" for line in (comment or "").split("\n")]
    header += [f"{a.shape[0]} {a.shape[1]} {a.nnz}"]
    if is_path(target) and not os.fsdecode(target).endswith(".mtx"):
        target = os.fsdecode(target) + ".mtx"
    table = storage.dense_from(stored.mesh, stored.entries, lines)
    formats = ["%d", "%d", *[number] * len(_VALUES[field])]
    savetxt(target, table, formats, header="\n".join(header), comments="")
    return None
