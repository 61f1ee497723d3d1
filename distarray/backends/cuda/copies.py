"""Every copy between host and device, counted for `trace_communication`."""

from collections import deque
from typing import Any
from weakref import WeakValueDictionary

import cupy
import cupyx
import numpy as np

from distarray.backends.cuda.selection import select
from distarray.backends.host import DType
from distarray.errors import DeviceError
from distarray.supervision.trace import record_staging

_under_way: deque[tuple[Any, Any]] = deque()
"""Page-locked buffers, which must not go back to the pool before their events."""
_unawaited, _BACKLOG = 0, 1 << 26
"""Bytes uploaded since an upload last waited. Behind a long kernel, they all lock host pages."""
_LARGEST_POOLED = 1 << 24
"""CuPy's pool of page-locked memory never gives any back, so larger buffers pass it by."""
_MOST_POOLED = 1 << 26
"""So do all notable ones once this much is in use, as in a large asynchronous transfer."""
_NOTABLE = 1 << 20
_in_use: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""The pooled buffers of a notable size."""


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
    select()
    cupy.cuda.get_current_stream().synchronize()
    _release()


def upload(host: Any) -> Any:
    """A device copy of a NumPy array, which may be changed as soon as this returns.

    A small one seldom takes a wait, as CuPy first copies it to page-locked memory.
    """
    global _unawaited
    check_dtype(host.dtype)
    record_staging(host.nbytes)
    select()
    if host.nbytes > _LARGEST_POOLED:
        array = cupy.empty(host.shape, host.dtype, "F" if host.flags.fnc else "C")
        array.set(host)
        synchronize()
        return array
    _unawaited += host.nbytes
    waits = _unawaited > _BACKLOG or cupy.cuda.pinned_memory.is_memory_pinned(host.ctypes.data)
    _unawaited *= not waits
    return cupy.array(host, blocking=waits)


def download(array: Any) -> Any:
    """A host copy of a device array. It waits for the stream."""
    record_staging(array.nbytes)
    return np.asarray(array.get(order="A"))


def pinned(nbytes: int) -> Any:
    """Page-locked host bytes."""
    select()
    if nbytes < _NOTABLE:
        return cupyx.empty_pinned((nbytes,), np.uint8)
    if nbytes <= min(_LARGEST_POOLED, _MOST_POOLED - sum(map(len, _in_use.values()))):
        buffer = np.frombuffer(cupy.cuda.alloc_pinned_memory(nbytes), np.uint8, nbytes)
        _in_use[id(buffer)] = buffer
        return buffer
    memory = cupy.cuda.PinnedMemory(nbytes, cupy.cuda.runtime.hostAllocPortable)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, nbytes)


def stage_out(source: Any, buffer: Any) -> Any:
    """Start to copy a device array to a pinned one. Returns the event of its arrival."""
    select()
    source.get(out=buffer, blocking=False)
    return _started(buffer)


def stage_in(buffer: Any, target: Any) -> Any:
    """Start the reverse. `buffer` must not be written to before the event that this returns."""
    select()
    target.set(buffer)
    return _started(buffer)


def _started(buffer: Any) -> Any:
    record_staging(buffer.nbytes)
    _release()
    event = cupy.cuda.Event(disable_timing=True)
    event.record()
    _under_way.append((event, buffer))
    return event


def _release() -> None:
    while _under_way and _under_way[0][0].done:
        _under_way.popleft()
