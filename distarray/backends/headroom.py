"""How much more memory this process can get, before the system or a scheduler kills it."""

import re
from contextlib import suppress
from functools import cache
from pathlib import Path

_PROC, _GROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_GROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}
"""By controller, which in version 2 of control groups has no name: limit, use and spare cache."""


def _figure(path: Path, label: str = "") -> int:
    found = re.search(rf"^{label}\s*(\d+)", path.read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(f"no figure {label} in {path}")
    return int(found[1])


@cache
def _limited_groups() -> list[tuple[Path, tuple[str, str, str]]]:
    """The control groups around this process that limit its memory, as Slurm's and Docker's do."""
    groups = []
    with suppress(OSError):
        for line in (_PROC / "self/cgroup").read_text().splitlines():
            _, controller, path = line.split(":", 2)
            inner = Path(path.lstrip("/"))
            for folder in [inner, *inner.parents] if controller in _GROUP_FILES else ():
                group, files = _GROUPS / controller / folder, _GROUP_FILES[controller]
                with suppress(OSError, ValueError):
                    if _figure(group / files[0]) < 1 << 60:
                        groups.append((group, files))
    return groups


def headroom() -> float:
    """In bytes. Only Linux tells; elsewhere it is infinite."""
    bounds = [float("inf")]
    with suppress(OSError, ValueError):
        bounds.append(1024 * _figure(_PROC / "meminfo", "MemAvailable:"))
    for group, (limit, used, spare) in _limited_groups():
        with suppress(OSError, ValueError):
            free = _figure(group / limit) - _figure(group / used)
            bounds.append(free + _figure(group / "memory.stat", spare))
    return min(bounds)
