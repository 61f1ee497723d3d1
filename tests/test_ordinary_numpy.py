"""Calls that NumPy's own tests make, and that a program could."""

from datetime import date, timedelta
from fractions import Fraction

import numpy as np
import pytest

import distarray as da
from tests.harness import Case, assert_same, cases, place, sample

A, INTS = sample(6, 4), sample(12, dtype=int) % 4
FEW = ["rows", "uneven", "replicated"]


@cases(
    Case("(np.isin(a, {1, 2}), np.isin(a, [None, 1], invert=True))", INTS, moves=0, layouts=FEW),
    Case("np.isin(a, [2**70, 3])", INTS, moves=0, layouts=FEW),
    Case("np.percentile(a, 50, out=np.zeros(1))", A, moves=2, small=True, layouts=FEW),
    Case("np.add(a, 1, out=a, where=[1, 0, 1, 0])", A, moves=0, layouts=FEW),
    Case("a.conjugate(a)", sample(6, dtype=complex), moves=0, layouts=FEW),
    Case("a.fill((1, 2))", sample(6, dtype="i2,f4"), moves=0, layouts=FEW),
    Case("np.einsum(a, [0, 52])", A, moves=0, raises=ValueError, layouts=FEW),
    Case("np.einsum('ij,kj', a, a, order='F').flags.f_contiguous", A, moves=1, layouts=FEW),
    Case("np.ones_like(a.T, shape=(3, 5)).flags.f_contiguous", A, moves=0, layouts=FEW),
    Case("[a.flags[k] for k in 'A B CA FA X'.split()]", A, moves=0, layouts=FEW),
    Case("a.copy().flags == a.copy().flags != a.T.flags", A, moves=0, layouts=FEW),
    Case(
        "a.reshape(2, 6, *[1] * 62)[(np.array([0]),) * 64] = 1",
        INTS,
        moves=0,
        raises=IndexError,
        layouts=FEW,
    ),
)
def test_against_numpy(case):
    case.check()


def test_more_than_32_axes():
    shape = (6, *[1] * 38, 4)
    x, a = da.distribute(A).reshape(shape), A.reshape(shape)
    assert_same(da.ones(shape) + x * x[0], 1 + a * a[0])
    assert_same(x[da.array([5, 0])].sum(0), a[[5, 0]].sum(0))


@pytest.mark.host_only
@pytest.mark.parametrize("value", ["åäö", np.finfo("g").tiny, np.array((1, 2), "i2,i4"), b"ab"])
def test_a_list_of_arrays_without_axes(value):
    expected = np.array([np.array(value)] * 2)
    assert_same(da.array([da.array(value)] * 2), expected)
    target = da.zeros(2, expected.dtype)
    target[:] = [da.array(value)] * 2
    assert_same(target, expected)


@pytest.mark.host_only
@pytest.mark.parametrize("length", [0, 1, 9])
def test_a_window_in_long_doubles(length):
    assert_same(da.hamming(np.longdouble(length)), np.hamming(np.longdouble(length)))


def test_ndarray():
    assert (da.ndarray(3).shape, da.ndarray([2, 3], "i2", order="F").strides) == ((3,), (2, 4))
    assert_same(da.ndarray(shape=(2,), buffer=np.arange(4), offset=8, dtype=int), np.arange(1, 3))
    with pytest.raises(TypeError, match="distribute"):
        da.DistArray(np.ones((2, 2)))


@pytest.mark.host_only
def test_an_operand_that_holds_objects_gathers():
    with pytest.warns(da.GatherWarning):
        found = np.searchsorted(da.arange(8), [Fraction(5, 2)])
    assert_same(found, np.array([3]))


def test_an_object_whose_array_is_distributed():
    class Field:
        def __array__(self, dtype=None, copy=None):
            return da.array(A)

    assert_same(da.asarray(Field()), A)
    assert_same(np.concatenate([place(A, "rows"), Field()]), np.concatenate([A, A]))


@pytest.mark.host_only
@cases(
    Case("(a.view(np.ndarray), a.view('i8', np.ndarray))", A, moves=0, layouts=FEW),
)
def test_views_as_numpys_class(case):
    case.check()


@pytest.mark.host_only
def test_a_date_and_pythons_times():
    def use(dates):
        day, gap = timedelta(days=1), dates[3] - dates[1]
        return [dates[-1] + day, date(2021, 1, 1) - dates[0], gap / day, day + gap]

    dates = np.arange("2020-01-01", "2020-01-06", dtype="M8[D]")
    assert use(da.distribute(dates)) == use(dates)


def test_ragged_rows_are_refused_for_their_dtype():
    with pytest.raises(da.UnsupportedError, match="dtype object"):
        da.array([da.ones(3), da.ones(4)], dtype=object)
