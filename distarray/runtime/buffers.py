"""A bounded pool of large host buffers.

The kernel zeroes every page of a fresh allocation at first touch, which costs about as much as an
elementwise pass. A reused buffer has paid that already.
"""

import sys
from math import prod
from typing import Any

import numpy as np

from distarray.runtime.settings import config

POOLED_BYTES = 1 << 18
"""Smaller blocks come straight from NumPy."""

_ALIGNMENT = 64
"""A cache line. Vector stores that straddle two make an elementwise pass a fifth slower."""

_buffers: list[Any] = []
"""Least recently handed out first. Busy ones are listed too, to be reused once they fall idle."""


def _references(buffers: list[Any], position: int) -> int:
    return sys.getrefcount(buffers[position])


# Every array that shares a buffer's memory, a user's view included, refers to it as its base.
_IDLE_REFERENCES = _references([np.empty(0)], 0)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """An uninitialised C-ordered array."""
    nbytes = prod(shape) * dtype.itemsize
    if not POOLED_BYTES <= nbytes <= config.pool_limit:
        if nbytes > max(config.pool_limit, POOLED_BYTES):
            release()
        return np.empty(shape, dtype)
    for position in range(len(_buffers) - 1, -1, -1):
        fits = nbytes + _ALIGNMENT <= _buffers[position].size <= nbytes + nbytes // 8
        if fits and _references(_buffers, position) == _IDLE_REFERENCES:
            buffer = _buffers.pop(position)
            break
    else:
        buffer = _fresh(nbytes)
    _buffers.append(buffer)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % _ALIGNMENT)


def _fresh(nbytes: int) -> Any:
    # Slices of an array differ by a row or two; a little slack lets them share buffers.
    nbytes += nbytes // 64
    excess = sum(buffer.size for buffer in _buffers) + nbytes - config.pool_limit
    while _buffers and (excess > 0 or len(_buffers) >= 64):
        excess -= _buffers.pop(0).size
    try:
        return np.empty(nbytes, np.uint8)
    except MemoryError:
        release()
        return np.empty(nbytes, np.uint8)


def release() -> None:
    """Give this rank's idle pooled buffers back to the system. Not collective."""
    _buffers.clear()
