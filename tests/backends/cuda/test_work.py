"""Bounds on the launches, waits and copies that common work takes."""

import sys

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from distarray.graph import queue
from tests.harness import assert_same, line, place, sample
from tests.launcher import ROOT

pytestmark = pytest.mark.filterwarnings("default::RuntimeWarning")  # Errors would stop fusing.

SMALL, LARGE = 8, 1024
"""Rows on each rank."""


def watched(device, source, rows, dtype="f8", layout="rows"):
    """The activity of running `source`, whose `a` and `c` are then compared with NumPy's."""
    a, b = ((9 * sample(rows * line().size, 128, seed=k)).astype(dtype) for k in (0, 1))
    plain = {"np": np, "a": a, "b": b, "c": 0, "row": b[0].copy()}
    ours = plain | {"a": place(a, layout), "b": place(b, layout)}
    da.synchronize()
    with device.watching() as activity:
        exec(source, ours)
        queue.run(queue.EVERYTHING)
    exec(source, plain)
    assert_same((ours["a"], ours["c"]), (plain["a"], plain["c"]))
    return activity


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize(
    "source", ["a += b", "a *= a", "np.sin(a, out=a)", "a //= 0.1", "c = a % 3", "a -= row"]
)
def test_an_operation_is_one_launch(device, source, rows):
    activity = watched(device, source, rows)
    assert (len(activity.launches), activity.copies, activity.waits) == (1, [], 0)


@pytest.mark.parametrize(
    ("source", "dtype", "layout"),
    [
        ("c = a * a + a", "f8", "rows"),
        ("c = a * a + a", "f2", "transposed"),
        ("a += 2 * b - np.tanh(a) ** 2", "f4", "rows"),
        (
            "c = np.where(a > b, np.clip(a, 0, 1), np.maximum(a, b) // 0.3).astype('f4')",
            "f8",
            "rows",
        ),
        ("c = (a << 2 ^ b) % 5 + (a > 0) * 0.5 + a**2", "i4", "rows"),
        ("c = abs(a * 1j + b) + row", "c16", "rows"),
    ],
)
def test_a_chain_is_one_launch(device, source, dtype, layout):
    activity = watched(device, source, LARGE, dtype, layout)
    assert (activity.launches, activity.copies, activity.waits) == (["distarray_chain"], [], 0)


@pytest.mark.parametrize(
    ("call", "layout"), [("sum()", "rows"), ("sum(0)", "transposed"), ("max(1)", "rows")]
)
def test_a_chain_and_its_reduction_are_one_kernel(device, call, layout):
    activity = watched(device, f"c = (2 * (a - row) ** 2 + b).{call}", LARGE, layout=layout)
    assert activity.launches == ["distarray_rows"]


def test_synchronize_waits_for_the_gpu(device):
    x = da.ones(100)
    with device.watching() as activity:
        x += 1
        da.synchronize()
    assert activity.waits == 1


def test_work_waits_again_once_the_program_has_dropped_a_block(device, cupy):
    x = da.ones((LARGE * line().size, 128))
    row = cupy.lib.stride_tricks.as_strided(x[::-1].to_local(), (128,), (8,))
    early = x * 2 + 1
    row[...] = 0
    del row
    with device.watching() as activity:
        late = x * 2 + 1
        da.synchronize()
    assert activity.launches == ["distarray_chain"]
    assert (early.min(), (late == 1).sum()) == (3, 128 * line().size)


@pytest.mark.parametrize("call", ["np.vdot(a, a)", "(a * b).sum(1)"])
def test_an_update_shares_the_kernel_of_the_next_reduction(device, call):
    activity = watched(device, f"a -= 0.5 * b; c = {call}", LARGE)
    assert activity.launches == ["distarray_rows"]


@pytest.mark.parametrize("rows", [SMALL, LARGE])
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(
    "call", ["std()", "std(0)", "std(1)", "argmax()", "argmax(0)", "argmin(1)"]
)
def test_spreads_and_positions_take_four_launches(device, call, layout, rows):
    with da.trace_communication() as trace:
        activity = watched(device, f"c = a.{call}", rows, layout=layout)
    assert len(activity.launches) <= 4, activity.launches
    assert activity.waits <= 2 * (line().size > 1)
    assert max(activity.copies, default=0) <= 8 * LARGE * line().size and not trace.detours


