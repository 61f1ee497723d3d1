"""Apply masks to large host blocks, without the branches that slow NumPy's own loops."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from distarray.backends.buffers import allocate
from distarray.backends.loops import LARGE, is_dense

_PAIRS = 512
"""How many pairs of neighbours are sampled from a mask."""
_LONG_RUN = 16
"""A mask's runs count as long if they are longer than this, on average."""


def compress(block: Any, mask: Any) -> Any:
    """``block[mask]``. NumPy copies each run by itself, which is slow if the runs are short."""
    if not (is_dense(block) and is_dense(mask)) or _has_long_runs(chosen := mask.ravel()):
        return block[mask]
    rows = block.reshape(mask.size, *block.shape[mask.ndim :])
    out = allocate((int(np.count_nonzero(chosen)), *rows.shape[1:]), block.dtype)
    for start, places, part in _chosen_places(chosen):
        rows[start:].take(places, 0, out[part], "clip")
    return out


def expand(block: Any, mask: Any, values: Any) -> None:
    """``block[mask] = values``, which overlap neither of them. It is the reverse of `compress`."""
    is_simple = is_dense(block) and is_dense(mask) and len(values) > 1
    if not is_simple or _has_long_runs(chosen := mask.ravel()):
        block[mask] = values
        return
    rows = block.reshape(mask.size, *block.shape[mask.ndim :])
    for start, places, part in _chosen_places(chosen):
        rows[start:][places] = values[part]


def _chosen_places(chosen: Any) -> Iterator[tuple[int, Any, slice]]:
    """For each tile of a mask: its start, what it selects from there, and where that is packed."""
    filled = 0
    for start in range(0, len(chosen), 8 * LARGE):
        (places,) = chosen[start : start + 8 * LARGE].nonzero()
        yield start, places, slice(filled, filled := filled + len(places))


def blend(mask: Any, chosen: Any, other: Any, out: Any) -> bool:
    """``out[...] = where(mask, chosen, other)`` by masking bits; False if that would not pay.

    NumPy's loop branches, and on a mask of short runs the processor mostly guesses wrong.
    """
    if not (is_dense(mask) and type(out) is np.ndarray and mask.shape == out.shape):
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
    if not is_dense(block) or block.dtype.kind not in "biuf":
        return list(np.nonzero(block))
    found = [(block if block.dtype == bool else block != 0).ravel().nonzero()[0]]
    for length in block.shape[:0:-1]:
        found.insert(0, np.floor_divide(found[0], length, allocate(found[0].shape, found[0].dtype)))
        for start in range(0, len(found[0]), 4 * LARGE):
            part = slice(start, start + 4 * LARGE)
            found[1][part] -= found[0][part] * length
    return found


def _has_long_runs(mask: Any) -> bool:
    """As far as some pairs of neighbours show."""
    step = len(mask) // _PAIRS | 1
    changes = mask[:-1:step] != mask[1::step]
    return bool(np.count_nonzero(changes) * _LONG_RUN < len(changes))
