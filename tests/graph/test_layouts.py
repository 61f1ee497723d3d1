"""Layouts that nobody asked for are cheap ones."""

import numpy as np
import pytest

import distarray as da
from distarray import Shard
from tests.harness import assert_same, line

pytestmark = pytest.mark.skipif(line().size == 1, reason="one rank sends nothing")

U, K = np.random.default_rng(0).random((2, 24, 24))


def rows(x):
    return da.distribute(x, line(), [Shard(0)])


def traced(function):
    with da.trace_communication() as trace:
        result = function()
    return result, trace


def filtered(u, k):
    result, trace = traced(lambda: np.fft.ifft2(k * np.fft.fft2(u)).real + u)
    expected = np.fft.ifft2(da.to_numpy(k) * np.fft.fft2(U)).real + U
    np.testing.assert_allclose(da.to_numpy(result), expected)
    return [event.collective for event in trace.events].count("all_to_all")


@pytest.mark.parametrize("factor", [1, 1j])
def test_a_filter_takes_three_transposes_and_then_two(factor):
    u, k = rows(U), rows(K * factor)
    assert [filtered(u, k) for _ in range(3)] == [3, 2, 2]
    k[3] = 0
    assert [filtered(u, k) for _ in range(2)] == [3, 2]
    assert filtered(u, k[:, ::-1]) == 3


def test_a_kept_copy_is_dropped_when_one_rank_writes_to_its_block():
    u, k = rows(U), rows(K)
    filtered(u, k)
    if line().rank == 1:
        k.to_local()[...] = 7
    assert filtered(u, k) == 3
    block = k.to_local() if line().rank == 0 else np.empty(0)
    for value in range(2):
        block[...] = value
        assert filtered(u, k) == 3


def test_differences_of_all_pairs_come_out_in_rows():
    x = rows(U[:, :1])
    d = x.T - x

    def square_some():
        d[d > 0] = d[d > 0] ** 2

    assert d.placements == (Shard(0),)
    assert traced(square_some)[1].bytes_received <= 16 * line().size


@pytest.mark.host_only
def test_rolling_by_the_elements_of_an_array_sends_only_halos():
    f, steps = rows(U), rows(np.array([0, 1, 1, 0, -1, -1]))
    rolled, trace = traced(lambda: [np.roll(f, step, 0) for step in steps])
    assert [e.collective for e in trace.events if e.collective != "send_receive"] == ["all_reduce"]
    np.testing.assert_array_equal(da.to_numpy(rolled[-1]), np.roll(U, -1, 0))


@pytest.mark.host_only
@pytest.mark.parametrize("step", [(1, 1), (-1, 0), (1, -1)])
def test_a_loop_along_a_line_reads_ahead(step):
    plain = np.random.default_rng(0).random((700, 700))
    keys = [(k * step[0], k * step[1]) for k in range(700)]
    x = rows(plain)
    values, trace = traced(lambda: [float(x[key]) for key in keys])
    assert values == [plain[key] for key in keys]
    assert len(trace.events) < 16


def test_a_loop_that_reads_ahead_sees_writes_and_its_own_end():
    plain = np.random.default_rng(0).random((40, 40))
    x = rows(plain)
    for k in range(40):
        assert x[k, k] == plain[k, k]
        if k % 15 == 14:
            x[k + 1 :] += 1
            plain[k + 1 :] += 1
    with pytest.raises(IndexError):
        x[40, 40]


def test_plans_of_shrinking_views_share_only_what_types_and_order_decide():
    a = np.arange(63, dtype="i1").reshape(9, 7) % 5
    x = rows(a)
    calls = (lambda v: v + 100, lambda v: v + np.int16(100), lambda v: v < 1000, lambda v: v**2)
    for k in range(7):
        for call in (*calls, lambda v: v.T * 0.5, lambda v: v.T + v[0, :, None]):
            made, expected = call(x[k:, k:]), call(a[k:, k:])
            assert_same(made, expected)
            assert made.flags.f_contiguous == expected.flags.f_contiguous
        with pytest.raises(OverflowError):
            x[k:, k:] + 1000
        for power in (-1, np.int8(-1), np.array(-1), x.min() - 1):
            with pytest.raises(ValueError, match="negative"):
                x[k:, k:] ** power
