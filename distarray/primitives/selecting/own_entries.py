"""Find the entries of a table that this rank holds, in the pass that computes their indices.

For ``f[i + 1, j]`` one loop adds 1, checks both indices, loads the entry if it is here, and marks
it if it is not. So ``i + 1`` is never stored. For a write, the loop stores the entry's place
instead. All is local, and each rank chooses for itself whether to go this way.

A *key* has a part for each axis of the table: a deferred array, or a block that broadcasts to it.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import HOST, Block, DType
from distarray.backends.programs import Entries, kernel_of, place, take
from distarray.graph import queue
from distarray.graph.issuing import issue
from distarray.graph.lowering import Request
from distarray.graph.nodes import Recipe
from distarray.graph.sharded import A, Form, Sharded, form_of
from distarray.graph.sites import UNWATCHED, Watch, current_site
from distarray.graph.storage import DEFERRED
from distarray.layout.boxes import Box, extents
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout

_INDEX, _BOOL = np.dtype(np.intp), np.dtype(bool)
_LARGER, _MUCH_LARGER = 8, 32
"""The pass pays from so many times `queue.large` elements on; the second is for stored indices."""
_FEW = 16
"""It pays if at most one entry in so many is missing."""
_SAMPLE = 256
_BANDS = 64
"""A deferred index is computed again for the missing entries, in those of its bands with any."""


def holds_numbers(x: Sharded) -> bool:
    """Whether a chain can load the elements of `x`."""
    return x.dtype.kind in "biufc" and x.dtype.isnative and x._mesh._backend is HOST


def defer(function: Any, pieces: Sequence[Any], like: A, form: Form, watch: Watch) -> A:
    """Queue a `function` of indices, whose result has `form`. See `issue` for the `pieces`."""
    recipe = _recipe(function, form, tuple([isinstance(x, int) for x in pieces]))
    with queue.lock:
        return issue(recipe, pieces, like, None, current_site(1), watch)


@cached
def _recipe(function: Any, form: Any, are_numbers: tuple[bool, ...]) -> Recipe:
    box = form.layout.box(form.mesh._rank)
    kernel = kernel_of(function, (_INDEX,) * len(are_numbers), form.dtype, form.dtype)
    operands = tuple([(None if is_number else box,) for is_number in are_numbers])
    return Recipe(kernel, operands, box, tuple(range(len(box))), HOST, form)


class Own(NamedTuple):
    """What the pass has found, for each index in C order."""

    found: Block
    """The entries, or their places in `span`."""
    span: Block
    """The memory from the first element of the table's block to its last, as a vector."""
    is_missing: Block
    """Whether it names an entry of another rank, or is out of bounds."""
    missing: Block
    """The positions of those that do."""


def find_own(x: Sharded, key: Sequence[Any], layout: GridLayout, *, read: bool) -> Own | None:
    """This rank's part, in `layout`, of ``x[*key]`` or of its places. None if many are missing."""
    shape = layout.local_shape(x._mesh._rank)
    if any([isinstance(index, Sharded) for index in key]):
        pays = prod(shape) >= _LARGER * queue.large
    else:  # With no arithmetic to join, it gains only if compiled, and not by copying one index.
        pays = prod(shape) >= _MUCH_LARGER * queue.large and HOST.fuses() and (read or len(key) > 1)
    if not pays or len(key) < x.ndim or layout.replicated:
        return None
    if not (holds_numbers(x) and x._block.size and x._block.flags.aligned):
        return None
    block, itemsize = x._block, x.dtype.itemsize
    if any([stride < 0 or stride % itemsize for stride in block.strides]):
        return None
    axes = list(zip(key, x._layout.boxes(x._mesh._rank)[0], x.shape))
    if any([_strays(*axis) for axis in axes]):
        return None

    def step(function: Any, dtype: DType, *pieces: Any) -> Any:
        return defer(function, pieces, x, form_of(x._mesh, layout, None, dtype), UNWATCHED)

    places: Any = 0
    for (index, (start, stop), length), stride in zip(axes, block.strides):
        # The queue knows a block by its strides, so those have to show where it repeats.
        piece = index if isinstance(index, Sharded) else (np.broadcast_to(index, shape), x)
        places = step(place, _INDEX, places, piece, start, stop - start, length, stride // itemsize)
    low, high = HOST.bounds(block)
    # These need no copy, since they are read before anything can write to them.
    span = np.lib.stride_tricks.as_strided(block, [(high - low) // itemsize], [itemsize])
    results = [step(take, x.dtype, places, Entries(span), len(span) - 1) if read else places]
    results.append(step(np.less, _BOOL, places, 0))
    del places  # Or it might be stored.
    with queue.lock:
        queue.run(Request(tuple([y._held.slot for y in results if y._storage is DEFERRED])))
    found, is_missing = (y._block.reshape(-1) for y in results)
    is_few = np.count_nonzero(is_missing) * _FEW <= len(found)
    return Own(found, span, is_missing, np.flatnonzero(is_missing)) if is_few else None


def _strays(index: Any, cut: tuple[int, int], length: int) -> bool:
    """Whether a sample of a stored `index` into an axis of `length` is often outside this `cut`."""
    if isinstance(index, Sharded) or cut == (0, length):
        return False
    sample = index.flat[:: index.size // _SAMPLE | 1] % length
    return bool(np.count_nonzero((sample < cut[0]) | (sample >= cut[1])) * _FEW > len(sample))


def picked(index: Any, positions: Block, box: Box) -> Block:
    """What a part of a key has at ascending `positions`, which count through `box` in C order."""
    shape = extents(box)
    if not isinstance(index, Sharded):
        return np.broadcast_to(index, shape).flat[positions]
    values, row = np.empty(len(positions), _INDEX), prod(shape[1:])
    edges = [*range(0, shape[0], max(shape[0] // _BANDS, queue.large // row, 1)), shape[0]]
    cuts = positions.searchsorted(np.multiply(edges, row)).tolist()
    for (top, bottom), (first, last) in zip(pairwise(edges), pairwise(cuts)):
        if first < last:
            band = _rows(index, top, bottom, box)
            values[first:last] = band.flat[positions[first:last] - top * row]
    return values


def _rows(x: Sharded, top: int, bottom: int, box: Box) -> Block:
    """Some rows of the block of `x`, which is not stored for that."""
    (start, _), *others = box
    with queue.lock:
        if x._storage is DEFERRED:
            return queue.compute_part(x._held, ((start + top, start + bottom), *others))
    return x._block[top:bottom]
