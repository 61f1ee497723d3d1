"""Lines: 1-D arrays cut over all ranks in rank order, so that rank order is element order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distarray.engine.redistribution import arranged, replicated
from distarray.engine.reshaping import reshape
from distarray.engine.sharded import A, Sharded, grid_of
from distarray.layout.boxes import Interval
from distarray.layout.grid import grid_layout, row_layout, sized_split
from distarray.runtime.backend import HOST, Block
from distarray.runtime.mesh import DeviceMesh


def even_line(x: A) -> A:
    """The elements of `x` in C order, as a line with the default split. For reading."""
    flat = x if x.ndim == 1 else reshape(x, (x.size,))
    return arranged(flat, row_layout(x._mesh._shape, (x.size,)))


def cuts_of(line: Sharded) -> tuple[Interval, ...]:
    """The interval of each rank."""
    return grid_of(line).splits[0].cuts


def positions_of(line: A) -> A:
    """``arange(len(line))``, cut as `line` is."""
    start, stop = cuts_of(line)[line._mesh._rank]
    block = line._mesh._backend.xp.arange(start, stop, dtype=np.intp)
    return line._make(line._mesh, line._layout, block)


def line_of(like: A, block: Block, sizes: Sequence[int] | None = None) -> A:
    """The ranks' 1-D blocks end to end. Collective, unless their `sizes` are given."""
    mesh = like._mesh
    if sizes is None:
        sizes = _tabulate(mesh, [len(block)])[:, 0].tolist()
    split = sized_split(sizes, tuple(range(mesh.ndim)))
    return like._make(mesh, grid_layout(mesh._shape, (sum(sizes),), [split]), block)


def items(line: Sharded, positions: Any) -> Any:
    """``line[positions]`` as a NumPy array on every rank. For a few non-negative positions."""
    backend, cuts = line._mesh._backend, cuts_of(line)
    distinct, inverse = np.unique(positions, return_inverse=True)
    held = [distinct[slice(*distinct.searchsorted(cut))] - cut[0] for cut in cuts]
    mine = line._block[backend.adopt(held[line._mesh._rank])]
    found = replicated(line_of(line, mine, list(map(len, held))))
    return backend.to_host(found._block)[inverse, ...]


def _tabulate(mesh: DeviceMesh, row: Sequence[int]) -> Any:
    """Every rank's `row` of counts."""
    table = np.empty((mesh.size, len(row)), np.int64)
    table[mesh._rank] = row
    mesh._transport.all_gather({rank: [table[rank]] for rank in range(mesh.size)}, HOST)
    return table


class Deal:
    """An all-to-all in which each rank sends ``counts[k]`` consecutive elements to rank k.

    Making one is collective. It can then move any number of blocks, there and back.
    """

    def __init__(self, mesh: DeviceMesh, counts: Sequence[int]) -> None:
        self._mesh, self._table = mesh, _tabulate(mesh, counts)
        self.sizes: list[int] = self._table.sum(axis=0).tolist()
        """How many elements each rank gets."""

    def there(self, block: Block) -> Block:
        """What the ranks send to this one, in rank order. With one rank that is `block` itself."""
        return self._move(block, self._table)

    def back(self, block: Block) -> Block:
        """Return an answer for each element that came, to where that element was."""
        return self._move(block, self._table.T)

    def _move(self, block: Block, table: Any) -> Block:
        mesh, rank = self._mesh, self._mesh._rank
        if mesh.size == 1:
            return block
        result = mesh._backend.empty((int(table[:, rank].sum()),), block.dtype)
        sends, receives = _mail(block, table[rank]), _mail(result, table[:, rank])
        receives.pop(rank)[0][...] = sends.pop(rank)[0]
        most = int(max(table.sum(axis=0).max(), table.sum(axis=1).max()))
        mesh._transport.all_to_all(sends, receives, mesh._backend, most * block.itemsize)
        return result


def _mail(block: Block, counts: Any) -> dict[int, list[Block]]:
    cuts = sized_split(counts.tolist(), ()).cuts
    return {rank: [block[start:stop]] for rank, (start, stop) in enumerate(cuts)}
