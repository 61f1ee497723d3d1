"""Cotangents of large slices, as in a stencil, added up in one pass.

Adding each into its place would take a pass over memory apiece. Padded with zeros, they are instead
shifted views of the whole shape, whose sum the engine fuses.
"""

from collections.abc import Iterator
from typing import Any

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.graph import queue
from distarray.layout.boxes import Box, Shape, slices, volume, whole
from distarray.layout.grid import GridLayout
from distarray.layout.plans.growth import grown_layout

_THIN = 64
"""A margin costs next to nothing if the axis is this many times as long."""


def large_box(key: Any, home: Any) -> Box | None:
    """The box that `key` selects, if it is most of a large sharded array and `key` is slices."""
    layout = home.layout
    if not isinstance(layout, GridLayout) or layout.replicated or layout.largest < queue.large:
        return None
    items = list(key) if isinstance(key, tuple) else [key]
    if not all([item is Ellipsis or type(item) is slice for item in items]):
        return None
    at = items.index(Ellipsis) if Ellipsis in items else len(items)
    items[at : at + 1] = [slice(None)] * (home.ndim - len(items) + (at < len(items)))
    ranges = [range(n)[item] for n, item in zip(home.shape, items)]
    box = tuple([(each.start, each.start + len(each)) for each in ranges])
    return box if {each.step for each in ranges} == {1} and 2 * volume(box) > layout.size else None


def frame(box: Box, shape: Shape) -> Iterator[tuple[slice, ...]]:
    """The indices of strips that cover what `box` leaves of an array."""
    for axis, (start, stop) in enumerate(box):
        for cut in (0, start), (stop, shape[axis]):
            if cut[0] < cut[1]:
                yield slices((*box[:axis], cut, *whole(shape[axis + 1 :])))


def scaled(factor: float, x: Any) -> Any:
    """``factor * x``, or `x` itself if that is the same."""
    return x if factor == 1 else -x if factor == -1 else factor * x


def plus(total: Any, factor: float, x: Any) -> Any:
    """``total + factor * x``, where None is a total of nothing."""
    if total is None:
        return scaled(factor, x)
    return total - x if factor == -1 else total + scaled(factor, x)


class Padding:
    """Pads terms with zeros. It keeps the last, as a stencil sends one term to several slices."""

    def __init__(self) -> None:
        self._term: Any = None
        self._padded: Any = None
        self._before: Shape = ()

    def spread(self, term: DistArray, box: Box, home: Any) -> Any:
        """An array of the shape of `home` that is `term` in `box`, and zero elsewhere."""
        if term is not self._term or (window := self._window(box, home.shape)) is None:
            self._pad(term, box, home)
            window = self._window(box, home.shape)
        return self._padded[window]

    def _window(self, box: Box, shape: Shape) -> tuple[slice, ...] | None:
        seen = [(b - start, b - start + n) for b, (start, _), n in zip(self._before, box, shape)]
        fits = all([a >= 0 and b <= n for (a, b), n in zip(seen, self._padded.shape)])
        return slices(tuple(seen)) if fits else None

    def _pad(self, term: DistArray, box: Box, home: Any) -> None:
        widest = max([m - n for m, n in zip(home.shape, term.shape)])
        margins = []
        for (start, stop), n in zip(box, home.shape):
            # Room for the term to lie anywhere along this axis, and in other arrays that are alike.
            room = widest if widest * _THIN <= n else n - (stop - start)
            margins.append((room, room) if 4 * room <= n else (start, n - stop))
        before = tuple([margin for margin, _ in margins])
        shape = tuple([n + sum(both) for n, both in zip(term.shape, margins)])
        self._term = self._padded = None
        padded = empty(home.mesh, grown_layout(term._layout, shape, before), home.dtype)
        inner = tuple([(b, b + n) for b, n in zip(before, term.shape)])
        for strip in frame(inner, shape):
            padded[strip] = 0
        padded[slices(inner)] = term
        self._term, self._padded, self._before = term, padded, before
