"""Windows: each block with the elements around it, and nothing made up beyond the array's ends.

The array's own ends are a window's ends too, so a kernel may apply any boundary rule of its own
there. What a periodic rule needs of the far end is put at the window's far end.
"""

from collections.abc import Callable, Collection, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from distarray.backends.host import Block, DType
from distarray.comm.agreement import together
from distarray.graph.sharded import A, Sharded, assemble, grid_of
from distarray.layout.boxes import Interval, Shape, volume
from distarray.layout.caches import cached
from distarray.layout.cuts import Cuts
from distarray.layout.grid import GridLayout, Split, cut_index
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.selecting.routes import Route, room_for, row_bytes


class Window(NamedTuple):
    """A rank's block with its surroundings, for reading."""

    block: Block
    inner: tuple[slice, ...]
    """Where the rank's own elements lie in `block`."""
    offsets: tuple[int, ...]
    """The index in the array minus that in `block`, for those elements and their neighbours."""


def _reach(cuts: Cuts, length: int, depth: int, periodic: bool) -> tuple[Cuts, Cuts]:
    """The indices within `depth` of each cut: those beside it, and those at the other end."""
    filled = cuts.starts < cuts.stops
    low, high = (cuts.starts - depth) * filled, (cuts.stops + depth) * filled
    starts, stops = np.maximum(low, 0), np.minimum(high, length)
    under, over = (low < 0) & periodic, (high > length) & periodic
    far_starts = np.maximum(length + low, stops) * under
    far_stops = np.where(under, length, np.minimum(high - length, starts) * over)
    return Cuts(starts, stops), Cuts(far_starts, far_stops)


@cached
def _reached(layout: GridLayout, depths: Shape, periodic: Shape) -> list[tuple[Split, Split]]:
    """For each axis, the `_reach` of its cuts."""
    splits = []
    for axis, ((dims, cuts), length, depth) in enumerate(zip(layout.splits, layout.shape, depths)):
        near, far = _reach(cuts, length, depth, axis in periodic)
        splits.append((Split(dims, near), Split(dims, far)))
    return splits


def window_of(x: Sharded, depths: Sequence[int], periodic: Collection[int] = ()) -> Window | None:
    """This rank's window on a non-partial grid, or None if its block is empty. Only halos move."""
    layout, mesh = grid_of(x), x._mesh
    box = layout.box(mesh._rank)
    cut_axes = [k for k, split in enumerate(layout.splits) if len(split.cuts.order) > 1]
    axes = [axis for axis in cut_axes if depths[axis]]
    reaching = tuple([int(depths[k]) if k in axes else 0 for k in range(x.ndim)])
    reached, here = _reached(layout, reaching, tuple(periodic)), mesh.coordinate
    window, places = None, []
    if box is not None and volume(box):
        own = [
            [cuts[cut_index(here, dims, mesh._shape)] for dims, cuts in both] for both in reached
        ]
        places = [_places(*both) for both in own]
        offsets = [near[0] - place.start for (near, _), (place, _) in zip(own, places)]
        inner = tuple([slice(a - offset, b - offset) for (a, b), offset in zip(box, offsets)])
        shape = tuple([max(near.stop, far.stop) for near, far in places])
        block = mesh._backend.empty(shape, x.dtype) if axes else x._block
        window = Window(block, inner, tuple(offsets))
    if not axes or not x.size:
        return window
    for sides in product(*[range(1 + (k in axes and k in periodic)) for k in range(x.ndim)]):
        splits = [both[side] for both, side in zip(reached, sides)]
        key = tuple([place[side] for place, side in zip(places, sides)])
        deliver(x, layout.replace(splits=splits), [window.block[key]] if window else [])
    return window


def _places(near: Interval, far: Interval) -> tuple[slice, slice]:
    """Where two intervals lie if they are laid end to end in their order."""
    a, b = near[1] - near[0], far[1] - far[0]
    return (slice(b, a + b), slice(0, b)) if far < near else (slice(0, a), slice(a, a + b))


def map_windows(
    kernel: Callable[..., Block],
    operands: Sequence[A],
    depths: Sequence[int],
    periodic: Collection[int],
    dtype: DType,
) -> A:
    """The inner part of ``kernel(*windows)``, a new block, for operands on one non-partial grid.

    All ranks raise what the kernel raises on any.
    """
    x, windows = operands[0], [window_of(each, depths, periodic) for each in operands]
    blocks = []
    with together(x._mesh._transport):
        if windows[0] is not None:
            made = kernel(*windows)[windows[0].inner]
            blocks.append(made if made.flags.c_contiguous else x._mesh._backend.copy(made))
    return assemble(type(x), x._mesh, x._layout, blocks, dtype)


def ask_holders(
    answer: Callable[[Block], Block],
    x: Sharded,
    cells: Block,
    questions: Block,
    blank: Block,
    most: int,
) -> Block:
    """The answers to this rank's `questions`, each from the rank that holds its cell of `x`.

    Row k of `cells` indexes the leading axes of the grid `x`, which include all that are sharded.
    `blank` is the answer to no questions, and no rank has more than `most`. All ranks raise what
    `answer` raises on any.
    """
    layout, mesh = grid_of(x), x._mesh
    starts = [sorted([a for a, b in split.cuts if a < b]) for split in layout.splits]
    holders = np.reshape([layout.holder(cell) for cell in product(*starts)], list(map(len, starts)))
    key = [
        np.searchsorted(own, cells[:, axis], "right") - 1 if len(own) > 1 else 0
        for axis, own in enumerate(starts)
    ]
    peers = np.broadcast_to(holders[tuple(key)], len(cells))
    answers, failures = np.empty((len(cells), *blank.shape[1:]), blank.dtype), []

    def answer_or_note(asked: Block) -> Block:
        try:
            return answer(asked).astype(blank.dtype, copy=False)
        except Exception as error:  # The rounds must go on, for the others' sake.
            failures.append(error)
            return np.zeros((len(asked), *blank.shape[1:]), blank.dtype)

    room = room_for(4 * most, max(row_bytes(questions), row_bytes(blank)))
    route = Route(mesh._group(layout.dividing_dims), mesh._backend, peers, room)
    route.ask([questions], answer_or_note, answers)
    with together(mesh._transport):
        if failures:
            raise failures[0]
    return answers
