"""Arrays from buffers, iterators, text and raw files, which must be the same on all ranks."""

import os
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.registry import creator
from distarray.backends.host import Block, is_device_array
from distarray.comm.mesh import resolve_mesh
from distarray.graph.loans import adopt
from distarray.graph.sharded import assemble, replicate
from distarray.layout.boxes import Box, within
from distarray.primitives.mapping.callbacks import failing_together
from distarray.routines.creation.basics import array, empty, site

_CHUNK = 1 << 16
"""How many items of an iterator are held at a time."""


def _sharing(plain: Any, where: dict[str, Any]) -> Any:
    """An array that uses the memory of `plain`, unless ``placements=`` asks for a copy.

    It is sharded only if it is read-only: a write would reach just one rank's part of the memory.
    """
    if where.get("placements") is not None:
        return array(plain, **where)
    mesh, layout = site(plain.shape, **where)
    if plain.flags.writeable:
        return replicate(DistArray, mesh, plain)
    backend = mesh._backend
    backend.check_dtype(plain.dtype)
    # What is read-only here may still change under another name, or in a mapped file.
    blocks = [adopt(backend.adopt(plain[within(box)]), backend) for box in layout.boxes(mesh._rank)]
    result = assemble(DistArray, mesh, layout, blocks, plain.dtype)
    result._writeable = False
    return result


@creator(np.frombuffer)
def frombuffer(
    buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0, **where: Any
) -> Any:
    """As ``numpy.frombuffer``. The result is sharded if `buffer` is read-only, else replicated."""
    return _sharing(np.frombuffer(buffer, dtype, count, offset), where)


@creator(np.from_dlpack)
def from_dlpack(x: Any, /, *, copy: bool | None = None, **where: Any) -> Any:
    """As ``numpy.from_dlpack``. Unless it is copied, a writeable array comes out replicated."""
    if isinstance(x, DistArray):
        return array(x, copy=copy, **where)
    if is_device_array(x):
        shared = replicate(DistArray, resolve_mesh(where.get("mesh"), "cuda"), x)
        return array(shared, copy=copy, **where)
    plain = np.from_dlpack(x, copy=False if copy is False else None)
    return array(plain, **where) if copy else _sharing(plain, where)


@creator(np.fromstring)
def fromstring(string: Any, dtype: Any = float, count: int = -1, *, sep: str, **where: Any) -> Any:
    """As ``numpy.fromstring``. Every rank parses the whole text, and keeps its part."""
    return array(np.fromstring(string, dtype, count, sep=sep), **where)


@creator(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1, **where: Any) -> Any:
    """As ``numpy.fromiter``. Every rank runs the iterator; given `count`, none holds all items."""
    if count <= _CHUNK:
        return array(np.fromiter(iter, dtype, count), **where)
    result, items = empty(count, dtype, **where), islice(iter, count)
    for start in range(0, count, _CHUNK):
        result[start : start + _CHUNK] = np.fromiter(items, dtype, min(_CHUNK, count - start))
    return result


@creator(np.fromfile)
def fromfile(
    file: Any, dtype: Any = float, count: int = -1, sep: str = "", offset: int = 0, **where: Any
) -> Any:
    """As ``numpy.fromfile``. Of a binary file, each rank reads only its own part. Collective."""
    item, named = np.dtype(dtype), isinstance(file, (str, bytes, os.PathLike))
    mesh = site((), **{**where, "placements": None})[0]
    with failing_together(mesh, [os.fsdecode(file)] if named else []):
        if sep:
            return array(np.fromfile(file, dtype, count, sep, offset), **where)
        with open(file, "rb") if named else nullcontext(file) as stream:
            origin = stream.tell() + offset
            available = max(stream.seek(0, os.SEEK_END) - origin, 0) // item.itemsize
            length = available if count < 0 else min(count, available)

            def fill(block: Block, box: Box) -> None:
                start, stop = box[0]
                stream.seek(origin + start * item.itemsize)
                rows = np.fromfile(stream, item, stop - start)
                block[...] = mesh._backend.adopt(rows[within(((0, len(rows)), *box[1:]))])

            result = generate(*site((length, *item.shape), **where), item.base, fill)
            stream.seek(origin + length * item.itemsize)
    return result
