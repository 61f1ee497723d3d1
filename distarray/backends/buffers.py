"""A bounded pool of large host buffers.

The kernel zeroes every page of a fresh allocation at first touch, which costs about as much as an
elementwise pass. A reused buffer has paid that already.
"""

import sys
import threading
import time
from collections.abc import Mapping
from ctypes import addressof, c_char
from functools import cache
from math import prod
from typing import Any

import numpy as np

from distarray.backends.headroom import headroom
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


def _references(buffers: list[Any], position: int) -> int:
    return sys.getrefcount(buffers[position])


# Every array that shares a buffer's memory, a user's view included, refers to it as its base.
_IDLE_REFERENCES = _references([np.empty(0)], 0)


def allocate(shape: tuple[int, ...], dtype: np.dtype[Any], zeroed: bool = False) -> Any:
    """A C-ordered array. If it is `zeroed` and fresh, it takes no memory until it is written to."""
    nbytes = prod(shape) * dtype.itemsize
    if not POOLED_BYTES <= nbytes <= config.pool_limit:
        if nbytes >= POOLED_BYTES:
            release_buffers()
        return np.zeros(shape, dtype) if zeroed else np.empty(shape, dtype)
    with _lock:
        if (block := reuse(shape, dtype, {})) is None:
            _buffers.append(_fresh(nbytes, zeroed))
            return _carve(_buffers[-1], shape, dtype)
        if zeroed:
            _buffers[-1][: nbytes + _ALIGNMENT] = 0
        return block


def reuse(shape: tuple[int, ...], dtype: np.dtype[Any], held: Mapping[int, int]) -> Any:
    """An array in an idle buffer, or None. `held` counts views to overlook, by their base's id."""
    nbytes = prod(shape) * dtype.itemsize
    with _lock:
        for position in range(len(_buffers) - 1, -1, -1):
            fits = nbytes <= _buffers[position].size - _ALIGNMENT <= nbytes + nbytes // 8
            idle = _IDLE_REFERENCES + held.get(id(_buffers[position]), 0)
            if fits and _references(_buffers, position) == idle:
                _buffers.append(_buffers.pop(position))
                return _carve(_buffers[-1], shape, dtype)
    return None


def is_pooled(key: int) -> bool:
    """Whether the buffer with this ``id`` is in the pool."""
    return key in map(id, _buffers)


def _carve(buffer: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return np.ndarray(shape, dtype, buffer, -addressof(c_char.from_buffer(buffer)) % _ALIGNMENT)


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
