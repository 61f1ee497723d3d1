"""Read a few entries of a large table, such as its diagonal, at indices that all ranks know.

No index has to be sent, and the result is replicated. So writing it back sends nothing either.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from distarray.backends.host import HOST
from distarray.graph.sharded import A, all_replicated, grid_of
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, unsplit

_MOST_BYTES = 1 << 17
_MOST_ROWS = 8
"""More rows are shared out, as that sends less. For single elements, it would send the indices."""
_LEAST_SHARE = 16
"""Each rank's block is so many times as large as the result, or more."""


def are_few(x: A, indices: Sequence[A], shape: Shape) -> bool:
    """Whether `share_entries` suits the grid `x`, and `indices` that broadcast to `shape`."""
    count, width = prod(shape), prod(x.shape[len(indices) :])
    if x._mesh._backend is not HOST or (width > 1 and count > _MOST_ROWS):
        return False
    is_small = 0 < count * width * x.dtype.itemsize <= _MOST_BYTES
    return (
        is_small and count * width * _LEAST_SHARE <= x._layout.largest and all_replicated(indices)
    )


def share_entries(x: A, indices: Sequence[A], shape: Shape) -> A:
    """``x[*indices]``, for indices that count from the start and are in bounds."""
    held, rank, depth = grid_of(x), x._mesh._rank, len(indices)
    layout = _result_layout(held, depth, shape)
    local_shape = layout.local_shape(rank)
    words = np.zeros(-(-prod(local_shape) * x.dtype.itemsize // 8), np.int64)
    found = np.ndarray(local_shape, x.dtype, words)
    if (box := held.box(rank)) is not None:
        key, is_own = [], np.ones(shape, bool)
        for index, (start, stop) in zip(indices, box):
            key.append(local := np.subtract(index._block, start, out=np.empty(shape, np.intp)))
            is_own &= local.view(np.uintp) < stop - start
        found[is_own] = x._block[tuple([local[is_own] for local in key])]
    # One rank has each entry, and the others have zeros there. Unlike a sum, this keeps all bits.
    x._mesh._group(held.dims_of(range(depth))).all_reduce(words, "or", HOST)
    return x._make(x._mesh, layout, found)


@cached
def _result_layout(held: GridLayout, depth: int, shape: Shape) -> GridLayout:
    splits = [*map(unsplit, shape), *held.splits[depth:]]
    return held.replace(shape=shape + held.shape[depth:], splits=splits)
