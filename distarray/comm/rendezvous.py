"""Let no rank into a collective before all members have come to the same one.

A rank that waits inside MPI cannot be called back. Where processes must outlive mistakes, as in a
notebook, ranks therefore first swap notes of what they are about to do. Each note is answered by
exactly one, and a thread answers for a rank that is idle, so nothing is left over after an error.
"""

import threading
import time
from collections.abc import Callable
from typing import Any

from distarray.comm.membership import gates
from distarray.errors import MismatchError
from distarray.supervision.callers import describe_call
from distarray.supervision.deadlock import by_ranks
from distarray.supervision.launch import before_finalize, load_mpi
from distarray.supervision.ledger import Group

_PATIENCE_SECONDS = 3.0
"""How long an idle rank leaves a note of no task unanswered: the same work may be on its way."""
_SPIN_SECONDS = 0.01


class Rendezvous:
    """Guards every collective from now on. Making one is collective among all ranks."""

    def __init__(self, is_busy: Callable[[], bool]) -> None:
        self.task: int | None = None
        """The number of the work that all ranks have been given, while this one is at it."""
        self._finished = -1
        self._is_busy = is_busy
        self._comm = load_mpi().COMM_WORLD.Dup()
        self._lock = threading.Lock()
        self._notes: dict[int, tuple[float, Any]] = {}
        """What has come from each rank and is still to be answered, and when it came."""
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._answer_while_idle, daemon=True)
        self._thread.start()
        before_finalize(self.close)
        gates.append(self._meet)

    def finish(self) -> None:
        """End the task. A rank that asks for this one's part in it will hear so at once."""
        self._finished, self.task = self.task or 0, None

    def close(self) -> None:
        """Stop answering."""
        self._over.set()
        self._thread.join()

    def _collect(self, peer: int) -> bool:
        if peer not in self._notes and (message := self._comm.improbe(peer)):
            self._notes[peer] = time.monotonic(), message.recv()
        return peer in self._notes

    def _meet(self, members: Group, collective: str) -> None:
        peers = [rank for rank in members if rank != self._comm.rank]
        own = self.task, members, collective
        with self._lock:
            for peer in peers:
                self._comm.send(own, peer)
            began = time.monotonic()
            while not all([self._collect(peer) for peer in peers]):
                time.sleep(0 if time.monotonic() - began < _SPIN_SECONDS else 1e-3)
            notes = {peer: self._notes.pop(peer)[1] for peer in peers}
        if any([note != own for note in notes.values()]):
            sides = {
                rank: f"enters {note[2]} bytes" if note else "has finished, failed or is idle"
                for rank, note in {**notes, self._comm.rank: own}.items()
            }
            title = "{} at {} needs all ranks, which are not all there".format(*describe_call())
            advice = "Nothing was sent. Every rank must make the same calls on distributed arrays."
            raise MismatchError("\n".join([title, *[f"  {s}" for s in by_ranks(sides)], advice]))

    def _answer_while_idle(self) -> None:
        idle_since = time.monotonic()
        while not self._over.wait(0.05):
            if self.task is not None or self._is_busy():
                idle_since = time.monotonic()
                continue
            with self._lock:
                for peer in filter(self._collect, range(self._comm.size)):
                    arrived, (task, *_) = self._notes[peer]
                    waited = time.monotonic() - max(arrived, idle_since) > _PATIENCE_SECONDS
                    if waited if task is None else task <= self._finished:
                        del self._notes[peer]
                        self._comm.send(None, peer)
