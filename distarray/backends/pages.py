"""Put blocks of a few megabytes on huge pages, which makes a pass over them a third faster.

NumPy asks for those only from 4 MiB on, and wherever the allocation happens to start.
"""

import mmap
import sys
from itertools import cycle
from typing import Any
from weakref import finalize

import numpy as np

from distarray.backends.insides import data_address, track, untrack

_HUGE = 1 << 21
SIZES = range(_HUGE - _HUGE // 8, 16 * _HUGE) if sys.platform == "linux" else range(0)
"""The bytes of the blocks that gain by it."""

_starts = cycle(range(0, 1 << 16, 89 * 64))
"""Where each next block begins in its pages. Blocks at one offset would compete for the same sets
of the cache. At offsets only a line apart, the processor would take a load from one block to depend
on a recent store to the other, and wait."""


def new_bytes(nbytes: int, zeroed: bool) -> Any:
    """An array of bytes."""
    make = np.zeros if zeroed else np.empty
    if nbytes not in SIZES:
        return make(nbytes, np.uint8)
    start = next(_starts)
    # The last page is a huge one too if little of it would be left over.
    length = (start + nbytes + nbytes // 8) // _HUGE * _HUGE
    try:
        memory = mmap.mmap(-1, max(length, start + nbytes) + _HUGE, mmap.MAP_PRIVATE)
        first = -data_address(np.frombuffer(memory, np.uint8)) % _HUGE
        memory.madvise(mmap.MADV_HUGEPAGE, first, length)
    except OSError:  # No memory, or a kernel without huge pages.
        return make(nbytes, np.uint8)
    buffer = np.ndarray(nbytes, np.uint8, memory, first + start)
    known = np.lib.tracemalloc_domain, data_address(buffer)
    track(*known, nbytes)
    finalize(buffer, untrack, *known).atexit = False
    return buffer
