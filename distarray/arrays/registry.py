"""Which function of ours stands in for which of NumPy's."""

import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from importlib import import_module
from operator import attrgetter
from pkgutil import iter_modules
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from distarray.arrays.checking import checked
from distarray.supervision.solo import solo

F = TypeVar("F", bound=Callable[..., Any])


class Routine(NamedTuple):
    """An implementation. It may return NotImplemented, which leaves the call to the gather."""

    function: Callable[..., Any]
    always: bool
    """Whether it runs even if all operands are replicated, when NumPy's own function would do."""
    metadata: bool
    """Whether it reads no elements."""
    gathers: str = ""
    """The cases, if any, in which it gathers; for the docs."""
    entrance: Callable[..., Any] | None = None
    """See `entrance`."""


ROUTINES: dict[Any, Routine] = {}
"""Keyed by NumPy's function, ``np.ufunc``'s method, or ``operator.getitem`` and ``setitem``."""

CHAPTERS: dict[str, None] = {}
"""The modules and packages whose routines have yet to be registered, the most used first."""


_importing = threading.RLock()
_arriving: ContextVar[dict[Any, Routine]] = ContextVar("arriving", default=ROUTINES)
"""Where routines are registered. Other threads must not find one whose module is half imported."""


def routine_for(key: Any) -> Routine | None:
    """The routine for `key`. Chapters are imported until one has it; for None, all of them are."""
    if key not in ROUTINES and CHAPTERS:
        subject = str(getattr(key, "__module__", "")).rpartition(".")[2]  # As in numpy.linalg.
        with _importing:
            for name in sorted(CHAPTERS, key=lambda name: not name.endswith(f".{subject}")):
                if key not in ROUTINES:
                    _import_chapter(name)
    return ROUTINES.get(key)


def _import_chapter(name: str) -> None:
    outer = _arriving.set({})
    try:
        for module in iter_modules(getattr(import_module(name), "__path__", [])):
            import_module(f"{name}.{module.name}")
    finally:
        ROUTINES.update(_arriving.get())
        _arriving.reset(outer)
    CHAPTERS.pop(name, None)


WIDENERS: dict[Any, Callable[..., Any]] = {}
"""For each function that accumulates, a version for narrow floats. It may decline a call."""


def widened(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The result of one of `WIDENERS`, or NotImplemented if it would accumulate nothing narrow."""
    wide = 0 < len(args) <= 2 and getattr(args[0], "itemsize", 0) > 2
    if wide and "dtype" not in kwargs and "weights" not in kwargs:
        return NotImplemented
    return WIDENERS[function](*args, **kwargs)


def routine(
    *keys: Any, always: bool = False, metadata: bool = False, gathers: str = ""
) -> Callable[[F], F]:
    """Register one of distarray's own routines."""

    def register(function: F) -> F:
        for key in keys:
            assert key not in ROUTINES and key not in _arriving.get(), f"{key} has a routine"
            _arriving.get()[key] = Routine(function, always or metadata, metadata, gathers)
        return function

    return register


def entrance(key: Any) -> Callable[[F], F]:
    """Register the way to a `replay.door` for the simple calls of a routine, which is registered.

    It is tried if the first argument is sharded, and returns None for a call that it does not take.
    """

    def register(function: F) -> F:
        routines = _arriving.get()
        routines[key] = routines[key]._replace(entrance=function)
        return function

    return register


ENTRANCE_DEPTH = 4
"""How many calls below the program an entrance usually runs."""

CREATORS: dict[str, Any] = {}
"""What ``distarray.<name>`` is, for NumPy's functions that make arrays from nothing."""


_SITE = """

It takes NumPy's parameters, and these.

Parameters
----------
mesh : DeviceMesh, optional
    The ranks that hold the result; by default `default_mesh`.
placements : sequence of placements, or a spec, optional
    One for each mesh dimension. By default each shards an axis.
device : str, optional
    "cpu" or "cuda"; by default that of the mesh.
"""


def _spell_out_site(function: Any) -> None:
    """Show the keywords behind ``**where`` to `help` and to clients that inspect signatures."""
    *named, last = inspect.signature(function).parameters.values()
    if last.name == "where" and last.kind is last.VAR_KEYWORD:
        names = ("mesh", "placements", "device", "like")
        site = [inspect.Parameter(name, last.KEYWORD_ONLY, default=None) for name in names]
        taken = {parameter.name for parameter in named}
        function.__signature__ = inspect.Signature(named + [p for p in site if p.name not in taken])
        function.__doc__ = inspect.cleandoc(function.__doc__ or "") + _SITE


def plain_when_alone(function: F, name: str) -> F:
    """Wrap `function` so that inside a block function, NumPy's function `name` runs instead."""

    @wraps(function)
    def create(*args: Any, **kwargs: Any) -> Any:
        running = solo.get()
        if running is None or kwargs.get("mesh") is not None:
            return function(*args, **kwargs)
        kept = {
            k: v for k, v in kwargs.items() if k not in ("mesh", "placements", "device", "like")
        }
        return attrgetter(name)(running.xp)(*args, **kept)

    return cast(F, create)


def creator(*functions: Any) -> Callable[[F], F]:
    """Register a routine that also replaces its NumPy function in the ``distarray`` namespace."""

    def register(function: F) -> F:
        _spell_out_site(function)
        for each in functions:
            CREATORS[each.__name__] = plain_when_alone(checked(function), each.__name__)
        return routine(*functions, always=True)(function)

    return register


def implements(numpy_function: Callable[..., Any]) -> Callable[[F], F]:
    """Have the decorated function handle `numpy_function` whenever it meets a `DistArray`.

    It gets the arguments as the caller gave them, and replaces any earlier implementation.

    Parameters
    ----------
    numpy_function : callable
        One that NumPy dispatches by ``__array_function__``.

    Examples
    --------
    >>> @da.implements(np.sinc)
    ... def sinc(x):
    ...     return da.map_blocks(np.sinc, x)
    >>> np.sinc(da.zeros(2)).tolist()
    [1.0, 1.0]
    """
    if isinstance(numpy_function, np.ufunc) or not callable(numpy_function):
        raise TypeError(
            f"implements takes a function that NumPy dispatches by __array_function__, not "
            f"{numpy_function!r}; every ufunc is distributed already"
        )

    def register(function: F) -> F:
        routine_for(numpy_function)  # Ours must not come later.
        ROUTINES[numpy_function] = Routine(function, True, False)
        return function

    return register
