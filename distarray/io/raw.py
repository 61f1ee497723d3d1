"""Arrays that lie in a file as plain bytes: the body of .npy, safetensors and simple HDF5 files."""

import mmap
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root, together
from distarray.comm.transport import Transport
from distarray.io import transfer
from distarray.io.checksum import Checksum
from distarray.io.drafts import is_seen_by_all, start_sync, unseen_draft
from distarray.io.errors import FileFormatError
from distarray.io.sources import SEEK_BYTES, Region, Source
from distarray.layout.boxes import Box, Shape, runs

_EARLY_BYTES = 1 << 20
"""A run of this length goes to the disk while the next is being written."""


def bytes_of(array: Any) -> Any:
    """The bytes of a NumPy array in C order; a view, if it is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8) if array.nbytes else b""


@dataclass
class Raw(Source):
    """An array whose bytes begin at `offset` of the file `name`."""

    name: str
    shape: Shape
    dtype: DType
    offset: int
    fortran: bool = False

    @property
    def end(self) -> int:
        """Where the bytes end."""
        return self.offset + prod(self.shape) * self.dtype.itemsize

    def check_size(self, size: int) -> None:
        """Raise unless a file of `size` bytes can hold the array."""
        if size < self.end:
            raise FileFormatError(
                f"{self.name} is truncated: it has {size} bytes, but its header claims {self.end}, "
                f"for shape {self.shape} of {self.dtype}"
            )

    def open(self) -> AbstractContextManager[Any]:
        """The file, for seeking and reading."""
        return open(self.name, "rb", buffering=0)

    def read(self, region: Region, out: Any) -> None:
        shape = self.shape
        if self.fortran:
            shape, region, out = shape[::-1], region[::-1], out.T
        strides = [prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        start = self.offset + sum([own.start * stride for own, stride in zip(region, strides)])
        steps = [own.step * stride for own, stride in zip(region, strides)]
        if self.dtype.itemsize:
            with self.open() as file:
                self._read_strided(file, start, steps, out)

    def _read_strided(self, file: Any, start: int, steps: list[int], out: Any) -> None:
        span, widest_gap = self.dtype.itemsize, 0
        for n, step in zip(out.shape[::-1], steps[::-1]):
            if n > 1:
                span, widest_gap = span + (n - 1) * step, max(widest_gap, step - span)
        if not widest_gap and out.flags.c_contiguous and out.dtype == self.dtype:
            self._fill(file, start, bytes_of(out))
        elif out.size == 1 or (widest_gap <= SEEK_BYTES and span <= transfer.BUFFER_BYTES):
            buffer = np.empty(span, np.uint8)
            self._fill(file, start, buffer)
            out[...] = np.ndarray(out.shape, self.dtype, buffer, strides=steps)
        else:
            axis = next(axis for axis, n in enumerate(out.shape) if n > 1)
            half = out.shape[axis] // 2
            first, second = np.split(out, [half], axis)
            self._read_strided(file, start, steps, first)
            self._read_strided(file, start + half * steps[axis], steps, second)

    def _fill(self, file: Any, start: int, buffer: Any) -> None:
        file.seek(start)
        rest = memoryview(buffer)
        while len(rest):
            count = file.readinto(rest)
            if not count:
                raise FileFormatError(f"{self.name} is truncated: it ends at byte {file.tell()}")
            rest = rest[count:]


def write_at(descriptor: int, offset: int, data: Any) -> None:
    """Write all the bytes `data` at `offset`."""
    rest = memoryview(data)
    while len(rest):
        count = os.pwrite(descriptor, rest, offset)
        rest, offset = rest[count:], offset + count


@contextmanager
def write_only(path: str) -> Iterator[int]:
    """A descriptor for writing part of a file that other ranks write too; see `lengthen`."""
    try:
        descriptor = os.open(path, os.O_WRONLY)
    except FileNotFoundError:
        raise unseen_draft([socket.gethostname()], path) from None
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def lengthen(path: str, start: int, stop: int) -> None:
    """Make room for bytes that ranks are about to write. One rank calls, before any opens the file.

    An NFS client that believes it knows a whole page sends all of it, and so overwrites a
    neighbour's bytes with zeros. It believes so of a page beyond the end of the file, of one that
    it has cached, and of one that it may read first. So the file gets its length, this client
    forgets the page where the header ends, and ranks open the file for writing only.
    """
    with write_only(path) as descriptor:
        if os.fstat(descriptor).st_size < stop:
            os.ftruncate(descriptor, stop)
        if hasattr(os, "posix_fadvise"):
            first, last = start - start % mmap.PAGESIZE, stop + mmap.PAGESIZE
            os.posix_fadvise(descriptor, first, last - first, os.POSIX_FADV_DONTNEED)


@contextmanager
def writing_in_place(
    group: Transport, path: str, start: int, stop: int
) -> Iterator[Callable[[int, Any], None]]:
    """Gives a function that writes bytes at an offset between `start` and `stop`.

    Collective, and the block must fail on all ranks or on none. After it, the bytes are on disk.
    """
    descriptors: list[int] = []

    def write(offset: int, data: Any) -> None:
        if not descriptors:
            descriptors.append(stack.enter_context(write_only(path)))
        write_at(descriptors[0], offset, data)
        if len(data) >= _EARLY_BYTES:
            start_sync(descriptors[0], offset, offset + len(data))

    from_root(group, lambda: lengthen(path, start, stop))
    with ExitStack() as stack:
        yield write
        with together(group), stack.pop_all():
            for descriptor in descriptors:
                os.fsync(descriptor)


def write_raw(
    x: DistArray,
    path: str,
    offset: int,
    label: str,
    dtype: DType | None = None,
    checksum: Checksum | None = None,
    *,
    encode: transfer.Encode = np.asarray,
    stride: int | None = None,
    alone: bool = False,
) -> None:
    """Write ``encode(x)`` as `dtype`, in C order, from `offset` of a file that exists. Collective.

    The entries of the first axis follow each other, or begin `stride` bytes apart. All ranks write,
    or rank 0 `alone`. `checksum` counts the bytes of this rank.
    """
    dtype = x.dtype if dtype is None else dtype

    def write_box(start: int, shape: Shape, box: Box, part: Any) -> None:
        data, (length, starts) = bytes_of(part), runs(box, shape)
        length *= dtype.itemsize
        for k, first in enumerate(starts):
            place, run = start + first * dtype.itemsize, data[k * length : (k + 1) * length]
            write(place, run)
            if checksum:
                checksum.add(place, run)

    def write_tile(box: Box, part: Any) -> None:
        part = encode(part).astype(dtype, copy=False)
        if stride is None:
            return write_box(offset, x.shape, box, part)
        for k, entry in enumerate(range(*box[0])):
            write_box(offset + entry * stride, x.shape[1:], box[1:], part[k, ...])

    nbytes = x.size * dtype.itemsize
    if stride and nbytes:
        nbytes = (x.shape[0] - 1) * stride + nbytes // x.shape[0]
    with writing_in_place(x._mesh._transport, path, offset, offset + nbytes) as write:
        transfer.write_tiles(x, write_tile, label, alone)


def copy_stretches(
    group: Transport, path: str, draft: str, stretches: Sequence[tuple[int, int, int]]
) -> None:
    """Copy bytes of `path` to its `draft`: each stretch's start, stop and new start. Collective.

    The ranks that see the draft share the work.
    """
    if not stretches:
        return
    step, workers = transfer.BUFFER_BYTES, group.size if is_seen_by_all(group, draft) else 1
    pieces = [
        (first, min(step, stop - first), first - start + new)
        for start, stop, new in stretches
        for first in range(start, stop, step)
    ]
    own = pieces[group.rank :: workers] if group.rank < workers else []
    end = max([stop - start + new for start, stop, new in stretches])
    with (
        writing_in_place(group, draft, 0, end) as write,
        together(group),
        open(path, "rb") if own else nullcontext() as file,
    ):
        for first, count, new in own:
            write(new, _read_at(file, first, count, path))


def _read_at(file: Any, offset: int, count: int, path: str) -> bytes:
    file.seek(offset)
    data: bytes = file.read(count)
    if len(data) < count:
        raise FileFormatError(f"{path} was truncated while it was being copied")
    return data


def copy_file(
    group: Transport, path: str, draft: str, holes: Sequence[tuple[int, int]] = ()
) -> None:
    """Copy `path` to its `draft`, except for the bytes from each start to each stop. Collective."""
    size = from_root(group, lambda: os.path.getsize(path))
    edges = [0, *[edge for hole in sorted(holes) for edge in hole], size]
    copy_stretches(group, path, draft, [(a, b, a) for a, b in zip(edges[::2], edges[1::2])])
