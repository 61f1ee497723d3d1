"""Learn how the program ended, which Python does not tell its exit handlers."""

import sys
import threading
from functools import cache, wraps
from traceback import walk_tb
from typing import Any

from distarray.supervision.callers import locate_call

_endings: list[tuple[str, int]] = []


class _Ending:
    """Rides on a SystemExit. One that is dropped with no Python code running was never caught."""

    def __init__(self, code: Any, location: str) -> None:
        self._reason = f"by sys.exit({code or 0!r}) at {location}"
        self._status = code % 256 if isinstance(code, int) else int(code is not None)

    def __del__(self) -> None:
        if sys.is_finalizing() or sys._getframe().f_back is not None:
            return
        if threading.current_thread() is threading.main_thread():
            _endings.append((self._reason, self._status))


def _origin(error: BaseException) -> str:
    *_, (innermost, _) = walk_tb(error.__traceback__)
    return locate_call(innermost)


def _mark(error: Any) -> None:
    if isinstance(error, SystemExit) and error.__traceback__ and "_ending" not in vars(error):
        vars(error)["_ending"] = _Ending(error.code, _origin(error))


@cache
def observe_exits() -> None:
    """From now on, note the status given to ``sys.exit``, which behaves as before."""
    plain_exit = sys.exit

    @wraps(plain_exit)
    def observed_exit(status: Any = None, /) -> Any:
        try:
            plain_exit(status)
        except SystemExit as error:
            _mark(error)
            raise

    sys.exit = observed_exit
    # `python -m mpi4py` sees every SystemExit, but aborts only after the exit handlers.
    runner: Any = sys.modules.get("mpi4py.run")
    if runner is not None:
        set_status = runner.set_abort_status

        def observed_status(status: Any) -> None:
            _mark(status)
            set_status(status)

        runner.set_abort_status = observed_status


def exit_reason() -> tuple[str, int]:
    """How this process is ending, in words, and its status: 0 unless known to be another."""
    if _endings:
        return _endings[0]
    # An uncaught exception gets this far if the user has replaced our excepthook. Test runners
    # and prompts set `last_value` too, for exceptions that they have dealt with.
    error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    if error is not None and error.__traceback__ and error.__traceback__.tb_frame.f_back is None:
        return f"by an uncaught {type(error).__name__} at {_origin(error)}", 1
    return "the program", 0
