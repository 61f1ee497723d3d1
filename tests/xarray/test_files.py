import os

import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import distarray as da
import distarray.xarray as dx
from distarray.xarray import stored
from distarray.xarray.encoding import Encoder
from tests.harness import line
from tests.xarray.weather import assert_alike, distributed, is_sharded, weather

PLAIN = weather(24)
PACKING = {"dtype": "i2", "scale_factor": np.float32(0.125), "add_offset": np.float32(280)}
PACKING["_FillValue"] = -9999
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")
formats = pytest.mark.parametrize("suffix", ["nc", "zarr"])


def write_plainly(dataset, path, **options):
    write = dataset.to_zarr if path.suffix == ".zarr" else dataset.to_netcdf
    da.on_root(lambda: write(path, **options) and None)
    return path


def write(dataset, path, **options):
    with da.config.override(gather_limit=0):
        (dx.to_zarr if path.suffix == ".zarr" else dx.to_netcdf)(dataset, path, **options)


def assert_holds(path, expected, **options):
    xr.testing.assert_identical(da.on_root(xr.load_dataset, path, **options), expected)


@pytest.fixture
def elements_read(monkeypatch):
    """Gives the count of this rank's so far."""
    counts, read = [], stored.LazyVariable.read
    monkeypatch.setattr(
        stored.LazyVariable, "read", lambda *a: counts.append(a[2].size) or read(*a)
    )
    return lambda: sum(counts)


@formats
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_opening_gives_xarrays_dataset(folder, suffix, calendar):
    plain = weather(24, calendar).assign(name=("lon", np.array([*"abcdef"], object)))
    plain["edges"] = (("time", "side"), np.stack([plain.time, plain.time], 1))
    plain.time.attrs["bounds"], plain.time.encoding["units"] = "edges", "days since 2000-01-01"
    path = write_plainly(plain, folder / f"f.{suffix}", encoding={"heat": PACKING})
    for dataset in (
        dx.open_dataset(path, shard="lon"),
        xr.open_dataset(path, engine="distarray", shard="lon"),
    ):
        with da.forbid_communication():
            assert "DistArray" in repr(dataset)
        assert dataset.heat.data.placements == (da.Shard(2),)
        assert dataset["count"].data.placements == (da.Shard(0),)
        assert [type(dataset[k].data) for k in ("zone", "edges", "name")] == [np.ndarray] * 3
        xr.testing.assert_identical(dataset.as_numpy(), xr.load_dataset(path))
    assert dx.open_dataset(path, mask_and_scale=False, chunks={}).heat.data.dtype == np.int16
    assert "heat" not in dx.open_dataset(path, drop_variables="heat")
    with pytest.raises(ValueError, match="shard='x' is none of the dimensions"):
        dx.open_dataset(path, shard="x")
    with pytest.raises(da.UnsupportedError, match="group="):
        xr.open_datatree(path, engine="distarray")
    with pytest.raises(FileNotFoundError, match="missing"):
        dx.open_dataset(folder / f"missing.{suffix}")


@pytest.fixture
def months(folder):
    for k, (_, part) in enumerate(PLAIN[["heat", "series"]].resample(time="MS")):
        write_plainly(part, folder / f"{9 - k}.nc")
    return str(folder / "*.nc")


def test_each_rank_reads_its_part_of_what_was_selected(months, elements_read):
    dataset = dx.open_mfdataset(months)
    assert elements_read() == 0
    region = {"time": slice("2000-11-20", "2001-01-15"), "lat": slice(70, -20, -1), "lon": 120}
    assert_alike(part := dataset.heat.sel(region), PLAIN.heat.sel(region))
    assert elements_read() == part.data.to_local().size
    assert_alike(dataset.load(), PLAIN[["heat", "series"]])
    assert is_sharded(dataset.heat)


def test_files_of_one_step_are_joined_before_they_are_read(folder, elements_read):
    paths = [write_plainly(PLAIN.heat[k], folder / f"{k}.nc") for k in range(5)]
    for files in (iter(paths), folder / "?.nc"):
        before = elements_read()
        dataset = dx.open_mfdataset(files, combine="nested", concat_dim="time", shard="time")
        assert_alike(part := dataset.heat.T.isel(lon=2), PLAIN.heat[:5].T.isel(lon=2))
        assert part.data.placements == (da.Shard(1),)
        assert elements_read() - before == part.data.to_local().size


