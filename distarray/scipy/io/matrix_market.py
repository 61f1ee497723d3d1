"""Matrix Market files of sparse matrices. Each rank parses, or formats, its share of the lines."""

import os
import re
from collections.abc import Iterator
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
import scipy.io

from distarray.backends.host import Block
from distarray.comm.agreement import from_root, together
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.io.arguments import is_path
from distarray.io.lines import compressor
from distarray.io.text_output import savetxt
from distarray.layout.boxes import split_evenly
from distarray.scipy.blocks import joined
from distarray.scipy.calls import call, file_size, version
from distarray.scipy.sparse import storage
from distarray.scipy.sparse.legacy import SparseMatrix
from distarray.scipy.sparse.matrices import SparseArray

_BATCH_BYTES = 1 << 24
_BLANK_LINE = re.compile(rb"\n[ \t\r]*(?=\n)")
_FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")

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


class _Header(NamedTuple):
    """What ``mminfo`` says of a file, and which of its bytes hold the entries."""

    path: str
    shape: tuple[int, int]
    entries: int
    form: str
    field: str
    symmetry: str
    body: tuple[int, int]


def _open(path: str) -> Any:
    return (compressor(path) or open)(path, "rb")


def _header(path: str) -> _Header:
    m, n, count, form, field, symmetry = scipy.io.mminfo(path)
    with _open(path) as file:
        next(line for line in iter(file.readline, b"") if line.strip()[:1] not in b"%")
        body = file.tell(), file.seek(0, os.SEEK_END)
    return _Header(path, (m, n), count, form, field, symmetry, body)


def _batches(header: _Header, mesh: DeviceMesh) -> Iterator[tuple[int, bytes]]:
    """The lines that begin in this rank's share of the bytes, and where each batch starts."""
    start, stop = split_evenly(header.body, mesh.size)[mesh._rank]
    with _open(header.path) as file:
        file.seek(start - 1)
        file.readline()
        while (position := file.tell()) < stop:
            text = file.read(min(_BATCH_BYTES, stop - position) - 1) + file.readline()
            if not text:
                raise EOFError(f"{header.path} was truncated while it was being read")
            yield position, text


def _parsed(text: bytes, shape: tuple[int, int], field: str) -> tuple[Block, Block, Block]:
    """The values, rows and columns of some lines, by SciPy's parser.

    That parser stops silently at the first character that it does not expect in a number. So it
    would read ``2,5`` as 2 and ``1D3`` as 1, and in a file of integers ``1e3`` as 1.
    """
    text = b"\n" + text.translate(_FORTRAN_EXPONENTS) + b"\n"
    if b"," in text:
        raise ValueError("it has commas, but Matrix Market has decimal points, and spaces between")
    whole = "integer" in field and re.search(rb"\.\d*[1-9]|[eE]", text) is not None
    count = text.count(b"\n") - 1 - len(_BLANK_LINE.findall(text))
    header = f"%%MatrixMarket matrix coordinate {'real' if whole else field} general\n"
    source = BytesIO(f"{header}{shape[0]} {shape[1]} {count}".encode() + text)
    entries = scipy.io.mmread(source, spmatrix=False)
    if whole and (entries.data % 1).any():
        raise ValueError("its header says that the values are integers, but some are not")
    values = entries.data.astype(_VALUES[field][0][1]) if whole else entries.data
    return values, entries.row, entries.col


def _own_entries(header: _Header, mesh: DeviceMesh) -> list[Block]:
    """The values, rows and columns on this rank's lines."""
    parts = [_parsed(b"", header.shape, header.field)]
    for position, text in _batches(header, mesh):
        try:
            parts.append(_parsed(text, header.shape, header.field))
        except (ValueError, OverflowError) as error:
            with _open(header.path) as file:
                before = file.read(position).count(b"\n") - 2  # The batch's own header has two.
            line = re.match(r"Line (\d+): (.*)", str(error))
            said = f"line {before + int(line[1])}: {line[2]}" if line else error
            raise type(error)(f"{header.path}: {said}") from None
    return list(map(np.concatenate, zip(*parts)))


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
        return whole if isinstance(whole, np.ndarray) else kind._from_scipy(whole, mesh)
    header = from_root(host._transport, lambda: _header(os.fsdecode(source)))
    if header.form != "coordinate":
        return NotImplemented
    with together(host._transport):
        own = _own_entries(header, host)
    entries: list[Any] = [joined(host, x) for x in own]
    values, rows, columns = entries
    if len(values) != header.entries:
        raise ValueError(
            f"{header.path} has {len(values)} entries, but its header says {header.entries}"
        )
    if header.symmetry in _MIRRORS:
        mirrored, off = (_MIRRORS[header.symmetry](values), columns, rows), rows != columns
        entries = [np.concatenate([x, y[off]]) for x, y in zip(entries, mirrored)]
    return kind._from_triplets(mesh, header.shape, *entries)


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
    host = a.mesh._on("cpu")
    split = storage.even(host, len((triplets := a._triplets())[0]))
    values, rows, columns = (storage.cut_by(host, split, x) for x in triplets)
    lines = np.empty(len(rows), _line_type(field))
    lines["row"], lines["column"] = rows + 1, columns + 1
    for part, _ in _VALUES[field]:
        lines[part] = getattr(values, part)
    number = "%d" if "integer" in field else f"%.{precision or 17}g"
    header = [f"%%MatrixMarket matrix coordinate {field} {symmetry}"]
    header += [f"%{line}" for line in (comment or "").splitlines() or [""]]
    header += [f"{a.shape[0]} {a.shape[1]} {len(triplets[0])}"]
    if is_path(target) and not os.fsdecode(target).endswith(".mtx"):
        target = os.fsdecode(target) + ".mtx"
    table = storage.dense_from(host, split, lines)
    formats = ["%d", "%d", *[number] * len(_VALUES[field])]
    savetxt(target, table, formats, header="\n".join(header), comments="")
    return None
