import numpy as np
import pytest

import distarray as da
from distarray.backends import buffers
from distarray.backends.llvm import calling, launching, machine
from distarray.graph import nodes, queue
from tests.harness import line


@pytest.fixture
def allocations(monkeypatch):
    """The shapes of the large blocks that get allocated."""
    da.synchronize()  # What other tests left in the queue does not count.
    seen, backend = [], type(line()._backend)
    empty = backend.empty

    def counting(self, shape, dtype):
        if np.prod(shape) * dtype.itemsize >= buffers.POOLED_BYTES:
            seen.append(shape)
        return empty(self, shape, dtype)

    monkeypatch.setattr(backend, "empty", counting)
    return seen


@pytest.fixture
def loads(monkeypatch):
    """Compiles every chain at first sight, and lists the loops."""
    da.synchronize()  # What other tests left in the queue would decide where it is cut.
    loaded, load = [], calling.load
    monkeypatch.setattr(queue, "large", 1)
    monkeypatch.setattr(launching, "eagerness", 1e15)
    monkeypatch.setattr(calling, "load", lambda *args: loaded.append(args) or load(*args))
    launching._plan.cache_clear()
    launching._loop_of.cache_clear()
    launching._siblings.cache_clear()
    nodes.forget()  # A schedule keeps its loops.
    return loaded


@pytest.fixture(params=["quick", "optimised"])
def _either_effort(request, monkeypatch):
    """Runs a test with the code that a loop gets first, and with what a busy one gets later."""
    if request.param == "optimised":
        address_of = machine.address_of
        monkeypatch.setattr(machine, "address_of", lambda *args, **_: address_of(*args[:2]))


@pytest.fixture
def alone():
    """A mesh of this rank only: the tiers are local, so each rank can try other cases."""
    from mpi4py import MPI

    return da.DeviceMesh(comm=MPI.COMM_SELF)
