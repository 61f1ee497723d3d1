"""Whatever a function does with `config.defer` off, it does the same with it on."""

import gc
import sys
import threading
import warnings

import numpy as np
import pytest
from scipy import special

import distarray as da
from distarray import Replicate, Shard
from distarray.backends.host import HOST
from distarray.graph import queue
from tests.harness import LAYOUTS, assert_same, line, place, plane

ROWS, COLUMNS = 171 * line().size + 1, 201
A, B = np.random.default_rng(0).normal(size=(2, ROWS, COLUMNS))


pytestmark = pytest.mark.filterwarnings("default::RuntimeWarning")


@pytest.fixture(autouse=True)
def _defer_these_sizes(monkeypatch):
    monkeypatch.setattr(queue, "large", 1 << 9)


def at_once(function, *arguments):
    with da.config.override(defer=False):
        return function(*arguments)


def stencil(u, new):
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def stencil_in_place(u, _):
    for _ in range(2):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def named_stencil(u, new):
    curvature = u[:-2] - 2 * u[1:-1] + u[2:]
    new[1:-1] = u[1:-1] + 0.1 * curvature
    u[2:] += curvature * curvature
    return curvature


def shared_steps(a, b):
    d = np.exp(a - b)
    e = d * d + np.sin(d)
    return (e - d).max(axis=0), e / d, e * 2, np.where(d > 1, e, -1).clip(0, 3)


def writes_between(a, b):
    early = a * b + 1
    a[3] = 0
    middle = a - early
    b += middle
    late = b * early
    a[a > 0] = 5
    np.add.at(b, [0, 0], 1)
    early[::2] = 7
    return early, middle, late, late + early


def updates_in_place(a, b):
    total = a * b
    before = total + 1
    total += a[::-1]
    total *= total - b[0]
    np.sqrt(abs(b), out=(root := a + 0))
    view = root[1:]
    root -= 1
    return total, before, view


def plain_operands_change(a, b):
    row, whole, scale = np.arange(float(COLUMNS)), np.ones(a.shape), b[0, 0] + np.zeros(())
    first, second = a * row + 1, a * whole - scale
    third = (a * row) + np.multiply(row, 2, out=row)
    kept = {}
    kept["a"] = a * whole
    row[:] = whole[:] = -1
    return first, second, third, kept["a"]


def mixed_types(a, b):
    b[...] = (a > 0).astype(np.int8) * 100 + (a * 9).astype(np.float32)
    a[::-1, ::2] = np.float32(0.1) * b[:, ::2].astype(np.float32) + 1
    z = (a + 1j * b) * (b - 2j)
    return abs(z * z), z.real, (a * 3).astype(int) ** 2, special.erf(a) + (a == b)


def broadcasts(a, b):
    cube = (a[:, None, :8] - b[:5, :8]) ** 2
    return cube.min(axis=-1), (a - a[:, :1]) * b[0], a.T * 2 + b.T, np.sqrt(abs(a[::-1] + b))


def long_loop(a, b):
    for step in range(40):
        a = a * 0.5 + (b if step % 8 else np.roll(b, step))
    return a


def views_and_reshapes(a, b):
    t = a + b
    flat, doubled = t.reshape(-1), t * 2
    flat[::3] = 0
    t[1] = 3
    flat = flat * 2 + flat
    same = (a * 2).astype(float, copy=False)
    a.shape = a.shape
    a[...] = a * a
    return t[1:] - t[:-1], flat, doubled, same, (b * 2).any(axis=0), (b * b >= 0).all()


EXACT = [
    *(lambda a, b: 2 * a + b * a, stencil, stencil_in_place, named_stencil, shared_steps),
    *(writes_between, plain_operands_change, mixed_types, broadcasts, long_loop),
    *(views_and_reshapes, updates_in_place),
]


