import numpy as np

import distarray as da
from distarray.runtime import buffers

SHAPE, FLOAT = (1 << 16,), np.dtype(float)


def test_a_buffer_is_reused_only_once_no_view_is_left():
    buffers.release()
    first = buffers.allocate(SHAPE, FLOAT)
    address, view = first.ctypes.data, memoryview(first[10:].view("u1")[::2])
    del first
    second = buffers.allocate(SHAPE, FLOAT)
    assert second.ctypes.data != address
    del view
    assert buffers.allocate(SHAPE, FLOAT).ctypes.data == address


def test_the_pool_is_bounded():
    with da.config.override(pool_limit=4 << 20):
        for step in range(12):
            buffers.allocate((SHAPE[0] + 20_000 * step,), FLOAT)
        assert sum(buffer.size for buffer in buffers._buffers) <= 4 << 20
