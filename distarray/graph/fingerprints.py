"""Hashes of scalars and plain arrays that, unlike ``hash``, are the same in every process."""

from math import gcd, isqrt
from mmap import mmap
from typing import Any
from zlib import crc32

import numpy as np

from distarray.backends.host import HOST

_SMALL_BYTES = 1 << 13
_MAPPED_BYTES = 1 << 25
_SAMPLES = 509


def of_number(value: Any) -> int:
    """Python hashes a NaN by its address, and -1 as it does -2."""
    return hash(value) if value == value and value != -1 else 0x5BD1E995 + (value == -1)


def of_text(text: str) -> int:
    """Python's own hash of a string differs between processes."""
    return crc32(text.encode(errors="replace"))


def of_array(array: Any, *, sampled: bool = False) -> int:
    """A hash of a NumPy array's shape and elements, however they lie in memory.

    It covers only some of the elements of a large array that is to be `sampled`, or is a mapped
    file. Each rank would otherwise read the whole file to use one part.
    """
    dtype, array = array.dtype, np.asarray(array)
    if dtype.names:
        return hash(tuple([of_array(array[name], sampled=sampled) for name in dtype.names]))
    if dtype.kind not in "biufcmMSUV" or dtype.char in "gG":  # Padding and pointers may differ.
        return hash(array.shape)
    if array.nbytes <= _SMALL_BYTES:
        return hash((array.shape, crc32(array.tobytes())))
    sample = array.flat[:: array.size // _SAMPLES | 1].tobytes()
    if sampled or (array.nbytes > _MAPPED_BYTES and isinstance(HOST.root(array), mmap)):
        return hash((array.shape, crc32(sample)))
    # A sum runs at the speed of memory and changes with any element; a sample shows their order.
    width = gcd(array.itemsize, 8)
    words = array.view((f"u{width}", (array.itemsize // width,)))
    is_sparse = 2 * sample.count(sample[: array.itemsize]) * array.itemsize > len(sample)
    total = _folded(words) if is_sparse else np.add.reduce(words, None, words.dtype)
    return hash((array.shape, crc32(sample), crc32(total.tobytes())))


def _folded(words: Any) -> Any:
    """Cut the longest axis into stretches, and add those up.

    If most elements are equal, neither a sample nor a total would show where the others lie.
    """
    words = words.swapaxes(0, words.shape.index(max(words.shape)))
    stretch = isqrt(len(words)) | 1
    end = len(words) - len(words) % stretch
    total = np.add.reduce(words[:end].reshape(-1, stretch, *words.shape[1:]), 0, words.dtype)
    total[: len(words) - end] += words[end:]
    return total
