"""`load` and `save`, which choose a format by the file's suffix."""

import io
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.operands import as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.comm.agreement import from_all, from_root, together
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.errors import UnsupportedError
from distarray.io import hdf5, netcdf, npy, npz, safetensors, zarr
from distarray.io.arguments import (
    agree,
    identity,
    is_ordinary,
    is_path,
    is_spread,
    name_of,
    on_host,
    without_objects,
)
from distarray.io.sources import Joined, Selected, Source, read_array
from distarray.io.streams import funnel, opened

_HDF5, _NETCDF = (".h5", ".hdf5", ".hdf", ".he5"), (".nc", ".nc4", ".netcdf")
_READERS: dict[str, Callable[[str, str | None], Source]] = {
    ".safetensors": safetensors.describe,
    ".json": safetensors.describe_indexed,
    ".zarr": zarr.describe,
    **dict.fromkeys(_HDF5, hdf5.describe),
    **dict.fromkeys(_NETCDF, netcdf.describe),
}
_WRITERS = {".safetensors": safetensors.write, ".zarr": zarr.write} | dict.fromkeys(
    _HDF5, hdf5.write
)
_DEFAULT_KEY = "data"


def _suffix(file: Any) -> str:
    return os.path.splitext(name_of(file).rstrip("/"))[1].lower() if is_path(file) else ""


