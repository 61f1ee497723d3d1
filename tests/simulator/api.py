"""The calls of CUDA's runtime and driver that CuPy makes, by their names in CuPy."""

import os
import threading
from itertools import count

from tests.simulator import device, kernels

_VERSION = 13000
_NO_DEVICE, _NOT_READY = 100, 600
_ORDINARY, _PINNED, _ON_DEVICE = range(3)
_ATTRIBUTES = {
    1: 1024,  # Threads in a block.
    8: 48 << 10,  # Shared memory in a block.
    10: 32,  # Threads in a warp.
    16: 132,  # Multiprocessors.
    75: 9,  # The compute capability's major number.
}

_handles = count(16)
_events = {}
"""Each recorded event's stream, and the number of the work before it."""


class _Current(threading.local):
    """Each thread starts on the first GPU."""

    index = 0


_current = _Current()


def _select(index):
    _current.index = index


def _memory_type(address):
    if address in device.on_device:
        return _ON_DEVICE
    return _PINNED if address in device.pinned else _ORDINARY


def _copy_and_wait(target, source, nbytes):
    device.copy(target, source, nbytes, 0)
    if _memory_type(target) != _memory_type(source):
        _synchronize(0)


def _fill(address, value, nbytes, stream=0):
    device.bytes_at(address, nbytes)[:] = value
    device.launch("memset", stream)


def _synchronize(stream):
    device.streams[stream].wait(device.streams[stream].queued)


def _record(event, stream):
    _events[event] = device.streams[stream], device.streams[stream].queued


def _wait_for(event):
    stream, number = _events[event]
    stream.wait(number)


def _status(stream, number):
    return _NOT_READY if number > stream.done else 0


def _runtime(module):
    def count_devices():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
        if not visible:
            raise module.CUDARuntimeError(_NO_DEVICE)
        return len(visible.split(","))

    return {
        "getDeviceCount": count_devices,
        "getDevice": lambda: _current.index,
        "setDevice": _select,
        "_ensure_context": lambda: None,
        "driverGetVersion": lambda: _VERSION,
        "runtimeGetVersion": lambda: _VERSION,
        "_getCUDAMajorVersion": lambda: _VERSION // 1000,
        "deviceGetAttribute": lambda attribute: _ATTRIBUTES.get(attribute, 0),
        "getDeviceProperties": lambda: {"name": b"simulated", "warpSize": _ATTRIBUTES[10]},
        "deviceSynchronize": device.synchronize_all,
        "malloc": lambda nbytes: device.on_device.allocate(nbytes),
        "free": lambda address: device.on_device.free(address),
        "hostAlloc": lambda nbytes: device.pinned.allocate(nbytes),
        "freeHost": lambda address: device.pinned.free(address),
        "pointerGetMemoryType": _memory_type,
        "pointerGetAttributes": lambda address: module.PointerAttributes(
            _current.index, address, 0, _memory_type(address)
        ),
        "memcpy": _copy_and_wait,
        "memcpyAsync": lambda to, source, nbytes, _, stream: device.copy(
            to, source, nbytes, stream
        ),
        "memset": lambda address, value, nbytes: _fill(address, value, nbytes),
        "memsetAsync": _fill,
        "streamCreate": lambda: next(_handles),
        "streamCreateWithFlags": lambda: next(_handles),
        "streamCreateWithPriority": lambda: next(_handles),
        "streamDestroy": lambda: None,
        "streamIsCapturing": lambda: False,
        "streamSynchronize": _synchronize,
        "streamWaitEvent": lambda: None,
        "eventCreateWithFlags": lambda: next(_handles),
        "eventDestroy": lambda event: _events.pop(event, None),
        "eventRecord": _record,
        "eventSynchronize": _wait_for,
        "eventQuery": lambda event: _status(*_events[event]),
    }


def _launch(kernel, gx, gy, gz, bx, by, bz, shared_bytes, stream, parameters):
    kernels.launch(kernel, (gx, gy, gz), (bx, by, bz), stream, parameters)


_DRIVER = {
    "moduleLoad": lambda name: int(name),
    "moduleUnload": lambda: None,
    "moduleGetFunction": kernels.find,
    "funcSetAttribute": lambda: None,
    "launchKernel": _launch,
}


def functions(module):
    """What replaces the functions of CuPy's `module` for the runtime or for the driver."""
    return _runtime(module) if module.__name__.endswith("runtime") else _DRIVER
