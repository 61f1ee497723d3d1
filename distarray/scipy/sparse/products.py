"""Products of sparse matrices. Of the other operand, only the rows that entries name are moved."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import Block
from distarray.primitives.contracting.zeros import guarded
from distarray.scipy.calls import is_sharded
from distarray.scipy.sparse.storage import Rows, cut_by, dense_from, even


def _times(block: Any, x: Block) -> Block:
    """``block @ x``, as `zero_wins` asks for it."""

    def product(values: Block, x: Block) -> Block:
        if values is block.data:
            return block @ x
        return type(block)((values, block.indices, block.indptr), block.shape) @ x

    return guarded(product)(block.data, x)


def times_dense(a: Rows, x: Any) -> DistArray:
    """``a @ x``, for a vector or a matrix. It is cut as the rows of `a` are."""
    if not is_sharded(x):
        return dense_from(a.mesh, a.splits[0], _times(a.block, np.asarray(x)))
    ghosts, block = a.planned()
    extended = ghosts.extend(cut_by(a.mesh, a.splits[1], x))
    return dense_from(a.mesh, a.splits[0], _times(block, extended))


def transpose_times_dense(a: Rows, x: Any) -> DistArray:
    """``a.T @ x``, without transposing `a`: sums for other ranks' columns are sent to them."""
    ghosts, block = a.planned()
    sums = _times(block.T, cut_by(a.mesh, a.splits[0], x))
    return dense_from(a.mesh, a.splits[1], ghosts.accumulate(sums))


def times_sparse(a: Rows, b: Rows) -> Rows:
    """``a @ b``."""
    ghosts, block = a.planned()
    rows = b.cut_as(a.mesh, (a.splits[1], b.splits[1])).fetch(ghosts)
    columns = b.splits[1] if b.mesh is a.mesh else even(a.mesh, b.shape[1])
    square = a.shape[0] == b.shape[1]
    return Rows(a.mesh, (a.splits[0], a.splits[0] if square else columns), block @ rows)


def at_entries(a: Rows, x: Any) -> Block:
    """The elements of the matrix `x`, which broadcasts to `a`, at this rank's entries of `a`."""
    if x.shape[0] == a.shape[0]:
        columns = 0 if x.shape[1] == 1 else a.block.indices
        return cut_by(a.mesh, a.splits[0], x)[a.row_numbers() - a.span[0], columns]
    if x.shape[1] == 1:
        return np.asarray(x).reshape(1)
    ghosts, block = a.planned()
    return ghosts.extend(cut_by(a.mesh, a.splits[1], x[0]))[block.indices]
