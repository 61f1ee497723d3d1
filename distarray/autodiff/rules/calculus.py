"""Differences, integrals, convolutions and interpolation. Their adjoints move only halos."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.rules.views import along
from distarray.autodiff.table import expand
from distarray.autodiff.tape import refuse
from distarray.autodiff.zeros import cotangent_product


def _ends(a: Any, axis: int) -> tuple[Any, Any]:
    """All but the last along `axis`, and all but the first."""
    return along(a, axis, slice(-1)), along(a, axis, slice(1, None))


@expand(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = as_operand(a)
    np.diff(np.empty((1,) * a.ndim), n, axis)
    if n and (prepend is not None or append is not None):
        edge = [1 if k == axis % a.ndim else m for k, m in enumerate(a.shape)]
        parts = [as_operand(x) for x in (prepend, a, append) if x is not None]
        a = np.concatenate([x if np.ndim(x) else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        before, after = _ends(a, axis)
        a = after - before
    return a


expand(np.ediff1d)(lambda ary: _diff(np.ravel(ary)))


def _lying_along(x: Any, axis: int, ndim: int) -> Any:
    return x[(slice(None), *[None] * (ndim - normalize_axis_index(axis, ndim) - 1))]


@expand(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, x = as_operand(y), as_operand(x)
    if x is not None:
        dx = _lying_along(np.diff(x), axis, y.ndim) if x.ndim == 1 else np.diff(x, axis=axis)
    before, after = _ends(y, axis)
    return (dx * (after + before) / 2.0).sum(axis)


def _slopes(f: Any, spacing: Any, axis: int, edge_order: int) -> Any:
    line, slopes = np.moveaxis(f, axis, 0), np.zeros_like(f)
    into, even = np.moveaxis(slopes, axis, 0), np.ndim(spacing) == 0
    steps: Any = None if even else _lying_along(np.diff(1.0 * as_operand(spacing)), 0, f.ndim)
    if even:
        into[1:-1] = (line[2:] - line[:-2]) / (2.0 * spacing)
    else:
        rises, left, right = (line[1:] - line[:-1]) / steps, steps[:-1], steps[1:]
        into[1:-1] = (rises[:-1] * right + rises[1:] * left) / (left + right)
    for end, inner, first in (slice(0, 1), slice(1, 2), 0), (slice(-1, None), slice(-2, -1), -1):
        rise = line[inner] - line[end] if first == 0 else line[end] - line[inner]
        slope = rise / (spacing if even else steps[end])
        # The slope of a parabola is linear, and is that of a chord at the chord's middle.
        into[end] = slope if edge_order == 1 else 2 * slope - into[inner]
    return slopes


@expand(np.gradient)
def _gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    np.gradient(np.zeros([min(n, 3) for n in f.shape]), axis=axes, edge_order=edge_order)
    if len(spacings) <= 1 and not any(map(np.ndim, spacings)):
        spacings = (spacings or (1.0,)) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    slopes = [_slopes(f, spacing, k, edge_order) for spacing, k in zip(spacings, axes)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def lagged_products(g: Any, padded: Any, shape: Any) -> Any:
    """For each lag within `shape`, the sum of `g` times the part of `padded` that begins there."""
    own, lags = list(range(g.ndim)), list(range(g.ndim, 2 * g.ndim))
    windows = sliding_window_view(padded, tuple(shape))
    return cotangent_product(lambda x, y: np.einsum(x, own, y, own + lags, lags), g, windows)


def _unconvolved(g: Any, own: int, other: Any) -> Any:
    """The cotangent of an operand of length `own`."""
    missing = own + len(other) - 1 - len(g)
    full = np.pad(g, (missing // 2, missing - missing // 2)) if missing else g
    if own >= len(other) and np.isfinite(other).all():
        return np.convolve(full, other[::-1], "valid")
    # A convolution would gather the shorter of two long arrays, and spread what is not finite.
    return lagged_products(other, full, [own])


@primitive(
    "a v mode",
    a=lambda g, home, v: _unconvolved(g, home.shape[0], v),
    v=lambda g, home, a: _unconvolved(g, home.shape[0], a),
)
def _convolve(a: Any, v: Any, mode: Any) -> Any:
    return np.convolve(a, v, mode)


@expand(np.convolve)
def _convolve_arrays(a: Any, v: Any, mode: str = "full") -> Any:
    return _convolve(np.atleast_1d(as_operand(a)), np.atleast_1d(as_operand(v)), mode)


@expand(np.correlate)
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_operand(a), np.conjugate(as_operand(v))
    return (
        np.convolve(a, v[::-1], mode) if len(a) >= len(v) else np.convolve(v, a[::-1], mode)[::-1]
    )


@expand(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = map(as_operand, (x, xp, fp))
    if len(xp) < 2 or xp.shape != fp.shape:
        refuse("interp has a derivative rule for two or more points, and as many values")
    xp, fp = (y if y.dtype.kind in "fc" else y.astype(float) for y in (xp, fp))
    low = np.clip(np.searchsorted(xp, x, "right") - 1, 0, len(xp) - 2)
    inside = fp[low] + (x - xp[low]) * (fp[low + 1] - fp[low]) / (xp[low + 1] - xp[low])
    inside = np.where(x < xp[0], fp[0] if left is None else left, inside)
    return np.where(x > xp[-1], fp[-1] if right is None else right, inside)[()]
