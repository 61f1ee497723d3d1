"""Saves that meet open datasets, packings and unread variables."""

import os

import numpy as np
import pytest
import xarray as xr
import zarr

import distarray as da
import distarray.xarray as dx
from distarray.io import stamps
from tests.harness import line
from tests.xarray.test_files import (
    PACKING,
    PLAIN,
    assert_holds,
    elements_read,  # noqa: F401
    formats,
    write,
    write_plainly,
)
from tests.xarray.weather import assert_alike, distributed

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@formats
def test_a_dataset_stays_readable_while_its_file_is_added_to(folder, suffix):
    opened = dx.open_dataset(path := write_plainly(PLAIN, folder / f"f.{suffix}"))
    for k in range(2):
        write(opened.heat.isel(time=k, drop=True).to_dataset(name=f"step{k}"), path, mode="a")
    da.save(path, da.ones(3), key="ones")
    write(distributed(PLAIN[["series"]]), path, mode="a", group="inner")
    write_plainly(xr.Dataset({"plain": ("new", [1.0])}), path, mode="a")
    assert_alike(opened[list(PLAIN)], PLAIN)
    assert_alike(dx.open_dataset(path).step1, PLAIN.heat.isel(time=1, drop=True).rename("step1"))


def test_a_dataset_stays_readable_while_steps_are_appended(folder):
    early = PLAIN.isel(time=slice(10))
    opened = dx.open_dataset(path := write_plainly(early, folder / "f.zarr"))
    write(distributed(PLAIN.isel(time=slice(10, 20))), path, append_dim="time")
    write_plainly(PLAIN.isel(time=slice(20, None)), path, append_dim="time")
    assert_alike(opened[list(PLAIN)], early)


@formats
@pytest.mark.parametrize("how", ["a", "twice", "key", "xarray"])
def test_a_variable_that_was_written_over_is_not_read(folder, suffix, how):
    plain = PLAIN[["heat", "series"]]
    opened = dx.open_dataset(path := write_plainly(plain, folder / f"f.{suffix}"))
    if how == "a":
        write(distributed(plain[["heat"]] + 1), path, mode="a")
    elif how == "key":
        da.save(path, plain.heat.values + 1, key="heat")
    elif how == "xarray":
        line().collective.barrier()
        write_plainly(plain.copy(data={k: v + 1 for k, v in plain.items()}), path, mode="w")
    for _ in range(2 * (how == "twice")):  # The second file may get the inode of the first.
        write(distributed(plain + 1), path, mode="w")
    with pytest.raises(da.FileFormatError, match=r"heat in .* has been replaced"):
        opened.heat.load()
    if how in ("a", "key"):
        assert_alike(opened.series, plain.series)


def test_a_longer_file_in_the_same_inode_does_not_pass_for_an_append(folder, monkeypatch):
    monkeypatch.setattr(stamps, "State", lambda _, *rest, state=stamps.State: state(0, *rest))
    early, path = PLAIN[["heat"]].isel(time=slice(5)), folder / "f.nc"
    opened = dx.open_dataset(write_plainly(early, path))
    write(distributed(PLAIN[["heat"]] + 1), path)
    with pytest.raises(da.FileFormatError, match=r"heat in .* has been replaced"):
        opened.heat.load()
    opened = dx.open_dataset(write_plainly(early, path))
    line().collective.barrier()
    write_plainly(PLAIN[["heat"]].isel(time=slice(5, None)), path)
    with pytest.raises(da.FileFormatError, match=r"heat in .* has been replaced"):
        opened.heat.load()


def test_a_failed_append_leaves_the_store_even_if_zarr_writes_in_place(folder, monkeypatch):
    async def in_place(store, key, value):
        (store.root / key).parent.mkdir(parents=True, exist_ok=True)
        (store.root / key).write_bytes(value.to_bytes())

    early, late = PLAIN.isel(time=slice(10)), distributed(PLAIN.isel(time=slice(10, None)))
    path = write_plainly(early, folder / "f.zarr", encoding={"heat": PACKING})
    monkeypatch.setattr(zarr.storage.LocalStore, "set", in_place)
    with pytest.raises(ValueError, match="beyond the range"):
        write(late.assign(heat=100 * late.heat), path, append_dim="time")
    assert_holds(path, early)


@formats
@pytest.mark.parametrize(
    ("value", "encoding", "cause"),
    [
        (9000.0, PACKING, "beyond the range"),
        (280 - 9999 / 8, PACKING, "packed as its _FillValue"),
        (np.nan, {"dtype": "i2", "scale_factor": 0.5}, "no _FillValue"),
        (0.5, {"dtype": "i4", "_FillValue": -1}, "fractions"),
        (300, {"dtype": "i1"}, "beyond the range"),
    ],
)
@pytest.mark.filterwarnings("ignore:saving variable")
def test_values_that_an_inherited_encoding_cannot_hold(folder, suffix, value, encoding, cause):
    dataset = xr.Dataset({"u": ("x", da.asarray([1, 2, 3, value]))})
    dataset.u.encoding = dict(encoding)
    with pytest.raises(ValueError, match=f"'u' is to be stored as int.*{cause}"):
        write(dataset, folder / f"f.{suffix}")
    assert not os.listdir(folder)


@pytest.mark.parametrize("format", ["NETCDF3_64BIT", "NETCDF4_CLASSIC"])
@pytest.mark.parametrize("unit", ["D", "s", "ms"])
def test_times_go_into_files_without_int64(folder, small_tiles, format, unit):
    lag = (np.arange(12) ** 4 * np.timedelta64(1, unit)).astype("m8[ns]")
    lag[7] = "NaT"
    plain = xr.Dataset({"onset": ("y", np.datetime64("2001-03-01", "ns") + lag), "lag": ("y", lag)})
    write(distributed(plain), folder / "f.nc", format=format)
    assert_holds(folder / "f.nc", plain)


@pytest.mark.host_only
@pytest.mark.parametrize("target", ["g.nc", "g.zarr", "f.nc"])
def test_unread_variables_go_from_file_to_file(folder, small_tiles, elements_read, target):  # noqa: F811
    plain, options = PLAIN[["heat"]].isel(time=slice(6)), {"mode": "w"}
    path = write_plainly(plain, folder / "f.nc", encoding={"heat": PACKING})

    def selected(dataset):
        return dataset.isel(lat=slice(None, None, -1), lon=[4, 1, 2]).transpose("lon", ...)

    with da.config.override(memory_limit=8):
        with pytest.raises(MemoryError, match=r"heat in .*f\.nc"):
            dx.open_dataset(path).load()
        write(selected(dx.open_dataset(path)), folder / target, **options)
    assert_holds(folder / target, selected(plain))
    shares = line().collective.all_gather_objects(elements_read())
    assert plain.heat.size / 2 <= sum(shares) <= plain.heat.size


def test_a_dataset_that_is_saved_over_its_file_can_still_be_used(folder):
    opened = dx.open_dataset(path := write_plainly(PLAIN, folder / "f.nc"))
    write(opened, path)
    assert_alike(opened, PLAIN)
