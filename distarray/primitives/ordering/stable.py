"""The stable order of a block.

NumPy sorts integers several times faster than it finds their order. So each value becomes an
integer that compares alike, with its position in the last bits.
"""

from typing import Any

import numpy as np

from distarray.backends.host import HOST, Backend, Block

_LEAST_SIZE, _LENGTHS = 1 << 11, range(1 << 4, 1 << 32)
"""The blocks, and the lengths of their lanes, for which that pays."""
_LONG_RUN = 64
"""A merge sort is quicker still if ascending runs are longer than this, on average."""


def stable_order(block: Block, backend: Backend, axis: int = -1) -> Block:
    """The stable argsort of a block."""
    length, dtype = block.shape[axis], block.dtype
    fits = backend is HOST and dtype.char in "ilqILQfd" and dtype.isnative
    if not (fits and block.size >= _LEAST_SIZE and length in _LENGTHS):
        return backend.xp.argsort(block, axis, kind="stable")
    turned = np.moveaxis(block, axis, -1)
    lanes, step = turned.reshape(-1, length), max(backend.tile_elements // length, 1)
    if np.count_nonzero(lanes[0, 1:] < lanes[0, :-1]) * _LONG_RUN < length - _LONG_RUN:
        return np.argsort(block, axis, kind="stable")
    order = backend.empty(lanes.shape, np.dtype(np.intp))
    for start in range(0, len(lanes), step):
        _find_order(lanes[start : start + step], order[start : start + step])
    return np.moveaxis(order.reshape(turned.shape), -1, axis)


def _find_order(lanes: Any, order: Any) -> None:
    keys, length = order.view(np.uint64), lanes.shape[1]
    _number(lanes, keys)
    bits = (length - 1).bit_length()
    if lost := max(int(keys.max()).bit_length() + bits - 64, 0):
        keys >>= lost
    keys <<= bits
    keys |= np.arange(length, dtype=np.uint32)
    keys.sort()
    ties = (keys[:, 1:] ^ keys[:, :-1]) < 1 << bits if lost else None
    keys &= (1 << bits) - 1
    if ties is not None and ties.any():
        _break_ties(lanes, order, ties)


def _number(values: Any, keys: Any) -> None:
    """Fill `keys` with integers from 0 on that compare as `values` do in a sort."""
    size = values.itemsize
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):  # Adding turns -0.0 into 0.0.
            values = np.add(values, 0, keys.view(values.dtype) if size == 8 else None)
        if np.isnan(least := values.min()):
            values[np.isnan(values)] = np.nan  # NaNs differ in sign and payload.
        values = values.view(f"i{size}")
        if not least >= 0:  # The bits of negative numbers count the other way.
            signs = values >> 8 * size - 1
            signs &= np.iinfo(values.dtype).max
            values ^= signs
    np.subtract(values, values.min(), keys.view(np.int64), dtype=np.int64, casting="unsafe")


def _break_ties(lanes: Any, order: Any, ties: Any) -> None:
    """Order the neighbours that `ties` marks, which differ at most in bits that were lost."""
    tied = np.zeros(order.shape, bool)
    tied[:, 1:] = ties
    tied[:, :-1] |= ties
    if len(lanes) > 1:
        lane = tied.nonzero()[0]
        mending = np.lexsort((lanes[lane, order[tied]], lane))
    else:
        mending = lanes[0][order[tied]].argsort(kind="stable")
    order[tied] = order[tied][mending]
