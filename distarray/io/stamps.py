"""Notice that an array has changed in its file, between opening it and reading it.

A save that only adds to a file replaces it all the same, to be atomic. So it renews the stamps of
the arrays that it has left as they were.
"""

import copy
import os
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, NoReturn

from distarray.comm.agreement import from_root, together
from distarray.comm.transport import Transport
from distarray.io import transfer
from distarray.io.drafts import descriptor_of
from distarray.io.errors import FileFormatError
from distarray.io.handles import keeping_open
from distarray.io.sources import Source, parts_of


class State(NamedTuple):
    """Of a file; or of a Zarr array's folder, and then of its metadata."""

    inode: int
    size: int
    modified: int


def _status(path: str) -> os.stat_result:
    with descriptor_of(path) as descriptor:  # Only an open makes an NFS client ask the server.
        return os.fstat(descriptor)


class Stamp:
    """The state of the array `key` in the file or store at `path`, when it was opened.

    `has_only_grown` may excuse a change. `kept` is called after a save that has left the array as
    it was; if it is None, any save counts as a change.
    """

    def __init__(
        self,
        path: str,
        key: str,
        has_only_grown: Callable[[], bool] = bool,
        kept: Callable[[], object] | None = bool,
    ) -> None:
        self._path, self._key, self._has_only_grown = path, key.strip("/"), has_only_grown
        self._newest = 0
        self.is_void = False
        """Whether a save has written over the array. A new file may get the old one's inode."""
        self.place = os.path.join(os.path.realpath(path), self._key)
        self.opened, self._kept = self.now(), kept
        if kept:
            _stamps.add(self)

    def renew(self) -> None:
        """Take the present state for the right one."""
        assert self._kept is not None
        self._kept()
        self.opened = self.now()
        self._newest = self._newest and self._last_write()

    def following_chunks(self) -> "Stamp":
        """A stamp whose `verify` also notices a write to a Zarr array's chunks from now on."""
        if not (newest := self._last_write()):
            return self
        stamp = copy.copy(self)
        stamp._newest = newest
        _stamps.add(stamp)
        return stamp

    def is_fresh(self) -> bool:
        """Whether nothing has changed, in the chunks that are followed either."""
        return self.now() == self.opened and self._newest == (self._newest and self._last_write())

    def _last_write(self) -> int:
        """zarr renames each chunk into its folder."""
        folders = [folder for folder, _, _ in os.walk(self.place)]
        return max([os.stat(folder).st_mtime_ns for folder in folders], default=0)

    def check(self) -> None:
        """Raise if the array has been replaced, or its file written to."""
        if self.is_void or (self.now() != self.opened and not self._has_only_grown()):
            self._refuse()

    def verify(self) -> None:
        """As `check`, but it also looks at the chunks that are followed, which takes longer."""
        self.check()
        if self._newest and self.now() == self.opened and self._last_write() != self._newest:
            self._refuse()

    def _refuse(self) -> NoReturn:
        name = f"{self._key} in {self._path}" if self._key else self._path
        raise FileFormatError(
            f"{name} has been replaced, changed or removed since it was opened; open it again, or "
            "read it in beforehand, with a dataset's load() or an array's wait()"
        )

    def now(self) -> State | None:
        """The present state; None if the path is gone, or is no local one."""
        folder = os.path.join(self._path, self._key)
        metadata = filter(os.path.exists, [f"{folder}/zarr.json", f"{folder}/.zarray"])
        file = next(metadata, self._path)
        with suppress(OSError):
            status = _status(file)
            inode = status.st_ino if file == self._path else _status(folder).st_ino
            return State(inode, status.st_size, status.st_mtime_ns)
        return None


_stamps: weakref.WeakSet[Stamp] = weakref.WeakSet()


def _under(path: str, key: str = "") -> list[Stamp]:
    place = os.path.join(os.path.realpath(path), key.strip("/")).rstrip("/") + "/"
    return [stamp for stamp in list(_stamps) if f"{stamp.place}/".startswith(place)]


def overlaps(group: Transport, path: str, files: Sequence[str]) -> bool:
    """Whether writing to `path` touches any of `files`, which may be folders. Collective."""

    def look() -> bool:
        target, *places = [os.path.realpath(each) + "/" for each in (path, *files)]
        return any([place.startswith(target) or target.startswith(place) for place in places])

    return bool(files) and from_root(group, look)


@contextmanager
def adding_to(group: Transport, path: str, in_place: bool = False) -> Iterator[list[str]]:
    """Around a save. Gives a list for the keys that it replaces; all others stay readable.

    After a write `in_place` to some chunks, so do the variables whose values were not yet in use.
    Collective, so that no rank changes the file while another looks at it.
    """
    replaced: list[str] = []
    with together(group):
        fresh = {stamp for stamp in _under(path) if stamp.is_fresh()}
    yield replaced
    with together(group):
        for stamp in [stamp for key in replaced for stamp in _under(path, key)]:
            stamp.is_void |= bool(stamp._newest) or not in_place
        for stamp in fresh:
            if not stamp.is_void:
                stamp.renew()


def changed(
    group: Transport,
    path: str,
    draft: str,
    keys: Iterable[str],
    describe: Callable[[str, str], Source],
) -> list[str]:
    """Those of `keys` that some rank has open in `path`, and that differ in `draft`. Collective.

    xarray writes a dataset's fixed fields again with every step that it appends.
    """
    shares = group.all_gather_objects([key for key in keys if _under(path, key)])

    def differs(key: str) -> bool:
        with suppress(ValueError, OSError):
            return not _same(describe(path, key), describe(draft, key))
        return True

    return from_root(group, lambda: list(filter(differs, sorted(set().union(*shares)))))


def _same(a: Source, b: Source) -> bool:
    if (a.shape, a.dtype, repr(a.attributes)) != (b.shape, b.dtype, repr(b.attributes)):
        return False
    limit = transfer.BUFFER_BYTES // max(a.dtype.itemsize, 1)
    with keeping_open():
        pairs = zip(parts_of(a, a.chunk, limit), parts_of(b, a.chunk, limit))
        return all(mine.tobytes() == other.tobytes() for mine, other in pairs)
