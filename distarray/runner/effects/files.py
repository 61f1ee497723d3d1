"""Files that the program writes: the leader has the real one, and each other rank a stand-in.

So every rank holds a true handle, whose writes, reads and seeks need no messages. Ranks meet only
when a file is opened: for writing, so that none is still reading it; for reading, if the program
has written it, so that none reads before the leader has got as far.
"""

import atexit
import builtins
import io
import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from distarray.comm.agreement import together
from distarray.comm.shared_files import require_same
from distarray.runner import step

_plain_open, _plain_stat, _plain_remove = io.open, os.stat, os.remove
_numbers = count()


@dataclass(frozen=True)
class _Writer:
    handle: "weakref.ref[Any]"
    is_open: Callable[[Any], bool]
    double: str | None
    """The path of this rank's stand-in, if that has the file's true content."""

    @property
    def alive(self) -> bool:
        handle = self.handle()
        return handle is not None and self.is_open(handle)


_written: dict[str, _Writer] = {}
"""The files that the leader may not have finished with. All ranks have the same keys."""
_doubles: dict[str, _Writer] = {}
"""The stand-ins that are still on disk."""


def is_path(file: Any) -> bool:
    """Whether `file` names a file, and not a device or something that is open."""
    if not isinstance(file, (str, bytes, os.PathLike)):
        return False
    name = os.fsdecode(file)
    return name.startswith("/dev/shm/") or not name.startswith(("/dev/", "/proc/"))


def absolute(path: Any) -> str:
    """What ranks compare, to learn whether they mean one file."""
    return os.path.abspath(os.fsdecode(path))


@cache
def _scratch() -> str:
    folder = os.path.join(tempfile.gettempdir(), f"distarray-{os.urandom(8).hex()}")
    step.apart(os.mkdir, folder, 0o700)
    process = os.getpid()
    atexit.register(lambda: os.getpid() == process and step.apart(shutil.rmtree, folder, True))
    return folder


def scratch_path(like: Any) -> str:
    """A new path of this rank's own, with the same ending as `like`."""
    return os.path.join(_scratch(), f"{next(_numbers)}-{os.path.basename(absolute(like))[-64:]}")


def _copy(path: str) -> str:
    """A private copy of the file at `path`, or a free path if there is none."""
    double = scratch_path(path)
    if os.path.isfile(path):
        shutil.copyfile(path, double)
    return double


def _sweep() -> None:
    for double in [double for double, writer in _doubles.items() if not writer.alive]:
        del _doubles[double]
        with suppress(OSError):
            _plain_remove(double)


def _still_open(path: str) -> bool:
    """Wait until the leader is here, and learn whether it is still writing. Collective."""
    if not step.once(lambda: _written[path].alive):
        require_same(step.group(), [path])
        del _written[path]
    return path in _written


def for_reading(file: Any, make: Callable[[Any], Any]) -> Any:
    """``make(path)``, with a path that holds what a single process would read from `file`."""
    path = absolute(file) if _written and is_path(file) else None
    if path not in _written or path is None or not step.for_program() or not _still_open(path):
        return make(file)
    own, snapshot = _written[path].double, None
    with together(step.group()):  # The leader must not write on until all have their copy.
        if not step.is_leader() and own not in _doubles:
            own = snapshot = step.apart(_copy, path)
    try:
        return step.apart(make, file if step.is_leader() else own)
    finally:
        if snapshot and os.path.exists(snapshot):
            _plain_remove(snapshot)


def for_writing(
    file: Any, make: Callable[[Any], Any], is_open: Callable[[Any], bool], *, content: str | None
) -> Any:
    """``make(file)`` on the leader, and on other ranks ``make`` of a path of their own.

    There, `content` says what has to be as in the real file: "all", its "length", or None. With
    "length", `make` need not keep what is written. Ranks that name different files each get theirs.
    """
    if not is_path(file) or not step.for_program() or not step.alike(path := absolute(file)):
        return make(file)
    _sweep()
    handles: list[Any] = []
    earlier = _written.get(path)
    double = earlier.double if earlier and earlier.double in _doubles else None
    if content == "all":
        with together(step.group()):
            double = None if step.is_leader() else double or step.apart(_copy, path)

    def open_real() -> int:
        length = _plain_stat(path).st_size if os.path.isfile(path) else 0
        handles.append(make(file))
        return length

    length = step.once(open_real)
    if not step.is_leader():
        double = double if content == "all" and double else scratch_path(path)
        if content == "length":
            with _plain_open(double, "wb") as empty:
                empty.truncate(length)
        handles.append(step.apart(make, double))
        double = double if os.path.exists(double) else None  # `make` may have unlinked it.
    _written[path] = writer = _Writer(weakref.ref(handles[0]), is_open, double)
    if double:
        _doubles[double] = writer
    return handles[0]


class _Sink(io.FileIO):
    """A file that keeps its length and position, and nothing of what is written."""

    def write(self, data: Any) -> int:
        size = memoryview(data).nbytes
        if self.seek(size, os.SEEK_END if "a" in self.mode else os.SEEK_CUR) > self._length():
            self.truncate()
        return size

    def _length(self) -> int:
        return os.fstat(self.fileno()).st_size


def _open(
    original: Any,
    file: Any,
    mode: str = "r",
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    closefd: bool = True,
    opener: Any = None,
) -> Any:
    options = buffering, encoding, errors, newline, closefd
    if opener is not None or not isinstance(mode, str):
        return original(file, mode, *options, opener)
    writes = not {"w", "a", "x", "+"}.isdisjoint(mode)

    def make(path: Any) -> Any:
        if path is file:
            return original(file, mode, *options)

        def elsewhere(_: Any, flags: int) -> int:
            descriptor = os.open(path, flags, 0o600)
            if writes:
                _plain_remove(path)
            return descriptor

        if "+" in mode or not writes:
            return original(file, mode, *options, elsewhere)
        raw = _Sink(os.fspath(file), mode.replace("t", ""), opener=elsewhere)
        if "b" in mode:
            return io.BufferedWriter(raw) if buffering else raw
        text = io.TextIOWrapper(io.BufferedWriter(raw), encoding, errors, newline)
        text.mode = mode  # type: ignore[misc]
        return text

    if not writes:
        return for_reading(file, make)
    kept = None if {"w", "x"} & {*mode} else "all" if "+" in mode else "length"
    return for_writing(file, make, _is_open, content=kept)


def _is_open(handle: Any) -> bool:
    try:
        return not handle.closed
    except ValueError:  # Its buffer has been detached, and may be open still.
        return True


def _stat(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    if _written and is_path(path) and absolute(path) in _written and step.for_program():
        return step.once(lambda: original(path, *args, **kwargs))
    return original(path, *args, **kwargs)


def install() -> None:
    """Take over ``open``, also where a module has kept it under another name, and ``os.stat``."""
    tempfile.gettempdir()  # Its first call tries a file, which ranks would do at different times.
    shown = step.Replacement(_plain_open, _open)
    for name in ("bz2", "lzma", "tarfile"):
        names = vars(sys.modules[name]) if name in sys.modules else {}
        names.update({key: shown for key, value in names.items() if value is _plain_open})
    builtins.open = io.open = shown
    np.lib._datasource._file_openers._file_openers[None] = shown  # type: ignore[attr-defined]
    step.replace(os, "stat", _stat)
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if _plain_stat in abilities:
            abilities.add(os.stat)
