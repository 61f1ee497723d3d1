"""Differences and sums of neighbours. They are written with shifted views, so only halos move."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.arrays.operands import MISSING, arrays, as_array, mesh_of, proxy
from distarray.arrays.registry import routine
from distarray.primitives.movement.redistribution import gridded


def _part(x: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return x[(*[slice(None)] * axis, slice(start, stop))]


def _lying_along(vector: Any, axis: int, ndim: int) -> Any:
    return vector[tuple([slice(None) if k == axis else None for k in range(ndim)])]


@routine(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    if n == 0:
        return a
    mesh = mesh_of(a, prepend, append)
    x: Any = gridded(as_array(a, mesh))
    np.diff(proxy(x, small=True), min(n, 1), axis)
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not MISSING or append is not MISSING:
        edge = [1 if k == axis else length for k, length in enumerate(x.shape)]
        parts = [as_array(part, mesh) for part in (prepend, x, append) if part is not MISSING]
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    difference = np.not_equal if x.dtype == bool else np.subtract
    for _ in range(n):
        x = difference(_part(x, axis, 1, None), _part(x, axis, None, -1))
    return x


@routine(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    mesh = mesh_of(ary, to_end, to_begin)
    flat = gridded(as_array(ary, mesh)).ravel()
    steps = flat[1:] - flat[:-1]
    parts = [as_array(part, mesh).ravel() for part in (to_begin, steps, to_end) if part is not None]
    return steps if len(parts) == 1 else np.concatenate(parts, dtype=flat.dtype)


@routine(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    mesh = mesh_of(y, x, dx)
    heights = gridded(as_array(y, mesh))
    along = normalize_axis_index(axis, heights.ndim)
    if x is not None:
        points = as_array(x, mesh)
        dx = (
            diff(points, axis=axis)
            if points.ndim != 1
            else _lying_along(diff(points), along, heights.ndim)
        )
    elif np.ndim(dx):
        dx = as_array(dx, mesh)
    return (dx * (_part(heights, along, 1, None) + _part(heights, along, None, -1)) / 2.0).sum(axis)


@routine(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Any:
    x = gridded(arrays(p)[0])
    steps = diff(x, axis=axis)
    axis, dtype = normalize_axis_index(axis, x.ndim), np.result_type(steps.dtype, period)
    half = period // 2 if dtype.kind in "iu" else period / 2
    shortest = (steps + half) % period - half
    if dtype.kind not in "iu" or period % 2 == 0:
        # Half a period is as far one way as the other; the step keeps its direction.
        np.copyto(shortest, half, where=(shortest == -half) & (steps > 0))
    jumps = np.where(abs(steps) < (period / 2 if discont is None else discont), 0, shortest - steps)
    result = x.astype(dtype)
    _part(result, axis, 1, None)[...] = _part(x, axis, 1, None) + jumps.cumsum(axis)
    return result


def _spacing(given: Any, f: Any, axis: int) -> Any:
    """The distance between samples: a scalar if it is constant, else a vector along `axis`."""
    if np.ndim(given) == 0:
        return given
    points = as_array(given, f._mesh)
    if points.shape != (f.shape[axis],):
        raise ValueError("distances must be scalars, or 1-D and as long as their axis")
    steps = diff(points.astype(float) if points.dtype.kind in "ium" else points)
    return steps[0] if (steps == steps[0]).all() else _lying_along(steps, axis, f.ndim)


def _parabola_slope(samples: list[Any], before: Any, after: Any, at: int) -> Any:
    """The slope at sample `at` of the parabola through three, `before` and `after` apart."""
    span = before + after
    rises = [
        (-before - span, -span, -before),
        (-after, before - after, before),
        (after, span, span + after),
    ]
    scales = (before * span, -before * after, after * span)
    first, second, third = (rise / scale * f for rise, scale, f in zip(rises[at], scales, samples))
    return first + second + third


def _slopes(f: Any, axis: int, step: Any, edge_order: int, dtype: Any) -> Any:
    length, even = f.shape[axis], np.ndim(step) == 0
    if length <= edge_order:
        raise ValueError(f"a gradient of edge_order {edge_order} needs more than {length} samples")

    def window(start: int, stop: int, width: int) -> tuple[list[Any], list[Any]]:
        """Each of `width` neighbours of the samples from `start` to `stop`, and their distances."""
        samples = [_part(f, axis, start + k, stop + k) for k in range(width)]
        return samples, [
            step if even else _part(step, axis, start + k, stop + k) for k in range(width - 1)
        ]

    result = np.empty_like(f, dtype)
    samples, steps = window(0, length - 2, 3)
    _part(result, axis, 1, -1)[...] = (
        (samples[2] - samples[0]) / (2.0 * step)
        if even
        else _parabola_slope(samples, steps[0], steps[1], 1)
    )
    for edge, start in ((0, 0), (length - 1, length - 1 - edge_order)):
        samples, steps = window(start, start + 1, edge_order + 1)
        _part(result, axis, edge, edge + 1)[...] = (
            (samples[1] - samples[0]) / steps[0]
            if edge_order == 1
            else _parabola_slope(samples, steps[0], steps[1], edge - start)
        )
    return result


@routine(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    x: Any = gridded(as_array(f, mesh_of(f, *varargs)))
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if not varargs or (len(varargs) == 1 and np.ndim(varargs[0]) == 0):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes):
        raise TypeError("invalid number of arguments")
    if operator.index(edge_order) > 2:
        raise ValueError("'edge_order' greater than 2 not supported")
    if x.dtype.kind == "M":
        x = x.view(x.dtype.str.replace("M", "m"))
    elif x.dtype.kind in "iu":
        x = x.astype(float)
    dtype = x.dtype if x.dtype.kind in "fcm" else float
    slopes = [_slopes(x, k, _spacing(h, x, k), edge_order, dtype) for k, h in zip(axes, varargs)]
    return slopes[0] if len(axes) == 1 else tuple(slopes)
