"""HDF5, through h5py."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from distarray.io.errors import FileFormatError, library, reading
from distarray.io.handles import held
from distarray.io.packing import conventional
from distarray.io.sources import Region, Source, as_slices, choose


@contextmanager
def opened(path: str) -> Iterator[Any]:
    os.stat(path)
    with reading(path, "an HDF5 file"), library("h5py", "HDF5").File(path, "r") as file:
        yield file


def is_netcdf(path: str) -> bool:
    """Whether the netCDF library wrote this HDF5 file."""
    with opened(path) as file:
        marks = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid")
        nodes = [file, *[node for name in file if (node := file.get(name)) is not None]]
        return any([mark in node.attrs for node in nodes for mark in marks])


class Dataset(Source):
    """A dataset, with any chunks and filters. Elements that are arrays add their axes."""

    def __init__(self, path: str, dataset: Any, key: str) -> None:
        if dataset.shape is None:
            raise FileFormatError(f"{key!r} in {path} has no shape and no data")
        self.files = (path, dataset.file.filename, *_virtual_sources(path, dataset, key))
        self.name, self._key, self._ndim = path, key, dataset.ndim
        self.shape, self.dtype = dataset.shape + dataset.dtype.shape, dataset.dtype.base
        self.chunk = dataset.chunks and dataset.chunks + dataset.dtype.shape
        self.attributes = conventional(dataset.attrs)
        if self.files == (path, path) and not _has_other_names(dataset.file, key):
            self.key = posixpath.normpath(key)
        _check_external(path, dataset, key)

    def read(self, region: Region, out: Any) -> None:
        index = as_slices(region)
        with reading(self.name, "an HDF5 file"), held(self, self._open) as dataset:
            out[...] = dataset[(*index[: self._ndim], ...)][(..., *index[self._ndim :])]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with opened(self.name) as file:
            yield file[self._key]


def _has_other_names(file: Any, key: str) -> bool:
    """Whether a symbolic link leads to `key`, or to a group above it."""
    parts, hard = [part for part in key.split("/") if part], library("h5py", "HDF5").HardLink
    places = ["/".join(parts[: k + 1]) for k in range(len(parts))]
    return not all([isinstance(file.get(place, getlink=True), hard) for place in places])


def _check_external(path: str, dataset: Any, key: str) -> None:
    """The data may lie in plain files, past whose ends HDF5 reads zeros."""
    left, prefix = dataset.nbytes, os.environ.get("HDF5_EXTFILE_PREFIX", "")
    for name, offset, size in dataset.external or ():
        file = os.path.join(prefix.replace("${ORIGIN}", os.path.dirname(path) or "."), name)
        if left > 0 and os.path.getsize(file) < offset + min(size, left):
            raise FileFormatError(
                f"{file}, which holds the data of {key!r} in {path}, is truncated"
            )
        left -= size


def _virtual_sources(path: str, dataset: Any, key: str) -> Iterator[str]:
    """The files behind a virtual dataset. HDF5 would read the fill value for a missing one."""
    if not dataset.is_virtual:
        return
    home, properties = os.path.dirname(dataset.file.filename), dataset.id.get_create_plist()
    prefixes = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", home or ".").split(":")
    for name, inner in {
        (properties.get_virtual_filename(k), properties.get_virtual_dsetname(k)): None
        for k in range(properties.get_virtual_count())
    }:
        if "%b" in name + inner:  # A pattern, which stands for as many as there are.
            continue
        relative = os.path.basename(name) if os.path.isabs(name) else name
        places = [os.path.join(folder, relative) for folder in (*filter(None, prefixes), home, "")]
        places = [dataset.file.filename] if name == "." else [name] * os.path.isabs(name) + places
        if found := next(filter(os.path.isfile, places), None):
            with opened(found) as file:
                is_there = inner in file
            if is_there:
                yield found
                continue
        raise FileFormatError(
            f"{key!r} in {path} is a virtual dataset whose source is missing: {inner!r} in {name}"
        )


def describe(path: str, key: str | None) -> Source:
    """The dataset `key` of a file."""
    h5py = library("h5py", "HDF5")
    with opened(path) as file:
        if key is not None and isinstance(file.get(key), h5py.Dataset):
            return Dataset(path, file[key], key)
        if key and key in file and file.get(key) is None:
            link = file.get(key, getlink=True)
            place = f"{link.path!r} in {getattr(link, 'filename', path)}"
            raise FileFormatError(f"{key!r} in {path} is a link to {place}, which is missing")
        names: list[str] = []
        file.visit(names.append)
        datasets = {k: file[k] for k in names if isinstance(file[k], h5py.Dataset)}
        return choose(path, {k: partial(Dataset, path, d, k) for k, d in datasets.items()}, key)
