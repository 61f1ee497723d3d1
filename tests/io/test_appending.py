import os
import shutil

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
import zarr

import distarray as da
from distarray.io import appending, hdf5_updates
from tests.harness import assert_same, line, place, sample

A = sample(7, 6, 3)
formats = pytest.mark.parametrize("suffix", ["h5", "nc", "zarr"])


def read(path, key):
    """With the format's own library."""
    if path.suffix == ".zarr":
        return zarr.open(path, mode="r")[key][...]
    with (h5py.File if path.suffix == ".h5" else netCDF4.Dataset)(path) as file:
        return np.asarray(file[key][...])


@formats
@pytest.mark.parametrize("axis", [0, -2])
def test_appending_is_concatenating(folder, small_tiles, suffix, axis):
    path = folder / f"f.{suffix}"
    for layout in ("uneven", "boxes", "partial"):
        da.save(path, place(A, layout), key="run/u", append_axis=axis)
    da.save(path, place(A.take(0, axis).astype("f4"), "columns"), key="run/u", append_axis=axis)
    da.save(path, da.distribute(A.take([], axis)), key="run/u", append_axis=axis)
    expected = np.concatenate([A, A, A, A.take([0], axis)], axis)
    assert_same(da.on_root(read, path, "run/u"), expected)
    assert_same(da.load(path), expected)
    assert os.listdir(folder) == [path.name]


@formats
def test_several_arrays_grow_step_by_step(folder, suffix):
    path = folder / f"f.{suffix}"
    da.save(path, {"grid": da.distribute(A[0]), "u": da.distribute(A[:2])})
    for step in range(2, 4):
        da.save(path, da.distribute(A[step]), key="u", append_axis=0)
        da.save(path, {"t": step / 2, "mask": da.distribute(A[step, :1] > 0)}, append_axis=0)
    for key, a in {
        "grid": A[0],
        "u": A[:4],
        "t": np.array([1, 1.5]),
        "mask": A[2:4, 0] > 0,
    }.items():
        assert_same(da.load(path, key=key), a)
    if suffix != "h5":
        dataset = xr.load_dataset(path, **({"consolidated": False} if suffix == "zarr" else {}))
        assert_same(dataset.u.values, A[:4])


@formats
def test_no_key_is_needed(folder, suffix):
    for part in (A[:3], A[3:]):
        da.save(folder / f"f.{suffix}", da.distribute(part), append_axis=0)
    assert_same(da.load(folder / f"f.{suffix}"), A)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (
            "f.nc",
            {"unlimited_dims": "t", "encoding": {"u": {"zlib": True, "chunksizes": (3, 4, 3)}}},
        ),
        ("f.nc", {}),
        ("f.nc", {"unlimited_dims": "t", "format": "NETCDF3_64BIT"}),
        ("f.zarr", {"zarr_format": 2}),
        ("f.zarr", {"encoding": {"u": {"chunks": (3, 2, 3), "shards": (3, 4, 3)}}}),
    ],
    ids=["unlimited", "fixed", "classic", "zarr 2", "shards"],
)
def test_files_of_xarray_grow(folder, small_tiles, name, options):
    whole = xr.Dataset({"u": (("t", "y", "x"), A, {"units": "K"})}, {"t": np.arange(7.0)})
    start, path = whole.isel(t=slice(4)), folder / name
    write = start.to_zarr if "zarr" in name else start.to_netcdf
    da.on_root(lambda: write(path, **options) and None)
    da.save(path, {"u": place(A[4:], "columns"), "t": np.arange(4.0, 7)}, append_axis=0)
    xr.testing.assert_identical(xr.load_dataset(path), whole)


def _written():
    with open("/proc/self/io") as counts:
        own = int(dict(map(str.split, counts))["wchar:"])
    return sum(line().collective.all_gather_objects(own))


@formats
@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="Linux counts the bytes written")
def test_a_step_costs_its_own_bytes(folder, suffix):
    x, path = da.random.default_rng(0).random((40, 64, 1024)), folder / f"f.{suffix}"
    da.save(path, x[1:], append_axis=0)
    before = _written()
    da.save(path, x[0], append_axis=0)
    assert 0.8 * x[0].nbytes < _written() - before < 1.2 * x[0].nbytes


