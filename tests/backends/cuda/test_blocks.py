"""What must stay on the device, what may not, and how device and host arrays meet."""

from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, line, place, sample

A, B, V = sample(8, 6), sample(8, 6, seed=1), sample(40)

pytestmark = pytest.mark.usefixtures("cupy")


@pytest.mark.parametrize("layout", ["rows", "replicated"])
@pytest.mark.parametrize(
    "source",
    [
        "np.exp(a) * b + 2",
        "np.add(a, b, out=a.copy(), where=b > 0)",
        "np.divmod(a, 3, out=(a.copy(), b.copy()))",
        "a.sum(0, where=b > 0, initial=2), a.prod(1), a.any(), a.mean(), a.std(0)",
        "np.maximum.reduce(a, 1), a.min(where=b > 0, initial=1), a[:0].max(0, initial=3)",
        "np.maximum.accumulate(a), a.cumsum(0), np.fmin.reduce(a, 1)",
        "np.count_nonzero(a, 0, keepdims=True), a.argmax(0)",
        "a.T @ b, np.vecdot(a, b), np.einsum('ij,ij->i', a, b)",
        "np.sort(a, 1, kind='quicksort'), np.where(a > 0, a, b), np.clip(a, 0, 1)",
        "np.concatenate([a, b]), a.T.reshape(-1), a[1:] - a[:-1], a[a > 0]",
        "np.fft.rfft(a), np.linalg.norm(a)",
        "np.cov(a, aweights=b[0] ** 2), np.nanvar(a, 0), np.fft.irfft2(a), np.kron(a, b)",
        "np.percentile(a, 30, 1), np.nanmax(np.where(b > 0, a, np.nan), 0, initial=-9)",
        "np.histogram(a, 3, weights=b), np.maximum.at(a.copy(), [0, 0], b[:2])",
    ],
)
def test_common_work_takes_no_detour_over_the_host(source, layout):
    x, y = place(A, layout), place(B, layout)
    with da.trace_communication() as trace:
        result = eval(source, {"np": np, "a": x, "b": y})
    assert not trace.detours
    assert_same(result, eval(source, {"np": np, "a": A, "b": B}))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_quantiles_among_infinities():
    plain = np.where(B > 0, np.inf, A).astype("f4")
    assert_same(np.quantile(place(plain, "rows"), 0.3, 1), np.quantile(plain, 0.3, 1))


@pytest.mark.parametrize("method", ["linear", "nearest", "hazen", "averaged_inverted_cdf"])
@pytest.mark.parametrize("q", [30, [0, 62.5, 100]])
def test_quantiles_of_one_row_and_of_a_stack(q, method):
    for plain in (A[:1], A.reshape(2, 4, 6)):
        block = line()._backend.adopt(plain)
        with da.trace_communication() as trace:
            ours = np.percentile(block, q, -1, method=method)
        assert not trace.detours
        assert_same(ours.get(), np.percentile(plain, q, -1, method=method))


def test_local_work_and_scalars_stay_on_the_device():
    x = place(A, "rows")
    total = x.sum()
    with da.trace_communication() as trace:
        x += np.sqrt(abs(x)) / (total * 2 + 1)
        x.sum(1)
    assert trace.bytes_staged == 0


def test_what_cupy_lacks_can_be_part_of_a_chain():
    plain = np.tile(A, (20_000, 1))
    assert_same(np.spacing(place(plain, "rows") * 2) + 1, np.spacing(plain * 2) + 1)


def test_a_replicated_array_is_rolled_by_each_rank_alone():
    assert_same(np.roll(place(A, "replicated").T, 1, 0), np.roll(A.T, 1, 0))


def test_what_cupy_lacks_runs_on_the_host_and_shows():
    x = place(A, "rows")
    with da.trace_communication() as trace:
        result = np.spacing(x)
    assert_same(result, np.spacing(A))
    assert trace.bytes_staged == 2 * x.local_nbytes
    assert "ran on the host: spacing" in str(trace) and "staged between" in str(trace)


def test_a_function_that_is_not_vetted_is_never_cupys(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "cov", None)
    x = place(A, "replicated")
    with da.config.override(gather_limit=0), da.trace_communication() as trace:
        by_routine = np.cov(x) if line().rank == 0 else np.cov(A)  # It takes no other rank.
    assert not trace.detours and not trace.events
    with da.trace_communication() as trace:
        on_host = np.cov(x.to_local())
    assert dict(trace.detours) == {"cov": 1}
    assert_same((by_routine, on_host.get()), (np.cov(A),) * 2)


@pytest.mark.parametrize("layout", ["rows", "replicated"])
@pytest.mark.parametrize("rows", [8, 40_000])
def test_errstate_raises(layout, rows):
    x = place(np.zeros((rows, 8)), layout)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        1 / x


@pytest.mark.parametrize("source", ["x.cumprod()", "np.add.at(x, [0, 0], 1.7e308)"])
def test_all_ranks_raise_what_one_meets_amid_its_messages(source):
    x = place(np.array([1e200] * 2 + [1.0] * 10), "rows")
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        eval(source, {"np": np, "x": x})


