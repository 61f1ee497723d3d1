"""Arrange large host blocks so that NumPy's loops run at full speed. Others get the plain call.

NumPy starts its inner loop anew for each row of a broadcast or of a sum over rows, so with three
columns that takes ten times as long as the arithmetic. Here, many such rows are taken as one.
"""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from distarray.backends.buffers import allocate

_LARGE = 1 << 13
NARROW, _WIDE = 48, 1024
"""Rows with fewer elements than the first are joined into rows with about as many as the second."""
_SHORT = 16
"""Up to this length, rows are reduced a column at a time."""
_FEW = 4
"""Up to this length, they are copied so too."""
_LONG_RUN = 64
"""From this length on, it hardly matters that NumPy starts its inner loop anew for each run."""
_REGROUPABLE = (np.add, np.minimum, np.maximum, np.logical_or, np.logical_and)
_SLAB_BYTES = 1 << 19
_SQUARE, _PAIRS = 128, 512
_NEEDS_ORDER = 32
"""A shorter table takes less time to search than values take to be ordered."""
_CACHE_PERIOD = 1 << 12
"""Addresses that are a multiple of this apart compete for the same few lines of the cache."""


def _is_dense(block: Any) -> bool:
    return type(block) is np.ndarray and block.size >= _LARGE and block.flags.c_contiguous


def call(kernel: Callable[..., Any], operands: Sequence[Any], outs: tuple[Any, ...]) -> None:
    """``kernel(*operands, out=outs)``, for an elementwise kernel."""
    out = outs[0]
    if len(outs) == 1 and _is_dense(out) and 1 < (width := out.shape[-1]) < NARROW:
        is_row = [np.shape(x)[-1:] == (width,) == (np.size(x),) for x in operands]
        whole = [_is_dense(x) and x.shape == out.shape for x in operands]
        fits = [row or full or not np.ndim(x) for x, row, full in zip(operands, is_row, whole)]
        if any(is_row) and all(fits) and not _shifts(operands, out):
            count = _WIDE // width
            head = out.size - out.size % (count * width)
            rows = [np.tile(x.ravel(), count) if row else x for x, row in zip(operands, is_row)]
            for part, length in ((slice(head), count * width), (slice(head, None), width)):
                cut = [
                    x.ravel()[part].reshape(-1, length) if full else x[:length] if row else x
                    for x, row, full in zip([*rows, out], [*is_row, False], [*whole, True])
                ]
                kernel(*cut[:-1], out=(cut[-1],))
            return
    kernel(*operands, out=outs)


