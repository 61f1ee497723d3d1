"""Plans for operands that lie almost where they are needed, but for a thin halo."""

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from distarray.layout.boxes import Box, Shape, extents, intersect, volume, within
from distarray.layout.grid import PLAN_CACHE_SIZE, SMALL_BLOCK, Dims, GridLayout, group_ranks
from distarray.layout.plans.transfers import plan_transfer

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


@lru_cache(PLAN_CACHE_SIZE)
def plan_halo(held: GridLayout, wanted: GridLayout, rank: int, shifts: Shape = ()) -> Halo | None:
    """Plan to get the `wanted` boxes, of the array rolled by `shifts`; None if that is no halo."""
    if any(shifts):
        dims = held.dims_of([axis for axis, shift in enumerate(shifts) if shift])
    elif (plan := plan_transfer(held, wanted, rank)).pattern in (None, "send_receive"):
        dims = plan.dims
    else:
        return None
    offsets = list(product(*[(k, k - n) if k else (0,) for k, n in zip(shifts, held.shape)]))
    has, wants = held.all_boxes(), wanted.all_boxes()

    def parts(sender: int, receiver: int, peer: int) -> list[Part]:
        found = []
        for offset in offsets if any(shifts) else [(0,) * len(held.shape)]:
            if (box := intersect(_moved(has[sender], offset, 1), wants[receiver])) is not None:
                source = _moved(box, offset, -1) or ()
                keys = within(source, has[sender]), within(box, wants[receiver])
                found.append(Part(peer, source, keys[0], box, keys[1], extents(box)))
        return found

    if dims:
        kept = sum([volume(part.box) for k in range(len(has)) for part in parts(k, k, k)])
        if sum(map(volume, wants)) - kept > max(held.size // _HALO_SHARE, SMALL_BLOCK):
            return None
    peers = [peer for peer in group_ranks(held.mesh_shape, dims, rank) if peer != rank]
    return Halo(
        dims,
        sorted(parts(rank, rank, rank), key=lambda part: -volume(part.box)),
        [part for peer in peers for part in parts(rank, peer, peer)],
        [part for peer in peers for part in parts(peer, rank, peer)],
    )


def _moved(box: Box | None, offset: tuple[int, ...], sign: int) -> Box | None:
    return box and tuple([(a + sign * k, b + sign * k) for (a, b), k in zip(box, offset)])
