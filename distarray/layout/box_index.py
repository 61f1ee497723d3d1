"""A search tree over boxes, which keeps checks and plans for many boxes from being quadratic."""

from collections.abc import Iterator, Sequence

from distarray.layout.boxes import Box, intersect, volume

_LEAF_SIZE = 4


class BoxIndex:
    """Finds which of some boxes meet a given one."""

    def __init__(self, boxes: Sequence[Box]) -> None:
        self._boxes = [box for box in boxes if volume(box)]
        self._halves: list[BoxIndex] = []
        per_axis = list(zip(*self._boxes))
        self._hull = tuple([(min(cuts)[0], max([stop for _, stop in cuts])) for cuts in per_axis])
        if len(self._boxes) > _LEAF_SIZE and per_axis:
            axis = max(range(len(per_axis)), key=lambda a: len(set(per_axis[a])))
            ordered = sorted(self._boxes, key=lambda box: box[axis])
            middle = len(ordered) // 2
            self._halves = [BoxIndex(ordered[:middle]), BoxIndex(ordered[middle:])]
            self._boxes = []

    def meeting(self, box: Box) -> Iterator[tuple[Box, Box]]:
        """Each box that shares elements with `box`, and the part that they share."""
        nodes = [self]
        while nodes:
            node = nodes.pop()
            if intersect(node._hull, box) is None:
                continue
            nodes += node._halves
            for candidate in node._boxes:
                common = intersect(candidate, box)
                if common is not None:
                    yield candidate, common