@pytest.mark.parametrize("source", ["c = a[index]", "c = np.isin(b, [1, 5])", "a[index] = b"])
def test_routines_do_not_work_through_a_block_in_batches(device, source):
    activity = watched(device, f"index = (a[:, 0] > 0) * 1; {source}", LARGE, "i8", "columns")
    assert len(activity.launches) <= 16 * line().size, activity.launches


def test_an_assignment_through_an_index_takes_one_copy_of_the_values(device, cupy):
    plain, index = sample(400, 64), np.random.default_rng(0).integers(0, 400, 400)
    x, pool = place(plain, "replicated"), cupy.cuda.MemoryPool()
    with device.watching() as activity, cupy.cuda.using_allocator(pool.malloc):
        x[index] = x
    plain[index] = plain.copy()
    assert_same(x, plain)
    assert len(activity.launches) <= 7 and pool.total_bytes() < 1.2 * plain.nbytes


def test_uploads_wait_only_when_they_have_locked_much_memory(device):
    plain = np.ones(1 << 20)
    with device.watching() as activity:
        for _ in range(18):
            line()._backend.adopt(plain)
    assert activity.waits == 2


def test_large_transfers_leave_no_host_memory_locked(device, cupy, monkeypatch):
    monkeypatch.setattr("distarray.backends.cuda.copies._MOST_POOLED", 1 << 24)
    plain = np.arange(5e6).reshape(1000, -1).T
    line()._backend.synchronize()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    before = device.pinned.nbytes
    x = place(np.tile(plain, (line().size, 1)), "rows")
    moved = x.redistribute([da.Replicate()], async_op=True)
    assert_same((moved[-1], line()._backend.adopt(plain)[7].get()), (plain[-1], plain[7]))
    del moved
    line()._backend.synchronize()
    assert device.pinned.nbytes - before < plain.nbytes / 2


@pytest.mark.parametrize("call", ["sum(0)", "max(0)", "any(0)", "mean(0)", "T[1:].sum()"])
def test_a_tall_reduction_fills_the_gpu(device, call):
    plain = sample(1 << 17, 4)
    x = place(plain, "replicated")
    with device.watching() as activity:
        result = eval(f"x.{call}", {"x": x})
    assert_same(result, eval(f"plain.{call}"))
    # The kernel that reads the array, if it is CuPy's, has a single block.
    assert dict(zip(activity.launches[::-1], activity.grids[::-1]))["distarray_rows"] >= 16


@pytest.mark.parametrize("dtype", ["f4", "f2", ml_dtypes.bfloat16])
def test_one_row_meets_a_weight_of_any_dtype_in_one_launch(device, dtype):
    row, weight = sample(1, 600, dtype="f4"), sample(300, 600, seed=1).astype(dtype)
    placed = [place(x, "replicated") for x in (row, weight, weight[:, 0])]
    with device.watching() as activity:
        y = da.nn.linear(*placed)
    assert activity.launches == ["distarray_rows"]
    assert_same(y, row @ weight.astype("f4").T + weight[:, 0].astype("f4"))


def test_a_token_of_gpt2(device, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.delitem(sys.modules, "gpt2_model", raising=False)
    from gpt2_model import GPT2, Config

    def model_on(mesh):
        da.nn.manual_seed(0)
        model = GPT2(Config(vocab_size=500, n_positions=16, n_embd=48))
        model.apply_tp(mesh)
        return model

    with da.DeviceMesh(device="cpu") as mesh:
        expected = list(model_on(mesh).generate([5, 7, 9], 3))
    tokens = model_on(line()).generate([5, 7, 9], 3)
    found = [next(tokens), next(tokens)]
    with device.watching() as activity, da.trace_communication() as trace:
        found.append(next(tokens))
    assert found == expected and not trace.detours
    assert len(activity.launches) + len(activity.copies) <= 250
    assert activity.waits <= len(trace.events) + 1  # The last is for the token itself.
