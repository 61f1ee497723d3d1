"""Atomic saves: write a draft beside the path, flush it to disk, and rename it into place."""

import ctypes
import errno
import os
import re
import secrets
import shutil
import socket
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from distarray.comm.agreement import from_root
from distarray.comm.shared_files import ADVICE, hosts_without, named, spans_hosts
from distarray.comm.transport import Transport

_AT_FDCWD, _RENAME_EXCHANGE, _SYNC_WRITE = -100, 2, 2
_ABANDONED_SECONDS = 3600
"""Nothing tells whether another host's process lives, but that it has long stopped writing."""


@contextmanager
def descriptor_of(path: str) -> Iterator[int]:
    """A file or a directory, open for the system's own calls."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    """Flush a file, or the entries of a directory, to disk."""
    with descriptor_of(path) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # Some cannot flush a directory.
                raise


def start_sync(descriptor: int, start: int, stop: int) -> None:
    """Have Linux begin to write some bytes to disk, so that a later flush has less to wait for."""
    if begin := getattr(_libc(), "sync_file_range", None):
        begin(descriptor, ctypes.c_int64(start), ctypes.c_int64(stop - start), _SYNC_WRITE)


@cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def remove(path: str) -> None:
    """Remove a file or directory of ours, as far as that can be done."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        os.unlink(path)


@contextmanager
def discarding(path: str) -> Iterator[None]:
    """Remove `path` if the block fails. Every rank does, for the first to raise may end the job."""
    try:
        yield
    except BaseException:
        remove(path)
        raise


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Have the system's errors name `path`, rather than its draft or nothing."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        named = OSError(error.errno, error.strerror, path)
        for note in getattr(error, "__notes__", ()):
            named.add_note(note)
        raise named.with_traceback(error.__traceback__) from None


class Draft:
    """An empty file or directory that is to replace `path`."""

    def __init__(self, path: str, directory: bool = False) -> None:
        self._target = os.path.realpath(path)
        self._folder, name = os.path.split(self._target)
        if os.path.exists(self._target):
            if os.path.isdir(self._target) != directory:
                code = errno.ENOTDIR if directory else errno.EISDIR
                raise OSError(code, os.strerror(code), path)
            if not os.access(self._target, os.W_OK):
                raise OSError(errno.EACCES, os.strerror(errno.EACCES), path)
        self._host = zlib.crc32(socket.gethostname().encode())
        owner = f"{self._host:08x}-{os.getpid()}"
        self.path = f"{self._folder}/{_prefix(name)}{owner}-{secrets.token_hex(4)}.draft"
        if directory:
            os.mkdir(self.path)
        else:
            open(self.path, "xb").close()
        with suppress(OSError):
            shutil.copymode(self._target, self.path)

    def sweep(self) -> None:
        """Remove the drafts of the same path that killed processes have left."""
        with suppress(OSError):
            for host, pid, other in _left_beside(self._target, "draft"):
                if host == self._host:
                    abandoned = not _is_running(pid)
                else:  # Both times are by the clock of the file server.
                    abandoned = _last_write(self.path) - _last_write(other) > _ABANDONED_SECONDS
                if abandoned:
                    remove(other)

    def commit(self) -> None:
        """Put the draft in place, and remove what was there."""
        sync(self.path)
        if not os.path.isdir(self._target):
            os.replace(self.path, self._target)
        elif not _exchange(self.path, self._target):
            # Without an atomic exchange, a kill between these renames leaves the old content aside.
            aside = self.path.removesuffix("draft") + "old"
            os.rename(self._target, aside)
            os.rename(self.path, self._target)
            os.rename(aside, self.path)
        with suppress(PermissionError):
            sync(self._folder)
        remove(self.path)


def _prefix(name: str) -> str:
    return f".{name[:40]}."


def _left_beside(target: str, suffix: str) -> list[tuple[int, int, str]]:
    """The host, process and path of each hidden companion of `target`."""
    folder, name = os.path.split(target)
    pattern = re.escape(_prefix(name)) + r"([0-9a-f]{8})-(\d{1,9})-[0-9a-f]{8}\." + suffix
    matches = filter(None, map(re.compile(pattern).fullmatch, os.listdir(folder)))
    return [(int(match[1], 16), int(match[2]), f"{folder}/{match[0]}") for match in matches]


def refuse_if_set_aside(path: str) -> None:
    """Raise if the directory `path` is missing only because a swap was cut short.

    A program that took it for new would begin its output again, and nobody would look for the old.
    """
    target = os.path.realpath(path)
    if not os.path.exists(target) and os.access(os.path.dirname(target), os.R_OK):
        for *_, aside in _left_beside(target, "old"):
            cause = f"A save was killed as it swapped this; rename {aside} back, or remove that"
            raise FileNotFoundError(errno.ENOENT, cause, path)


def _last_write(path: str) -> float:
    inside = [f"{at}/{name}" for at, folders, files in os.walk(path) for name in folders + files]
    return max([os.lstat(each).st_mtime for each in [path, *inside]])


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return error.errno != errno.ESRCH
    return True


def _exchange(a: str, b: str) -> bool:
    """Swap two directories in one step, if the system and the file system can."""
    rename = getattr(_libc(), "renameat2", None)
    arguments = _AT_FDCWD, os.fsencode(a), _AT_FDCWD, os.fsencode(b), _RENAME_EXCHANGE
    return rename is not None and rename(*arguments) == 0


def unseen_draft(hosts: list[str], path: str) -> FileNotFoundError:
    """The error for `hosts` on which a draft is not to be found."""
    cause = (
        f"What rank 0 has begun to write is not to be seen on {named(hosts)}: the folder is "
        f"missing there, or is local to each host. {ADVICE}"
    )
    return FileNotFoundError(errno.ENOENT, cause, path)


def is_seen_by_all(group: Transport, draft: str) -> bool:
    """Whether all members see a `draft` that one of them has made. Collective."""
    return not (spans_hosts(group) and hosts_without(group, draft))


def is_shared(group: Transport, path: str) -> bool:
    """Whether the file `path` is known to be the same one for all members. Collective."""
    try:
        require_shared(group, os.path.dirname(from_root(group, lambda: os.path.realpath(path))))
    except OSError:
        return False
    return True


def require_shared(group: Transport, folder: str) -> None:
    """Raise on all members unless all see what one of them puts in `folder`. Collective."""
    if spans_hosts(group):
        probe = from_root(group, lambda: Draft(os.path.join(folder, "probe")).path)
        blind = hosts_without(group, probe)
        from_root(group, lambda: remove(probe))
        if blind:
            raise unseen_draft(blind, folder)


@contextmanager
def replacing(path: str, directory: bool = False) -> Iterator[str]:
    """Gives a file to write, which replaces `path` if the block succeeds. Not collective."""
    with blaming(path):
        draft = Draft(path, directory)
        with discarding(draft.path):
            yield draft.path
            draft.commit()


@contextmanager
def replacing_together(group: Transport, path: str, directory: bool = False) -> Iterator[str]:
    """As `replacing`, with one draft for all ranks. The block must fail on all or on none."""

    def begin() -> Draft:
        draft = Draft(path, directory)
        draft.sweep()
        return draft

    with blaming(path):
        draft = from_root(group, begin)
        with discarding(draft.path):
            yield draft.path
            from_root(group, draft.commit)
