"""How much memory is left, and refusing what cannot fit before the system kills a rank for it."""

import os
import resource
import sys
import traceback
from collections import defaultdict
from contextlib import suppress

from distarray.backends.buffers import release_buffers
from distarray.backends.headroom import free_in_groups, system_bytes
from distarray.backends.host import DType
from distarray.comm.mesh import DeviceMesh
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import volume, whole
from distarray.settings import config
from distarray.supervision.callers import locate_call
from distarray.supervision.trace import format_bytes

UNCHECKED_BYTES = 32 << 20
"""A smaller array is not worth a message."""
_ASSUMED_BYTES = 1 << 30
"""A rank's room, on a system that does not tell."""


def _free(rank: int) -> dict[str, int]:
    """The bytes that are left in each pool that this rank draws on. Only Linux tells."""
    if config.memory_limit:
        return {f"config.memory_limit for rank {rank}": config.memory_limit}
    pools: dict[str, int] = {}
    with suppress(OSError, ValueError):
        swap = system_bytes("meminfo", "SwapFree")
        pools["the machine"] = system_bytes("meminfo", "MemAvailable") + swap
        for kind, used in ((resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                left = limit - system_bytes("self/status", used)
                pools[f"the ulimit on {used} of process {os.getpid()}"] = left
    for group, left in free_in_groups("active_file", "inactive_file").items():
        pools[f"the cgroup {group}"] = left
    return pools


def _pools(mesh: DeviceMesh, amount: int) -> list[tuple[str, int, int, int]]:
    """For each pool: its name, its room, and the number and total `amount` of its ranks."""
    group, free = mesh._transport, dict[str, int]()
    amounts = defaultdict[str, list[int]](list)
    reports = group.all_gather_objects((amount, _free(group.rank)))
    for affinity, (own, pools) in zip(group.affinities, reports):
        for pool, left in pools.items():
            free[name := f"{pool} on {affinity.host}"] = max(left, 0)
            amounts[name].append(own)
    return [(name, free[name], len(each), sum(each)) for name, each in amounts.items()]


def room(mesh: DeviceMesh, kept: int) -> int:
    """How many more bytes each rank may take, if this one has `kept` some. Collective."""
    pools = _pools(mesh, kept if config.memory_limit else 0)
    return min([(free - used) // ranks for _, free, ranks, used in pools], default=_ASSUMED_BYTES)


def _shortage(mesh: DeviceMesh, layout: Layout, dtype: DType) -> str | None:
    total = volume(whole(layout.shape)) * dtype.itemsize
    if mesh.device != "cpu" or total <= (config.memory_limit or UNCHECKED_BYTES):
        return None
    need = sum(map(volume, layout.boxes(mesh._rank))) * dtype.itemsize
    for pool, free, _, needed in _pools(mesh, need):
        if needed > free:
            return (
                f"It has {format_bytes(total)}, of which {format_bytes(needed)} must fit in "
                f"{pool}, where there is room for {format_bytes(free)}"
            )
    return None


def _asking_line() -> str:
    """The program's own, even if xarray has made the call for it."""
    asking = sys._getframe()
    for frame, _ in traceback.walk_stack(asking):
        if frame.f_back and frame.f_globals.get("__name__", "").startswith("xarray."):
            asking = frame.f_back
    return locate_call(asking)


def check_room(name: str, mesh: DeviceMesh, layout: Layout, dtype: DType) -> None:
    """Raise on all ranks if the array `name` would not fit in memory. Collective."""
    if _shortage(mesh, layout, dtype) is None:
        return
    release_buffers()
    if cause := _shortage(mesh, layout, dtype):
        raise MemoryError(
            f"{_asking_line()} needs {name}, of shape {layout.shape}, in memory. {cause}. Take a "
            "part of it, or use more hosts. These stream at any size, from xarray's variables and "
            "from load(..., mmap_mode='r'): views, elementwise work, reductions, histograms, "
            "products, groupby, rolling and saves. config.memory_limit overrides this check"
        )
