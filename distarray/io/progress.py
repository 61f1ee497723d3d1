"""A progress line for long loads and saves."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

QUIET_SECONDS = 1.0
"""Work that ends sooner shows nothing."""

_REDRAW_SECONDS = 0.2


@contextmanager
def progress(label: str, total: int, rank: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts work done out of this rank's `total`.

    Only rank 0 shows anything, and only on a terminal. Ranks have like shares, so its own stands
    for the whole.
    """
    visible = rank == 0 and total > 0 and sys.stderr is not None and sys.stderr.isatty()
    due, done, width = time.monotonic() + QUIET_SECONDS, 0, 0

    def advance(amount: int) -> None:
        nonlocal due, done, width
        done += amount
        if visible and time.monotonic() >= due:
            line = f"{label}: {min(done / total, 1):4.0%}"
            print("\r" + line, end="", file=sys.stderr, flush=True)
            due, width = time.monotonic() + _REDRAW_SECONDS, len(line)

    try:
        yield advance
    finally:
        if width:
            print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)
