"""Start the other ranks late, and make the process that runs the script their rank 0.

That process is the one the user started, so its terminal, its signals and its exit status are
those of ``python``. The launcher's own rank 0 is a small *usher*. It hands its place in the job,
which is some variables and perhaps a descriptor, to the script's process through a Unix socket, and
ends the job if that process disappears.
"""

import json
import os
import shutil
import signal
import socket
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from distarray.debug.authorship import PACKAGE
from distarray.errors import LaunchError

_GOODBYE = b"done"
_END_SECONDS = 10


def _command(*words: object) -> list[str]:
    return [sys.executable, "-P", "-m", "distarray", "serve", *map(str, words)]


class Launch:
    """A launcher that runs in the background, with ranks that wait for this process."""

    def __init__(self, ranks: int, environment: dict[str, str]) -> None:
        import subprocess
        import tempfile

        self._folder = tempfile.mkdtemp(prefix="distarray-")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._door = socket.socket(socket.AF_UNIX)
        self._door.bind(path := os.path.join(self._folder, "door"))
        self._door.listen()
        self._door.settimeout(0.05)
        self._usher: socket.socket | None = None
        self._descriptors: list[int] = []
        self._is_ending = False
        paths = [environment.get("PYTHONPATH"), os.path.dirname(os.path.dirname(PACKAGE))]
        self._environment = {**environment, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        self._launcher = subprocess.Popen(
            _command("--door", path, "--launch", ranks),
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,  # Ctrl-C is for the script alone.
        )

    def take_place(self) -> dict[str, str]:
        """Wait for the usher. Returns the variables with which this process is rank 0 to MPI."""
        while self._usher is None:
            with suppress(TimeoutError):
                self._usher, _ = self._door.accept()
            if self._usher is None and self._launcher.poll() is not None:
                raise LaunchError(f"the ranks could not be started:\n{self._output()}")
        self._usher.settimeout(None)
        _, self._descriptors, *_ = socket.recv_fds(self._usher, 1, 1)
        with self._usher.makefile() as lines:
            variables: dict[str, str] = json.loads(lines.readline())
        for descriptor in self._descriptors:
            os.set_inheritable(descriptor, False)
            variables["PMI_FD"] = str(descriptor)
        threading.Thread(target=self._watch, name="distarray launcher", daemon=True).start()
        return {k: value for k, value in variables.items() if self._environment.get(k) != value}

    def _output(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace").strip()

    def _watch(self) -> None:
        """The script may be waiting inside MPI for a rank that has died, so this must end it."""
        self._launcher.wait()
        if not self._is_ending:
            with suppress(Exception):
                sys.stdout.flush()
            cause = "distarray: a rank has died, perhaps for lack of memory; ending the job"
            os.write(2, f"{self._output()}\n{cause}\n".encode())
            os._exit(1)

    def expect_end(self) -> None:
        """From now on the ranks may end."""
        self._is_ending = True

    def end(self, orderly: bool) -> None:
        """Wait for the ranks to end; unless MPI has been finalised in order, end them first."""
        import subprocess

        self._is_ending = True
        with suppress(OSError):
            if orderly and self._usher:
                self._usher.send(_GOODBYE)
            elif not self._usher:
                self._launcher.terminate()
        if orderly:
            self._answer_finalize()
        self.forget()
        with suppress(subprocess.TimeoutExpired):
            self._launcher.wait(_END_SECONDS)
        self._launcher.kill()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _answer_finalize(self) -> None:
        """MPICH takes leave of its launcher only as the process exits, when that is to be gone."""
        while self._descriptors:
            ours, theirs = socket.socketpair()
            theirs.sendall(b"cmd=finalize_ack\n")
            theirs.detach()
            os.dup2(ours.fileno(), self._descriptors.pop())
            ours.close()

    def forget(self) -> None:
        """Close this process's connections. If a forked child kept them, the usher would stay."""
        for end in filter(None, [self._door, self._usher, self._log]):
            end.close()
        while self._descriptors:
            os.close(self._descriptors.pop())


def become_launcher(ranks: int, door: str) -> NoReturn:
    """Turn this process into the MPI library's launcher."""
    from distarray.supervision.launchers import launcher

    try:
        command = [*launcher(), "-n", str(ranks)]
    except LaunchError as error:
        sys.exit(str(error))
    os.execv(command[0], [*command, *_command("--door", door, "--launcher", os.getpid())])


def is_usher() -> bool:
    """Whether the launcher takes this process for rank 0."""
    names = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
    return next(filter(None, map(os.environ.get, names)), None) == "0"


def usher(door: str, launcher: int) -> None:
    """Hand this rank's place to the script's process, and stay for as long as that does."""
    if not os.path.exists(door):
        print("distarray: rank 0 was started on another host than the script's", flush=True)
    else:
        descriptors = [int(os.environ["PMI_FD"])] if "PMI_FD" in os.environ else []
        with socket.socket(socket.AF_UNIX) as script, suppress(OSError):
            try:
                script.connect(door)
            finally:
                shutil.rmtree(os.path.dirname(door), ignore_errors=True)
            socket.send_fds(script, [b"."], descriptors)
            script.sendall(json.dumps(dict(os.environ)).encode() + b"\n")
            if script.recv(len(_GOODBYE)) == _GOODBYE:
                return
        os.kill(launcher, signal.SIGTERM)
    os.kill(os.getpid(), signal.SIGKILL)
