"""How much memory is left, and refusing what cannot fit before the system kills a rank for it."""

import os
import resource
import sys
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from distarray.backends.buffers import release_buffers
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

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For version 2 and version 1: the limit, the usage, and the prefix in ``memory.stat``."""


def _figures(path: Path) -> dict[str, int]:
    """The lines of a table such as /proc/meminfo, in bytes."""
    rows = [line.replace(":", " ").split() for line in path.read_text().splitlines()]
    numeric = [row for row in rows if len(row) > 1 and row[1].isdecimal()]
    return {name: int(value) * (1024 if unit == ["kB"] else 1) for name, value, *unit in numeric}


def _free_in_cgroups() -> Iterator[tuple[str, int]]:
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        limit, usage, prefix = _CGROUP_FILES[controller]
        for group in [Path(name), *Path(name).parents]:
            folder = _CGROUPS / controller / str(group).lstrip("/")
            with suppress(OSError, ValueError):  # It is not mounted here, or its limit is "max".
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                figures = _figures(folder / "memory.stat")
                cached = [figures.get(f"{prefix}{k}_file", 0) for k in ("active", "inactive")]
                yield f"the cgroup {group}", free + sum(cached)


def _free(rank: int) -> dict[str, int]:
    """The bytes that are left in each pool that this rank draws on. Only Linux tells."""
    if config.memory_limit:
        return {f"config.memory_limit for rank {rank}": config.memory_limit}
    pools: dict[str, int] = {}
    with suppress(OSError, KeyError):
        host, own = _figures(_PROC / "meminfo"), _figures(_PROC / "self/status")
        pools["the machine"] = host["MemAvailable"] + host["SwapFree"]
        for kind, used in ((resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                pools[f"the ulimit on {used} of process {os.getpid()}"] = limit - own[used]
        pools.update(_free_in_cgroups())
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
