import numpy as np
import pytest
import xarray as xr

from tests.clients.comparison import X, compare
from tests.harness import place

DAYS = np.datetime64("2000-01-01", "ns") + np.arange(len(X)) * np.timedelta64(1, "D")


def labelled(data):
    return xr.DataArray(data, {"time": DAYS, "level": np.arange(6)}, ("time", "level"))


def check(source, **options):
    names = {"np": np, "xr": xr, "labelled": labelled}
    compare(f"(lambda a: {source})(labelled(x))", names, unwrap=lambda a: a.data, **options)


@pytest.mark.parametrize(
    "source",
    [
        "(a - a.mean('time')) / a.std('time')",
        "a.where(a > 1).sum('level')",
        "a.where(a > 1).fillna(0).clip(0, 3).round(2)",
        "a.where(a > 1).max('time')",
        "a.isel(time=slice(3, None, 2)).sel(level=[1, 3]).T",
        "a.cumsum('time').diff('time')",
        "a.shift(time=2).roll(time=-1)",
        "a.rolling(time=3).mean()",
        "a.coarsen(level=2).mean()",
        "a.weighted(np.cos(a) ** 2).mean('time')",
        "xr.concat([a, a], 'copy')",
        "xr.dot(a, a, dim='time')",
        "xr.corr(a, a**2, 'time')",
        "a.idxmax('level')",
        "a.stack(cell=('time', 'level')).unstack()",
        "a.differentiate('level').integrate('level')",
        "a.reindex(level=[0, 9])",
        "xr.zeros_like(a).to_dataset(name='zero').count('time').zero",
    ],
)
def test_results_stay_distributed(source):
    check(source)


@pytest.mark.parametrize(
    "source",
    [
        "a.groupby('time.month') - a.groupby('time.month').mean()",
        "a.resample(time='YS').max()",
        "a.median('time')",
    ],
)
def test_results_that_take_an_exchange(source):
    check(source, moves=2)


def test_values_are_numpys():
    a = labelled(place(X, "uneven"))
    np.testing.assert_array_equal(a.values, X, strict=True)
    assert "DistArray" in repr(a)
