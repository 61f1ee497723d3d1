"""Write the values of netCDF variables. All ranks write those that are stored as plain bytes."""

import importlib.util
import posixpath
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.io import classic, hdf5_filling, transfer
from distarray.io.drafts import is_seen_by_all
from distarray.io.netcdf import chunk_shape, stored_dtype
from distarray.io.raw import write_raw
from distarray.io.transfer import Encode, Sink, write_chunks

Defined = Mapping[str, tuple[Any, Encode]]
"""For each array, its variable, and what turns a tile into stored numbers on any rank."""


@contextmanager
def without_prefill(group: Any, dimensions: Any) -> Iterator[None]:
    """A variable that is defined in here, and cannot grow, is not first filled by the library."""
    file, visible = group, dict(group.dimensions)
    while file.parent:
        file = file.parent
        visible = dict(file.dimensions) | visible
    if any([visible[name].isunlimited() for name in dimensions]):
        yield
        return
    file.set_fill_off()
    try:
        yield
    finally:
        file.set_fill_on()


def fill(
    mesh: DeviceMesh,
    draft: str,
    path: str,
    arrays: Mapping[str, DistArray],
    defining: Callable[[], AbstractContextManager[Defined]],
) -> None:
    """Write `arrays` to the variables that rank 0 is `defining` in `draft`. Collective."""
    group = mesh._transport
    shared, sinks = is_seen_by_all(group, draft), dict[str, Sink]()

    def begin() -> tuple[dict[str, Any], dict[str, tuple[str, Encode]]]:
        """The chunks of what goes through rank 0, and the places of what all ranks write."""
        direct = {}
        for key, (variable, encode) in stack.enter_context(defining()).items():
            if shared and _is_plain(variable, arrays[key]):
                _allocate(variable, arrays[key])
                direct[key] = posixpath.join(variable.group().path, variable.name)[1:], encode
            else:
                sinks[key] = Sink(partial(_put, variable, encode), chunk_shape(variable))
        return {key: sink.chunk for key, sink in sinks.items()}, direct

    with ExitStack() as stack:
        chunks, direct = from_root(group, begin)
        for key, chunk in chunks.items():
            sink = sinks.get(key, Sink(lambda index, part: None, chunk))
            write_chunks(arrays[key], sink, f"writing {key} to {path}", 1)
        from_root(group, stack.close)
    is_classic = from_root(group, lambda: classic.is_classic(draft))
    parts = {
        name: hdf5_filling.Part(arrays[key], (0,) * arrays[key].ndim, encode)
        for key, (name, encode) in direct.items()
    }
    if parts and is_classic:
        fill_classic(draft, path, from_root(group, lambda: classic.read_header(draft)), parts)
    elif parts:
        hdf5_filling.fill(mesh, draft, path, parts, shared)


def _put(variable: Any, encode: Encode, index: Any, tile: Any) -> None:
    variable[index or ...] = encode(tile).astype(stored_dtype(variable), copy=False)


def _is_plain(variable: Any, x: DistArray) -> bool:
    """Whether the file holds the numbers as they are, at a place that can be found."""
    if not (isinstance(variable.datatype, np.dtype) and variable.dtype.kind in "iuf"):
        return False
    if not transfer.is_worth_sharing(x) or "least_significant_digit" in variable.ncattrs():
        return False
    lengths = zip(variable.get_dims(), x.shape)
    if not all([dimension.isunlimited() or len(dimension) == n for dimension, n in lengths]):
        return False
    if variable.group().disk_format != "HDF5":
        return True
    altered = any(variable.filters().values()) or variable.quantization()
    return not altered and importlib.util.find_spec("h5py") is not None


def _allocate(variable: Any, x: DistArray) -> None:
    """The library makes room for a variable, and counts its records, when its end is written."""
    if not chunk_shape(variable):
        variable.set_auto_maskandscale(False)
        variable[tuple([n - 1 for n in x.shape])] = 0


def fill_classic(
    file: str,
    path: str,
    header: classic.Header,
    parts: Mapping[str, hdf5_filling.Part],
    shared: bool = True,
) -> None:
    """Write `parts` to a classic `file`, even beyond its last record. Collective."""
    for name, part in parts.items():
        place, label = header.places[name], f"writing {name} to {path}"
        stride = header.record_bytes if place.grows else None
        offset = place.offset + part.origin[0] * (stride or 0)
        options: Any = {"encode": part.encode, "stride": stride, "alone": not shared}
        write_raw(part.x, file, offset, label, place.dtype, **options)
