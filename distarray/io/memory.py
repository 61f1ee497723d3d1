"""Refuse a load that cannot fit, before the system kills a rank for it."""

import os
import resource
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from distarray.backends.buffers import release_buffers
from distarray.backends.host import DType
from distarray.comm.mesh import DeviceMesh
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import volume, whole
from distarray.settings import config

UNCHECKED_BYTES = 32 << 20
"""A smaller array is not worth a message."""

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


def _in_words(nbytes: int) -> str:
    units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")]
    size, unit = next((each for each in units if nbytes >= each[0]), (1, "bytes"))
    return f"{max(nbytes, 0) / size:.4g} {unit}"


def shortage(mesh: DeviceMesh, layout: Layout, dtype: DType) -> str | None:
    """Why a new array would not fit, if it would not. Collective, and alike on all ranks."""
    group, total = mesh._transport, volume(whole(layout.shape)) * dtype.itemsize
    if mesh.device != "cpu" or total <= (config.memory_limit or UNCHECKED_BYTES):
        return None
    need = sum(map(volume, layout.boxes(mesh._rank))) * dtype.itemsize

    def look() -> str | None:
        needed, free = Counter[tuple[str, str]](), {}
        reports = group.all_gather_objects((need, _free(group.rank)))
        for affinity, (nbytes, pools) in zip(group.affinities, reports):
            for pool, left in pools.items():
                needed[affinity.host, pool] += nbytes
                free[affinity.host, pool] = left
        for (host, pool), nbytes in needed.items():
            if nbytes > max(free[host, pool], 0):
                return (
                    f"It has {_in_words(total)}, of which {_in_words(nbytes)} must fit in {pool} "
                    f"on {host}, where there is room for {_in_words(free[host, pool])}"
                )
        return None

    if look() is None:
        return None
    release_buffers()
    return look()


def check_room(name: str, mesh: DeviceMesh, layout: Layout, dtype: DType) -> None:
    """Raise on all ranks if the array `name` would not fit in memory. Collective."""
    if cause := shortage(mesh, layout, dtype):
        raise MemoryError(
            f"{name}, of shape {layout.shape} and dtype {dtype}, is too large to read. {cause}. "
            "Read a part, with index= or with xarray's sel(), or use more hosts. distarray.xarray "
            "saves unread variables of any size. config.memory_limit overrides this check"
        )
