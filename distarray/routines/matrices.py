"""``bmat``, which does not dispatch, and misreads whatever is not an ``ndarray``."""

import sys
from typing import Any

import numpy as np

from distarray.core.dispatch import call, find_arrays
from distarray.core.registry import CREATORS


def bmat(obj: Any, ldict: Any = None, gdict: Any = None) -> Any:
    """As ``numpy.bmat``. A matrix is plain, so this gathers; ``block`` does not."""
    if find_arrays([obj], []):
        return call(np.bmat, obj)
    if isinstance(obj, str) and gdict is None:
        caller = sys._getframe(1)
        ldict, gdict = caller.f_locals, caller.f_globals
    return np.bmat(obj, ldict, gdict)


CREATORS["bmat"] = bmat
