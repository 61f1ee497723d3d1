import numpy as np
import pytest

from tests.harness import Case, cases, check, place, sample

A = np.where(sample(9, 7, seed=3) > 2, np.nan, sample(9, 7))
HOLLOW = np.where(np.arange(7) == 2, np.nan, A)
MASK = sample(9, 7, dtype=bool, seed=1)
FEW = ["uneven", "grid", "partial"]
REDUCTIONS = [np.nansum, np.nanprod, np.nanmin, np.nanmax, np.nanargmin, np.nanargmax]
REDUCTIONS += [np.nanmean, np.nanvar, np.nanstd]


def reduction(source, *arrays, **options):
    return Case(source, *arrays, **{"moves": 0, "small": True, "layouts": FEW, **options})


@pytest.mark.parametrize("function", REDUCTIONS)
def test_over_any_axes(function):
    check(lambda a: [function(a, k, keepdims=k == 1) for k in (None, 0, 1)], A, moves=0, small=True)
    for values in (HOLLOW, A.astype("f4"), A.astype("c16"), sample(5, 3, dtype="i2"), A[:0]):
        check(
            lambda a: function(a, 0),
            values,
            moves=0,
            small=True,
            layouts=["uneven"],
            may_raise=ValueError,
        )


@cases(
    Case("(np.nancumsum(a, 0), np.nancumprod(a, 1))", A, moves=1),
    reduction("(np.nansum(a, where=b, initial=2), np.nanmean(a, 0, where=b))", A, MASK),
    reduction("(np.nanmax(a, 0, where=b, initial=0), np.nanvar(a, 1, where=b))", A, MASK),
    reduction("np.nanmin(a, where=b)", A, MASK, raises=ValueError),
    reduction("(np.nanvar(a, 0, ddof=6), np.nanstd(a, correction=1), np.nanvar(a, ddof=99))", A),
    reduction("np.nanstd(a, 0, mean=np.nanmean(a, 0, keepdims=True))", A),
    reduction("(np.nanmean(a, 0, out=b), np.nanmin(a, 0, b), np.nanstd(a, 0, out=b))", A, A[0]),
    reduction("np.nanmean(a, dtype=int)", A, raises=TypeError),
)
def test_against_numpy(case):
    case.check()


@pytest.mark.parametrize(
    ("function", "message"),
    [(np.nanmax, "All-NaN"), (np.nanmean, "empty slice"), (np.nanstd, "Degrees of freedom")],
)
def test_a_slice_of_nans_warns_on_every_rank(function, message):
    with pytest.warns(RuntimeWarning, match=message):
        function(place(HOLLOW, "columns"), axis=0)