@formats
def test_what_does_not_fit_is_refused_and_changes_nothing(folder, suffix):
    path = folder / f"f.{suffix}"
    da.save(path, da.distribute(A.astype("f4")), key="u", append_axis=0)
    with pytest.raises(da.FileFormatError, match=r"shape \(7, 6, 3\).*shape \(1, 5, 3\)"):
        da.save(path, da.ones((1, 5, 3), "f4"), key="u", append_axis=0)
    with pytest.raises(
        da.FileFormatError, match="float32, which cannot hold all values of float64"
    ):
        da.save(path, {"new": da.ones(2), "u": da.distribute(A)}, append_axis=0)
    with pytest.raises(np.exceptions.AxisError):
        da.save(path, da.ones(2), key="u", append_axis=3)
    with pytest.raises(da.UnsupportedError, match="append_axis= is for"):
        da.save(folder / "f.npy", da.ones(2), append_axis=0)
    assert_same(da.load(path), A.astype("f4"))


def test_packed_and_open_files_are_refused(folder):
    path, field = folder / "f.nc", xr.Dataset({"u": ("t", [1.0])})
    encoding = {"u": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}}
    da.on_root(field.to_netcdf, path, encoding=encoding, unlimited_dims="t")
    with pytest.raises(da.FileFormatError, match="is packed as int16"):
        da.save(path, da.ones(1), key="u", append_axis=0)
    with h5py.File(path), pytest.raises(OSError, match="Close the file"):
        da.save(path, da.ones(1, "i2"), key="u", append_axis=0, decoded=False)


def _start_hdf5(path, **options):
    with h5py.File(path, "w", **options) as file:
        steps = np.arange(60.0)[:, None] + np.zeros(3)
        file.create_dataset("u", data=steps, chunks=(1, 3), maxshape=(None, 3))


@pytest.mark.parametrize("kind", ["h5", "nc", "latest", "userblock"])
def test_an_hdf5_file_is_whole_after_every_single_write(folder, monkeypatch, kind):
    """A node of the chunks' index has 64 entries, so these steps split its root and then a leaf."""
    monkeypatch.setattr(appending, "_CHUNK_BYTES", (24, 24))
    path, killed = folder / ("f.nc" if kind == "nc" else "f.h5"), folder / "killed"
    steps, write_at, lengths = np.arange(140.0)[:, None] + np.zeros(3), hdf5_updates.write_at, []
    if kind in ("h5", "nc"):
        da.save(path, steps[:60], key="u", append_axis=0)
    else:
        options = {"libver": "latest"} if kind == "latest" else {"userblock_size": 512}
        da.on_root(_start_hdf5, path, **options)

    def write_and_look(descriptor, offset, data):
        write_at(descriptor, offset, data)
        if isinstance(data, bytes):  # Only these go to bytes that were there.
            got = read(shutil.copy(path, killed.with_suffix(path.suffix)), "u")
            np.testing.assert_array_equal(got, steps[: len(got)])
            lengths.append(len(got))

    monkeypatch.setattr(hdf5_updates, "write_at", write_and_look)
    for start in range(60, 140, 20):
        da.save(path, steps[start : start + 20], key="u", append_axis=0)
    assert line().rank or (lengths == sorted(lengths) and set(lengths) == {60, 80, 100, 120, 140})


@formats
def test_appending_goes_on_after_a_failed_step(folder, small_tiles, monkeypatch, suffix):
    path = folder / f"f.{suffix}"
    da.save(path, da.distribute(A), append_axis=0)

    def fail(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", fail)
        da.save(path, da.full((20, 6, 3), -1.0), append_axis=0)
    assert_same(da.load(path), A)
    for part in (0 * A, A):
        da.save(path, da.distribute(part), append_axis=0)
    assert_same(da.load(path), np.concatenate([A, 0 * A, A]))
