"""Plans that get each rank the boxes it wants from the ranks that hold them."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from math import prod
from typing import Any, Literal, NamedTuple

import numpy as np

from distarray.layout.box_layout import BoxLayout, Layout, as_boxes
from distarray.layout.boxes import Box, Shape, intersect, moved, volume, within
from distarray.layout.caches import cached, charge, lazy
from distarray.layout.grid import Dims, GridLayout, Scheme, cut_index, in_group
from distarray.layout.placements import Owner, Shard

Pattern = Literal["all_gather", "all_to_all", "broadcast", "gather", "scatter", "send_receive"]

_PIECE_BYTES = 512


class Piece(NamedTuple):
    """Part of one of this rank's blocks."""

    box: Box
    block: int
    """Which of the rank's blocks."""
    key: tuple[Any, ...]
    """The index of `box` in that block."""


Pieces = dict[int, list[Piece]]


@dataclass(frozen=True, eq=False)
class Transfer:
    """One rank's share of an exchange. `pattern`, `dims` and `volume` are equal on all ranks."""

    pattern: Pattern | None
    """None if no rank sends anything."""
    dims: Dims
    """Data moves only between ranks that differ along these; peers are numbered within them."""
    root: int
    """The one sender of a broadcast or scatter, or the one receiver of a gather."""
    volume: int
    """About the most elements that any rank sends or receives."""
    keeps: list[tuple[Piece, Piece]]
    """(held, wanted) for what this rank has already."""
    list_pieces: Callable[[], tuple[Pieces, Pieces]] = lambda: ({}, {})
    runs: tuple[Any, Any] | None = None
    """For an all-gather in which each member's piece is one run of the wanted block, in C order:
    the runs' lengths and starts. Then nobody has to list the pieces."""

    @lazy
    def _pieces(self) -> tuple[Pieces, Pieces]:
        both = self.list_pieces()
        charge(_PIECE_BYTES * sum([len(pieces) for own in both for pieces in own.values()]))
        return both

    @lazy
    def sends(self) -> Pieces:
        """What goes to each peer."""
        return self._pieces[0]

    @lazy
    def receives(self) -> Pieces:
        """What comes from each peer."""
        return self._pieces[1]


@cached
def plan_transfer(held: Layout, wanted: Layout, rank: int) -> Transfer:
    """Plan the exchange for `rank`. The parts of a partial array count as replicas."""
    if isinstance(held, GridLayout) and isinstance(wanted, GridLayout):
        return _plan_grids(held, wanted, rank)
    return _plan_boxes(as_boxes(held), as_boxes(wanted), rank)


def _piece(box: Box, block: int, outer: Box | None) -> Piece:
    return Piece(box, block, within(box, outer))


def _plan_grids(held: GridLayout, wanted: GridLayout, rank: int) -> Transfer:
    has, wants, dims = held.box(rank), wanted.box(rank), moving_dims(held, wanted)
    kept = intersect(has, wants)
    keeps = [] if kept is None else [(_piece(kept, 0, has), _piece(kept, 0, wants))]
    if not dims:
        return Transfer(None, (), 0, 0, keeps)

    def pieces(own: Box | None, theirs: GridLayout) -> Pieces:
        return {
            k: [_piece(box, 0, own)] for r, k, box in theirs.meeting(own, rank, dims) if r != rank
        }

    pattern, root = pattern_of(held.scheme, wanted.scheme, dims)
    copies = prod([held.mesh_shape[dim] for dim in dims if dim not in wanted.dividing_dims])
    most = max(held.largest * (copies if pattern == "all_to_all" else 1), wanted.largest)
    runs = _runs(held, wants, rank, dims) if pattern == "all_gather" and wants else None
    return Transfer(
        pattern, dims, root, most, keeps, lambda: (pieces(has, wanted), pieces(wants, held)), runs
    )


def _runs(held: GridLayout, box: Box, rank: int, dims: Dims) -> tuple[Any, Any] | None:
    """See `Transfer.runs`."""
    counts, first, last = held.present.astype(np.int64), 0, 0
    for (starts, stops), (start, stop) in zip(held.edges, box):
        low, high = np.maximum(starts, start) - start, np.minimum(stops, stop) - start
        counts = counts * np.maximum(high - low, 0)
        first, last = first * (stop - start) + low, last * (stop - start) + high - 1
    counts, first, last = (in_group(x, held.mesh_shape, dims, rank) for x in (counts, first, last))
    if np.any((counts > 0) & (last - first + 1 != counts)):
        return None
    charge(2 * counts.nbytes)
    return counts, first * (counts > 0)


def moving_dims(held: GridLayout, wanted: GridLayout) -> Dims:
    """The mesh dimensions that data may have to cross; none if all ranks have what they want."""
    if not (held.dividing_dims and elements_moved(held, wanted)):
        return ()
    if len(held.dividing_dims) == 1:
        return held.dividing_dims
    lacking = ~held.present
    for axis in held.sharded_axes:
        (starts, stops), (first, last) = held.edges[axis], wanted.edges[axis]
        lacking = lacking | (first < starts) | (last > stops)
    for first, last in wanted.edges:
        lacking = lacking & (first < last)
    lacking = lacking & wanted.present
    at = np.indices(held.mesh_shape, sparse=True)
    moving = [dim for dim, owner in held.owners if (lacking & (at[dim] != owner)).any()]
    for axis in held.sharded_axes:
        (first, last), crossed = wanted.edges[axis], held.splits[axis].dims
        for dim in held.splits[axis].dims:
            others = tuple([other for other in crossed if other != dim])
            starts, stops = _spans(held, axis, others)
            if not np.count_nonzero(lacking & ((first < starts) | (last > stops))):
                crossed = others
        moving += crossed
    return tuple(sorted(moving))


