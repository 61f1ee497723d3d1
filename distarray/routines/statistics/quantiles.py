"""Exact medians and quantiles: NumPy's own on whole lanes, else by selection from a line."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.dispatch import run_locally
from distarray.arrays.operands import MISSING, arrays, as_array, proxy, store, write
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.graph.sharded import with_strides
from distarray.layout.strides import reduced_strides
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.mapping.callbacks import failing_together
from distarray.primitives.movement.redistribution import gridded, replicated
from distarray.primitives.ordering import sorting
from distarray.primitives.ordering.lines import even_line, items, unordered_line
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.mathematics.elementwise import fitted
from distarray.routines.ordering.sorting import few_lanes, lanes
from distarray.routines.statistics import moments
from distarray.supervision.callers import warn

Pick = Callable[..., Any]
"""``pick(line, count, *weights)`` summarises the `count` smallest elements of a line."""


def _continuous(alpha: float, beta: float) -> Callable[[int, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _whole(positions: Any) -> Any:
    return positions.astype(np.intp)


def _averaged(n: int, q: Any) -> Any:
    position = n * q - 1
    return np.where(position % 1 == 0, position + 0.5, np.ceil(position))


_POSITIONS: dict[str, Callable[[int, Any], Any]] = {
    "inverted_cdf": lambda n, q: _whole(np.ceil(n * q - 1)),
    "averaged_inverted_cdf": _averaged,
    "closest_observation": lambda n, q: _whole(np.rint(n * q) - 1),
    "interpolated_inverted_cdf": _continuous(0, 1),
    "hazen": _continuous(1 / 2, 1 / 2),
    "weibull": _continuous(0, 0),
    "linear": lambda n, q: (n - 1) * q,
    "median_unbiased": _continuous(1 / 3, 1 / 3),
    "normal_unbiased": _continuous(3 / 8, 3 / 8),
    "lower": lambda n, q: _whole(np.floor((n - 1) * q)),
    "higher": lambda n, q: _whole(np.ceil((n - 1) * q)),
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "nearest": lambda n, q: _whole(np.rint((n - 1) * q)),
}
"""Where quantile `q` lies among `n` sorted values; a float position is interpolated."""


def _middle(line: DistArray, count: int) -> Any:
    return sorting.select(line, np.unique([(count - 1) // 2, count // 2])).mean()


def _interpolated(q: Any, method: str, weak: bool, line: DistArray, count: int) -> Any:
    position = np.asarray(_POSITIONS[method](count, q))
    # Which other value NumPy looks at matters, if that is infinite.
    start = np.ceil(position) - 1 if method == "averaged_inverted_cdf" else np.floor(position)
    below = _whole(start)
    low, high = sorting.select(line, np.clip([below, below + 1], 0, count - 1))
    if position.dtype.kind != "f":
        return low
    share: Any = position - start
    share = float(share) if weak else share
    # Measured from the nearer end, so that rounding never overshoots the other.
    step = np.subtract(high, low)
    return np.where(share < 0.5, low + step * share, high - step * (1 - share))


def _weighted(q: Any, line: DistArray, count: int, weights: DistArray) -> Any:
    order = sorting.argsort(line)
    cumulative = np.cumsum(weights[order][:count], dtype=float)
    total = float(cumulative[-1])
    if not 0 < total < np.inf:
        raise ValueError("Weights included NaN, inf or were all zero.")
    cumulative /= total
    fractions = cumulative.astype(q.dtype if q.dtype.kind == "f" else float, copy=False)
    # Leading values without weight are not even the 0-quantile.
    first = int(np.searchsorted(fractions, 0, "right"))
    places = np.clip(np.asarray(np.searchsorted(fractions, q)), first, count - 1)
    return items(line, items(order, places))


def _of_line(pick: Pick, skips_nan: bool, lines: Sequence[DistArray]) -> Any:
    line, *weights = lines
    count = line.size
    if line.dtype.kind in "fcmM":
        count -= int(np.count_nonzero(missing := np.isnan(line)))
        if skips_nan and not count:
            warn("All-NaN slice encountered", RuntimeWarning)
        if count < (1 if skips_nan else line.size):
            return sorting.select(even_line(line[missing]), line.size - count - 1)
    return pick(line, count, *weights)


def _summarise(
    function: Callable[..., Any],
    pick: Pick,
    skips_nan: bool,
    operands: Sequence[DistArray],
    axis: Any,
    out: Any,
    keepdims: Any,
) -> Any:
    """``function(x, *weights, axis=axis)``, whose result may have leading axes of its own."""
    x, mesh = operands[0], operands[0]._mesh
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = tuple([k for k in range(x.ndim) if k not in axes])
    if not x.size or not x.ndim:
        operands = list(map(replicated, operands))
        result = run_locally(function, operands, {"axis": axis}, operands)
    else:
        sample = function(*[proxy(each, small=True) for each in operands], axis=axis)
        dtype = x.dtype if x.dtype.kind in "SU" else sample.dtype
        lead = sample.shape[: sample.ndim - len(kept)]
        shape = (*lead, *[x.shape[k] for k in kept])
        operands = list(map(gridded, operands))
        if few_lanes(operands, axes):
            values = np.empty(shape, dtype)
            as_line = even_line if operands[1:] else unordered_line
            rows = zip(*[lanes(each, axes) for each in operands])
            for index, row in zip(np.ndindex(shape[len(lead) :]), rows):
                values[..., *index] = _of_line(pick, skips_nan, list(map(as_line, row)))
            result = as_array(values, mesh)
        else:

            def kernel(*blocks: Block) -> Block:
                return function(*blocks, axis=axes).astype(dtype)

            labels = [tuple(range(x.ndim))] * len(operands)
            described = Result((None,) * len(lead) + kept, shape, dtype)
            with failing_together(mesh) if operands[1:] else nullcontext():
                (result,) = apply(kernel, operands, labels, [described], whole=axes)
        if pick is _middle:  # NumPy's quantiles come in C order.
            with_strides(result, reduced_strides(x.shape, x._strides, tuple(axes), False))
    if keepdims is not MISSING and keepdims:
        result = views.with_new_axes(result, [result.ndim - len(kept) + k for k in axes])
    return store(out, scalar_if_0d(result))


def _median(function: Callable[..., Any], skips_nan: bool) -> None:
    @routine(function)
    def median(
        a: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        keepdims: Any = False,
    ) -> Any:
        return _summarise(function, _middle, skips_nan, arrays(a), axis, out, keepdims)


def _quantile(function: Callable[..., Any], skips_nan: bool, percent: bool) -> None:
    @routine(function)
    def quantile(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: Any = False,
        *,
        weights: Any = None,
    ) -> Any:
        weak = type(q) in (int, float)
        q = q if weak else np.asarray(q)
        fractions = np.asarray(q / 100 if percent else q)
        pick: Pick
        if weights is None:
            operands, pick = arrays(a), partial(_interpolated, fractions, method, weak)
        else:
            x, weights = arrays(a, weights)
            operands, pick = [x, _lined_up(weights, x, axis)], partial(_weighted, fractions)

        def on_blocks(block: Block, weights: Block = None, *, axis: Any) -> Block:
            options = {} if weights is None else {"weights": weights}
            return function(block, q, axis, method=method, **options)

        result = _summarise(on_blocks, pick, skips_nan, operands, axis, None, keepdims)
        if out is None:
            return result
        # NumPy's last step is a ufunc, whose result broadcasts to `out`.
        write(out, fitted(result, np.shape(out)))
        return out


def _lined_up(weights: DistArray, x: DistArray, axis: Any) -> DistArray:
    """`weights`, checked, with the shape of `x`."""
    axes = None if axis is None else normalize_axis_tuple(axis, x.ndim)
    weights = moments.lined_up(weights, x.shape, axes)
    if (weights < 0).any():
        raise ValueError("Weights must be non-negative.")
    return views.broadcast(weights, x.shape)


_median(np.median, skips_nan=False)
_median(np.nanmedian, skips_nan=True)
_quantile(np.quantile, skips_nan=False, percent=False)
_quantile(np.percentile, skips_nan=False, percent=True)
_quantile(np.nanquantile, skips_nan=True, percent=False)
_quantile(np.nanpercentile, skips_nan=True, percent=True)
