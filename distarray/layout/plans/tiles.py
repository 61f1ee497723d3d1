"""Cut a block into tiles that fit a cache."""

from typing import NamedTuple

from distarray.layout.boxes import Box, Shape, extents, slices, tiles, whole
from distarray.layout.caches import cached, charge


class Tile(NamedTuple):
    """A part of a block."""

    box: Box
    key: tuple[slice, ...]
    shape: Shape


@cached
def plan_tiles(shape: Shape, order: tuple[int, ...], limit: int) -> list[Tile]:
    """Tiles of at most `limit` elements, of a block whose axes vary in `order`."""
    back = sorted(range(len(order)), key=order.__getitem__)
    turned = tiles(whole([shape[axis] for axis in order]), limit)
    boxes = [tuple([box[k] for k in back]) for box in turned]
    charge(512 * len(boxes))
    return [Tile(box, slices(box), extents(box)) for box in boxes]
