"""Tell whether the running code was reached by a signal, which finds each rank somewhere else."""

import inspect
import signal
import sys
from collections.abc import Sequence
from itertools import pairwise
from traceback import walk_stack, walk_tb
from types import FrameType
from typing import Any, NoReturn

from distarray.errors import CommunicationForbiddenError

_REMEDY = "Make `stop = distarray.stop_flag()` before the loop, and save once `stop()` is true"

received: dict[int, int] = {}
"""How often each signal has come. All stop flags share it, so that one does not blind another."""


def count_signal(number: int, _frame: object) -> None:
    """The handler behind `stop_flag`."""
    received[number] = received.get(number, 0) + 1


def _handlers() -> list[Any]:
    """The program's own signal handlers."""
    found = filter(callable, map(signal.getsignal, signal.valid_signals()))
    return [each for each in found if each not in (count_signal, signal.default_int_handler)]


def _handles_signal(frame: FrameType, interrupted: FrameType) -> bool:
    """Python gives a handler the signal's number, and the frame that it then seems called from."""
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest or "")
    given = [*map(values.get, names), *(extra if isinstance(extra, tuple) else ())]
    return any([isinstance(a, int) and b is interrupted for a, b in pairwise(given)])


def _in_handler() -> bool:
    installed = [getattr(handler, "__code__", None) for handler in _handlers()]
    frames = [frame for frame, _ in walk_stack(sys._getframe())]
    # Looking at a running frame's variables keeps their values alive, so do that only where
    # something refers to the calling frame, as a handler's argument does.
    references = list(map(sys.getrefcount, frames))
    for (frame, caller), count in zip(pairwise(frames), references[1:]):
        if count > min(references) and _handles_signal(frame, caller):
            return True
    error = sys.exception()
    while error is not None:
        unwound = [frame for frame, _ in walk_tb(error.__traceback__)]
        if isinstance(error, KeyboardInterrupt) or any(
            [_handles_signal(frame, caller) for caller, frame in pairwise(unwound)]
        ):
            return True
        frames += unwound
        error = error.__context__
    return any([frame.f_code in installed for frame in frames])


def refuse_if_interrupted(operation: str) -> None:
    """Raise inside a signal handler, or while an exception that one raised is being handled."""
    if _in_handler():
        raise CommunicationForbiddenError(
            f"{operation} is refused in a signal handler, and while handling its exception: a "
            f"signal finds each rank at a different step, or within one. {_REMEDY}"
        )


def has_handlers() -> bool:
    """Whether the program handles a signal itself, and so may leave a loop on one rank alone."""
    return bool(_handlers())


def refuse_different_steps(operation: str, details: Sequence[str]) -> NoReturn:
    """Raise because the ranks' arrays differ, most likely by a flag that a handler set."""
    raise CommunicationForbiddenError(
        f"{operation} is refused: {'; '.join(details)}, as when each rank leaves a loop once its "
        f"own signal handler has run. {_REMEDY}"
    )
