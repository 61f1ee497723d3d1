"""Work at scattered points of a grid, on the ranks that hold their cells.

The adjoints of interpolation add to the nodes around each point, so the points go to the nodes.
"""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array
from distarray.backends.host import HOST, Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import assemble, blocks_of, grid_of
from distarray.layout.grid import placed_layout, unsplit
from distarray.layout.placements import Shard
from distarray.primitives.movement.ghosts import Ghosts
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.primitives.selecting.routes import Route
from distarray.scipy.blocks import rows_layout


def own_rows(mesh: DeviceMesh, x: Any) -> Block:
    """This rank's block of `x` in the `rows_layout`, for reading."""
    return arranged(as_array(x, mesh), rows_layout(mesh, x.shape))._block


def cut_along_one(x: DistArray, count: int) -> tuple[DistArray, int]:
    """`x` cut evenly among all ranks along one of its first `count` axes, and that axis."""
    axis = next((axis for axis in grid_of(gridded(x)).sharded_axes if axis < count), 0)
    return arranged(x, placed_layout(x._mesh._shape, x.shape, (Shard(axis),) * x._mesh.ndim)), axis


def sent_to_holders(x: DistArray, axis: int, cells: Block, *columns: Block) -> list[Block]:
    """Send each of this rank's rows of `columns` to the rank that holds its cell along `axis`.

    `x` is as `cut_along_one` returns it. Of the rows that arrive here, the results are the
    positions that they had among those of all ranks, and then the `columns`.
    """
    mesh, ends = x._mesh, [stop for _, stop in grid_of(x).splits[axis].cuts]
    counts = mesh._transport.all_gather_objects(len(cells))
    parts = [np.arange(len(cells)) + sum(counts[: mesh._rank]), *columns]
    arrived = [[part[:0] for part in parts]]
    route = Route(mesh._transport, HOST, np.searchsorted(ends, cells, "right"), max(*counts, 1))
    route.deliver(parts, lambda *rows: arrived.append(list(rows)))
    return list(map(np.concatenate, zip(*arrived)))


class Slab:
    """This rank's block of `x`, with the others' layers along `axis` that it has `needed`.

    `x` is as `cut_along_one` returns it. Making a slab, and all but `renumbered`, is collective.
    """

    def __init__(self, x: DistArray, axis: int, needed: Block) -> None:
        self._x, self._axis = x, axis
        self._ghosts = Ghosts(x._mesh._transport, grid_of(x).splits[axis], needed)
        self.renumbered = self._ghosts.renumbered

    def fetched(self) -> Block:
        """The values, for reading."""
        return self._ghosts.extend(self._x._block.swapaxes(0, self._axis)).swapaxes(0, self._axis)

    def summed(self, terms: Block) -> DistArray:
        """The sum of all ranks' `terms`, which lie as their slabs do, and may be overwritten."""
        own = self._ghosts.accumulate(terms.swapaxes(0, self._axis)).swapaxes(0, self._axis)
        x, block = self._x, np.ascontiguousarray(own)
        return assemble(DistArray, x._mesh, x._layout, [block], block.dtype)


def rows_at(x: DistArray, index: DistArray) -> DistArray:
    """``x[index]`` for a sharded vector of indices from 0 up. Only the rows that they name move."""
    index, x = gridded(index), cut_along_one(as_array(x, index._mesh), 1)[0]
    own, grid = next(iter(blocks_of(index)), np.empty(0, index.dtype)), grid_of(index)
    low, high = (int(own.min()), int(own.max()) + 1) if own.size else (0, 0)
    if high - low <= own.size:  # Indices repeat, so a table of their range beats a search.
        own = own - low
        named = np.zeros(high - low, bool)
        named[own] = True
        needed = np.flatnonzero(named) + low
        slab, places = Slab(x, 0, needed), np.zeros(high - low, np.intp)
        places[named] = slab.renumbered(needed)
        rows = slab.fetched().take(places, 0).take(own, 0)
    else:
        slab = Slab(x, 0, own)
        rows = slab.fetched().take(slab.renumbered(own), 0)
    splits = grid.splits + tuple(map(unsplit, x.shape[1:]))
    layout = grid.replace(shape=index.shape + x.shape[1:], splits=splits)
    return assemble(DistArray, index._mesh, layout, [rows] * len(blocks_of(index)), x.dtype)
