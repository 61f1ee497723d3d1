"""Padding. The array stays where it is, if margins are thin, and only their sources move.

Axes are padded one after another, so corners come from earlier margins. Every mode is written for
a leading margin; that at the far end of an axis has its indices reversed.
"""

from collections.abc import Callable, Iterator
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.operands import proxy
from distarray.arrays.registry import routine
from distarray.backends.programs import NUMBERS
from distarray.layout.box_layout import Layout
from distarray.layout.caches import cached
from distarray.layout.plans.growth import grown_layout
from distarray.layout.plans.views import Selection, plan_selection
from distarray.layout.strides import fortran_strides
from distarray.primitives.movement.parts import assign_parts
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import moveaxis

Widths = tuple[tuple[int, ...], ...]

_COPYING = ("edge", "wrap", "reflect", "symmetric")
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


class _Margin(NamedTuple):
    """What is added at one `end` of an axis: 0 for the start, and 1 for the other."""

    axis: int
    end: int
    width: int
    lines: tuple[range, ...]
    """Selects the margin and then the body, across all that has been filled so far."""

    def at(self, part: slice) -> Selection:
        """Selects `part` of each line."""
        return (*self.lines[: self.axis], self.lines[self.axis][part], *self.lines[self.axis + 1 :])


def _per_margin(value: Any, ndim: int) -> Any:
    """`value` for the (before, after) margins of each axis."""
    pairs = np.empty((ndim, 2), np.asarray(value).dtype)
    pairs[...] = value
    return pairs


def _widths(pad_width: Any, ndim: int) -> Widths:
    if isinstance(pad_width, dict):
        listed = np.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            listed[axis] = width
        pad_width = listed
    widths = np.asarray(pad_width)
    if widths.dtype.kind != "i":
        raise TypeError("`pad_width` must be of integral type.")
    if widths.ndim > 2 or min(widths.flat, default=0) < 0:
        raise ValueError("`pad_width` cannot contain negative values, or have over two axes")
    return tuple(map(tuple, _per_margin(widths, ndim).tolist()))


@cached
def _plan(layout: Layout, widths: Widths) -> tuple[Layout, Selection, list[_Margin]]:
    """The result's layout, the place of the array in it, and the margins that have elements."""
    shape = tuple([n + sum(pair) for n, pair in zip(layout.shape, widths)])
    body = tuple([range(before, before + n) for n, (before, _) in zip(layout.shape, widths)])
    margins = []
    for axis, n in enumerate(layout.shape):
        for end, width in enumerate(widths[axis]):
            line = range(shape[axis])[:: -1 if end else 1][: width + n]
            lines = (*map(range, shape[:axis]), line, *body[axis + 1 :])
            margins += [_Margin(axis, end, width, lines)] if width and all(lines) else []
    return grown_layout(layout, shape, tuple([before for before, _ in widths])), body, margins


@routine(np.pad)
def pad(array: DistArray, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> DistArray:
    widths = _widths(pad_width, array.ndim)
    if callable(mode):
        return _padded_by(mode, pad(array, pad_width), widths, kwargs)
    layout, body, margins = _plan(array._layout, widths)
    if not (margins and array.size and _is_plainly_valid(mode, **kwargs)):
        kwargs = {k: np.asarray(v) if isinstance(v, DistArray) else v for k, v in kwargs.items()}
        np.pad(proxy(array, small=True), np.minimum(widths, 1) if widths else 0, mode, **kwargs)
    result = empty(array._mesh, layout, array.dtype)
    assign_parts(result, [(body, array, None)])
    if mode in _COPYING and kwargs.get("reflect_type") != "odd":
        for copies in _rounds(array._layout, widths, mode):
            assign_parts(result, [(place, result, source) for place, source in copies])
    elif mode != "empty":
        settings = _per_margin(kwargs.get(*_SETTINGS.get(mode, ("reflect_type",))), array.ndim)
        for margin in margins:
            _fill_margin(result, margin, mode, settings[margin.axis, margin.end])
    if array._strides and array.flags.f_contiguous and not layout.replicated:
        result._strides = fortran_strides(layout.shape)
    return result


def _is_plainly_valid(mode: Any, **kwargs: Any) -> bool:
    """Whether NumPy need not be asked. A constant that does not fit is refused when it is cast."""
    if mode == "constant":
        return type(kwargs.pop("constant_values", 0)) in NUMBERS and not kwargs
    return mode in _COPYING and not kwargs


@cached
def _rounds(layout: Layout, widths: Widths, mode: str) -> list[list[tuple[Selection, Selection]]]:
    """The place and source of each copy. Those of one round, at an axis's two ends, go together."""
    rounds = []
    for _, margins in groupby(_plan(layout, widths)[2], lambda margin: margin.axis):
        ends = [[(m.at(to), m.at(source)) for to, source in _copies(m, mode)] for m in margins]
        rounds += [list(filter(None, copies)) for copies in zip_longest(*ends)]
    return rounds


def _copies(margin: _Margin, mode: str) -> Iterator[tuple[slice, slice]]:
    """The place and source of each step that wraps or mirrors all known periods of a line."""
    start, length, skip = margin.width, len(margin.lines[margin.axis]), int(mode == "reflect")
    if mode == "edge" or length - start == 1:
        yield slice(start), slice(start, start + 1)
        return
    period = length - start - skip
    while start:
        reach = (length - start - skip) // period * period
        count = min(start, reach)
        if mode == "wrap":
            yield slice(start - count, start), slice(start + reach - count, start + reach)
        else:
            yield slice(start - count, start), slice(start + skip + count - 1, start + skip - 1, -1)
        start -= count


def _fill_margin(result: DistArray, margin: _Margin, mode: str, setting: Any) -> None:
    """Fill `margin` with values that are no mere copies."""
    width = margin.width
    if mode == "constant":
        cell = np.empty((), result.dtype)
        cell[...] = setting  # So that all ranks raise if it does not fit.
        place = plan_selection(result._layout, margin.at(slice(width)), result._mesh._rank)
        for _, index in place.parts:
            result._block[index] = cell[()]
        return
    x = moveaxis(views.select(result, margin.lines), margin.axis, 0)
    if mode == "linear_ramp":
        x[:width] = np.linspace(setting, x[width, ...], width, endpoint=False, dtype=x.dtype)
    elif mode in _STATISTICS:
        sample = x[width:] if setting is None else x[width:][: round(setting)]
        value = _STATISTICS[mode](sample[:: -1 if margin.end else 1], axis=0, keepdims=True)
        x[:width] = np.round(value) if x.dtype.kind in "iu" else value
    elif len(x) == width + 1:
        x[:width] = views.broadcast(x[width:], x[:width].shape)
    else:
        for part, source in _copies(margin, mode):
            values = x[source]
            x[part] = 2 * views.broadcast(x[part.stop : part.stop + 1], values.shape) - values


def _padded_by(
    function: Callable[..., Any], x: DistArray, widths: Widths, kwargs: dict[str, Any]
) -> DistArray:
    """`x` after `function` has filled in the margins of each of its lines."""

    def filled(line: Any, axis: int) -> Any:
        line = line.copy()
        function(line, widths[axis], axis, kwargs)
        return line

    padded: Any = x
    for axis in range(x.ndim if x.size else 0):
        padded = np.apply_along_axis(filled, axis, padded, axis)
    x[...] = padded
    return x
