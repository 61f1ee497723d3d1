"""What reshaping in C order does to a layout."""

from math import prod

from distarray.layout.box_layout import Layout, held_boxes, simplest_layout
from distarray.layout.boxes import Box, Shape, runs, volume, whole
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, Split, coordinate_along, unsplit


@cached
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
        before, length = prod(layout.shape[:axis]), layout.shape[axis]
        candidates = [
            new
            for new, n in enumerate(shape)
            if prod(shape[:new]) == before
            and (n > 1) == (length > 1)
            and not splits[new].dims
            and cuts.scaled(n, length).scaled(length, n) == cuts
        ]
        if candidates:
            splits[candidates[0]] = Split(dims, cuts.scaled(shape[candidates[0]], length))
        elif length == 1:
            owners += coordinate_along(layout.mesh_shape, dims, cuts.holding(0))
        else:
            return None
    return layout.replace(shape=shape, splits=splits, owners=owners)


def _reshaped_box(box: Box, old: Shape, shape: Shape) -> Box | None:
    """The box of `shape` that has the same elements as `box`, if there is one."""
    if not volume(box):
        return None
    cuts = list(whole(shape))
    for axis, ((start, stop), length) in enumerate(zip(box, old)):
        before = prod(old[:axis])
        new = next((k for k in range(len(shape)) if prod(shape[:k]) == before), len(shape))
        # In units of 1 / length of a row of the new axis. A cut within one row cuts the next axis.
        while (start, stop) != (0, length):
            if new == len(shape):
                return None
            start, stop = start * shape[new], stop * shape[new]
            first, last = cuts[new] = start // length, -(-stop // length)
            if start % length == stop % length == 0:
                break
            if last - first > 1:
                return None
            start, stop, new = start - first * length, stop - first * length, new + 1
    return tuple(cuts)


@cached
def flat_layout(layout: GridLayout) -> Layout:
    """The layout of the flattened array, with a box for each contiguous run of each block."""
    if (flat := reshaped_layout(layout, (layout.size,))) is not None:
        return flat
    held = []
    for boxes in held_boxes(layout):
        length, starts = runs(boxes[0], layout.shape) if boxes else (0, [])
        held.append([((start, start + length),) for start in starts])
    return simplest_layout(layout.mesh_shape, (layout.size,), held)


def run_count(layout: GridLayout) -> int:
    """A bound on the number of contiguous runs, in C order, in any rank's block."""
    return prod(layout.shape[: max(layout.sharded_axes, default=0)])
