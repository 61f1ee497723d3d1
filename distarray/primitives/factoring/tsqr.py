"""Compress a tall matrix by a tree of QR factorisations (TSQR).

An m x n matrix becomes ``basis @ core``, where the basis has orthonormal columns and the core has
at most 2n rows. The first n rows pass into the core untouched. Householder reflections cannot tell
the remaining rows from an orthogonal mix of them, so LAPACK makes the same choices of sign on the
core as it would on the whole matrix, whatever the layout.
"""

from typing import Generic, NamedTuple

from distarray.backends.host import Block, DType
from distarray.graph.sharded import A, allocate, assemble, grid_of, placed_blocks, replicate
from distarray.layout.grid import GridLayout, Split, interval_order, replicated_layout, sized_split
from distarray.layout.plans.transposes import moved_dims
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.gathering import check_gather
from distarray.primitives.movement.redistribution import arranged, gridded

FAN_IN = 4
"""How many ranks' triangles one rank merges at each level of the tree."""


class _Level(NamedTuple):
    """One round of local factorisations."""

    before: GridLayout
    after: GridLayout
    kept: int
    """How many rows of this rank's block passed through untouched."""
    q: Block
    """The orthogonal factor of the others."""


class Compression(Generic[A]):
    """A tall matrix as ``basis @ core``. Leaving the `basis` out halves the work.

    Collective. Only triangles move, unless columns are sharded, which takes an all-to-all first.
    """

    def __init__(self, x: A, dtype: DType, *, basis: bool = True) -> None:
        n = x.shape[1]
        check_gather(min(x.shape[0], 2 * n) * n * dtype.itemsize)
        self._kind, self._mesh, self._dtype = type(x), x._mesh, dtype
        self._levels: list[_Level] = []
        x = by_rows(x)
        while not x._layout.replicated:
            x = self._factor_blocks(x, basis)
            x = arranged(x, _merged(grid_of(x)))
        self.core: Block = self._factor_blocks(x, basis)._block
        """The same on all ranks."""

    def _factor_blocks(self, x: A, basis: bool) -> A:
        before, n, xp = grid_of(x), x.shape[1], self._mesh._backend.xp
        split = before.splits[0]
        sizes = [min(stop, max(start, n) + n) - start for start, stop in split.cuts]
        after = before.with_axis(
            0, sum(sizes), sized_split(sizes, split.dims, interval_order(split))
        )
        blocks, kept, q = [], 0, None
        for ((start, stop), _), block in placed_blocks(x):
            kept = max(min(stop, n) - start, 0)
            rest = block[kept:].astype(self._dtype, copy=False)
            q, r = xp.linalg.qr(rest) if basis else (None, xp.linalg.qr(rest, "r"))
            blocks.append(xp.concatenate([block[:kept], r], dtype=self._dtype))
        self._levels.append(_Level(before, after, kept, q))
        return assemble(self._kind, self._mesh, after, blocks, self._dtype)

    def expand(self, small: Block) -> A:
        """``basis @ small``, with its rows cut as the matrix's are. All ranks have `small`."""
        x, width = replicate(self._kind, self._mesh, small), small.shape[1]
        for before, after, kept, q in reversed(self._levels):
            parts = fetch(x, after.with_axis(1, width))
            x = allocate(self._kind, self._mesh, before.with_axis(1, width), self._dtype)
            for part in parts:
                x._block[:kept] = part[:kept]
                self._mesh._backend.xp.matmul(q, part[kept:], out=x._block[kept:])
        return x


def by_rows(x: A) -> A:
    """The matrix `x` with whole rows in every block, for reading."""
    x = gridded(x)
    return arranged(x, moved_dims(grid_of(x), dict.fromkeys(grid_of(x).dims_of([1]), 0)))


def _merged(layout: GridLayout) -> GridLayout:
    """Where the next level works: on the first of each few neighbours, and at last on all ranks."""
    dims, cuts = layout.splits[0]
    order = interval_order(layout.splits[0])
    if len(order) <= FAN_IN:
        return replicated_layout(layout.mesh_shape, layout.shape)
    merged = [(0, 0)] * len(cuts)
    for first in range(0, len(order), FAN_IN):
        group = order[first : first + FAN_IN]
        merged[group[0]] = (cuts[group[0]][0], cuts[group[-1]][1])
    return layout.with_axis(0, layout.shape[0], Split(dims, tuple(merged)))
