"""Plans that get each rank the boxes it wants from the ranks that hold them."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NamedTuple

from distarray.layout.box_layout import BoxLayout, Layout, as_boxes
from distarray.layout.boxes import Box, intersect, volume, within
from distarray.layout.caches import cached, charge
from distarray.layout.grid import Dims, GridLayout, coordinates, group_ranks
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


@dataclass(frozen=True)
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
    sends: dict[int, list[Piece]]
    receives: dict[int, list[Piece]]

    def __post_init__(self) -> None:
        mail = [*self.sends.values(), *self.receives.values()]
        charge(_PIECE_BYTES * (2 * len(self.keeps) + sum(map(len, mail))))


@cached
def plan_transfer(held: Layout, wanted: Layout, rank: int) -> Transfer:
    """Plan the exchange for `rank`. The parts of a partial array count as replicas."""
    if isinstance(held, GridLayout) and isinstance(wanted, GridLayout):
        return _plan_grids(held, wanted, rank)
    return _plan_boxes(as_boxes(held), as_boxes(wanted), rank)


def _piece(box: Box, block: int, outer: Box | None) -> Piece:
    return Piece(box, block, within(box, outer))


def _plan_grids(held: GridLayout, wanted: GridLayout, rank: int) -> Transfer:
    has, wants = held.all_boxes(), wanted.all_boxes()
    dims = _moving_dims(held, has, wants)
    group = group_ranks(held.mesh_shape, dims, rank)
    keeps, sends, receives = [], {}, {}
    if (kept := intersect(has[rank], wants[rank])) is not None:
        keeps.append((_piece(kept, 0, has[rank]), _piece(kept, 0, wants[rank])))
    for peer, other in enumerate(group):
        if other == rank:
            continue
        if (box := intersect(has[rank], wants[other])) is not None:
            sends[peer] = [_piece(box, 0, has[rank])]
        if (box := intersect(has[other], wants[rank])) is not None:
            receives[peer] = [_piece(box, 0, wants[rank])]
    if not dims:
        return Transfer(None, (), 0, 0, keeps, {}, {})
    pattern, rooted = _pattern(held, wanted, dims)
    root = 0
    for dim in dims if rooted else ():
        root = root * held.mesh_shape[dim] + dict(rooted.owners if rooted else ())[dim]
    copies = prod([held.mesh_shape[dim] for dim in dims if dim not in wanted.dividing_dims])
    most = max(held.largest * (copies if pattern == "all_to_all" else 1), wanted.largest)
    return Transfer(pattern, dims, root, most, keeps, sends, receives)


def _moving_dims(held: GridLayout, has: list[Box | None], wants: list[Box | None]) -> Dims:
    """The mesh dimensions that data may have to cross; none if all ranks have what they want."""
    lacking = [
        (coordinate, want)
        for coordinate, have, want in zip(coordinates(held.mesh_shape), has, wants)
        if want is not None and volume(want) and intersect(have, want) != want
    ]
    moving = {dim for dim, owner in held.owners if any(at[dim] != owner for at, _ in lacking)}
    for axis in held.sharded_axes:
        dims, cuts = held.splits[axis]
        places = coordinates(tuple([held.mesh_shape[dim] for dim in dims]))
        for position, dim in enumerate(dims):
            spans = _spans(zip([place[position] for place in places], cuts))
            for at, want in lacking:
                start, stop = spans.get(at[dim], (0, 0))
                if want[axis][0] < start or want[axis][1] > stop:
                    moving.add(dim)
                    break
    return tuple(sorted(moving))


def _spans(cuts: Iterator[tuple[int, tuple[int, int]]]) -> dict[int, tuple[int, int]]:
    """For each coordinate whose cuts join up into one interval, that interval."""
    found: dict[int, list[tuple[int, int]]] = {}
    for coordinate, cut in cuts:
        if cut[0] < cut[1]:
            found.setdefault(coordinate, []).append(cut)
    return {
        coordinate: (min(own)[0], max(own)[1])
        for coordinate, own in found.items()
        if max(own)[1] - min(own)[0] == sum([stop - start for start, stop in own])
    }


def _pattern(held: GridLayout, wanted: GridLayout, dims: Dims) -> tuple[Pattern, GridLayout | None]:
    """The collective that fits, and the layout whose owner is its root."""
    sources = [held.placements[dim] for dim in dims]
    targets = [wanted.placements[dim] for dim in dims]
    one_source = all(isinstance(placement, Owner) for placement in sources)
    one_target = all(isinstance(placement, Owner) for placement in targets)
    if not set(dims) & set(wanted.dividing_dims):
        return ("broadcast", held) if one_source else ("all_gather", None)
    if one_source != one_target:
        return ("scatter", held) if one_source else ("gather", wanted)
    turns = any(isinstance(a, Shard) and a != b for a, b in zip(sources, targets))
    return "all_to_all" if turns else "send_receive", None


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
    moves = any(
        source(box, receiver)[0] != receiver
        for want, receivers in wanted.holders.items()
        for box, _ in held.index.meeting(want)
        for receiver, _ in receivers
    )
    if not moves:
        return Transfer(None, (), 0, 0, keeps, {}, {})
    copies = max(map(len, wanted.holders.values()))
    most = max(held.largest * copies, wanted.largest)
    dims = tuple(range(len(held.mesh_shape)))
    return Transfer("all_to_all", dims, 0, most, keeps, sends, receives)


def elements_moved(held: GridLayout, wanted: GridLayout) -> int:
    """How many elements all ranks together receive."""
    if held is wanted or held.replicated:
        return 0
    pairs = zip(held.all_boxes(), wanted.all_boxes())
    return sum([volume(want) - volume(intersect(have, want)) for have, want in pairs])
