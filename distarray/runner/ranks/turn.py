"""One thread at a time gives commands, and nothing interrupts it while the ranks are in step."""

import gc
import signal
import threading
from collections.abc import Callable
from typing import Any


class _Turn:
    """A re-entrant lock. Signal handlers and the garbage collector wait for its end."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._depth, self._collects = 0, False
        self.holder = 0
        self.postponed: list[tuple[Callable[..., Any], int, Any]] = []

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            self.holder, self._collects = threading.get_ident(), gc.isenabled()
            gc.disable()

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return self._lock.release()
        if self._collects:
            gc.enable()
        self.holder = 0
        self._lock.release()
        while self.postponed and threading.current_thread() is threading.main_thread():
            handler, number, frame = self.postponed.pop(0)
            handler(number, frame)

    def keep(self) -> None:
        """Take the turn for good. Other threads that want it wait for ever, as daemons may."""
        self._lock.acquire()


turn = _Turn()


class _Patient:
    """A signal handler that waits for the end of the turn. A second Ctrl-C does not wait."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self.handler = handler

    def __call__(self, number: int, frame: Any) -> None:
        again = number == signal.SIGINT and number in [each for _, each, _ in turn.postponed]
        is_taking = frame is not None and frame.f_code is _Turn.__enter__.__code__
        if (is_taking or turn.holder == threading.get_ident()) and not again:
            turn.postponed.append((self.handler, number, frame))
        else:
            self.handler(number, frame)


def set_handler(signalnum: int, handler: Any, /) -> Any:
    """What ``signal.signal`` is to the script."""
    wrapped = callable(handler) and not isinstance(handler, _Patient)
    before = signal.signal(signalnum, _Patient(handler) if wrapped else handler)
    return before.handler if isinstance(before, _Patient) else before


def get_handler(signalnum: int, /) -> Any:
    """What ``signal.getsignal`` is to the script."""
    handler = signal.getsignal(signalnum)
    return handler.handler if isinstance(handler, _Patient) else handler


def postpone_handlers() -> None:
    """Make the handlers that are now installed wait for the end of a turn."""
    if threading.current_thread() is threading.main_thread():
        for number in signal.valid_signals():
            if callable(handler := signal.getsignal(number)):
                set_handler(number, handler)
