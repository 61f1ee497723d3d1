"""Which function of ours stands in for which of NumPy's."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distarray.arrays.checking import checked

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


ROUTINES: dict[Any, Routine] = {}
"""Keyed by NumPy's function, ``np.ufunc``'s method, or ``operator.getitem`` and ``setitem``."""


def routine(
    *keys: Any, always: bool = False, metadata: bool = False, gathers: str = ""
) -> Callable[[F], F]:
    """Register one of distarray's own routines."""

    def register(function: F) -> F:
        for key in keys:
            assert key not in ROUTINES, f"{key} has a routine already"
            ROUTINES[key] = Routine(function, always or metadata, metadata, gathers)
        return function

    return register


CREATORS: dict[str, Any] = {}
"""What ``distarray.<name>`` is, for NumPy's functions that make arrays from nothing."""


def _spell_out_site(function: Any) -> None:
    """Show the keywords behind ``**where`` to `help` and to clients that inspect signatures."""
    *named, last = inspect.signature(function).parameters.values()
    if last.name == "where" and last.kind is last.VAR_KEYWORD:
        names = ("mesh", "placements", "device", "like")
        site = [inspect.Parameter(name, last.KEYWORD_ONLY, default=None) for name in names]
        taken = {parameter.name for parameter in named}
        function.__signature__ = inspect.Signature(named + [p for p in site if p.name not in taken])


def creator(*functions: Any) -> Callable[[F], F]:
    """Register a routine that also replaces its NumPy function in the ``distarray`` namespace."""

    def register(function: F) -> F:
        _spell_out_site(function)
        CREATORS.update({each.__name__: checked(function) for each in functions})
        return routine(*functions, always=True)(function)

    return register


def implements(numpy_function: Callable[..., Any]) -> Callable[[F], F]:
    """Have the decorated function handle `numpy_function` whenever it meets a `DistArray`.

    It gets the arguments as the caller gave them, and replaces any earlier implementation.
    """
    if isinstance(numpy_function, np.ufunc) or not callable(numpy_function):
        raise TypeError(
            f"implements takes a function that NumPy dispatches by __array_function__, not "
            f"{numpy_function!r}; every ufunc is distributed already"
        )

    def register(function: F) -> F:
        ROUTINES[numpy_function] = Routine(function, True, False)
        return function

    return register
