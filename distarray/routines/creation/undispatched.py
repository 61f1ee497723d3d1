"""Functions that NumPy does not dispatch, for scripts that ``import distarray as np``."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.registry import CREATORS


def isscalar(element: Any) -> bool:
    """As ``numpy.isscalar``; true as well of a 0-d array that stands for a NumPy scalar."""
    return element._scalar if isinstance(element, DistArray) else np.isscalar(element)


CREATORS["isscalar"] = isscalar


def _lexsort_of_any_sequence(keys: Any, axis: Any = -1) -> Any:
    """As ``numpy.lexsort``, which itself finds distributed keys in a tuple but not in a list."""
    return np.lexsort(tuple(keys) if isinstance(keys, list) else keys, axis)


CREATORS["lexsort"] = _lexsort_of_any_sequence
