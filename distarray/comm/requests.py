"""Non-blocking transfers in flight."""

import atexit
from collections.abc import Callable
from functools import cache
from typing import Any

from distarray.supervision.deadlock import Wait
from distarray.supervision.launch import before_finalize, load_mpi, running_mpi
from distarray.supervision.status import blocking

_in_flight: list["Flight"] = []


class Flight:
    """MPI requests, kept alive with their buffers until they complete, used or not."""

    def __init__(
        self, awaited: Wait, requests: list[Any], buffers: Any, land: Callable[[], None] | None
    ) -> None:
        self.awaited = awaited
        self._requests, self._buffers, self._land = requests, buffers, land
        _finish_before_finalize()
        _in_flight[:] = [flight for flight in _in_flight if not flight._test()]
        _in_flight.append(self)

    def _test(self) -> bool:
        return bool(load_mpi().Request.Testall(self._requests))

    @blocking
    def wait(self) -> None:
        """Block until the data has arrived and is in its place."""
        if self in _in_flight:
            load_mpi().Request.Waitall(self._requests)
            _in_flight.remove(self)
        land, self._land, self._buffers = self._land, None, None
        if land:
            land()


def _finish_all() -> None:
    while _in_flight and running_mpi():
        _in_flight[0].wait()


@cache
def _finish_before_finalize() -> None:
    before_finalize(_finish_all)
    atexit.register(_finish_all)
