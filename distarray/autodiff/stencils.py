"""Cotangents of large slices, as in a stencil, added up in one pass.

Adding each into its place would take a pass over memory apiece. Padded with zeros, they are instead
shifted views of the whole shape, whose sum the engine fuses.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import ref

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.graph import queue
from distarray.layout.boxes import Box, Shape, slices, volume, whole
from distarray.layout.grid import GridLayout
from distarray.layout.plans.growth import grown_layout


class Patch(NamedTuple):
    """A term that is `factor` times `array` in `box`, and zero elsewhere."""

    box: Box
    factor: float
    array: DistArray
    source: ref[DistArray] | None = None
    """If `array` has been padded, the one that it was made from."""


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


def _padded(x: DistArray, home: Any) -> DistArray:
    """`x` with such margins of zeros that a view of it has `x` at any place in `home`."""
    margins = tuple([n - m for n, m in zip(home.shape, x.shape)])
    shape = tuple([n + margin for n, margin in zip(home.shape, margins)])
    inner = tuple(zip(margins, home.shape))

    def clear_margins(block: Any, box: Box) -> None:
        for axis, ((start, stop), (first, _)) in enumerate(zip(inner, box)):
            for cut in slice(max(start - first, 0)), slice(max(stop - first, 0), None):
                block[(slice(None),) * axis + (cut,)] = 0

    padded = generate(home.mesh, grown_layout(x._layout, shape, margins), home.dtype, clear_margins)
    padded[slices(inner)] = x
    return padded


def append_patch(patches: list[Patch], patch: Patch, home: Any) -> None:
    """Pad an array once it comes for a second box. If it is deferred, it is stored only padded."""
    last, x = patches[-1] if patches else None, patch.array
    if last and last.array is x and last.box != patch.box:
        last = patches[-1] = last._replace(array=_padded(x, home), source=ref(x))
    if last and last.source and last.source() is x:
        patch = patch._replace(array=last.array, source=last.source)
    patches.append(patch)


def add_patches(total: Any, patches: list[Patch], home: Any) -> Any:
    """`total` plus the `patches` of an array that lies at `home`, as a new array."""
    bare = {id(patch.array): patch.array for patch in patches if not patch.source}
    padded, views = {key: _padded(x, home) for key, x in bare.items()}, []
    for box, factor, x, _ in patches:
        seen = [(n - stop, 2 * n - stop) for (_, stop), n in zip(box, home.shape)]
        views.append((factor, padded.get(id(x), x)[slices(tuple(seen))]))
    for factor, view in views:
        total = plus(total, factor, view)
    return total
