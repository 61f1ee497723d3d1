"""Uncompressed netCDF and HDF5 is written once, and by all ranks. Linux counts the bytes."""

import os
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import xarray as xr

import distarray as da
import distarray.xarray as dx
from distarray.io import raw, transfer
from tests.harness import assert_same, line, place
from tests.io.test_appending import read

pytestmark = pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="needs Linux")
A = np.random.default_rng(0).random((12, 120, 101))


@pytest.fixture(autouse=True)
def several_tiles(monkeypatch):
    monkeypatch.setattr(transfer, "BUFFER_BYTES", 100_000)


def _written():
    with open("/proc/self/io") as counts:
        return int(dict(map(str.split, counts))["wchar:"])


@contextmanager
def shared_out(nbytes):
    before = _written()
    yield
    shares = np.array(line().collective.all_gather_objects(_written() - before)) / nbytes
    assert 0.95 < shares.sum() < 1.15 and shares.max() < 1 / len(shares) + 0.15, shares


@pytest.mark.parametrize("suffix", ["h5", "nc"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_saving_replacing_and_adding(folder, suffix, layout):
    path, x = folder / f"f.{suffix}", place(A, layout)
    for values in (x, -x):
        with shared_out(A.nbytes):
            da.save(path, values, key="g/u")
    with shared_out(2 * A.nbytes):
        da.save(path, x, key="v")
    da.save(path, 2 * x[1:], key="v")
    assert_same(da.on_root(read, path, "g/u"), -A)
    assert_same(da.on_root(read, path, "v"), 2 * A[1:])


@pytest.mark.parametrize("suffix", ["h5", "nc"])
@pytest.mark.parametrize("axis", [0, 2])
def test_appending(folder, suffix, axis):
    path, x = folder / f"f.{suffix}", da.distribute(A)
    da.save(path, x, key="u", append_axis=axis)
    if axis:  # The new part begins inside a chunk, and ends inside another.
        da.save(path, x, key="u", append_axis=axis)
    else:
        with shared_out(A.nbytes):
            da.save(path, x, key="u", append_axis=axis)
    assert_same(da.on_root(read, path, "u"), np.concatenate([A, A], axis))


@pytest.mark.parametrize("dtype", ["?", "c8", ">i2", "S3", [("a", "i1"), ("b", "f8")]], ids=str)
def test_appending_other_dtypes(folder, dtype):
    a = (A * 2).astype("i1").astype(dtype)
    for part in (a[:5], a[5:]):
        da.save(folder / "f.h5", da.distribute(part), key="u", append_axis=0)
    assert_same(da.on_root(read, folder / "f.h5", "u"), a)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"unlimited_dims": "t", "encoding": {"u": {"chunksizes": (1, 60, 101)}}},
        {"unlimited_dims": "t", "format": "NETCDF3_64BIT"},
        {"format": "NETCDF4_CLASSIC"},
    ],
    ids=["contiguous", "chunks", "classic", "classic model"],
)
def test_datasets(folder, options):
    plain = xr.Dataset({"u": (("t", "y", "x"), A)}, {"t": np.arange(12.0)})
    with shared_out(A.nbytes):
        dx.to_netcdf(plain.copy(data={"u": da.distribute(A)}), folder / "f.nc", **options)
    xr.testing.assert_identical(da.on_root(xr.load_dataset, folder / "f.nc"), plain)
    if "unlimited_dims" in options:
        with shared_out(A.nbytes):
            da.save(folder / "f.nc", {"u": da.distribute(A), "t": plain.t.values}, append_axis=0)
        assert_same(da.on_root(read, folder / "f.nc", "u"), np.concatenate([A, A]))


def test_a_dataset_with_another_name_outlives_its_replacement(folder):
    def link():
        with h5py.File(path, "r+") as file:
            file["hard"], file["soft"] = file["u"], h5py.SoftLink("/hard")

    da.save(path := folder / "f.h5", da.distribute(A), key="u")
    da.on_root(link)
    for key in ("u", "soft"):
        da.save(path, da.ones(3), key=key)
    assert_same(da.load(path, key="hard"), A)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_64BIT"])
def test_an_append_that_fails_on_one_rank_shows_nothing(folder, monkeypatch, format):
    def fail(*_):
        raise OSError(28, "No space left on device")

    path, x = folder / "f.nc", da.distribute(A)
    dx.to_netcdf(xr.Dataset({"u": (("t", "y", "x"), x)}), path, format=format, unlimited_dims="t")
    if line().size > 1:
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            if line().rank == 1:
                patch.setattr(raw, "write_at", fail)
            da.save(path, 2 * x, key="u", append_axis=0)
    assert_same(da.load(path), A)
    da.save(path, -x, key="u", append_axis=0)
    assert_same(da.load(path), np.concatenate([A, -A]))
