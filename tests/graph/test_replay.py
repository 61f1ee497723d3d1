"""A loop's calls are replayed: with NumPy's results, the general path's messages, and few calls."""

import sys
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest

import distarray as da
from distarray.arrays import replay
from distarray.backends.host import HOST
from distarray.backends.llvm import launching
from distarray.comm.requests import arrivals
from distarray.graph import backlog, lineage, lowering, nodes, queue, steps
from distarray.graph.lineage import lineage_of
from distarray.graph.storage import DEFERRED
from distarray.layout import caches
from distarray.primitives.mapping import arithmetic
from tests.harness import assert_same, line, place, plane

pytestmark = pytest.mark.filterwarnings("default::RuntimeWarning")

SHAPE = 40 * line().size, 60
A, B = np.random.default_rng(0).random((2, *SHAPE))


@pytest.fixture(autouse=True)
def _warm_up_soon(monkeypatch):
    monkeypatch.setattr(arithmetic, "warm_up", 0)
    monkeypatch.setattr(arithmetic, "small", 32)
    monkeypatch.setattr(backlog, "large", 1 << 40)
    monkeypatch.setattr(queue, "patience", 1 << 40)
    da.synchronize()
    caches.clear_caches()


@pytest.fixture
def lowerings(monkeypatch):
    """The requests for which a schedule had to be made."""
    seen = []
    monkeypatch.setattr(
        queue, "lower", lambda *args: seen.append(args[-1]) or lowering.lower(*args)
    )
    return seen


def swapped_buffers(a, b, t):
    b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
    return b, a


def changing_scalars(a, b, t):
    a += np.sin(0.1 * t) * b - t / 1000
    return a, b * (1 - 1 / (t + 2))


def branches(a, b, t):
    if t % 3:
        a[1:] -= 0.1 * (b[1:] - b[:-1])
    else:
        b = np.where(a > b, a, b * 0.9)
    return a, b


def changing_indices(a, b, t):
    k = t % 30
    a[:] = np.minimum(a, a[:, k, None] + a[k])
    b[:, k + 1] = b[:, k] * 0.5 + a[:, 2 * k]
    return a, b


def fresh_arrays(a, b, t):
    old = a.copy()
    a[1:-1] = (old[2:] + old[:-2]) / 2 - 0.1 * b[1:-1]
    a[:, -1], a[0] = a[:, -2], 0
    return a, np.roll(b, 1, 0) * 0.5 + b * 0.5


def with_reductions(a, b, t):
    step = (a > b).sum() / a.size
    return a - step * (a - b), b + (a - b).max() * 0.01


def rolls(a, b, t):
    return 0.5 * (np.roll(a, 1, axis=0) + np.roll(b, -1 - t % 2, axis=1)), a


def choices(a, b, t):
    a[a > 0.9] = t % 3 / 4
    np.multiply(a, b, out=b)
    return np.clip(np.where(a > b, a, 0.3 + b), 0.1, 0.8 + t / 1000), np.sqrt(b, out=b)


WEIGHTS = np.zeros(SHAPE[1])


def broadcasts(a, b, t):
    WEIGHTS[:] = np.arange(SHAPE[1]) % (t + 1) / 100
    a = a * 0.5 + WEIGHTS
    b[:] = np.minimum(b, np.add.outer(a[:, t % 7], b[t % 30]))
    return a, b


def boundaries(a, b, t):
    a += 0.01 * b
    a[0] = 2 * a[1] - a[2]
    a[-1] = a[-2] * (t % 5)
    return a, b


WHOLLY_REPLAYED = [swapped_buffers, rolls, choices, broadcasts, boundaries]
STEPS = [*WHOLLY_REPLAYED, changing_scalars, branches, changing_indices, fresh_arrays]
STEPS += [with_reductions]


def advance(step, pair, times):
    for t in times:
        pair = step(*pair, t)
    return pair


@pytest.mark.parametrize("step", STEPS)
def test_a_loop_comes_to_need_no_new_schedule(step, lowerings, monkeypatch):
    monkeypatch.setattr(launching, "eagerness", 1e12)
    for mesh in (line(), plane()):
        pair = [da.distribute(x, mesh) for x in (A, B)]
        for t in range(180):
            if t == 120:
                replayed, _ = queue.state.replayed, lowerings.clear()
            pair = step(*pair, t)
        assert not lowerings
        assert queue.state.replayed - replayed >= 120
        assert_same(pair, advance(step, (A.copy(), B.copy()), range(180)), rtol=0)