@pytest.mark.parametrize("function", EXACT)
def test_the_same_bits(function):
    names = list(LAYOUTS)
    for shift, rows in ((0, ROWS), (5, 9)):
        for k, name in enumerate(names):
            pair = (name, names[(k + shift * (k % 2)) % len(names)])
            ours, theirs = ([place(x[:rows], n) for x, n in zip((A, B), pair)] for _ in range(2))
            result, expected = function(*ours), at_once(function, *theirs)
            for got, wanted in zip(_flat(result, ours), _flat(expected, theirs), strict=True):
                _assert_identical(got, wanted, pair)


def _flat(result, operands):
    return [*(result if isinstance(result, tuple) else [result] * (result is not None)), *operands]


def _assert_identical(got, wanted, note):
    assert (type(got), got.dtype, got.strides) == (type(wanted), wanted.dtype, wanted.strides), note
    if isinstance(got, da.DistArray):
        assert got._layout is wanted._layout, note
        got, wanted = got.local_shards(), wanted.local_shards()
    assert all(da.to_numpy(x).tobytes() == da.to_numpy(y).tobytes() for x, y in zip(got, wanted))


@pytest.mark.parametrize("layout", ["rows", "uneven", "transposed", "grid", "owner"])
def test_reductions(layout):
    def sums(a, b):
        d = a[1:] - b[:-1]
        totals = [((a - b) ** 2).sum(), np.sum(d * d, 0), (d * 2).mean(axis=1, keepdims=True)]
        return [*totals, (1 + d / 1e5).prod(), (a > b).sum(), np.mean(a > 0), (d * 1j).sum(0)]

    assert_same(sums(place(A, layout), place(B, layout)), sums(A, B), rtol=1e-11)


def test_a_long_sum_in_single_precision_stays_accurate(monkeypatch):
    monkeypatch.setattr(HOST, "fold_elements", 64)
    total = (da.ones(line().size << 16, np.float32) * 0.1).sum()
    assert float(total) == pytest.approx(0.1 * (line().size << 16), rel=1e-6)


def several_statements(a, b):
    d = a - b
    squares = d * d
    squares += a
    return np.sum(squares / (1 + np.exp(d)))


@pytest.mark.host_only
@pytest.mark.parametrize(
    ("function", "blocks"),
    [
        (lambda a, b: 2 * a + b * a, 1),
        (lambda a, b: np.where(a > b, np.sqrt(abs(a)), b * 2), 1),
        (lambda a, b: ((a - b) ** 2).sum(), 0),
        (stencil, 0),
        (several_statements, 0),
    ],
)
def test_no_full_size_temporaries(function, blocks, allocations, monkeypatch):
    monkeypatch.setattr(HOST, "fold_elements", 4096)
    a, b = da.distribute(A), da.distribute(B)
    a.to_local()  # The program has let go of this again.
    allocations.clear()
    _ = function(a, b)
    da.synchronize()
    assert len(allocations) == blocks


@pytest.mark.parametrize("function", [named_stencil, shared_steps, long_loop])
def test_blocks_are_freed_without_a_collection(function):
    a, b = da.distribute(A), da.distribute(B)
    function(a, b)
    da.synchronize()
    gc.collect()
    gc.disable()
    try:
        function(a, b)
        da.synchronize()
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()  # Other threads may have left cycles too, but with no array in them.
        assert not [held for held in gc.get_referents(*gc.garbage) if hasattr(held, "dtype")]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()


