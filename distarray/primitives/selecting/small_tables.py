"""Look indices up in a table that every rank can hold, as one more step of a chain.

So ``w * table[i] + (1 - w) * table[i + 1]`` stores neither the entries nor ``i + 1``.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from distarray.backends.host import HOST
from distarray.backends.programs import Entries, take
from distarray.graph import queue
from distarray.graph.schedule import SMALL_SHARE
from distarray.graph.sharded import A, Sharded, allocate, form_of
from distarray.graph.sites import AT_ONCE, current_watch
from distarray.graph.storage import DEFERRED
from distarray.layout.boxes import volume
from distarray.layout.grid import GridLayout
from distarray.primitives.binding import bind
from distarray.primitives.movement.redistribution import replicated
from distarray.primitives.reducing.folding import fold
from distarray.primitives.selecting.bounds import as_intp, greatest
from distarray.primitives.selecting.own_entries import defer, holds_numbers
from distarray.settings import config

_UNSIGNED = np.dtype(np.uintp)


def look_up_later(x: A, indices: Sequence[A]) -> A | None:
    """``x[*indices]``, deferred. None leaves it to `routing`.

    So does an index that is negative or out of bounds, of which a small all-reduce tells all ranks.
    """
    if not _fits(x, indices):
        return None
    mesh, layout = x._mesh, indices[0]._layout
    is_idle = not any(map(volume, layout.boxes(mesh._rank)))
    odd = not is_idle and any([_greatest(index) >= n for index, n in zip(indices, x.shape)])
    mesh._transport.all_reduce(any_odd := np.array(odd, np.int64), "max", HOST)
    if any_odd:
        return None
    entries = Entries(replicated(x)._block.flatten())
    if is_idle:
        return allocate(type(x), mesh, layout, x.dtype)
    flat = reduce(_flattened, zip(indices[1:], x.shape[1:]), indices[0])
    watch = current_watch() if config.defer else AT_ONCE
    return defer(take, (flat, entries, x.size - 1), x, form_of(mesh, layout, None, x.dtype), watch)


def _fits(x: Sharded, indices: Sequence[Sharded]) -> bool:
    """Whether `x` is small, and each axis has an array of integers, all in one large layout."""
    layout = indices[0]._layout
    if type(layout) is not GridLayout or layout.replicated or layout.partial:
        return False
    is_small = 0 < x.size * SMALL_SHARE <= layout.largest >= queue.large
    alike = [i._layout is layout and i._mesh is x._mesh and not i._strides for i in indices]
    integers = [i.dtype.kind in "iu" and i.dtype.isnative for i in indices]
    is_simple = len(indices) == x.ndim and all(alike + integers)
    return is_small and holds_numbers(x) and is_simple and not current_watch().raises


def _greatest(index: Sharded) -> int:
    """The `greatest` index in this rank's block. One that is deferred is not stored for that."""
    if index._storage is not DEFERRED and index.dtype.itemsize == _UNSIGNED.itemsize:
        return greatest(index._block)
    return int(fold(np.maximum, index, tuple(range(index.ndim)), _UNSIGNED, False).item())


def _flattened(outer: Any, inner: tuple[Any, int]) -> Any:
    """The index into two axes as if they were one."""
    index, length = inner
    return bind(np.add, (bind(np.multiply, (as_intp(outer), length), outer), as_intp(index)), outer)
