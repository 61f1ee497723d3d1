"""What an optimiser does with all gradients at once: reduce, compare and measure them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray
from distarray.autodiff.keeping import checksum
from distarray.backends.host import HOST
from distarray.graph.sharded import placed_blocks
from distarray.layout.box_layout import Layout, as_boxes
from distarray.layout.boxes import Box, volume
from distarray.layout.caches import cached
from distarray.layout.grid import replicated_layout
from distarray.nn.kernels import widened
from distarray.primitives.movement.buckets import Move, move_together
from distarray.primitives.movement.meshes import onto

Site = tuple[DeviceMesh, Layout]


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


@cached
def _copies(layout: Layout, rank: int) -> dict[Box, tuple[int, bool]]:
    """For each box of `rank`: how many ranks hold it, and whether this is the first of them."""
    holders = as_boxes(layout).holders
    return {box: (len(holders[box]), holders[box][0][0] == rank) for box in holders}


def _replicas(x: Any, mesh: DeviceMesh | None) -> list[tuple[Any, int, bool]]:
    """This rank's blocks of `x`, each with its `_copies`."""
    if mesh is None:
        return [(x, 1, True)]
    if not isinstance(x, DistArray):
        return [(x, mesh.size, mesh.rank == 0)]
    x = onto(x, mesh)
    copies = _copies(x._layout, mesh.rank)
    return [(block, *copies[box]) for box, block in placed_blocks(x) if volume(box)]


def imbalance(x: Any, mesh: DeviceMesh | None) -> int:
    """This rank's term of a sum that is zero if the replicas of the non-partial `x` are equal.

    Each replica adds its checksum, and the first subtracts its own once for each of the others.
    """
    shared = [each for each in _replicas(x, mesh) if each[1] > 1]
    return sum([checksum(block) * (1 - count if first else 1) for block, count, first in shared])


def _square(block: Any) -> float:
    flat = widened(block).reshape(-1)
    with np.errstate(all="ignore"):
        total = float(np.vdot(flat, flat).real)
        if total == np.inf:  # The values may be finite all the same.
            flat = flat.astype(np.result_type(flat.dtype, np.float64))
            total = float(np.vdot(flat, flat).real)
    return total


def square(x: Any, mesh: DeviceMesh | None) -> float:
    """This rank's term of the squared 2-norm of the non-partial `x`."""
    return sum([_square(block) for block, _, first in _replicas(x, mesh) if first], 0.0)


def add_over_ranks(terms: Sequence[Sequence[float]], mesh: DeviceMesh | None) -> Any:
    """The sum of every rank's table of `terms`, by one all-reduce."""
    table = np.array(terms, np.float64)
    if mesh is not None and mesh.size > 1:
        mesh._transport.all_reduce(table, "sum", HOST)
    return table
