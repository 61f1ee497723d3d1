"""What reshaping in C order does to a layout."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from distarray.layout.boxed import Layout, held_boxes, simplest_layout
from distarray.layout.boxes import Box, Interval, Shape, runs, volume, whole
from distarray.layout.grid import PLAN_CACHE_SIZE, GridLayout, Split, coordinates, unsplit


@lru_cache(PLAN_CACHE_SIZE)
def reshaped_layout(layout: Layout, shape: Shape) -> Layout | None:
    """The layout that results if every rank reshapes its own blocks; None if data has to move.

    A sharded axis carries over to the new axis that has as many elements before it, provided that
    its cuts fall between whole rows of that axis. `layout` must have elements.
    """
    if not isinstance(layout, GridLayout):
        boxes = {box: _reshaped_box(box, layout.shape, shape) for box in layout.holders}
        made = {box: new for box, new in boxes.items() if new is not None}
        if len(made) < len(boxes):
            return None
        held = [[made[box] for box in own] for own in layout.held]
        return simplest_layout(layout.mesh_shape, shape, held)
    splits, owners = [unsplit(n) for n in shape], list(layout.owners)
    for axis in layout.sharded_axes:
        dims, cuts = layout.splits[axis]
        heirs = [
            pair for pair in _heirs(layout.shape, axis, cuts, shape) if not splits[pair[0]].dims
        ]
        if heirs:
            new, scaled = heirs[0]
            splits[new] = Split(dims, scaled)
        elif layout.shape[axis] == 1:
            holder = cuts.index((0, 1))
            owners += zip(dims, coordinates(tuple([layout.mesh_shape[d] for d in dims]))[holder])
        else:
            return None
    return layout.replace(shape=shape, splits=splits, owners=owners)


def _heirs(
    old: Shape, axis: int, cuts: Sequence[Interval], shape: Shape
) -> list[tuple[int, tuple[Interval, ...]]]:
    """The axes of `shape` that `cuts` of `axis` can carry over to, and what they become there."""
    before, length = prod(old[:axis]), old[axis]
    return [
        (new, tuple([(start * n // length, stop * n // length) for start, stop in cuts]))
        for new, n in enumerate(shape)
        if prod(shape[:new]) == before
        and (n > 1) == (length > 1)
        and all(edge * n % length == 0 for cut in cuts for edge in cut)
    ]


def _reshaped_box(box: Box, old: Shape, shape: Shape) -> Box | None:
    if not volume(box):
        return None
    cuts = list(whole(shape))
    for axis, cut in enumerate(box):
        if cut != (0, old[axis]):
            heirs = _heirs(old, axis, [cut], shape)
            if not heirs:
                return None
            new, (cuts[new],) = heirs[0]
    return tuple(cuts)


@lru_cache(PLAN_CACHE_SIZE)
def flat_layout(layout: GridLayout) -> Layout:
    """The layout of the flattened array, with a box for each contiguous run of each block."""
    held = []
    for boxes in held_boxes(layout):
        length, starts = runs(boxes[0], layout.shape) if boxes else (0, [])
        held.append([((start, start + length),) for start in starts])
    return simplest_layout(layout.mesh_shape, (layout.size,), held)


def run_count(layout: GridLayout) -> int:
    """A bound on the number of contiguous runs, in C order, in any rank's block."""
    return prod(layout.shape[: max(layout.sharded_axes, default=0)])
