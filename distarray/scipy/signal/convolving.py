"""Convolution and correlation in any number of dimensions.

Every mode is a part of the full convolution. With one small operand, a rank fetches what its share
of that part overlaps, and SciPy convolves it. Two large operands are Fourier transformed, unless
the sums are to be direct: a transform spreads a NaN, and the largest term's rounding, everywhere.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import fft, signal

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays
from distarray.backends.host import Block, DType
from distarray.graph.sharded import assemble, grid_of
from distarray.layout.boxes import Box, Interval, extents, slices, volume, within
from distarray.layout.grid import SMALL_BLOCK, Split
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.gathering import announce_gather
from distarray.primitives.movement.redistribution import replicated
from distarray.scipy.blocks import miniature, plain, with_whole
from distarray.scipy.calls import family

_DIRECT = "the smaller of two large arrays, if the sums are direct"
_PADDINGS = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def kept_part(x: DistArray, y: DistArray, mode: str, axes: Sequence[int]) -> Box:
    """What `mode` keeps of the full convolution along `axes`. The other axes broadcast."""
    pairs = [(x.shape[axis], y.shape[axis]) for axis in axes]
    if mode == "valid" and any([n < m for n, m in pairs]) and any([n > m for n, m in pairs]):
        raise ValueError(
            "For 'valid' mode, one must be at least as large as the other in every dimension"
        )
    part = []
    for axis, (n, m) in enumerate(zip(x.shape, y.shape)):
        full = n + m - 1 if axis in axes else np.broadcast_shapes(n, m)[0]
        kept = n if mode == "same" else abs(n - m) + 1 if mode == "valid" and axis in axes else full
        part.append(((full - kept) // 2, (full - kept) // 2 + kept))
    return tuple(part)


def _convolve(
    full: Callable[..., Block],
    x: Any,
    y: Any,
    part: Box,
    axes: Sequence[int],
    dtype: DType,
    *,
    direct: bool,
) -> Any:
    """`part` of the convolution that `full` computes of plain arrays, by `direct` sums or not."""
    x, y = (x, y) if x.size >= y.size else (y, x)
    paired = any([n > 1 for axis, n in enumerate(y.shape) if axis not in axes])
    large = y.size > SMALL_BLOCK and not y._layout.replicated
    if not direct and (paired or large):
        return _by_transforms(x, y, axes, dtype)[slices(part)].astype(dtype, order="C")
    if large:
        announce_gather(y.nbytes, "the smaller operand of a direct convolution")
    x, taps = with_whole(x, []), replicated(y)._block
    held, shares, reads = grid_of(x), [], []
    for (dims, cuts), (start, stop), n, m in zip(held.splits, part, x.shape, taps.shape):
        own = [_share(cut, n, m // 2 - start, stop - start) for cut in cuts]
        reach = [
            (max(a + start - m + 1, 0), min(b + start, n)) if a < b else (0, 0) for a, b in own
        ]
        shares.append(Split(dims, tuple(own)))
        reads.append(Split(dims, tuple(reach)))
    layout, wanted = held.replace(shape=extents(part), splits=shares), held.replace(splits=reads)
    blocks, rank = [], x._mesh._rank
    with raising_afterwards(x._mesh, x):
        for window, read, box in zip(fetch(x, wanted), wanted.boxes(rank), layout.boxes(rank)):
            if volume(box):
                shifted = tuple([(a + start, b + start) for (a, b), (start, _) in zip(box, part)])
                inside = direct and np.array_equal(
                    np.add(extents(box), taps.shape) - 1, window.shape
                )
                sums = full(window, taps, "valid") if inside else full(window, taps)
                blocks.append(
                    np.ascontiguousarray(sums if inside else sums[within(shifted, read)], dtype)
                )
    return assemble(DistArray, x._mesh, layout, blocks, dtype)


def _share(cut: Interval, n: int, shift: int, length: int) -> Interval:
    """`cut` of an axis of length `n`, moved by `shift` onto one of `length`. The ends stay ends."""
    a, b = [0 if not k else length if k == n else min(max(k + shift, 0), length) for k in cut]
    return a, b


def _by_transforms(x: Any, y: Any, axes: Sequence[int], dtype: DType) -> Any:
    if not axes:
        return x * y
    real = dtype.kind != "c"
    lengths = [fft.next_fast_len(x.shape[axis] + y.shape[axis] - 1, real) for axis in axes]
    forth, back = (np.fft.rfftn, np.fft.irfftn) if real else (np.fft.fftn, np.fft.ifftn)
    result = back(forth(x, lengths, axes) * forth(y, lengths, axes), lengths, axes)
    return result if dtype.kind in "fc" else np.rint(result).astype(np.int64)


@family(signal.convolve, signal.correlate, gathers=_DIRECT)
def _general(function: Any, in1: Any, in2: Any, mode: str, method: str) -> Any:
    x, y = arrays(in1, in2)
    dtype = function(miniature(x), miniature(y), mode, method).dtype
    if not (x.size and y.size and x.ndim):
        return NotImplemented
    y = mirrored(y) if function is signal.correlate else y
    method = _method(x, y, mode, dtype) if method == "auto" else method
    axes, full = range(x.ndim), partial(signal.convolve, method=method)
    return _convolve(
        full, x, y, kept_part(x, y, mode, axes), axes, dtype, direct=method == "direct"
    )


def _method(x: Any, y: Any, mode: str, dtype: DType) -> str:
    """SciPy's choice for the whole arrays, unless a transform spares a gather and does no harm."""
    inexact = dtype.kind in "fc"
    if not inexact and np.linalg.norm(x.astype(float)) * np.linalg.norm(y.astype(float)) > 2.0**44:
        return "direct"  # A transform would round these integers' sums.
    if min(x.size, y.size) > SMALL_BLOCK and np.isfinite(x).all() and np.isfinite(y).all():
        return "fft"
    shapes = [np.broadcast_to(0.0, each.shape) for each in (x, y)]
    return "direct" if dtype.kind == "b" else str(signal.choose_conv_method(*shapes, mode))


