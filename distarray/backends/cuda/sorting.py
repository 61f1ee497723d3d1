"""Sorts of plain CuPy arrays, and the functions that are made of one.

CuPy sorts a vector of floats by its bits. A NaN with the sign bit, as ``inf - inf`` and ``-nan``
give, then comes first, and unequal NaNs change places. So all NaNs are made one beforehand.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda.copies import download

_ONE_NAN = cupy.ElementwiseKernel(
    "T x", "T y", "y = x == x ? x : T(__int_as_float(0x7fc00000))", "distarray_one_nan"
)


def with_one_nan(a: Any, *out: Any) -> Any:
    """`a`, or a copy, in any `out`, that CuPy sorts as NumPy would."""
    return _ONE_NAN(a, *out) if a.dtype.char in "fd" else a


def _sort(a: Any, axis: Any) -> Any:
    return cupy.sort(with_one_nan(a), axis)


def _argsort(a: Any, axis: Any) -> Any:
    return cupy.argsort(with_one_nan(a), axis)


def _sort_in_place(a: Any, axis: Any) -> None:
    with_one_nan(a, a).sort(axis)


def _of_sorted(theirs: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    return theirs(with_one_nan(a), *args, **kwargs)


def _sorting(sort: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """CuPy's sorts are always stable, and refuse to be told of any other kind."""
    np.sort(np.empty(0), kind=kind, stable=stable)
    return sort(a, axis)


def _partitioning(sort: Any, a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect") -> Any:
    """A sort. CuPy's kernels for a small `kth` misplace NaN, and need a warp to run in step."""
    kth = download(kth) if isinstance(kth, cupy.ndarray) else np.asarray(kth)
    length = a.size if axis is None else a.shape[axis]
    if kind != "introselect" or kth.dtype.kind not in "iu" or kth.ndim > 1:
        raise NotImplementedError("arguments for NumPy to judge")
    if ((kth < -length) | (kth >= length)).any():
        raise ValueError("kth is out of bounds")
    return sort(a, axis)


def _lexsort(keys: Any, axis: int = -1) -> Any:
    if isinstance(keys, (tuple, list)):
        if len({key.dtype for key in keys}) > 1 or keys[0].ndim > 1:
            order = _argsort(keys[0], axis)
            for key in keys[1:]:
                steps = _argsort(cupy.take_along_axis(key, order, axis), axis)
                order = cupy.take_along_axis(order, steps, axis)
            return order
        keys = cupy.stack(keys)
    if axis not in (-1, 0) or keys.ndim != 2:
        raise NotImplementedError("keys of several axes")
    return cupy.lexsort(keys)


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    np.sort: partial(_sorting, _sort),
    np.argsort: partial(_sorting, _argsort),
    np.ndarray.sort: partial(_sorting, _sort_in_place),
    np.partition: partial(_partitioning, _sort),
    np.argpartition: partial(_partitioning, _argsort),
    np.ndarray.partition: partial(_partitioning, _sort_in_place),
    np.lexsort: _lexsort,
    np.unique: partial(_of_sorted, cupy.unique),
    np.median: partial(_of_sorted, cupy.median),
}
