"""Make sure that a path means the same on all hosts. On one host, nothing is sent or read.

Each rank reads its own part of a file, so hosts whose own disks hold different files under one name
would make one array of them all. Equal copies are fine.
"""

import errno
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from itertools import islice
from typing import Any, TypeVar

from distarray.comm.agreement import from_all
from distarray.comm.transport import Transport

T = TypeVar("T")

ADVICE = "Use a file system that all hosts share"

_SAMPLE_BYTES = 4 << 10
_SAMPLED_FILES = 8
_PIECE_BYTES = 16 << 20
_NAMES_SHOWN = 4


def spans_hosts(group: Transport) -> bool:
    """Whether the members are on more than one host."""
    return any([each.host != group.affinities[0].host for each in group.affinities])


def named(hosts: list[str]) -> str:
    """A list of `hosts` for a message."""
    more = f" and {len(hosts) - _NAMES_SHOWN} more" if len(hosts) > _NAMES_SHOWN else ""
    return ", ".join(hosts[:_NAMES_SHOWN]) + more


def _from_hosts(group: Transport, look: Callable[[], T]) -> dict[str, T]:
    """What `look` gives on the first member of each host."""
    first: dict[str, int] = {}
    for rank, affinity in enumerate(group.affinities):
        first.setdefault(affinity.host, rank)
    seen: list[Any] = from_all(group, lambda: look() if group.rank in first.values() else None)
    return {host: seen[rank] for host, rank in first.items()}


def _exists(path: str) -> bool:
    # An NFS client remembers what a folder held, and asks again when the folder is opened.
    with suppress(OSError):
        os.close(os.open(os.path.dirname(path) or ".", os.O_RDONLY | os.O_DIRECTORY))
    return os.path.exists(path)


def hosts_without(group: Transport, path: str) -> list[str]:
    """The hosts on which there is nothing at `path`. Collective."""
    return [host for host, found in _from_hosts(group, lambda: _exists(path)).items() if not found]


def missing(hosts: list[str], what: str, path: str) -> FileNotFoundError:
    """The error for `hosts` that lack `what`, which the others have."""
    cause = f"{what} is missing on {named(hosts)}, but not on all hosts. {ADVICE}"
    return FileNotFoundError(errno.ENOENT, cause, path)


def _files_under(path: str) -> Iterator[str]:
    if os.path.isfile(path):
        yield path
    for folder, folders, names in os.walk(path):
        folders[:] = sorted([name for name in folders if not name.endswith(".draft")])
        files = [os.path.join(folder, name) for name in sorted(names)]
        yield from [file for file in files if os.path.isfile(file) and not file.endswith(".draft")]


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _glance(path: str) -> list[Any] | None:
    """What is equal where `path` is one and the same file. A copy has a later time of change."""
    if not _exists(path):
        return None
    seen = []
    for name in islice(_files_under(path), _SAMPLED_FILES):
        with suppress(FileNotFoundError), open(name, "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            starts = 0, max(status.st_size - _SAMPLE_BYTES, 0)
            ends = [os.pread(file.fileno(), _SAMPLE_BYTES, start) for start in starts]
            seen.append((_stamp(status), zlib.crc32(b"".join(ends))))
    return seen


@lru_cache(1 << 14)
def _piece_checksum(name: str, start: int, _stamp: tuple[int, int, int]) -> int:
    with open(name, "rb") as file:
        file.seek(start)
        return zlib.crc32(file.read(_PIECE_BYTES))


def _pieces(path: str) -> Iterator[tuple[str, int, tuple[int, int, int]]]:
    for name in _files_under(path):
        stamp = _stamp(os.stat(name))
        yield from [(name, start, stamp) for start in range(0, stamp[0] or 1, _PIECE_BYTES)]


def _require_equal_copies(group: Transport, path: str) -> None:
    """The ranks of each host share the reading of its copy."""
    if lacking := hosts_without(group, path):
        raise missing(lacking, "The file", path)
    hosts = [affinity.host for affinity in group.affinities]
    own = hosts[group.rank]

    def share() -> int:
        pieces = islice(_pieces(path), hosts[: group.rank].count(own), None, hosts.count(own))
        facts = [(os.path.relpath(p[0], path), p[1], _piece_checksum(*p)) for p in pieces]
        return sum([int.from_bytes(sha256(ascii(fact).encode()).digest()) for fact in facts])

    totals = dict.fromkeys(hosts, 0)
    for host, part in zip(hosts, from_all(group, share)):
        totals[host] += part
    if odd := [host for host, total in totals.items() if total != totals[hosts[0]]]:
        cause = (
            f"The file on {named(odd)} differs from that on {hosts[0]}: the folder is local to "
            f"each host, or the file is being written. {ADVICE}, or give each the same copy"
        )
        raise OSError(errno.ESTALE, cause, path)


def require_same(group: Transport, paths: Iterable[str]) -> None:
    """Raise on all members unless each of `paths` is alike on all hosts, or on none. Collective."""
    if not spans_hosts(group):
        return
    folders: dict[str, list[str]] = {}
    for path in dict.fromkeys(paths):
        folders.setdefault(os.path.dirname(path), []).append(path)
    if not folders:
        return
    # A few files show that their folder is shared, which spares each host a look at thousands.
    samples = [inside[:: -(-len(inside) // _SAMPLED_FILES)] for inside in folders.values()]
    views = _from_hosts(group, lambda: [list(map(_glance, sample)) for sample in samples])
    for inside, *glances in zip(folders.values(), *views.values()):
        if any([glance != glances[0] for glance in glances]):
            for path in inside:
                _require_equal_copies(group, path)
