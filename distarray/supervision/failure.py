"""End the whole job when one rank fails, instead of leaving the rest waiting."""

import faulthandler
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from traceback import format_exception
from types import TracebackType

from distarray.errors import LaunchError
from distarray.supervision.launch import load_mpi, must_start_mpi_to_fail, running_mpi

INTERRUPTED = 130

before_abort: list[Callable[[], None]] = []
hosts: set[str] = set()
"""Those of all ranks that this one has met."""

_START_SECONDS = _ABORT_SECONDS = 5
_FLUSH_SECONDS = 0.5
"""MPICH's launcher drops output that it has not forwarded by the time of an abort."""
_KILL_SECONDS = 30
"""How long the launcher gets to end a rank. MPICH's now and then exits, and leaves one running."""
_TURN_SECONDS, _LAST_TURN = 2.5, 4

_deadline = float("inf")


def note_origin(error: BaseException, rank: int, size: int, ending: str = "") -> None:
    """Add to `error` where it was raised."""
    host = f", on {socket.gethostname()}" if len(hosts) > 1 else ""
    error.add_note(f"distarray: raised on rank {rank} of {size}{host}{ending}")


class _AbortingHook:
    def __init__(self) -> None:
        self._previous = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        mpi = running_mpi()
        if not mpi or mpi.COMM_WORLD.size == 1:
            self._previous(kind, error, traceback)
            if must_start_mpi_to_fail():
                _start_mpi_to_abort()
            return
        try:
            world = mpi.COMM_WORLD
            note_origin(error, world.rank, world.size, "; ending the job")
            if isinstance(error, mpi.Exception):
                error.add_note(
                    "distarray: MPI fails like this when ranks make different calls at once; "
                    "DISTARRAY_CHECK=1 shows each rank's"
                )
            if isinstance(error, ValueError) and "read-only" in str(error):
                error.add_note(
                    "distarray: np.asarray(x) and .values give a read-only copy of a sharded "
                    "array; write to x itself, or to np.array(x)"
                )
            if self._previous is sys.__excepthook__:
                # In one write, or the tracebacks of several ranks come out shuffled.
                sys.stderr.write("".join(format_exception(kind, error, traceback)))
            else:
                self._previous(kind, error, traceback)
        finally:
            abort(INTERRUPTED if kind is KeyboardInterrupt else 1)


def _start_mpi_to_abort() -> None:
    flush_output()
    # Starting waits for the other ranks. Once it has begun, the launcher notices any death.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_START_SECONDS)
    with suppress(LaunchError):
        load_mpi()
        signal.alarm(0)
        abort(1)


def install_excepthook() -> None:
    """Follow the current ``sys.excepthook`` with an abort. Installing it does not start MPI."""
    if not isinstance(sys.excepthook, _AbortingHook):
        sys.excepthook = _AbortingHook()


def world_rank() -> int:
    """This process's rank in COMM_WORLD."""
    return int(running_mpi().COMM_WORLD.rank)


def flush_output() -> None:
    """Hand this rank's buffered output to the launcher."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _exit_within(seconds: float) -> None:
    """Have this process end by then, even if it is inside MPI and holds the GIL."""
    global _deadline
    if (due := time.monotonic() + seconds) < _deadline:
        _deadline = due
        faulthandler.dump_traceback_later(seconds, file=os.open(os.devnull, os.O_WRONLY), exit=True)


def prepare_to_end() -> None:
    """The job is being aborted: flush this rank's output, and make sure that it does not stay."""
    flush_output()
    _exit_within(_KILL_SECONDS)


def turn_to_abort() -> int:
    """0 on the first host, and more on later ones, under Open MPI's launcher.

    If ranks of two hosts abort at once, that launcher now and then waits for ever. This goes by its
    variables, since the ranks may not have met.
    """
    rank, local_rank, local_size = [
        int(os.environ.get(f"OMPI_COMM_WORLD_{name}", 1))
        for name in ("RANK", "LOCAL_RANK", "LOCAL_SIZE")
    ]
    return min(max(-((local_rank - rank) // local_size), 0), _LAST_TURN)


def abort(status: int) -> None:
    """Let the ranks flush their output, and end them all."""
    try:
        prepare_to_end()
        for action in before_abort:
            action()
        time.sleep(_FLUSH_SECONDS + _TURN_SECONDS * turn_to_abort())
    finally:
        running_mpi().COMM_WORLD.Abort(status)


def abandon() -> None:
    """End what can be reached of a job that has lost a host, and wait for nothing on the way."""
    try:
        threading.Thread(target=flush_output, daemon=True).start()
        time.sleep(2 * _FLUSH_SECONDS)
        # MPICH's abort waits for the launcher, which may be on the other side.
        _exit_within(_ABORT_SECONDS)
    finally:
        running_mpi().COMM_WORLD.Abort(1)
