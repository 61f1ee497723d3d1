"""Progress bars for long loads and saves."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

QUIET_SECONDS = 1.0
"""Work that ends sooner shows nothing."""

_FORMAT = "{l_bar}{bar}| {elapsed}<{remaining}"


@cache
def _bar_type() -> Any:
    """tqdm without its monitor thread and its lock between processes, which ranks do not need."""
    from tqdm import tqdm

    kind: Any = type("Bar", (tqdm,), {"monitor_interval": 0})
    kind.set_lock(threading.RLock())
    return kind


@contextmanager
def progress(label: str, total: int, rank: int) -> Iterator[Callable[[int], object]]:
    """Gives a function that counts work done out of this rank's `total`.

    Only rank 0 shows a bar. Ranks have like shares, so its own stands for the whole. Launchers give
    their ranks pipes, so the bar does not ask for a terminal.
    """
    if rank or not total or sys.stderr is None:
        yield lambda amount: None
        return
    pace = {"delay": QUIET_SECONDS, "mininterval": QUIET_SECONDS / 2, "miniters": 1}
    with _bar_type()(desc=label, total=total, leave=False, bar_format=_FORMAT, **pace) as bar:
        yield lambda amount: bar.update(min(amount, total - bar.n))