def copy(target: Any, source: Any) -> None:
    """``target[...] = source``, for blocks that do not overlap.

    To transpose, NumPy reads one element of each row and comes back for the next. If the rows
    compete for the same lines of the cache, those are gone by then. So squares of the source first
    go to rows of an odd length. Very short rows are copied a column at a time.
    """
    if target.size < 8 * _LARGE or not (type(target) is type(source) is np.ndarray):
        target[...] = source
        return
    axes = _fastest_axis(target), _fastest_axis(source)
    if target.shape == source.shape and _is_choppy(target, source, axes[0]):
        target, source = (np.moveaxis(block, axes[0], -1) for block in (target, source))
        step = max(_SLAB_BYTES // 4 // target[0].nbytes, 1)
        for start, column in product(range(0, len(target), step), range(target.shape[-1])):
            target[start : start + step, ..., column] = source[start : start + step, ..., column]
        return
    wide = target.shape == source.shape and min([target.shape[k] for k in axes]) >= _SQUARE // 2
    if not wide or axes[0] == axes[1] or source.strides[axes[0]] % (_CACHE_PERIOD // 4):
        target[...] = source
        return
    target, source = (np.moveaxis(block, axes, (-2, -1)) for block in (target, source))
    scratch, starts = np.empty((_SQUARE, _SQUARE + 1), source.dtype), map(range, target.shape[:-2])
    for *plane, i, j in product(*starts, *[range(0, n, _SQUARE) for n in target.shape[-2:]]):
        square = (*plane, slice(i, i + _SQUARE), slice(j, j + _SQUARE))
        rows, columns = source[square].shape
        scratch[:rows, :columns] = source[square]
        target[square] = scratch[:rows, :columns]


def _is_choppy(target: Any, source: Any, axis: int) -> bool:
    """Whether NumPy would start its inner loop anew after each few elements along `axis`."""
    length = target.shape[axis]
    next_row = length * target.strides[axis], length * source.strides[axis]
    return length <= _FEW and next_row not in zip(target.strides, source.strides)


def _fastest_axis(block: Any) -> int:
    steps = [abs(step) if n > 1 else np.inf for n, step in zip(block.shape, block.strides)]
    return steps.index(min(steps)) if steps else 0


def compress(block: Any, mask: Any) -> Any:
    """``block[mask]``. NumPy copies each run by itself, which is slow if the runs are short."""
    if not (_is_dense(block) and _is_dense(mask)) or _has_long_runs(chosen := mask.ravel()):
        return block[mask]
    rows = block.reshape(mask.size, *block.shape[mask.ndim :])
    out, filled = allocate((int(np.count_nonzero(chosen)), *rows.shape[1:]), block.dtype), 0
    for start in range(0, len(chosen), 8 * _LARGE):
        (places,) = chosen[start : start + 8 * _LARGE].nonzero()
        rows[start:].take(places, 0, out[filled : (filled := filled + len(places))], "clip")
    return out


def blend(mask: Any, chosen: Any, other: Any, out: Any) -> bool:
    """``out[...] = where(mask, chosen, other)`` by masking bits; False if that would not pay.

    NumPy's loop branches, and on a mask of short runs the processor mostly guesses wrong.
    """
    if not (_is_dense(mask) and type(out) is np.ndarray and mask.shape == out.shape):
        return False
    dtype = out.dtype
    if mask.dtype != bool or dtype.char not in "ilqfd" or _has_long_runs(mask.ravel()):
        return False
    if np.result_type(chosen, other) != dtype or not all(map(_is_exact, (chosen, other))):
        return False
    bits = np.dtype(f"i{dtype.itemsize}")
    chosen, other = (np.asarray(x, dtype).view(bits) for x in (chosen, other))
    change = mask.astype(bits)
    np.negative(change, change)
    change &= chosen ^ other
    np.bitwise_xor(change, other, out.view(bits))
    return True


def _is_exact(x: Any) -> bool:
    """Whether converting `x` is sure to do as ``where`` does."""
    return type(x) is not int or -(1 << 31) <= x < 1 << 31


def nonzero(block: Any) -> list[Any]:
    """``np.nonzero``. NumPy is many times quicker on a vector of booleans."""
    if not _is_dense(block) or block.dtype.kind not in "biuf":
        return list(np.nonzero(block))
    found = [(block if block.dtype == bool else block != 0).ravel().nonzero()[0]]
    for length in block.shape[:0:-1]:
        found.insert(0, np.floor_divide(found[0], length, allocate(found[0].shape, found[0].dtype)))
        for start in range(0, len(found[0]), 4 * _LARGE):
            part = slice(start, start + 4 * _LARGE)
            found[1][part] -= found[0][part] * length
    return found


def _has_long_runs(mask: Any) -> bool:
    """As far as some pairs of neighbours show."""
    step = len(mask) // _PAIRS | 1
    changes = mask[:-1:step] != mask[1::step]
    return bool(np.count_nonzero(changes) * _SHORT < len(changes))


def repeat(block: Any, counts: Any, axis: int) -> Any:
    """``block.repeat(counts, axis)``, in pooled memory if there is one count for all."""
    if type(block) is not np.ndarray or type(counts) is not int or block.size * counts < _LARGE:
        return block.repeat(counts, axis)
    before, length, after = block.shape[:axis], block.shape[axis], block.shape[axis + 1 :]
    out = allocate((*before, length * counts, *after), block.dtype)
    width = prod(after)
    if (counts if width == 1 else width) >= _LONG_RUN or (width == 1 and counts <= _FEW):
        target = out.reshape(*before, length, counts, *after)
        copy(target, np.broadcast_to(np.expand_dims(block, axis + 1), target.shape))
        return out
    rows, target = block.reshape(-1, width), out.reshape(-1, counts * width)
    step = max(4 * _LARGE // (counts * width), 1)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        target[part].reshape(-1, width)[...] = rows[part].repeat(counts, 0)
    return out


def at(ufunc: np.ufunc, block: Any, key: tuple[Any, ...], *values: Any) -> None:
    """``ufunc.at``, for indices of one shape that are in range and not negative.

    NumPy is ten times quicker if it gets one vector of indices into a vector, and values of that
    vector's dtype.
    """
    rest = block.shape[len(key) :]
    width = prod(rest)
    is_flat = type(block) is np.ndarray and (block.flags.c_contiguous or block.ndim == 1)
    # For floats, NumPy's quick `minimum.at` may differ in the sign of zero, or warn of a NaN.
    kinds = "iufc" if ufunc in (np.add, np.subtract) else "iu" if ufunc in _REGROUPABLE else ""
    is_large = key[0].size * width >= _WIDE
    if not (is_flat and is_large and block.dtype.kind in kinds and _widens(values[0], block)):
        ufunc.at(block, key[0] if len(key) == 1 else key, *values)
        return
    rows = np.broadcast_to(values[0], key[0].shape + rest).reshape(-1, width)
    first, *others = [index.reshape(-1) for index in key]
    step = max(8 * _LARGE // width, 1)
    for start in range(0, len(rows), step):
        places, part = first[start : start + step], rows[start : start + step]
        for index, length in zip(others, block.shape[1:]):
            places = places * length + index[start : start + step]
        if width > 1:
            places = np.add.outer(places * width, np.arange(width)).ravel()
        ufunc.at(block.reshape(-1), places, part.astype(block.dtype, copy=False).reshape(-1))


def _widens(values: Any, block: Any) -> bool:
    return values.dtype.kind in "biufc" and np.can_cast(values.dtype, block.dtype)


def sort(block: Any) -> None:
    """Sort a vector in place. NumPy compares narrow integers, which are far quicker counted."""
    dtype = block.dtype
    if not (_is_dense(block) and dtype.char in "bBhH" and len(block) >> 8 * dtype.itemsize):
        block.sort()
        return
    values = np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1)
    counts = np.zeros(len(values), np.intp)
    for start in range(0, len(block), 4 * _LARGE):
        np.add.at(counts, block[start : start + 4 * _LARGE].astype(np.intp), 1)
    block[...] = values.astype(dtype).repeat(counts[values])


def search_sorted(table: Any, values: Any, side: Any) -> Any:
    """``np.searchsorted``. A short table is quicker compared with entry by entry."""
    if len(table) < _NEEDS_ORDER and table.dtype.kind in "iuf" and values.dtype.kind in "iuf":
        table = table.astype(np.result_type(table.dtype, values.dtype), "C")
    # NumPy would convert any other table anew for each tile.
    ready = table.flags.c_contiguous and np.can_cast(values.dtype, table.dtype)
    is_short = ready and 1 < len(table) < _NEEDS_ORDER and table.dtype.kind in "iuf"
    if not (is_short and _is_dense(values) and (table[:-1] <= table[1:]).all()):
        return search(lambda part: np.searchsorted(table, part, side), values, len(table) * ready)
    precedes = np.less if np.searchsorted([0], 0, side) else np.less_equal
    flat, out = values.ravel(), allocate((values.size,), np.dtype(np.intp))
    for start in range(0, len(flat), 4 * _LARGE):
        tile = flat[start : start + 4 * _LARGE].astype(table.dtype, copy=False)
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
    if length < _NEEDS_ORDER or not _is_dense(values) or values.dtype.char not in "ilqfd":
        return function(values)
    flat, step = values.ravel(), min(4 * _LARGE, max(values.size // 32, _WIDE))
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
    steps = np.diff(values[: 4 * _SHORT].astype(float))
    if not 0 < most - least < np.inf or abs(steps).sum() < most - least:
        return None
    # NumPy sorts narrow integers by radix.
    return ((values - least) * (0xFFFF / (most - least))).astype(np.uint16).argsort(kind="stable")


def _shifts(operands: Sequence[Any], out: Any) -> bool:
    """Whether a first call could overwrite what a second one reads."""
    arrays = [x for x in operands if isinstance(x, np.ndarray) and x is not out]
    return any([np.may_share_memory(x, out) for x in arrays])


def reduce(ufunc: np.ufunc, block: Any, axes: tuple[int, ...], dtype: Any, keepdims: bool) -> Any:
    """``ufunc.reduce``, up to the rounding of sums."""
    if _is_dense(block) and axes == tuple(range(len(axes))) and ufunc in _REGROUPABLE:
        kept = block.shape[len(axes) :]
        if axes and 1 < (width := prod(kept)) < NARROW:
            flat, length = block.ravel(), _WIDE // width * width
            head = flat.size - flat.size % length
            total = ufunc.reduce(flat[:head].reshape(-1, length), 0, dtype).reshape(-1, width)
            total = ufunc.reduce(total, 0, dtype)
            if head < flat.size:
                ufunc(total, ufunc.reduce(flat[head:].reshape(-1, width), 0, dtype), out=total)
            return total.reshape((1,) * (len(axes) * keepdims) + kept)
    short = axes == (block.ndim - 1,) and 1 < block.shape[-1] <= _SHORT
    if short and _is_dense(block) and ufunc in _REGROUPABLE and block.dtype.char in "?ilfdFD":
        return _reduce_columns(ufunc, block, dtype).reshape(block.shape[:-1] + (1,) * keepdims)
    return ufunc.reduce(block, axes, dtype, keepdims=keepdims)


def _reduce_columns(ufunc: np.ufunc, block: Any, dtype: Any) -> Any:
    """Reduce short rows by combining whole columns, of as many rows as stay in cache."""
    rows = block.reshape(-1, block.shape[-1])
    total = allocate((len(rows),), ufunc.reduce(rows[:0], 1, dtype).dtype)
    for start in range(0, len(rows), _LARGE // 2):
        first, *others = rows[start : start + _LARGE // 2].T
        part = total[start : start + _LARGE // 2]
        part[...] = first
        for column in others:
            ufunc(part, column, out=part, dtype=part.dtype, casting="unsafe")
    return total


def _has_wide_rows(block: Any, axis: int) -> bool:
    """Whether to go along `axis` a row at a time. NumPy takes a column, and misses the cache."""
    return _is_dense(block) and prod(block.shape[axis + 1 :]) >= _WIDE // 4


def accumulate(ufunc: np.ufunc, block: Any, axis: int, dtype: Any, out: Any) -> Any:
    """``ufunc.accumulate``, into `out`."""
    if not (ufunc in _REGROUPABLE and _has_wide_rows(block, axis) and block.dtype == out.dtype):
        return ufunc.accumulate(block, axis, dtype, out)
    rows, totals = np.moveaxis(block, axis, 0), np.moveaxis(out, axis, 0)
    totals[0] = rows[0]
    for before, row, total in zip(totals, rows[1:], totals[1:]):
        ufunc(before, row, out=total)
    return out


def find_extreme(name: str, block: Any, axis: int | None) -> Any:
    """What "argmax" or "argmin" gives with ``keepdims``, without NumPy's transposed copy."""
    if axis is None or block.dtype.char not in "?bhilqBHILQfd" or not _has_wide_rows(block, axis):
        return getattr(np, name)(block, axis=axis, keepdims=True)
    rows = np.moveaxis(block, axis, 0)
    best = (np.maximum if name == "argmax" else np.minimum).reduce(rows, 0)
    has_nans, step = np.isnan(best).any(), max(_SLAB_BYTES // best.size, 1)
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
    if not _is_dense(block):
        return np.take_along_axis(block, index, axis)
    inner = prod(block.shape[axis + 1 :])
    flat = index.reshape(-1, inner) * inner
    flat += np.arange(inner)
    flat += np.arange(0, block.size, block.shape[axis] * inner)[:, None]
    return block.take(flat).reshape(index.shape)


def transform(
    function: Callable[..., Any], block: Any, axis: int, length: int, dtype: Any, spare: bool
) -> Any:
    """``function(block, axis=axis)``, a Fourier transform. A `spare` block may be overwritten."""
    if not _is_dense(block):
        return function(block, axis=axis)
    shape = (*block.shape[:axis], length, *block.shape[axis + 1 :])
    alike = (shape, dtype) == (block.shape, block.dtype)
    out = block if spare and alike else allocate(shape, dtype)
    inner = prod(shape[axis + 1 :])
    columns = _SLAB_BYTES // (length * out.itemsize)
    if not alike or block.strides[axis] % _CACHE_PERIOD or not 4 <= columns < inner:
        return function(block, axis=axis, out=out)
    # A few columns at a time, copied to rows of a length that spreads them over the cache.
    scratch = allocate((length, columns | 1), dtype)
    for source, target in zip(block.reshape(-1, length, inner), out.reshape(-1, length, inner)):
        for start in range(0, inner, columns):
            slab = scratch[:, : min(columns, inner - start)]
            slab[...] = source[:, start : start + columns]
            target[:, start : start + columns] = function(slab, axis=0, out=slab)
    return out