@pytest.mark.parametrize(
    "source",
    [
        "a.isel(time=[20, 3, 3, -1], lon=[5, 0])",
        "a.isel(time=p(1, 20), lat=slice(1, None, 2), lon=p(-1, 2))",
        "a.isel(time=[]).T",
        "a[3, 2, 1]",
        "a.transpose('lon', 'time', 'lat').isel(time=3, lon=[4, 1]).expand_dims('member', 1)",
        "a.T.isel(time=p(1, 20), lat=slice(1, None, 2), lon=p(-1, 2))",
        "xr.concat([a.T, a.T[::2]], 'lon')",
        "xr.concat([a.T, a[..., ::2]], 'lon')",
        "a.expand_dims(member=2, run=1)",
        "a.reindex(lon=[0, 1, 60]).shift(time=1).roll(lat=2)",
        "xr.concat([a, a + 1], 'time').sortby('lat', ascending=False)",
        "xr.concat([a, a.copy()], 'member').where(a > 280)",
        "a.groupby('time.month') - a.groupby('time.month').mean()",
        "a.rolling(time=2).mean() + a.coarsen(lon=1).max() + xr.full_like(a, 1)",
        "a.stack(cell=['lat', 'lon']).pad(time=1)",
    ],
)
@pytest.mark.thorough
def test_unread_variables_act_as_arrays(months, source):
    names = {"xr": xr, "p": lambda *values: xr.DataArray(np.array(values), dims="p")}
    with da.config.override(gather_limit=0):
        result = eval(source, {**names, "a": dx.open_mfdataset(months).heat})
    assert_alike(result, eval(source, {**names, "a": PLAIN.heat}))


def test_writes_to_an_opened_variable_last(months):
    actual, expected = dx.open_mfdataset(months), PLAIN[["heat", "series"]].copy(deep=True)
    before = actual.copy(deep=True)
    for dataset in (actual, expected):
        dataset.heat[{"time": [0, 20], "lon": [1, 2]}] = 0
        dataset.heat[1][2:] = 1
        dataset["series"] += 1
    assert_alike(actual, expected)
    assert_alike(before, PLAIN[["heat", "series"]])


@pytest.mark.thorough
def test_xarrays_options_for_several_files(months, folder):
    def trim(part):
        return part[["heat"]].isel(lat=[1, 2])

    assert_alike(dx.open_mfdataset(months, preprocess=trim, parallel=True), trim(PLAIN))
    assert_alike(xr.open_mfdataset(months, engine="distarray"), PLAIN[["heat", "series"]])
    da.on_root((folder / "bad.nc").write_bytes, b"")
    with pytest.raises((OSError, ValueError), match=r"bad\.nc"):
        dx.open_mfdataset(months)
    assert dx.open_mfdataset(months, errors="ignore").sizes["time"] == 24
    nested = dx.open_mfdataset([folder / "9.nc"] * 2, combine="nested", concat_dim="member")
    assert nested.heat.data.shape == (2, 6, 8, 6)
    with pytest.raises(FileNotFoundError, match="no file matches"):
        dx.open_mfdataset(str(folder / "*.zarr"))


def test_joined_files_may_differ_in_packing_but_not_in_units(folder):
    early, late = (
        PLAIN[["heat"]].isel(time=slice(9)),
        100 * PLAIN[["heat"]].isel(time=slice(9, None)),
    )
    paths = [write_plainly(early, folder / "1.nc", encoding={"heat": PACKING}), folder / "2.nc"]
    write_plainly(late, paths[1])
    write(dx.open_mfdataset(paths), folder / "both.nc")
    assert_holds(folder / "both.nc", xr.concat([early, late], "time"))
    late.heat.attrs["units"] = "degC"
    write_plainly(late, paths[1])
    with pytest.raises(da.FileFormatError, match=r"different units.*degC"):
        dx.open_mfdataset(paths)


def test_a_file_that_was_replaced_is_not_read(folder):
    dataset = dx.open_dataset(path := write_plainly(PLAIN, folder / "f.nc"))
    write(dataset[["heat"]] + 1, path)
    assert_holds(path, PLAIN[["heat"]] + 1)
    with pytest.raises(da.FileFormatError, match="has been replaced"):
        dataset.series.load()


@formats
@pytest.mark.parametrize("layout", ["columns", pytest.param("boxes", marks=pytest.mark.thorough)])
def test_xarray_reads_back_what_is_written(folder, small_tiles, suffix, layout):
    plain = PLAIN.assign(
        when=PLAIN.heat.idxmax("time").drop_attrs(),
        lag=PLAIN.time.diff("time").reindex_like(PLAIN).variable,
    )
    path = folder / f"f.{suffix}"
    chunks = {"chunks": (5, 8, 4)} if suffix == "zarr" else {"chunksizes": (5, 8, 4), "zlib": True}
    write(distributed(plain, layout), path, encoding={"heat": PACKING | chunks})
    assert_holds(path, plain)
    encoding = da.on_root(lambda: xr.load_dataset(path).heat.encoding)
    assert {name: encoding[name] for name in PACKING | chunks} == PACKING | chunks
    assert os.listdir(folder) == [path.name]


