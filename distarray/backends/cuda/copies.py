"""Every copy between host and device, counted for `trace_communication`."""

from collections import deque
from typing import Any

import cupy
import numpy as np

from distarray.backends.host import DType
from distarray.errors import DeviceError
from distarray.supervision.trace import record_staging

_under_way: deque[tuple[Any, Any]] = deque()
"""Page-locked buffers, which must not go back to the pool before their events."""
_unawaited, _BACKLOG = 0, 1 << 26
"""Bytes uploaded since an upload last waited. Behind a long kernel, they all lock host pages."""


def can_hold(dtype: DType) -> bool:
    """Whether CuPy computes on `dtype`."""
    return dtype.isnative and (dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16")


def check_dtype(dtype: DType) -> None:
    """Raise unless CuPy computes on `dtype`."""
    if not can_hold(dtype):
        raise DeviceError(
            f"a GPU cannot hold dtype {dtype}, only booleans and numbers of up to double precision "
            "in native byte order; keep this array on device='cpu', or use to_device('cpu')"
        )


def synchronize() -> None:
    """Wait for the work queued on the current stream, which may be the user's."""
    cupy.cuda.get_current_stream().synchronize()


def upload(host: Any) -> Any:
    """A device copy of a NumPy array, which may be changed as soon as this returns.

    That seldom takes a wait, as CuPy first copies it to page-locked memory, unless it lies there.
    """
    global _unawaited
    check_dtype(host.dtype)
    record_staging(host.nbytes)
    _unawaited += host.nbytes
    waits = _unawaited > _BACKLOG or cupy.cuda.pinned_memory.is_memory_pinned(host.ctypes.data)
    _unawaited *= not waits
    return cupy.array(host, blocking=waits)


def download(array: Any) -> Any:
    """A host copy of a device array. It waits for the stream."""
    record_staging(array.nbytes)
    return np.asarray(array.get(order="A"))


def stage_out(source: Any, pinned: Any) -> Any:
    """Start to copy contiguous device bytes to pinned ones. Returns the event of their arrival."""
    source.get(out=pinned, blocking=False)
    return _started(pinned)


def stage_in(pinned: Any, target: Any) -> None:
    """Start the reverse. `pinned` must not be written to again."""
    target.set(pinned)
    _started(pinned)


def _started(pinned: Any) -> Any:
    record_staging(pinned.nbytes)
    while _under_way and _under_way[0][0].done:
        _under_way.popleft()
    event = cupy.cuda.Event(disable_timing=True)
    event.record()
    _under_way.append((event, pinned))
    return event
