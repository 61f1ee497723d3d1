import numpy as np
import pytest

import distarray as da
from distarray.backends import loops, searching
from tests.harness import assert_same, line, sample


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", ">u2"])
def test_narrow_integers_are_sorted_by_counting(dtype):
    block = np.random.default_rng(0).integers(1 << 16, size=70_000).astype(dtype)
    expected = np.sort(block, kind="stable")
    searching.sort(block)
    assert_same(block, expected)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_searches_in_rough_order(dtype):
    a = np.random.default_rng(0).uniform(-50, 50, (9000 * line().size, 2)).astype(dtype)
    a[:3000], knots = np.sort(a[:3000], 0), np.linspace(-40, 40, 81)
    if dtype != "i8":
        a[5000], a[-1] = np.nan, np.inf

    def work(x):
        return np.interp(x, knots, knots**2), np.digitize(x, knots), np.searchsorted(knots, x)

    assert_same(work(da.distribute(a)), work(a), rtol=0)


@pytest.mark.parametrize("dtype", [float, "f4", "i1", bool])
@pytest.mark.parametrize(("shape", "axis"), [((300, 2000), 0), ((3, 40, 300), 1), ((1, 9000), 0)])
def test_wide_rows_are_scanned_and_searched_as_numpy_does(dtype, shape, axis):
    block = np.random.default_rng(0).integers(-90, 90, shape).astype(dtype)
    if block.dtype.kind == "f":
        block.ravel()[::997] = np.nan
    for name in ("argmax", "argmin"):
        expected = getattr(np, name)(block, axis, keepdims=True)
        np.testing.assert_array_equal(
            searching.find_extreme(name, block, axis), expected, strict=True
        )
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


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "dtypes", [("f8", "f8"), ("f8", "f4"), ("f8", "i8"), ("i8", "i1"), ("i4", "f4")]
)
def test_a_short_table_is_searched_by_counting(dtypes, side):
    table, values = np.array([-3, 0, 0, 0.1, 2], dtypes[0]), sample(200, 200).astype(dtypes[1])
    if values.dtype.kind == "f":
        values[0, :5] = np.nan, np.inf, -np.inf, -0.0, 0.1
    for each in (table, np.append(table, np.nan), table[::-1].copy()):
        assert_same(
            searching.search_sorted(each, values, side), np.searchsorted(each, values, side)
        )


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">i2", "u2"])
def test_narrow_integers_are_looked_up_once_each(dtype):
    values = np.random.default_rng(0).integers(-(2**15), 2**15, (600, 500)).astype(dtype)
    table, asked = np.linspace(-200, 200, 50), []

    def function(part):
        asked.append(part.size)
        return np.interp(part, table, table**2)

    found = searching.search(function, values, len(table))
    assert asked == [1 << 8 * values.itemsize]
    np.testing.assert_array_equal(found, function(values), strict=True)
