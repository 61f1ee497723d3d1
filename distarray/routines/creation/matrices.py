"""``bmat``, which does not dispatch, and misreads whatever is not an ``ndarray``."""

import sys
from typing import Any

import numpy as np

from distarray.arrays.nests import find_arrays, map_nested
from distarray.arrays.operands import host_copy
from distarray.arrays.registry import CREATORS
from distarray.primitives.movement.gathering import announce_gather
from distarray.supervision.callers import user_frame


def bmat(obj: Any, ldict: Any = None, gdict: Any = None) -> Any:
    """As ``numpy.bmat``. A matrix is plain, so this gathers; ``block`` does not."""
    if spread := [x for x in find_arrays([obj], []) if not x._layout.replicated]:
        announce_gather(sum([x.nbytes for x in spread]), "bmat")
    if isinstance(obj, str) and gdict is None:
        caller = user_frame(sys._getframe())
        ldict, gdict = caller.f_locals, caller.f_globals
    return np.bmat(map_nested(host_copy, obj), ldict, gdict)


CREATORS["bmat"] = bmat
