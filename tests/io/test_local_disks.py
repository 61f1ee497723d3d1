"""A path that is a different folder on each host. tests/jobs/test_hosts.py provides the hosts."""

import os
import shutil
import socket
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import distarray as da
import distarray.xarray as dx
from distarray import nn
from distarray.comm import shared_files
from distarray.io import transfer

pytestmark = pytest.mark.skipif("DISTARRAY_TEST_DISK" not in os.environ, reason="needs two hosts")

A = np.arange(6000.0).reshape(600, 10)
B = np.where(np.arange(600)[:, None] == 450, A + 1, A)
"""Only its middle differs, in rows that the second host reads."""


def _dataset(x):
    return xr.Dataset({"a": (("i", "j"), x)})


def _save_tensor(path, x):
    da.save(path, x, key="weight")


def _load_layer(path):
    layer = nn.Linear(10, 600, bias=False)
    layer.weight = da.zeros(A.shape)
    layer.load_state_dict(path)
    return layer.weight


def _save_indexed(path, x):
    _save_tensor(path.with_name("part.safetensors"), x)
    path.write_text('{"weight_map": {"weight": "part.safetensors"}}')


def _save_virtual(path, x):
    da.save(part := path.with_name("part.h5"), x)
    layout = h5py.VirtualLayout(x.shape, x.dtype)
    layout[:] = h5py.VirtualSource(part.name, "data", x.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("a", layout)


FORMATS = {
    "a.npy": (da.save, da.load),
    "a.npz": (lambda path, x: da.savez(path, a=x), lambda path: da.load(path, key="a")),
    "a.h5": (da.save, da.load),
    "a.nc": (da.save, da.load),
    "a.zarr": (da.save, da.load),
    "a.safetensors": (da.save, da.load),
    "a.txt": (da.savetxt, da.loadtxt),
    "a.txt.gz": (da.savetxt, da.genfromtxt),
    "checkpoint": (da.save_checkpoint, da.load_checkpoint),
    "steps.h5": (lambda path, x: da.save(path, x, append_axis=0), da.load),
    "steps.nc": (lambda path, x: da.save(path, x, append_axis=0), da.load),
    "steps.zarr": (lambda path, x: da.save(path, x, append_axis=0), da.load),
    "x.nc": (
        lambda path, x: dx.to_netcdf(_dataset(x), path),
        lambda p: dx.open_mfdataset(p).a.data,
    ),
    "x.zarr": (
        lambda path, x: dx.to_zarr(_dataset(x), path),
        lambda p: dx.open_mfdataset(p).a.data,
    ),
}
BY_RANK_0 = {"a.npz", "a.nc", "a.txt.gz", "steps.h5", "steps.nc", "x.nc"}
READERS = FORMATS | {
    "a.bin": (
        lambda path, x: np.asarray(x).tofile(path),
        lambda p: da.fromfile(p).reshape(A.shape),
    ),
    "objects.txt": (da.savetxt, lambda path: da.loadtxt(path, object).astype(float)),
    "layer.safetensors": (_save_tensor, _load_layer),
    "index.json": (_save_indexed, da.load),
    "layer.json": (_save_indexed, _load_layer),
    "virtual.h5": (_save_virtual, da.load),
}


def on(host, function, *arguments):
    """Have the first rank of `host` make the call, while the others wait."""
    collective = da.default_mesh().collective
    first = collective.all_gather_objects(socket.gethostname()).index(host)
    result = function(*arguments) if collective.rank == first else None
    collective.barrier()
    return result


@pytest.fixture
def disk(monkeypatch):
    """A folder that is missing on both hosts."""
    monkeypatch.setattr(shared_files, "_PIECE_BYTES", 5000)
    monkeypatch.setattr(transfer, "SHORT_RUN_BYTES", 1000)  # All ranks write if they can.
    return Path(os.environ["DISTARRAY_TEST_DISK"], da.on_root(lambda: os.urandom(8).hex()))


@pytest.fixture
def alone():
    """A mesh of this rank only."""
    from mpi4py import MPI

    return da.DeviceMesh(comm=MPI.COMM_SELF)


def stage(host, path, values, alone):
    def write():
        path.parent.mkdir(exist_ok=True)
        READERS[path.name][0](path, da.distribute(values, alone))

    on(host, write)


def copy_to_second_host(disk):
    shared = da.on_root(tempfile.mkdtemp)
    on("host1", shutil.copytree, disk, f"{shared}/copy")
    on("host2", shutil.copytree, f"{shared}/copy", disk)
    da.on_root(shutil.rmtree, shared)


@pytest.mark.parametrize("hosts", [["host1"], ["host2"], ["host1", "host2"]], ids="+".join)
@pytest.mark.parametrize("name", FORMATS)
def test_a_save_is_whole_or_raises_on_all_ranks(disk, alone, name, hosts):
    for host in hosts:
        on(host, disk.mkdir)
    save, x = FORMATS[name][0], da.distribute(A)
    if "host1" in hosts and name in BY_RANK_0:
        save(disk / name, x)
        with alone:
            found = None if x.mesh.rank else FORMATS[name][1](disk / name).to_numpy()
        assert x.mesh.rank or np.array_equal(found, A)
        return
    cause = "not to be seen on host2" if "host1" in hosts else "folder is missing on host1"
    with pytest.raises(FileNotFoundError, match=f"{cause}.*all hosts share.*/{name}'"):
        save(disk / name, x)
    x.mesh.collective.barrier()
    if name != "steps.zarr":  # That has no steps yet.
        assert not disk.exists() or not os.listdir(disk)


@pytest.mark.parametrize("name", [name for name in FORMATS if name not in BY_RANK_0])
def test_a_save_over_copies_leaves_them_as_they_were(disk, alone, name):
    stage("host1", disk / name, A, alone)
    copy_to_second_host(disk)
    saves = [FORMATS[name][0]]
    if name == "x.zarr":
        changes = [{"mode": "w"}, {"append_dim": "i"}, {"region": {"i": slice(0, 600)}}]
        saves = [lambda p, x, how=how: dx.to_zarr(_dataset(x), p, **how) for how in changes]
    for save in saves:
        with pytest.raises(FileNotFoundError, match="not to be seen on host2"):
            save(disk / name, da.distribute(B))
        da.default_mesh().collective.barrier()
        assert (FORMATS[name][1](disk / name) == A).all()


@pytest.mark.parametrize(("has", "lacks"), [("host1", "host2"), ("host2", "host1")])
@pytest.mark.parametrize("name", READERS)
def test_a_file_of_one_host_raises_on_all_ranks(disk, alone, name, has, lacks):
    stage(has, disk / name, A, alone)
    with pytest.raises(FileNotFoundError, match=f"missing on {lacks}, but not on all.*/{name}'"):
        READERS[name][1](disk / name)


@pytest.mark.parametrize("name", READERS)
def test_equal_copies_load_and_others_are_refused(disk, alone, name):
    stage("host1", disk / name, A, alone)
    copy_to_second_host(disk)
    assert (READERS[name][1](disk / name) == A).all()
    on("host2", shutil.rmtree, disk)
    stage("host2", disk / name, B, alone)
    with pytest.raises(OSError, match="on host2 differs from that on host1"):
        READERS[name][1](disk / name)


@pytest.mark.parametrize("name", ["x.nc", "x.zarr"])
def test_a_dataset_that_each_rank_has_opened_is_compared_as_it_is_read(disk, alone, name):
    stage("host1", disk / name, A, alone)
    stage("host2", disk / name, B, alone)
    with pytest.raises(OSError, match="on host2 differs from that on host1"):
        dx.open_dataset(disk / name).a[::2].mean().item()


def test_one_odd_copy_among_many_is_found(disk):
    paths = [disk / f"{k}.npy" for k in range(20)]
    on("host1", lambda: [disk.mkdir(), *[np.save(path, A) for path in paths]])
    copy_to_second_host(disk)
    on("host2", np.save, paths[13], B)
    with pytest.raises(OSError, match=r"on host2 differs.*13\.npy"):
        da.load(paths)


def test_a_shared_file_is_not_read_through(folder):
    da.save(folder / "a.npy", da.distribute(A))
    before = shared_files._piece_checksum.cache_info()
    assert (da.load(folder / "a.npy") == A).all()
    assert shared_files._piece_checksum.cache_info() == before
