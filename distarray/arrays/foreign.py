"""Hand distributed arrays to methods of other libraries that know only NumPy's own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import NESTS, find_arrays, map_nested


def gathered(value: Any) -> Any:
    """`value`, with NumPy's arrays and scalars for distributed ones, within the gather limit."""
    if isinstance(value, DistArray):
        return np.array(value)[()]
    if isinstance(value, NESTS) and find_arrays(value, []):
        return map_nested(gathered, value)
    return value


def gathering(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method`, with its arguments `gathered`."""

    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        keywords = {name: gathered(value) for name, value in kwargs.items()}
        return method(self, *map(gathered, args), **keywords)

    return wrapper
