"""Plans for operands that lie almost where they are needed, but for a thin halo."""

from itertools import product
from typing import Any, NamedTuple

from distarray.layout.boxes import Box, Shape, extents, intersect, volume, within
from distarray.layout.caches import cached
from distarray.layout.grid import SMALL_BLOCK, Dims, GridLayout
from distarray.layout.plans.transfers import elements_kept, plan_transfer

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
    if any(shifts):
        dims = held.dims_of([axis for axis, shift in enumerate(shifts) if shift])
    elif (plan := plan_transfer(held, wanted, rank)).pattern in (None, "send_receive"):
        dims = plan.dims
    else:
        return None
    offsets = list(product(*[(k, k - n) if k else (0,) for k, n in zip(shifts, held.shape)]))
    offsets = offsets if any(shifts) else [(0,) * len(held.shape)]

    def parts(sender: int, receiver: int, peer: int) -> list[Part]:
        found, has, wants = [], held.box(sender), wanted.box(receiver)
        for offset in offsets:
            if (box := intersect(_moved(has, offset, 1), wants)) is not None:
                source = _moved(box, offset, -1) or ()
                keys = within(source, has), within(box, wants)
                found.append(Part(peer, source, keys[0], box, keys[1], extents(box)))
        return found

    def peers(own: GridLayout, theirs: GridLayout, sign: int) -> list[int]:
        boxes = [_moved(own.box(rank), offset, sign) for offset in offsets if dims]
        return sorted({r for box in boxes for r, _, _ in theirs.meeting(box, rank, dims)} - {rank})

    if dims:
        kept = sum([elements_kept(held, wanted, offset) for offset in offsets])
        if wanted.total - kept > max(held.size // _HALO_SHARE, SMALL_BLOCK):
            return None
    return Halo(
        dims,
        sorted(parts(rank, rank, rank), key=lambda part: -volume(part.box)),
        [part for peer in peers(held, wanted, 1) for part in parts(rank, peer, peer)],
        [part for peer in peers(wanted, held, -1) for part in parts(peer, rank, peer)],
    )


def _moved(box: Box | None, offset: tuple[int, ...], sign: int) -> Box | None:
    return box and tuple([(a + sign * k, b + sign * k) for (a, b), k in zip(box, offset)])
