"""Non-blocking transfers in flight."""

import atexit
import os
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from distarray.comm.messages import Envelope
from distarray.supervision.deadlock import Wait
from distarray.supervision.launch import before_finalize, load_mpi, running_mpi
from distarray.supervision.status import blocking

_Blocks = Iterable[tuple[int, Any]]
"""Blocks, each after the rank of its peer."""

_in_flight: list["Flight"] = []
_spent: list[Any] = []


def complete(requests: list[Any], packed: list[Envelope]) -> None:
    """Wait for `requests`, and put what they received in its place."""
    for request in requests:
        request.Wait()
    for envelope in packed:
        envelope.unpack()


class Persistent(list[Any]):
    """Requests to receive and to send contiguous host blocks, which can be started many times."""

    def __init__(self, comm: Any, sends: _Blocks, receives: _Blocks) -> None:
        while _spent:
            _spent.pop().Free()
        self += [comm.Recv_init(block.reshape(-1).view("u1"), peer) for peer, block in receives]
        self += [comm.Send_init(block.reshape(-1).view("u1"), peer) for peer, block in sends]

    def __del__(self, spent: list[Any] = _spent) -> None:
        spent.extend(self)  # The collector may run in a thread that must not call MPI.


class Flight:
    """MPI requests, kept alive with their buffers until they complete, used or not."""

    def __init__(self, awaited: Wait, requests: list[Any], packed: list[Envelope]) -> None:
        self.awaited, self._requests, self._packed = awaited, requests, packed
        _finish_before_finalize()
        _in_flight[:] = [flight for flight in _in_flight if not flight._test()]
        _in_flight.append(self)

    def _test(self) -> bool:
        return bool(load_mpi().Request.Testall(self._requests))

    @blocking
    def wait(self) -> None:
        """Block until the data has arrived and is in its place."""
        complete(self._requests, self._packed)
        if self in _in_flight:
            _in_flight.remove(self)
        self._requests, self._packed = [], []


class Arrivals:
    """The exchanges of halos that deferred work has yet to wait for."""

    def __init__(self) -> None:
        self.pending: list[tuple[Wait, list[Any], list[Envelope], Sequence[Any]]] = []
        """For each, oldest first: its collective, its requests and envelopes, and what it fills."""
        self.awaited: Wait | None = None

    def prepare(self) -> None:
        """Call this once MPI is running, before any is added."""
        _finish_before_finalize()

    @blocking
    def wait(self, strips: Iterable[Any] | None = None) -> None:
        """Block until `strips` are filled, by default all. That needs nothing more of other ranks.

        A later exchange may be one that a neighbour only posts after work of its own. To wait for
        that in the middle of ours would make the two ranks take turns.
        """
        pending, count = self.pending, len(self.pending)
        if strips is not None:
            wanted = set(map(id, strips))
            while count and wanted.isdisjoint(map(id, pending[count - 1][3])):
                count -= 1
        for self.awaited, requests, packed, _ in pending[:count]:
            complete(requests, packed)
            del pending[0]


arrivals = Arrivals()


def _finish_all() -> None:
    if running_mpi():
        arrivals.wait()
    while _in_flight and running_mpi():
        _in_flight[0].wait()


def _finish_before_fork() -> None:
    """A child that waited for a transfer would take its parent's messages."""
    if threading.current_thread() is threading.main_thread():
        _finish_all()


@cache
def _finish_before_finalize() -> None:
    before_finalize(_finish_all)
    atexit.register(_finish_all)
    os.register_at_fork(before=_finish_before_fork)
