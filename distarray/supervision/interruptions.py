"""Tell whether the running code was reached by a signal, which finds each rank somewhere else."""

import inspect
import signal
import sys
from itertools import pairwise
from traceback import walk_stack, walk_tb
from types import FrameType

from distarray.errors import CommunicationForbiddenError


def _handles_signal(frame: FrameType, interrupted: FrameType) -> bool:
    """Python gives a handler the signal's number, and the frame that it then seems called from."""
    names, rest, _, values = inspect.getargvalues(frame)
    extra = values.get(rest or "")
    given = [*map(values.get, names), *(extra if isinstance(extra, tuple) else ())]
    return any([isinstance(a, int) and b is interrupted for a, b in pairwise(given)])


def _in_handler() -> bool:
    installed = [getattr(signal.getsignal(k), "__code__", None) for k in signal.valid_signals()]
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
            "signal finds each rank at a different step. Make `stop = distarray.stop_flag()` "
            f"before the loop, and save once `stop()` is true"
        )
