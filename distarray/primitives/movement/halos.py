"""Halos: each block with a border of its neighbours' elements, corners included."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import Block
from distarray.graph.sharded import Sharded, grid_of
from distarray.layout.boxes import Interval
from distarray.layout.grid import Split, sized_split
from distarray.primitives.movement.exchange import fetch

EXTENSIONS: dict[str, Callable[[Any, int], Any]] = {
    "edge": lambda index, n: np.clip(index, 0, n - 1),
    "reflect": lambda index, n: n - 1 - abs(index % max(2 * n - 2, 1) - (n - 1)),
    "symmetric": lambda index, n: np.minimum(index % (2 * n), 2 * n - 1 - index % (2 * n)),
    "wrap": lambda index, n: index % n,
}
"""Which element of an axis of length n stands at an index beyond its ends, as in ``np.pad``."""


class Border(NamedTuple):
    """The halo along one axis."""

    before: int
    after: int
    boundary: Any
    """One of `EXTENSIONS`, or else the value beyond the array's ends."""


def with_halo(x: Sharded, borders: Sequence[Border]) -> Block | None:
    """A padded copy of this rank's block of a non-partial grid; None if that block is empty.

    Axes are filled in turn, each with the halos of the earlier ones, which brings the corners.
    """
    layout, backend, block = grid_of(x), x._mesh._backend, x._block
    index = [slice(b.before, b.before + n) for b, n in zip(borders, block.shape)]
    padded = None
    if block.size:
        shape = tuple([n + b.before + b.after for b, n in zip(borders, block.shape)])
        padded = backend.empty(shape, x.dtype)
        padded[(*index, ...)] = block
    for axis, border in enumerate(borders):
        # So far the padded blocks, laid end to end, are an array in their own right.
        so_far = (
            padded[tuple(index)]
            if padded is not None
            else backend.empty(layout.local_shape(x._mesh._rank), x.dtype)
        )
        index[axis] = slice(None)
        target = None if padded is None else padded[tuple(index)]
        _fill_axis(x._make(x._mesh, layout, so_far), axis, border, target)
        dims, cuts = layout.splits[axis]
        sizes = [b - a and b - a + border.before + border.after for a, b in cuts]
        layout = layout.with_axis(axis, sum(sizes), sized_split(sizes, dims))
    return padded


def _strips(cut: Interval, length: int, border: Border) -> list[range]:
    """The halo of `cut`: beyond the array's start, before and after the cut, beyond the end."""
    start, stop = cut
    low, high = (start - border.before, stop + border.after) if start < stop else cut
    return [
        range(low, 0),
        range(max(low, 0), start),
        range(stop, min(high, length)),
        range(length, high),
    ]


def _fill_axis(x: Sharded, axis: int, border: Border, target: Block | None) -> None:
    layout, length = grid_of(x), x.shape[axis]
    dims, cuts = layout.splits[axis]
    extension = EXTENSIONS.get(border.boundary) if isinstance(border.boundary, str) else None
    box, lead = layout.box(x._mesh._rank), (slice(None),) * axis
    for kind, strips in enumerate(zip(*[_strips(cut, length, border) for cut in cuts])):
        outside = kind in (0, 3)
        own = strips[cuts.index(box[axis])] if box is not None and target is not None else range(0)
        offset = border.before - box[axis][0] if box else 0
        place = (*lead, slice(own.start + offset, own.stop + offset))
        if outside and extension is None:
            if own and target is not None:
                target[place] = border.boundary
            continue

        def sources(strip: range) -> Any:
            return (extension or EXTENSIONS["edge"])(np.arange(strip.start, strip.stop), length)

        hulls = [
            (int(sources(s).min()), int(sources(s).max()) + 1) if s else (0, 0) for s in strips
        ]
        fetched = fetch(x, layout.with_axis(axis, length, Split(dims, tuple(hulls))))
        if own and target is not None:
            picks = x._mesh._backend.adopt(sources(own) - sources(own).min())
            target[place] = fetched[0][(*lead, picks)]
