"""Reductions and scans."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.table import define, expand
from distarray.autodiff.transforms import stop_gradient
from distarray.autodiff.zeros import mended, mending


def _with_axes(x: Any, axis: Any, keepdims: bool) -> Any:
    """`x`, the result of a reduction, with axes of length 1 for those that it lost."""
    return x if keepdims or axis is None else np.expand_dims(x, axis)


def count(shape: tuple[int, ...], axis: Any) -> int:
    """How many elements a reduction over `axis` takes together."""
    every = range(len(shape)) if axis is None else axis
    return prod([shape[k] for k in normalize_axis_tuple(every, len(shape))])


def _sum(g: Any, home: Any, axis: Any = None, keepdims: bool = False, where: Any = True) -> Any:
    spread = home.spread(_with_axes(g, axis, keepdims) if home.ndim else g)
    return spread if where is True else np.where(where, spread, 0)


def _mean(g: Any, home: Any, axis: Any = None, keepdims: bool = False, where: Any = True) -> Any:
    if where is True:
        return _sum(g / max(count(home.shape, axis), 1), home, axis, keepdims)
    counts = np.broadcast_to(where, home.shape).sum(axis, keepdims=keepdims)
    return _sum(g / counts, home, axis, keepdims, where)


def _extreme(
    g: Any, a: Any, ans: Any, axis: Any = None, keepdims: bool = False, where: Any = True
) -> Any:
    """Equal extremes share the cotangent."""
    chosen = a == _with_axes(ans, axis, keepdims)
    chosen = chosen if where is True else chosen & where
    shares = np.maximum(chosen.sum(axis, keepdims=True), 1).astype(g.dtype)
    return np.where(chosen, _with_axes(g, axis, keepdims) / shares, 0)


def _prod(g: Any, a: Any, axis: Any = None, keepdims: bool = False) -> Any:
    zero = a == 0
    nonzero, zeros = np.where(zero, 1, a), zero.sum(axis, keepdims=True)
    others = nonzero.prod(axis, keepdims=True) / nonzero
    g = _with_axes(g, axis, keepdims)
    return np.where(zeros == zero, mended(g, g * others), 0)


def _log_sum(g: Any, array: Any, ans: Any, axis: Any, keepdims: bool = False) -> Any:
    g = _with_axes(g, axis, keepdims)
    return mended(g, g * np.exp(array - _with_axes(ans, axis, keepdims)))


def _sums_from_the_end(x: Any, axis: int) -> Any:
    return np.flip(np.cumsum(np.flip(x, axis), axis), axis)


def _cumsum(g: Any, home: Any, axis: int | None = None) -> Any:
    sums = _sums_from_the_end(g, axis or 0)
    return sums.reshape(home.shape) if axis is None else sums


def _cumprod(g: Any, a: Any, ans: Any, axis: int | None = None) -> Any:
    line, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    zero = line == 0
    first = zero & (np.cumsum(zero, axis) == 1)
    others = np.cumprod(np.where(first, 1, line), axis)
    at_zero, sums = (_sums_from_the_end(mended(g, g * x), axis) for x in (others, ans))
    return np.where(first, at_zero, mended(sums, sums / np.where(zero, 1, line))).reshape(a.shape)


@primitive("x", x=mending(lambda g, ans: 0.5 * g / np.where(ans == 0, np.inf, ans)))
def root(x: Any) -> Any:
    """The square root of a sum of squares. At zero, where they all are, it passes nothing back."""
    return np.sqrt(x)


define(np.sum, "a axis dtype out keepdims initial where", a=_sum)
define(np.mean, "a axis dtype out keepdims where", a=_mean)
define(
    (np.max, np.min, np.amax, np.amin, np.nanmax, np.nanmin),
    "a axis out keepdims initial where",
    a=_extreme,
)
define(np.prod, "a axis dtype out keepdims", a=_prod)
define(np.logaddexp.reduce, "array axis dtype keepdims", array=_log_sum)
define(np.cumsum, "a axis dtype out", a=_cumsum)
define(np.cumprod, "a axis dtype out", a=_cumprod)

_AS_FUNCTIONS: dict[Any, Any] = {
    np.add.reduce: np.sum,
    np.multiply.reduce: np.prod,
    np.maximum.reduce: np.max,
    np.minimum.reduce: np.min,
    np.fmax.reduce: np.nanmax,
    np.fmin.reduce: np.nanmin,
    np.add.accumulate: np.cumsum,
    np.multiply.accumulate: np.cumprod,
}


def _as_function(function: Callable[..., Any], array: Any, **options: Any) -> Any:
    given = {name: x for name, x in options.items() if name == "axis" or x is not None}
    return function(as_operand(array), **given)


for _method, _function in _AS_FUNCTIONS.items():
    expand(_method)(partial(_as_function, _function))


def _running(function: Any, ufunc: np.ufunc) -> None:
    @expand(function)
    def running(
        x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False
    ) -> Any:
        function(np.empty((0,) * x.ndim), axis=axis)
        result = ufunc.accumulate(np.atleast_1d(x), axis=axis or 0, dtype=dtype)
        widths = [(int(k == (axis or 0) % result.ndim), 0) for k in range(result.ndim)]
        return np.pad(result, widths, constant_values=ufunc.identity) if include_initial else result


def _running_extreme(ufunc: np.ufunc, array: Any, axis: int, dtype: None = None) -> Any:
    steps = np.arange(array.shape[axis]).reshape(-1, *[1] * (array.ndim - axis % array.ndim - 1))
    records = array == ufunc.accumulate(stop_gradient(array), axis)
    latest = np.maximum.accumulate(np.where(records | np.isnan(array), steps, 0), axis)
    return np.take_along_axis(array, latest, axis)


_running(np.cumulative_sum, np.add)
_running(np.cumulative_prod, np.multiply)
expand(np.maximum.accumulate)(partial(_running_extreme, np.maximum))
expand(np.minimum.accumulate)(partial(_running_extreme, np.minimum))


def _skipping_nan(function: Any, plain: Callable[..., Any], neutral: int) -> None:
    expand(function)(lambda a, *args, **kw: plain(np.where(np.isnan(a), neutral, a), *args, **kw))


_skipping_nan(np.nansum, np.sum, 0)
_skipping_nan(np.nanprod, np.prod, 1)
_skipping_nan(np.nancumsum, np.cumsum, 0)
_skipping_nan(np.nancumprod, np.cumprod, 1)


@expand(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    total = np.nansum(a, axis, dtype, keepdims=keepdims)
    return total / (~np.isnan(a)).sum(axis, keepdims=keepdims).astype(total.dtype)


def squares(x: Any) -> Any:
    """The squared magnitudes."""
    return (x * np.conjugate(x)).real if x.dtype.kind == "c" else np.square(x)


@expand(np.var)
def _var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    correction: Any = None,
) -> Any:
    number, lost = count(a.shape, axis), ddof if correction is None else correction
    spread = squares(a - np.mean(a, axis, dtype, keepdims=True)).mean(axis, keepdims=keepdims)
    return spread / (max(number - lost, 0) / number) if lost else spread


@expand(np.nanvar)
def _nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    known = ~np.isnan(a)
    deviations = np.where(known, a - np.nanmean(a, axis, keepdims=True), 0)
    total = squares(deviations).sum(axis, keepdims=keepdims)
    return total / (known.sum(axis, keepdims=keepdims) - ddof).astype(total.dtype)


expand(np.std)(lambda *args, **kwargs: root(np.var(*args, **kwargs)))
expand(np.nanstd)(lambda *args, **kwargs: root(np.nanvar(*args, **kwargs)))


@expand(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@expand(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    a, weights = as_operand(a), as_operand(weights)
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    if weights.shape != a.shape:
        np.average(np.broadcast_to(0.0, (1,) * a.ndim), axis, np.ones((1,) * weights.ndim))
        weights = np.moveaxis(
            weights[(..., *[None] * (a.ndim - weights.ndim))], range(weights.ndim), axis
        )
    return np.sum(a * weights, axis, keepdims=keepdims) / np.sum(weights, axis, keepdims=keepdims)


@expand(np.trace)
def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return np.diagonal(a, offset, axis1, axis2).sum(-1, dtype)


expand(np.linalg.trace)(lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype))


@expand(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    given = [as_operand(x) for x in (m, y) if x is not None]
    rows = np.concatenate([np.atleast_2d(x if rowvar else x.T) for x in given])
    centred = rows - rows.mean(1, keepdims=True)
    lost = int(not bias) if ddof is None else ddof
    return np.squeeze(centred @ np.conjugate(centred).T / (rows.shape[1] - lost))


@expand(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = np.atleast_2d(_cov(x, y, rowvar))
    spread = np.sqrt(np.diagonal(covariance).real)
    return np.squeeze(covariance / spread[:, None] / spread)
