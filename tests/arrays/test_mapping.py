from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage

import distarray as da
from distarray import Replicate, Shard
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

A, B = sample(7, 5), sample(7, 5, seed=1)


def correlate(block, weights):
    return scipy.ndimage.correlate(da.to_numpy(block), weights)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_map_blocks_lines_operands_up_and_tells_the_slices(layout):
    def kernel(a, b, row, *, slices, scale):
        assert_same(a, A[slices])
        return (scale * a + b + row).astype("f4")

    x, y = place(A, layout), place(B, "columns")
    result = da.map_blocks(kernel, x, y, B[0], with_slices=True, scale=2)
    assert_same(result, (2 * A + B + B[0]).astype("f4"))


def test_map_blocks_sends_nothing_and_may_change_whole_axes():
    x = place(A, "uneven")
    with da.forbid_communication():
        peaks = da.map_blocks(lambda block: block.max(1), x, shape=7, dtype=float)
        pairs = da.map_blocks(lambda block: block[:, :2], x, shape=(7, 2), dtype=float)
    assert_same((peaks, pairs), (A.max(1), A[:, :2]))
    with pytest.raises(da.LayoutError, match="returned shape"):
        da.map_blocks(lambda block: block[:, :2], place(A, "rows"))
    if line().size > 1:
        with pytest.raises(da.LayoutError, match="sharded"):
            da.map_blocks(np.sum, x, shape=())


@pytest.mark.parametrize("boundary", ["edge", "reflect", "symmetric", "wrap", "constant", 2.5])
@pytest.mark.parametrize("reach", [(1, 1), (4, 0), (9, 6)])
def test_map_overlap_is_scipys_filter_on_the_padded_array(boundary, reach):
    weights = sample(*[2 * n + 1 for n in reach])
    how = {"mode": boundary} if isinstance(boundary, str) else {"constant_values": boundary}
    padded = np.pad(A, [(n, n) for n in reach], **how)
    expected = scipy.ndimage.correlate(padded, weights)[reach[0] :][:7, reach[1] :][:, :5]
    for layout in ("uneven", "reversed", "grid", "nested", "owner", "boxes", "partial"):
        x = place(A, layout)
        result = da.map_overlap(correlate, x, depth=reach, boundary=boundary, weights=weights)
        assert_same(result, expected)


def test_map_overlap_with_several_arrays_moves_only_halos():
    a, b = sample(40, 30), sample(40, 30, seed=1)
    x, y, out = (place(value, "rows") for value in (a, b, a))
    with da.trace_communication() as trace:
        da.map_overlap(
            lambda p, q: p[1:] - q[:-1], x, y, depth={0: (0, 1)}, boundary="wrap", out=out
        )
    assert_same(out, np.roll(a, -1, 0) - b)
    assert trace.bytes_received <= 2 * a[0].nbytes


def test_map_overlap_checks_its_arguments():
    x = place(A, "rows")
    for options in ({"depth": -1}, {"depth": (1, 1, 1)}, {"boundary": "mirror"}):
        with pytest.raises(ValueError, match="map_overlap"):
            da.map_overlap(abs, x, **{"depth": 1, "boundary": "edge", **options})


@pytest.mark.parametrize("func", [lambda b: b, lambda b: np.broadcast_to(b + 0, b.shape)])
def test_the_result_of_map_blocks_is_an_array_of_its_own(func):
    x = da.arange(6)
    result = da.map_blocks(func, x)
    result += 1
    assert_same([x, result], [np.arange(6), np.arange(1, 7)])


@pytest.mark.parametrize("boundary", [np.nan, None])
def test_a_boundary_that_does_not_fit_raises_on_all_ranks(boundary):
    x = da.arange(8)
    with pytest.raises(ValueError, match=r"NaN|no number"), da.forbid_communication():
        da.map_overlap(np.negative, x, depth=1, boundary=boundary)


MAKERS = [
    "arange(2)",
    "ones(2, placements=[da.Shard(0)])",
    "array([1, 2])",
    "linspace(0, 1, 2)",
    "eye(2)[1]",
    "mgrid[:2, :2][1][0]",
    "r_[3, 4]",
    "fft.fftfreq(2)",
    "meshgrid([1, 2], [3])[0][0]",
    "random.default_rng(3).normal(size=2)",
    "random.RandomState(3).permutation(2)",
    "loadtxt(['1 2'])",
]


@pytest.mark.parametrize("source", MAKERS)
def test_a_block_function_makes_plain_arrays(source):
    whole = np.arange(8.0).reshape(4, 2)
    expected = whole + eval("np." + source.replace(", placements=[da.Shard(0)]", ""))

    def function(block):
        made = eval("da." + source)
        assert not isinstance(made, da.DistArray)
        return block + made

    x = da.distribute(whole)
    assert_same(da.map_blocks(function, x), expected)
    assert_same(da.map_overlap(function, x, depth={0: 1}, boundary=0), expected)
    assert_same(da.on_root(function, whole), expected)
    if x.device == "cpu":
        assert_same(np.apply_along_axis(function, 1, x), expected)


@pytest.mark.host_only
def test_a_block_function_reads_files_by_itself(tmp_path):
    def through_a_file(block):
        da.save(tmp_path / "own.npy", block)
        return da.load(tmp_path / "own.npy") + da.ndarray(block.shape, float, block)

    assert_same(da.map_blocks(through_a_file, da.arange(8.0)), 2 * np.arange(8.0))


@pytest.mark.skipif(line().size == 1, reason="one rank has the whole array")
def test_a_thread_of_a_block_function_may_not_communicate():
    def threaded(block):
        with ThreadPoolExecutor(1) as pool:
            return block + pool.submit(lambda: float(da.arange(4).sum())).result()

    with pytest.raises(da.CommunicationForbiddenError, match="function given to map_blocks"):
        da.map_blocks(threaded, da.arange(24.0))


def test_blocks_draw_numbers_of_their_own_and_leave_the_generator_in_step():
    x = da.zeros(64, mesh=plane(), placements=[Replicate(), Shard(0)])

    def noise():
        rng = da.random.default_rng(0)
        da.random.seed(1)
        draws = [lambda b: rng.random(b.shape)] * 2 + [lambda b: da.random.rand(*b.shape)]
        made = [da.map_blocks(draw, x) for draw in draws]
        da.map_blocks(lambda b: da.random.seed(b.size) or b, x)
        assert rng.random() == np.random.default_rng(0).random()
        assert da.random.rand() == np.random.RandomState(1).rand()
        for each in made:
            each.validate()
        return np.concatenate(made).to_numpy()

    assert len(np.unique(noise())) == 3 * 64
    assert_same(noise(), noise())


@pytest.mark.skipif(line().size == 1, reason="one rank has the whole array")
@pytest.mark.parametrize(
    "source", ["b + x.sum()", "b + x[0]", "x * 2", "x.__iadd__(1)", "x.__setitem__(0, 1)"]
)
def test_a_block_function_may_not_use_a_sharded_array(source):
    x = da.arange(24.0)
    with pytest.raises(da.CommunicationForbiddenError, match="function given to map_blocks"):
        da.map_blocks(lambda b: eval(source, {"b": b, "x": x}), x)
    assert x.sum() == 276
