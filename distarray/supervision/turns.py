"""Whose turn it is to communicate: one thread of the rank's own process at a time.

Ranks pair collectives by their order alone. Threads that race, and forked children, which share
their parent's connections, would pair one rank's sum with another of its peer's. So the turn passes
between threads only where the program itself fixes the order: the thread that had it has finished,
or is waiting.
"""

import os
import sys
import threading
import time
from traceback import format_exception
from types import FrameType
from typing import NoReturn

from distarray.errors import CommunicationForbiddenError
from distarray.supervision.callers import describe_call, user_frame
from distarray.supervision.solo import refuse_alone, under_way

_PLUMBING = frozenset(
    ["threading", "queue", "selectors", "concurrent", "multiprocessing", "asyncio"]
)
_WAITS = frozenset(["join", "wait", "_wait_for_tstate_lock", "_shutdown", "select"])
_PATIENCE_SECONDS = 1.0
"""How long a thread gives another to get from starting it, or waking it, to waiting."""
_GLANCE_SECONDS = 0.002
_CATCHING_SECONDS = 2.0
"""How long the program gets to catch a refusal that was raised in one of its threads."""

_IN_A_THREAD = (
    "from a second thread, while another is using sharded arrays. Ranks pair their calls by order, "
    "and threads take turns differently on each rank. Make these calls from one thread; give the "
    "others plain arrays, from to_local() or to_numpy()"
)
_IN_A_CHILD = (
    "from a forked child of a rank, such as a multiprocessing worker, which is no member of the "
    "MPI job. Make these calls in the rank itself; give workers plain arrays, from to_local() or "
    "to_numpy()"
)

holder: int | None = None
"""The main thread's id while it has the turn, when it need not call `take`."""
forked = False

_lock = threading.Lock()
_task: FrameType | None = None
"""What the last other thread to communicate was running."""
_overtaken: list[FrameType] = []
"""What was under way in further threads at that time, and so has no fixed order with it."""
_refusals: list[Exception] = []
"""Those of the last `_CATCHING_SECONDS`, in other threads than the main one."""


def _on_fork() -> None:
    global holder, forked
    holder, forked = None, True


os.register_at_fork(after_in_child=_on_fork)


def refuse_in_child() -> None:
    """Raise if this process was forked from the rank."""
    if forked:
        _refuse(_IN_A_CHILD)


def _refuse(cause: str) -> NoReturn:
    operation, location = describe_call()
    error = CommunicationForbiddenError(f"{operation} at {location} needs communication {cause}")
    if not forked and threading.current_thread() is not threading.main_thread():
        _refusals.append(error)
        if _refusals[0] is error:
            timer = threading.Timer(_CATCHING_SECONDS, _end_unless_caught)
            timer.daemon = False
            timer.start()
    raise error


def _end_unless_caught() -> None:
    """Else the program would wait for a thread that has died, or go on without a future's work."""
    from distarray.supervision.failure import abort  # It needs this module to start MPI.

    errors, _refusals[:] = _refusals[:], []
    # A traceback starts at the last frame that the error has reached.
    if all([e.__traceback__ and _is_plumbing(e.__traceback__.tb_frame) for e in errors]):
        errors[0].add_note("distarray: nothing has caught this error of a thread; ending the job")
        sys.stderr.write("".join(format_exception(errors[0])))
        abort(1)


def take() -> None:
    """Get the turn for this thread, or raise."""
    global holder, _task
    refuse_in_child()
    for running in under_way[:1]:
        refuse_alone(running)
    me, main = threading.get_ident(), threading.main_thread().ident or 0
    with _lock:
        frames = sys._current_frames()
        tasks = {k: task for k, frame in frames.items() if k != main and (task := _task_of(frame))}
        del frames
        mine = tasks.pop(me, None)
        # Workers that run the same function are there to race, whichever gets here first.
        if mine and (mine in _overtaken or mine.f_code in [t.f_code for t in tasks.values()]):
            _refuse(_IN_A_THREAD)
        previous = next((k for k, task in tasks.items() if task is _task), None)
        if previous is not None and not _comes_to_rest(previous, 10 * _GLANCE_SECONDS):
            _refuse(_IN_A_THREAD)
        _overtaken[:] = [
            task
            for k, task in tasks.items()
            if task in _overtaken or (mine and _waiting_frame(k) is None)
        ]
        was_main, holder, _task = holder == main, me if me == main else None, mine
    if was_main and me != main and not _comes_to_rest(main, _PATIENCE_SECONDS):
        # The main thread may be busy with other things, and is refused if it communicates.
        frame = sys._current_frames().get(main)
        if holder == main or (frame and not _is_plumbing(frame) and user_frame(frame) is not frame):
            _refuse(_IN_A_THREAD)


def _is_plumbing(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _PLUMBING


def _task_of(frame: FrameType | None) -> FrameType | None:
    """The outermost call of a thread's own work. An idle worker of a pool has none."""
    task = None
    while frame is not None:
        task, frame = task if _is_plumbing(frame) else frame, frame.f_back
    return task


def _waiting_frame(thread: int) -> FrameType | None:
    """The call in which `thread` waits for another to finish or to signal, if it does."""
    innermost = frame = sys._current_frames().get(thread)
    if frame is None or not _is_plumbing(frame) or frame.f_code.co_name not in _WAITS:
        return None
    while frame is not None and _is_plumbing(frame):
        if frame.f_code is threading.Thread.start.__code__:
            return None
        frame = frame.f_back
    return innermost


def _comes_to_rest(thread: int, seconds: float) -> bool:
    """Whether `thread` ends or waits within `seconds`. Two looks miss none that is waking up."""
    deadline, before = time.monotonic() + seconds, _waiting_frame(thread)
    while True:
        time.sleep(_GLANCE_SECONDS)
        now = _waiting_frame(thread)
        if (now is not None and now is before) or thread not in sys._current_frames():
            return True
        if time.monotonic() > deadline:
            return False
        before = now
