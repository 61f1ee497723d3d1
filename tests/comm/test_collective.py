"""One contract for all three collectives."""

import socket

import numpy as np
import pytest
from mpi4py import MPI

import distarray as da
from tests.harness import assert_same, sample

WORLD = MPI.COMM_WORLD
TP_SIZE = 2 if WORLD.size % 2 == 0 else 1


@pytest.fixture(params=[da.FakeCollective, da.MPICollective, lambda: da.MeshCollective(TP_SIZE)])
def group(request):
    return request.param()


def inputs(group, *shape, dtype=float):
    """Every rank's input, stacked, and this rank's with awkward strides."""
    stack = np.stack([sample(*shape, dtype=dtype, seed=k) for k in range(group.world_size)])
    return stack, stack[group.rank].T.copy().T


def test_ranks_and_subgroups(group):
    assert group.dp_world_size * group.tp_world_size == group.world_size
    assert group.dp_rank * group.tp_world_size + group.tp_rank == group.rank
    hosts = group.all_gather_objects(host := socket.gethostname())
    assert group.local.world_size == hosts.count(host)
    assert group.local_rank == hosts[: group.rank].count(host)
    assert group.dp_world.all_gather_objects(group.tp_rank) == [group.tp_rank] * group.dp_world_size
    assert (group.process_group is None) == isinstance(group, da.FakeCollective)
    assert group.default_device == da.default_mesh().device


@pytest.mark.parametrize("length", [3, 20_000])
@pytest.mark.parametrize("dtype", ["f8", "i1"])
@pytest.mark.parametrize("op", ["sum", "prod", "min", "max"])
def test_reductions(group, op, dtype, length):
    stack, mine = inputs(group, group.world_size, length, dtype=dtype)
    expected = getattr(np, op)(stack, axis=0).astype(dtype)
    total, share = mine.copy(), np.empty(length, dtype)
    group.all_reduce(total, op)
    group.reduce_scatter(share, mine, op)
    assert_same((total, share), (expected, expected[group.rank]))


def test_gathers_and_all_to_all(group):
    stack, mine = inputs(group, group.world_size, 3)
    output, listed = np.empty(stack.shape), list(np.empty(stack.shape))
    turned = np.empty(mine.shape)
    group.all_gather(output, mine)
    group.all_gather_to_list(listed, mine)
    group.all_to_all(turned, mine)
    assert_same((output, np.stack(listed), turned), (stack, stack, stack[:, group.rank]))


def test_broadcasts(group):
    stack, mine = inputs(group, 2, 3)
    last, array, objects = group.world_size - 1, mine.copy(), [group.rank, "x"]
    group.barrier()
    group.broadcast(array, last)
    group.broadcast_objects(objects, source_rank=last)
    assert objects == [last, "x"]
    assert_same(
        (array, group.broadcast_from_worker0(None if group.rank else mine)), (stack[last], stack[0])
    )


def test_bad_arguments(group):
    n, ones = group.world_size, np.ones(4)
    for call in (
        lambda: group.all_reduce(np.ones(8)[::2], "sum"),
        lambda: group.all_reduce(ones, "mean"),
        lambda: group.all_reduce(ones, MPI.SUM),
        lambda: group.reduce_scatter(ones, np.ones((n, 4)), MPI.SUM),
        lambda: group.all_gather(np.empty((n + 1, 4)), ones),
        lambda: group.all_gather(np.empty((n, 4), int), ones),
        lambda: group.all_gather_to_list([ones] * (n + 1), ones),
        lambda: group.broadcast(ones, n),
        lambda: group.broadcast_objects([], -1),
        lambda: group.reduce_scatter(ones, np.ones((n + 1, 4))),
        lambda: group.all_to_all(np.empty((n, 3)), np.ones((n, 4))),
        lambda: group.broadcast_from_worker0(None),
    ):
        with pytest.raises(ValueError):
            call()
    group.close()
    with pytest.raises(da.DistArrayError, match="closed"):
        group.barrier()


def test_build_collective_picks_the_kind():
    assert type(da.build_collective()) is (
        da.MPICollective if WORLD.size > 1 else da.FakeCollective
    )
    if WORLD.size > 1:
        group = da.build_collective(tp_size=WORLD.size)
        assert (group.dp_mesh, group.tp_mesh) == (None, group.mesh["tp"])
    with pytest.raises(ValueError, match="divide"):
        da.build_collective(tp_size=5)
    with pytest.raises(ValueError, match="rank 0 of 1"):
        da.FakeCollective(world_size=2)


def test_a_fake_collective_is_its_own_subgroups():
    fake = da.FakeCollective()
    assert fake.local is fake.tp_world is fake.dp_world is fake


def test_averages(group):
    stack, mine = inputs(group, group.world_size, 5)
    total, share = mine.copy(), np.empty(5)
    group.all_reduce(total, "avg")
    group.reduce_scatter(share, mine, "avg")
    assert_same((total, share), (stack.mean(0), stack.mean(0)[group.rank]))
    with pytest.raises(da.UnsupportedError, match="avg"):
        group.all_reduce(np.ones(2, int), "avg")
