"""Writing HDF5, through h5py."""

import os
import posixpath
import shutil
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io import hdf5_filling
from distarray.io.appending import Growth, Plans, Stored
from distarray.io.drafts import is_shared, replacing, replacing_together
from distarray.io.errors import FileFormatError, library
from distarray.io.fidelity import check_stored_dtype
from distarray.io.hdf5 import opened
from distarray.io.hdf5_updates import dataset_of
from distarray.io.packing import conventional, inherited
from distarray.io.raw import copy_file, write_raw
from distarray.io.transfer import copy_tiles, is_worth_sharing

_SCALE_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST")
"""These point from a dataset to the scales of its axes and back, and cannot be copied."""
_LOSSY_FILTERS = {5, 6, 32013, 32017, 32022, 32023, 32024, 32028, 37373}
"""By their registered numbers: n-bit, scale-offset, ZFP, SZ, SPERR and the roundings of bits."""


def write(
    path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool, decoded: bool | None
) -> None:
    """Replace `path` atomically; with `keep`, all else in it stays. Collective.

    h5py admits one writer, so rank 0 only reserves contiguous space, which all ranks then fill.
    """
    group = mesh._transport
    for key, x in named.items():
        _check_dtype(key, x.dtype)

    def lock_and_look() -> list[tuple[int, int]] | None:
        if not (keep and os.path.exists(path)):
            return None
        with opened(path) as file:
            lock.enter_context(library("h5py", "HDF5").File(path))  # No one appends meanwhile.
            return [stretch for key in named for stretch in _freed_by_replacing(file, key)]

    with replacing_together(group, path) as draft:
        with ExitStack() as lock:
            if (freed := from_root(group, lock_and_look)) is not None:
                copy_file(group, path, draft, freed)
        offsets = from_root(group, lambda: _reserve(path, draft, named, decoded))
        for key, x in named.items():
            if x.nbytes:
                write_raw(x, draft, offsets[key], f"writing {key} to {path}")


def _check_dtype(key: str, dtype: DType) -> None:
    for name in dtype.names or ():
        _check_dtype(key, dtype[name].base)
    if not dtype.names and (dtype.kind not in "biufcS" or dtype.isbuiltin == 2):
        raise UnsupportedError(f"an HDF5 file cannot hold {key!r} of dtype {dtype}")


def _freed_by_replacing(file: Any, key: str) -> list[tuple[int, int]]:
    """Where the values of `key` lie, unless another name leads to them too."""
    h5py = library("h5py", "HDF5")
    if (
        not isinstance(old := file.get(key), h5py.Dataset)
        or old.file != file
        or old.dtype.hasobject
    ):
        return []
    if (
        not isinstance(file.get(key, getlink=True), h5py.HardLink)
        or h5py.h5o.get_info(old.id).rc > 1
    ):
        return []
    if not old.chunks:
        start = old.id.get_offset() if old.id.get_storage_size() and not old.external else None
        return [] if start is None else [(start, start + old.id.get_storage_size())]
    chunks: list[Any] = []
    # Versions of HDF5 differ in whether a chunk's offset counts the user's block.
    if not file.userblock_size and hasattr(old.id, "chunk_iter"):
        old.id.chunk_iter(chunks.append)
    return [(chunk.byte_offset, chunk.byte_offset + chunk.size) for chunk in chunks]


def _open_draft(draft: str) -> Any:
    return library("h5py", "HDF5").File(draft, "r+" if os.path.getsize(draft) else "w")


def _reserve(
    path: str, draft: str, named: Mapping[str, DistArray], decoded: bool | None
) -> dict[str, int]:
    h5py, offsets = library("h5py", "HDF5"), {}
    with _open_draft(draft) as file:
        for key, x in named.items():
            properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            options = {"dcpl": properties, "fill_time": "never"}
            dataset = _create(path, file, key, x.shape, x.dtype, decoded, **options)
            if x.nbytes and dataset.id.get_offset() is None:
                dataset[...] = np.zeros((), x.dtype)  # h5py ignores the properties of a scalar.
            offsets[key] = dataset.id.get_offset()
    return offsets


