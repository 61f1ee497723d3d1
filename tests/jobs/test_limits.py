"""Transfers past 32-bit counts, and jobs that run for long."""

import pytest

from tests import launcher

pytestmark = pytest.mark.launches

IN_ROUNDS = """
import numpy as np
import distarray as da
from distarray import Owner, Partial, Replicate, Shard

class Metered:
    "A communicator that notes the largest buffer that it is given."
    largest = 0

    def __init__(self, comm):
        self.comm = comm

    def __getattr__(self, name):
        def call(*arguments):
            for argument in arguments:
                buffer = argument[0] if isinstance(argument, list) else argument
                Metered.largest = max(Metered.largest, getattr(buffer, "nbytes", 0))
            return getattr(self.comm, name)(*arguments)
        return call

mesh = da.default_mesh()
mesh._transport.comm = Metered(mesh._transport.comm)
placements = [Shard(0), Shard(1), Replicate(), Owner(0), Owner(2), Partial(), Partial("max")]
a = np.arange(41.0 * 23).reshape(41, 23)
with da.trace_communication() as trace:
    for source in placements:
        x = da.distribute(a, placements=[source])
        for target in placements:
            for async_op in (False, True):
                assert (x.redistribute([target], async_op=async_op).to_numpy() == a).all()
    x = da.distribute(a.T if mesh.rank == 1 else None, root=1)
    assert np.array_equal((x[3:] - x[:-3]).to_numpy(), a.T[3:] - a.T[:-3])
    assert da.on_root(lambda: "text" * 999) == "text" * 999
    assert mesh.collective.all_gather_objects([mesh.rank] * 999)[2] == [2] * 999
assert {event.collective for event in trace.events} == {
    "all_gather", "all_reduce", "all_to_all", "broadcast", "gather", "reduce_scatter", "scatter",
    "send_receive",
}
# Each view of a message is cut between elements, which may add one to a round.
assert 0 < Metered.largest <= 500 + 8 * mesh.size, Metered.largest
"""

FOUR_GIB = """
import numpy as np
import distarray as da

length = 2**31 + 8
x = da.ones((2, length), np.uint8)
x[:, -1] = [2, 3]
for placement in (da.Shard(1), da.Owner(1)):
    x = x.redistribute([placement])
    assert x.sum() == 2 * length + 3
    assert x[:, -2:].tolist() == [[1, 2], [1, 3]]
x = x[1].redistribute([da.Replicate()])
assert (x.sum(), x[-1]) == (length + 2, 3)
block = x.to_local()
x.mesh.collective.all_reduce(block.view(np.int32))
assert (block[0], block[2**31], block[-1]) == (2, 2, 6)
"""

ENDURANCE = """
import gc, resource, sys
import numpy as np
import distarray as da
from mpi4py import MPI

world = MPI.COMM_WORLD
rng = np.random.default_rng(0)
kept = da.zeros((64, 64))
meshes = {}
chain = first = da.zeros((151, 153))

def work(rounds):
    "Twenty operations and a new mesh in each round. Shapes come round again after `cycle` rounds."
    global rng, chain
    for k in range(rounds):
        if cycle and k % cycle == 0:
            rng = np.random.default_rng(0)
        rows, columns = map(int, rng.integers(2, 120, 2))
        comm = world.Split(0, world.rank)
        shape = [(-1, 1), (1, -1)][rows % 2]
        mesh = da.DeviceMesh(shape, (f"a{rng.integers(10**9)}", "b"), comm=comm)
        comm.Free()
        mesh = meshes.setdefault(k % cycle, mesh) if cycle else mesh  # Plans are kept by mesh.
        x = da.ones((rows, columns), mesh=mesh)
        y = x.redistribute([da.Shard(1), da.Shard(1)], async_op=True)
        x[1:] += y[:-1] * 2
        flat = y.reshape(-1)
        flat[::3] = 0
        float((x.T @ y).max() + x.mean(axis=0)[1])
        kept[rows % 64, : columns % 64] = rows
        kept.reshape(16, -1).sum()
        chain = chain.reshape(chain.shape[::-1])
        chain += 1

def census():
    gc.collect()
    handle = world.Dup()
    number = handle.py2f()
    handle.Free()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return sys.getallocatedblocks(), peak * (1 if sys.platform == "darwin" else 1024), number

cycle, warm, rounds = map(int, sys.argv[1:])
work(warm)
before = census()
work(rounds)
after = census()
print(before, after)
assert after[2] == before[2], "communicators leak"
assert after[0] < (before[0] + rounds if cycle else 1.05 * before[0]), "objects leak"
assert after[1] < 1.05 * before[1], "memory leaks"
"""


def test_every_collective_goes_in_rounds_within_the_limit(tmp_path):
    launcher.run_source(IN_ROUNDS, tmp_path, ranks=3, env={"DISTARRAY_MAX_MESSAGE_BYTES": "500"})


@pytest.mark.slow
def test_four_gibibytes_move(tmp_path):
    """Needs about 9 GiB of memory."""
    launcher.run_source(FOUR_GIB, tmp_path, ranks=2, timeout=280)


@pytest.mark.parametrize(
    "rounds", [(6, 300, 420), pytest.param((0, 3000, 5000), marks=pytest.mark.slow)]
)
def test_memory_communicators_and_caches_stay_flat(rounds):
    """The first rounds fill the caches: soon if shapes recur, and else when they overflow."""
    env = {"DISTARRAY_COMPILE": "0"} if rounds[0] else {}  # Loading LLVM would look like a leak.
    print(launcher.run("-c", ENDURANCE, *rounds, ranks=2, timeout=280, env=env).stdout)