@pytest.mark.parametrize("axis", [None, 0, 1, 2])
def test_a_scan_that_is_too_long_for_cupy_goes_in_slabs(cupy, monkeypatch, axis):
    from distarray.backends.cuda import scans

    sizes, plain = [], sample(9, 8, 2)

    def theirs(a, *rest):
        sizes.append(a.size)
        return cupy.cumsum(a, *rest)

    monkeypatch.setattr(scans, "most_elements", 12)
    monkeypatch.setitem(scans._THEIRS, np.add, theirs)
    assert_same(place(plain, "replicated").cumsum(axis), plain.cumsum(axis))
    assert max(sizes) <= 12


@pytest.mark.parametrize("source", ["np.exp(x) + A", "da.zeros(3)", "x.sum(0)", "np.cov(whole)"])
def test_a_worker_thread_computes_on_its_ranks_gpu(source):
    names = {"np": np, "da": da, "A": A, "x": place(A, "rows"), "whole": place(A, "replicated")}
    with ThreadPoolExecutor(1) as pool:
        block = pool.submit(lambda: eval(source, names).to_local()).result()
    assert block.device.id == line()._backend.index


@cases(
    Case("a[np.array([0, 40])]", V, moves=2, raises=IndexError),
    Case("a[np.array([-41, 0])] = 1", V, moves=2, raises=IndexError),
    Case("np.put(a, [40], 1)", V, moves=2, raises=IndexError),
    Case("np.linalg.slogdet(a[:6]).sign", A, moves=4, gathers=True),
    Case("np.take(a, np.array([40]))", V, moves=2, raises=IndexError),
    Case("a[np.array([3, 5, 3, 3])] = np.arange(4.0)", V, moves=2),
    Case("np.linalg.inv(a[:6] * 0)", A, moves=4, gathers=True, raises=np.linalg.LinAlgError),
)
def test_where_cupy_differs_silently_we_follow_numpy(case):
    case.check()


def test_blocks_share_memory_with_cupy_and_through_dlpack(cupy):
    mine = cupy.zeros(3)
    with da.DeviceMesh(device="cpu"):
        x = da.DistArray.from_local(mine)
    x += 1
    cupy.from_dlpack(x.to_local())[0] = 5
    da.from_dlpack(mine)[1] = 7
    assert x.device == "cuda" and isinstance(x.to_local(), cupy.ndarray)
    assert_same(x, np.tile([5.0, 7, 1], line().size))


def test_a_block_of_bfloat16_comes_to_the_host():
    x = place(plain := A.astype(ml_dtypes.bfloat16), "rows")
    assert da.to_numpy(x.to_local()).tobytes() == plain[x.local_slices].tobytes()


def test_plain_operands_of_either_kind_are_taken(cupy):
    x, row = place(A, "rows"), cupy.asarray(B[0])
    assert_same((x + row, row - x, x * B), (A + B[0], B[0] - A, A * B))
    assert_same((da.asarray(row), da.distribute(row)), (B[0], B[0]))
    assert da.asarray(row).placements == (da.Shard(0),)
    assert_same(np.concatenate([x, row[None]]), np.concatenate([A, B[:1]]))


def test_writes_reach_plain_arrays_of_either_kind(cupy):
    x, on_host, on_device = place(A, "rows"), np.zeros(6), cupy.zeros(6)
    for target in (on_host, on_device):
        x.sum(0, out=target)
        np.add(target, x[0], out=target)
        assert_same(target, A.sum(0) + A[0])


def test_mixed_devices_and_foreign_dtypes_name_the_remedy(cupy):
    x = place(A, "rows")
    hosted = x.to_device("cpu")
    for mistake in (lambda: x + hosted, lambda: hosted + cupy.ones(6), lambda: x.astype("U8")):
        with pytest.raises(da.DeviceError, match="to_device"):
            mistake()
    assert_same(hosted.to_device("cuda") + x, 2 * A)


def test_random_values_are_those_of_the_cpu():
    drawn = da.random.default_rng(3).normal(size=(9, 4))
    with da.DeviceMesh(device="cpu"):
        expected = da.random.default_rng(3).normal(size=(9, 4))
    assert (drawn.device, expected.device) == ("cuda", "cpu")
    assert_same(drawn, expected.to_numpy(), rtol=0)


@pytest.mark.parametrize(
    "key",
    [
        "i",
        "i - 4, :2",
        "..., i[:, None], j",
        "i, None, 1::2, j",
        "None, 1, :, i",
        ":, i, ..., j",
        "1:, np.arange(5) != 2, i[:4]",
        "[1, 1], [2, -3], [0, 0]",
    ],
)
def test_of_several_writes_to_an_element_the_last_stays(key):
    names = {"np": np, "i": np.array([3, 1, 3, 0, 1, 3]), "j": np.array([2, 2, -4, 2, 1, 2])}
    key, expected = eval(f"np.s_[{key}]", names), sample(4, 5, 6)
    block = place(expected, "replicated").to_local()
    for value in (sample(*expected[key].shape, seed=1), sample(1, expected[key].shape[-1], seed=2)):
        expected[key] = value
        with da.trace_communication() as trace:
            block[key] = value
        assert not trace.detours
        assert_same(block.get(), expected, rtol=0)
