"""Evenly spaced values, bit for bit as NumPy computes them, each rank making its own."""

import math
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate, place
from distarray.arrays.operands import operands, with_plain_arrays
from distarray.arrays.registry import creator
from distarray.backends.host import Backend, Block, DType
from distarray.layout.boxes import Box, within
from distarray.primitives.mapping.callbacks import sharing_errors
from distarray.routines.creation.basics import asarray, site


def _any_sharded(*values: Any) -> bool:
    return any([isinstance(x, DistArray) and x.ndim and not x._layout.replicated for x in values])


@creator(np.arange)
def arange(
    start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, **where: Any
) -> DistArray:
    """As ``numpy.arange``."""
    if start is None and stop is None:
        raise TypeError("arange() requires stop to be specified.")
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    start, stop, step = with_plain_arrays((start, stop, 1 if step is None else step))
    kinds = [np.asarray(value).dtype for value in (start, stop, step)]
    if (dtype is not None and np.dtype(dtype).kind in "mM") or any(
        k.kind in "mMSUO" for k in kinds
    ):
        return _time_range(start, stop, step, dtype, where)
    dtype = np.result_type(np.intp, *kinds) if dtype is None else np.dtype(dtype)
    count = _length(start, stop, step)
    if count <= 2 or dtype.kind not in "iuf":
        whole = np.arange(start, stop, step, dtype=dtype)
        return place(whole, *site(whole.shape, **where), None)
    # NumPy stores the first two elements, and continues by their difference in the result's dtype.
    head = np.empty(2, dtype)
    head[0], head[1] = start, start + step
    working = np.dtype(np.float32) if dtype == np.float16 else dtype
    first, delta = head[:1].astype(working)[0], np.diff(head.astype(working))[0]
    mesh, layout = site((count,), **where)

    @np.errstate(all="ignore")  # NumPy reports no overflow after the first two elements.
    def fill(block: Block, box: Box) -> None:
        backend = mesh._backend
        lead = block[: 2 * backend.chain_elements] if dtype.kind in "iu" else block
        for tile, values in _counting(lead, box[0][0], working, backend):
            if delta != 1:
                values *= delta
            backend.xp.add(values, first, out=tile, casting="same_kind")
        # Integers are exact, so the others follow from the first few in one pass.
        for start in range(len(lead), len(block), len(lead) or 1):
            tile, shift = block[start : start + len(lead)], np.array(start).astype(dtype)
            backend.xp.add(lead[: len(tile)], np.multiply(shift, delta), out=tile)
        for index in range(box[0][0], min(box[0][1], 2)):
            block[index - box[0][0]] = head[index]

    return generate(mesh, layout, dtype, fill)


