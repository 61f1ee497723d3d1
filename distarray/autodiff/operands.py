"""What may meet a traced array. Anything else is converted as NumPy would, or refused."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.keeping import is_literal, is_sparse
from distarray.autodiff.tape import Variable, is_array, refuse
from distarray.backends.host import is_device_array

_OPERATORS = ("__array_ufunc__", "__array_function__", "__add__", "__mul__", "__getitem__")
_AS_THEY_ARE = (Variable, DistArray, np.generic, type, str, bytes)


def _kind(x: Any) -> str:
    kind = type(x)
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


def known(x: Any, *, by_ufunc: bool = False) -> Any:
    """`x`, with a plain array for each array-like in it. Whatever is no array stays as it is.

    A ufunc leaves the work to an operand that has rules of its own, such as pandas' alignment by
    labels and its sums that skip NaN. Converting such an operand would change the function's value.
    """
    kind = type(x)
    if isinstance(x, _AS_THEY_ARE) or is_literal(x):
        return x
    if kind in (list, tuple):
        items = list(map(known, x))
        return x if all([new is old for new, old in zip(items, x)]) else kind(items)
    if isinstance(x, np.ndarray):
        return _as_plain(x)
    if is_device_array(x) and is_array(x):
        return x
    if is_array(x) or (by_ufunc and getattr(kind, "__array_ufunc__", None)):
        refuse(
            f"a {_kind(x)} has arithmetic of its own, which has no derivative rules. Pass its "
            "values as a plain or distributed array, such as its to_numpy() or .data"
        )
    if isinstance(x, deque):
        return known(list(x))
    return _as_plain(np.asarray(x)) if is_array_like(x) and not is_sparse(x) else x


def is_array_like(x: Any) -> bool:
    """Whether `x` is no list or tuple, but NumPy would take elements from it."""
    if isinstance(x, (list, tuple, range, str, bytes, type, np.generic)):
        return False
    return isinstance(x, Sequence) or hasattr(x, "__array__") or hasattr(x, "__array_interface__")


def _as_plain(x: np.ndarray[Any, Any]) -> Any:
    if x.dtype.hasobject:
        refuse("an array of objects has no derivative rules; convert it with astype(float)")
    if type(x) is np.ndarray:
        return x
    if isinstance(x, np.ma.MaskedArray):
        if np.ma.is_masked(x):
            refuse(
                "a traced array cannot carry a mask. Use the masked array's filled(0), and leave "
                "out its masked elements with np.where(np.ma.getmaskarray(a), 0, ...)"
            )
    elif not isinstance(x, (np.memmap, np.recarray)) and any(
        [getattr(type(x), name) is not getattr(np.ndarray, name) for name in _OPERATORS]
    ):
        refuse(
            f"a {_kind(x)} has arithmetic of its own, which has no derivative rules. "
            "Pass np.asarray of it"
        )
    return np.asarray(x)


def check_constant(result: Any, name: str) -> None:
    """Refuse a `result` of `name` that has no floating-point dtype, but may depend smoothly."""
    dtype = getattr(result, "dtype", None)
    if result is None or isinstance(result, (int, str)):
        return
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuSUMm":
        what = _kind(result) if dtype is None else f"{_kind(result)} of dtype {dtype}"
        refuse(
            f"{name} gives a {what}, which cannot carry a gradient. Only floats can, and plain or "
            "distributed arrays of them"
        )
