"""Settings, read from the environment at import and changeable through ``distarray.config``."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

from distarray.errors import LaunchError

T = TypeVar("T")

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_SWITCHES = {"1": True, "on": True, "true": True, "yes": True}
_SWITCHES |= {"0": False, "off": False, "false": False, "no": False}


def _size(value: Any) -> int:
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *(?:([kmgt])i?)?b?|inf", _text(value))
    if not match:
        raise ValueError("is no size: write bytes, as in 1048576 or 256MiB")
    return int(Decimal(match[1]) * _UNITS[match[2] or ""]) if match[1] else sys.maxsize


def _switch(value: Any) -> bool:
    if _text(value) not in _SWITCHES:
        raise ValueError("is neither on nor off: write 1 or 0")
    return _SWITCHES[_text(value)]


def _seconds(value: Any) -> float:
    if not re.fullmatch(r"\d+\.?\d*(e[-+]?\d+)?|inf", _text(value)):
        raise ValueError("is no time: write seconds, as in 600 or inf")
    return float(value)


def _text(value: Any) -> str:
    return str(value).strip().lower()


_READERS: dict[Any, Callable[[Any], Any]] = {int: _size, bool: _switch, float: _seconds, str: str}
"""How a setting of each type is read, from a variable's text and from the program alike."""


def _from_environment(name: str, default: T) -> T:
    variable = f"DISTARRAY_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    try:
        value: T = _READERS[type(default)](text) if text else default
    except ValueError as error:
        raise LaunchError(f"{variable}={text!r} {error}") from None
    return value


CHECK = _from_environment("check", False)
"""Fixed at import, so that checks which are off cost nothing."""


on_small_bytes: list[Callable[[int], None]] = []
"""Told of each new ``config.small_bytes``, so that the policy costs nothing while it is off."""

INDEPENDENT = _from_environment("independent", False)
"""Whether each process that a launcher starts is a job of its own, as in a task farm."""


@dataclass(slots=True)
class Config:
    """Settings of the job. Every rank must have the same values.

    Each attribute starts from the environment variable ``DISTARRAY_<NAME>``; docs/api.md lists
    them. Assign to one, or change it for a while with `override`. Either takes the text that the
    variable would, such as ``"4MiB"``.

    Examples
    --------
    >>> with da.config.override(defer=False):
    ...     y = 2 * da.ones(100_000)  # Computed on this line.
    """

    device: str = _from_environment("device", "cpu")
    """Where the blocks of a mesh live unless it says otherwise."""
    gather_limit: int = _from_environment("gather_limit", 256 << 20)
    """The most bytes that an implicit gather may put on a rank."""
    max_message_bytes: int = _from_environment("max_message_bytes", 1 << 30)
    """Larger transfers go in pieces, which keeps counts within 32 bits."""
    pool_limit: int = _from_environment("pool_limit", 512 << 20)
    """The most bytes of host buffers that a rank keeps for reuse."""
    memory_limit: int = _from_environment("memory_limit", 0)
    """The bytes that a rank has for what it reads from files; 0 stands for what is free."""
    defer: bool = _from_environment("defer", True)
    """Whether elementwise work on large blocks waits, so that several operations share a pass."""
    compile: bool = _from_environment("compile", True)
    """Whether chains of deferred work that recur are compiled, if llvmlite is installed."""
    watchdog: bool = _from_environment("watchdog", True)
    """Whether a stuck job is ended. It is read when the first mesh is made."""
    wait_warning: float = _from_environment("wait_warning", 60.0)
    """After how many seconds a wait that is no certain deadlock gets the job's one warning."""
    host_timeout: float = _from_environment("host_timeout", 60.0)
    """After how many seconds a host that does not answer ends the job. Read with `watchdog`."""
    small_bytes: int = _from_environment("small_bytes", 0)
    """New arrays and results below this size are NumPy's own, whole on every rank."""
    exact_random: bool = _from_environment("exact_random", False)
    """Whether large random draws are NumPy's bit for bit, which takes as long as NumPy does."""

    def __setattr__(self, name: str, value: Any) -> None:
        try:
            if kind := Config.__annotations__.get(name):
                value = _READERS[kind](value)
        except ValueError as error:
            raise ValueError(f"config.{name} = {value!r} {error}") from None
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
