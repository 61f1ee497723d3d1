"""A progress line for long loads and saves."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

QUIET_SECONDS = 1.0
"""Work that ends sooner shows nothing."""

_REDRAW_SECONDS = 0.2


@dataclass
class _Task:
    label: str
    total: int
    done: int = 0
    due: float = field(default_factory=lambda: time.monotonic() + QUIET_SECONDS)
    width: int = 0


_tasks: list[_Task] = []
"""Those under way, outermost first: a checkpoint, and the array of it that is being written."""


def _draw() -> None:
    outer = _tasks[0]
    if time.monotonic() >= outer.due:
        line = ", ".join([f"{t.label}: {min(t.done / t.total, 1):4.0%}" for t in _tasks])
        print("\r" + line.ljust(outer.width), end="", file=sys.stderr, flush=True)
        outer.due, outer.width = time.monotonic() + _REDRAW_SECONDS, max(len(line), outer.width)


@contextmanager
def progress(label: str, total: int, rank: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts work done out of this rank's `total`.

    Only rank 0 shows anything, and only on a terminal. Ranks have like shares, so its own stands
    for the whole.
    """
    if rank or not total or sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount: None
        return

    def advance(amount: int) -> None:
        task.done += amount
        _draw()

    _tasks.append(task := _Task(label, total))
    try:
        yield advance
    finally:
        _tasks.pop()
        if task.width:
            print("\r" + " " * task.width + "\r", end="", file=sys.stderr, flush=True)
