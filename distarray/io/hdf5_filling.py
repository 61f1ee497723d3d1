"""Fill datasets that exist in an HDF5 or netCDF-4 file.

The library admits one writer. So rank 0 has it find room for the data, and where that is stored
without filters, all ranks then write their bytes there. Rank 0 is sent the rest.
"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.io import transfer
from distarray.io.drafts import blaming
from distarray.io.errors import library
from distarray.io.hdf5_updates import HeldBack, dataset_of, updating
from distarray.io.raw import bytes_of, write_raw, writing_in_place
from distarray.io.transfer import Encode, Sink, write_chunks
from distarray.layout.boxes import Shape


@dataclass(frozen=True)
class Part:
    """What goes into a dataset from `origin`. The dataset grows to hold it."""

    x: DistArray
    origin: Shape
    encode: Encode = np.asarray


@dataclass(frozen=True)
class _Room:
    """Where a part goes."""

    dtype: DType
    chunk: Shape | None
    padding: Any
    start: Shape = ()
    """From here on, the ranks write. Before it, the part shares chunks with what was there."""
    offsets: Any = None
    """Of each chunk from `start`, or of the contiguous data; None if rank 0 writes it all."""


def fill(mesh: DeviceMesh, file: str, path: str, parts: Mapping[str, Part], shared: bool) -> None:
    """Write `parts` to `file`, which is `path` or its draft, and which all ranks see if `shared`.

    Collective. Datasets show what they have gained only once all of it is on disk.
    """
    group, datasets = mesh._transport, dict[str, Any]()

    def begin() -> dict[str, _Room]:
        opened, held = stack.enter_context(updating(file, list(parts)))
        datasets.update({key: dataset_of(opened, key) for key in parts})
        rooms = {key: _make_room(datasets[key], held, parts[key], shared) for key in parts}
        if any([room.offsets is not None for room in rooms.values()]):
            opened.flush()
            held.sync()
        return rooms

    def put(key: str, index: Any, tile: Any) -> None:
        _put(datasets[key], index, parts[key].encode(tile).astype(datasets[key].dtype, copy=False))

    with blaming(path), ExitStack() as stack:
        rooms = from_root(group, begin)
        for key, room in rooms.items():
            if room.offsets is not None:
                _write_directly(file, parts[key], room, f"writing {key} to {path}")
        for key, room in rooms.items():
            part = parts[key]
            rest = part.x if room.offsets is None else _cut(part, room, before=True)
            if rest is not None:
                sink = Sink(partial(put, key), room.chunk, part.origin)
                write_chunks(rest, sink, f"writing {key} to {path}", 1)
        from_root(group, stack.close)


def _put(dataset: Any, index: tuple[slice, ...], tile: Any) -> None:
    if tile.dtype.kind != "S":
        dataset[index] = tile
        return
    # Converting to the strings of C, which netCDF has, would put a null over the last character.
    h5s, region = library("h5py", "HDF5").h5s, dataset.id.get_space()
    region.select_hyperslab(tuple([cut.start for cut in index]), tile.shape)
    memory = h5s.create_simple(tile.shape)
    dataset.id.write(memory, region, np.ascontiguousarray(tile), dataset.id.get_type())


def _make_room(dataset: Any, held: HeldBack, part: Part, shared: bool) -> _Room:
    chunk, stop = dataset.chunks, tuple(np.add(part.origin, part.x.shape, dtype=int).tolist())
    if chunk:
        dataset.resize(tuple(map(max, dataset.shape, stop)))
    room = partial(_Room, dataset.dtype, chunk, dataset.fillvalue)
    worthwhile = shared and stop == dataset.shape and transfer.is_worth_sharing(part.x)
    if not (worthwhile and _is_plain(dataset)):
        return room()
    if not chunk:
        return room(part.origin, dataset.id.get_offset())
    start = tuple([-(-first // n) * n for first, n in zip(part.origin, chunk)])
    corners = [range(*each) for each in zip(start, stop, chunk)]
    if not all(corners):
        return room()
    offsets = held.reserve(dataset, product(*corners), prod(chunk) * dataset.dtype.itemsize)
    return room(start, np.reshape(offsets, list(map(len, corners))))


def _is_plain(dataset: Any) -> bool:
    """Whether the file holds the very bytes that NumPy does."""
    if dataset.dtype.hasobject or dataset.id.get_create_plist().get_nfilters():
        return False
    own = library("h5py", "HDF5").h5t.py_create(dataset.dtype, logical=True)
    return bool(dataset.id.get_type() == own)


def _cut(part: Part, room: _Room, before: bool) -> Any:
    """What lies `before` the start of `room`, if anything, or else from there on."""
    for axis, shared in enumerate(np.subtract(room.start, part.origin).tolist()):
        if shared:  # Only an appended array starts inside a chunk, and along one axis.
            x: Any = part.x
            return x[(*[slice(None)] * axis, slice(shared) if before else slice(shared, None))]
    return None if before else part.x


def _write_directly(file: str, part: Part, room: _Room, label: str) -> None:
    x, chunk = _cut(part, room, before=False), room.chunk
    if chunk is None:
        write_raw(x, file, room.offsets, label, room.dtype, encode=part.encode)
        return

    def put(index: tuple[slice, ...], tile: Any) -> None:
        tile = part.encode(tile).astype(room.dtype, copy=False)
        for corner in product(*[range(0, *each) for each in zip(tile.shape, chunk)]):
            piece = tile[tuple([slice(first, first + n) for first, n in zip(corner, chunk)])]
            if piece.shape != chunk:  # A chunk at the edge is stored whole.
                piece, inner = np.full(chunk, room.padding, room.dtype), piece
                piece[tuple(map(slice, inner.shape))] = inner
            place = [(cut.start + first) // n for cut, first, n in zip(index, corner, chunk)]
            write(int(room.offsets[tuple(place)]), bytes_of(piece))

    span = int(room.offsets.min()), int(room.offsets.max()) + prod(chunk) * room.dtype.itemsize
    with writing_in_place(x._mesh._transport, file, *span) as write:
        write_chunks(x, Sink(put, chunk), label, x._mesh.size)
