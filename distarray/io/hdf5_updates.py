"""Change an HDF5 file in place, so that a kill at any moment leaves it readable.

HDF5 writes its changes in an order that suits its cache, and a file that has only some of them may
not open. So it is given a file object that writes what is new, beyond the old end, and holds back
the few changes to old bytes until all that they point to is on disk.
"""

import errno
import fcntl
import io
import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from distarray.io.drafts import blaming
from distarray.io.errors import library
from distarray.io.raw import write_at
from distarray.layout.boxes import Shape

_SUPERBLOCK, _TREE_NODE = b"\x89HDF", b"TREE"
_INDEX_BLOCKS = (b"EA", b"FA", b"BT")
_TOKEN_BYTES = 16
_MERE_DIMENSION = b"This is a netCDF dimension but not"


class HeldBack(io.RawIOBase):
    """A file in which writes to old bytes wait for `commit`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0
        self._old_end = self._end = os.fstat(descriptor).st_size
        self._held: dict[int, bytes] = {}
        self._failure: OSError | None = None
        self._blank: tuple[int, bytes] | None = None
        self._reserved: list[int] = []

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._end)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        view[:] = os.pread(self._descriptor, len(view), start).ljust(len(view), b"\0")
        for offset, data in self._held.items():
            first, last = max(offset, start), min(offset + len(data), start + len(view))
            if first < last:
                view[first - start : last - start] = data[first - offset : last - offset]
        self._position += len(view)
        return len(view)

    def write(self, buffer: Any) -> int:
        view, start = memoryview(buffer).cast("B"), self._position
        if self._blank == (len(view), bytes(view[:_TOKEN_BYTES])):
            self._reserved.append(start)
        else:
            self._write(start, view)
        self._position += len(view)
        self._end = max(self._end, self._position)
        return len(view)

    def _write(self, start: int, view: memoryview) -> None:
        old = max(self._old_end - start, 0)
        if old:
            earlier = self._held.pop(start, b"")
            self._held[start] = bytes(view[:old]) + earlier[min(old, len(view)) :]
        try:
            write_at(self._descriptor, start + old, view[old:])
        except OSError as error:  # HDF5 cannot close a file after a failed write.
            self._failure = error

    def reserve(self, dataset: Any, corners: Iterable[Shape], nbytes: int) -> list[int]:
        """Make room for the chunks at `corners` of `dataset`, and give their offsets.

        HDF5 makes room only for what it writes, so it is given a blank, which is not passed on.
        """
        blank, token = np.zeros(nbytes, np.uint8), os.urandom(min(nbytes, _TOKEN_BYTES))
        blank[: len(token)] = list(token)
        self._blank, self._reserved = (nbytes, token), []
        for corner in corners:
            dataset.id.write_direct_chunk(corner, blank)
        self._blank = None
        return self._reserved

    def truncate(self, size: int | None = None) -> int:
        """HDF5 says where its data ends. Bytes beyond that are those of a killed update."""
        self._end = self._position if size is None else size
        self._old_end = min(self._old_end, self._end)
        return self._end

    def sync(self) -> None:
        """Put all that is new on disk."""
        if self._failure:
            raise self._failure
        if os.fstat(self._descriptor).st_size < self._end:
            os.ftruncate(self._descriptor, self._end)
        os.fsync(self._descriptor)

    def commit(self) -> None:
        """Write what was held back, each part after those that it depends on."""
        self.sync()
        for offset in sorted(self._held, key=self._turn):
            write_at(self._descriptor, offset, self._held[offset])
        os.fsync(self._descriptor)

    def _turn(self, offset: int) -> tuple[int, int]:
        """The file's length, the data, the index of chunks, and last the arrays' shapes."""
        data = self._held[offset]
        if data.startswith(_SUPERBLOCK):
            return 0, 0
        if data.startswith(_TREE_NODE):
            # A node that is split gives up its entries after its parent has learnt of their place.
            return 2, -int.from_bytes(data[5:6])
        if data.startswith(_INDEX_BLOCKS):
            return 2, 0
        return (3 if offset in self.headers or data.startswith((b"OHDR", b"OCHK")) else 1), 0

    headers: tuple[int, ...] = ()
    """Where the arrays' headers are, which in old versions of the format have no signature."""


def dataset_of(file: Any, key: str) -> Any:
    """What `key` names, or None.

    In netCDF-4, a dimension is a dataset too, and a variable that only shares its name is renamed.
    """
    folder, name = posixpath.split(key)
    found = file.get(posixpath.join(folder, f"_nc4_non_coord_{name}"), file.get(key))
    role = b"" if found is None else found.attrs.get("NAME")
    return None if isinstance(role, bytes) and role.startswith(_MERE_DIMENSION) else found


@contextmanager
def updating(path: str, keys: list[str]) -> Iterator[tuple[Any, HeldBack]]:
    """The file, open for adding to the datasets `keys`. If the block fails, they do not change."""
    h5py = library("h5py", "appending to HDF5 or netCDF")
    with blaming(path), open(path, "r+b", buffering=0) as handle:
        _lock(handle.fileno())
        held = HeldBack(handle.fileno())
        with h5py.File(held, "r+") as file:
            file.flush()
            addresses = [h5py.h5o.get_info(dataset_of(file, key).id).addr for key in keys]
            held.headers = tuple([file.userblock_size + address for address in addresses])
            yield file, held
        held.commit()


def _lock(descriptor: int) -> None:
    """Take the lock that HDF5 itself takes, where the file system has locks."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if isinstance(error, BlockingIOError):
            raise OSError(errno.EBUSY, "Close the file wherever it is open, to append") from None
