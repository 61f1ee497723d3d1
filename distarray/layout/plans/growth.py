"""Layouts for results that are longer than the array they are made from."""

from collections.abc import Sequence
from math import prod

from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.cuts import Cuts
from distarray.layout.grid import (
    Dims,
    GridLayout,
    Split,
    default_layout,
    even_split,
    replicated_layout,
)

_TOLERATED = 1.25
"""How far beyond its even share a block may grow before all cuts are drawn anew."""


@cached
def grown_layout(layout: Layout, shape: Shape, offsets: Shape) -> GridLayout:
    """A layout for `shape`, in which an array with `layout` lies at `offsets`.

    That array stays where it is, and the blocks at its ends take the margins, unless this would
    leave them much larger than the rest.
    """
    if not isinstance(layout, GridLayout):
        return default_layout(layout.mesh_shape, shape)
    splits = [
        split if old == new else _grown_split(split, new, offset, layout.mesh_shape)
        for split, old, new, offset in zip(layout.splits, layout.shape, shape, offsets)
    ]
    return layout.replace(shape=shape, splits=splits, partial=None)


def _grown_split(split: Split, length: int, offset: int, mesh_shape: Shape) -> Split:
    even, order = even_split(length, split.dims, mesh_shape), split.cuts.order
    if not len(order):
        return even
    starts, stops = split.cuts.starts + offset, split.cuts.stops + offset
    starts[order[0]], stops[order[-1]] = 0, length
    if (cuts := Cuts(starts, stops)).longest <= _TOLERATED * -(-length // len(cuts)):
        return Split(split.dims, cuts)
    return even if order[0] <= order[-1] else Split(split.dims, even.cuts[::-1])


def joined_layout(layouts: Sequence[Layout], shape: Shape, axis: int) -> GridLayout:
    """A layout for arrays laid end to end along `axis`, after that of the largest sharded one."""
    spread = [k for k, layout in enumerate(layouts) if not layout.reduced.replicated]
    if not spread:
        return replicated_layout(layouts[0].mesh_shape, shape)
    lead = max(spread, key=lambda k: layouts[k].size)
    offsets = [0] * len(shape)
    offsets[axis] = sum([layout.shape[axis] for layout in layouts[:lead]])
    joined = grown_layout(layouts[lead], shape, tuple(offsets))
    # Rows picked from all over an array must not pile up on the owner of one of them.
    at_home = sum([each.size for each in layouts if getattr(each, "owners", ()) == joined.owners])
    if joined.owners and _TOLERATED * at_home < joined.size:
        return spread_along(joined, axis, tuple([dim for dim, _ in joined.owners]))
    return joined


def spread_along(layout: GridLayout, axis: int, dims: Dims) -> GridLayout:
    """`layout` with `dims`, which shard nothing, cutting `axis`, or the longest if it is short."""
    if layout.shape[axis] < prod([layout.mesh_shape[dim] for dim in dims]):
        axis = layout.shape.index(max(layout.shape))
    length, cutting = layout.shape[axis], tuple(sorted(layout.splits[axis].dims + dims))
    freed = layout.replace(owners=[owner for owner in layout.owners if owner[0] not in dims])
    return freed.with_axis(axis, length, even_split(length, cutting, layout.mesh_shape))
