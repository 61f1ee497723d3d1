"""Hand distributed arrays to functions of other libraries that know only NumPy's own."""

from collections.abc import Callable
from functools import wraps
from operator import is_not
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray

_SEARCHED = frozenset([DistArray, list, tuple, dict, slice])


def gathered(value: Any, depth: int = 4) -> Any:
    """`value`, with NumPy's arrays and scalars for distributed ones, within the gather limit.

    Containers are searched to a `depth`, since they may hold themselves.
    """
    if isinstance(value, DistArray):
        return np.asarray(value)[()]
    if (kind := type(value)) is slice:
        return slice(*gathered((value.start, value.stop, value.step)))
    items = value.values() if kind is dict else value
    if depth and kind in _SEARCHED and not _SEARCHED.isdisjoint(map(type, items)):
        found = [gathered(item, depth - 1) for item in items]
        if any(map(is_not, found, items)):
            return kind(zip(value, found) if kind is dict else found)
    return value


def gathering(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with all its arguments but ``out`` `gathered`."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        kwargs |= {name: gathered(value) for name, value in kwargs.items() if name != "out"}
        return function(*gathered(args), **kwargs)

    return wrapper
