"""Make an error that one rank sees into an error on every rank."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import numpy as np

from distarray.backends.host import HOST
from distarray.comm.transport import Transport
from distarray.errors import MismatchError
from distarray.supervision import interruptions, lines, parting

T = TypeVar("T")


class _Lookalike:
    """Unpickles as an exception of `kind` that says `text`, whatever its constructor takes."""

    def __init__(self, kind: type, text: str) -> None:
        self._arguments = kind, text

    def __reduce__(self) -> Any:
        return _bare_exception, self._arguments


def _bare_exception(kind: Any, text: str) -> Any:
    error = kind.__new__(kind, text)
    str(error)  # A class that needs more than its text to describe itself will not do.
    return error


def _portable(error: Exception, rank: int) -> tuple[int, bytes]:
    """What unpickles as `error`, or else as the nearest type that an ``except`` would catch."""
    kinds = [kind for kind in type(error).__mro__ if issubclass(kind, Exception)]
    for candidate in [error, *[_Lookalike(kind, str(error)) for kind in kinds]]:
        with suppress(Exception):
            pickle.loads(payload := pickle.dumps(candidate))
            break
    return rank, payload


def _revived(portable: tuple[int, bytes]) -> Exception:
    error: Exception = pickle.loads(portable[1])
    error.add_note(f"distarray: first raised on rank {portable[0]}")
    return error


@contextmanager
def together(group: Transport) -> Iterator[None]:
    """Raise on all members whatever the block raises on any (the lowest rank's error wins).

    Collective: one all-reduce of an integer. The block itself must not communicate.
    """
    try:
        yield
    except Exception as error:  # No variable may outlive this clause and keep the frames alive.
        if (first := _lowest(group, group.rank)) == group.rank:
            group.broadcast_object(_portable(error, first), first)
            raise
    else:
        if (first := _lowest(group, group.size)) == group.size:
            return
    raise _revived(group.broadcast_object(None, first))


def _lowest(group: Transport, number: int) -> int:
    group.all_reduce(least := np.array([number], np.int64), "min", HOST)
    return int(least[0])


def from_root(group: Transport, compute: Callable[[], T], root: int = 0) -> T:
    """Run `compute` on `root` alone, and hand every member its result or exception. Collective."""
    result: T
    if group.rank != root:
        result, failure = group.broadcast_object(None, root)
        if failure is not None:
            raise _revived(failure)
        return result
    try:
        result = compute()
    except Exception as error:
        group.broadcast_object((None, _portable(error, root)), root)
        raise
    group.broadcast_object((result, None), root)
    return result


def from_all(group: Transport, compute: Callable[[], T]) -> list[T]:
    """Run `compute` on every member; all get every result, or the first exception. Collective."""
    try:
        result = compute()
    except Exception as error:
        outcomes = group.all_gather_objects((None, _portable(error, group.rank)))
        if all(failure is None for _, failure in outcomes[: group.rank]):
            raise
    else:
        outcomes = group.all_gather_objects((result, None))
    for _, failure in outcomes:
        if failure is not None:
            raise _revived(failure)
    return [value for value, _ in outcomes]


def require_same_lineage(group: Transport, operation: str, lineage: int) -> None:
    """Raise on all members unless they have the same `lineage` and the same past. Collective."""
    mine = (lineage, group.digest), interruptions.has_handlers()
    lineages, handled = zip(*group.all_gather_objects(mine))
    other = next((k for k, each in enumerate(lineages) if each != lineages[0]), None)
    if other is None:
        return
    tables = group.all_gather_objects(lines.summaries() if group.rank in (0, other) else None)
    details = lines.first_difference({group.members[k]: tables[k] for k in (0, other)})
    if any(handled):
        interruptions.refuse_different_steps(operation, details)
    title = f"{operation} is refused, as {parting.TITLE}"
    raise MismatchError("\n".join([title, *[f"  {line}" for line in details], lines.ADVICE]))
