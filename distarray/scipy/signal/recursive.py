"""Recursive filters. Along a sharded axis each rank passes the filter's state on to the next."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import signal

from distarray.arrays.operands import as_array, mesh_of
from distarray.backends.host import Block, DType
from distarray.primitives.reducing.recurrence import recur
from distarray.scipy.blocks import along, miniature, moved, plain
from distarray.scipy.calls import call, version


def _lines(x: Any, axis: int, *others: Any) -> Any:
    """`x` as a distributed array, with `axis` last."""
    return moved(as_array(x, mesh_of(x, *others)), axis, -1)


def _sample(x: Any, state: Any) -> Block:
    return np.ones(1, x.dtype if state is None else np.result_type(x, state))


def _start(zi: Any, x: Any, depth: int, dtype: DType) -> Any:
    """The state `zi` (default: at rest), with `depth` numbers for each line of `x`."""
    state = as_array(np.zeros((), dtype) if zi is None else zi, x._mesh).astype(dtype)
    return np.broadcast_to(state, (*x.shape[:-1], depth))


@version(signal.lfilter)
def _lfilter(b: Any, a: Any, x: Any, axis: int, zi: Any) -> Any:
    lines, (b, a) = _lines(x, axis, b, a, zi), np.atleast_1d(*plain((b, a)))
    depth = max(len(a), len(b)) - 1
    if zi is not None and (np.ndim(zi) != lines.ndim or np.shape(zi)[axis] != depth):
        raise ValueError(f"Unexpected shape for zi: {np.shape(zi)}, for a state of length {depth}")
    state = None if zi is None else _lines(zi, axis, lines)
    dtype = signal.lfilter(b, a, _sample(lines, state)).dtype
    if not lines.size:
        return NotImplemented

    def kernel(block: Block, state: Block) -> Any:
        return signal.lfilter(b, a, block, zi=state)

    results = recur(kernel, lines, _start(state, lines, depth, dtype), lines.ndim - 1)
    y, final = [np.moveaxis(z, -1, axis).astype(dtype, "C", copy=False) for z in results]
    return y if zi is None else (y, final)


@version(signal.sosfilt)
def _sosfilt(sos: Any, x: Any, axis: int, zi: Any) -> Any:
    lines, sos = _lines(x, axis, sos, zi), np.atleast_2d(plain(sos))
    axis, loop, state = normalize_axis_index(axis, lines.ndim), lines.shape[:-1], None
    if zi is not None:
        expected = (len(sos), *loop[:axis], 2, *loop[axis:])
        if np.shape(zi) != expected:
            raise ValueError(f"Invalid zi shape: expected {expected}, got {np.shape(zi)}")
        state = np.moveaxis(_lines(zi, axis + 1, lines), 0, -2).reshape(*loop, 2 * len(sos))
    dtype = signal.sosfilt(sos, _sample(lines, state)).dtype
    if not lines.size:
        return NotImplemented

    def kernel(block: Block, state: Block) -> Any:
        by_section = np.moveaxis(state.reshape(*block.shape[:-1], -1, 2), -2, 0)
        result, after = signal.sosfilt(sos, block, zi=by_section)
        return result, np.moveaxis(after, 0, -2).reshape(state.shape)

    y, final = recur(kernel, lines, _start(state, lines, 2 * len(sos), dtype), lines.ndim - 1)
    y = np.moveaxis(y, -1, axis)
    if zi is None:
        return y
    return y, np.moveaxis(final.reshape(*loop, len(sos), 2), (-2, -1), (0, axis + 1))


def both_ways(run: Callable[..., Any], steady: Block, x: Any, padtype: Any, padlen: int) -> Any:
    """Filter the last axis forwards and backwards, each time from the `steady` state."""
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(f"padtype must be 'even', 'odd', 'constant' or None, not {padtype!r}")
    n, edge = x.shape[-1], 0 if padtype is None else max(padlen, 0)
    if n <= edge:
        raise ValueError(
            f"The length of the input vector x must be greater than padlen, which is {edge}."
        )
    if edge:
        how: Any = {"mode": "edge"} if padtype == "constant" else {"mode": "reflect"}
        padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(edge, edge)], **how)
        if padtype == "odd":
            padded[..., :edge] = 2 * x[..., :1] - padded[..., :edge]
            padded[..., -edge:] = 2 * x[..., -1:] - padded[..., -edge:]
        x = padded
    for _ in range(2):
        x = run(x, zi=steady * x[..., :1])[0][..., ::-1]
    return x[..., edge : edge + n]


@version(signal.filtfilt, gathers='one sharded vector, with `method="gust"`')
def _filtfilt(b: Any, a: Any, x: Any, axis: int, padtype: Any, padlen: Any, **how: Any) -> Any:
    lines, (b, a) = _lines(x, axis, b, a), np.atleast_1d(*plain((b, a)))
    if how["method"] != "pad":
        return np.moveaxis(along(partial(signal.filtfilt, b, a, **how), lines, -1), -1, axis)
    padlen = 3 * max(len(a), len(b)) if padlen is None else padlen
    run = partial(call, signal.lfilter, b, a)
    return np.moveaxis(both_ways(run, signal.lfilter_zi(b, a), lines, padtype, padlen), -1, axis)


def sections_padlen(sos: Block) -> int:
    """How far ``sosfiltfilt`` pads by default: three times the filter's length."""
    return 3 * (int(2 * len(sos) - (sos[:, [2, 5]] == 0).sum(axis=0).min()) + 1)


@version(signal.sosfiltfilt)
def _sosfiltfilt(sos: Any, x: Any, axis: int, padtype: Any, padlen: Any) -> Any:
    lines, sos = _lines(x, axis, sos), np.atleast_2d(plain(sos))
    signal.sosfilt(sos, miniature(lines))
    padlen = sections_padlen(sos) if padlen is None else padlen
    steady = signal.sosfilt_zi(sos).reshape(len(sos), *[1] * (lines.ndim - 1), 2)
    run = partial(call, signal.sosfilt, sos)
    return np.moveaxis(both_ways(run, steady, lines, padtype, padlen), -1, axis)
