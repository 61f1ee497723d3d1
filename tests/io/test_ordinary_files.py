"""Files as other programs leave them: packed, oddly named, with strings, links and attributes."""

import os
import shutil
import sys

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr

import distarray as da
from tests.harness import assert_same, place, sample

A, NAN = sample(6, 4), np.nan


def in_hdf5(path, fill, **options):
    def write():
        with h5py.File(path, "w", **options) as file:
            fill(file)

    da.on_root(write)
    return path


def stored(path, raw, **attributes):
    """A file with the variable "v", of these very numbers and attributes."""

    def write():
        if path.suffix == ".h5":
            with h5py.File(path, "w") as file:
                file.create_dataset("v", data=raw).attrs.update(attributes)
        elif path.suffix == ".zarr":
            plain = {k: np.asarray(v).tolist() for k, v in attributes.items()}
            zarr.create_group(path, overwrite=True).create_array("v", data=raw, attributes=plain)
        else:
            with netCDF4.Dataset(path, "w") as file:
                names = [file.createDimension(f"d{k}", n).name for k, n in enumerate(raw.shape)]
                fill = attributes.pop("_FillValue", None)
                variable = file.createVariable("v", raw.dtype, names, fill_value=fill)
                variable[:] = raw
                variable.setncatts(attributes)

    da.on_root(write)
    return path


def i2(*values):
    return np.array(values, "i2")


HALVES = {"scale_factor": np.float32(0.5), "add_offset": np.float32(280)}
STAMPS = 1_700_000_000_123_456_789 + np.arange(4)
PACKED = {
    "fill": (i2(0, 1, -99), {**HALVES, "_FillValue": np.int16(-99)}, [280, 280.5, NAN]),
    "whole factor": (i2(30000, -2), {"scale_factor": np.int16(10)}, [300000, -20]),
    "whole offset": (np.array([100, 3], "i1"), {"add_offset": np.int8(100)}, [200, 103]),
    "int32": (np.array([2**24 + 1], "i4"), {"scale_factor": np.float32(2)}, [2**25 + 2]),
    "factor as text": (i2(1, 2), {"scale_factor": "0.25"}, [0.25, 0.5]),
    "unsigned": (
        np.array([-1, -2, 5], "i1"),
        {"_Unsigned": "true", "_FillValue": np.int8(-1), "valid_range": np.array([6, -2], "i1")},
        [NAN, 254, NAN],
    ),
    "packed range": (i2(-60, 0, 60), {**HALVES, "valid_range": i2(-50, 60)}, [NAN, 280, 310]),
    "unpacked range": (
        i2(-60, 0, 200),
        {**HALVES, "valid_range": np.array([185, 331], "f4")},
        [250, 280, NAN],
    ),
    "two markers": (i2(1, -8, -9), {"missing_value": i2(-8, -9)}, [1, NAN, NAN]),
    "wider marker": (np.array([1, 1e20], "f4"), {"missing_value": 1e20}, [1, NAN]),
    "small int64": (np.array([1, -1]), {"_FillValue": -1}, [1, NAN]),
    "large int64": (STAMPS, {"_FillValue": -1}, STAMPS.tolist()),
}


@pytest.mark.parametrize("suffix", ["nc", "h5", "zarr"])
def test_packing_means_the_same_in_every_format(folder, suffix):
    for name, (raw, attributes, values) in PACKED.items():
        path = stored(folder / f"f.{suffix}", raw, **attributes)
        got = da.load(path, decode=True).to_numpy()
        np.testing.assert_array_equal(
            got.astype(str), np.array(values, got.dtype).astype(str), name
        )
        assert name != "large int64" or got.dtype == np.int64
        assert_same(da.load(path, decode=False), raw)
    with pytest.raises(da.FileFormatError, match=r"a float cannot hold.*decode=False"):
        da.load(stored(path, np.append(STAMPS, -1), _FillValue=-1), decode=True)


