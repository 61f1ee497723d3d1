"""Let ``numpy.polynomial``'s evaluators honour ``tensor=True`` for our arrays.

They do not dispatch, and evaluate each polynomial of a table at each point only if the points are
an ``ndarray``. With any other array they would pair one point with one polynomial. So their modules
get an ``isinstance`` that counts our arrays in. This is imported once ``numpy.polynomial`` is.
"""

from importlib import import_module
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.tracing import RecordedArray

_FAMILIES = ("polynomial", "chebyshev", "legendre", "laguerre", "hermite", "hermite_e")


def _isinstance(x: Any, kinds: Any) -> bool:
    return isinstance(x, (np.ndarray, DistArray, RecordedArray) if kinds is np.ndarray else kinds)


for _family in _FAMILIES:
    vars(import_module(f"numpy.polynomial.{_family}"))["isinstance"] = _isinstance
