"""Boxes: half-open index ranges, one per axis."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, zip_longest
from math import prod
from typing import Any, overload

Shape = tuple[int, ...]
Interval = tuple[int, int]
Box = tuple[Interval, ...]


def whole(shape: Sequence[int]) -> Box:
    """The box that covers `shape`."""
    return tuple([(0, n) for n in shape])


def broadcast_shapes(*shapes: Sequence[int]) -> Shape:
    """As NumPy's, which stops at 32 axes where arrays may have 64."""
    lengths = [set(own) - {1} or {1} for own in zip_longest(*map(reversed, shapes), fillvalue=1)]
    if any([len(own) > 1 for own in lengths]):
        listed = " ".join(map(str, shapes))
        raise ValueError(f"shape mismatch: objects cannot be broadcast to a single shape: {listed}")
    return tuple([n for (n,) in reversed(lengths)])


def extents(box: Box) -> Shape:
    """The shape of a block that fills `box`."""
    return tuple([stop - start for start, stop in box])


def volume(box: Box | None) -> int:
    """The number of elements in `box`."""
    return 0 if box is None else prod([stop - start for start, stop in box])


def intersect(a: Box | None, b: Box | None) -> Box | None:
    """The elements in both boxes, or None if there are none."""
    if a is None or b is None:
        return None
    common = []
    for (a_start, a_stop), (b_start, b_stop) in zip(a, b):
        start = a_start if a_start > b_start else b_start
        stop = a_stop if a_stop < b_stop else b_stop
        if start >= stop:
            return None
        common.append((start, stop))
    return tuple(common)


@overload
def moved(box: Box, offset: Shape, sign: int = 1) -> Box: ...
@overload
def moved(box: Box | None, offset: Shape, sign: int = 1) -> Box | None: ...
def moved(box: Box | None, offset: Shape, sign: int = 1) -> Box | None:
    """`box`, moved by `sign` times `offset`. An empty offset leaves it where it is."""
    if not (box and offset):
        return box
    return tuple([(a + sign * k, b + sign * k) for (a, b), k in zip(box, offset)])


def slices(box: Box) -> tuple[slice, ...]:
    """The index that cuts `box` out of the global array."""
    return tuple([slice(start, stop) for start, stop in box])


def within(box: Box, outer: Box | None = None) -> tuple[Any, ...]:
    """The index that gives a view of `box` in the block that fills `outer` (default: all)."""
    # The ellipsis keeps a 0-d result a view.
    if outer is None:
        return (*slices(box), ...)
    return (*[slice(a - base, b - base) for (a, b), (base, _) in zip(box, outer)], ...)


def split_evenly(interval: Interval, parts: int) -> list[Interval]:
    """Cut `interval` as ``np.array_split`` does."""
    start, stop = interval
    size, extra = divmod(stop - start, parts)
    edges = [start + k * size + min(k, extra) for k in range(parts + 1)]
    return list(pairwise(edges))


def flat_range_boxes(shape: Shape, start: int, stop: int) -> Iterator[Box]:
    """The few boxes that make up elements [start, stop) of `shape` in C order, in order."""
    if start >= stop:
        return
    if not shape:
        yield ()
        return
    row = prod(shape[1:])
    while start < stop:
        index, offset = divmod(start, row)
        if offset == 0 and stop - start >= row:
            rows = (stop - start) // row
            yield ((index, index + rows), *whole(shape[1:]))
            start += rows * row
        else:
            count = min(row - offset, stop - start)
            for inner in flat_range_boxes(shape[1:], offset, offset + count):
                yield ((index, index + 1), *inner)
            start += count


def tiles(box: Box, limit: int) -> Iterator[Box]:
    """Cut `box`, in C order, into boxes of at most `limit` elements (and at least one)."""
    if volume(box) <= max(limit, 1):
        yield box
        return
    (start, stop), rest = box[0], box[1:]
    step = max(limit // volume(rest), 1)
    for first in range(start, stop, step):
        for inner in tiles(rest, limit):
            yield ((first, min(first + step, stop)), *inner)


def runs(box: Box, shape: Shape) -> tuple[int, list[int]]:
    """The stretches of `box` that are contiguous in C order: their length and their starts."""
    if not volume(box):
        return 0, []
    axis = run_axis(box, shape)
    starts = [0]
    for (start, stop), n in zip(box[:axis], shape):
        starts = [base * n + i for base in starts for i in range(start, stop)]
    offset = box[axis][0] * prod(shape[axis + 1 :]) if box else 0
    row = prod(shape[axis:])
    return volume(box[axis:]), [base * row + offset for base in starts]


def run_axis(box: Box, shape: Shape) -> int:
    """The last axis that `box` does not span; from there on, its elements are contiguous."""
    return max([axis for axis, n in enumerate(shape) if box[axis] != (0, n)], default=0)


def describe(box: Box) -> str:
    """`box` written as an index, such as ``[0:4, 2:3]``."""
    return "[" + ", ".join(f"{start}:{stop}" for start, stop in box) + "]"
