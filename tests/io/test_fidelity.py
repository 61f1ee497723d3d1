"""What a save accepts is loaded equal, or the save raises and nothing changes."""

import os

import h5py
import netCDF4
import numpy as np
import pytest
import zarr

import distarray as da
import distarray.xarray as dx
from distarray.io import drafts
from tests.harness import assert_same, place
from tests.io.test_ordinary_files import HALVES, i2, in_hdf5, stored

formats = pytest.mark.parametrize("suffix", ["h5", "nc", "zarr"])
NAN = np.nan


@formats
@pytest.mark.parametrize("large", [2**53 + 1, 2**63 - 1])
def test_integers_are_appended_to_floats_only_if_those_hold_them(folder, suffix, large):
    da.save(path := folder / f"f.{suffix}", da.zeros(2), key="u", append_axis=0)
    with pytest.raises(da.FileFormatError, match="cannot hold all values of int64"):
        da.save(path, da.asarray([0, 1, large]), key="u", append_axis=0)
    da.save(path, place(np.array([2**53, -3]), "partial"), key="u", append_axis=0)
    assert da.load(path).tolist() == [0, 0, 2**53, -3]


@pytest.mark.filterwarnings("ignore:The data type")
@pytest.mark.parametrize(
    ("first", "refused"),
    [
        (np.array(["2000", "NaT"], "M8[ns]"), np.array(["2300"], "M8[D]")),
        (np.array([1], "m8[s]"), np.array([1])),
        (np.array(["a"], "U30"), np.array([b"a"])),
        (np.ones(1, [("a", "f8"), ("b", "f8")]), np.ones(1, [("b", "f8"), ("a", "f8")])),
        (np.ones(1, [("a", "f8")]), np.array([(2**53 + 1,)], [("a", "i8")])),
    ],
    ids=["date", "duration", "bytes", "fields", "field"],
)
def test_other_casts_that_numpy_calls_safe(folder, first, refused):
    da.save(path := folder / "f.zarr", da.distribute(first), append_axis=0)
    with pytest.raises(da.FileFormatError, match="cannot hold"):
        da.save(path, da.distribute(refused), append_axis=0)
    assert_same(da.load(path), first)


DECLARED = {
    "range": (np.array([270.0, 280]), {"valid_range": [150.0, 350.0]}, np.array([0.0, 200])),
    "fill": (i2(1, 2), {"_FillValue": np.int16(-99)}, i2(3, -99)),
    "unsigned": (i2(1, 2), {"_Unsigned": "true"}, i2(3, -1)),
    "packed": (i2(1, 2), HALVES, i2(3, 4)),
}


@formats
@pytest.mark.parametrize("name", DECLARED)
def test_attributes_that_would_change_the_new_values(folder, suffix, name):
    old, attributes, new = DECLARED[name]
    path, x = stored(folder / f"f.{suffix}", old, **attributes), da.distribute(new)
    before = da.load(path).to_numpy()
    for options in ({}, {"append_axis": 0}, {"append_axis": 0, "decoded": True}):
        with pytest.raises(da.FileFormatError, match="decoded=False"):
            da.save(path, x, key="v", **options)
    da.save(path, x, key="v", append_axis=0, decoded=False)
    assert_same(da.load(path, decode=False), np.concatenate([old, new]))
    assert_same(da.load(path)[:2], before)
    da.save(path, x, key="v", decoded=True)
    assert_same(da.load(path), new)


@formats
def test_attributes_that_change_nothing_stay(folder, suffix):
    path = stored(folder / f"f.{suffix}", np.ones(2), valid_min=0.0, _FillValue=-1.0)
    da.save(path, da.asarray([2, NAN]), key="v")
    da.save(path, da.asarray([3.0]), key="v", append_axis=0)
    da.save(path, da.asarray([-5.0]), key="v", append_axis=0, decoded=False)
    assert_same(da.load(path), np.array([2, NAN, 3, NAN]))


def test_no_number_is_special_in_a_new_netcdf_variable(folder):
    fills = {code: np.array([netCDF4.default_fillvals[code], 1], code) for code in ("f8", "i2")}
    da.save(path := folder / "f.nc", fills)
    da.save(path, {"steps": fills["f8"]}, append_axis=0)
    for key, a in (fills | {"steps": fills["f8"]}).items():
        assert_same(da.load(path, key=key), a)


@formats
def test_keys_that_name_one_array(folder, suffix):
    for other in ("/g/a", "g//a/", "./g/a"):
        for options in ({}, {"append_axis": 0}):
            with pytest.raises(ValueError, match="name the same array"):
                da.save(folder / f"f.{suffix}", {"g/a": da.ones(4), other: da.ones(4)}, **options)
    with pytest.raises(ValueError, match="under one name"):
        da.save(folder / "f.npz", {1: da.ones(4), "1": da.zeros(4)})
    assert not os.listdir(folder)


def test_what_a_library_would_change(folder):
    with pytest.raises(da.UnsupportedError, match="would be loaded as complex128"):
        da.save(folder / "f.h5", da.zeros(3, [("r", "f8"), ("i", "f8")]))
    with pytest.raises(da.UnsupportedError, match="null character"):
        da.save(folder / "f.nc", da.distribute(np.array(["a\0b", "c"])))
    with pytest.raises(ValueError, match="cannot have"):
        da.save(folder / "f.zarr", da.ones(3), key=".zattrs")
    with pytest.raises(ValueError, match="data type"):
        da.save(
            folder / "f.zarr", {"a": da.ones(3), "b": da.ones(3, np.clongdouble)}, append_axis=0
        )
    assert not os.listdir(folder)


