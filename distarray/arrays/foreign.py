"""Hand distributed arrays to methods of other libraries that know only NumPy's own."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray


def gathered(value: Any) -> Any:
    """NumPy's array or scalar for a distributed one, within the gather limit. Others stay."""
    return np.array(value)[()] if isinstance(value, DistArray) else value


def gathering(method: Callable[..., Any]) -> Callable[..., Any]:
    """`method`, with its positional arguments `gathered`."""

    @wraps(method)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(self, *map(gathered, args), **kwargs)

    return wrapper
