"""``as_strided``, which does not dispatch: it converts its argument, and then reads raw memory."""

from types import FrameType
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distarray.errors import UnsupportedError
from distarray.primitives.movement.gathering import announce_gather

AS_STRIDED = as_strided.__code__


def _reach(shape: Any, strides: Any) -> tuple[int, int]:
    """The lowest and highest byte offsets of the elements."""
    ends = [int(max(n - 1, 0) * step) for n, step in zip(shape, strides)]
    return sum([min(end, 0) for end in ends]), sum([max(end, 0) for end in ends])


def strided_copy(x: Any, call: FrameType) -> Any:
    """A read-only copy of `x` with ``x.strides``, if the `call` of ``as_strided`` stays in it."""
    shape, strides = call.f_locals["shape"], call.f_locals["strides"]
    shape, strides = x.shape if shape is None else shape, x.strides if strides is None else strides
    (low, high), (first, last) = _reach(x.shape, x.strides), _reach(shape, strides)
    announce_gather(high - low + x.itemsize, "as_strided")

    def filled(values: Any, dtype: Any) -> Any:
        memory = np.zeros(high - low + x.itemsize, np.uint8)
        array = np.ndarray(x.shape, dtype, memory, -low, x.strides)
        array[...] = values
        array.flags.writeable = False
        return array

    inside, gapless = low <= first and last <= high, x.flags.forc
    if not (inside and (gapless or as_strided(filled(True, bool), shape, strides).all())):
        raise UnsupportedError(
            "as_strided would read memory outside this distributed array; "
            "use sliding_window_view, or call to_numpy() before taking the view"
        )
    return filled(x.to_numpy(), x.dtype)
