"""Changes to folders, which the leader makes, and listings, which it shares."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Self

from distarray.comm.agreement import from_all
from distarray.runner import step
from distarray.runner.effects.files import absolute, is_path

_CHANGES: dict[Any, str] = {
    os: "mkdir makedirs remove unlink rmdir removedirs rename renames replace symlink link "
    "truncate chmod utime",
    shutil: "copy copy2 copyfile copytree move rmtree make_archive unpack_archive",
    Path: "touch mkdir",
}
_LISTERS = ("os", "glob", "pathlib")


def _change(original: Any, *args: Any, **kwargs: Any) -> Any:
    act = partial(original, *args, **kwargs)
    if not step.for_program():
        return act()
    # Once all have compared, none is still looking at what is about to change.
    if step.alike([absolute(arg) for arg in (*args, *kwargs.values()) if is_path(arg)]):
        return step.once(act)
    return from_all(step.group(), act)[step.group().rank]


def _temporary_folder(original: Any, *args: Any, **kwargs: Any) -> Any:
    """One folder for all ranks, if they see the same disks."""
    act = partial(original, *args, **kwargs)
    if step.for_program() and len({each.host for each in step.group().affinities}) == 1:
        return step.once(act)
    return step.apart(act)


def _is_shared(path: Any) -> bool:
    return is_path(path) and step.for_program(_LISTERS) and step.alike(absolute(path))


def _listdir(original: Any, path: Any = None) -> Any:
    act = partial(original, path)
    return step.once(act) if _is_shared("." if path is None else path) else act()


class _Entry:
    """As ``os.DirEntry``, for a name that the leader has listed."""

    def __init__(self, name: Any, path: Any, kinds: tuple[bool, bool, bool]) -> None:
        self.name, self.path, (self._dir, self._file, self._link) = name, path, kinds

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._dir and (follow_symlinks or not self._link)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return self._file and (follow_symlinks or not self._link)

    def is_symlink(self) -> bool:
        return self._link

    def is_junction(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self.path, follow_symlinks=follow_symlinks)

    def inode(self) -> int:
        return self.stat(follow_symlinks=False).st_ino

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"


class _Listing(Iterator[_Entry]):
    """As what ``os.scandir`` returns."""

    def __init__(self, entries: list[_Entry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> _Entry:
        return next(self._entries)

    def close(self) -> None:
        self._entries = iter([])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _scandir(original: Any, path: Any = None) -> Any:
    def entries() -> list[_Entry]:
        with original(path) as found:
            return [
                _Entry(e.name, e.path, (e.is_dir(), e.is_file(), e.is_symlink())) for e in found
            ]

    shared = _is_shared("." if path is None else path)
    return _Listing(step.once(entries)) if shared else original(path)


def install() -> None:
    """Take over the functions that change and list folders."""
    abilities = [os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks]
    wanted = [(owner, name, _change) for owner in _CHANGES for name in _CHANGES[owner].split()]
    wanted += [(os, "listdir", _listdir), (os, "scandir", _scandir)]
    for owner, name, function in [*wanted, (tempfile, "mkdtemp", _temporary_folder)]:
        able = [each for each in abilities if getattr(owner, name) in each]
        step.replace(owner, name, function)
        for each in able:
            each.add(getattr(owner, name))
