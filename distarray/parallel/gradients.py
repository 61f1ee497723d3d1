"""What an optimiser does with all gradients at once: compare, reduce and measure them."""

import zlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.graph.sharded import placed_blocks
from distarray.layout.box_layout import Layout, as_boxes
from distarray.layout.boxes import Box
from distarray.layout.grid import PLAN_CACHE_SIZE, replicated_layout
from distarray.nn.kernels import widened
from distarray.primitives.movement.buckets import Move, move_together
from distarray.primitives.movement.meshes import common_mesh, onto

Site = tuple[DeviceMesh, Layout]


def check_alike(gradients: Mapping[str, Any], mesh: DeviceMesh) -> None:
    """Raise on all ranks of `mesh` if they differ in what is taken to be the same on all.

    That is a plain gradient, or one on a sub-mesh. If there are any, their checksums are gathered.
    """
    sums: list[tuple[tuple[Any, ...], int]] = []
    copies: list[tuple[int | None, Any]]
    unvouched = False
    for name, grad in gradients.items():
        if not isinstance(grad, DistArray):
            copies = [(None, da.to_numpy(grad))]
        elif grad.mesh.size < mesh.size:
            copies = [
                (grad.mesh.rank, grad._mesh._backend.to_host(b)) for _, b in placed_blocks(grad)
            ]
        else:
            continue
        unvouched = True
        sums += [((name, who, k), zlib.crc32(x.tobytes())) for k, (who, x) in enumerate(copies)]
    if not unvouched or mesh.size == 1:
        return
    first: dict[tuple[Any, ...], tuple[int, int]] = {}
    for rank, listed in enumerate(mesh.collective.all_gather_objects(sums)):
        for key, checksum in listed:
            other, expected = first.setdefault(key, (rank, checksum))
            if checksum != expected:
                raise da.MismatchError(
                    f"ranks {other} and {rank} passed different gradients for {key[0]!r}, which is "
                    "one parameter. Shard the batch over the data-parallel ranks, or pass each "
                    "rank's term as Partial: DistArray.from_local(term, mesh, [Partial(), ...])"
                )


def placed(gradients: Sequence[Any], sites: Sequence[Site | None]) -> list[Any]:
    """Each gradient at its site, for reading, or as a plain array where that is None."""
    moves = {}
    for k, (grad, site) in enumerate(zip(gradients, sites)):
        if isinstance(grad, DistArray) and site is None:
            moves[k] = Move(grad, replicated_layout(grad.mesh.shape, grad.shape))
        elif isinstance(grad, DistArray) and site is not None:
            moves[k] = Move(grad, site[1] if grad.mesh == site[0] else grad._layout.reduced)
    moved, positions = list(gradients), list(moves)
    for k, grad in move_together(list(moves.values())):
        moved[positions[k]] = grad
    for k, (grad, site) in enumerate(zip(moved, sites)):
        if site is None:
            moved[k] = grad._block if isinstance(grad, DistArray) else grad
        elif not isinstance(grad, DistArray) or (grad.mesh, grad._layout) != site:
            moved[k] = da.distribute(grad, *site)
    return moved


@lru_cache(PLAN_CACHE_SIZE)
def _first_copies(layout: Layout, rank: int) -> set[Box]:
    return {box for box, copies in as_boxes(layout).holders.items() if copies[0][0] == rank}


def _square(block: Any) -> float:
    flat = widened(block).reshape(-1)
    return float(np.vdot(flat, flat).real)


def global_norm(gradients: Sequence[Any]) -> float:
    """The 2-norm of non-partial `gradients` laid end to end. One all-reduce of one number."""
    spread = [x for x in gradients if isinstance(x, DistArray)]
    total = sum([_square(x) for x in gradients if not isinstance(x, DistArray)])
    if spread:
        mesh, own = common_mesh(spread), 0.0
        for x in [onto(x, mesh) for x in spread]:
            counted = _first_copies(x._layout, mesh.rank)
            own += sum([_square(block) for box, block in placed_blocks(x) if box in counted])
        parts = [da.Partial()] * mesh.ndim
        total += float(DistArray.from_local(np.array(own), mesh, parts, shape=()))
    return float(total**0.5)
