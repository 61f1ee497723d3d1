"""Time steps on large blocks share a sweep, with NumPy's bits and no more memory."""

import sys
import warnings
import weakref

import numpy as np
import pytest

import distarray as da
from distarray.arrays.nests import map_nested
from distarray.backends import buffers
from distarray.backends.host import HOST, Backend
from distarray.graph import backlog, queue, steps
from distarray.layout import caches
from tests.harness import assert_same, line, plane

pytestmark = [pytest.mark.filterwarnings("default::RuntimeWarning"), pytest.mark.host_only]

SHAPE = 400 * line().size, 12
A, B = np.random.default_rng(0).random((2, *SHAPE))


@pytest.fixture(autouse=True)
def _small_is_large(monkeypatch):
    monkeypatch.setattr(queue, "large", 1000)
    monkeypatch.setattr(backlog, "large", 1 << 14)
    monkeypatch.setattr(backlog, "slab", 1 << 12)
    monkeypatch.setattr(buffers, "POOLED_BYTES", 1 << 14)
    caches.clear_caches()
    yield
    da.synchronize()
    caches.clear_caches()


@pytest.fixture
def sweeps(monkeypatch):
    """How many passes each sweep had."""
    seen, finish = [], backlog.finish
    monkeypatch.setattr(backlog, "finish", lambda: seen.append(len(backlog.passes)) or finish())
    return seen


@pytest.mark.parametrize("shape", [(2000, 12), (300, 70), (9, 3000), (30_000,)])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_a_reduction_ends_a_sweep(shape, axis, monkeypatch):
    def program(a, b):
        totals = []
        for _ in range(3):
            b[1:-1] = 0.5 * (a[2:] + a[:-2])
            a -= 0.1 * b
            totals += [(a * b).sum(axis), (a[1:] - b[:-1]).sum(axis)]
        return [da.to_numpy(x) for x in (*totals, a)]

    start, ends, end = np.random.default_rng(0).random((2, *shape)), [], backlog._end_sweep
    monkeypatch.setattr(backlog, "_end_sweep", lambda *args: ends.append(end(*args)))
    found = program(*map(da.distribute, start.copy()))
    assert ends or shape[-1] == 12 or axis != 0
    assert_same(found, program(*start.copy()), rtol=1e-9)
    monkeypatch.setattr(backlog, "large", 1 << 40)
    assert_same(found, program(*map(da.distribute, start.copy())), rtol=0)


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def standardised(x):
    gaps = x - x.mean(-1, keepdims=True)
    return gaps / np.sqrt((gaps * gaps).mean(-1, keepdims=True) + 1e-5)


def unit_rows(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def several_reductions(x):
    return x.sum(-1), x.max(-1), (x * x).sum(-1), (x > 0.99).any(-1)


@pytest.mark.parametrize("shape", [(200, 90), (40, 5, 90)])
@pytest.mark.parametrize("program", [softmax, standardised, unit_rows, several_reductions])
def test_reductions_along_rows_share_one_sweep(program, shape, sweeps, monkeypatch):
    monkeypatch.setattr(queue, "large", 4000)
    whole = np.random.default_rng(0).random((shape[0] * line().size, *shape[1:]))
    x = da.distribute(whole)
    for _ in range(3):
        da.synchronize()
        sweeps.clear()
        results = program(x)
        da.synchronize()
    assert len(sweeps) == 1 < sweeps[0]
    assert_same(results, program(whole), rtol=1e-12)
    monkeypatch.setattr(backlog, "large", 1 << 40)
    caches.clear_caches()
    assert_same(results, map_nested(da.to_numpy, program(x)), rtol=0)


@pytest.mark.parametrize("shape", [(200, 3, 90), (4000, 50)])
def test_totals_that_are_dropped_before_their_sweep_start_from_nothing(shape):
    whole = np.random.default_rng(0).integers(0, 9, (shape[0] * line().size, *shape[1:])) * 1.0
    x = da.distribute(whole)
    for _ in range(3):  # The totals come to lie in the memory of an earlier result.
        assert_same(da.to_numpy(x.sum(1) * 2), whole.sum(1) * 2, rtol=0)


def test_a_reduction_that_waited_warns_as_its_own_line_asked(recwarn):
    warnings.simplefilter("default")
    x = da.full((200 * line().size, 90), 1e308)
    loud, number = x.sum(1), sys._getframe().f_lineno
    with np.errstate(over="ignore"):
        quiet = x.sum(1)
    assert len(backlog.passes) == 2
    with np.errstate(all="raise"):
        da.synchronize()
    assert [(str(w.message), w.lineno) for w in recwarn] == [
        ("overflow encountered in reduce", number)
    ]
    assert loud.min() == quiet.min() == np.inf


@pytest.mark.parametrize("is_deferred", [False, True])
@pytest.mark.parametrize("is_written", [False, True])
def test_a_reduction_that_raises_harms_no_other_work(is_deferred, is_written, recwarn):
    warnings.simplefilter("default")
    x = da.distribute(np.full((200 * line().size, 90), 1e308))
    if is_written:
        x /= 2
    y = x * 1 if is_deferred else x
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning, match="overflow"):
            y.sum(1)
        assert_same(x.max(1) + x.min(1) * 0, np.full(len(x), 1e308 / (1 + is_written)), rtol=0)
    assert not recwarn


