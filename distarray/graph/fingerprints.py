"""Hashes of scalars and plain arrays that, unlike ``hash``, are the same in every process."""

from typing import Any
from zlib import crc32

import numpy as np

_SMALL_BYTES = 1 << 13
_READ_BYTES = 1 << 25
"""A larger array is only sampled, or each rank would read all of it to use one part."""
_SAMPLES = 509


def of_number(value: Any) -> int:
    """Python hashes a NaN by its address, and -1 as it does -2."""
    return hash(value) if value == value and value != -1 else 0x5BD1E995 + (value == -1)


def of_text(text: str) -> int:
    """Python's own hash of a string differs between processes."""
    return crc32(text.encode(errors="replace"))


def of_array(array: Any) -> int:
    """A hash of a NumPy array's shape and elements, however they lie in memory."""
    dtype, array = array.dtype, np.asarray(array)
    if dtype.kind not in "biufcmMSU" or dtype.char in "gG":  # Padding and pointers may differ.
        return hash(array.shape)
    if array.nbytes <= _SMALL_BYTES:
        return hash((array.shape, crc32(array.tobytes())))
    # A sum runs at the speed of memory and changes with any element; a sample shows their order.
    step = max(array.size // _SAMPLES, 1)
    sample, total = crc32(array.flat[:: step | 1].tobytes()), 0
    if array.nbytes <= _READ_BYTES and dtype.kind not in "SU":
        for part in (array.real, array.imag) if dtype.kind == "c" else (array,):
            words = part.view(f"u{part.itemsize}")
            total += int(np.add.reduce(words, None, words.dtype))
    return hash((array.shape, sample, total))