@family(signal.fftconvolve, signal.oaconvolve)
def _transforming(function: Any, in1: Any, in2: Any, mode: str, axes: Any) -> Any:
    x, y = arrays(in1, in2)
    dtype = function(miniature(x, 2), miniature(y, 2), mode, axes).dtype
    if not (x.size and y.size):
        return NotImplemented
    axes = range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim)
    part = kept_part(x, y, mode, [axis for axis in axes if 1 not in (x.shape[axis], y.shape[axis])])
    return _convolve(partial(function, axes=tuple(axes)), x, y, part, axes, dtype, direct=False)


@family(signal.convolve2d, signal.correlate2d, gathers=_DIRECT)
def _planar(function: Any, in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Any:
    (x, y), fillvalue = arrays(in1, in2), plain(fillvalue)
    dtype = function(miniature(x), miniature(y), mode, boundary, fillvalue).dtype
    if not (x.size and y.size):
        return NotImplemented
    x, y, part = as_convolution(function, x, y, mode)
    margins = [m - 1 for m in y.shape]
    if mode != "valid" and (boundary in _PADDINGS or np.any(fillvalue)):
        how = padding(boundary, fillvalue)
        padded: Any = np.pad(x.astype(dtype, copy=False), [(m, m) for m in margins], **how)
        x, part = padded, tuple([(a + m, b + m) for (a, b), m in zip(part, margins)])
    return _convolve(signal.convolve2d, x, y, part, (0, 1), dtype, direct=True)


def as_convolution(function: Any, x: Any, y: Any, mode: str) -> tuple[Any, Any, Box]:
    """What ``convolve2d`` or ``correlate2d`` convolves, and the part that it keeps."""
    part = kept_part(x, y, mode, (0, 1))
    if function is not signal.correlate2d:
        return x, y, part
    if mode == "valid" and y.size > x.size:  # SciPy then swaps them, and conjugates the other.
        x, y = x.conj(), y.conj()
    if mode == "same":
        part = tuple([(m // 2, m // 2 + n) for n, m in zip(x.shape, y.shape)])
    return x, mirrored(y), part


def padding(boundary: str, fillvalue: Any) -> dict[str, Any]:
    """The keywords of ``np.pad`` for a `boundary` of SciPy's."""
    return (
        {"mode": _PADDINGS[boundary]} if boundary in _PADDINGS else {"constant_values": fillvalue}
    )


def mirrored(y: DistArray) -> Any:
    """What to convolve with in order to correlate with `y`."""
    return np.flip(y.conj() if y.dtype.kind == "c" else y)