def load(
    file: Any,
    mmap_mode: str | None = None,
    allow_pickle: bool = False,
    fix_imports: bool = True,
    encoding: str = "ASCII",
    *,
    max_header_size: int = npy.MAX_HEADER_BYTES,
    key: str | None = None,
    axis: int = 0,
    index: Any = None,
    mesh: DeviceMesh | None = None,
    placements: Any = None,
    device: str | None = None,
) -> Any:
    """The array in a .npy, .npz, safetensors, HDF5, Zarr or netCDF file.

    Collective; each rank reads its own part. `key` names one of several arrays, a list of files is
    joined along `axis`, and `index` picks a region of the result, which is all that is read.
    Without a key, a ``.npz`` file gives a mapping. Pickles are refused whatever `allow_pickle` is.
    """
    mesh = resolve_mesh(mesh, device)
    group, several = mesh._transport, isinstance(file, (list, tuple))
    files = list(file) if several else [file]

    def request() -> dict[str, Any]:
        _check_arguments(files, mmap_mode)
        paths = {f"paths (number {k})" if several else "paths": f for k, f in enumerate(files)}
        arguments = {"keys": key, "axes": axis, "indices": _comparable(index)}
        return {what: identity(each) for what, each in paths.items()} | arguments

    agree(group, "load", request)
    if not all(map(is_path, files)):
        with together(group):
            files = [_seekable(each) for each in files]
    archives = from_root(group, lambda: list(map(_is_archive, files)))
    with ExitStack() as stack:
        if archives == [True] and key is None and not several:
            with together(group):
                handle = stack.enter_context(open(file, "rb")) if is_path(file) else files[0]
                start, keys = handle.tell(), npz.keys(handle)

            def read(key: str) -> Any:
                handle.seek(start)
                return load(handle, key=key, index=index, mesh=mesh, placements=placements)

            return npz.Archive(keys, read, stack.pop_all())
        describe = partial(_describe, key=key, limit=max_header_size, stack=stack)
        if any(archives) or not all(map(is_path, files)):
            with together(group):
                sources = list(map(describe, files, archives))
            agree(group, "load", lambda: {"arrays": [(s.shape, s.dtype) for s in sources]})
        else:
            mine = files[group.rank :: group.size]
            shares = from_all(group, lambda: [describe(each, False) for each in mine])
            sources = [shares[k % group.size][k // group.size] for k in range(len(files))]
        for source in sources:
            if isinstance(source, npz.Member) and index is None:
                source.verify(group)
        source = Joined(sources, axis) if several else sources[0]
        return read_array(source if index is None else Selected(source, index), mesh, placements)


def _describe(file: Any, archive: bool, key: str | None, limit: int, stack: ExitStack) -> Source:
    if archive:
        return npz.member(file, key, stack)
    if not is_path(file):
        source = npy.InOpenFile(file, limit)
        stack.callback(file.seek, source.end)
        return source
    if _suffix(file) in _READERS:
        return _READERS[_suffix(file)](name_of(file), key)
    return npy.describe(name_of(file), key, limit)


def _comparable(index: Any) -> str:
    with np.printoptions(legacy="1.25"):
        return repr(index)


def _check_arguments(files: Sequence[Any], mmap_mode: Any) -> None:
    if not files:
        raise ValueError("load got an empty list of paths")
    for file in files:
        if not is_path(file) and not hasattr(file, "read"):
            raise TypeError(f"load takes a path, an open file or a list of them, not {file!r}")
    if mmap_mode in ("r+", "w+", "readwrite", "write"):
        raise UnsupportedError(
            f"with mmap_mode={mmap_mode!r} writes would have to reach the file, but a distributed "
            "array is a copy of it; load it, change it and save it"
        )
    if mmap_mode not in (None, "r", "c", "readonly", "copyonwrite"):
        raise ValueError(f"{mmap_mode!r} is no mmap_mode; mesh= and placements= are keywords")


def _seekable(file: Any) -> Any:
    if is_path(file):
        return file
    if not (hasattr(file, "readinto") and file.seekable()):
        file = io.BytesIO(file.read())
    if not file.read(1):
        raise EOFError(f"no data is left in {name_of(file)}")
    file.seek(file.tell() - 1)
    return file


def _is_archive(file: Any) -> bool:
    """NumPy tells its two formats apart by content, whatever they are called."""
    if is_path(file):
        if _suffix(file) in _READERS:
            return False
        if os.path.exists(file) and not (os.path.isfile(file) or os.path.isdir(file)):
            raise UnsupportedError(f"{name_of(file)} is a pipe or device, which ranks cannot share")
        with open(file, "rb") as handle:
            return _is_archive(handle)
    position = file.tell()
    start: bytes = file.read(len(npz.MAGIC))
    file.seek(position)
    return start == npz.MAGIC


@routine(np.save, always=True)
def save(file: Any, arr: Any, allow_pickle: bool = True, *, key: str | None = None) -> None:
    """Write `arr` to a .npy, safetensors, HDF5 or Zarr file, atomically.

    Collective; each rank writes its own part. Only a ``.npy`` or ``.npz`` file of replicated or
    plain arrays is written by each rank that calls, with no communication. With `key`, the file's
    other arrays stay; a dict of arrays replaces them all. Other suffixes get ``.npy`` added.
    """
    if is_path(arr) and not (is_path(file) or hasattr(file, "write")):
        raise TypeError("save takes the file first, and then the array")
    suffix = _suffix(file)
    if suffix in _WRITERS:
        _save_named(name_of(file), arr, key, suffix)
    elif suffix in _NETCDF:
        raise UnsupportedError(f"netCDF is only read; save {name_of(file)} as .h5 or .zarr")
    elif suffix == ".npz" and isinstance(arr, Mapping) and key is None:
        npz.write(file, arr)
    elif key is not None:
        raise ValueError(
            f"key= is for .safetensors, .h5 and .zarr, not {name_of(file)}; for .npz, use savez"
        )
    elif is_path(file) and not name_of(file).endswith(".npy"):
        _save_npy(name_of(file) + ".npy", arr)
    else:
        _save_npy(file, arr)


def _save_npy(file: Any, value: Any) -> None:
    if not is_spread([value]):
        array = without_objects(on_host(value))
        with opened(file) as handle:
            np.save(handle, array)
        return
    x = as_array(value, mesh_of(value))
    group = x._mesh._transport
    agree(group, "save", lambda: {"paths": identity(file), "arrays": (x.shape, x.dtype)})
    if from_root(group, lambda: is_ordinary(file)):
        npy.write(name_of(file), x)
    else:
        encoded = npy.Encoded(x)
        funnel(file, x._mesh, [(encoded.body, encoded.tiles)], encoded.stream)


def _save_named(path: str, value: Any, key: str | None, suffix: str) -> None:
    several = isinstance(value, Mapping)
    values = value if several else {key or ("" if suffix == ".zarr" else _DEFAULT_KEY): value}
    mesh = mesh_of(*values.values())

    def request() -> dict[str, Any]:
        if not all([isinstance(k, str) for k in values]) or (several and (key or "" in values)):
            raise ValueError(
                "name arrays by strings: one by key=, or several by the keys of a dict"
            )
        return {"paths": identity(path), "keys": list(values)}

    agree(mesh._transport, "save", request)
    named = {k: as_array(each, mesh) for k, each in values.items()}
    agree(mesh._transport, "save", lambda: {repr(k): (x.shape, x.dtype) for k, x in named.items()})
    _WRITERS[suffix](path, mesh, named, not several)
