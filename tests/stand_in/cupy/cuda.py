"""Devices, and a stream that notices when it should have been waited for."""

import os
from types import SimpleNamespace


class Stream:
    """Kernels run at once, but the stream counts as busy until it is synchronised."""

    def __init__(self, non_blocking=False):
        self.busy, self.uploads, self.waits = False, [], 0

    def synchronize(self):
        uploads, self.uploads, self.busy = self.uploads, [], False
        self.waits += 1
        for host, contents in uploads:
            assert host.tobytes() == contents, "a host buffer was reused during its upload"

    def __enter__(self):
        _streams.append(self)
        return self

    def __exit__(self, *_):
        _streams.pop()


_streams = [Stream()]


def get_current_stream():
    return _streams[-1]


class Device:
    current = 0

    def __init__(self, device=None):
        self.id = Device.current if device is None else device

    def use(self):
        Device.current = self.id


class CUDARuntimeError(RuntimeError):
    pass


def _count_devices():
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0,1")
    if not visible:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(visible.split(","))


runtime = SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    getDeviceCount=_count_devices,
    getDeviceProperties=lambda device: {"name": b"stand-in"},
)
