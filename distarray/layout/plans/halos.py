"""Plans for operands that lie almost where they are needed, but for a thin halo."""

from itertools import product
from math import prod
from operator import attrgetter
from typing import Any, NamedTuple

from distarray.layout.boxes import Box, Shape, extents, moved, within
from distarray.layout.caches import cached
from distarray.layout.grid import SMALL_BLOCK, Dims, GridLayout
from distarray.layout.plans.transfers import elements_kept, moving_dims, pattern_of

_HALO_SHARE = 8
"""A halo is at most this fraction of its array, unless it is small."""


class Part(NamedTuple):
    """Elements that go from one rank's block to its own or another's."""

    peer: int
    """The other rank, in the mesh."""
    source: Box
    key: tuple[Any, ...]
    """The index of `source` in the block that holds it."""
    box: Box
    """Where they lie in the result."""
    place: tuple[Any, ...]
    """The index of `box` in the block that wants it."""
    shape: Shape


class Halo(NamedTuple):
    """One rank's share of an exchange among neighbours. `dims` is equal on all ranks."""

    dims: Dims
    keeps: list[Part]
    sends: list[Part]
    receives: list[Part]


@cached
def plan_halo(held: GridLayout, wanted: GridLayout, rank: int, shifts: Shape = ()) -> Halo | None:
    """Plan to get the `wanted` boxes, of the array rolled by `shifts`; None if that is no halo."""
    offsets: list[Shape] = [()]
    if any(shifts):
        dims = held.dims_of([axis for axis, shift in enumerate(shifts) if shift])
        offsets = list(product(*[(k, k - n) if k else (0,) for k, n in zip(shifts, held.shape)]))
    else:
        dims = moving_dims(held, wanted)
        if dims and pattern_of(held.scheme, wanted.scheme, dims)[0] != "send_receive":
            return None
    if dims:
        kept = sum([elements_kept(held, wanted, offset) for offset in offsets])
        if wanted.total - kept > max(held.size // _HALO_SHARE, SMALL_BLOCK):
            return None

    def part(peer: int, source: Any, has: Box | None, box: Any, wants: Box | None) -> Part:
        return Part(peer, source, within(source, has), box, within(box, wants), extents(box))

    halo, has, wants = Halo(dims, [], [], []), held.box(rank), wanted.box(rank)
    for offset in offsets:
        for peer, _, box in wanted.meeting(moved(has, offset), rank, dims):
            parts = halo.keeps if peer == rank else halo.sends
            parts.append(part(peer, moved(box, offset, -1), has, box, wanted.box(peer)))
        for peer, _, box in held.meeting(moved(wants, offset, -1), rank, dims):
            if peer != rank:
                halo.receives.append(part(peer, box, held.box(peer), moved(box, offset), wants))
    halo.keeps.sort(key=lambda part: -prod(part.shape))
    halo.sends.sort(key=attrgetter("peer"))
    halo.receives.sort(key=attrgetter("peer"))
    return halo
