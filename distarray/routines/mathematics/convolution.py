"""Convolution and correlation of vectors."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, proxy
from distarray.arrays.registry import routine
from distarray.primitives.contracting import correlation


def _slide(signal: DistArray, taps: DistArray, mode: Any, dtype: Any, mirrored: bool) -> DistArray:
    """Correlate `signal` with the shorter `taps`. If `mirrored`, "same" leans the other way."""
    overhang = taps.size - 1
    same = overhang // 2 if mirrored else taps.size // 2
    # NumPy knows the spellings of the modes: these lengths tell them apart.
    lead, extra = {1: (0, -overhang), 2: (same, 0), 3: (overhang, overhang)}[
        np.correlate([0, 0], [0, 0], mode).size
    ]
    vectors: list[DistArray] = [x if x.dtype == dtype else x.astype(dtype) for x in (signal, taps)]
    result = correlation.correlate(vectors[0], vectors[1], lead, signal.size + extra)
    # NumPy drops the unit of timedeltas, which a cast would keep.
    return result if result.dtype == dtype else result.view(dtype)


@routine(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> DistArray:
    x, y = arrays(a, v)
    dtype = np.correlate(proxy(x, small=True), proxy(y, small=True), mode).dtype
    if x.size >= y.size:
        return _slide(x, y, mode, dtype, False)
    return _slide(y[::-1].conj(), x[::-1].conj(), mode, dtype, True)


@routine(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> DistArray:
    x, y = arrays(a, v)
    dtype = np.convolve(proxy(x, small=True), proxy(y, small=True), mode).dtype
    signal, taps = sorted([z if z.ndim else z[None] for z in (x, y)], key=len, reverse=True)
    return _slide(signal, taps[::-1].conj(), mode, dtype, False)
