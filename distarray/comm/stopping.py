"""Turn a signal, which reaches ranks at different times or not at all, into one decision."""

import signal
from collections.abc import Callable

import numpy as np

from distarray.backends.host import HOST
from distarray.comm.mesh import default_mesh
from distarray.supervision.interruptions import count_signal, received


class _StopFlag:
    def __init__(self, signals: tuple[int, ...]) -> None:
        self._before = {number: received.get(number, 0) for number in signals}
        for number in signals:
            signal.signal(number, count_signal)
        self._group = default_mesh()._transport

    def __call__(self) -> bool:
        seen = np.array([any([received.get(k, 0) > n for k, n in self._before.items()])], np.int64)
        self._group.all_reduce(seen, "max", HOST)
        return bool(seen[0])

    def __bool__(self) -> bool:
        raise TypeError("a stop flag has to be called, on all ranks: write `if stop():`")


def stop_flag(*signals: int) -> Callable[[], bool]:
    """Catch signals, so that a loop can stop at the same step on all ranks.

    Call it on all ranks of the default mesh, from the main thread. It replaces the handlers of
    `signals`, which then no longer end the process.

    Parameters
    ----------
    *signals : int
        The signals to catch; by default SIGTERM and SIGUSR1.

    Returns
    -------
    stop : callable
        ``stop()`` is collective: one all-reduce of an integer. It is true on all ranks, and stays
        so, once any of them has had one of the signals.

    Examples
    --------
    >>> stop, x = da.stop_flag(), da.zeros(8)
    >>> for step in range(100):
    ...     x += 1
    ...     if stop():
    ...         da.save_checkpoint("state", {"x": x, "step": step + 1})
    ...         break
    """
    return _StopFlag(signals or (signal.SIGTERM, signal.SIGUSR1))
