"""What indexing, transposing and broadcasting do to a layout."""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

from distarray.layout.box_layout import Layout, box_layout, simplest_layout
from distarray.layout.boxes import Box, Interval, Shape, volume
from distarray.layout.caches import cached
from distarray.layout.cuts import Cuts
from distarray.layout.grid import GridLayout, Split, coordinate_along, grid_layout, unsplit
from distarray.layout.plans.alignment import broadcast_labels

Selection = tuple[int | range | None, ...]
"""A checked basic index: per axis an index or a range of them, and None for each new axis."""


class ViewPlan(NamedTuple):
    """A view's layout, and for each of its boxes on this rank (source block, index into it)."""

    layout: Layout
    parts: tuple[tuple[int, Any], ...]


@cached
def plan_selection(layout: Layout, selection: Selection, rank: int) -> ViewPlan:
    """Plan ``x[selection]``."""
    if isinstance(layout, GridLayout):
        view, boxes = selected_layout(layout, selection), layout.boxes(rank)
        if not (boxes and view.boxes(rank)):
            return ViewPlan(view, ())
        return ViewPlan(view, ((0, _local_index(boxes[0], selection)),))
    shape = tuple([1 if s is None else len(s) for s in selection if not isinstance(s, int)])
    selected = [[_select_box(box, selection) for box in boxes] for boxes in layout.held]
    held = [[box for box in boxes if box is not None] for boxes in selected]
    parts = [
        (k, _local_index(box, selection))
        for k, box in enumerate(layout.held[rank])
        if selected[rank][k] is not None
    ]
    return ViewPlan(simplest_layout(layout.mesh_shape, shape, held), tuple(parts))


def _positions(indices: range, least: Any, most: Any, start: Any, stop: Any) -> tuple[Any, Any]:
    """Which positions of `indices` fall from `start` up to `stop`; a formula for `Cuts.mapped`."""
    count, origin = len(indices), indices.start
    step = indices.step if count > 1 else 1
    if step > 0:
        first, last = -((origin - start) // step), -((origin - stop) // step)
    else:
        first, last = (origin - stop) // -step + 1, (origin - start) // -step + 1
    return least(most(first, 0), count), least(most(last, 0), count)


def selected_layout(layout: GridLayout, selection: Selection) -> GridLayout:
    """The layout of ``x[selection]``."""
    shape, splits, owners = [], [], list(layout.owners)
    remaining = zip(layout.splits, layout.shape)
    for item in selection:
        split, length = (unsplit(1), 1) if item is None else next(remaining)
        dims, cuts = split
        if isinstance(item, int):
            owners += coordinate_along(layout.mesh_shape, dims, cuts.holding(item)) if dims else ()
            continue
        if item is not None and item != range(length):
            length = len(item)
            formula = partial(_positions, item)
            split = Split(dims, Cuts(*cuts.mapped(formula))) if dims else unsplit(length)
        shape.append(length)
        splits.append(split)
    return grid_layout(layout.mesh_shape, tuple(shape), splits, owners, layout.partial)


def _select_box(box: Box, selection: Selection) -> Box | None:
    selected, cuts = [], iter(box)
    for item in selection:
        if item is None:
            selected.append((0, 1))
        elif isinstance(item, range):
            selected.append(_positions(item, min, max, *next(cuts)))
        elif item not in range(*next(cuts)):
            return None
    return tuple(selected) if volume(tuple(selected)) else None


def _local_index(box: Box, selection: Selection) -> tuple[Any, ...]:
    cuts = iter(box)
    return (*[None if item is None else local_index(next(cuts), item) for item in selection], ...)


def local_index(cut: Interval, item: int | range) -> int | slice:
    """What an index along one axis becomes in the block that holds `cut`."""
    if isinstance(item, int):
        return item - cut[0]
    if item.step == 1:
        first, last = max(item.start, cut[0]), min(item.stop, cut[1])
        return slice(first - cut[0], last - cut[0], 1) if first < last else slice(0, 0)
    if mine := item[slice(*_positions(item, min, max, *cut))]:
        stop = mine[-1] - cut[0] + (1 if mine.step > 0 else -1)
        return slice(mine[0] - cut[0], stop if stop >= 0 else None, mine.step)
    return slice(0, 0)


def rearranged_layout(layout: Layout, sources: Sequence[int | None], shape: Shape) -> Layout:
    """The layout of `shape` whose axes are cut as the axes `sources` are. None is not cut."""
    axes = list(zip(sources, shape))
    if isinstance(layout, GridLayout):
        splits = [unsplit(n) if k is None else layout.splits[k] for k, n in axes]
        return grid_layout(layout.mesh_shape, shape, splits, layout.owners, layout.partial)

    def rearranged(box: Box) -> Box:
        return tuple([(0, n) if k is None else box[k] for k, n in axes])

    return box_layout(layout.mesh_shape, shape, [map(rearranged, own) for own in layout.held])


@cached
def permuted_layout(layout: Layout, order: tuple[int, ...]) -> Layout:
    """The layout of ``x.transpose(order)``."""
    return rearranged_layout(layout, order, tuple([layout.shape[axis] for axis in order]))


@cached
def stacked_layout(layout: Layout, count: int) -> Layout:
    """`layout` with a new first axis of length `count`, which is not cut."""
    return rearranged_layout(layout, [None, *range(len(layout.shape))], (count, *layout.shape))


def rescaled_layout(layout: Layout, shape: Shape) -> Layout:
    """The layout once axes are stretched to `shape`, each cut in proportion.

    Stretching an axis of length 1 is broadcasting: whoever held the element holds all its copies.
    """

    def scale(cut: Interval, axis: int) -> Interval:
        old, new = layout.shape[axis], shape[axis]
        return (cut[0] * new // old, cut[1] * new // old) if old else cut

    if isinstance(layout, GridLayout):
        splits = [
            Split(split.dims, split.cuts.scaled(new, old)) if 0 < old != new else split
            for split, old, new in zip(layout.splits, layout.shape, shape)
        ]
        return layout.replace(shape=shape, splits=splits)
    axes = range(len(shape))
    held = [[tuple(map(scale, box, axes)) for box in boxes] for boxes in layout.held]
    return box_layout(layout.mesh_shape, shape, held)


@cached
def projected_layout(layout: Layout, shape: Shape) -> Layout:
    """The boxes wanted of an operand of `shape` that broadcasts to an array with `layout`."""
    if shape == layout.shape:
        return layout
    return rearranged_layout(layout, broadcast_labels(shape, layout.shape), shape)


@cached
def plan_diagonal(layout: Layout, offset: int, rank: int) -> ViewPlan:
    """Plan the diagonal of the last two axes. Each part's index is the block's own offset."""

    def cross(box: Box) -> Box:
        (top, bottom), (left, right) = box[-2:]
        start, stop = max(top, left - offset), min(bottom, right - offset)
        return (*box[:-2], (start + min(offset, 0), max(start, stop) + min(offset, 0)))

    *batch, rows, columns = layout.shape
    shape = (*batch, max(min(rows + min(offset, 0), columns - max(offset, 0)), 0))
    ranks: Sequence[int] = range(prod(layout.mesh_shape))
    held = [[cross(box) for box in layout.boxes(r) if volume(cross(box))] for r in ranks]
    parts = [
        (k, offset + box[-2][0] - box[-1][0])
        for k, box in enumerate(layout.boxes(rank))
        if volume(cross(box))
    ]
    return ViewPlan(simplest_layout(layout.mesh_shape, shape, held), tuple(parts))
