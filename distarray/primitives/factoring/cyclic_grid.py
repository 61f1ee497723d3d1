"""Matrices dealt out to a grid of ranks in panels of both rows and columns, as in ScaLAPACK.

A panel then goes only along the grid's rows or columns, so that a factorisation sends each rank n^2
over the root of the number of ranks. A few ranks, or a prime number of them, are a grid of one row.
"""

from collections.abc import Callable, Sequence
from typing import Any, Generic

import numpy as np

from distarray.backends.host import Block, DType
from distarray.comm.agreement import together
from distarray.comm.groups import solitary
from distarray.comm.runs import Runs
from distarray.graph.sharded import A, assemble, grid_of
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Interval, Shape
from distarray.layout.grid import GridLayout, block_layout, placed_layout
from distarray.layout.lattice import lattice_of
from distarray.layout.placements import Placement, Shard
from distarray.primitives.factoring.cyclic import CyclicMatrix, panel_width
from distarray.primitives.movement.meshes import move
from distarray.primitives.movement.redistribution import assign


class CyclicGrid(Generic[A]):
    """A writable copy of a matrix. Making one is collective, as are all methods that move data.

    Panel k of the rows is dealt to row ``k % height`` of the grid. There, those rows are a
    `CyclicMatrix`. A *strip* is any block that has this rank's `rows` of some columns.
    """

    def __init__(self, x: A, dtype: DType) -> None:
        self._kind, self._home, self.backend = type(x), x._mesh, x._mesh._backend
        self._mesh = self._across = x._mesh
        self._down, self._axes = solitary(), tuple[Placement, ...]([Shard(1)] * x._mesh.ndim)
        if lattice := lattice_of(x._mesh.size):
            square = block_layout(lattice, (x._mesh.size,) * 2)
            self._mesh, self._axes = x._mesh._arranged(lattice), square.placements
            self._down = self._mesh._group(square.splits[0].dims)
            self._across = self._mesh[square.splits[1].dims]
        self._width, self._length = panel_width(x.shape[1], self._across.size), x.shape[0]
        self._holders = np.arange(self._length) // self._width % self._down.size
        """For each row of the matrix, the row of the grid that has it."""
        self.rows = np.flatnonzero(self._holders == self._down.rank)
        """Which rows of the matrix this rank has."""
        self._shape = x.shape
        self.local = CyclicMatrix(self.dealt(x) if lattice else x, dtype)
        self.panels = self.local.panels

    def _in_blocks(self, shape: Shape) -> GridLayout:
        return placed_layout(self._mesh._shape, shape, self._axes)

    def _in_strips(self, columns: int) -> GridLayout:
        across = self._across._shape
        return placed_layout(across, (len(self.rows), columns), (Shard(1),) * len(across))

    def _take(self, block: Block, rows: Any) -> Block:
        return block[self.backend.adopt(rows)]

    def _exchange(self, block: Block, going: Any, coming: Any, volume: int) -> Block:
        """Send row k of `block` to member ``going[k]`` of the grid's column.

        Row k of the result is from ``coming[k]``. Rows between two members keep their order.
        """
        size, backend = self._down.size, self.backend
        if size == 1:
            return block
        sends = Runs(
            self._take(block, going.argsort(kind="stable")), np.bincount(going, None, size)
        )
        arrived = backend.empty((len(coming), *block.shape[1:]), block.dtype)
        receives = Runs(arrived, np.bincount(coming, None, size))
        self._down.swap_runs(sends, receives, backend, volume * block.shape[1] * block.itemsize)
        del sends
        return self._take(arrived, coming.argsort(kind="stable").argsort())

    def _ways(self, layout: GridLayout) -> tuple[Any, Any, int]:
        """Who is dealt this rank's rows of `layout`, who has its `rows` there, and a bound."""
        cuts = layout.splits[0].cuts
        sources = np.repeat(np.arange(len(cuts)), cuts.sizes)[self.rows]
        return self._holders[slice(*cuts[self._down.rank])], sources, cuts.longest + self._width

    def dealt(self, x: A) -> A:
        """Any matrix `x` with as many rows, as strips that share its columns evenly.

        That is `x` itself if it lies so already. To write them back in either case, `store` them.
        """
        if self._down.size == 1 and x._layout is self._in_strips(x.shape[1]):
            return x
        x = move(x, self._mesh, self._in_blocks(x.shape))
        strip = self._exchange(x._block, *self._ways(grid_of(x)))
        return assemble(self._kind, self._across, self._in_strips(x.shape[1]), [strip], x.dtype)

    def store(self, strips: A, x: A) -> None:
        """Write to `x` the `strips` that were `dealt` of it."""
        if strips is not x:
            assign(x, self._undealt(strips, x._layout))

    def _undealt(self, strips: A, layout: Layout) -> A:
        """The inverse of `dealt`, with a `layout` for the mesh of the original."""
        blocks = self._in_blocks((self._length, strips.shape[1]))
        coming, going, volume = self._ways(blocks)
        block = self._exchange(strips._block, going, coming, volume)
        return move(
            assemble(self._kind, self._mesh, blocks, [block], block.dtype), self._home, layout
        )

    def collect(self, layout: Layout, dtype: DType) -> A:
        """The matrix as an ordinary array with `layout` and `dtype`."""
        if self._down.size == 1:
            return self.local.collect(layout, dtype)
        return self._undealt(self.local.collect(self._in_strips(self._shape[1]), dtype), layout)

    def before(self, row: int) -> int:
        """How many of this rank's rows come before `row`."""
        return int(self.rows.searchsorted(row))

    def _place(self, panel: Interval) -> tuple[int, int]:
        """The row and the column of the grid that have `panel` of the rows and of the columns."""
        number = panel[0] // self._width
        return number % self._down.size, number % self._across.size

    def columns(self, panel: Interval) -> Block | None:
        """The strip of `panel`, if this rank has those columns."""
        return dict(self.local.own_panels()).get(panel)

    def factor(
        self,
        panel: Interval,
        stop: int,
        results: Sequence[tuple[Shape, DType]],
        kernel: Callable[[Block], Sequence[Block]],
    ) -> list[Block]:
        """Have one rank overwrite `panel`, from its diagonal down to row `stop`, by `kernel`.

        All ranks get the kernel's small `results`, or its exception.
        """
        (row, column), start, strip = self._place(panel), panel[0], self.columns(panel)
        blocks = [self.backend.empty(*each) for each in results]
        own = slice(self.before(start), self.before(stop))
        going = np.full(own.stop - own.start, row)
        coming = self._holders[start : stop if row == self._down.rank else start]
        whole = None if strip is None else self._exchange(strip[own], going, coming, stop - start)
        with together(self._mesh._transport):
            if whole is not None and row == self._down.rank:
                for block, made in zip(blocks, kernel(whole)):
                    block[...] = made
        if strip is not None:
            self._down.broadcast(blocks, row, self.backend)
            if self._down.size > 1:
                strip[own] = self._exchange(whole, coming, going, stop - start)
        self._across._transport.broadcast(blocks, column, self.backend)
        return blocks

    def along_rows(self, panel: Interval, start: int, stop: int, dtype: DType) -> Block:
        """This rank's rows of `panel`, from row `start` up to `stop`, wherever the columns are."""
        first, last, strip = self.before(start), self.before(stop), self.columns(panel)
        block = self.backend.empty((last - first, panel[1] - panel[0]), dtype)
        if strip is not None:
            block[...] = strip[first:last]
        self._across._transport.broadcast([block], self._place(panel)[1], self.backend)
        return block

    def along_columns(self, panel: Interval, strip: Block, change: Callable[[Block], Any]) -> Block:
        """The rows `panel` of `strip`, on all of the grid's column, after `change` in place."""
        row, top = self._place(panel)[0], strip[self.before(panel[0]) : self.before(panel[1])]
        if row == self._down.rank:
            change(top)
        else:
            top = self.backend.empty((panel[1] - panel[0], strip.shape[1]), strip.dtype)
        self._down.broadcast([top], row, self.backend)
        return top

    def move_rows(self, strip: Block, sources: Any, targets: Any) -> None:
        """``matrix[targets] = matrix[sources]`` in the columns of `strip`, for a few rows."""
        senders, receivers = self._holders[sources], self._holders[targets]
        sent, received = senders == self._down.rank, receivers == self._down.rank
        rows = self._take(strip, self.rows.searchsorted(sources[sent]))
        arrived = self._exchange(rows, receivers[sent], senders[received], len(sources))
        strip[self.backend.adopt(self.rows.searchsorted(targets[received]))] = arrived

    def turned(self, rows: Block, start: int) -> Block:
        """From this rank's `rows` of a panel from `start` on, those numbered as its columns."""
        wanted = self.local.indices_from(start)
        if self._down.size == 1:
            return self._take(rows, wanted - start)
        holders, own = self._holders[wanted], self.rows[self.before(start) :]
        block = self.backend.empty((len(wanted), rows.shape[1]), rows.dtype)
        runs = Runs(block, np.bincount(holders, None, self._down.size))
        mine = own.searchsorted(wanted[holders == self._down.rank])
        runs[self._down.rank][0][...] = self._take(rows, mine)
        self._down.all_gather(runs, self.backend)
        return self._take(block, holders.argsort(kind="stable").argsort())