def test_waiting_reductions_keep_no_input_that_the_program_has_dropped():
    inputs, totals = [], []
    for k in range(6):
        x = da.distribute(np.full((200 * line().size, 90), k))
        inputs.append(weakref.ref(x._held))
        totals.append(x.sum(1))
        assert len(backlog.passes) == 1
    del x
    assert_same(totals, [np.full(len(totals[0]), 90 * k) for k in range(6)])
    assert [block() for block in inputs] == [None] * 6


def test_an_interrupted_reduction_counts_no_row_twice(monkeypatch):
    x = da.distribute(np.ones((200 * line().size, 3, 90)))
    da.synchronize()
    totals, calls, launch = x.sum(1), [], steps.Launch.__call__

    def interrupted(self, values):
        launch(self, values)
        if not calls:
            calls.append(self)
            raise KeyboardInterrupt

    monkeypatch.setattr(steps.Launch, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        da.synchronize()
    assert_same(totals, np.full(totals.shape, 3.0), rtol=0)


def diffused(u):
    laplacian = 4 * u[1:-1, 1:-1] - (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    flux = (laplacian[1:] - laplacian[:-1]) * u[2:-1, 1:-1]
    return flux[3:, 1:] - flux[:-3, :-1]


def read_backwards(u):
    doubled = 2 * u
    return doubled[:, ::-1] + doubled[::2].repeat(2, 0) + doubled[7]


def read_far_apart(u):
    doubled = 2 * u
    doubled[:, 0] = 1
    return doubled[90:] - doubled[:-90]


def one_is_kept(u):
    first = u[1:] * u[:-1]
    second = first[1:] - first[:-1]
    return first, second[1:] + second[:-1]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("program", [diffused, read_backwards, read_far_apart, one_is_kept])
def test_results_that_are_dropped_before_their_sweep_give_numpys_bits(program, order):
    for mesh in (line(), plane()):
        x = da.distribute(A, mesh).copy(order)
        results = [program(x + k) for k in range(3)]
        assert_same(results, [program(A + k) for k in range(3)], rtol=0)


def test_a_shifted_intermediate_is_never_stored_whole(monkeypatch):
    def marked(self, shape, dtype):
        (block := empty(self, shape, dtype))[...] = np.nan
        offset = HOST.address(block) - HOST.address(block.base)
        memory = weakref.ref(block.base)  # The pool keeps it.
        blocks.append(lambda: np.ndarray(shape, dtype, memory(), offset))
        return block

    x, blocks, empty = da.distribute(np.tile(A, (4, 1))), [], Backend.empty
    da.release_buffers()
    monkeypatch.setattr(
        Backend, "empty", lambda *args: (marked if args[1][0] > 999 else empty)(*args)
    )
    result = diffused(x)
    da.synchronize()
    written = [np.isfinite(block()).mean() for block in blocks]
    assert sorted([share < 0.5 for share in written]) == [False, True, True]
    assert_same(result, diffused(np.tile(A, (4, 1))), rtol=0)


def swapped_buffers(a, b):
    b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
    return b, a


def boundaries(a, b):
    a, b = swapped_buffers(a, b)
    a[:, 0], a[:, -1], a[0], a[-1] = 0, a[:, -2], 1, a[-2]
    return a, b


def in_place(a, b):
    a[2:-2] += 0.1 * (a[4:] + a[:-4] - 2 * a[2:-2]) * b[2:-2]
    return a, b


def fresh_arrays(a, b):
    return 0.5 * (np.roll(a, 1, 0) + np.roll(a, -1, 1)), b


def staggered(a, b):
    a[1:] -= 0.1 * (b[1:] - b[:-1])
    b[:-1] -= 0.1 * (a[1:] - a[:-1])
    return a, b


def far_apart(a, b):
    b[...] = 0.5 * (a[::-1] + b)
    a[::2] = b[1::2] - 0.1 * b[-1]
    return a, b


SHARING = [swapped_buffers, boundaries, in_place, fresh_arrays, staggered]


def advance(step, pair, count):
    for _ in range(count):
        pair = step(*pair)
    return pair


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("step", [*SHARING, far_apart])
def test_steps_that_wait_give_numpys_bits(step, order):
    expected = advance(step, (A.copy(), B.copy()), 30)
    for mesh in (line(), plane()):
        pair = [da.distribute(x, mesh).copy(order) for x in (A, B)]
        assert_same(advance(step, pair, 30), expected, rtol=0)


@pytest.mark.parametrize("step", SHARING)
def test_many_steps_share_a_sweep_in_the_memory_of_one(step, sweeps):
    def pooled(waits):
        da.release_buffers()
        pair = [da.distribute(x) for x in (A, B)]
        for _ in range(40):
            pair = step(*pair)
            if not waits:
                da.synchronize()
        da.synchronize()
        return len(buffers._buffers)

    alone = pooled(waits=False)
    assert max(sweeps, default=0) < 6
    assert pooled(waits=True) <= alone + 1
    assert max(sweeps) >= 16


def test_waiting_passes_keep_few_of_the_inputs_that_the_program_has_dropped():
    da.release_buffers()
    x = da.zeros(SHAPE)
    for _ in range(30):
        x += da.ones(SHAPE)
        queue.run()
    assert len(buffers._buffers) <= 6
    assert_same(x, np.full(SHAPE, 30.0))


def waiting(x, y):
    """Leave two passes that read `x` and write `y` in the backlog."""
    da.synchronize()
    y[:, 1:] = x[:, 1:] * 2
    y[:, :-1] += 1 / x[:, :-1]
    queue.run()
    assert len(backlog.passes) == 2


def test_a_block_is_lent_only_after_the_passes_that_read_it():
    x, y = da.ones(SHAPE), da.zeros(SHAPE)
    waiting(x, y)
    x.to_local()[...] = 5
    assert_same(y[:, 1:-1], np.full((SHAPE[0], 10), 3.0))


def test_a_pass_that_waited_warns_on_its_own_line(recwarn):
    warnings.simplefilter("default")
    waiting(da.zeros(SHAPE), y := da.zeros(SHAPE))
    assert not recwarn
    assert y.max() == np.inf
    assert [w.lineno for w in recwarn] == [waiting.__code__.co_firstlineno + 4]


@pytest.mark.parametrize("failing", [3, 4])
def test_an_interrupted_sweep_goes_on_or_else_warns(failing, monkeypatch, recwarn):
    x, y, calls, launch = da.ones(SHAPE), da.zeros(SHAPE), [], steps.Launch.__call__

    def interrupted(self, values):
        calls.append(self.program.in_place)
        if len(calls) == failing:
            raise KeyboardInterrupt
        launch(self, values)

    warnings.simplefilter("default")
    waiting(x, y)
    monkeypatch.setattr(steps.Launch, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt):
        da.synchronize()
    is_whole = bool((y[:, 1:-1] == 3).all())
    was_in_place = calls[failing - 1]
    assert was_in_place == (failing == 4)
    assert is_whole != was_in_place
    assert ["half updated" in str(w.message) for w in recwarn] == [True] * was_in_place