@pytest.mark.parametrize("step", WHOLLY_REPLAYED)
def test_a_loop_comes_to_make_no_call_by_the_general_path(step, monkeypatch):
    pair = advance(step, [da.distribute(x) for x in (A, B)], range(150))
    issued, planned = queue.state.issued, []
    monkeypatch.setattr(replay, "new_binding", lambda *args: planned.append(args))
    advance(step, pair, range(150, 180))
    assert (queue.state.issued, planned) == (issued, [])


@pytest.mark.parametrize("step", STEPS)
def test_a_rank_sends_the_same_whether_or_not_it_replays(step):
    def traffic(defers):
        pair = [da.distribute(x) for x in (A, B)]
        group = line()._transport
        with da.config.override(defer=defers), da.trace_communication() as trace:
            first = group.awaited[1]
            pair = advance(step, pair, range(20))
            count = group.awaited[1] - first
        lineages = line().collective.all_gather_objects([lineage_of(x) for x in pair])
        assert lineages == lineages[::-1]
        return count, trace.bytes_sent, trace.bytes_received, pair[0].to_numpy().tobytes()

    assert traffic(True) == traffic(False) == traffic(line().rank == 0)


@pytest.mark.skipif(line().size == 1 or not lineage.enabled, reason="no lineages are kept")
def test_the_order_of_operands_shows_in_the_lineage():
    x = da.distribute(A)
    assert lineage_of(x - 2) == lineage_of(np.subtract(x, 2)) != lineage_of(2 - x)


def test_lines_that_run_once_are_neither_deferred_nor_recorded(monkeypatch):
    monkeypatch.setattr(arithmetic, "warm_up", 4)
    monkeypatch.setattr(queue, "large", 1 << 15)
    names, issued = {"x": da.distribute(A)}, queue.state.issued
    exec("x = x * 0.5 + 1\n" * 30, names)
    assert queue.state.issued == issued
    assert not any(nodes.EMPTY.edges.values())
    assert_same(names["x"], np.full(SHAPE, 2.0), rtol=1e-8)


@pytest.mark.parametrize(("long_step", "is_deferred"), [(1e-9, False), (1e9, True)])
def test_a_small_call_in_a_long_step_stays_on_the_spot(long_step, is_deferred, monkeypatch):
    monkeypatch.setattr(arithmetic, "warm_up", 4)
    monkeypatch.setattr(arithmetic, "_LONG_STEP", long_step)
    monkeypatch.setattr(queue, "large", 512)
    large, small = da.distribute(A), da.distribute(A[:, :2])
    for _ in range(10):
        large = (large * 0.5 + 1).wait()
        doubled = small * 2
    assert (doubled._storage is DEFERRED) == is_deferred
    assert_same(doubled, A[:, :2] * 2)


def test_a_small_call_that_always_runs_alone_stops_being_deferred(monkeypatch):
    monkeypatch.setattr(queue, "large", 1 << 15)
    monkeypatch.setattr(queue, "patience", 5)
    x, epochs = da.distribute(A), []
    for _ in range(20):
        assert_same((x * x).max(), (A * A).max(), rtol=0)
        epochs.append(queue.state.epoch)
    assert epochs[0] < epochs[10] == epochs[-1]


@pytest.mark.parametrize("layout", ["rows", "uneven", "columns"])
def test_reductions_and_products_are_planned_once(layout, monkeypatch):
    def step(x, v):
        return x.sum(), np.max(x, axis=0), (x > 0.5).any(1, keepdims=True), x @ v, np.vdot(x, x)

    x, v, planned = place(A, layout), da.distribute(B[0]), []
    for _ in range(5):
        step(x, v)
    monkeypatch.setattr(replay, "new_binding", lambda *args: planned.append(args))
    results = step(x, v)
    assert not planned
    monkeypatch.undo()
    assert_same(results, step(A, B[0]))


