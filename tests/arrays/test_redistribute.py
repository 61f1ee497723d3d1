import tracemalloc
from functools import reduce
from itertools import product

import ml_dtypes
import numpy as np
import pytest
from mpi4py import MPI

import distarray as da
from distarray import Owner, Partial, Replicate, Shard
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

A = sample(7, 5)
PLACEMENTS = [Shard(0), Shard(1), Replicate(), Partial(), Owner(0)]
UFUNCS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def assert_holds(x, expected):
    """`x` means `expected`, and each block is the right part of it."""
    assert_same(x, expected)
    if not any(isinstance(placement, Partial) for placement in x.placements or ()):
        mine = [shard for shard in x.shards if shard.rank == x.mesh.rank]
        assert_same(x.local_shards(), [expected[shard.slices] for shard in mine])


@pytest.mark.parametrize("async_op", [False, True])
@pytest.mark.parametrize("source", LAYOUTS)
def test_between_any_two_layouts_and_meshes(source, async_op):
    x = place(A, source)
    for name in LAYOUTS:
        model = place(A, name)
        y = x.redistribute(model.spec, mesh=model.mesh, async_op=async_op)
        assert (y.shards, y.placements, y.mesh) == (model.shards, model.placements, model.mesh)
        assert_holds(y, A)
        y[...] = 0
        assert_same(x, A)


@pytest.mark.parametrize("source", list(product(PLACEMENTS, repeat=2)), ids=str)
def test_between_all_placements_on_two_dimensions(source):
    x = da.distribute(A, plane(), source)
    for target in product(PLACEMENTS, repeat=2):
        y = x.redistribute(target)
        assert y.placements == target
        assert_holds(y, A)


@pytest.mark.parametrize(
    "dtype",
    ["?", "i1", "f2", "g", "c16", ">i4", "M8[s]", "U3", "S2", "i2,f8", ml_dtypes.bfloat16],
    ids=str,
)
def test_any_fixed_size_dtype_in_one_round_or_many(dtype):
    values = sample(9, 6, dtype=int).astype(dtype)
    for limit in (da.config.max_message_bytes, 24):
        with da.config.override(max_message_bytes=limit):
            x = da.distribute(values.T if line().rank == 0 else None, placements=Shard(0), root=0).T
            for target in (Shard(0), da.ChunkShardingSpec(0, [0]), Owner(0), Replicate()):
                x = x.redistribute(target)
                assert_same(x, values)


@pytest.mark.parametrize(
    ("source", "target", "collective", "share"),
    [
        (Shard(0), Shard(1), "all_to_all", lambda n: (n - 1) / n**2),
        (Shard(0), Replicate(), "all_gather", lambda n: (n - 1) / n),
        (Partial(), Shard(1), "reduce_scatter", lambda n: (n - 1) / n),
        (Partial(), Replicate(), "all_reduce", lambda n: 1),
        (Owner(0), Replicate(), "broadcast", lambda n: line().rank > 0),
        (Owner(0), Shard(1), "scatter", lambda n: (line().rank > 0) / n),
        (Shard(1), Owner(0), "gather", lambda n: (line().rank == 0) * (n - 1) / n),
        (Replicate(), Shard(1), None, None),
        (Replicate(), Partial(), None, None),
        (Shard(0), Partial(), None, None),
    ],
    ids=lambda value: "" if callable(value) else str(value),
)
def test_uses_the_cheapest_collective(source, target, collective, share):
    x = da.distribute(sample(12, 24), line(), [source])
    with da.trace_communication() as trace:
        x.redistribute([target])
    moves = collective is not None and line().size > 1
    assert [event.collective for event in trace.events] == [collective] * moves
    assert trace.bytes_received == (round(share(line().size) * x.nbytes) if moves else 0)


