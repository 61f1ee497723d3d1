"""Reading, writing and summing diagonals."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.operands import arrays, proxy
from distarray.arrays.registry import routine
from distarray.backends.programs import NUMBERS
from distarray.layout.grid import default_layout
from distarray.primitives.movement.redistribution import assign, reduced_view
from distarray.primitives.viewing import views
from distarray.routines.manipulation.inherited import fill_by_flat


@routine(np.diagonal)
def diagonal(a: DistArray, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> DistArray:
    np.diagonal(proxy(a), offset, axis1, axis2)
    pair = [normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2)]
    a, offset = views.permute(a, [k for k in range(a.ndim) if k not in pair] + pair), int(offset)
    result = views.diagonal(reduced_view(a), offset)
    result._writeable = False
    return result


@routine(np.fill_diagonal, always=True)
def fill_diagonal(a: DistArray, val: Any, wrap: bool = False) -> None:
    if type(val) in NUMBERS and a.ndim == 2 and a.size and not (wrap or a._layout.partial):
        views.diagonal(a)[...] = val
    else:
        fill_by_flat(a, val, wrap)


@routine(np.trace)
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return diagonal(arrays(a)[0], offset, axis1, axis2).sum(-1, dtype, out)


@routine(np.diag)
def diag(v: DistArray, k: int = 0) -> DistArray:
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("Input must be 1- or 2-d.")
    layout = default_layout(v._mesh._shape, (len(v) + abs(int(k)),) * 2)
    zero = v._mesh._backend.xp.zeros((), v.dtype)
    result = generate(v._mesh, layout, v.dtype, lambda block, _: np.copyto(block, zero))
    assign(views.diagonal(result, int(k)), v)
    return result


@routine(np.diagflat)
def diagflat(v: DistArray, k: int = 0) -> DistArray:
    return diag(v.ravel(), k)
