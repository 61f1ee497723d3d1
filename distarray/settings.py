"""Settings, read from the environment at import and changeable through ``distarray.config``."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

from distarray.errors import LaunchError

T = TypeVar("T")

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SWITCHES = {"1": True, "on": True, "true": True, "yes": True}
_SWITCHES |= {"0": False, "off": False, "false": False, "no": False}


def _size(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if not text:
        return default
    match = re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise LaunchError(f"{variable}={text!r} is no size: write bytes, as in 1048576 or 256MiB")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def _switch(variable: str, default: bool) -> bool:
    text = os.environ.get(variable, "").strip().lower()
    if text and text not in _SWITCHES:
        raise LaunchError(f"{variable}={text!r} is neither on nor off: write 1 or 0")
    return _SWITCHES.get(text, default)


def _seconds(variable: str, default: float) -> float:
    text = os.environ.get(variable, "").strip()
    if text and not re.fullmatch(r"\d+\.?\d*(e\d+)?|inf", text):
        raise LaunchError(f"{variable}={text!r} is no time: write seconds, as in 600 or inf")
    return float(text or default)


CHECK = _switch("DISTARRAY_CHECK", False)
"""Fixed at import, so that checks which are off cost nothing."""


on_small_bytes: list[Callable[[int], None]] = []
"""Told of each new ``config.small_bytes``, so that the policy costs nothing while it is off."""

INDEPENDENT = _switch("DISTARRAY_INDEPENDENT", False)
"""Whether each process that a launcher starts is a job of its own, as in a task farm."""


@dataclass(slots=True)
class Config:
    """Settings of the job. Every rank must have the same values.

    Each attribute starts from the environment variable ``DISTARRAY_<NAME>``; docs/api.md lists
    them. Assign to one, or change it for a while with `override`.

    Examples
    --------
    >>> with da.config.override(defer=False):
    ...     y = 2 * da.ones(100_000)  # Computed on this line.
    """

    device: str = os.environ.get("DISTARRAY_DEVICE") or "cpu"
    """Where the blocks of a mesh live unless it says otherwise."""
    gather_limit: int = _size("DISTARRAY_GATHER_LIMIT", 256 << 20)
    """The most bytes that an implicit gather may put on a rank."""
    max_message_bytes: int = _size("DISTARRAY_MAX_MESSAGE_BYTES", 1 << 30)
    """Larger transfers go in pieces, which keeps counts within 32 bits."""
    pool_limit: int = _size("DISTARRAY_POOL_LIMIT", 512 << 20)
    """The most bytes of host buffers that a rank keeps for reuse."""
    defer: bool = _switch("DISTARRAY_DEFER", True)
    """Whether elementwise work on large blocks waits, so that several operations share a pass."""
    compile: bool = _switch("DISTARRAY_COMPILE", True)
    """Whether chains of deferred work that recur are compiled, if llvmlite is installed."""
    watchdog: bool = _switch("DISTARRAY_WATCHDOG", True)
    """Whether a stuck job is ended. It is read when the first mesh is made."""
    wait_warning: float = _seconds("DISTARRAY_WAIT_WARNING", 60)
    """After how many seconds a wait that is no certain deadlock gets the job's one warning."""
    host_timeout: float = _seconds("DISTARRAY_HOST_TIMEOUT", 60)
    """After how many seconds a host that does not answer ends the job. Read with `watchdog`."""
    small_bytes: int = _size("DISTARRAY_SMALL_BYTES", 0)
    """New arrays and results below this size are NumPy's own, whole on every rank."""
    exact_random: bool = _switch("DISTARRAY_EXACT_RANDOM", False)
    """Whether large random draws are NumPy's bit for bit, which takes as long as NumPy does."""

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)
        for tell in on_small_bytes if name == "small_bytes" else ():
            tell(value)

    @property
    def check(self) -> bool:
        """Whether ranks compare every operation. Only ``DISTARRAY_CHECK`` sets it."""
        return CHECK

    @contextmanager
    def override(self, **settings: Any) -> Iterator[None]:
        """Change some settings for the length of a ``with`` block."""
        before = {name: getattr(self, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(self, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)


config = Config()


@contextmanager
def mode(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Give `variable` a value for the length of a ``with`` block, in this thread or task alone."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
