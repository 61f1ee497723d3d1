"""Non-blocking transfers in flight."""

import atexit
from collections.abc import Callable
from functools import cache
from typing import Any

from distarray.runtime.launch import load_mpi, running_mpi

_in_flight: list["Flight"] = []


class Flight:
    """MPI requests, kept alive with their buffers until they complete, used or not."""

    def __init__(self, requests: list[Any], buffers: Any, land: Callable[[], None] | None) -> None:
        self._requests, self._buffers, self._land = requests, buffers, land
        _finish_before_finalize()
        _in_flight[:] = [flight for flight in _in_flight if not flight._test()]
        _in_flight.append(self)

    def _test(self) -> bool:
        return bool(load_mpi().Request.Testall(self._requests))

    def wait(self) -> None:
        """Block until the data has arrived and is in its place."""
        if self in _in_flight:
            load_mpi().Request.Waitall(self._requests)
            _in_flight.remove(self)
        land, self._land, self._buffers = self._land, None, None
        if land:
            land()


def _finish_all(*_: Any) -> None:
    while _in_flight and running_mpi():
        _in_flight[0].wait()


@cache
def _finish_before_finalize() -> None:
    # MPI deletes the attributes of COMM_SELF first thing in a user's own MPI.Finalize().
    mpi = load_mpi()
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=_finish_all), True)
    atexit.register(_finish_all)
