"""Lines: 1-D arrays cut over all ranks in rank order, so that rank order is element order."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.comm.runs import Runs
from distarray.graph.sharded import A, Sharded, grid_of
from distarray.layout.cuts import Cuts, Integers
from distarray.layout.grid import GridLayout, grid_layout, row_layout, sized_split
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.movement.redistribution import arranged, replicated
from distarray.primitives.viewing.reshaping import reshape

_IMBALANCE = 1.25


def even_line(x: A) -> A:
    """The elements of `x` in C order, as a line with the default split. For reading."""
    flat = x if x.ndim == 1 else reshape(x, (x.size,))
    return arranged(flat, row_layout(x._mesh._shape, (x.size,)))


def unordered_line(x: A) -> A:
    """The elements of `x` in any order, as a line. They stay where they are if that is balanced."""
    layout, count = x._layout, x._mesh.size
    if not isinstance(layout, GridLayout) or len(layout.dividing_dims) < x._mesh.ndim:
        return even_line(x)
    if layout.owners or layout.largest > _IMBALANCE * -(-x.size // count):
        return even_line(x)
    return line_of(x, x._block.reshape(-1), layout.volumes())


def cuts_of(line: Sharded) -> Cuts:
    """The interval of each rank."""
    return grid_of(line).splits[0].cuts


def positions_of(line: A) -> A:
    """``arange(len(line))``, cut as `line` is."""
    start, stop = cuts_of(line)[line._mesh._rank]
    block = line._mesh._backend.xp.arange(start, stop, dtype=np.intp)
    return line._make(line._mesh, line._layout, block)


def line_of(like: A, block: Block, sizes: Any = None) -> A:
    """The ranks' 1-D blocks end to end. Collective, unless their `sizes` are given."""
    mesh = like._mesh
    if sizes is None:
        sizes = mesh._transport.tabulate([len(block)])[:, 0]
    split = sized_split(sizes, tuple(range(mesh.ndim)))
    return like._make(mesh, grid_layout(mesh._shape, (split.cuts[-1][1],), [split]), block)


def items(line: Sharded, positions: Any) -> Any:
    """``line[positions]`` as a NumPy array on every rank. For a few non-negative positions."""
    backend, cuts = line._mesh._backend, cuts_of(line)
    distinct, inverse = np.unique(positions, return_inverse=True)
    rank, (firsts, lasts) = line._mesh._rank, distinct.searchsorted([cuts.starts, cuts.stops])
    mine = line._block[backend.adopt(distinct[firsts[rank] : lasts[rank]] - cuts[rank][0])]
    found = replicated(line_of(line, mine, lasts - firsts))
    return backend.to_host(found._block)[inverse, ...]


class _Deal:
    """The ranks' agreement that each sends rank k the next ``counts[k]`` elements of a block."""

    def __init__(self, mesh: DeviceMesh, counts: Any) -> None:
        self._mesh, self._going = mesh, np.asarray(counts, np.int64)
        self._coming = mesh._transport.transposed(self._going)
        totals = mesh._transport.tabulate([self._coming.sum(), self._going.sum()])
        self.sizes: Integers = totals[:, 0]
        self._most = int(totals.max())

    def send(self, block: Block, result: Block) -> None:
        sends, receives = Runs(block, self._going), Runs(result, self._coming)
        volume = self._most * block.itemsize
        self._mesh._transport.swap_runs(sends, receives, self._mesh._backend, volume)


def deal(mesh: DeviceMesh, blocks: list[Block], counts: Any) -> Integers:
    """Send rank k the next ``counts[k]`` elements of each block, and tell how many each rank gets.

    What comes is in rank order, and replaces the block in the list, which frees that.
    """
    dealing = _Deal(mesh, counts)
    for k in range(len(blocks)):
        result = mesh._backend.empty((int(dealing.sizes[mesh._rank]),), blocks[k].dtype)
        dealing.send(blocks[k], result)
        blocks[k] = result
    return dealing.sizes


def deal_evenly(line: A, block: Block, counts: Any, arrange: Callable[[Block, int], Any]) -> A:
    """`deal` one block, `arrange` what comes in place, and give the line the default split.

    `arrange` is also told where in the line that starts. What comes gets room on both sides, so
    that only the ranks' small surpluses are copied again.
    """
    mesh, dealing = line._mesh, _Deal(line._mesh, counts)
    sizes, even = dealing.sizes, row_layout(mesh._shape, line.shape)
    start = int(sizes[: mesh._rank].sum())
    stop, (first, last) = start + int(sizes[mesh._rank]), even.splits[0].cuts[mesh._rank]
    if max(abs(first - start), abs(last - stop)) > (last - first) // 8:
        dealt, result = (
            mesh._backend.empty((n,), block.dtype) for n in (stop - start, last - first)
        )
    else:
        edge = min(start, first)
        room = mesh._backend.empty((max(stop, last) - edge,), block.dtype)
        dealt, result = room[start - edge : stop - edge], room[first - edge : last - edge]
    dealing.send(block, dealt)
    arrange(dealt, start)
    deliver(line_of(line, dealt, sizes), even, [result], in_place=True)
    return line._make(mesh, even, result)
