"""Zarr stores in directories, through zarr."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from distarray.arrays.array import DistArray
from distarray.comm.agreement import from_root, together
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io.drafts import replacing_together, sync
from distarray.io.errors import FileFormatError, library, reading
from distarray.io.sources import Region, Source, as_slices, choose
from distarray.io.transfer import chunk_tiles, dealt, long_tiles, tile_elements, write_rounds
from distarray.layout.boxes import Box, Shape, extents, slices, whole


def _open(path: str, mode: str = "r") -> Any:
    os.stat(path)
    zarr = library("zarr", "Zarr")
    with reading(path, "a Zarr store"):
        # An absolute path is never taken for a URL.
        return zarr.open(store=os.path.abspath(path), mode=mode)


def is_store(path: str) -> bool:
    """Whether the directory `path` is an array or a group."""
    return any([os.path.exists(f"{path}/{name}") for name in ("zarr.json", ".zarray", ".zgroup")])


class Array(Source):
    """An array, with any chunks, shards and codecs."""

    def __init__(self, path: str) -> None:
        array = _open(path)
        if array.dtype.hasobject:
            raise FileFormatError(f"{path} is no array of scalars of a fixed size")
        self.name, self.shape, self.dtype = path, array.shape, array.dtype
        self.chunk = tuple([max(n, 1) for n in array.chunks])

    def read(self, region: Region, out: Any) -> None:
        with reading(self.name, "a Zarr array"):
            out[...] = _open(self.name)[as_slices(region)]


def describe(path: str, key: str | None) -> Source:
    """The array at `path`, or the array `key` of the group there."""
    node, kind = _open(path), library("zarr", "Zarr").Array
    if isinstance(node, kind):
        if key is not None:
            raise ValueError(f"{path} is a single Zarr array, and takes no key=")
        return Array(path)
    with reading(path, "a Zarr store"):
        if key is not None and isinstance(node.get(key), kind):
            return Array(os.path.join(path, key.strip("/")))
        inside = [os.path.relpath(folder, path) for folder in _arrays_under(path)]
    return choose(path, {k: partial(Array, os.path.join(path, k)) for k in inside}, key)


def _arrays_under(path: str) -> list[str]:
    if isinstance(_open(path), library("zarr", "Zarr").Array):
        return [path]
    inner = [os.path.join(path, name) for name in sorted(os.listdir(path))]
    visible = [each for each in inner if is_store(each) and not each.endswith(".draft")]
    return [array for each in visible for array in _arrays_under(each)]


def write(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool) -> None:
    """Replace the store, or with `keep` only the named arrays of its group. Collective.

    The key "" makes the store a single array.
    """
    group = mesh._transport
    for key, x in named.items():
        if x.dtype.isbuiltin == 2:
            raise UnsupportedError(f"a Zarr store cannot hold dtype {x.dtype}")
        if key and {"", ".", ".."} & set(key.strip("/").split("/")):
            raise ValueError(f"key={key!r} names no place inside {path}")
    version = from_root(group, lambda: _prepare(path, list(named), keep))
    if version is not None:
        for key, x in named.items():
            target = os.path.join(path, key.strip("/"))
            with replacing_together(group, target, directory=True) as draft:
                _write_array(draft, "", x, version, target)
        return
    with replacing_together(group, path, directory=True) as draft:
        if "" not in named:
            from_root(group, lambda: _create_group(draft))
        for key, x in named.items():
            _write_array(draft, key.strip("/"), x, 3, path)


def _create_group(path: str) -> None:
    library("zarr", "Zarr").create_group(path)


def _prepare(path: str, keys: list[str], keep: bool) -> int | None:
    """The format version of the group that gets the arrays, or None if the store is replaced."""
    if not os.path.isdir(path) or not os.listdir(path):
        return None
    if not is_store(path):
        raise FileExistsError(f"{path} is a directory that is no Zarr store; it won't be replaced")
    zarr, root = library("zarr", "Zarr"), _open(path, "r+")
    if keys == [""] and isinstance(root, zarr.Group):
        raise FileFormatError(f"{path} is a Zarr group: name the array to write with key=")
    if not keep or keys == [""]:
        return None
    if isinstance(root, zarr.Array):
        raise FileFormatError(f"{path} is a single Zarr array, which cannot hold {keys[0]!r}")
    if root.metadata.consolidated_metadata is not None:
        raise UnsupportedError(
            f"{path} has consolidated metadata, which would hide a new array; save to a new store"
        )
    for key in keys:
        if isinstance(root.get(key), zarr.Group):
            raise FileFormatError(f"{key!r} in {path} is a group, which an array won't replace")
        if parent := os.path.dirname(key.strip("/")):
            root.require_group(parent)
    return int(root.metadata.zarr_format)


def _chunk_shape(x: DistArray) -> Shape:
    first = next(iter(long_tiles(x.shape, tile_elements(x), x._mesh.size)), None)
    return (1,) * x.ndim if first is None else extents(first)


def _write_array(store: str, key: str, x: DistArray, version: int, name: str) -> None:
    zarr, mesh, chunk = library("zarr", "Zarr"), x._mesh, _chunk_shape(x)
    folder = os.path.join(store, key)

    def create() -> None:
        options = {"shape": x.shape, "dtype": x.dtype, "chunks": chunk, "zarr_format": version}
        zarr.create_array(store, name=key or None, **options)

    def write_chunk(box: Box, part: Any) -> None:
        _open(folder, "r+")[slices(box)] = part

    from_root(mesh._transport, create)
    # Zarr has no locks: of two ranks that write parts of one chunk, one would lose its data.
    chunks = chunk_tiles(whole(x.shape), chunk, 1) if x.size else ()
    write_rounds(x, dealt(chunks, mesh.size), write_chunk, f"writing {name}")
    with together(mesh._transport):
        paths = [
            f"{at}/{name}" for at, folders, files in os.walk(folder) for name in folders + files
        ]
        for path in paths:
            sync(path)
