"""Gathers: of small Python values, and those of arrays that nobody asked for, which are limited."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeVar

from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import GatherLimitError, GatherWarning
from distarray.settings import config, mode
from distarray.supervision.callers import describe_call, warn
from distarray.supervision.trace import format_bytes

T = TypeVar("T")

_free: ContextVar[bool] = ContextVar("free_gathers", default=False)


def free_gathers() -> AbstractContextManager[None]:
    """Neither limit nor warn of gathers, as this rank holds all of the operands already."""
    return mode(_free, True)


def from_each(mesh: DeviceMesh, value: T) -> list[T]:
    """Every rank's `value`. Collective."""
    return mesh._transport.all_gather_objects(value)


def from_one(mesh: DeviceMesh, rank: int, compute: Callable[[], T]) -> T:
    """What `compute` returns or raises on `rank`, which alone runs it. Collective."""
    return from_root(mesh._transport, compute, rank)


def check_gather(nbytes: int, name: str | None = None) -> None:
    """Raise if `nbytes` is more than an implicit gather may put on a rank."""
    if nbytes > config.gather_limit and not _free.get():
        raise GatherLimitError(
            f"{name or describe_call()[0]} would gather {nbytes} bytes ({format_bytes(nbytes)}) on "
            f"every rank, above the limit of {format_bytes(config.gather_limit)}. If that is "
            "meant, call to_numpy() first, or raise config.gather_limit (DISTARRAY_GATHER_LIMIT)"
        )


def announce_gather(nbytes: int, name: str | None = None) -> None:
    """Warn that an operation is about to gather `nbytes`, or raise if that is too much."""
    if _free.get():
        return
    name = name or describe_call()[0]
    check_gather(nbytes, name)
    warn(
        f"{name} has no distributed algorithm for these operands, and gathers {nbytes} bytes "
        f"({format_bytes(nbytes)}) on every rank",
        GatherWarning,
    )