def _counting(
    block: Block, first: int, dtype: DType, backend: Backend
) -> Iterator[tuple[Block, Block]]:
    """Each tile of rows of `block`, and their numbers from `first` on, which may be overwritten."""
    xp, step = backend.xp, max(backend.chain_elements * len(block) // max(block.size, 1), 1)
    # Doubles count exactly, and then need no cast.
    counts = xp.arange(min(step, len(block)), dtype=dtype if dtype == np.float64 else np.intp)
    for start in range(0, len(block), step):
        tile = block[start : start + step]
        yield tile, (counts[: len(tile)] + (first + start)).astype(dtype, copy=False)


def _length(start: Any, stop: Any, step: Any) -> int:
    if not step:
        raise ZeroDivisionError("division by zero")
    ratio = (stop - start) / step
    if isinstance(ratio, complex):
        return 0  # Left to NumPy.
    if not math.isfinite(ratio):
        raise ValueError("arange: cannot compute length")
    return max(math.ceil(ratio), 0)


def _time_range(start: Any, stop: Any, step: Any, dtype: Any, where: dict[str, Any]) -> DistArray:
    def as_time(value: Any) -> Any:
        if hasattr(value, "total_seconds"):
            return np.timedelta64(value)
        return np.datetime64(value) if np.asarray(value).dtype.kind in "SUO" else value

    start, stop, step = map(as_time, (start, stop, step))
    # One enormous step makes NumPy check the arguments and settle the unit, and costs nothing.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        dtype = np.arange(start, stop, step * (1 << 31), dtype=dtype).dtype
    span = np.dtype(dtype.str.replace("M8", "m8"))
    first = np.array(start).astype(dtype)
    relative = dtype.kind == "M" and np.asarray(stop).dtype.kind != "M"
    last = first + np.array(stop).astype(span) if relative else np.array(stop).astype(dtype)
    ticks = [int(value.astype(np.int64)) for value in (first, last, np.array(step).astype(span))]
    result: DistArray = arange(*ticks, **where).astype(dtype)
    return result


@creator(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    **where: Any,
) -> Any:
    """As ``numpy.linspace``."""
    num = operator.index(num)
    if num < 0:
        raise ValueError(f"Number of samples, {num}, must be non-negative.")
    if _any_sharded(start, stop):
        result, step = _between_arrays(start, stop, num, endpoint, dtype)
        result = asarray(np.moveaxis(result, 0, axis), **where)
        return (result, step) if retstep else result
    if where.get("mesh") is None:
        where["like"] = start if isinstance(start, DistArray) else stop
    start, stop = with_plain_arrays((start, stop))
    sample = np.linspace(start, stop, 0)
    working, result_type = sample.dtype, sample.dtype if dtype is None else np.dtype(dtype)
    first, last = (np.broadcast_to(np.asarray(v, working), sample.shape[1:]) for v in (start, stop))
    intervals, delta = num - 1 if endpoint else num, last - first
    step = delta / intervals if intervals > 0 else np.nan
    axis = np.lib.array_utils.normalize_axis_index(axis, sample.ndim)
    mesh, layout = site((*first.shape[:axis], num, *first.shape[axis:]), **where)
    xp, adopt = mesh._backend.xp, mesh._backend.adopt
    exact = intervals > 0 and np.all(step != 0)

    def fill(block: Block, box: Box) -> None:
        rest, rows = within(box[:axis] + box[axis + 1 :]), xp.moveaxis(block, axis, 0)
        scale, origin, end = (
            adopt(np.asarray(x)[rest]) for x in (step if exact else delta, first, last)
        )
        for tile, counts in _counting(rows, box[axis][0], working, mesh._backend):
            counts = counts.reshape(-1, *[1] * first.ndim)
            values = (counts if exact else counts / max(intervals, 1)) * scale
            values += origin
            tile[...] = xp.floor(values) if result_type.kind in "iu" else values
        if endpoint and box[axis][0] < box[axis][1] == num > 1:
            rows[-1] = xp.floor(end) if result_type.kind in "iu" else end

    with sharing_errors(mesh, layout):
        result = generate(mesh, layout, result_type, fill)
    return (result, step) if retstep else result


def _between_arrays(start: Any, stop: Any, num: int, endpoint: bool, dtype: Any) -> tuple[Any, Any]:
    """`linspace` along a new first axis, and its step, laid out as the sharded ends are."""
    start, stop = operands(start, stop)
    working, intervals = np.result_type(start, stop, 1.0), num - 1 if endpoint else num
    delta = np.subtract(stop, start, dtype=working)
    step = delta / intervals if intervals > 0 else np.nan
    counts = np.arange(num, dtype=working).reshape(-1, *[1] * delta.ndim)
    exact = intervals > 0 and np.all(step != 0)
    values = counts * step if exact else counts / max(intervals, 1) * delta
    values += start
    if endpoint and num > 1:
        values[-1] = stop
    dtype = working if dtype is None else np.dtype(dtype)
    return (np.floor(values) if dtype.kind in "iu" else values).astype(dtype, copy=False), step


@creator(np.logspace)
def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
    **where: Any,
) -> Any:
    """As ``numpy.logspace``."""
    if np.ndim(base):
        ends = start, stop, base
        shape = np.broadcast_shapes(*map(np.shape, ends))
        start, stop, base = (np.broadcast_to(value, shape) for value in ends)
        base = np.expand_dims(base, axis)
    powers = np.power(base, linspace(start, stop, num, endpoint, axis=axis, **where))
    return powers if dtype is None else powers.astype(dtype, copy=False)


@creator(np.geomspace)
def geomspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
    **where: Any,
) -> Any:
    """As ``numpy.geomspace``."""
    start, stop = (x if isinstance(x, DistArray) else np.asarray(x) for x in (start, stop))
    if np.any(start == 0) or np.any(stop == 0):
        raise ValueError("Geometric sequence cannot include zero")
    working = np.result_type(start, stop, 1.0, np.dtype(dtype))
    # Turned so that the sequence starts on the positive real axis, where logarithms are real.
    turn = np.sign(start.astype(working))
    first, last = start.astype(working) / turn, stop.astype(working) / turn
    result = logspace(np.log10(first), np.log10(last), num, endpoint, 10.0, working, axis, **where)
    steps = np.moveaxis(result, axis, 0)
    steps[:1] = first
    if endpoint and num > 1:
        steps[-1:] = last
    steps *= turn
    return result if dtype is None else result.astype(dtype, copy=False)
