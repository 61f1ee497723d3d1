"""Matrices dealt out to all ranks in panels of columns, as blocked factorisations need them.

Dealing in turn keeps every rank busy while the part that is left to factor shrinks. A whole column
on one rank makes the search for its pivot local.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Generic

import numpy as np

from distarray.backends import lapack
from distarray.backends.host import Block, DType
from distarray.comm.agreement import together
from distarray.graph.sharded import A, assemble
from distarray.layout.box_layout import Layout, box_layout
from distarray.layout.boxes import Interval, Shape
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.movement.redistribution import redistribute, reduced

MIN_WIDTH = 64
"""The narrowest panel."""
MAX_WIDTH = 256
_STRIP_ELEMENTS = 1 << 20
"""Bounds the temporary of an update."""


def subtract_product(target: Block, left: Block, right: Block) -> None:
    """``target -= left @ right``, in place or else some rows at a time."""
    if lapack.subtract_product(target, left, right):
        return
    step = max(_STRIP_ELEMENTS // max(target.shape[1], 1), 256)
    for start in range(0, len(target), step):
        target[start : start + step] -= left[start : start + step] @ right


def panel_width(columns: int, ranks: int, widest: int = MAX_WIDTH) -> int:
    """The width that gives each of `ranks` several panels, unless messages would cost more."""
    least = min(max(columns // 10, MIN_WIDTH), 3 * MIN_WIDTH // 2)
    return min(max(columns // (8 * ranks), least), widest)


class CyclicMatrix(Generic[A]):
    """A writable copy of a matrix: panel k is on rank ``k % size``. Making one is an all-to-all."""

    def __init__(self, x: A, dtype: DType, widest: int = MAX_WIDTH) -> None:
        x = reduced(x)
        self._kind, self._mesh = type(x), x._mesh
        (rows, columns), size, self.backend = x.shape, x._mesh.size, x._mesh._backend
        width = panel_width(columns, size, widest)
        self.panels = [(k, min(k + width, columns)) for k in range(0, columns, width)]
        """The columns of each panel."""
        dealt = [self.panels[rank::size] for rank in range(size)]
        boxes = [[((0, rows), panel) for panel in hand] for hand in dealt]
        self._layout = box_layout(x._mesh._shape, x.shape, boxes)
        self._own = dealt[x._mesh._rank]
        self._width = width
        self._block = self.backend.empty((rows, sum([b - a for a, b in self._own])), x.dtype)
        deliver(x, self._layout, [block for _, block in self.own_panels()])
        self._block = self._block.astype(dtype, copy=False)

    def own_panels(self) -> Iterator[tuple[Interval, Block]]:
        """Each of this rank's panels, and a view of it."""
        for k, panel in enumerate(self._own):
            yield panel, self._block[:, k * self._width : (k + 1) * self._width]

    def columns_from(self, start: int) -> Block:
        """A view of this rank's panels that start at `start` or later, side by side."""
        return self._block[:, self._width * sum([first < start for first, _ in self._own]) :]

    def columns_before(self, start: int) -> Block:
        """A view of this rank's other panels."""
        return self._block[:, : self._width * sum([first < start for first, _ in self._own])]

    def indices_from(self, start: int) -> Block:
        """Which columns of the matrix `columns_from` gives."""
        ranges = [np.arange(*panel) for panel in self._own if panel[0] >= start]
        return np.concatenate([np.arange(0), *ranges])

    def total(self, part: Block) -> Block:
        """The sum of all ranks' C-contiguous `part`s, in its place."""
        self._mesh._transport.all_reduce(part, "sum", self.backend)
        return part

    def share(
        self,
        panel: Interval,
        results: Sequence[tuple[Shape, DType]],
        kernel: Callable[[Block], Sequence[Block]],
    ) -> list[Block]:
        """Run `kernel` on `panel` where it lies; all ranks get its `results`, or its exception."""
        group, blocks = self._mesh._transport, [self.backend.empty(*each) for each in results]
        root = panel[0] // self._width % group.size
        with together(group):
            if group.rank == root:
                for block, made in zip(blocks, kernel(dict(self.own_panels())[panel])):
                    block[...] = made
        for block in blocks:
            group.broadcast([block], root, self.backend)
        return blocks

    def collect(self, layout: Layout, dtype: DType) -> A:
        """The matrix as an ordinary array with `layout` and `dtype`."""
        blocks = [block.astype(dtype, copy=False) for _, block in self.own_panels()]
        return redistribute(assemble(self._kind, self._mesh, self._layout, blocks, dtype), layout)
