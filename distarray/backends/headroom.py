"""How much memory and processor time the system, or a scheduler, lets this process have."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_PROC, _GROUPS = Path("/proc"), Path("/sys/fs/cgroup")
_GROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""By controller, which in version 2 has no name: limit, use, and the prefix in ``memory.stat``."""


def _figure(path: Path, label: str = "") -> int:
    found = re.search(rf"^{label}\s*(\d+)", path.read_text(), re.MULTILINE)
    if found is None:
        raise ValueError(f"no figure {label} in {path}")
    return int(found[1])


def system_bytes(file: str, label: str) -> int:
    """A line of a table in /proc, such as "meminfo". Raises `OSError` or `ValueError` if none."""
    return 1024 * _figure(_PROC / file, f"{label}:")


def _control_groups() -> Iterator[tuple[list[str], Path]]:
    """Each control group around this process, as Slurm and Docker make, with its controllers."""
    with suppress(OSError):
        for line in (_PROC / "self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            inner = Path(path.lstrip("/"))
            for folder in [inner, *inner.parents]:
                yield controllers.split(","), _GROUPS / controllers / folder


@cache
def _limited_groups() -> list[tuple[Path, tuple[str, str, str]]]:
    """Those that limit its memory."""
    groups = []
    for (controller, *_), group in _control_groups():
        with suppress(KeyError, OSError, ValueError):
            if _figure(group / _GROUP_FILES[controller][0]) < 1 << 60:
                groups.append((group, _GROUP_FILES[controller]))
    return groups


def cpu_quota() -> float:
    """How many cores' worth of time its control groups allow; infinite if they set no limit."""
    quotas = [float("inf")]
    for controllers, group in _control_groups():
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if "cpu" in controllers else ["cpu.max"]
        with suppress(OSError, ValueError):
            time, period = map(int, " ".join([(group / n).read_text() for n in names]).split())
            quotas += [time / period] * (time > 0)
    return min(quotas)


def free_in_groups(*spare: str) -> dict[Path, int]:
    """By control group, the bytes left under its limit, counting the `spare` kinds of cache."""
    free = {}
    for group, (limit, used, prefix) in _limited_groups():
        with suppress(OSError, ValueError):
            cached = [_figure(group / "memory.stat", prefix + kind) for kind in spare]
            free[group] = _figure(group / limit) - _figure(group / used) + sum(cached)
    return free


def headroom() -> float:
    """In bytes. Only Linux tells; elsewhere it is infinite."""
    bounds = [float("inf"), *free_in_groups("inactive_file").values()]
    with suppress(OSError, ValueError):
        bounds.append(system_bytes("meminfo", "MemAvailable"))
    return min(bounds)