def test_large_blocks_are_received_in_place_over_several_rounds():
    values = np.arange(1200.0 * 1000).reshape(1200, 1000)
    x = da.distribute(values)
    for target in (Shard(1), Shard(0), Replicate(), Partial("max"), Replicate()):
        x = x.redistribute(target)
        assert_holds(x, values)


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "u1", "i8", "?", "c8"])
@pytest.mark.parametrize("op", UFUNCS)
def test_partial_has_numpys_arithmetic(op, dtype):
    parts = [sample(6, 32, dtype=dtype, seed=rank) for rank in range(line().size)]
    if dtype == "u1":
        parts = [part + 200 for part in parts]
    if dtype == "f8":
        parts[-1][0, :3] = parts[0][1, :3] = np.nan
    expected = reduce(UFUNCS[op], parts)
    x = da.DistArray.from_local(parts[line().rank], line(), [Partial(op)])
    for target in (Replicate(), Shard(1), place(expected, "boxes").spec, Partial("max")):
        assert_holds(x.redistribute(target), expected)


def test_to_and_from_sub_meshes():
    rows, columns = plane()["dp"], plane()["tp"]
    x = da.distribute(A, columns, [Shard(1)])
    with da.forbid_communication():
        lifted = x.redistribute([Replicate(), Shard(1)], mesh=plane())
    assert_holds(lifted, A)
    assert_holds(x.redistribute([Shard(0)], mesh=rows), A)
    assert_holds(x.redistribute([Shard(0)], mesh=line()), A)
    assert_holds(place(A, "boxes").redistribute([Shard(0)], mesh=columns), A)
    assert (x + place(A, "grid")).mesh == (x + da.distribute(A, rows)).mesh == plane()
    assert_same(x + da.distribute(A, rows), 2 * A)
    assert (x * place(A, "rows").sum()).mesh == columns


def test_to_and_from_unrelated_communicators():
    world = MPI.COMM_WORLD
    for comm in (world.Split(world.rank % 2), world.Split(0, -world.rank)):
        mesh = da.DeviceMesh(comm=comm)
        comm.Free()
        y = place(A, "grid").redistribute([Shard(1)], mesh=mesh)
        assert_holds(y, A)
        assert_holds(y.redistribute([Shard(0)], mesh=line()), A)
    if world.size > 1:
        with pytest.raises(da.MeshError, match="redistribute"):
            y + place(A, "rows")


def test_async_works_from_a_snapshot_and_says_it_is_pending():
    for source, target in ((Shard(0), Shard(1)), (Partial(), Replicate()), (Partial(), Shard(0))):
        values = sample(300, 200)
        x = da.distribute(values, line(), [source])
        y = x.redistribute([target], async_op=True)
        x.redistribute([target], async_op=True)  # Never used.
        x[...] = 0
        assert (y.shape, y.dtype) == (x.shape, x.dtype)
        blocks = x.device == "cuda" and target == Replicate()  # An all-reduce on GPUs does.
        assert ("pending" in repr(y)) == (line().size > 1 and not blocks)
        assert_same(y + 1, values + 1)
        assert type(y.wait()) is da.DistArray
        assert "pending" not in repr(y)


def test_async_onto_a_sub_mesh():
    x = da.distribute(A, plane(), [Shard(0), Shard(1)])
    y = x.redistribute([Shard(0)], mesh=plane()["tp"], async_op=True)
    x[...] = 0
    assert ("pending" in repr(y)) == (line().size > 1)
    assert (y.mesh, y.placements) == (plane()["tp"], (Shard(0),))
    assert_same(y, A)


def test_rebalance():
    x = da.arange(40)[:9]
    assert x.rebalance().shards == da.arange(9).shards
    assert_holds(place(A, "boxes")[2].rebalance(), A[2])


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("source", "target"),
    [
        (Shard(0), Shard(1)),
        (Shard(1), Replicate()),
        (Partial(), Shard(1)),
        (Partial("max"), Replicate()),
    ],
    ids=str,
)
def test_scratch_space_is_bounded(source, target):
    x = da.ones((2400, 2400), placements=[source])
    with da.config.override(pool_limit=0):
        tracemalloc.start()
        result = x.redistribute([target])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert result.local_nbytes <= peak < result.local_nbytes + (24 << 20)
