"""ndarray's methods that deal in bytes and buffers, where a distributed array has a counterpart."""

from typing import Any

import numpy as np

from distarray.core.array import DistArray
from distarray.core.registry import routine
from distarray.engine import views
from distarray.engine.reduction import scalar_if_0d
from distarray.errors import UnsupportedError
from distarray.routines.elementwise import pointwise


@routine(np.ndarray.byteswap)
def byteswap(x: DistArray, inplace: bool = False) -> DistArray:
    swapped = pointwise(lambda block: block.byteswap(), x)
    if not inplace:
        return scalar_if_0d(swapped) if x._scalar else swapped
    x[...] = swapped
    return x


@routine(np.ndarray.getfield, always=True)
def getfield(x: DistArray, dtype: Any, offset: int = 0) -> DistArray:
    if x._layout.pending:
        raise UnsupportedError("the parts of a Partial array have no fields; redistribute it first")
    return views.reinterpret(x, lambda block: block.getfield(dtype, offset))