@pytest.mark.skipif(line().size == 1, reason="one rank has no halos")
@pytest.mark.parametrize("size", [16, 600])
def test_halos_are_exchanged_once(size, monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    for mesh in (line(), plane()):
        u, new = da.ones((size, size), mesh=mesh).wait(), da.zeros((size, size), mesh=mesh)
        with da.trace_communication() as trace:
            stencil(u, new)
        assert [event.collective for event in trace.events] == ["send_receive"]
        assert trace.bytes_received <= 2 * size * u.itemsize


def test_one_rank_may_look_or_hold_on():
    def function(u, new):
        d = u[1:] - u[:-1]
        e, kept = d * 2, None
        if line().rank == 0:
            kept = d
            assert "not computed" not in repr(e)
        del d
        new[1:] = e
        new[:-1] += e
        u[...] = 0
        return kept

    u, new, expected = da.distribute(A), da.distribute(B), B.copy()
    kept = function(u, new)
    whole = function(A.copy(), expected)
    assert_same(new, expected, rtol=0)
    if line().rank == 0:
        np.testing.assert_array_equal(da.to_numpy(kept.to_local()), whole[kept.local_slices])


@pytest.mark.host_only
def test_blocks_that_the_program_holds_may_be_written():
    block = A[da.distribute(A).local_slices].copy()
    a, b = da.DistArray.from_local(block), da.distribute(B)
    replica = da.distribute(A, placements=[Replicate()])
    alias = np.asarray(replica)

    def function():
        results = a * 2, b * 2, b + replica
        block[...] = alias[...] = 0
        b.to_local()[...] = 0
        return results

    assert_same(function(), (A * 2, B * 2, B + A))


def test_what_another_library_keeps_is_not_changed():
    class Node:
        __array_ufunc__ = None

        def __radd__(self, other):
            self.kept = other
            return other * 3

    def function(a, node):
        total = (a[1:] - a[:-1]) + node
        a[1:] = node.kept
        a[...] = 0
        return total, node.kept

    assert_same(function(da.distribute(A), Node()), function(A.copy(), Node()), rtol=0)


@pytest.mark.host_only
def test_errors_and_warnings_keep_to_their_place(recwarn):
    warnings.simplefilter("default")

    def function(zeros):
        with np.errstate(divide="ignore"):
            quiet = 1 / (zeros + 0)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            silenced = 2 / (zeros + 0)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            _ = 1 / zeros
        with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
            _ = 1 / zeros
        with pytest.raises(ValueError, match="negative"):
            _ = 2 ** (zeros - 1).astype(int)
        with pytest.raises(ValueError, match="broadcast"):
            _ = zeros * 2 + zeros[:, 1:]
        return quiet + silenced

    assert (function(da.zeros(A.shape)) == np.inf).all()
    assert not recwarn


def test_an_exception_leaves_arrays_whole():
    kept = []

    def function(a):
        kept.append(a * 2 + 1)
        raise KeyError

    a = da.distribute(A, placements=[Shard(0)])
    with pytest.raises(KeyError):
        function(a)
    a[...] = 0
    assert_same(kept[0], A * 2 + 1, rtol=0)


@pytest.mark.host_only
def test_a_late_warning_names_its_line_and_never_raises(recwarn):
    warnings.simplefilter("default")
    zeros = da.zeros(A.shape)
    quotient, number = 1 / zeros, sys._getframe().f_lineno
    assert not recwarn
    warnings.simplefilter("error")
    assert quotient.max() == np.inf
    found = [(str(w.message), w.filename, w.lineno) for w in recwarn]
    assert found == [("divide by zero encountered in divide", __file__, number)]


@pytest.mark.parametrize("shape", [(700, 130), (9000, 7), (5, 9001), (40, 30, 50)])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_a_sum_has_the_same_bits_whether_or_not_its_operand_is_stored(shape, dtype, monkeypatch):
    monkeypatch.setattr(HOST, "fold_elements", 4000)
    values = np.random.default_rng(1).normal(size=shape).astype(dtype)
    for x in (place(values, "rows"), place(values, "transposed")):
        for axis in (None, 0, -1, 1, (0, -1)):
            stored = (x[1:] * 3 - x[:-1]).wait()
            for wide in (None, np.result_type(dtype, "f8")):
                deferred = (x[1:] * 3 - x[:-1]).sum(axis, wide)
                assert_same(deferred, da.to_numpy(stored.sum(axis, wide)), rtol=0)


def test_an_array_that_can_still_be_reached_is_never_overwritten():
    def function(a):
        boxed = np.empty(2, object)
        boxed[0], boxed[1] = a + 3, a * 1
        return list(np.array([[2.0, 3], [5, 7]]) @ (boxed * 2))

    assert_same(function(da.distribute(A)), function(A), rtol=0)


def test_a_plain_operand_is_read_when_it_is_used():
    buffer, a = np.zeros(COLUMNS), da.ones(A.shape)

    def refilled(value):
        buffer[:] = value
        return buffer

    assert_same(a * refilled(1) + a * refilled(2), np.full(A.shape, 3.0))


@pytest.mark.host_only
def test_memory_is_deferred_again_once_the_program_lets_go():
    block = np.ones((ROWS, COLUMNS))
    x = da.DistArray.from_local(block)
    assert x.to_local() is block
    row, _ = block[0], x + 1
    assert not queue.ops
    del block
    _ = x + 1
    assert not queue.ops
    del row
    doubled = x * 2
    assert queue.ops
    window = x[1:].to_local()[2:]
    window[...] = 5
    tripled = x * 3
    window[...] = 0
    assert (float(doubled.max()), float(tripled.max())) == (2, 15)


def test_the_queue_stays_short_and_keeps_little_alive():
    total = da.zeros((line().size, 1 << 19))
    for step in range(20):
        total = total + da.full(total.shape, float(step))
        storages = {tag for tag in queue.values if getattr(tag, "root", 0)}
        assert sum(each.nbytes for each in storages if each.owner() is None) <= 4 << 22
    x = da.ones(A.shape)
    for _ in range(300):
        x = x * 1.0 + 1
        assert len(queue.ops) < 100
    assert (float(total.min()), float(x.min())) == (190, 301)


@pytest.mark.host_only
def test_a_value_that_is_needed_again_and_again_is_stored(monkeypatch):
    passes = []
    monkeypatch.setattr(queue, "observers", [lambda ops, _: passes.append(len(ops))])
    x = da.ones(A.shape)
    for _ in range(12):
        x = np.sin(x) + 1
        x.sum()
    assert max(passes) <= 5 and passes[-1] == 3


def test_a_write_reaches_a_reshape_of_a_reshape_that_is_gone():
    x = da.arange(30.0)
    y = x.reshape(3, 10).reshape(5, 6)
    x += 1
    assert y.sum() == 465


def test_one_rank_may_look_at_a_value_that_went_into_a_container():
    def function(a, name):
        kept = {}
        kept[name[1:]] = a[1:] + a[:-1]
        if line().rank == 0:
            repr(kept[name[1:]])
        return kept[name[1:]]

    assert_same(function(da.distribute(A), "name"), A[1:] + A[:-1], rtol=0)


def test_a_mode_stays_in_its_thread():
    inside, done = threading.Event(), threading.Event()

    def hold():
        with da.keep_partial(), da.forbid_communication(), plane():
            inside.set()
            done.wait(60)

    other = threading.Thread(target=hold)
    plane()
    other.start()
    inside.wait(60)
    total = da.ones(8).sum()
    done.set()
    other.join()
    assert (total.placements, total.mesh) == ((Replicate(),), line())


def escape(a, b):
    z, c, count = a + 1j * b, 0.3 * b + 0j, np.zeros_like(a, dtype=int)
    for n in range(4):
        inside = abs(z) < 2
        count[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return z, count


def guarded(a, b):
    a[a < 0] = 0
    a[a > 0] = np.log(a[a > 0]) / a.max()
    b[b > -1] += 1
    return a, b


def kept_and_overwritten(a, b):
    mask = a > 0
    kept, other = a[mask] * 2, b[mask]
    b += 1
    a[mask] = kept + other
    return a, kept, other


def mask_changed(a, b):
    mask = a > 0
    picked = b[mask] + 1
    mask[...] = mask[:, ::-1].copy()
    a[mask] = picked
    return (a,)


def another_mask(a, b):
    mask = a > 0
    a[mask] = b[mask[:, ::-1]] * a[mask] + np.roll(b[mask] * 2, 1)
    return a, b[mask][1:] - b[mask][:-1], b[mask].max()


@pytest.mark.parametrize(
    "program", [escape, guarded, kept_and_overwritten, mask_changed, another_mask]
)
def test_masked_programs(program):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("default")
        results = program(*[da.distribute(x, line(), [Shard(0)]) for x in (A, B)])
        for result, expected in zip(results, program(A.copy(), B.copy())):
            np.testing.assert_allclose(da.to_numpy(result), expected, 1e-13)
    assert not caught


def test_assignment_from_the_same_mask_picks_nothing_out(monkeypatch):
    a, b = (da.distribute(x, line(), [Shard(0)]) for x in (A, B))
    mask, names = a > 0, []
    monkeypatch.setattr(
        queue, "observers", [lambda ops, _: names.extend(op.recipe.kernel.name for op in ops)]
    )
    a[mask] = a[mask] ** 2 + b[mask]
    assert_same(a, np.where(A > 0, A**2 + B, A))
    assert "square" in names and "select" not in names


@pytest.mark.host_only
def test_a_loop_over_a_vector_fetches_it_once_and_sees_writes():
    x = da.arange(9.0, mesh=line())
    with da.trace_communication() as trace:
        assert [float(value) for value in x] == list(range(9))
    assert len(trace.events) <= 1
    for k, value in enumerate(x[:-1]):
        x[k + 1] += value
    assert_same(x, np.arange(9.0).cumsum())
    block, seen = x.to_local(), []
    for value in x:
        seen.append(float(value))
        block[...] = -1
    assert seen == [0] + [-1] * 8


@pytest.mark.host_only
def test_a_row_of_the_target_is_copied_rather_than_the_result(allocations):
    paths = abs(np.random.default_rng(0).normal(size=(300 * line().size,) * 2))
    x = da.distribute(paths, line(), [Shard(0)])
    allocations.clear()
    for k in (0, 7, 299):
        for each in (x, paths):
            each[:] = np.minimum(each, np.add.outer(each[:, k], each[k]))
    da.synchronize()
    assert not allocations
    assert_same(x, paths)


@pytest.mark.parametrize("width", [4, 8])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_column_is_negated_into_a_column(dtype, width, monkeypatch):
    monkeypatch.setattr(queue, "large", 1)
    source, target = A[:, :width].astype(dtype), B[:, :3].astype(dtype)
    x, y = place(source, "rows"), place(target, "rows")
    y[:, :1], target[:, :1] = -x[:, :1], -source[:, :1]
    y[:, 2], target[:, 2] = -x[:, 1], -source[:, 1]
    assert_same(y, target, rtol=0)


def test_a_copy_of_a_slice_waits_and_keeps_its_values():
    x = place(A, "rows")
    part = x[1:, ::-2].copy()
    assert queue.ops
    x[...] = 0
    assert_same(part, A[1:, ::-2].copy(), rtol=0)


@pytest.mark.host_only
def test_calls_that_do_not_wait_warn_once_each_on_their_own_lines(recwarn, monkeypatch):
    monkeypatch.setattr(queue, "large", 1 << 40)
    warnings.simplefilter("default")
    x, first = da.full(2 * line().size, 1e200), sys._getframe().f_lineno
    for _ in range(3):
        x * x
        x * x
        x[0] * 1e200
        np.cumprod(x.reshape(-1, 2), 1)
    assert [(w.filename, w.lineno - first) for w in recwarn] == [(__file__, k) for k in range(2, 6)]


@pytest.mark.host_only
def test_a_state_that_is_reduced_at_each_step_is_computed_once(monkeypatch):
    passes = []
    monkeypatch.setattr(queue, "observers", [lambda ops, _: passes.append(ops)])
    u = da.ones(A.shape)
    for _ in range(20):
        passes.clear()
        u = u + 0.1 * np.sin(np.roll(u, 1, 1))
        u.sum()
    assert len(passes) == 1