def test_options_of_netcdf(folder):
    path, dataset = folder / "f.nc", distributed(PLAIN)
    write(dataset.transpose("time", ...), path, format="NETCDF3_64BIT", unlimited_dims=["time"])
    assert_holds(path, PLAIN.transpose("time", ...))
    with netCDF4.Dataset(path) as file:
        assert file.data_model == "NETCDF3_64BIT_OFFSET" and file.dimensions["time"].isunlimited()
    write(dataset[["series"]], path)
    write(dataset.heat, path, mode="a", group="inner")
    write(dataset[["land"]], path, mode="a")
    assert_holds(path, PLAIN[["series", "land"]])
    assert_holds(path, PLAIN.heat.to_dataset(), group="inner")


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.thorough
def test_options_of_zarr(folder, version):
    path, dataset, expected = folder / "f.zarr", distributed(PLAIN), PLAIN.copy(deep=True)
    encoding = {"heat": PACKING | {"chunks": (7, 8, 3)}}
    write(dataset.isel(time=slice(10)), path, zarr_format=version, encoding=encoding)
    with pytest.raises(FileExistsError, match="mode='w'"):
        write(dataset, path)
    write(dataset.isel(time=slice(10, None)).transpose("lon", ...), path, append_dim="time")
    assert_holds(path, PLAIN)
    patch = dataset[["heat"]].isel(time=slice(5, 16)).drop_vars(["height", "zone"]) + 1
    write(patch, path, region="auto")
    expected.heat[5:16] += 1
    assert_holds(path, expected)


@formats
@pytest.mark.thorough
def test_a_failed_write_leaves_the_old_content(folder, monkeypatch, suffix):
    path = write_plainly(PLAIN, folder / f"f.{suffix}")
    monkeypatch.setattr(Encoder, "__call__", lambda *_: 1 / 0)
    for options in ({"mode": "w"}, {"append_dim": "time"} if suffix == "zarr" else {"mode": "a"}):
        with pytest.raises(ZeroDivisionError):
            write(distributed(PLAIN).assign_attrs(title="new"), path, **options)
    with pytest.raises(ValueError, match="unexpected encoding"):
        write(distributed(PLAIN), path, mode="w", encoding={"heat": {"zip": True}})
    assert_holds(path, PLAIN)
    assert os.listdir(folder) == [path.name]


def test_xarrays_own_methods_work_or_say_what_to_call(folder):
    dataset = distributed(PLAIN)
    with da.config.override(gather_limit=0):
        dataset.to_netcdf(folder / "f.nc")
        dataset.heat.to_zarr(zarr.storage.LocalStore(folder / "f.zarr"))
    assert_holds(folder / "f.nc", PLAIN)
    assert_holds(folder / "f.zarr", PLAIN.heat.to_dataset())
    with pytest.raises(da.UnsupportedError, match="as_numpy"):
        dx.to_netcdf(dataset, None)
    with pytest.raises(da.UnsupportedError, match=r"distarray\.xarray\.to_netcdf"):
        xr.save_mfdataset([dataset], [folder / "g.nc"])
    with pytest.raises(da.UnsupportedError, match=r"distarray\.xarray\.to_netcdf"):
        xr.DataTree(dataset).to_zarr(folder / "g.zarr")


@formats
def test_replicated_data_is_written_by_whichever_ranks_call(folder, suffix):
    replicated = distributed(PLAIN, "replicated")
    method = xr.Dataset.to_zarr if suffix == "zarr" else xr.Dataset.to_netcdf
    with da.forbid_communication():
        if line().rank == 0:
            method(replicated, folder / f"alone.{suffix}")
        method(replicated, path := folder / f"all.{suffix}")
        opened = dx.open_dataset(path)
        method(replicated, path)  # As a rank that lags behind would.
    assert_alike(opened, PLAIN)
    assert_holds(folder / f"alone.{suffix}", PLAIN)
    if suffix == "zarr":
        with pytest.raises(FileExistsError, match="mode='w'"):
            method(replicated[["heat"]], path)
    line().collective.barrier()
    method(replicated[["heat"]], path, mode="w")
    assert_holds(path, PLAIN[["heat"]])
    line().collective.barrier()
    assert len(os.listdir(folder)) == 2
