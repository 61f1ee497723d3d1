import numpy as np
import pytest

import distarray as da
from distarray import Partial, Shard
from distarray.primitives.movement import redistribution
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

A, B = sample(6, 8), sample(8, 5)


def pending(values, reduce=lambda x: x.sum(0)):
    x = da.distribute(np.array(values), line(), [Shard(0)])
    with da.keep_partial(), da.forbid_communication():
        return reduce(x)


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "min", "max"])
def test_reductions_stay_pending_and_send_nothing(name):
    result = pending(A[:2], lambda x: getattr(abs(x), name)(0))
    assert result.placements == (Partial(name.replace("mean", "sum")),)
    assert_same(result, getattr(abs(A[:2]), name)(0))


def test_a_sum_of_products_costs_one_reduction():
    a, b = place(A, "columns"), place(B, "rows")
    with da.trace_communication() as trace:
        with da.keep_partial():
            total = a @ b + 2 * (a @ b) / 4
            total -= a @ b
            total = -total.T[1:].reshape(2, 2, 6)
        assert (total.placements, trace.events) == ((Partial(),), [])
        total = total.redistribute([Shard(2)])
    assert [event.collective for event in trace.events] == ["reduce_scatter"] * (line().size > 1)
    assert_same(total, -(A @ B / 2).T[1:].reshape(2, 2, 6))


def test_anything_that_is_not_linear_reduces_first():
    assert pending(np.arange(6.0)) + 1 == 16
    zero = pending([3.0, 0, 0, -3])
    assert (zero.item(), bool(zero)) == (0.0, False)
    assert_same(pending(np.full((2, 3), 0.75)).astype(int), np.array([1, 1, 1]))
    sums = pending([[5.0, -1], [-2, 5]])
    assert (np.sqrt((sums * sums).sum()), sums.max()) == (5, 4)
    assert_same(sums * np.inf, np.array([np.inf, np.inf]))
    assert_same(pending(np.ones((3, 2), int)) // 2, np.array([1, 1]))
    assert_same(
        pending(np.full((2, 2), 100, "i1"), lambda x: x.sum(0, "i1")) * 1.0, np.full(2, -56.0)
    )


def test_a_write_keeps_the_array_partial():
    sums = pending(np.ones((4, 2)))
    np.minimum(sums, 3, out=sums)
    sums[0] += 1
    assert sums.placements == (Partial(),)
    assert_same(sums, np.array([4.0, 3.0]))


@pytest.mark.parametrize("name", ["sum", "prod", "min", "max"])
def test_views_that_parts_do_not_have_follow_writes_both_ways(name):
    values = sample(2, 5, dtype=complex)
    x, a = pending(values, lambda x: getattr(x, name)(0)), getattr(values, name)(0)
    views = [(v.view(float)[::2], v.imag) for v in (x, a)]
    for whole, (real, imag) in zip((x, a), views):
        whole[1:] += 1 + 2j
        real[:2] = imag[2:4]
        imag *= 3
        imag.reshape(5, 1)[[0, 3]] = 7
        np.copyto(real.T[3:], 2)
    assert_same([x, *views[0]], [a, *views[1]])


def test_ranks_with_empty_blocks_help_a_reshape_to_catch_up():
    columns = da.distribute(sample(5, 2), placements=da.ChunkShardingSpec(1, [0], [2]))
    flat = columns.reshape(-1)
    flat[:] = 7
    assert_same(columns.redistribute([da.Partial()]), np.full((5, 2), 7.0))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_reduce_scatter_in_rounds(layout, monkeypatch):
    monkeypatch.setattr(redistribution, "_STACK_BYTES", 100)
    a = sample(7, 9)
    target = place(np.zeros_like(a), layout)
    for mesh in (line(), plane()):
        parts = da.distribute(a, mesh, [da.Partial()] * mesh.ndim)
        assert_same(parts.redistribute(target.spec, mesh=target.mesh), a)


@pytest.mark.parametrize("mesh", [line, plane])
def test_an_average_of_parts(mesh):
    mesh, values = mesh(), sample(6, 4)
    parts, mean = [da.Partial("avg")] * mesh.ndim, values * (mesh.size - 1) / 2
    x = da.DistArray.from_local(values * mesh.rank, mesh, parts)
    with da.forbid_communication():
        y = sum([x, 2 * x])[1:].T
    assert y.placements == tuple(parts)
    assert_same((y, x.sum(0), x + 1), (3 * mean[1:].T, mean.sum(0), mean + 1))
    for last in (da.Shard(1), da.Replicate(), da.Owner(0)):
        assert_same(x.redistribute([*parts[1:], last]), mean)
    sharded = da.distribute(values, mesh)
    assert_same(sharded.redistribute(parts), values)
    assert_same(da.ones(3, mesh=mesh, placements=parts), np.ones(3))
    x[0], x[1, 1], mean[0], mean[1, 1] = 5, 7, 5, 7
    assert_same(x, mean)


def test_pythons_sum_of_partial_arrays_stays_partial():
    p = place(sample(6, 4), "partial")
    with da.forbid_communication():
        total = sum([p, p])
    assert total.placements == p.placements
    assert_same(total, 2 * sample(6, 4))
