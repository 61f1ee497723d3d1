"""End an ``mpirun`` that has no ranks left here, and waits for a lost host to confirm its own end.

Both MPIs' launchers wait like that for ever. No rank can be relied on to see to it, since MPICH
crashes on a send to a host that UCX has given up. So this file also runs as a process of its own,
which needs only the standard library, and sleeps until the rank that started it is gone.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

Door = tuple[str, str, int]
"""A host, an address of it, and a port there that no firewall hides."""

_LAUNCHERS = ("prterun", "mpirun", "mpiexec")
_PATIENCE_SECONDS = 3
_LONGEST_SECONDS = 60
"""Now and then Open MPI's launcher also waits for ever after an abort, with all hosts alive."""


def _own_launcher() -> int | None:
    """The launcher's process, if it is on this host. MPICH's has a proxy between."""
    pid = os.getppid()
    with suppress(OSError):
        for _ in range(2):
            name, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")
            if os.fsdecode(name.partition(b"(")[2]).startswith(_LAUNCHERS):
                return pid
            pid = int(rest.split()[1])
    return None


def guard(doors: Sequence[Door]) -> Callable[[], object]:
    """Start that process, if there is a launcher here. Returns the function that dismisses it."""
    if doors and (launcher := _own_launcher()):
        with suppress(OSError):
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, str(launcher)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Launchers kill a rank's whole process group.
            )
            assert process.stdin
            process.stdin.write(json.dumps(doors).encode())
            process.stdin.flush()

            def dismiss() -> None:
                with process:
                    process.kill()

            return dismiss
    return lambda: None


def _is_silent(door: Door) -> bool:
    try:
        socket.create_connection((door[1], door[2]), _PATIENCE_SECONDS).close()
    except OSError as error:
        return not isinstance(error, ConnectionRefusedError)  # A refusal is an answer.
    return False


def _end_if_stuck(launcher: int, doors: Sequence[Door]) -> None:
    lost: list[Door] = []
    deadline = time.monotonic() + _LONGEST_SECONDS
    while not lost and time.monotonic() < deadline:
        for _ in range(10 * _PATIENCE_SECONDS):
            time.sleep(0.1)
            os.kill(launcher, 0)
        with ThreadPoolExecutor(64) as pool:
            lost = [door for door, silent in zip(doors, pool.map(_is_silent, doors)) if silent]
    hosts = ", ".join([f"{host} ({address})" for host, address, _ in lost[:4]])
    message = f"no answer from {hosts}; ending the launcher, which waits for it"
    if not lost:
        message = f"a rank died {_LONGEST_SECONDS} s ago; ending the launcher, which is stuck"
    # The rank's own standard error led to a process that may be gone.
    with suppress(OSError), open(f"/proc/{launcher}/fd/2", "a") as errors:
        errors.write(f"distarray: {message}\n")
    os.kill(launcher, signal.SIGKILL)


if __name__ == "__main__":
    with suppress(ProcessLookupError):
        _end_if_stuck(int(sys.argv[1]), json.load(sys.stdin))  # That reads until the rank is gone.
