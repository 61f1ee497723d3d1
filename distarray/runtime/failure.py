"""End the whole job when one rank dies of an exception, instead of leaving the rest waiting."""

import sys
import time
from contextlib import suppress
from traceback import format_exception
from types import TracebackType

from distarray.runtime.launch import running_mpi

_FLUSH_SECONDS = 0.3
"""MPICH's launcher drops output that it has not forwarded by the time of an abort."""


class _AbortingHook:
    def __init__(self) -> None:
        self._previous = sys.excepthook

    def __call__(
        self, kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        mpi = running_mpi()
        if not mpi or mpi.COMM_WORLD.size == 1:
            self._previous(kind, error, traceback)
            return
        try:
            world = mpi.COMM_WORLD
            error.add_note(
                f"distarray: raised on rank {world.rank} of {world.size}; ending the job"
            )
            if self._previous is sys.__excepthook__:
                # In one write, or the tracebacks of several ranks come out shuffled.
                sys.stderr.write("".join(format_exception(kind, error, traceback)))
            else:
                self._previous(kind, error, traceback)
        finally:
            abort(1)


def install_excepthook() -> None:
    """Follow the current ``sys.excepthook`` with an abort. Does not start MPI."""
    if not isinstance(sys.excepthook, _AbortingHook):
        sys.excepthook = _AbortingHook()


def abort(status: int) -> None:
    """Flush this rank's output and end every rank."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    time.sleep(_FLUSH_SECONDS)
    running_mpi().COMM_WORLD.Abort(status)
