"""Reductions and scans that pass over NaNs."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import MISSING, arrays, as_array, mesh_of, store
from distarray.arrays.registry import routine
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.mathematics import elementwise
from distarray.routines.mathematics.reductions import count_nonzero, reduce, with_mask
from distarray.routines.statistics import moments
from distarray.supervision.callers import warn


def _may_hold_nans(x: DistArray) -> bool:
    return x.dtype.kind in "fc"


def _filled(a: Any, value: float) -> DistArray:
    """`a` with `value` for each NaN."""
    (x,) = arrays(a)
    return elementwise.where(np.isnan(x), value, x) if _may_hold_nans(x) else x


def _filling(function: Callable[..., Any], value: float) -> Callable[..., Any]:
    return lambda a, *args, **kwargs: function(_filled(a, value), *args, **kwargs)


routine(np.nansum)(_filling(np.sum, 0))
routine(np.nanprod)(_filling(np.prod, 1))
routine(np.nancumsum)(_filling(np.cumsum, 0))
routine(np.nancumprod)(_filling(np.cumprod, 1))


def _extreme(ufunc: np.ufunc) -> Callable[..., Any]:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = MISSING,
        where: Any = True,
    ) -> Any:
        x, *mask = with_mask(a, where, out)
        if mask and initial is not MISSING and initial is not None:
            neutral = np.asarray(initial).astype(x.dtype)[()]
            x, where = elementwise.where(mask[0], x, neutral), True
        result = reduce(ufunc, x, axis, None, out, keepdims, initial, where)
        if x.dtype.kind in "fcmM" and np.isnan(result).any():
            warn("All-NaN slice encountered", RuntimeWarning)
        return result

    return function


routine(np.nanmin)(_extreme(np.fmin))
routine(np.nanmax)(_extreme(np.fmax))


def _position(find: Callable[..., Any], worst: float) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = gridded(as_array(a, mesh_of(a, out)))
        if _may_hold_nans(x) and x.size and np.isnan(x).all(axis).any():
            raise ValueError("All-NaN slice encountered")
        return find(_filled(x, worst), axis, out, keepdims=keepdims is not MISSING and keepdims)

    return function


routine(np.nanargmin)(_position(np.argmin, np.inf))
routine(np.nanargmax)(_position(np.argmax, -np.inf))


def _present(x: DistArray, mask: list[DistArray], dtype: Any, out: Any) -> Any:
    """Where `x` has a number that counts. The result must be able to hold NaN."""
    for name, kind in (("dtype", dtype), ("out", getattr(out, "dtype", None))):
        if kind is not None and np.dtype(kind).kind not in "fc":
            raise TypeError(f"If a is inexact, then {name} must be inexact")
    present = ~np.isnan(x)
    return present & mask[0] if mask else present


def _count(present: DistArray, axis: Any, keepdims: Any) -> Any:
    return count_nonzero(present, axis, keepdims=keepdims is not MISSING and bool(keepdims))


@routine(np.nanmean)
def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    x, *mask = with_mask(a, where, out)
    if not _may_hold_nans(x):
        return moments.mean(x, axis, dtype, out, keepdims, where=where)
    x = gridded(x)
    count = _count(_present(x, mask, dtype, out), axis, keepdims)
    total = reduce(np.add, _filled(x, 0), axis, dtype, None, keepdims, where=where)
    if not count.all():
        warn("Mean of empty slice", RuntimeWarning)
    return store(out, moments.quietly_divided(total, count))


@routine(np.nanvar)
def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = MISSING,
    correction: Any = MISSING,
) -> Any:
    x, *mask = with_mask(a, where, out, mean)
    ddof = moments.lost_freedom(ddof, correction)
    if not _may_hold_nans(x):
        return moments.var(x, axis, dtype, out, ddof, keepdims, where=where, mean=mean)
    x = gridded(x)
    present = _present(x, mask, dtype, out)
    result = moments.quiet_var(x, axis, dtype, None, ddof, keepdims, where=present, mean=mean)
    too_few = _count(present, axis, keepdims) <= ddof
    if too_few.any():
        warn("Degrees of freedom <= 0 for slice.", RuntimeWarning)
        result = scalar_if_0d(elementwise.where(too_few, np.nan, result))
    return store(out, result)


@routine(np.nanstd)
def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
) -> Any:
    square = nanvar(a, axis, dtype, None, *args, **kwargs)
    return store(out, np.sqrt(square).astype(square.dtype, copy=False))
