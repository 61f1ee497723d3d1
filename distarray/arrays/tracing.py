"""How `distarray.autodiff` gets to see calls that none of NumPy's protocols would show it."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from distarray.supervision.callers import is_passage

F = TypeVar("F", bound=Callable[..., Any])
Recorder = Callable[[Any, Sequence[Any], Mapping[str, Any], bool], Any]
"""Makes a call. The flag says that the result is a new array for the program to write to."""

recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
"""Set while a function is being differentiated."""

MAKE_ALIKE = frozenset([np.copy, np.empty_like, np.full_like, np.ones_like, np.zeros_like])
"""Those of NumPy's functions that make such an array from a distributed one."""


class Recorded:
    """The base of all that a differentiation traces: arrays and sparse matrices."""

    __slots__ = ()


class RecordedArray(Recorded):
    """The base of traced arrays, by which the patches of other libraries know them."""

    __slots__ = ()


def is_traced(value: Any) -> bool:
    """Whether `value` is an array or a sparse matrix that a differentiation traces."""
    return isinstance(value, Recorded)


def value_now(value: Any) -> Any:
    """`value` without its tracing, if it has any. For reading."""
    while is_traced(value):
        value = value._now()
    return value


def called_by_program() -> bool:
    """Whether the function that asks was called from outside this package."""
    caller = sys._getframe(2)
    while is_passage(caller) and caller.f_back:
        caller = caller.f_back
    return not caller.f_globals.get("__name__", "").startswith("distarray.")


def traceable(function: F, *, creates: bool = False) -> F:
    """`function`, whose calls go to the `recorder` if there is one."""

    @wraps(function)
    def tracing(*args: Any, **kwargs: Any) -> Any:
        if (record := recorder.get()) is None:
            return function(*args, **kwargs)
        return record(tracing, args, kwargs, creates and called_by_program())

    return cast(F, tracing)
