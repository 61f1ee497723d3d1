"""Make an error that one rank sees into an error on every rank."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from distarray.errors import DistArrayError
from distarray.runtime.backend import HOST
from distarray.runtime.transport import Transport

T = TypeVar("T")


def _portable(error: Exception, rank: int) -> Exception:
    """A copy of `error` that survives pickling and says where it came from."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = DistArrayError(f"{type(error).__name__}: {error}")
    copy.add_note(f"distarray: first raised on rank {rank}")
    return copy


@contextmanager
def together(group: Transport) -> Iterator[None]:
    """Raise on all members whatever the block raises on any (the lowest rank's error wins).

    Collective: one all-reduce of an integer. The block itself must not communicate.
    """
    failure = None
    try:
        yield
    except Exception as error:
        failure = error
    first = np.array([group.size if failure is None else group.rank], np.int64)
    group.all_reduce(first, "min", HOST)
    if first[0] == group.size:
        return
    if failure is not None and group.rank == first[0]:
        group.broadcast_object(_portable(failure, group.rank), group.rank)
        raise failure
    raise group.broadcast_object(None, int(first[0]))


def from_root(group: Transport, compute: Callable[[], T], root: int = 0) -> T:
    """Run `compute` on `root` alone, and hand every member its result or exception. Collective."""
    result: T
    if group.rank != root:
        result, failure = group.broadcast_object(None, root)
        if failure is not None:
            raise failure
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
            raise failure
    return [value for value, _ in outcomes]