def test_a_result_that_is_never_used_leaves_the_queue(monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    x, unused = da.distribute(A), da.distribute(B)
    unused = unused * 0.5 * 0.5 * 0.5 * 0.5 * 0.5 * 0.5 * 0.5 * 0.5 * 0.5 * 0.5
    for t in range(120):
        x += 1
        x.wait()
        assert queue.ops or t > 50
    assert not queue.ops
    assert_same(unused, B / 1024, rtol=0)


def test_rows_of_an_array_in_boxes_are_written_in_a_loop():
    x, expected = place(A, "boxes"), A.copy()
    for each in (x, expected):
        for t in range(2 * len(A)):
            k = t % (len(A) - 1)
            each[k + 1, :20] = each[k, :20] * 0.5 + each[k + 1, :20]
    assert_same(x, expected, rtol=0)


@pytest.mark.host_only
def test_the_trie_keeps_no_linked_array_alive():
    x = da.distribute(A).reshape(5, -1)
    link = weakref.ref(x._storage.pending or x)
    x * 2
    del x
    da.synchronize()
    assert link() is None


def test_the_trie_keeps_no_finished_transfer_alive():
    x = da.distribute(A).redistribute([da.Shard(1)], async_op=True)
    transfer = weakref.ref(x._storage.pending or x)
    assert_same(x * 2, A * 2, rtol=0)
    del x
    assert transfer() is None


@pytest.mark.host_only
def test_a_loop_is_replayed_only_while_no_block_is_on_loan():
    block = A[da.distribute(A).local_slices].copy()
    x, total = da.DistArray.from_local(block), da.zeros(SHAPE)
    for t in range(10):
        total += x
        block[...] = t
    del block
    for _ in range(10):
        replayed = queue.state.replayed - queue.state.issued
        total += x
        da.synchronize()
    assert queue.state.replayed - queue.state.issued == replayed + 1
    assert_same(total, A + 36 + 90)


def test_a_loop_is_replayed_once_the_reshapes_of_its_array_are_gone():
    x, expected = da.distribute(A[1:]), A[1:].copy()
    for each in (x, expected):
        each.reshape(60, -1)[3] = 0
    for _ in range(10):
        replayed = queue.state.replayed - queue.state.issued
        x += 1
        expected += 1
        da.synchronize()
    assert queue.state.replayed - queue.state.issued == replayed + 1
    for each in (x, expected):
        each.reshape(60, -1)[5] = 0
    assert_same(x, expected, rtol=0)


def test_a_replayed_statement_makes_few_python_calls(monkeypatch):
    monkeypatch.setattr(launching, "eagerness", 1e12)
    pair, calls = advance(swapped_buffers, [da.distribute(x) for x in (A, B)], range(40)), []
    package = da.__path__[0]

    def count(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            calls.append(frame.f_code.co_qualname)

    sys.setprofile(count)
    try:
        advance(swapped_buffers, pair, range(20))
    finally:
        sys.setprofile(None)
    is_staged = line()._backend is not HOST and line().size > 1
    assert len(calls) / 20 <= (120 if is_staged else 80)


def test_a_plain_operand_may_lie_otherwise_at_each_step():
    x, total = da.distribute(A), da.zeros(SHAPE)
    operands = B, np.asfortranarray(B), np.broadcast_to(B[0], SHAPE), B[::-1]
    for t in range(40):
        total += x * operands[t % 4]
        da.synchronize()
    assert_same(total, 10 * A * sum(operands))


def test_a_replayed_call_warns_on_its_own_line(recwarn):
    def divide(x):
        return (1 / x + 1).max()

    warnings.simplefilter("default")
    x = da.ones(SHAPE)
    for _ in range(8):
        divide(x)
    x[:] = 0
    (1 / x + 1).max()
    lines = [sys._getframe().f_lineno - 1, divide.__code__.co_firstlineno + 1]
    divide(x)
    assert line()._backend is not HOST or [w.lineno for w in recwarn] == lines


@pytest.mark.host_only
def test_a_warning_is_not_lost_to_a_later_filter():
    x = da.zeros(300_000)
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        y = 1 / x
        with warnings.catch_warnings(action="ignore"):
            y.max()
    assert len(seen) == 1


def test_scalars_that_print_alike_stay_apart():
    x, a = da.ones(300_000, "f4"), np.float32(1000.00006)
    b = np.nextafter(a, np.float32(2000))
    with np.printoptions(legacy="1.13"):
        assert float((x * a - x * b).max()) == a - b


def test_a_scalar_that_was_the_same_object_may_come_to_differ():
    x = da.distribute(A)
    for t in range(12):
        p, q = (2.0, 2.0) if t < 10 else (2.0, 3.0)
        assert_same(x * p - x * q, A * p - A * q, rtol=0)


@pytest.mark.host_only
@pytest.mark.parametrize("length", [12, 300_000])
def test_all_ranks_raise_what_one_meets_in_its_block(length):
    x = da.ones(length)
    x[-1] = 0
    texts = np.array(["1"] * 11 + ["one"])
    for error, action in [
        (FloatingPointError, lambda: 1 / x),
        (FloatingPointError, lambda: np.divmod(1, x)),
        (FloatingPointError, lambda: np.log(x, where=x < 2, out=x * 1)),
        (FloatingPointError, lambda: np.where(np.arange(length) < length - 2, 0, x + 1e308).sum()),
        (ValueError, lambda: 2 ** (x.astype(int) - 1)),
        (ValueError, lambda: da.distribute(texts).astype(float)),
    ]:
        raising = np.errstate(all="raise") if error is FloatingPointError else nullcontext()
        with raising, pytest.raises(error):
            action()
    assert x.sum() == length - 1


def test_what_an_interrupted_pass_left_is_computed_later(monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    x, y = da.distribute(A), da.distribute(B)
    first, second = x * 2 + 1, y[:, 1:] - 1
    third = first * 3
    y[:, 1:] += 1

    def fail_once(*_):
        monkeypatch.setattr(steps.Allocation, "__call__", allocate)
        raise MemoryError

    allocate = steps.Allocation.__call__
    monkeypatch.setattr(steps.Allocation, "__call__", fail_once)
    with pytest.raises(MemoryError):
        da.synchronize()
    assert_same((third, first, second), ((A * 2 + 1) * 3, A * 2 + 1, B[:, 1:] - 1), rtol=0)
    assert_same(y[:, 1:], B[:, 1:] + 1, rtol=0)


def test_the_trie_stays_within_the_budget(monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    monkeypatch.setattr(caches, "BUDGET", 1 << 18)

    def size(position):
        return 1 + sum(size(x) for x in position.edges.values() if type(x) is nodes.Position)

    x, expected, rng = da.distribute(A), A, np.random.default_rng(0)
    for _ in range(150):
        for ufunc in rng.choice([np.add, np.subtract, np.maximum, np.minimum], 8):
            x, expected = ufunc(x, 0.5), ufunc(expected, 0.5)
        da.synchronize()
        assert size(nodes.EMPTY) <= 256
    assert_same(x, expected, rtol=0)


def test_a_call_on_blocks_of_middling_size_waits_once_it_recurs(monkeypatch):
    monkeypatch.setattr(queue, "large", 2000)
    x, waited = da.distribute(A), []
    for _ in range(3):
        y = x * 2
        waited.append(y._storage is DEFERRED)
        assert_same(y, A * 2, rtol=0)
    assert waited == [False, True, True]


def test_work_that_many_small_calls_pass_by_leaves_the_queue(monkeypatch):
    monkeypatch.setattr(queue, "large", 100)
    unused, small = da.distribute(A) * 2, da.ones(line().size)
    assert queue.ops
    for _ in range(300):
        small += 1
    assert not queue.ops
    assert_same((unused, small.max()), (A * 2, np.float64(301)), rtol=0)


def test_dropped_inputs_are_freed_without_storing_other_results():
    size = line().size << 18
    kept, total = da.ones(size).wait(), da.zeros(size)
    other, waiting = kept * 3, []
    for _ in range(12):
        total = total + da.zeros(size)
        waiting.append(len(queue.ops))
    assert other._storage is DEFERRED and max(waiting) < 10
    assert_same((other.min(), total.max()), (np.float64(3), np.float64(0)), rtol=0)


@pytest.mark.skipif(line().size != 2, reason="with more ranks, it would move too much")
def test_two_ranks_share_the_sum_of_their_halves():
    x = da.distribute(A)
    total = x[:40] + x[40:]
    assert total.local_shape == (20, 60)
    assert_same(total, A[:40] + A[40:], rtol=0)


def test_a_line_with_ever_new_shapes_stops_waiting(monkeypatch):
    monkeypatch.setattr(queue, "large", 200)
    x, waited = da.arange(1000.0 * line().size), []
    for k in [*range(1, 21), 20]:
        y = x[k:] * 2
        waited.append(y._storage is DEFERRED)
        assert_same(y, np.arange(k, x.size) * 2.0, rtol=0)
    assert waited == [True] * 12 + [False] * 8 + [True]


def test_threads_that_share_a_loop_keep_their_own_values():
    def work(u):
        v = u * 0.5
        for t in range(300):
            u, v = v * 0.9 + u * 0.1, np.where(u > v, u, v + 0.01)
            if t % 7 == 0:
                u[:, 0] = v[:, 1]
        return u + v

    starts, interval = [A + k for k in range(4)], sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(work, list(map(da.distribute, starts))))
    finally:
        sys.setswitchinterval(interval)
    for result, start in zip(results, starts):
        assert_same(result, work(start), rtol=0)


def test_a_rank_that_only_sends_halos_finishes_them():
    x, expected = da.distribute(A), A.copy()
    for each in (expected, x):
        for _ in range(300):
            each[1:] = each[:-1] * 0.5 + 0.1
    assert len(arrivals.pending) < 50
    assert_same(x, expected, rtol=0)


def test_a_roll_on_one_rank_is_no_collective(alone):
    x = da.distribute(A, mesh=alone)
    with da.forbid_communication():
        rolled = np.roll(x, 1, 0) + x
    assert_same(rolled, np.roll(A, 1, 0) + A, rtol=0)
