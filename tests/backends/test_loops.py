import numpy as np
import pytest

import distarray as da
from distarray.backends import loops
from tests.harness import assert_same, line, sample


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">u2"])
def test_narrow_integers_are_sorted_by_counting(dtype):
    block = np.random.default_rng(0).integers(1 << 16, size=70_000).astype(dtype)
    expected = np.sort(block, kind="stable")
    loops.sort(block)
    assert_same(block, expected)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.maximum])
@pytest.mark.parametrize("dtypes", [("f8", "f4"), ("f4", "f8"), ("i8", "?"), ("c16", "i8")])
@pytest.mark.parametrize(("depth", "shape"), [(1, ()), (1, (5,)), (2, (700, 1, 1)), (3, (700, 9))])
def test_updates_at_indices_keep_numpys_bits(ufunc, dtypes, depth, shape):
    random = np.random.default_rng(0)
    block = (9 * random.random((7, 6, 5))).astype(dtypes[0])
    key = tuple([random.integers(n, size=(700, 9)) for n in block.shape[:depth]])
    values, expected = np.asarray(9 * random.random(shape)).astype(dtypes[1]), block.copy()
    ufunc.at(expected, key, values)
    loops.at(ufunc, block, key, values)
    assert_same(block, expected, rtol=0)


@pytest.mark.parametrize("shape", [(9001, 3), (1024, 8), (700, 5, 7), (200, 47)])
def test_narrow_rows(shape):
    a = sample(shape[0] * line().size, *shape[1:])
    x, row = da.distribute(a), sample(shape[-1], dtype=int)
    for function in (
        lambda x: (x - row, np.clip(row, x, 2), np.add(x, row, out=x.astype("f4")), x[::2] * row),
        lambda x: (x.sum(0), x.max(0, keepdims=True), (x > 4).any(0), (x > 0).sum(0)),
        lambda x: (x.min(tuple(range(x.ndim - 1))), x.astype("i1").sum(0, "i1"), x.mean(0)),
        lambda x: (np.tile(x[(0,) * (x.ndim - 1)], (3001, 1)), x.repeat(3, 0), x.repeat(5, -1)),
        lambda x: np.subtract(x, x[(0,) * (x.ndim - 1)], out=x),
        lambda x: np.add(x[1:], row, out=x[:-1]),
    ):
        assert_same(function(x), function(a))


@pytest.mark.parametrize(
    "shape", [(600, 256), (3, 200, 128), (130, 4, 256), (700, 130), (3, 30001), (2, 9, 4001)]
)
def test_transposing_copies(shape):
    a = sample(*shape)
    for source in (a.T, a.swapaxes(-1, -2), a[::-1].T[::-1]):
        target = np.zeros(source.shape, complex)
        loops.copy(target, source)
        assert_same(target, source.astype(complex))


def test_axes_that_run_backwards_travel_so():
    a = sample(60 * line().size, 30, 20)
    for function in (
        lambda x: (x[::-1] + x, x - np.flip(x), x[::-2, :, ::-1] * x[::2]),
        lambda x: (x.ravel()[::-1] + x.ravel(), np.isclose(x, x[::-1, ::-1])),
    ):
        assert_same(function(da.distribute(a)), function(a))


def test_masks_and_repeats_of_large_blocks():
    a = sample(4000 * line().size, 20)
    for function in (
        lambda x: (
            x[x > 0],
            x[x > 99],
            x[x != a[0, 0]],
            x.reshape(-1, 2)[x.ravel()[::2] > 0],
            x.T[x.T > 0],
        ),
        lambda x: (
            x.repeat(2, 0),
            x.repeat(2, 1),
            x.T.repeat(9),
            x.reshape(-1, 4, 20).repeat(3, 1),
        ),
    ):
        assert_same(function(da.distribute(a)), function(a))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_searches_in_rough_order(dtype):
    a = np.random.default_rng(0).uniform(-50, 50, (9000 * line().size, 2)).astype(dtype)
    a[:3000], knots = np.sort(a[:3000], 0), np.linspace(-40, 40, 81)
    if dtype != "i8":
        a[5000], a[-1] = np.nan, np.inf

    def work(x):
        return np.interp(x, knots, knots**2), np.digitize(x, knots), np.searchsorted(knots, x)

    assert_same(work(da.distribute(a)), work(a), rtol=0)


