"""Arrays that lie in a file as plain bytes: the body of .npy, safetensors and simple HDF5 files."""

import mmap
import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root, together
from distarray.io import transfer
from distarray.io.checksum import Checksum
from distarray.io.drafts import start_sync, unseen_draft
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


def write_raw(
    x: DistArray,
    path: str,
    offset: int,
    label: str,
    dtype: DType | None = None,
    checksum: Checksum | None = None,
) -> None:
    """Write `x` as `dtype`, in C order, from `offset` of a file that exists. Collective.

    When it returns, the bytes are on disk, and `checksum` has counted those of this rank.
    """
    descriptors: list[int] = []

    def write(box: Box, part: Any) -> None:
        if not descriptors:
            descriptors.append(stack.enter_context(write_only(path)))
        part = part if dtype is None else part.astype(dtype, copy=False)
        data, (length, starts) = bytes_of(part), runs(box, x.shape)
        length *= part.itemsize
        for k, start in enumerate(starts):
            place, run = offset + start * part.itemsize, data[k * length : (k + 1) * length]
            write_at(descriptors[0], place, run)
            if length >= _EARLY_BYTES:
                start_sync(descriptors[0], place, place + length)
            if checksum:
                checksum.add(place, run)

    from_root(x._mesh._transport, lambda: lengthen(path, offset, offset + x.nbytes))
    with ExitStack() as stack:
        transfer.write_tiles(x, write, label)
        with together(x._mesh._transport), stack.pop_all():
            for descriptor in descriptors:
                os.fsync(descriptor)
