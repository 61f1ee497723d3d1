"""How much memory and processor time the system, or a scheduler, lets this process have."""

import re
from collections.abc import Iterator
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
