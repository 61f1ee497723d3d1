"""Rules for reductions of unread arrays.

A reduction is folded in one pass if its result is far smaller than what it reads. Otherwise the
result is unread too, and NumPy's own function computes each slab of it from whole lines.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, proxy
from distarray.backends.host import DType
from distarray.io.sources import Region
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.mathematics.reductions import reduced_axes
from distarray.streaming.arrays import COMPOSED, RULES, formula_of, is_small, is_streamed, rule
from distarray.streaming.folding import Fold, Total, summing
from distarray.streaming.formulas import Formula, Grain
from distarray.streaming.lines import by_lines, named_arguments, quietly
from distarray.supervision.callers import warn

Axes = tuple[int, ...]

_FAR_SMALLER = 64

COMPOSED.add(np.array_equal)


def is_folded(result_size: int, itemsize: int, x: Formula, mesh: Any) -> bool:
    """Whether a result is computed at once, rather than left unread."""
    stored = min(x.size, sum([leaf.size for leaf in x.leaves]))
    return is_small(result_size * itemsize, mesh) or result_size * _FAR_SMALLER < stored


def _fold(
    x: DistArray, axes: Axes, kernel: Callable[[Any], Sequence[Any]], *totals: Total
) -> list[DistArray]:
    order = [*[k for k in range(x.ndim) if k not in axes], *axes]
    shape, own = [x.shape[k] for k in order], np.argsort(order).tolist()
    return Fold(kernel, [formula_of(x)], [own], shape, x.ndim - len(axes), totals).results(x._mesh)


def _merging(merge: np.ufunc, function: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """The fold of a reduction that `merge` continues."""

    def fold(x: DistArray, axes: Axes, result: DType, **options: Any) -> Any:
        reduce = function or merge.reduce
        total = summing(result) if merge is np.add else Total(merge, result)
        return _fold(x, axes, lambda block: [reduce(block, axes, **options)], total)[0]

    return fold


def _extreme(merge: np.ufunc) -> Callable[..., Any]:
    def fold(x: DistArray, axes: Axes, result: DType) -> Any:
        found = _merging(merge)(x, axes, result)
        if result.kind in "fcmM" and np.isnan(found).any():
            warn("All-NaN slice encountered", RuntimeWarning)
        return found

    return fold


def _sum_and_count(x: DistArray, axes: Axes, dtype: DType, skip: bool) -> Sequence[Any]:
    working = np.promote_types(dtype, np.float32) if dtype.kind == "f" else dtype
    if not (skip and x.dtype.kind in "fc"):
        total = _merging(np.add)(x, axes, working, dtype=working)
        return total, np.intp(prod([x.shape[k] for k in axes]))

    def kernel(block: Any) -> Sequence[Any]:
        count = prod([block.shape[k] for k in axes])
        if not (missing := np.isnan(block)).any():
            return block.sum(axes, working), count
        return np.where(missing, 0, block).sum(axes, working), count - missing.sum(axes)

    return _fold(x, axes, kernel, summing(working), Total(np.add, np.dtype(np.intp)))


def _mean(skip: bool, x: DistArray, axes: Axes, result: DType, dtype: Any = None) -> Any:
    total, count = _sum_and_count(x, axes, result, skip)
    if not count.all():
        warn("Mean of empty slice", RuntimeWarning)
    with np.errstate(invalid="ignore"):
        return total / count


def _spread(
    skip: bool, root: bool, x: Any, axes: Axes, result: DType, dtype: Any = None, ddof: Any = 0
) -> Any:
    """Two passes, as NumPy makes: one for the mean, and one for the deviations from it."""
    working = np.result_type(x.dtype if dtype is None else dtype, 0.0)
    total, count = _sum_and_count(x, axes, working, skip)
    with np.errstate(invalid="ignore", divide="ignore"):
        gaps = x - np.expand_dims((total / count).astype(working), axes)
        squares = np.square(np.abs(gaps) if working.kind == "c" else gaps)
        squares = np.where(np.isnan(x), 0, squares) if skip else squares
        freedom: Any = np.maximum(count - ddof, 0)
        if not freedom.all():
            warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
            freedom = np.where(freedom > 0, freedom, np.nan) if skip else freedom
        variance = np.sum(squares, axes, np.promote_types(result, np.float32)) / freedom
        return np.sqrt(variance) if root else variance


def _position(extreme: Callable[..., Any], skip: bool, x: Any, axes: Axes, result: DType) -> Any:
    """Two passes: one for the extreme, and one for the first place that has it."""
    best = quietly(extreme, x, axes, keepdims=True)
    if skip and np.isnan(best).any():
        raise ValueError("All-NaN slice encountered")
    lengths = [x.shape[k] for k in axes]
    order = [*[k for k in range(x.ndim) if k not in axes], *axes]
    own = np.argsort(order).tolist()

    def kernel(block: Any, best: Any, *indices: Any) -> Sequence[Any]:
        hits = (block == best) | ((block != block) & (best != best))
        places: Any = np.ravel_multi_index(np.ix_(*indices), lengths)
        places = np.where(hits.transpose(order), places, prod(lengths))
        return [places.min(tuple([own[k] for k in axes]))]

    operands = [formula_of(x), formula_of(best), *map(_Indices, lengths)]
    follow: list[Any] = [own, [None if k in axes else own[k] for k in range(x.ndim)]]
    follow += [[own[k]] for k in axes]
    shape, totals = [x.shape[k] for k in order], [Total(np.minimum, result)]
    return Fold(kernel, operands, follow, shape, x.ndim - len(axes), totals).results(x._mesh)[0]


class _Indices(Formula):
    """``np.arange(length)``."""

    def __init__(self, length: int) -> None:
        super().__init__((length,), np.dtype(np.intp), [Grain()])

    def compute(self, region: Region, *values: Any) -> Any:
        return np.arange(region[0].start, region[0].stop, region[0].step)


_FOLDS: dict[Any, Callable[..., Any] | None] = {
    np.sum: _merging(np.add),
    np.prod: _merging(np.multiply),
    np.nansum: _merging(np.add, np.nansum),
    np.nanprod: _merging(np.multiply, np.nanprod),
    np.count_nonzero: _merging(np.add, np.count_nonzero),
    np.any: _merging(np.logical_or, np.any),
    np.all: _merging(np.logical_and, np.all),
    **dict.fromkeys([np.min, np.amin], _merging(np.minimum)),
    **dict.fromkeys([np.max, np.amax], _merging(np.maximum)),
    np.nanmin: _extreme(np.fmin),
    np.nanmax: _extreme(np.fmax),
    np.mean: partial(_mean, False),
    np.nanmean: partial(_mean, True),
    np.var: partial(_spread, False, False),
    np.std: partial(_spread, False, True),
    np.nanvar: partial(_spread, True, False),
    np.nanstd: partial(_spread, True, True),
    np.argmin: partial(_position, np.min, False),
    np.argmax: partial(_position, np.max, False),
    np.nanargmin: partial(_position, np.nanmin, True),
    np.nanargmax: partial(_position, np.nanmax, True),
    **dict.fromkeys([np.median, np.nanmedian]),
}
"""Each takes the array, the axes, the result's dtype, and the call's ``dtype`` and ``ddof``."""


def _reduce(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    options = named_arguments(function, args, kwargs)
    x, axis, keepdims = options.pop("a"), options.pop("axis", None), options.pop("keepdims", False)
    if "correction" in options and "ddof" not in options:
        options["ddof"] = options.pop("correction")
    if options.get("where") is True:
        del options["where"]
    if not is_streamed(x) or options.keys() - {"dtype", "ddof"} or x.dtype.kind not in "biufcmM":
        return NotImplemented
    trial = quietly(function, proxy(x, small=True), axis=axis, keepdims=True, **options)
    axes, dtype, fold = reduced_axes(axis, x.ndim), trial.dtype, _FOLDS[function]
    shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]
    if getattr(fold, "func", None) in (_mean, _spread) and dtype.kind not in "fc":
        fold = None  # A mean in integers or times rounds in a way of its own.
    if not (fold and is_folded(prod(shape), dtype.itemsize, formula_of(x), x._mesh)):
        kernel = partial(function, axis=axis, keepdims=keepdims, **options)
        if (result := by_lines(x, kernel, axes, keepdims)) is not NotImplemented or not fold:
            return result
    result = as_array(fold(x, axes, dtype, **options), x._mesh).astype(dtype, copy=False)
    return np.expand_dims(result, axes).copy() if keepdims else scalar_if_0d(result)


for _function in _FOLDS:
    RULES[_function] = partial(_reduce, _function)

_OF_UFUNCS = {np.add: np.sum, np.multiply: np.prod, np.minimum: np.min, np.maximum: np.max}
_OF_UFUNCS |= {np.logical_or: np.any, np.logical_and: np.all}


@rule(np.ufunc.reduce)
def _reduce_by_ufunc(method: Any, array: Any, axis: Any = 0, **options: Any) -> Any:
    function = _OF_UFUNCS.get(method.__self__)
    if function is None or (options.get("dtype") and function not in (np.sum, np.prod)):
        return NotImplemented
    return _reduce(function, array, axis, **{k: v for k, v in options.items() if v is not None})
