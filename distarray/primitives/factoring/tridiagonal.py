"""The eigenproblem of a real tridiagonal matrix, by Cuppen's divide and conquer.

The rows of the eigenvectors are dealt out in turn, so every rank has a share of every join. A join
multiplies them by a matrix that each rank can generate, so only vectors are sent.
"""

from typing import NamedTuple

import numpy as np

from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import A, assemble
from distarray.layout.grid import even_split, replicated_layout, sized_split
from distarray.primitives.factoring.secular import RankOneUpdate
from distarray.primitives.movement.exchange import fetch

LEAF = 128
"""Up to this order, every rank has LAPACK solve the problem."""
_TILE_COLUMNS = 256


class _Solution(NamedTuple):
    values: Block
    rows: Block
    """This rank's rows of the eigenvectors."""
    ends: Block
    """Their first and last rows, which all ranks have."""


def _solve(diagonal: Block, beside: Block, own: Block, count: int, mesh: DeviceMesh) -> _Solution:
    """The `count` largest eigenpairs, ascending. `own` marks this rank's rows."""
    n, half = len(diagonal), len(diagonal) // 2
    if n <= LEAF:
        values, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
        return _Solution(values[-count:], vectors[own, -count:], vectors[[0, -1], -count:])
    link, diagonal = beside[half - 1], diagonal.copy()
    diagonal[half - 1 : half + 1] -= abs(link)
    top = _solve(diagonal[:half], beside[: half - 1], own[:half], half, mesh)
    bottom = _solve(diagonal[half:], beside[half:], own[half:], n - half, mesh)
    z = np.sqrt(abs(link)) * np.concatenate([top.ends[1], np.sign(link) * bottom.ends[0]])
    join = RankOneUpdate(np.concatenate([top.values, bottom.values]), z, mesh._transport)
    order, split = np.argsort(join.values, kind="stable")[-count:], len(top.rows)
    rows, ends = np.empty((split + len(bottom.rows), count)), np.empty((2, count))
    for start in range(0, count, _TILE_COLUMNS):
        tile = slice(start, start + _TILE_COLUMNS)
        upper, lower = np.split(join.vectors(order[tile]), [half])
        rows[:split, tile], rows[split:, tile] = top.rows @ upper, bottom.rows @ lower
        ends[0, tile], ends[1, tile] = top.ends[0] @ upper, bottom.ends[1] @ lower
    return _Solution(join.values[order], rows, ends)


def eigenvalues(diagonal: Block, beside: Block, count: int, mesh: DeviceMesh) -> Block:
    """The `count` largest eigenvalues, ascending, of a well scaled matrix that all ranks have."""
    return _solve(diagonal, beside, np.zeros(len(diagonal), bool), count, mesh).values


def eigenpairs(
    kind: type[A], diagonal: Block, beside: Block, count: int, mesh: DeviceMesh
) -> tuple[Block, Block]:
    """As `eigenvalues`, with this rank's even share of the eigenvectors, as whole columns."""
    n, dims = len(diagonal), tuple(range(mesh.ndim))
    hands = np.arange(n) % mesh.size
    values, rows, _ = _solve(diagonal, beside, hands == mesh._rank, count, mesh)
    whole, sizes = replicated_layout(mesh._shape, (n, count)), np.bincount(hands, None, mesh.size)
    dealt = whole.with_axis(0, n, sized_split(sizes.tolist(), dims))
    wanted = whole.with_axis(1, count, even_split(count, dims, mesh._shape))
    (columns,) = fetch(assemble(kind, mesh, dealt, [rows], rows.dtype), wanted)
    del rows
    return values, columns[np.argsort(np.argsort(hands, kind="stable"))]
