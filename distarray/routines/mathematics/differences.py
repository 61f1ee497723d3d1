"""Differences and sums of neighbours. They are written with shifted views, so only halos move."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.arrays.operands import MISSING, arrays, as_array, mesh_of, trial
from distarray.arrays.registry import entrance, routine
from distarray.graph.sharded import is_ready_grid
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.viewing.views import broadcast
from distarray.routines.creation.basics import empty_like


def _along(axis: int, *bounds: int | None) -> tuple[slice, ...]:
    """The key that takes ``slice(*bounds)`` of `axis`."""
    return (slice(None),) * axis + (slice(*bounds),)


def _lying_along(vector: Any, axis: int, ndim: int) -> Any:
    return vector[tuple([slice(None) if k == axis else None for k in range(ndim)])]


@routine(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = MISSING, append: Any = MISSING) -> Any:
    if n == 0:
        return a
    mesh = mesh_of(a, prepend, append)
    x: Any = gridded(as_array(a, mesh))
    trial(np.diff, x, min(n, 1), axis)
    axis = normalize_axis_index(axis, x.ndim)
    if prepend is not MISSING or append is not MISSING:
        edge = [1 if k == axis else length for k, length in enumerate(x.shape)]
        parts = [as_array(part, mesh) for part in (prepend, x, append) if part is not MISSING]
        x = np.concatenate([p if p.ndim else np.broadcast_to(p, edge) for p in parts], axis)
    later, earlier = _along(axis, 1, None), _along(axis, -1)
    for _ in range(n):
        x = x[later] != x[earlier] if x.dtype == bool else x[later] - x[earlier]
    return x


@entrance(np.diff)
def _enter_diff(a: Any, n: Any = 1, axis: Any = -1, *ends: Any, **named: Any) -> Any:
    is_simple = type(n) is type(axis) is int and n == 1 and not (ends or named)
    if not (is_simple and a.dtype.kind in "iufc" and -a.ndim <= axis < a.ndim and is_ready_grid(a)):
        return None
    return a[_along(axis % a.ndim, 1, None)] - a[_along(axis % a.ndim, -1)]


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
    return (dx * (heights[_along(along, 1, None)] + heights[_along(along, -1)]) / 2.0).sum(axis)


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
    result[_along(axis, 1, None)] = x[_along(axis, 1, None)] + jumps.cumsum(axis)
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


def _parabola_slope(at: int, samples: list[Any], before: Any, after: Any) -> Any:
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
    length, even = f.shape[axis], not getattr(step, "ndim", 0)
    if length <= edge_order:
        raise ValueError(f"a gradient of edge_order {edge_order} needs more than {length} samples")

    def window(start: int, stop: int) -> tuple[Any, ...]:
        """Each of three neighbours of the samples from `start` to `stop`, and their distances."""
        keys = [_along(axis, start + k, stop + k) for k in range(3)]
        return [f[key] for key in keys], *[step if even else step[key] for key in keys[:2]]

    result, inner = empty_like(f, dtype), _along(axis, 1, -1)
    if even:
        result[inner] = (f[_along(axis, 2, None)] - f[_along(axis, -2)]) / (2.0 * step)
    else:
        result[inner] = _parabola_slope(1, *window(0, length - 2))
    if edge_order == 1:  # One view holds both edges.
        stride = max(length - 2, 1)
        earlier, later = _along(axis, 0, length - 1, stride), _along(axis, 1, None, stride)
        slopes = (f[later] - f[earlier]) / (step if even else step[earlier])
        edges = _along(axis, 0, None, length - 1)
        result[edges] = slopes if length > 2 else broadcast(slopes, f.shape)
    else:
        result[_along(axis, 1)] = _parabola_slope(0, *window(0, 1))
        result[_along(axis, -1, None)] = _parabola_slope(2, *window(length - 3, length - 2))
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