def _check_place(path: str, file: Any, key: str) -> None:
    if isinstance(file.get(key), library("h5py", "HDF5").Group):
        raise FileFormatError(f"{key!r} in {path} is a group, which an array won't replace")
    if (parent := file.get(posixpath.dirname(key) or "/")) is not None and parent.file != file:
        raise FileFormatError(f"{key!r} in {path} lies behind a link into another file")


def _create(
    path: str, file: Any, key: str, shape: Any, dtype: DType, decoded: bool | None, **options: Any
) -> Any:
    """A new dataset, with the attributes and the scales of the one that it replaces."""
    file.require_group(posixpath.dirname(key) or "/")
    _check_place(path, file, key)
    old, attributes, links = file.get(key), {}, []
    if old is not None:
        copied = {k: old.attrs[k] for k in old.attrs if k not in _SCALE_ATTRIBUTES}
        attributes = inherited(copied, old.dtype, dtype, decoded)
        if old.file == file:
            links = [(key, k, s.name) for k, axis in enumerate(old.dims) for s in axis.values()]
            users = old.attrs.get("REFERENCE_LIST", ())
            links += [(file[user].name, int(axis), key) for user, axis in users]
        for user, axis, scale in links:
            file[user].dims[axis].detach_scale(file[scale])
        links = links if old.shape == shape else []
    del old  # HDF5 uses its room again only once it is closed.
    if key in file:
        del file[key]
    dataset = file.create_dataset(key, shape, dtype, **options)
    check_stored_dtype(key, dtype, dataset.dtype)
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
    found, seen = {}, dict[Any, str]()
    with opened(path) as file:
        for key in keys:
            if (old := dataset_of(file, key)) is None:
                continue
            _check_place(path, file, key)
            if old.is_virtual or old.external or old.file != file:
                raise FileFormatError(f"{key!r} in {path} has its data in other files")
            if seen.setdefault(old.id, key) != key:
                raise FileFormatError(f"{seen[old.id]!r} and {key!r} name the same array in {path}")
            growing = tuple([axis for axis, n in enumerate(old.maxshape) if n is None])
            attributes = conventional(old.attrs)
            found[key] = Stored(old.shape, old.dtype, growing, attributes, lossy=_lossy_filter(old))
    return found


def _lossy_filter(dataset: Any) -> str | None:
    properties = dataset.id.get_create_plist()
    filters = map(properties.get_filter, range(properties.get_nfilters()))
    return next(
        (f"{name.decode()!r}" for code, *_, name in filters if code in _LOSSY_FILTERS), None
    )


def make_growable(path: str, plans: Plans) -> None:
    """See `Appendable`."""
    with replacing(path) as draft:
        if os.path.exists(path):
            shutil.copyfile(path, draft)
        with _open_draft(draft) as file:
            for key, plan in plans.items():
                _remake_in_chunks(path, file, key, plan)


def _remake_in_chunks(path: str, file: Any, key: str, plan: Growth) -> None:
    shape, dtype, old = plan.stored.shape, plan.stored.dtype, dataset_of(file, key)
    _check_dtype(key, dtype)
    free = (plan.axis, *plan.stored.growing)
    kept = ("compression", "compression_opts", "shuffle", "fletcher32")
    options = {} if old is None else {name: getattr(old, name) for name in kept}
    options["maxshape"] = [None if k in free or not n else n for k, n in enumerate(shape)]
    new = _create(path, file, key, shape, dtype, False, chunks=plan.chunk, **options)
    if old is not None:
        copy_tiles(old, new, plan.chunk)


def grow(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], plans: Plans) -> None:
    """See `Appendable`. A netCDF-4 file is extended in the same way."""
    parts = {key: hdf5_filling.Part(x, plans[key].origin) for key, x in named.items()}
    shared = any(map(is_worth_sharing, named.values())) and is_shared(mesh._transport, path)
    hdf5_filling.fill(mesh, path, path, parts, shared)
