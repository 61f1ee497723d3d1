"""Every copy between host and device, counted for `trace_communication`."""

from typing import Any

import cupy
import numpy as np

from distarray.backends.host import DType
from distarray.errors import DeviceError
from distarray.supervision.trace import record_staging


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
    """A device copy of a NumPy array, which may be changed as soon as this returns."""
    check_dtype(host.dtype)
    record_staging(host.nbytes)
    return cupy.asarray(host, blocking=True)


def download(array: Any) -> Any:
    """A host copy of a device array. It waits for the stream."""
    record_staging(array.nbytes)
    return np.asarray(array.get(order="A"))
