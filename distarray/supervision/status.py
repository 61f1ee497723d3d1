"""Find out, from another thread, what this rank is doing. The stacks tell, so calls pay nothing."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, TypeVar

from distarray.supervision.callers import describe_call, locate_call
from distarray.supervision.deadlock import Group, Report, Wait, abridged
from distarray.supervision.ledger import Rows, ledgers

F = TypeVar("F", bound=Callable[..., Any])

_blocking: set[CodeType] = set()


def blocking(method: F) -> F:
    """Mark a method that waits for other ranks, in the collective that ``self.awaited`` names."""
    _blocking.add(method.__code__)
    return method


def entries() -> dict[Group, Rows]:
    """A snapshot of the ledgers."""
    return {abridged(group): ledger.snapshot() for group, ledger in ledgers.copy().items()}


def digests() -> dict[Group, dict[int, int]]:
    """The ledgers' digests of lineages."""
    return {abridged(group): ledger.digests() for group, ledger in ledgers.copy().items()}


def _wait_in(frame: FrameType | None) -> Wait | None:
    while frame is not None:
        if frame.f_code in _blocking:
            wait: Wait | None = getattr(frame.f_locals.get("self"), "awaited", None)
            return wait and (abridged(tuple(wait[0])), wait[1])
        frame = frame.f_back
    return None


def own_report() -> Report:
    """The report of this rank, which has not left."""
    frames = sys._current_frames()
    # With this call's own frame they would form a cycle, and keep the program's arrays alive.
    frames[threading.get_ident()] = sys._getframe(1)
    for frame in frames.values():
        if wait := _wait_in(frame):
            return Report(entries(), "in {} at {}".format(*describe_call(frame)), wait)
    main = frames.get(threading.main_thread().ident or 0)
    return Report(entries(), f"at {locate_call(main)}" if main else "in its exit handlers")
