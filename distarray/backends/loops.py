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

LARGE = 1 << 13
NARROW, WIDE_ROW = 48, 1024
"""Rows with fewer elements than the first are joined into rows with about as many as the second."""
_SHORT = 16
"""Up to this length, rows are reduced a column at a time."""
_FEW = 4
"""Up to this length, they are copied so too."""
_LONG_RUN = 64
"""From this length on, it hardly matters that NumPy starts its inner loop anew for each run."""
_REGROUPABLE = (np.add, np.minimum, np.maximum, np.logical_or, np.logical_and)
SLAB_BYTES = 1 << 19
_SQUARE = 128
_CACHE_PERIOD = 1 << 12
"""Addresses that are a multiple of this apart compete for the same few lines of the cache."""


def is_dense(block: Any) -> bool:
    """Whether `block` is on the host, large, and in C order."""
    return type(block) is np.ndarray and block.size >= LARGE and block.flags.c_contiguous


def call(kernel: Callable[..., Any], operands: Sequence[Any], outs: tuple[Any, ...]) -> None:
    """``kernel(*operands, out=outs)``, for an elementwise kernel."""
    out = outs[0]
    if len(outs) == 1 and is_dense(out) and 1 < (width := out.shape[-1]) < NARROW:
        is_row = [np.shape(x)[-1:] == (width,) == (np.size(x),) for x in operands]
        whole = [is_dense(x) and x.shape == out.shape for x in operands]
        fits = [row or full or not np.ndim(x) for x, row, full in zip(operands, is_row, whole)]
        if any(is_row) and all(fits) and not _shifts(operands, out):
            count = WIDE_ROW // width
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
    if target.size < 8 * LARGE or not (type(target) is type(source) is np.ndarray):
        target[...] = source
        return
    axes = _fastest_axis(target), _fastest_axis(source)
    if target.shape == source.shape and _is_choppy(target, source, axes[0]):
        target, source = (np.moveaxis(block, axes[0], -1) for block in (target, source))
        step = max(SLAB_BYTES // 4 // target[0].nbytes, 1)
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


def repeat(block: Any, counts: Any, axis: int) -> Any:
    """``block.repeat(counts, axis)``, in pooled memory if there is one count for all."""
    if type(block) is not np.ndarray or type(counts) is not int or block.size * counts < LARGE:
        return block.repeat(counts, axis)
    before, length, after = block.shape[:axis], block.shape[axis], block.shape[axis + 1 :]
    out = allocate((*before, length * counts, *after), block.dtype)
    width = prod(after)
    if (counts if width == 1 else width) >= _LONG_RUN or (width == 1 and counts <= _FEW):
        target = out.reshape(*before, length, counts, *after)
        copy(target, np.broadcast_to(np.expand_dims(block, axis + 1), target.shape))
        return out
    rows, target = block.reshape(-1, width), out.reshape(-1, counts * width)
    step = max(4 * LARGE // (counts * width), 1)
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
    is_large = key[0].size * width >= WIDE_ROW
    if not (is_flat and is_large and block.dtype.kind in kinds and _widens(values[0], block)):
        ufunc.at(block, key[0] if len(key) == 1 else key, *values)
        return
    rows = np.broadcast_to(values[0], key[0].shape + rest).reshape(-1, width)
    first, *others = [index.reshape(-1) for index in key]
    step = max(8 * LARGE // width, 1)
    for start in range(0, len(rows), step):
        places, part = first[start : start + step], rows[start : start + step]
        for index, length in zip(others, block.shape[1:]):
            places = places * length + index[start : start + step]
        if width > 1:
            places = np.add.outer(places * width, np.arange(width)).ravel()
        ufunc.at(block.reshape(-1), places, part.astype(block.dtype, copy=False).reshape(-1))


def _widens(values: Any, block: Any) -> bool:
    return values.dtype.kind in "biufc" and np.can_cast(values.dtype, block.dtype)


def _shifts(operands: Sequence[Any], out: Any) -> bool:
    """Whether a first call could overwrite what a second one reads."""
    arrays = [x for x in operands if isinstance(x, np.ndarray) and x is not out]
    return any([np.may_share_memory(x, out) for x in arrays])


def reduce(ufunc: np.ufunc, block: Any, axes: tuple[int, ...], dtype: Any, keepdims: bool) -> Any:
    """``ufunc.reduce``, up to the rounding of sums."""
    if is_dense(block) and axes == tuple(range(len(axes))) and ufunc in _REGROUPABLE:
        kept = block.shape[len(axes) :]
        if axes and 1 < (width := prod(kept)) < NARROW:
            flat, length = block.ravel(), WIDE_ROW // width * width
            head = flat.size - flat.size % length
            total = ufunc.reduce(flat[:head].reshape(-1, length), 0, dtype).reshape(-1, width)
            total = ufunc.reduce(total, 0, dtype)
            if head < flat.size:
                ufunc(total, ufunc.reduce(flat[head:].reshape(-1, width), 0, dtype), out=total)
            return total.reshape((1,) * (len(axes) * keepdims) + kept)
    short = axes == (block.ndim - 1,) and 1 < block.shape[-1] <= _SHORT
    if short and is_dense(block) and ufunc in _REGROUPABLE and block.dtype.char in "?ilfdFD":
        return _reduce_columns(ufunc, block, dtype).reshape(block.shape[:-1] + (1,) * keepdims)
    return ufunc.reduce(block, axes, dtype, keepdims=keepdims)


def _reduce_columns(ufunc: np.ufunc, block: Any, dtype: Any) -> Any:
    """Reduce short rows by combining whole columns, of as many rows as stay in cache."""
    rows = block.reshape(-1, block.shape[-1])
    total = allocate((len(rows),), ufunc.reduce(rows[:0], 1, dtype).dtype)
    for start in range(0, len(rows), LARGE // 2):
        first, *others = rows[start : start + LARGE // 2].T
        part = total[start : start + LARGE // 2]
        part[...] = first
        for column in others:
            ufunc(part, column, out=part, dtype=part.dtype, casting="unsafe")
    return total


def has_wide_rows(block: Any, axis: int) -> bool:
    """Whether to go along `axis` a row at a time. NumPy takes a column, and misses the cache."""
    return is_dense(block) and prod(block.shape[axis + 1 :]) >= WIDE_ROW // 4


def accumulate(ufunc: np.ufunc, block: Any, axis: int, dtype: Any, out: Any) -> Any:
    """``ufunc.accumulate``, into `out`."""
    if not (ufunc in _REGROUPABLE and has_wide_rows(block, axis) and block.dtype == out.dtype):
        return ufunc.accumulate(block, axis, dtype, out)
    rows, totals = np.moveaxis(block, axis, 0), np.moveaxis(out, axis, 0)
    totals[0] = rows[0]
    for before, row, total in zip(totals, rows[1:], totals[1:]):
        ufunc(before, row, out=total)
    return out


def transform(
    function: Callable[..., Any], block: Any, axis: int, length: int, dtype: Any, spare: bool
) -> Any:
    """``function(block, axis=axis)``, a Fourier transform. A `spare` block may be overwritten."""
    if not is_dense(block):
        return function(block, axis=axis)
    shape = (*block.shape[:axis], length, *block.shape[axis + 1 :])
    alike = (shape, dtype) == (block.shape, block.dtype)
    out = block if spare and alike else allocate(shape, dtype)
    inner = prod(shape[axis + 1 :])
    columns = SLAB_BYTES // (length * out.itemsize)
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
