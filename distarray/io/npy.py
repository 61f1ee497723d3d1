"""NumPy's ``.npy`` format."""

import os
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from distarray.core.array import DistArray
from distarray.core.construction import empty
from distarray.core.operands import as_array, mesh_of
from distarray.core.registry import routine
from distarray.core.specs import resolve_layout
from distarray.engine.redistribution import arranged, assign
from distarray.engine.sharded import placed_blocks
from distarray.layout.boxed import held_boxes
from distarray.layout.boxes import Box, Shape, run_axis, runs, volume
from distarray.layout.grid import row_layout
from distarray.layout.views import permuted_layout
from distarray.runtime.agreement import from_root, together
from distarray.runtime.backend import DType
from distarray.runtime.mesh import DeviceMesh, resolve_mesh

_SHORT_RUN_BYTES = 4096


class Header(NamedTuple):
    shape: Shape
    fortran: bool
    dtype: DType
    offset: int


def _read_header(path: str) -> Header:
    with open(path, "rb") as file:
        version = npy_format.read_magic(file)
        read = (
            npy_format.read_array_header_1_0
            if version == (1, 0)
            else npy_format.read_array_header_2_0
        )
        header = Header(*read(file), file.tell())
    needed = header.offset + prod(header.shape) * header.dtype.itemsize
    if header.dtype.hasobject:
        raise ValueError(f"{path} holds pickled objects, which are never loaded")
    if os.path.getsize(path) < needed:
        raise ValueError(f"{path} is truncated: its header needs {needed} bytes")
    return header


def _has_long_runs(x: DistArray) -> bool:
    boxes = [box for own in held_boxes(x._layout) for box in own if volume(box)]
    starts = [(box, run_axis(box, x.shape)) for box in boxes]
    return all(
        not axis or volume(box[axis:]) * x.itemsize >= _SHORT_RUN_BYTES for box, axis in starts
    )


def _rows(block: Any, box: Box, shape: Shape) -> list[tuple[int, Any]]:
    length, starts = runs(box, shape)
    rows = block.reshape(-1, length).view(np.uint8) if starts else []
    return [(start * block.itemsize, row) for start, row in zip(starts, rows)]


def load(path: Any, *, mesh: DeviceMesh | None = None, placements: Any = None) -> DistArray:
    """The array in a ``.npy`` file. Collective; each rank reads its own part."""
    mesh, path = resolve_mesh(mesh), os.fspath(path)
    header = from_root(mesh._transport, lambda: _read_header(path))
    layout = resolve_layout(placements, header.shape, mesh)
    if header.fortran:
        layout = permuted_layout(layout, tuple(range(len(header.shape)))[::-1])
    result = target = empty(mesh, layout, header.dtype)
    if layout.pending or not _has_long_runs(result):
        target = empty(mesh, row_layout(mesh._shape, result.shape), header.dtype)
    with together(mesh._transport), open(path, "rb") as file:
        for box, block in placed_blocks(target):
            for start, row in _rows(block, box, target.shape):
                file.seek(header.offset + start)
                if file.readinto(row) != row.size:
                    raise ValueError(f"{path} is truncated")
    if target is not result:
        assign(result, target)
    return result.T if header.fortran else result


def _create(path: str, x: DistArray) -> int:
    with open(path, "wb") as file:
        described = {"descr": npy_format.dtype_to_descr(x.dtype), "fortran_order": False}
        npy_format.write_array_header_1_0(file, {**described, "shape": x.shape})
        file.truncate(file.tell() + x.nbytes)
        return file.tell()


@routine(np.save, always=True)
def save(path: Any, x: Any, allow_pickle: bool = True) -> None:
    """Write `x` to a ``.npy`` file. Collective; each rank writes its own part."""
    mesh, path = mesh_of(x), os.fspath(path)
    path = path if path.endswith(".npy") else path + ".npy"
    x = as_array(x, mesh)
    x = arranged(x, x._layout.settled if _has_long_runs(x) else row_layout(mesh._shape, x.shape))
    first = {
        box: rank for rank, own in reversed(list(enumerate(held_boxes(x._layout)))) for box in own
    }
    offset = from_root(mesh._transport, lambda: _create(path, x))
    with together(mesh._transport), open(path, "r+b") as file:
        for box, block in placed_blocks(x):
            for start, row in (
                _rows(np.ascontiguousarray(block), box, x.shape) if first[box] == mesh._rank else ()
            ):
                file.seek(offset + start)
                file.write(row)
