import threading
import weakref

import numpy as np

import distarray as da
from distarray.backends import buffers, headroom

SHAPE, FLOAT = (1 << 16,), np.dtype(float)


def test_a_buffer_is_reused_only_once_no_view_is_left():
    da.release_buffers()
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


def test_idle_buffers_go_when_memory_runs_short(monkeypatch):
    da.release_buffers()
    kept, freed = buffers.allocate(SHAPE, FLOAT), threading.Event()
    kept[...] = 3
    weakref.finalize(buffers.allocate((buffers._WATCHED_BYTES,), np.dtype("u1")).base, freed.set)
    assert not freed.is_set()
    monkeypatch.setattr(buffers, "headroom", lambda: 1 << 20)
    assert freed.wait(60)
    buffers.allocate(SHAPE, FLOAT)[...] = 0
    assert (kept == 3).all()


def test_headroom_is_the_least_that_the_system_or_a_control_group_leaves(tmp_path, monkeypatch):
    files = {
        "meminfo": "MemTotal: 90 kB\nMemAvailable:   8 kB\n",
        "self/cgroup": "1:cpu:/\n0::/job/step\n",
        "job/step/memory.max": "max\n",
        "job/memory.max": "5000\n",
        "job/memory.current": "4000\n",
        "job/memory.stat": "active_file 9\ninactive_file 500\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(headroom, "_PROC", tmp_path)
    monkeypatch.setattr(headroom, "_GROUPS", tmp_path)
    monkeypatch.setattr(headroom, "_limited_groups", headroom._limited_groups.__wrapped__)
    assert headroom.headroom() == 1500
    (tmp_path / "job/memory.max").write_text("50000\n")
    assert headroom.headroom() == 8192
