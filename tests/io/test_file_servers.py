"""What loads and saves ask of a file server that thousands of ranks share."""

import os
import time
from collections import Counter
from itertools import chain

import h5py
import netCDF4
import numpy as np
import pytest

import distarray as da
import distarray.xarray as dx
from distarray.io import zarr, zarr_output
from distarray.xarray import stored
from tests.harness import line

A = np.arange(1200.0).reshape(120, 10)


def calls_of(monkeypatch, owner, name):
    """The first argument of each call from now on."""
    real, calls = getattr(owner, name), []

    def spy(first, *args, **kwargs):
        calls.append(first)
        return real(first, *args, **kwargs)

    monkeypatch.setattr(owner, name, spy)
    return calls


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("name", "opener"),
    [("a.h5", (h5py, "File")), ("a.nc", (netCDF4, "Dataset")), ("a.zarr", (zarr, "open_node"))],
    ids=["hdf5", "netcdf", "zarr"],
)
def test_a_file_is_not_opened_for_each_tile(folder, small_tiles, monkeypatch, name, opener, axis):
    da.save(folder / name, da.distribute(A[:48]), key="a")
    with monkeypatch.context() as patch:
        opened = calls_of(patch, *opener)
        x = da.load(folder / name, key="a", placements=da.Shard(axis))
    assert 1 <= len(opened) <= (1 if line().rank else 4)  # Rank 0 describes it first.
    assert (x == A[:48]).all()
    da.save(folder / name, x[:1], key="a", append_axis=0)  # No rank has it open still.


def test_a_dataset_is_not_opened_for_each_tile(folder, small_tiles, monkeypatch):
    da.save(folder / "a.nc", da.distribute(A), key="a")
    lazy = dx.open_dataset(folder / "a.nc").a
    opened = calls_of(monkeypatch, stored, "briefly_open")
    assert (lazy.data == A).all() and len(opened) == 1


def test_each_chunk_of_a_zarr_save_is_flushed_by_one_rank(folder, small_tiles, monkeypatch):
    synced = calls_of(monkeypatch, zarr_output, "sync")
    da.save(folder / "a.zarr", da.distribute(A[:12] + 1))
    names = [path.partition(".draft/")[2] for path in synced]
    counts = Counter(chain(*line().collective.all_gather_objects(names)))
    store = folder / "a.zarr"
    chunks = [str(path.relative_to(store)) for path in store.glob("c/*/*")]
    assert len(chunks) >= 6
    assert [counts[chunk] for chunk in chunks] == [1] * len(chunks)


@pytest.mark.parametrize("name", ["a.npy", "a.zarr"])
def test_a_draft_of_another_host_is_swept_once_it_has_long_been_untouched(folder, name):
    old, live, deep = [folder / f".{name}.00000000-1-0000000{k}.draft" for k in range(3)]

    def leave_drafts():
        (deep / "c").mkdir(parents=True)
        for path in (old, live, deep / "c" / "0"):
            path.touch()
        for path in (old, deep, deep / "c"):
            os.utime(path, (time.time() - 4000,) * 2)

    da.on_root(leave_drafts)
    da.save(folder / name, da.ones(9))
    assert sorted(folder.glob("*.draft")) == [live, deep]
