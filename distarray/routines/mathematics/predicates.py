"""Type tests that NumPy does not dispatch, for scripts that ``import distarray as np``."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.registry import CREATORS


def isscalar(element: Any) -> bool:
    """As ``numpy.isscalar``; true as well of a 0-d array that stands for a NumPy scalar."""
    return element._scalar if isinstance(element, DistArray) else np.isscalar(element)


CREATORS["isscalar"] = isscalar
