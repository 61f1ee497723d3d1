"""HDF5, through h5py."""

import os
import posixpath
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io.drafts import replacing_together
from distarray.io.errors import FileFormatError, library, reading
from distarray.io.raw import write_raw
from distarray.io.sources import Region, Source, as_slices, choose


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    os.stat(path)
    with reading(path, "an HDF5 file"), library("h5py", "HDF5").File(path, "r") as file:
        yield file


class Dataset(Source):
    """A dataset, with any chunks and filters."""

    def __init__(self, path: str, dataset: Any, key: str) -> None:
        if dataset.shape is None or dataset.dtype.hasobject or dataset.dtype.shape:
            raise FileFormatError(f"{key!r} in {path} is no array of scalars of a fixed size")
        self.name, self._key = path, key
        self.shape, self.dtype, self.chunk = dataset.shape, dataset.dtype, dataset.chunks

    def read(self, region: Region, out: Any) -> None:
        with _opened(self.name) as file:
            out[...] = file[self._key][as_slices(region)]


def describe(path: str, key: str | None) -> Source:
    """The dataset `key` of a file."""
    kind = library("h5py", "HDF5").Dataset
    with _opened(path) as file:
        if key is not None and isinstance(file.get(key), kind):
            return Dataset(path, file[key], key)
        names: list[str] = []
        file.visit(names.append)
        found = {k: partial(Dataset, path, file[k], k) for k in names if isinstance(file[k], kind)}
        return choose(path, found, key)


def write(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool) -> None:
    """Replace `path` atomically; with `keep`, all else in it stays. Collective.

    h5py admits one writer, so rank 0 only reserves contiguous space, which all ranks then fill.
    """
    for key, x in named.items():
        if not _is_storable(x.dtype):
            raise UnsupportedError(f"an HDF5 file cannot hold {key!r} of dtype {x.dtype}")
    with replacing_together(mesh._transport, path) as draft:
        offsets = from_root(mesh._transport, lambda: _reserve(path, draft, named, keep))
        for key, x in named.items():
            if x.nbytes:
                write_raw(x, draft, offsets[key], f"writing {key} to {path}")


def _is_storable(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return all([_is_storable(dtype[name].base) for name in dtype.names])
    return dtype.kind in "biufcS" and dtype.isbuiltin != 2


def _reserve(path: str, draft: str, named: Mapping[str, DistArray], keep: bool) -> dict[str, int]:
    h5py, offsets = library("h5py", "HDF5"), {}
    keep = keep and os.path.exists(path)
    if keep:
        with _opened(path):
            shutil.copyfile(path, draft)
    with h5py.File(draft, "r+" if keep else "w") as file:
        for key, x in named.items():
            if isinstance(file.get(key), h5py.Group):
                raise FileFormatError(f"{key!r} in {path} is a group, which an array won't replace")
            if file.require_group(posixpath.dirname(key) or "/").file != file:
                raise FileFormatError(f"{key!r} in {path} lies behind a link into another file")
            if key in file:
                del file[key]
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = file.create_dataset(key, x.shape, x.dtype, dcpl=properties, fill_time="never")
            if x.nbytes and dataset.id.get_offset() is None:
                dataset[...] = np.zeros((), x.dtype)  # h5py ignores the properties of a scalar.
            offsets[key] = dataset.id.get_offset()
    return offsets
