"""Windows: each block with the elements around it, but with no padding beyond the array's ends.

Where the array ends, so does the window. A kernel can therefore apply its own boundary rule. For a
periodic rule, the elements from the array's opposite end are put at the window's opposite end.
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
from distarray.layout.grid import GridLayout, Split, coordinate_of, cut_index
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.selecting.routes import Route, room_for, row_bytes

Depth = tuple[int, int]
"""How far a window reaches before and after a block."""


class Window(NamedTuple):
    """A rank's block with its surroundings, for reading."""

    block: Block
    inner: tuple[slice, ...]
    """Where the rank's own elements lie in `block`."""
    offsets: tuple[int, ...]
    """The index in the array minus that in `block`, for those elements and their neighbours."""


def _reach(cuts: Cuts, length: int, depth: Depth, periodic: bool) -> tuple[Cuts, Cuts]:
    """The indices within `depth` of each cut: those beside it, and those at the other end."""
    filled = cuts.starts < cuts.stops
    low, high = (cuts.starts - depth[0]) * filled, (cuts.stops + depth[1]) * filled
    starts, stops = np.maximum(low, 0), np.minimum(high, length)
    under, over = (low < 0) & periodic, (high > length) & periodic
    far_starts = np.maximum(length + low, stops) * under
    far_stops = np.where(under, length, np.minimum(high - length, starts) * over)
    return Cuts(starts, stops), Cuts(far_starts, far_stops)


class Surroundings(NamedTuple):
    """The plan of a window. Along each axis it has a *near* interval, and perhaps a *far* one."""

    own: list[tuple[Interval, Interval]]
    """This rank's, for each axis."""
    wanted: list[tuple[Shape, GridLayout]]
    """For each box that they span: which of the two it takes of each axis, and all ranks' boxes."""

    def fetch(self, x: Sharded, block: Block | None, places: Sequence[tuple[slice, slice]]) -> None:
        """Put the intervals at their `places` in `block`, which is None on an empty rank."""
        for sides, layout in self.wanted:
            key = (*[place[side] for place, side in zip(places, sides)], ...)
            deliver(x, layout, [] if block is None else [block[key]])


@cached
def surroundings(
    layout: GridLayout, depths: tuple[Depth, ...], periodic: Shape, rank: int
) -> Surroundings:
    """Plan to fetch what lies within `depths` of each block."""
    here, own, options = coordinate_of(layout.mesh_shape, rank), [], []
    for axis, ((dims, cuts), length, depth) in enumerate(zip(layout.splits, layout.shape, depths)):
        near, far = _reach(cuts, length, depth, axis in periodic)
        mine = cut_index(here, dims, layout.mesh_shape)
        own.append((near[mine], far[mine]))
        options.append([Split(dims, near), Split(dims, far)][: 2 if far.longest else 1])
    wanted = [
        (sides, layout.replace(splits=[each[side] for each, side in zip(options, sides)]))
        for sides in product(*[range(len(each)) for each in options])
    ]
    return Surroundings(own, wanted)


def window_of(x: Sharded, depths: Sequence[int], periodic: Collection[int] = ()) -> Window | None:
    """This rank's window on a non-partial grid, or None if its block is empty. Only halos move."""
    layout, mesh = grid_of(x), x._mesh
    needed = [int(n) * (len(cuts.order) > 1) for n, (_, cuts) in zip(depths, layout.splits)]
    plan = surroundings(layout, tuple(zip(needed, needed)), tuple(periodic), mesh._rank)
    window, box, places = None, layout.box(mesh._rank), [_places(*both) for both in plan.own]
    if box is not None and volume(box):
        offsets = [near[0] - place.start for (near, _), (place, _) in zip(plan.own, places)]
        inner = tuple([slice(a - offset, b - offset) for (a, b), offset in zip(box, offsets)])
        shape = tuple([max(near.stop, far.stop) for near, far in places])
        block = mesh._backend.empty(shape, x.dtype) if any(needed) else x._block
        window = Window(block, inner, tuple(offsets))
    if any(needed) and x.size:
        plan.fetch(x, None if window is None else window.block, places)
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

    room = room_for(4 * most, max(row_bytes(questions), row_bytes(blank)), mesh._backend)
    route = Route(mesh._group(layout.dividing_dims), mesh._backend, peers, room)
    route.ask([questions], answer_or_note, answers)
    with together(mesh._transport):
        if failures:
            raise failures[0]
    return answers