def _spans(layout: GridLayout, axis: int, others: Dims) -> tuple[Any, Any]:
    """The interval that the cuts along mesh dimensions `others` join up into, or an empty one."""
    starts, stops = layout.edges[axis]
    if not others:
        return starts, stops
    first = starts.min(others, keepdims=True, where=starts < stops, initial=layout.shape[axis])
    last = stops.max(others, keepdims=True, where=starts < stops, initial=0)
    joined = last - first == (stops - starts).sum(others, keepdims=True)
    return first * joined, last * joined


@cached
def pattern_of(held: Scheme, wanted: Scheme, dims: Dims) -> tuple[Pattern, int]:
    """The collective that fits an exchange along `dims`, and its root."""
    sources = [held.placements[dim] for dim in dims]
    targets = [wanted.placements[dim] for dim in dims]
    one_source = all(isinstance(placement, Owner) for placement in sources)
    one_target = all(isinstance(placement, Owner) for placement in targets)
    rooted = held if one_source else wanted
    root = cut_index(dict(rooted.owners), dims, held.mesh_shape) if one_source or one_target else 0
    if not set(dims) & set(wanted.dividing_dims):
        return "broadcast" if one_source else "all_gather", root
    if one_source != one_target:
        return "scatter" if one_source else "gather", root
    turns = any(isinstance(a, Shard) and a != b for a, b in zip(sources, targets))
    return "all_to_all" if turns else "send_receive", 0


def _plan_boxes(held: BoxLayout, wanted: BoxLayout, rank: int) -> Transfer:
    def source(box: Box, receiver: int) -> tuple[int, int]:
        copies = held.holders[box]
        own = (copy for copy in copies if copy[0] == receiver)
        return next(own, copies[receiver % len(copies)])

    keeps = []
    sends: dict[int, list[Piece]] = {}
    receives: dict[int, list[Piece]] = {}
    # Both ends list a message's pieces by the receiver's block, then by box.
    for position, want in enumerate(wanted.boxes(rank)):
        for box, common in sorted(held.index.meeting(want)):
            sender, block = source(box, rank)
            if sender == rank:
                keeps.append((_piece(common, block, box), _piece(common, position, want)))
            else:
                receives.setdefault(sender, []).append(_piece(common, position, want))
    outgoing = [
        (receiver, position, box, common, block)
        for block, box in enumerate(held.boxes(rank))
        for want, common in wanted.index.meeting(box)
        for receiver, position in wanted.holders[want]
        if receiver != rank and source(box, receiver) == (rank, block)
    ]
    for receiver, _, box, common, block in sorted(outgoing):
        sends.setdefault(receiver, []).append(_piece(common, block, box))
    charge(2 * _PIECE_BYTES * len(keeps))
    moves = any(
        source(box, receiver)[0] != receiver
        for want, receivers in wanted.holders.items()
        for box, _ in held.index.meeting(want)
        for receiver, _ in receivers
    )
    if not moves:
        return Transfer(None, (), 0, 0, keeps)
    copies = max(map(len, wanted.holders.values()))
    most = max(held.largest * copies, wanted.largest)
    dims = tuple(range(len(held.mesh_shape)))
    return Transfer("all_to_all", dims, 0, most, keeps, lambda: (sends, receives))


def elements_moved(held: GridLayout, wanted: GridLayout) -> int:
    """How many elements all ranks together receive."""
    if held is wanted or held.replicated:
        return 0
    return wanted.total - elements_kept(held, wanted, ())


@cached
def elements_kept(held: GridLayout, wanted: GridLayout, offset: Shape) -> int:
    """How many elements all ranks together want and hold, once those are moved by `offset`."""
    if held.few:
        has = [moved(box, offset) for box in held.few] if offset else held.few
        return sum(map(volume, map(intersect, has, wanted.few)))
    if not (held.owners or wanted.owners) and held.scheme.cutting == wanted.scheme.cutting:
        # Each axis is then on its own.
        pairs = zip(held.splits, wanted.splits, offset or repeat(0))
        shared = [own.cuts.shared_with(other.cuts, k) for own, other, k in pairs]
        return held.scheme.copies * prod(shared)
    kept = (held.present & wanted.present).astype(float)  # A sum over replicas can pass 64 bits.
    for axis, ((starts, stops), (first, last)) in enumerate(zip(held.edges, wanted.edges)):
        if offset:
            starts, stops = starts + offset[axis], stops + offset[axis]
        kept = kept * np.maximum(np.minimum(stops, last) - np.maximum(starts, first), 0)
    return int(kept.sum()) * (prod(held.mesh_shape) // int(kept.size))
