"""Reading Zarr stores in directories, through zarr."""

import base64
import os
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np

from distarray.io.errors import library, reading
from distarray.io.handles import held
from distarray.io.packing import conventional
from distarray.io.sources import Region, Source, as_slices, choose

DIMENSIONS = "_ARRAY_DIMENSIONS"
"""The attribute in which xarray names the axes of a version 2 array."""


def store_at(path: str, mode: str = "r+") -> Any:
    """What zarr is given in place of `path`."""
    library("zarr", "Zarr")
    from distarray.io.zarr_store import Store

    return Store(os.path.abspath(path), read_only=mode == "r")


def open_node(path: str, mode: str = "r") -> Any:
    """The array or group at `path`, by its own metadata rather than a consolidated copy."""
    os.stat(path)
    zarr = library("zarr", "Zarr")
    with reading(path, "a Zarr store"):
        store = store_at(path, mode)
        node = zarr.open(store=store, mode=mode)
        if isinstance(node, zarr.Group) and node.metadata.consolidated_metadata is not None:
            return zarr.open_group(store, mode=mode, use_consolidated=False)
        return node


def is_store(path: str) -> bool:
    """Whether the directory `path` is an array or a group."""
    return any([os.path.exists(f"{path}/{name}") for name in ("zarr.json", ".zarray", ".zgroup")])


def attributes_of(array: Any) -> dict[str, Any]:
    """The attributes of `array`, with ``_FillValue`` as a number wherever xarray has put it."""
    attributes = dict(array.attrs)
    if array.metadata.zarr_format == 2:
        if attributes.pop(DIMENSIONS, None) is not None and array.fill_value is not None:
            attributes.setdefault("_FillValue", array.fill_value)
    elif array.dtype.kind == "f" and str(attributes.get("_FillValue")).endswith("="):
        packed = base64.standard_b64decode(attributes["_FillValue"])
        attributes["_FillValue"] = np.frombuffer(packed, "<f8")[0]
    return attributes


class Array(Source):
    """An array, with any chunks, shards and codecs."""

    def __init__(self, path: str) -> None:
        array = open_node(path)
        self.name, self.shape, self.dtype = path, array.shape, array.dtype
        self.chunk = tuple([max(n, 1) for n in array.chunks])
        self.attributes, self.files = conventional(attributes_of(array)), (path,)

    def read(self, region: Region, out: Any) -> None:
        with (
            reading(self.name, "a Zarr array"),
            held(self, lambda: nullcontext(open_node(self.name))) as array,
        ):
            out[...] = array[as_slices(region)]


def describe(path: str, key: str | None) -> Source:
    """The array at `path`, or the array `key` of the group there."""
    node, kind = open_node(path), library("zarr", "Zarr").Array
    if isinstance(node, kind):
        if key is not None:
            raise ValueError(f"{path} is a single Zarr array, and takes no key=")
        return Array(path)
    with reading(path, "a Zarr store"):
        if key is not None and isinstance(node.get(key), kind):
            return Array(os.path.join(path, key.strip("/")))
        inside = [os.path.relpath(folder, path) for folder in arrays_under(path)]
    return choose(path, {k: partial(Array, os.path.join(path, k)) for k in inside}, key)


def arrays_under(path: str) -> list[str]:
    """The directories of all arrays in the store at `path`."""
    if isinstance(open_node(path), library("zarr", "Zarr").Array):
        return [path]
    inner = [os.path.join(path, name) for name in sorted(os.listdir(path))]
    visible = [each for each in inner if is_store(each) and not each.endswith(".draft")]
    return [array for each in visible for array in arrays_under(each)]
