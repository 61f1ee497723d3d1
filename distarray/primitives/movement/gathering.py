"""Gathers that nobody asked for: always limited, and mostly warned of."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from distarray.errors import GatherLimitError, GatherWarning
from distarray.settings import config
from distarray.supervision.callers import describe_call, warn
from distarray.supervision.trace import format_bytes

_free: ContextVar[bool] = ContextVar("free_gathers", default=False)


@contextmanager
def free_gathers() -> Iterator[None]:
    """Neither limit nor warn of gathers, as this rank holds all of the operands already."""
    token = _free.set(True)
    try:
        yield
    finally:
        _free.reset(token)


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