@pytest.mark.parametrize("shape", [(600, 256), (2, 300, 512), (70, 130)])
@pytest.mark.parametrize("spare", [False, True])
def test_transforms_in_slabs(shape, spare):
    z, axis = sample(*shape, dtype=complex), len(shape) - 2
    block = z.copy()
    result = loops.transform(np.fft.fft, block, axis, shape[axis], z.dtype, spare)
    assert_same(result, np.fft.fft(z, axis=axis))
    assert (result is block) if spare else (block == z).all()


def test_a_large_transform_leaves_its_operand_alone():
    z = sample(128 * line().size, 256, dtype=complex)
    x = da.distribute(z)
    for name in ("fft2", "ifft2", "irfft2", "fft"):
        assert_same((getattr(np.fft, name)(x), x), (getattr(np.fft, name)(z), z))
    assert_same(np.fft.rfft2(x.real.astype("f4")), np.fft.rfft2(z.real.astype("f4")))


@pytest.mark.parametrize("dtype", [float, "f4", "i1", bool])
@pytest.mark.parametrize(("shape", "axis"), [((300, 2000), 0), ((3, 40, 300), 1), ((1, 9000), 0)])
def test_wide_rows_are_scanned_and_searched_as_numpy_does(dtype, shape, axis):
    block = np.random.default_rng(0).integers(-90, 90, shape).astype(dtype)
    if block.dtype.kind == "f":
        block.ravel()[::997] = np.nan
    for name in ("argmax", "argmin"):
        expected = getattr(np, name)(block, axis, keepdims=True)
        np.testing.assert_array_equal(loops.find_extreme(name, block, axis), expected, strict=True)
    for ufunc in (np.add, np.maximum, np.logical_or):
        expected = ufunc.accumulate(block, axis)
        found = loops.accumulate(ufunc, block, axis, None, np.empty_like(expected))
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", [(2, 9000), (5, 3, 2000), (300, 2, 40)])
def test_the_first_extreme_along_a_short_axis(shape):
    a = sample(*shape, dtype=int) % 3 * 1.0
    a.flat[::97] = np.nan
    x = da.distribute(a)
    for axis in range(a.ndim):
        assert_same((x.argmax(axis), x[::-1].argmin(axis)), (a.argmax(axis), a[::-1].argmin(axis)))


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i4"])
def test_blending_keeps_every_bit(dtype):
    random = np.random.default_rng(0)
    a, b = np.frombuffer(random.bytes(36_000 * np.dtype(dtype).itemsize), dtype).reshape(2, -1, 9)
    mask = (random.integers(2, size=a.shape, dtype="u1") * 6).view(bool)
    for pair in (a, b), (a, -3), (True, b[0]), (a[::-1], np.int8(7)):
        out = np.empty_like(a)
        assert loops.blend(mask, *pair, out)
        assert out.tobytes() == np.where(mask, *pair).tobytes()
    assert not loops.blend(mask, a, b, np.empty(a.shape, "i2"))
    assert not loops.blend(mask, a, 1 << 40, out)


@pytest.mark.parametrize("shape", [(40_000,), (900, 100), (70, 1, 30, 41)])
def test_the_positions_of_what_is_not_zero(shape):
    a = sample(*shape, dtype=int) % 3 * -0.5
    a.flat[::97] = np.nan
    for each in (a, a < 0, a > 0):
        assert_same(np.nonzero(da.distribute(each)), np.nonzero(each))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "dtypes", [("f8", "f8"), ("f8", "f4"), ("f8", "i8"), ("i8", "i1"), ("i4", "f4")]
)
def test_a_short_table_is_searched_by_counting(dtypes, side):
    table, values = np.array([-3, 0, 0, 0.1, 2], dtypes[0]), sample(200, 200).astype(dtypes[1])
    if values.dtype.kind == "f":
        values[0, :5] = np.nan, np.inf, -np.inf, -0.0, 0.1
    for each in (table, np.append(table, np.nan), table[::-1].copy()):
        assert_same(loops.search_sorted(each, values, side), np.searchsorted(each, values, side))


@pytest.mark.parametrize("shape", [(40_000,), (300, 130), (9, 5000, 1)])
def test_a_few_repeats(shape):
    a = sample(*shape)[::-1]
    for axis in range(a.ndim):
        assert_same(loops.repeat(a, 3, axis), a.repeat(3, axis))
