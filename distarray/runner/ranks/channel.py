"""The way by which commands go down a tree of ranks, and warnings come back to rank 0."""

import os
import time
from typing import Any

from distarray.supervision.launch import load_mpi

_FAN_OUT = 8
_COMMAND, _WARNING = 1, 2
_SPIN_SECONDS = 0.002
"""So long a rank looks for the next command before it begins to sleep."""
_SLEEP_SHARE, _LONGEST_SLEEP = 1 / 32, 0.02


class Channel:
    """A communicator that serves nothing else. Making it starts MPI, and is collective."""

    def __init__(self) -> None:
        mpi = load_mpi()
        self.comm = mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.comm.rank, self.comm.size
        first = self.rank * _FAN_OUT + 1
        self._children = range(first, min(first + _FAN_OUT, self.size))
        self._parent, self._status = (self.rank - 1) // _FAN_OUT, mpi.Status()
        self._sending: list[Any] = []

    def send(self, command: bytes | bytearray) -> None:
        """Pass `command` to the ranks below this one."""
        for child in self._children:
            self.comm.Send(command, child, _COMMAND)

    def receive(self, patience: float = float("inf")) -> Any:
        """The next command, once it has been passed on; None if none comes in time."""
        probe, parent, status = self.comm.Iprobe, self._parent, self._status
        if not probe(parent, _COMMAND, status):
            began = time.monotonic()
            # A probe that finds nothing may be the one that makes MPI fetch a message.
            while not (probe(parent, _COMMAND, status) or probe(parent, _COMMAND, status)):
                if (idle := time.monotonic() - began) < _SPIN_SECONDS:
                    os.sched_yield()
                elif idle < patience:
                    time.sleep(min(idle * _SLEEP_SHARE, _LONGEST_SLEEP))
                else:
                    return None
        self.comm.Recv(command := bytearray(status.count), parent, _COMMAND)
        self.send(command)
        return command

    def all_arrive(self, patience: float = float("inf")) -> bool:
        """Whether all ranks get here in time. Collective."""
        request, deadline = self.comm.Ibarrier(), time.monotonic() + patience
        while not request.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(1e-4)
        return True

    def send_warning(self, warning: Any) -> None:
        """Tell rank 0 of `warning`, without waiting for it to listen."""
        self._sending = [request for request in self._sending if not request.Test()]
        self._sending.append(self.comm.issend(warning, 0, _WARNING))

    def deliver_warnings(self) -> None:
        """Wait until rank 0 has taken them all."""
        while self._sending:
            self._sending.pop().Wait()

    def warnings(self) -> list[Any]:
        """Those that have reached rank 0."""
        found = []
        while message := self.comm.improbe(tag=_WARNING):
            found.append(message.recv())
        return found
