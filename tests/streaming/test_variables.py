"""xarray's variables that are too large to read."""

from functools import partial

import numpy as np
import pytest
import xarray as xr
import zarr

import distarray as da
import distarray.xarray as dx
from distarray.streaming import arrays
from tests.harness import line
from tests.xarray.weather import assert_alike

pytestmark = pytest.mark.host_only


def field():
    values = np.random.default_rng(0).normal(3, 1, (72, 8, 6)).astype("f4")
    values[values > 5] = np.nan
    coords = {"time": xr.date_range("2001", periods=72, freq="MS"), "lat": np.linspace(-70, 70, 8)}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "u", {"units": "K"})


FIELD = field()
CHUNKS = {"nc": None, "steps.nc": {"chunksizes": (1, 8, 6)}, "zarr": {"chunks": (24, 2, 3)}}


def no_room(**settings):
    return da.config.override(memory_limit=FIELD.nbytes // line().size - 1, **settings)


def opened(folder, kind="nc", **options):
    path, encoding = folder / f"u.{kind}", {"u": CHUNKS[kind] or {}}
    write = partial(FIELD.to_zarr, consolidated=False) if kind == "zarr" else FIELD.to_netcdf
    da.on_root(lambda: write(path, encoding=encoding) and None)
    return dx.open_dataset(path, **options).u


def check(folder, u, source, **settings):
    names = {"xr": xr, "np": np}
    with no_room(**settings):
        dx.to_netcdf(eval(source, names | {"u": u}).rename("it"), folder / "out.nc")
    assert arrays.is_unread(u.data)
    assert_alike(
        xr.load_dataarray(folder / "out.nc"), eval(source, names | {"u": FIELD}).rename("it")
    )


@pytest.mark.parametrize(
    "source",
    [
        "u - u.mean('time')",
        "u.sum('time', min_count=70) + u.std('time') + u.count('time') + u.median('time')",
        "u.weighted(np.cos(np.radians(u.lat))).mean(['lat', 'lon'])",
        "u.groupby('time.month') / u.groupby('time.month').max().as_numpy()",
        "u.differentiate('lat') + u.cumsum('time') + xr.zeros_like(u)",
        "u.resample(time='YS').max()",
        "u.rolling(time=5, center=True, min_periods=2).mean()",
        "u.diff('time') + u.shift(time=2).fillna(0)",
        "u.coarsen(time=3, lon=2, coord_func='min').mean().sel(time=slice('2002', '2004'))",
        "u.where(u > 3).isel(time=[3, 1, 50]).transpose('lon', ...) + u.quantile(0.3, 'time')",
    ],
)
def test_computing(folder, source):
    check(folder, opened(folder), source, gather_limit=FIELD.nbytes // 10)


@pytest.mark.parametrize(("kind", "shard"), [("nc", "lat"), ("steps.nc", None), ("zarr", None)])
def test_anomalies_by_month(folder, kind, shard):
    source = "u.groupby('time.month') - u.groupby('time.month').mean()"
    check(folder, opened(folder, kind, shard=shard), source, gather_limit=0)


def test_they_take_two_readings(folder, monkeypatch):
    u, counts, read = opened(folder), [], dx.stored.LazyVariable.read
    monkeypatch.setattr(
        dx.stored.LazyVariable, "read", lambda *a: counts.append(a[2].size) or read(*a)
    )
    with no_room():
        months = u.groupby("time.month")
        dx.to_zarr(months - months.mean(), folder / "out.zarr")
    assert sum(line().collective.all_gather_objects(sum(counts))) == 2 * FIELD.size


def test_groups_that_no_slab_can_hold(folder):
    check(folder, opened(folder), "u.groupby(u.time.dt.year > 2001).var(...)")


@pytest.mark.parametrize(
    "source",
    [
        "u.groupby((u > 3).rename('warm')).mean()",
        "u.groupby(u.round().rename('level')).count()",
        "(u > 2).astype(int).groupby((u > 3).rename('warm')).sum(min_count=1)",
        "u.groupby((u[0].drop_vars('time') > 3).rename('warm')).sum(skipna=False)",
    ],
)
def test_grouping_by_a_mask_above_the_gather_limit(folder, source):
    check(folder, opened(folder), source, gather_limit=40)


def test_loading_and_writing(folder):
    u = opened(folder, shard="lat")
    with no_room():
        assert u.mean("time").data.placements == (da.Shard(0),)
        part = u.isel(time=slice(8)).load()
        with da.forbid_communication():
            part.data.to_local()
        part.copy()[0] = 2
        for needs_room in (u.load, partial(part.__setitem__, 0, 2)):
            with pytest.raises(MemoryError, match=r"test_variables.py:\d+ needs u in"):
                needs_room()
    part[0] = 1
    u[1][2:] = 0
    expected = FIELD.copy()
    expected[0], expected[1][2:] = 1, 0
    assert_alike(u, expected)
    assert_alike(part, expected[:8])


def test_a_loaded_part_follows_its_parent_and_outlives_the_file(folder):
    u = opened(folder) * 2
    early, late = u[:8].load(), u[8:16].load()
    u += 1
    assert_alike(early.load(), FIELD[:8] * 2 + 1)
    late.load()
    dx.to_netcdf(FIELD[:2], folder / "u.nc")
    assert_alike(late.mean("lat"), (FIELD[8:16] * 2 + 1).mean("lat"))
    assert_alike(late[2:4] - 1, FIELD[10:12] * 2 + 1 - 1)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_results_made_before_a_write_to_a_region_never_see_it(folder):
    values, path = np.arange(24_000.0).reshape(6, 4000), folder / "f.zarr"
    dims = ("t", "x")
    dx.to_zarr(xr.Dataset({"u": (dims, da.asarray(values)), "v": (dims, values)}), path)
    opened = dx.open_dataset(path)
    stale, other = [opened.u[:] * 2, da.load(path, "r", key="u") * 2], opened.v * 2
    for part in ({"t": slice(0, 3)}, {"t": slice(3, 6)}):
        dx.to_zarr(opened[["u"]].isel(part) + 1, path, region=part)
    for each in stale:
        with pytest.raises(da.FileFormatError, match="has been replaced, changed"):
            np.asarray(each)
    np.testing.assert_array_equal(opened.u.values, values + 1)
    np.testing.assert_array_equal(other.values, values * 2)


def test_a_save_of_another_key_does_not_excuse_changed_chunks(folder):
    da.save(path := folder / "f.zarr", da.ones((6, 4000)), key="u")
    doubled = da.load(path, "r", key="u") * 2
    da.on_root(lambda: zarr.open_array(path / "u").__setitem__(0, 7))
    da.save(path, da.ones(3), key="v")
    with pytest.raises(da.FileFormatError, match="has been replaced, changed"):
        doubled.wait()
