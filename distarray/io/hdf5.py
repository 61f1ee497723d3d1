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
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io.appending import Plans, Stored
from distarray.io.drafts import replacing, replacing_together
from distarray.io.errors import FileFormatError, library, reading
from distarray.io.handles import held
from distarray.io.hdf5_updates import updating
from distarray.io.packing import conventional, inherited
from distarray.io.raw import write_raw
from distarray.io.sources import Region, Source, as_slices, choose
from distarray.io.transfer import Sink, copy_tiles, write_through_root

_SCALE_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST")
"""These point from a dataset to the scales of its axes and back, and cannot be copied."""


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    os.stat(path)
    with reading(path, "an HDF5 file"), library("h5py", "HDF5").File(path, "r") as file:
        yield file


def is_netcdf(path: str) -> bool:
    """Whether the netCDF library wrote this HDF5 file."""
    with _opened(path) as file:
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

    def read(self, region: Region, out: Any) -> None:
        index = as_slices(region)
        with reading(self.name, "an HDF5 file"), held(self, self._open) as dataset:
            out[...] = dataset[(*index[: self._ndim], ...)][(..., *index[self._ndim :])]

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with _opened(self.name) as file:
            yield file[self._key]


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
            with _opened(found) as file:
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
    with _opened(path) as file:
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


def write(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool) -> None:
    """Replace `path` atomically; with `keep`, all else in it stays. Collective.

    h5py admits one writer, so rank 0 only reserves contiguous space, which all ranks then fill.
    """
    for key, x in named.items():
        _check_dtype(key, x.dtype)
    with replacing_together(mesh._transport, path) as draft:
        offsets = from_root(mesh._transport, lambda: _reserve(path, draft, named, keep))
        for key, x in named.items():
            if x.nbytes:
                write_raw(x, draft, offsets[key], f"writing {key} to {path}")


def _check_dtype(key: str, dtype: DType) -> None:
    for name in dtype.names or ():
        _check_dtype(key, dtype[name].base)
    if not dtype.names and (dtype.kind not in "biufcS" or dtype.isbuiltin == 2):
        raise UnsupportedError(f"an HDF5 file cannot hold {key!r} of dtype {dtype}")


def _copy_of(path: str, draft: str, keep: bool) -> Any:
    keep = keep and os.path.exists(path)
    if keep:
        with _opened(path):
            shutil.copyfile(path, draft)
    return library("h5py", "HDF5").File(draft, "r+" if keep else "w")


def _reserve(path: str, draft: str, named: Mapping[str, DistArray], keep: bool) -> dict[str, int]:
    h5py, offsets = library("h5py", "HDF5"), {}
    with _copy_of(path, draft, keep) as file:
        for key, x in named.items():
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            dataset = _create(path, file, key, x.shape, x.dtype, dcpl=properties, fill_time="never")
            if x.nbytes and dataset.id.get_offset() is None:
                dataset[...] = np.zeros((), x.dtype)  # h5py ignores the properties of a scalar.
            offsets[key] = dataset.id.get_offset()
    return offsets


def _check_place(path: str, file: Any, key: str) -> None:
    if isinstance(file.get(key), library("h5py", "HDF5").Group):
        raise FileFormatError(f"{key!r} in {path} is a group, which an array won't replace")
    if (parent := file.get(posixpath.dirname(key) or "/")) is not None and parent.file != file:
        raise FileFormatError(f"{key!r} in {path} lies behind a link into another file")


def _create(path: str, file: Any, key: str, shape: Any, dtype: DType, **options: Any) -> Any:
    """A new dataset, with the attributes and the scales of the one that it replaces."""
    file.require_group(posixpath.dirname(key) or "/")
    _check_place(path, file, key)
    old, attributes, links = file.get(key), {}, []
    if old is not None:
        copied = {k: old.attrs[k] for k in old.attrs if k not in _SCALE_ATTRIBUTES}
        attributes = inherited(copied, old.dtype, dtype)
        if old.file == file:
            links = [(key, k, s.name) for k, axis in enumerate(old.dims) for s in axis.values()]
            users = old.attrs.get("REFERENCE_LIST", ())
            links += [(file[user].name, int(axis), key) for user, axis in users]
        for user, axis, scale in links:
            file[user].dims[axis].detach_scale(file[scale])
        links = links if old.shape == shape else []
    if key in file:
        del file[key]
    dataset = file.create_dataset(key, shape, dtype, **options)
    for name, value in attributes.items():
        if name == "CLASS" and value == b"DIMENSION_SCALE":
            dataset.make_scale(attributes.get("NAME", b"").decode())
        elif name != "NAME" or attributes.get("CLASS") != b"DIMENSION_SCALE":
            dataset.attrs[name] = value
    for user, axis, scale in links:
        file[user].dims[axis].attach_scale(file[scale])
    return dataset


def survey(path: str, keys: list[str]) -> dict[str, Stored]:
    """See `Appendable`."""
    if not os.path.exists(path):
        return {}
    found = {}
    with _opened(path) as file:
        for key in filter(file.__contains__, keys):
            _check_place(path, file, key)
            if (old := file[key]).is_virtual or old.file != file:
                raise FileFormatError(f"{key!r} in {path} has its data in other files")
            growing = tuple([axis for axis, n in enumerate(old.maxshape) if n is None])
            found[key] = Stored(old.shape, old.dtype, growing, conventional(old.attrs))
    return found


def make_growable(path: str, plans: Plans) -> None:
    """See `Appendable`."""
    with replacing(path) as draft, _copy_of(path, draft, keep=True) as file:
        for key, plan in plans.items():
            shape, dtype, old = plan.stored.shape, plan.stored.dtype, file.get(key)
            _check_dtype(key, dtype)
            free = (plan.axis, *plan.stored.growing)
            limits = [None if k in free or not n else n for k, n in enumerate(shape)]
            kept = ("compression", "compression_opts", "shuffle", "fletcher32")
            options = {} if old is None else {name: getattr(old, name) for name in kept}
            new = _create(
                path, file, key, shape, dtype, chunks=plan.chunk, maxshape=limits, **options
            )
            if old is not None:
                copy_tiles(old, new, plan.chunk)


def grow(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], plans: Plans) -> None:
    """See `Appendable`. A netCDF-4 file is extended in the same way."""

    @contextmanager
    def sinks() -> Iterator[dict[str, Sink]]:
        with updating(path, list(named)) as file:
            datasets = {key: file[key] for key in named}
            for key, x in named.items():
                datasets[key].resize(plans[key].grown(x))
            yield {
                k: Sink(partial(_put, d), d.chunks, plans[k].origin) for k, d in datasets.items()
            }

    write_through_root(mesh, named, sinks, path)


def _put(dataset: Any, index: Any, part: Any) -> None:
    dataset[index] = part.astype(dataset.dtype, copy=False)
