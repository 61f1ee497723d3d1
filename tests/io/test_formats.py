"""safetensors, HDF5, Zarr and netCDF, against their own libraries."""

import json
import os

import h5py
import ml_dtypes
import netCDF4
import numpy as np
import pytest
import safetensors.numpy
import zarr

import distarray as da
from distarray import Shard
from distarray.io import hdf5
from tests.harness import assert_same, line, place, sample

A, B = sample(7, 6), sample(5, dtype="i2")


def _read_hdf5(path):
    with h5py.File(path) as file:
        return {key: file[key][...] for key in file}


def _write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        for key, a in arrays.items():
            file.create_dataset(key, data=a, chunks=(2,) * a.ndim, compression="gzip")


def _write_zarr(path, arrays):
    group = zarr.create_group(path)
    for key, a in arrays.items():
        group.create_array(key, data=a, chunks=(2,) * a.ndim, shards=(4,) * a.ndim)


def _write_netcdf(path, arrays):
    with netCDF4.Dataset(path, "w") as file:
        for key, a in arrays.items():
            names = [file.createDimension(f"{key}{k}", n).name for k, n in enumerate(a.shape)]
            file.createVariable(key, a.dtype, names, zlib=True)[...] = a


READ = {
    "safetensors": safetensors.numpy.load_file,
    "h5": _read_hdf5,
    "zarr": lambda path: {key: np.asarray(a[...]) for key, a in zarr.open(path).arrays()},
}
WRITE = {
    "safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "h5": _write_hdf5,
    "zarr": _write_zarr,
    "nc": _write_netcdf,
}


@pytest.mark.parametrize("suffix", WRITE)
def test_reading(folder, small_tiles, suffix):
    path = folder / f"f.{suffix}"
    da.on_root(WRITE[suffix], path, {"a": A, "b": B})
    assert_same(da.load(path, key="b"), B)
    assert_same(da.load(path, key="a", placements=Shard(1)), A)
    index = np.s_[11:2:-2, 4]
    assert_same(da.load([path, path], key="a", index=index), np.vstack([A, A])[index])
    assert_same(da.load(path, key="a", index=np.s_[7:]), A[7:])
    with pytest.raises(ValueError, match=r"2 arrays \('a', 'b'\): name one with key="):
        da.load(path)
    with pytest.raises(KeyError, match="no array 'c'"):
        da.load(path, key="c")
    with pytest.raises(FileNotFoundError, match="missing"):
        da.load(folder / f"missing.{suffix}")
    damaged = path / "a/c/1/0" if suffix == "zarr" else path
    da.on_root(lambda: os.truncate(damaged, damaged.stat().st_size - 9))
    with pytest.raises(da.FileFormatError, match=rf"f\.{suffix}.* is (truncated|corrupt)"):
        da.load(path, key="a")


@pytest.mark.parametrize("suffix", READ)
def test_writing(folder, small_tiles, suffix):
    path = folder / f"f.{suffix}"
    expected = dict.fromkeys(["transposed", "boxes", "partial"], A)
    others = {"0-d": np.array(2.5), "empty": A[:0], "mask": A > 0, "c": A.astype("c8")}
    da.save(path, {"b": B, **others, **{name: place(A, name) for name in expected}})
    da.save(path, place(-B, "uneven"), key="b")
    da.save(path, place(A, "half"), key="new")
    expected |= {"b": -B, "new": A, **others}
    found = da.on_root(READ[suffix], path)
    assert set(found) == set(expected)
    for key, a in expected.items():
        assert_same(found[key], a)
    assert_same([da.load(path, key=key) for key in others], list(others.values()))
    da.save(path, {"only": da.distribute(B.astype(">i2"))})
    assert da.load(path).to_numpy().tolist() == B.tolist()
    assert os.listdir(folder) == [path.name]


@pytest.mark.parametrize("suffix", READ)
def test_no_key_is_needed_for_one_array(folder, suffix):
    for a in (A, B):
        da.save(folder / f"f.{suffix}", da.distribute(a))
        assert_same(da.load(folder / f"f.{suffix}"), a)


@pytest.mark.parametrize("suffix", ["h5", "zarr", "nc"])
def test_groups(folder, suffix):
    path = folder / f"f.{suffix}"
    da.save(path, da.distribute(A), key="run/a")
    da.save(path, da.distribute(B), key="other/deep/b")
    with pytest.raises(da.FileFormatError, match="is a group"):
        da.save(path, da.distribute(B), key="run")
    assert_same([da.load(path, key="/run/a"), da.load(path, key="other/deep/b")], [A, B])


def test_each_chunk_is_decoded_once(folder, small_tiles, monkeypatch):
    def write():
        with h5py.File(folder / "f.h5", "w") as file:
            file.create_dataset("a", data=tall, chunks=(40, 1), compression="gzip")

    tall, columns, read = sample(40, 6), [], hdf5.Dataset.read
    da.on_root(write)
    monkeypatch.setattr(hdf5.Dataset, "read", lambda *a: columns.extend(a[1][1]) or read(*a))
    assert_same(da.load(folder / "f.h5"), tall)
    assert sum(line().collective.all_gather_objects(len(columns))) == 6


def test_refusals(folder):
    with pytest.raises(da.UnsupportedError, match="complex128"):
        da.save(folder / "f.safetensors", da.ones(3, complex))
    with pytest.raises(da.UnsupportedError, match="bfloat16"):
        da.save(folder / "f.h5", da.distribute(A.astype(ml_dtypes.bfloat16)))
    da.on_root(os.makedirs, folder / "mine.zarr/thesis")
    with pytest.raises(FileExistsError, match="no Zarr store"):
        da.save(folder / "mine.zarr", da.ones(3))
    assert os.listdir(folder) == ["mine.zarr"]


def test_bfloat16_in_a_set_of_safetensors_files(folder):
    weights = A.astype(ml_dtypes.bfloat16)
    index = folder / "model.safetensors.index.json"
    files = {"w": "1.safetensors", "b": "2.safetensors", "out": "../1.safetensors"}
    da.on_root(safetensors.numpy.save_file, {"w": weights}, folder / files["w"])
    da.on_root(index.write_text, json.dumps({"weight_map": files}))
    da.save(folder / files["b"], da.distribute(weights[0]), key="b")
    assert_same(da.load(index, key="w", index=np.s_[:, 2:], placements=Shard(1)), weights[:, 2:])
    assert_same(da.load(index, key="b"), weights[0])
    with pytest.raises(da.FileFormatError, match="outside its directory"):
        da.load(index, key="out")


def test_netcdf_scaling_and_fill_values(folder):
    def write():
        with netCDF4.Dataset(folder / "f.nc", "w") as file:
            file.createDimension("x", 5)
            packed = file.createVariable("packed", "i2", "x", fill_value=-99)
            packed[:] = [0, 1, -99, 3, 4]
            packed.scale_factor, packed.add_offset = 0.5, 10.0
            file.createVariable("counts", "i4", "x", fill_value=-1)[:] = [1, 2, 3, 4, -1]
            file.createGroup("g").createVariable("unwritten", "f4", "x")[:2] = 1
            file.createVariable("scalar", "f8")

    da.on_root(write)
    expected = {
        "packed": np.array([10, 10.5, np.nan, 11.5, 12]),
        "counts": np.array([1, 2, 3, 4, np.nan]),
        "g/unwritten": np.array([1, 1, np.nan, np.nan, np.nan], "f4"),
        "scalar": np.array(np.nan),
    }
    for key, a in expected.items():
        assert_same(da.load(folder / "f.nc", key=key), a)
