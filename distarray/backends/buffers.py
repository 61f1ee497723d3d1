"""A bounded pool of large host buffers.

The kernel zeroes every page of a fresh allocation at first touch, which costs about as much as an
elementwise pass. A reused buffer has paid that already.
"""

import threading
import time
from collections.abc import Mapping
from functools import cache
from math import prod
from sys import getrefcount
from typing import Any

import numpy as np

from distarray.backends.headroom import headroom
from distarray.backends.insides import data_address
from distarray.backends.pages import new_bytes
from distarray.settings import config

POOLED_BYTES = 1 << 18
"""Smaller blocks come straight from NumPy."""

_ALIGNMENT = 64
"""A cache line. Vector stores that straddle two make an elementwise pass a fifth slower."""

_WATCHED_BYTES = 1 << 26
"""A pool of this size is released when memory runs short."""
_WATCH_SECONDS = 0.5

_lock = threading.RLock()
_watching = threading.Event()
_buffers: list[Any] = []
"""Least recently handed out first. Busy ones are listed too, to be reused once they fall idle."""


# Every array that shares a buffer's memory, a user's view included, refers to it as its base.
(_IDLE_REFERENCES,) = map(getrefcount, [np.empty(0)])


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], zeroed: bool = False) -> Any:
    """A C-ordered array. If it is `zeroed` and fresh, it takes no memory until it is written to."""
    nbytes = prod(shape) * dtype.itemsize
    if not POOLED_BYTES <= nbytes <= config.pool_limit:
        if nbytes >= POOLED_BYTES:
            release_buffers()
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    with _lock:
        if not _find_idle(nbytes, list(map(getrefcount, _buffers))):
            _buffers.append(_fresh(nbytes, zeroed))
        elif zeroed:
            _buffers[-1][: nbytes + _ALIGNMENT] = 0
        return _carve(shape, dtype)


def reuse(shape: tuple[int, ...], dtype: np.dtype[Any], held: Mapping[int, int]) -> Any:
    """An array in an idle buffer, or None. `held` counts views to overlook, by their base's id."""
    with _lock:
        counts = zip(list(map(getrefcount, _buffers)), map(id, _buffers))
        references = [count - held.get(key, 0) for count, key in counts]
        is_found = _find_idle(prod(shape) * dtype.itemsize, references)
        return _carve(shape, dtype) if is_found else None


def _find_idle(nbytes: int, references: list[int]) -> bool:
    """Move the latest idle buffer that fits to the end of the list, if there is one."""
    for position in range(len(references) - 1, -1, -1):
        is_idle = references[position] == _IDLE_REFERENCES
        if is_idle and 0 <= len(_buffers[position]) - _ALIGNMENT - nbytes <= nbytes // 8:
            _buffers.append(_buffers.pop(position))
            return True
    return False


def is_pooled(key: int) -> bool:
    """Whether the buffer with this ``id`` is in the pool."""
    return key in map(id, _buffers)


def _carve(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    """An array in the last buffer."""
    return np.ndarray(shape, dtype, _buffers[-1], -data_address(_buffers[-1]) % _ALIGNMENT)


def _pooled_bytes() -> int:
    with _lock:
        return sum([buffer.size for buffer in _buffers])


@cache
def _free_a_block() -> None:
    """glibc maps fresh pages for each temporary above 128 KiB, until a larger block is freed.

    With the pool that may never happen, and the temporaries of every tile would then be slow.
    """
    np.empty(4 << 20, np.uint8)


def _fresh(nbytes: int, zeroed: bool) -> Any:
    _free_a_block()
    # Slices of an array differ by a row or two; a little slack lets them share buffers.
    nbytes += nbytes // 64 + _ALIGNMENT
    total = _pooled_bytes() + nbytes
    while _buffers and (total > config.pool_limit or len(_buffers) >= 64):
        total -= _buffers.pop(0).size
    if total >= _WATCHED_BYTES:
        _relieve(total)
        if not _watching.is_set():
            _watching.set()
            threading.Thread(target=_watch, name="distarray-pool", daemon=True).start()
    try:
        return new_bytes(nbytes, zeroed)
    except MemoryError:
        release_buffers()
        return new_bytes(nbytes, zeroed)


def _relieve(total: int) -> None:
    if headroom() < 2 * total:
        release_buffers()


def _watch() -> None:
    """Linux kills a process rather than refuse it memory, and what it needs may not be ours."""
    while True:
        time.sleep(_WATCH_SECONDS)
        with _lock:
            if (total := _pooled_bytes()) < _WATCHED_BYTES:
                _watching.clear()
                return
        _relieve(total)


def release_buffers() -> None:
    """Give this rank's idle pooled buffers back to the system. Not collective.

    Examples
    --------
    >>> da.release_buffers()
    """
    with _lock:
        _buffers.clear()