@pytest.mark.parametrize("suffix", ["nc", "h5", "zarr"])
def test_every_format_is_decoded_unasked(folder, suffix):
    (raw, attributes, values), path = PACKED["fill"], folder / f"f.{suffix}"
    np.testing.assert_array_equal(da.load(stored(path, raw, **attributes)), values)
    assert_same(da.load(stored(path, raw, _FillValue=np.int16(-99))), np.array([0, 1, NAN], "f4"))
    assert_same(da.load(stored(path, raw, units="K")), raw)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_stores_of_xarray(folder, version):
    values, path = np.array([280.5, NAN, 0, 300.0]), folder / "f.zarr"
    dataset = xr.Dataset({k: ("x", values, {"units": "K"}) for k in ("packed", "filled")})
    packing = {"dtype": "i2", "scale_factor": 0.25, "add_offset": 280.0, "_FillValue": -9999}
    encoding = {"packed": packing, "filled": {"_FillValue": -1.0}}
    da.on_root(lambda: dataset.to_zarr(path, zarr_format=version, encoding=encoding) and None)
    for key in encoding:
        assert_same(x := da.load(path, key=key, decode=True), values)
        da.save(path, 2 * x, key=key)
    da.save(path, da.arange(3), key="new")
    expected = (2 * dataset).assign(new=("dim_0", np.arange(3)))
    xr.testing.assert_identical(xr.open_zarr(path, chunks=None, consolidated=True), expected)


def test_each_file_has_its_own_packing_and_all_the_same_units(folder):
    first = stored(folder / "1.nc", i2(2), scale_factor=0.5, units="K", calendar="gregorian")
    second = stored(folder / "2.nc", i2(2), scale_factor=4.0, units="K", calendar="standard")
    assert da.load([first, second]).tolist() == [1, 8]
    for name in ("3.nc", "3.h5", "3.zarr"):
        with pytest.raises(ValueError, match=r"different units.*1\.nc has 'K'"):
            da.load([first, stored(folder / name, i2(2), units="degC")])
    with pytest.raises(ValueError, match="different calendar"):
        da.load([first, stored(second, i2(2), calendar="noleap")])


@pytest.mark.parametrize("suffix", ["npy", "npz", "safetensors", "h5", "nc", "zarr"])
def test_the_content_tells_the_format(folder, suffix):
    da.save(
        folder / f"f.{suffix}", da.distribute(A) if suffix == "npy" else {"v": da.distribute(A)}
    )
    key, path = None if suffix == "npy" else "v", folder / f"f.{suffix}"
    for name in ("data", "data.2024", "data.json", "wrong.npy"):
        da.on_root(os.rename, path, path := folder / name)
        assert_same(da.load(path, key=key), A)
    assert_same(da.load(path, key=key, format=suffix), A)


def test_netcdf_under_another_name_is_still_decoded(folder):
    da.on_root(shutil.copy, stored(folder / "f.nc", i2(2), scale_factor=0.5), folder / "wrfout_d01")
    assert da.load(folder / "wrfout_d01").tolist() == [1]
    assert da.load(folder / "wrfout_d01", key="v", format="hdf5", decode=False).tolist() == [2]
    with pytest.raises(ValueError, match="format='xls' is none of"):
        da.load(folder / "f.nc", format="xls")


def test_matlab_files(folder):
    path = in_hdf5(folder / "new.mat", lambda file: file.update(v=A), userblock_size=512)
    assert_same(da.load(path), A)
    da.on_root(scipy.io.savemat, folder / "old.mat", {"v": A})
    with pytest.raises(da.FileFormatError, match=r"scipy\.io\.loadmat"):
        da.load(folder / "old.mat")


def test_strings_take_the_width_of_the_longest(folder):
    words = np.array([["a", "größe"], ["", "bb"], ["c", "longest"]])
    in_hdf5(folder / "f.h5", lambda file: file.update(v=words.tolist(), one="text"))
    da.save(folder / "f.nc", da.distribute(words), key="v")

    def write_zarr():
        zarr.create_group(folder / "f.zarr").create_array("v", shape=(3, 2), dtype=str)[:] = words

    da.on_root(write_zarr)
    for name in ("f.h5", "f.nc", "f.zarr"):
        assert_same(da.load(folder / name, key="v"), words)
    assert_same(da.load(folder / "f.h5", key="one"), np.array("text"))


def test_elements_that_are_records_arrays_or_ragged(folder):
    def fill(file):
        file["table"] = np.array([("ab", 1), ("c", 2)], [("s", h5py.string_dtype()), ("n", "i2")])
        file.create_dataset("rows", (6,), np.dtype(("f8", (4,))), chunks=(2,))[...] = A
        file.create_dataset("ragged", (2,), h5py.vlen_dtype("i4"))[0] = [1, 2]

    path = in_hdf5(folder / "f.h5", fill)
    assert da.load(path, key="table").tolist() == [("ab", 1), ("c", 2)]
    assert_same(
        da.load(path, key="rows", index=np.s_[1:, 1::2], placements=da.Shard(1)), A[1:, 1::2]
    )
    with pytest.raises(da.FileFormatError, match="no fixed size"):
        da.load(path, key="ragged")


