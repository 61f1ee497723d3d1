import numpy as np
import pytest

from tests.harness import Case, assert_same, cases, check, place, sample

A, LONG = sample(24, 20), sample(200)
FEW = ["uneven", "reversed", "grid"]


@cases(
    Case("(a.cumsum(), np.cumulative_sum(a), np.maximum.accumulate(a))", LONG, moves=0.01),
    Case(
        "(a.cumsum(0), a.cumsum(-1), np.cumprod(a, 0), np.cumulative_prod(a, axis=1))", A, moves=1
    ),
    Case("a.cumsum()", sample(6, 4, 5), moves=1),
    Case("(np.subtract.accumulate(a), np.divide.accumulate(a))", LONG, moves=0.01, rtol=0),
    Case("np.subtract.accumulate(a, 1)", A, moves=0.3),
    Case("np.fmin.accumulate(a)", np.where(LONG > 0, np.nan, LONG), moves=0.01, layouts=FEW),
    Case("a.cumprod()", np.array([1e-200, 1e-100, 1, 1, 1e200, 1e200, 0, 1e300]), moves=0.01),
    Case("(a.cumsum(dtype='u1'), np.cumsum(a, out=b))", np.full(9, 99, "u1"), sample(9), moves=1),
    Case("np.cumsum(a, out=a)", LONG, moves=0.01),
    Case("(a[:0].cumsum(0), a[:, :0].cumsum(0), a[:1].cumsum(0), a[:0].cumsum())", A, moves=0),
    Case("a.cumsum()", sample(), moves=0, small=True),
    Case("a.cumsum(2)", A, moves=0, layouts=FEW, raises=np.exceptions.AxisError),
    Case("np.cumulative_sum(a)", A, moves=0, layouts=FEW, raises=ValueError),
    Case("np.cumulative_sum(a, axis=0, include_initial=True)", A, moves=1),
    Case("np.cumulative_prod(a, include_initial=True)", sample(9, dtype="i1"), moves=1),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "f4", "c16", ">f8", "m8[s]", "M8[D]"])
def test_of_any_dtype(dtype):
    for function in (np.cumsum, np.cumprod, np.minimum.accumulate, np.logical_xor.accumulate):
        error = TypeError if dtype[0] in "mM" else None
        check(function, sample(7, dtype=dtype), moves=0.01, layouts=["uneven"], may_raise=error)


def test_small_integers_widen():
    result = np.cumsum(place(np.arange(1, 8, dtype="i4"), "rows"))
    assert_same(result, np.array([1, 3, 6, 10, 15, 21, 28], np.int64))
