"""Standard input, output and error, warnings, and the debugger's prompt."""

import io
import os
import sys
import time
import warnings
from typing import Any

from distarray.debug.authorship import PACKAGE
from distarray.runner import step
from distarray.supervision.callers import user_frame
from distarray.supervision.failure import flush_output

_warned: dict[tuple[str, str, int], type[Warning]] = {}
"""The warnings that this rank's blocks have caused, by text and by the user's line."""


def install(live: bool) -> None:
    """Let the leader alone speak, and share what it is told. It writes each line if `live`."""
    locate_warnings()
    if step.group().size == 1:
        return
    if not step.is_leader():
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.dup2(nowhere, 1)
        # Descriptor 2 stays open, for a crash or a deadlock that this rank alone can report.
        sys.stderr = open(nowhere, "w", errors="backslashreplace")  # noqa: SIM115
    elif live and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    encoding, errors = sys.stdin.encoding, sys.stdin.errors
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_SharedInput()), encoding, errors, "\n")
    sys.breakpointhook = _breakpoint


def unmute_errors() -> None:
    """Let this rank write to standard error."""
    if not step.is_leader():
        sys.stderr = sys.__stderr__


def wait_for_leader() -> None:
    """A barrier at which the ranks sleep, for as long as a person may take. Collective."""
    request, pause = step.group().comm.Ibarrier(), 1e-5
    while not request.Test():
        time.sleep(pause := min(1.5 * pause, 0.02))


class _SharedInput(io.RawIOBase):
    """The leader's standard input, on all ranks."""

    name = "<stdin>"

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        shared, data = step.together(), b""
        if shared:
            step.group().barrier()  # The watchdog sees this one, should a rank be elsewhere.
        if step.is_leader():
            flush_output()
            data = os.read(0, len(buffer))
        if shared:
            wait_for_leader()
            data = step.group().broadcast_object(data, 0)
        buffer[: len(data)] = data
        return len(data)


def _breakpoint(*args: Any, **kwargs: Any) -> None:
    """Every rank runs the debugger on the same commands, and the leader's prompt is shown."""
    import pdb

    if os.environ.get("PYTHONBREAKPOINT") != "0":
        # Inside distarray the ranks take different paths, and so must not stop there.
        debugger = pdb.Pdb(skip=["distarray", "distarray.*", "numpy", "numpy.*", "mpi4py.*"])
        debugger.set_trace(sys._getframe(1))


def locate_warnings() -> None:
    """Point a warning that arose in a block at the user's line, and show it once for that line."""
    show = warnings.showwarning

    def showwarning(message: Any, category: Any, filename: str, lineno: int, *rest: Any) -> None:
        if filename.startswith(PACKAGE):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_code.co_filename != filename:
                frame = frame.f_back
            # Python has noted it as shown for our line, through which the user's next may come.
            frame.f_globals.get("__warningregistry__", {}).clear()
            if (user := user_frame(frame)).f_back:
                scope, where = user.f_globals, (user.f_code.co_filename, user.f_lineno)
                shown = scope.setdefault("__warningregistry__", {})
                warnings.warn_explicit(message, category, *where, scope.get("__name__"), shown)
                return
        _warned[str(message), filename, lineno] = category
        show(message, category, filename, lineno, *rest)

    warnings.showwarning = showwarning  # type: ignore[assignment]


def show_remaining_warnings() -> None:
    """Show those that arose in other ranks' blocks, and not in the leader's. Collective."""
    own = [key for key, category in _warned.items() if category is RuntimeWarning]
    for keys in step.group().all_gather_objects(own):
        for text, filename, line in keys:
            if (text, filename, line) not in _warned:
                warnings.showwarning(text, RuntimeWarning, filename, line, None, None)