def test_data_in_other_files_must_be_there(folder):
    def fill(file):
        for key, name, inner in [
            ("v", "part.h5", "d"),
            ("w", "part.h5", "e"),
            ("x", "gone.h5", "d"),
        ]:
            layout = h5py.VirtualLayout(A.shape, "f8")
            layout[:] = h5py.VirtualSource(name, inner, A.shape)
            file.create_virtual_dataset(key, layout)
        file["link"] = h5py.ExternalLink("gone.h5", "d")

    in_hdf5(folder / "part.h5", lambda file: file.update(d=A))
    path = in_hdf5(folder / "f.h5", fill)
    assert_same(da.load(path, key="v"), A)
    for key, words in [("w", "'e' in part.h5"), ("x", "gone.h5"), ("link", "gone.h5")]:
        with pytest.raises(da.FileFormatError, match=words):
            da.load(path, key=key)


def attributes_in(path):
    if path.suffix == ".zarr":
        return dict(zarr.open(path)["v"].attrs)
    with h5py.File(path) as file:
        return dict(file["v"].attrs)


@pytest.mark.parametrize("suffix", ["nc", "h5", "zarr"])
def test_replacing_keeps_the_attributes_that_still_hold(folder, suffix):
    raw, attributes, values = PACKED["fill"]
    path = stored(folder / f"f.{suffix}", raw, long_name="heat", **attributes)
    da.save(path, da.load(path, decode=False)[::-1], key="v", decoded=False)
    np.testing.assert_array_equal(x := da.load(path, decode=True), values[::-1])
    da.save(path, x[1:], key="v")
    assert da.load(path, decode=True).tolist() == [280.5, 280]
    kept = da.on_root(lambda: set(attributes_in(path)))
    assert "long_name" in kept
    assert kept.isdisjoint(HALVES)


def test_replacing_keeps_the_scales_of_hdf5(folder):
    def fill(file):
        file.update(v=A, t=np.arange(6))
        file["t"].make_scale("time")
        file["v"].dims[0].attach_scale(file["t"])

    path = in_hdf5(folder / "f.h5", fill)
    da.save(path, da.distribute(-A), key="v")
    da.save(path, 2 * da.arange(6), key="t")
    with h5py.File(path) as file:
        assert file["v"].dims[0]["time"][1] == 2
        assert len(file["t"].attrs["REFERENCE_LIST"]) == 1


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT"])
def test_replacing_a_netcdf_variable_leaves_the_rest(folder, small_tiles, format):
    path, dims = folder / "f.nc", ("time", "x")
    dataset = xr.Dataset(
        {"v": (dims, A, {"units": "K"}), "w": (dims, -A), "label": ("x", [*"abcd"])}
    )
    dataset = dataset.assign_coords(time=xr.date_range("2000", periods=6)).assign_attrs(title="run")
    encoding = {"w": {"dtype": "i2", "scale_factor": 0.125, "_FillValue": -999}}
    da.on_root(dataset.to_netcdf, path, format=format, encoding=encoding, unlimited_dims="time")
    da.save(path, place(2 * A, "columns"), key="v")
    da.save(path, da.arange(5.0), key="new")
    expected = dataset.assign(v=2 * dataset.v, new=("dim_0", np.arange(5.0)))
    xr.testing.assert_identical(xr.load_dataset(path), expected)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_xarray_opens_what_is_saved(folder, small_tiles, suffix):
    arrays = {"a": A, "mask": A > 0, "row": A[0].astype(">i2"), "one": np.array(2.5), "none": A[:0]}
    da.save(path := folder / f"f.{suffix}", {k: place(a, "columns") for k, a in arrays.items()})
    dataset = xr.load_dataset(path, **({"consolidated": False} if suffix == "zarr" else {}))
    assert dataset.a.dims == dataset["mask"].dims == ("dim_0", "dim_1")
    for key, a in arrays.items():
        np.testing.assert_array_equal(dataset[key], a)
        assert da.load(path, key=key).dtype.name == a.dtype.name


def test_advice_names_the_missing_library(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install h5py(\n|$)"):
        da.save(folder / "f.h5", da.ones(3))
