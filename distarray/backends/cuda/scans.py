"""Running sums and products of plain CuPy arrays, of any size and with the same bits each time."""

from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

_THEIRS: dict[np.ufunc, Any] = {np.add: cupy.cumsum, np.multiply: cupy.cumprod}
most_elements = 1 << 28
"""Of one scan along an axis. CuPy's kernel pads the rows, and counts their elements in 32 bits."""


def scan(ufunc: np.ufunc, a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    """``cumsum`` or ``cumprod``."""
    dtype = out.dtype if dtype is None and out is not None else dtype
    dtype = ufunc.accumulate(np.empty(0, a.dtype), dtype=dtype).dtype
    if axis is None and dtype.kind in "iu":
        result = _THEIRS[ufunc](a, None, dtype)
    elif axis is None:  # With no axis CuPy takes CUB's scan, whose order of sums varies.
        result = _in_slabs(ufunc, a.ravel(), 0, dtype)
    else:
        result = _in_slabs(ufunc, a, normalize_axis_index(axis, a.ndim), dtype)
    grouped = ufunc is np.multiply and dtype.kind in "fc"
    if grouped and not (cupy.isfinite(result) & (result != 0)).all():
        raise NotImplementedError("a group of factors may overflow where the whole does not")
    if out is None:
        return result
    if out.shape != result.shape:
        raise ValueError("the output has another shape")
    cupy.copyto(out, result, "unsafe")
    return out


def _in_slabs(ufunc: np.ufunc, a: Any, axis: int, dtype: Any) -> Any:
    if a.size <= most_elements:
        return _THEIRS[ufunc](a, axis, dtype)
    result, cut = cupy.empty(a.shape, dtype), a.shape.index(max(a.shape))
    before, step = (slice(None),) * cut, max(most_elements * a.shape[cut] // a.size, 1)
    for start in range(0, a.shape[cut], step):
        slab = (*before, slice(start, start + step))
        scanned = _in_slabs(ufunc, a[slab], axis, dtype)
        if cut == axis and start:
            carried = result[(*before, slice(start - 1, start))]
            getattr(cupy, ufunc.__name__)(carried, scanned, out=scanned)
        result[slab] = scanned
    return result
