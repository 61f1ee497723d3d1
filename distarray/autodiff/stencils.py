"""Cotangents of large slices, as in a stencil, added up in one pass.

Adding each into its place would take a pass over memory apiece. Padded with zeros, they are instead
shifted views of the whole shape, whose sum the engine fuses.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.graph import queue
from distarray.layout.boxes import Box, Shape, slices, volume, whole
from distarray.layout.grid import GridLayout
from distarray.layout.plans.growth import grown_layout


class Patch(NamedTuple):
    """A term that is `factor` times `array` in `box`, and zero elsewhere."""

    box: Box
    factor: float
    array: DistArray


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


def add_patches(total: Any, patches: Sequence[Patch], home: Any) -> Any:
    """`total` plus the `patches` of an array that lies at `home`, as a new array."""
    groups: dict[int, list[Patch]] = {}
    for patch in patches:
        groups.setdefault(id(patch.array), []).append(patch)
    views = []
    for group in groups.values():
        x, boxes = group[0].array, [patch.box for patch in group]
        before = tuple([max([start for start, _ in cuts]) for cuts in zip(*boxes)])
        first = [min([start for start, _ in cuts]) for cuts in zip(*boxes)]
        shape = tuple([n + b - f for n, b, f in zip(home.shape, before, first)])
        padded = empty(home.mesh, grown_layout(x._layout, shape, before), home.dtype)
        inner = tuple([(b, b + n) for b, n in zip(before, x.shape)])
        for strip in frame(inner, shape):
            padded[strip] = 0
        padded[slices(inner)] = x
        for box, factor, _ in group:
            seen = [(b - start, b - start + n) for b, (start, _), n in zip(before, box, home.shape)]
            views.append((factor, padded[slices(tuple(seen))]))
    for factor, view in views:
        total = plus(total, factor, view)
    return total
