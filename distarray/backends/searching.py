"""Sort and search large host blocks, in the cases where NumPy's own loops are slow."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from distarray.backends.buffers import allocate
from distarray.backends.loops import LARGE, SLAB_BYTES, WIDE_ROW, has_wide_rows, is_dense

_GLANCE = 64
"""So many values show whether neighbours are close."""
_NEEDS_ORDER = 32
"""A shorter table takes less time to search than values take to be ordered."""


def sort(block: Any) -> None:
    """Sort a vector in place. NumPy compares narrow integers, which are far quicker counted."""
    dtype = block.dtype
    if not (is_dense(block) and dtype.char in "bBhH" and len(block) >> 8 * dtype.itemsize):
        block.sort()
        return
    values = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    counts = np.zeros(len(values), np.intp)
    for start in range(0, len(block), 4 * LARGE):
        np.add.at(counts, block[start : start + 4 * LARGE].astype(np.intp), 1)
    block[...] = values.astype(dtype).repeat(counts[values])


def search_sorted(table: Any, values: Any, side: Any) -> Any:
    """``np.searchsorted``. A short table is quicker compared with entry by entry."""
    if len(table) < _NEEDS_ORDER and table.dtype.kind in "iuf" and values.dtype.kind in "iuf":
        table = table.astype(np.result_type(table.dtype, values.dtype), "C")
    # NumPy would convert any other table anew for each tile.
    ready = table.flags.c_contiguous and np.can_cast(values.dtype, table.dtype)
    is_short = ready and 1 < len(table) < _NEEDS_ORDER and table.dtype.kind in "iuf"
    if not (is_short and is_dense(values) and (table[:-1] <= table[1:]).all()):
        return search(lambda part: np.searchsorted(table, part, side), values, len(table) * ready)
    precedes = np.less if np.searchsorted([0], 0, side) else np.less_equal
    flat, out = values.ravel(), allocate((values.size,), np.dtype(np.intp))
    for start in range(0, len(flat), 4 * LARGE):
        tile = flat[start : start + 4 * LARGE].astype(table.dtype, copy=False)
        places = np.full(len(tile), len(table), np.uint8)  # A NaN precedes nothing, and stays last.
        for entry in table:
            places -= precedes(tile, entry).view(np.uint8)
        out[start : start + len(tile)] = places
    return out.reshape(values.shape)


def search(function: Callable[[Any], Any], values: Any, length: int) -> Any:
    """``function(values)``, which looks each of them up in a sorted table of `length`.

    Each step of a binary search is a branch that the processor cannot predict, unless the last
    value went the same way. So each tile of values is first put roughly in order.
    """
    bits = 8 * values.itemsize
    if is_dense(values) and values.dtype.char in "bBhH" and values.size > 4 << bits:
        codes = np.arange(1 << bits, dtype=f"u{values.itemsize}")  # Each is looked up only once.
        return function(codes.view(values.dtype))[values.view(codes.dtype)]
    if length < _NEEDS_ORDER or not is_dense(values) or values.dtype.char not in "ilqfd":
        return function(values)
    flat, step = values.ravel(), min(4 * LARGE, max(values.size // 32, WIDE_ROW))
    out = allocate(flat.shape, function(flat[:1]).dtype)
    for start in range(0, len(flat), step):
        tile, found = flat[start : start + step], out[start : start + step]
        order = _rough_order(tile)
        if order is None:
            found[...] = function(tile)
        else:
            found[order] = function(tile.take(order))
    return out.reshape(values.shape)


@np.errstate(all="ignore")
def _rough_order(values: Any) -> Any:
    """What sorts `values` by their first 16 bits; None if neighbours are mostly close already."""
    least, most = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    steps = np.diff(values[:_GLANCE].astype(float))
    if not 0 < most - least < np.inf or abs(steps).sum() < most - least:
        return None
    # NumPy sorts narrow integers by radix.
    return ((values - least) * (0xFFFF / (most - least))).astype(np.uint16).argsort(kind="stable")


def find_extreme(name: str, block: Any, axis: int | None) -> Any:
    """What "argmax" or "argmin" gives with ``keepdims``, without NumPy's transposed copy."""
    if axis is None or block.dtype.char not in "?bhilqBHILQfd" or not has_wide_rows(block, axis):
        return getattr(np, name)(block, axis=axis, keepdims=True)
    rows = np.moveaxis(block, axis, 0)
    best = (np.maximum if name == "argmax" else np.minimum).reduce(rows, 0)
    has_nans, step = np.isnan(best).any(), max(SLAB_BYTES // best.size, 1)
    # Rows count down, so that the first one with the extreme has the highest score.
    countdown: Any = np.arange(len(rows), 0, -1).astype(np.min_scalar_type(len(rows)))
    countdown = countdown.reshape(-1, *[1] * best.ndim)
    scores = np.zeros(best.shape, countdown.dtype)
    for start in range(0, len(rows), step):
        slab = rows[start : start + step]
        hits = (slab == best) | np.isnan(slab) if has_nans else slab == best
        np.maximum(scores, (hits * countdown[start : start + step]).max(0), out=scores)
    return np.expand_dims(len(rows) - scores.astype(np.intp), axis)


def pick(block: Any, index: Any, axis: int) -> Any:
    """``take_along_axis``, for one `index` in each lane. A flat index is several times quicker."""
    if not is_dense(block):
        return np.take_along_axis(block, index, axis)
    inner = prod(block.shape[axis + 1 :])
    flat = index.reshape(-1, inner) * inner
    flat += np.arange(inner)
    flat += np.arange(0, block.size, block.shape[axis] * inner)[:, None]
    return block.take(flat).reshape(index.shape)
