"""Who is calling, and so whether all ranks are: the one question behind every stand-in."""

import atexit
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import update_wrapper
from pkgutil import resolve_name
from types import FrameType
from typing import Any, TypeVar

from distarray.arrays.small import in_step
from distarray.comm.agreement import from_root
from distarray.comm.transport import Transport
from distarray.debug.authorship import PACKAGE, is_own
from distarray.supervision.launch import running_mpi

T = TypeVar("T")

RUNNER = PACKAGE + "runner"

_HOUSEKEEPERS = (
    "importlib._bootstrap",
    "_frozen_importlib",
    "numba.",
    "llvmlite.",
    "matplotlib.font_manager",
    "matplotlib.texmanager",
    "linecache",
    "IPython.",
    "ipykernel.",
    "weakref",
)
"""What these do to files is for their own caches, or at moments that differ between ranks."""

_groups: list[Transport] = []
_running: list[bool] = []
_is_apart = ContextVar("apart", default=False)


def begin(ranks: Transport) -> None:
    """From now on `ranks` act as one."""
    _groups[:], _running[:] = [ranks], [True]
    atexit.register(_running.clear)  # The program's own exit handlers come earlier.


def group() -> Transport:
    """The ranks that run the program."""
    return _groups[0]


def is_leader() -> bool:
    """Whether this is the rank that acts on the world."""
    return group().rank == 0


def together() -> bool:
    """Whether there are other ranks, and they are running the calling code too."""
    if not _running or group().size == 1 or _is_apart.get():
        return False
    return in_step() and running_mpi() is not None


@contextmanager
def being_apart(apart: bool = True) -> Iterator[None]:
    """In here this rank minds its own business, in which no stand-in takes part."""
    token = _is_apart.set(apart)
    try:
        yield
    finally:
        _is_apart.reset(token)


def for_program(through: tuple[str, ...] | None = None) -> bool:
    """Whether all ranks are making this call, and it `is_programs_call`."""
    return is_programs_call(through) and together()


def is_programs_call(through: tuple[str, ...] | None = None) -> bool:
    """Whether this call is being made because the user's code asked.

    Between that code and here there may be any library or, given `through`, those modules alone.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_own(frame.f_globals):
        filename, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
        if not filename.startswith(RUNNER):
            if filename.startswith(PACKAGE) or module.startswith(_HOUSEKEEPERS):
                return False
            if through is not None and module.partition(".")[0] not in through:
                return False
        frame = frame.f_back
    return True


def once(compute: Callable[[], T]) -> T:
    """Run `compute` on the leader, and give all ranks its result or exception. Collective."""
    return from_root(group(), compute)


def apart(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` while `being_apart`."""
    with being_apart():
        return function(*args, **kwargs)


def alike(value: Any) -> bool:
    """Whether all ranks have the same `value`. Collective: none returns before all have come."""
    return all([other == value for other in group().all_gather_objects(value)])


class Replacement:
    """Takes the place of `original`, and calls ``function(original, ...)``.

    Like a built-in function, and unlike one written in Python, it does not become a method when a
    class keeps it as an attribute.
    """

    def __init__(self, original: Any, function: Callable[..., Any]) -> None:
        self._function, self._original = function, original
        update_wrapper(self, original)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(self._original, *args, **kwargs)

    def __reduce__(self) -> Any:
        return getattr, (_Module(self._original.__module__), self._original.__name__)

    def __repr__(self) -> str:
        return repr(self._original)


class _Module:
    """Unpickles as the module `name`."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> Any:
        return resolve_name, (self._name,)


def replace(owner: Any, name: str, function: Callable[..., Any]) -> None:
    """Have the function or method ``owner.name`` call ``function(original, ...)``."""
    original = getattr(owner, name)

    def method(*args: Any, **kwargs: Any) -> Any:
        return function(original, *args, **kwargs)

    is_class = isinstance(owner, type)
    setattr(
        owner,
        name,
        update_wrapper(method, original) if is_class else Replacement(original, function),
    )


def stand_in_class(original: type, make: Callable[..., Any]) -> Any:
    """A class for which calling means ``make(original, ...)``, and that `original`'s are of."""

    class StandIn(type(original)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **kwargs: Any) -> Any:
            return make(original if cls is shown else super().__call__, *args, **kwargs)

        def __instancecheck__(cls, value: Any) -> bool:
            return issubclass(type(value), cls)

        def __subclasscheck__(cls, kind: type) -> bool:
            return (original if cls is shown else cls) in kind.__mro__

    fields = {"__module__": original.__module__, "__doc__": original.__doc__}
    shown = StandIn(original.__name__, (original,), {**fields, "__wrapped__": original})
    return shown
