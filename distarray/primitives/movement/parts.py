"""Fill a fresh array part by part, as joining and padding do."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from distarray.backends import loops
from distarray.backends.host import Block
from distarray.graph.sharded import Sharded, blocks_of
from distarray.layout.box_layout import Layout
from distarray.layout.caches import cached
from distarray.layout.grid import Dims
from distarray.layout.plans.transfers import Transfer, plan_transfer
from distarray.layout.plans.views import Selection, plan_selection, rescaled_layout
from distarray.primitives.movement.redistribution import assign
from distarray.primitives.viewing.views import broadcast, select

Part = tuple[Selection, Sharded, Selection | None]
"""Stands for ``target[place] = x[source]``, as ``(place, x, source)``. None takes all of `x`.

The source has as many axes as the place, and broadcasts to it.
"""

_Spot = tuple[int, Any, Any]
"""Stands for ``blocks[k][index][key]``: a piece of a selection."""


class _Move(NamedTuple):
    """One rank's share of a part. Sends and receives are listed with their peers."""

    transfer: Transfer
    keeps: list[tuple[_Spot, _Spot]]
    sends: list[tuple[int, _Spot]]
    receives: list[tuple[int, _Spot]]


def assign_parts(target: Sharded, parts: Iterable[Part]) -> None:
    """`assign` each of `parts`. No place may overlap another, or any of the sources.

    Messages between pairs of ranks travel together. One part at a time, a rank that only sends
    would wait for one that copies and receives, and at the next part they would change places.
    """
    mesh, dtype, blocks = target._mesh, target.dtype, blocks_of(target)
    mails: dict[Dims, tuple[dict[int, list[Block]], dict[int, list[Block]]]] = {}
    for place, x, source in parts:
        is_alike = x._mesh is mesh and x.dtype == dtype
        move = _plan(target._layout, place, x._layout, source, mesh._rank) if is_alike else None
        if move is None:
            view, x = select(target, place), x if source is None else select(x, source)
            assign(view, x if x.shape == view.shape else broadcast(x, view.shape))
            continue
        held = blocks_of(x)
        for (k, index, key), (j, at, kept) in move.keeps:
            loops.copy(blocks[j][at][kept], held[k][index][key])
        if move.transfer.pattern:
            sends, receives = mails.setdefault(move.transfer.dims, ({}, {}))
            for peer, (k, index, key) in move.sends:
                sends.setdefault(peer, []).append(held[k][index][key])
            for peer, (k, index, key) in move.receives:
                receives.setdefault(peer, []).append(blocks[k][index][key])
    for dims, (sends, receives) in mails.items():
        mesh._group(dims).send_receive(sends, receives, mesh._backend)


@cached
def _plan(
    target: Layout, place: Selection, held: Layout, source: Selection | None, rank: int
) -> _Move | None:
    """None if the part takes more than copies and messages between pairs of ranks."""
    if target.partial or held.partial:
        return None
    wanted, into = plan_selection(target, place, rank)
    held, out_of = plan_selection(held, source or tuple(map(range, held.shape)), rank)
    is_same = held.shape == wanted.shape
    transfer = plan_transfer(held if is_same else rescaled_layout(held, wanted.shape), wanted, rank)
    if transfer.pattern and not (is_same and transfer.pattern == "send_receive"):
        return None

    def unstretched(key: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*[slice(None) if n == 1 else item for n, item in zip(held.shape, key)], ...)

    keeps = [
        ((*out_of[own.block], unstretched(own.key)), (*into[kept.block], kept.key))
        for own, kept in transfer.keeps
    ]
    sends, receives = (
        [(peer, (*spots[p.block], p.key)) for peer, pieces in mail.items() for p in pieces]
        for spots, mail in ((out_of, transfer.sends), (into, transfer.receives))
    )
    return _Move(transfer, keeps, sends, receives)
