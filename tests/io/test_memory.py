"""A load that cannot fit raises on all ranks, before it allocates."""

import os

import numpy as np
import pytest

import distarray as da
from distarray.backends import headroom
from distarray.io import npy
from tests.harness import line

MIB = 1 << 20


def hollow(path, nbytes):
    """A file that claims `nbytes`, and takes no room."""

    def write():
        path.write_bytes(header := npy.header((nbytes // 8,), np.dtype("f8")))
        os.truncate(path, len(header) + nbytes)

    da.on_root(write)
    return path


@pytest.mark.host_only
@pytest.mark.skipif(not os.path.exists("/proc/meminfo"), reason="needs Linux")
def test_more_than_the_machine_has(folder):
    path = hollow(folder / "f.npy", 8 << 40)
    with pytest.raises(MemoryError, match=r"f\.npy.* 8.0 TiB.* must fit in the (machine|cgroup)"):
        da.load(path)
    assert da.load(path, index=slice(5)).tolist() == [0] * 5


@pytest.mark.host_only
def test_the_setting_is_for_each_rank(folder):
    path = hollow(folder / "f.npy", 8000 * line().size)
    with da.config.override(memory_limit=8000):
        assert da.load(path).size == 1000 * line().size
        if line().size > 1:
            with pytest.raises(MemoryError, match="memory_limit for rank 1"):
                da.load(path, placements=da.Owner(1))


@pytest.mark.host_only
@pytest.mark.parametrize("version", [1, 2])
def test_the_ranks_of_a_cgroup_share_what_it_has_left(folder, monkeypatch, version):
    controller = "memory" if version == 1 else ""
    limit, usage, prefix = headroom._GROUP_FILES[controller]
    files = {
        "meminfo": "MemAvailable: 99000000 kB\nSwapFree: 0 kB\n",
        "self/status": "Name:\tpython\nVmSize:\t0 kB\nVmData:\t0 kB\n",
        "self/cgroup": f"3:cpu:/\n0:{controller}:/job/step\n",
        f"{controller}/job/step/{limit}": "max\n",
        f"{controller}/job/{limit}": str(100 * MIB),
        f"{controller}/job/{usage}": str(90 * MIB),
        f"{controller}/job/memory.stat": f"{prefix}active_file {10 * MIB}\n"
        f"{prefix}inactive_file {20 * MIB}\n",
    }

    def write():
        for name, text in files.items():
            (path := folder / name.lstrip("/")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    da.on_root(write)
    monkeypatch.setattr(headroom, "_PROC", folder)
    monkeypatch.setattr(headroom, "_GROUPS", folder)
    monkeypatch.setattr(headroom, "_limited_groups", headroom._limited_groups.__wrapped__)
    with pytest.raises(MemoryError, match=r"41.0 MiB must fit in the cgroup \S*/job .* 40.0 MiB"):
        da.load(hollow(folder / "f.npy", 41 * MIB))
    assert da.load(hollow(folder / "f.npy", 39 * MIB)).nbytes == 39 * MIB
