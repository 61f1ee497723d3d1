"""Padding. The array stays where it is, if margins are thin, and only their sources move.

Axes are padded one after another, so corners come from earlier margins. Every mode is written for
the leading margin of the first axis; transposed and flipped views bring each margin there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.operands import proxy
from distarray.arrays.registry import routine
from distarray.layout.plans.growth import grown_layout
from distarray.layout.strides import fortran_strides
from distarray.primitives.movement.redistribution import assign
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import moveaxis

_STATISTICS: dict[str, Callable[..., Any]] = {
    "maximum": np.max,
    "minimum": np.min,
    "mean": np.mean,
    "median": np.median,
}
_SETTINGS = {"constant": ("constant_values", 0), "linear_ramp": ("end_values", 0)} | dict.fromkeys(
    _STATISTICS, ("stat_length", None)
)
"""For modes that have one, the keyword that may differ between margins, and its default."""


def _per_margin(value: Any, ndim: int) -> Any:
    """`value` for the (before, after) margins of each axis."""
    return np.broadcast_to(np.asarray(value), (ndim, 2))


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        listed = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            listed[axis] = width
        pad_width = listed
    widths = _per_margin(pad_width, ndim)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if (widths < 0).any():
        raise ValueError("`pad_width` cannot contain negative values")
    return list(widths.tolist())


@routine(np.pad)
def pad(array: DistArray, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> DistArray:
    widths = _widths(pad_width, array.ndim)
    if callable(mode):
        return _padded_by(mode, pad(array, pad_width), widths, kwargs)
    kwargs = {k: np.asarray(v) if isinstance(v, DistArray) else v for k, v in kwargs.items()}
    np.pad(proxy(array, small=True), np.minimum(widths, 1) if widths else 0, mode, **kwargs)
    keyword, default = _SETTINGS.get(mode, ("reflect_type", "even"))
    settings = _per_margin(kwargs.get(keyword, default), array.ndim)

    shape = tuple([n + sum(pair) for n, pair in zip(array.shape, widths)])
    layout = grown_layout(array._layout, shape, tuple([before for before, _ in widths]))
    result = empty(array._mesh, layout, array.dtype)
    known = [range(before, before + n) for n, (before, _) in zip(array.shape, widths)]
    assign(views.select(result, tuple(known)), array)
    for axis, n in enumerate(array.shape if mode != "empty" else ()):
        known[axis] = range(shape[axis])
        lines = moveaxis(views.select(result, tuple(known)), axis, 0)
        for side, width, setting in zip((1, -1), widths[axis], settings[axis]):
            if width and lines.size:
                _fill_margin(lines[::side][: width + n], width, mode, setting, side)
    if array.flags.f_contiguous and not array.flags.c_contiguous and not layout.replicated:
        result._strides = fortran_strides(shape)
    return result


def _fill_margin(x: DistArray, width: int, mode: str, setting: Any, side: int) -> None:
    """Fill ``x[:width]`` from the rest. `side` is -1 if `x` is the array flipped."""
    margin, body = x[:width], x[width:]
    if mode == "constant":
        margin[...] = setting
    elif mode == "linear_ramp":
        margin[...] = np.linspace(setting, body[0, ...], width, endpoint=False, dtype=x.dtype)
    elif mode in _STATISTICS:
        sample = body if setting is None else body[: round(setting)]
        value = _STATISTICS[mode](sample[::side], axis=0, keepdims=True)
        margin[...] = np.round(value) if x.dtype.kind in "iu" else value
    elif mode == "edge" or len(body) == 1:
        margin[...] = views.broadcast(body[:1], margin.shape)
    else:
        _continue_periodically(x, width, mode, odd=setting == "odd")


def _continue_periodically(x: DistArray, start: int, mode: str, *, odd: bool) -> None:
    """Fill `x` before `start` by wrapping or mirroring, all known periods at a step."""
    skip = int(mode == "reflect")
    period = len(x) - start - skip
    while start:
        reach = (len(x) - start - skip) // period * period
        count = min(start, reach)
        if mode == "wrap":
            values = x[start + reach - count : start + reach]
        else:
            values = x[start + skip : start + skip + count][::-1]
        if odd:
            values = 2 * views.broadcast(x[start : start + 1], values.shape) - values
        x[start - count : start] = values
        start -= count


def _padded_by(
    function: Callable[..., Any], x: DistArray, widths: list[list[int]], kwargs: dict[str, Any]
) -> DistArray:
    """`x` after `function` has filled in the margins of each of its lines."""

    def filled(line: Any, axis: int) -> Any:
        line = line.copy()
        function(line, tuple(widths[axis]), axis, kwargs)
        return line

    padded: Any = x
    for axis in range(x.ndim if x.size else 0):
        padded = np.apply_along_axis(filled, axis, padded, axis)
    x[...] = padded
    return x
