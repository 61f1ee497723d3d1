"""ndarray's methods that deal in bytes and buffers, where a distributed array has a counterpart."""

from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.registry import routine
from distarray.errors import UnsupportedError
from distarray.graph.storage import become
from distarray.layout.strides import is_fortran
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.mathematics.elementwise import pointwise
from distarray.routines.memory_order import fortran_if


@routine(np.ndarray.byteswap)
def byteswap(x: DistArray, inplace: bool = False) -> DistArray:
    swapped = pointwise(lambda block: block.byteswap(), x)
    if not inplace:
        return scalar_if_0d(swapped) if x._scalar else fortran_if(x, swapped)
    x[...] = swapped
    return x


@routine(np.ndarray.getfield, always=True)
def getfield(x: DistArray, dtype: Any, offset: int = 0) -> DistArray:
    if x._layout.partial:
        raise UnsupportedError("the parts of a Partial array have no fields; redistribute it first")
    return views.reinterpret(x, lambda block: block.getfield(dtype, offset))


@routine(np.ndarray.resize, always=True)
def resize(x: DistArray, new_shape: Any) -> None:
    shape = as_shape(new_shape)
    if not is_fortran(x.shape, x._strides) and x._strides:
        raise ValueError("resize only works on single-segment arrays")
    order = "F" if x._strides else "C"
    if prod(shape) == x.size:
        return become(x, x.reshape(shape, order=order))
    if x._base is not None:
        raise ValueError("cannot resize this array: it does not own its data")
    resized: Any = np.zeros_like(x, shape=prod(shape))
    common = min(x.size, resized.size)
    resized[:common] = x.ravel(order)[:common]
    return become(x, resized.reshape(shape, order=order).copy(order))