def test_appended_characters_keep_their_last_byte(folder):
    letters = np.array([[b"a", b""], [b"c", b"d"]])
    for _ in range(2):
        da.save(folder / "f.nc", da.distribute(letters), append_axis=1)
    assert_same(da.load(folder / "f.nc"), np.hstack([letters, letters]))


def test_nothing_is_appended_through_a_lossy_filter(folder):
    def in_zarr():
        import numcodecs

        filters = [numcodecs.Quantize(1, "f8")]
        zarr.create_array(folder / "f.zarr", data=np.ones(3), filters=filters, zarr_format=2)

    da.on_root(in_zarr)
    options = {"data": np.ones(3), "maxshape": (None,), "scaleoffset": 1}
    in_hdf5(folder / "f.h5", lambda file: file.create_dataset("data", **options))
    for name in ("f.h5", "f.zarr"):
        with pytest.raises(da.FileFormatError, match="has the filter"):
            da.save(folder / name, da.full(2, 0.123), append_axis=0)


def test_appending_by_the_name_of_a_netcdf_dimension(folder):
    def write():
        with netCDF4.Dataset(folder / "f.nc", "w") as file:
            file.createDimension("time", None)
            file.createVariable("u", "f8", "time")[:] = [1, 2]

    da.on_root(write)
    for time in (0.5, 1.5):
        da.save(folder / "f.nc", time, key="time", append_axis=0)
    assert da.load(folder / "f.nc", key="time").tolist() == [0.5, 1.5]
    assert da.load(folder / "f.nc", key="u").tolist() == [1, 2]


def test_integers_whose_dimension_has_grown_without_them_are_missing(folder):
    def write():
        with netCDF4.Dataset(path, "w") as file:
            file.createDimension("time", None)
            for name in ("u", "count"):
                file.createVariable(name, "i2", "time")[:] = [1]

    path = folder / "f.nc"
    da.on_root(write)
    da.save(path, i2(-32767), key="u", append_axis=0)
    assert_same(da.load(path, key="u"), i2(1, -32767))
    assert_same(da.load(path, key="count"), np.array([1, NAN], "f4"))


@pytest.mark.parametrize("format", ["CLASSIC", "64BIT_OFFSET", "64BIT_DATA"])
@pytest.mark.parametrize("record_variables", [0, 1, 2])
def test_a_classic_file_is_checked_to_its_last_byte(folder, format, record_variables):
    def write():
        with netCDF4.Dataset(path, "w", format=f"NETCDF3_{format}") as file:
            file.history = "x" * 401
            file.createDimension("t", None), file.createDimension("x", 3)
            file.createVariable("fixed", "f8", "x")[:] = 1
            for name, code in [("a", "i2"), ("b", "i4")][:record_variables]:
                file.createVariable(name, code, ("t", "x"))[:4] = 2

    path = folder / "f.nc"
    da.on_root(write)
    assert da.load(path, key="fixed").sum() == 3
    for size in (da.on_root(os.path.getsize, path) - 1, 60):
        da.on_root(os.truncate, path, size)
        with pytest.raises(da.FileFormatError, match="truncated"):
            da.load(path, key="fixed")
        with pytest.raises(da.FileFormatError, match="truncated"):
            da.save(path, da.ones(3), key="new")


@pytest.mark.parametrize(
    ("options", "chunk", "lost"),
    [
        ({"compressors": zarr.codecs.BloscCodec()}, "c/0", 1),
        ({"compressors": {"id": "blosc"}, "zarr_format": 2}, "0", 1),
        ({"shards": (8,)}, "c/0", 10**6),
    ],
    ids=["blosc", "blosc in version 2", "empty shard"],
)
def test_truncated_chunks_that_zarr_would_read(folder, options, chunk, lost):
    def write():
        group = zarr.create_group(path, zarr_format=(version := options.get("zarr_format", 3)))
        own = {k: value for k, value in options.items() if k != "zarr_format"}
        own |= {"dimension_names": ["x"]} if version == 3 else {}
        array = group.create_array("u", data=np.linspace(1, 2, 16), chunks=(4,), **own)
        array.attrs.update({} if version == 3 else {"_ARRAY_DIMENSIONS": ["x"]})

    path = folder / "f.zarr"
    da.on_root(write)
    assert_same(dx.open_dataset(path).u.data, np.linspace(1, 2, 16))
    file = path / "u" / chunk
    da.on_root(lambda: os.truncate(file, max(file.stat().st_size - lost, 0)))
    for read in (da.load, lambda path: dx.open_dataset(path).load()):
        with pytest.raises(da.FileFormatError, match=f"u/{chunk} is truncated"):
            read(path)


def test_truncated_data_outside_an_hdf5_file(folder):
    def fill(file):
        file.create_dataset(
            "v", data=np.ones(8), external=[(folder / "raw", 0, h5py.h5f.UNLIMITED)]
        )

    path = in_hdf5(folder / "f.h5", fill)
    assert da.load(path).sum() == 8
    da.on_root(os.truncate, folder / "raw", 60)
    with pytest.raises(da.FileFormatError, match="truncated"):
        da.load(path)


def test_a_store_that_a_kill_left_aside_is_not_begun_again(folder, monkeypatch):
    def rename(source, target, real=os.rename):
        if source.endswith(".draft"):
            raise OSError("killed")
        real(source, target)

    da.save(path := folder / "f.zarr", da.ones(3))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="killed"):
        patch.setattr(drafts, "_exchange", lambda *_: False)
        patch.setattr(os, "rename", rename)
        da.save(path, da.zeros(3))
    for use in (da.load, lambda path: da.save(path, da.ones(1), append_axis=0)):
        with pytest.raises(FileNotFoundError, match=r"rename .*\.old back"):
            use(path)
