"""Lines: 1-D arrays cut over all ranks in rank order, so that rank order is element order."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.comm.runs import Runs
from distarray.graph.sharded import A, Sharded, grid_of
from distarray.layout.cuts import Cuts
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
    held = [distinct[slice(*distinct.searchsorted(cut))] - cut[0] for cut in cuts]
    mine = line._block[backend.adopt(held[line._mesh._rank])]
    found = replicated(line_of(line, mine, list(map(len, held))))
    return backend.to_host(found._block)[inverse, ...]


def deal(mesh: DeviceMesh, blocks: list[Block], counts: Sequence[int]) -> None:
    """Send rank k the next ``counts[k]`` elements of each block.

    What comes is in rank order, and replaces the block in the list, which frees that.
    """
    table = mesh._transport.tabulate(counts)
    for k in range(len(blocks)):
        result = mesh._backend.empty((int(table[:, mesh._rank].sum()),), blocks[k].dtype)
        _deal_into(result, mesh, blocks[k], table)
        blocks[k] = result


def deal_evenly(line: A, block: Block, counts: Sequence[int], arrange: Callable[[Block], Any]) -> A:
    """`deal` one block, `arrange` what comes in place, and give the line the default split.

    What comes gets room on both sides, so that only the ranks' small surpluses are copied again.
    """
    mesh, table = line._mesh, line._mesh._transport.tabulate(counts)
    sizes, even = table.sum(axis=0).tolist(), row_layout(mesh._shape, line.shape)
    start = sum(sizes[: mesh._rank])
    stop, (first, last) = start + sizes[mesh._rank], even.splits[0].cuts[mesh._rank]
    if max(abs(first - start), abs(last - stop)) > (last - first) // 8:
        dealt, result = (
            mesh._backend.empty((n,), block.dtype) for n in (stop - start, last - first)
        )
    else:
        edge = min(start, first)
        room = mesh._backend.empty((max(stop, last) - edge,), block.dtype)
        dealt, result = room[start - edge : stop - edge], room[first - edge : last - edge]
    _deal_into(dealt, mesh, block, table)
    arrange(dealt)
    deliver(line_of(line, dealt, sizes), even, [result], in_place=True)
    return line._make(mesh, even, result)


def _deal_into(result: Block, mesh: DeviceMesh, block: Block, table: Any) -> None:
    rank, most = mesh._rank, int(max(table.sum(axis=0).max(), table.sum(axis=1).max()))
    sends, receives = Runs(block, table[rank]), Runs(result, table[:, rank])
    mesh._transport.swap_runs(sends, receives, mesh._backend, most * block.itemsize)
