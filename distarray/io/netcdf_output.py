"""Writing netCDF. The library admits one writer, so rank 0 is sent a tile at a time."""

import os
import posixpath
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io import hdf5
from distarray.io.appending import Plans, Stored
from distarray.io.dimensions import dimension_names, growing_name
from distarray.io.drafts import replacing, replacing_together, sync
from distarray.io.errors import FileFormatError
from distarray.io.netcdf import (
    check_whole,
    chunk_shape,
    is_classic,
    open_raw,
    opened,
    stored_dtype,
    variables,
)
from distarray.io.packing import conventional, inherited
from distarray.io.transfer import Sink, copy_tiles, write_through_root
from distarray.layout.boxes import Shape


@dataclass
class _Former:
    """What a variable hands on to the one that replaces it."""

    dimensions: tuple[str, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def write(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool) -> None:
    """Replace `path` atomically; with `keep`, all else in it stays. Collective."""
    keys = {key: key.strip("/") for key in named}

    @contextmanager
    def sinks() -> Iterator[dict[str, Sink]]:
        with _copy_without(path, draft, keys.values(), keep) as (file, old):
            made = {
                key: _create(
                    file, keys[key], x.shape, x.dtype, _former(old.get(keys[key]), x.dtype)
                )
                for key, x in named.items()
            }
            yield {key: Sink(partial(_put, v), chunk_shape(v)) for key, v in made.items()}

    with replacing_together(mesh._transport, path) as draft:
        write_through_root(mesh, named, sinks, path)


def _put(variable: Any, index: Any, part: Any) -> None:
    variable[index or ...] = part.astype(stored_dtype(variable), copy=False)


@contextmanager
def _copy_without(
    path: str, draft: str, keys: Collection[str], keep: bool, unlimited: Collection[str] = ()
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """`draft`, open, with all of `path` but the variables `keys`; and the original variables."""
    if not (keep and os.path.exists(path)):
        with open_raw(draft, "w") as file:
            yield file, {}
        return
    with opened(path):
        check_whole(path)
    with open_raw(path) as original:
        old = variables(original)
        if old.keys().isdisjoint(keys):
            shutil.copyfile(path, draft)
            with open_raw(draft, "r+") as file:
                yield file, old
            return
        # netCDF cannot delete a variable, so the others are copied one by one.
        with open_raw(draft, "w", format=original.data_model) as file:
            _copy_group(original, file, keys, unlimited)
            yield file, old


def _copy_group(old: Any, new: Any, keys: Collection[str], unlimited: Collection[str]) -> None:
    new.setncatts(old.__dict__)
    for name, dimension in old.dimensions.items():
        grows = dimension.isunlimited() or name in unlimited
        new.createDimension(name, None if grows else len(dimension))
    for name, variable in old.variables.items():
        if posixpath.join(old.path, name).lstrip("/") not in keys:
            former = _former(variable, stored_dtype(variable))
            former.attributes, former.options["chunksizes"] = (
                variable.__dict__,
                chunk_shape(variable),
            )
            copy = _define(new, name, _copied_type(variable, new), variable.dimensions, former)
            copy_tiles(variable, copy, chunk_shape(variable))
    for name, inner in old.groups.items():
        _copy_group(inner, new.createGroup(name), keys, unlimited)


def _copied_type(variable: Any, group: Any) -> Any:
    kind = variable.datatype
    if variable.dtype is str or isinstance(kind, np.dtype):
        return stored_dtype(variable) if variable.dtype is not str else str
    if known := (group.enumtypes | group.vltypes | group.cmptypes).get(kind.name):
        return known
    if type(kind).__name__ == "EnumType":
        return group.createEnumType(kind.dtype, kind.name, kind.enum_dict)
    create = group.createVLType if type(kind).__name__ == "VLType" else group.createCompoundType
    return create(kind.dtype, kind.name)


def _former(variable: Any, dtype: DType) -> _Former:
    if variable is None:
        return _Former()
    filters = variable.filters() or {}
    options = {name: filters[name] for name in ("shuffle", "fletcher32") if name in filters}
    for name in filter(filters.get, ("zlib", "zstd", "bzip2")):
        options |= {"compression": name, "complevel": filters["complevel"]}
    attributes = inherited(variable.__dict__, stored_dtype(variable), dtype)
    return _Former(variable.dimensions, attributes, options)


def _define(group: Any, name: str, kind: Any, dimensions: Any, former: _Former) -> Any:
    attributes = dict(former.attributes)
    fill = attributes.pop("_FillValue", None)
    variable = group.createVariable(name, kind, dimensions, fill_value=fill, **former.options)
    variable.setncatts(attributes)
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    return variable


def _visible_dimensions(group: Any) -> dict[str, Any]:
    return (_visible_dimensions(group.parent) if group.parent else {}) | dict(group.dimensions)


def _create(
    file: Any, key: str, shape: Shape, dtype: DType, former: _Former, growing: int | None = None
) -> Any:
    """A variable, on the dimensions of its predecessor as far as they fit."""
    folder, name = posixpath.split(key)
    group = file.createGroup(folder) if folder else file
    if name in group.groups:
        raise FileFormatError(f"{key!r} is a group, which an array won't replace")
    visible = _visible_dimensions(group)
    # An unlimited dimension is still empty if no other variable has it.
    taken = {k: len(each) for k, each in visible.items() if len(each) or k not in former.dimensions}
    names = dimension_names(shape, taken, former.dimensions)
    names = names if growing is None else growing_name(key, names, growing)
    for axis, dimension in enumerate(names):
        if dimension not in visible:
            group.createDimension(dimension, None if axis == growing else shape[axis])
    if dtype.kind == "b":
        former.attributes["dtype"] = "bool"  # As xarray marks them.
    return _define(group, name, _stored_type(file, key, dtype), names, former)


def _stored_type(file: Any, key: str, dtype: DType) -> Any:
    code = "i1" if dtype.kind == "b" else dtype.str[1:]
    modern = {"u1", "u2", "u4", "i8", "u8"} if file.data_model == "NETCDF4" else set()
    if dtype.kind == "U" and modern:
        return str
    if code not in {"i1", "i2", "i4", "f4", "f8", "S1", *modern}:
        raise UnsupportedError(
            f"a {file.data_model} file cannot hold {key!r} of dtype {dtype}; convert it with "
            "astype(), or save it as .zarr"
        )
    return code


def survey(path: str, keys: list[str]) -> dict[str, Stored]:
    """See `Appendable`. Only HDF5 tells how far each variable of a dimension has been written."""
    if not os.path.exists(path) or not is_classic(path):
        return hdf5.survey(path, keys)
    with opened(path) as file:
        growing = {k for k, each in file.dimensions.items() if each.isunlimited()}
        records = {k: v for k, v in file.variables.items() if growing & set(v.dimensions)}
        if set(records) != set(keys):
            raise UnsupportedError(
                f"{path} is a classic netCDF file, whose record variables {list(records)} can only "
                "grow together; append them all in one dict, or convert it with nccopy -k nc4"
            )
        return {
            k: Stored(v.shape, v.dtype, (0,), conventional(v.__dict__)) for k, v in records.items()
        }


def make_growable(path: str, plans: Plans) -> None:
    """See `Appendable`."""
    plans = {key.strip("/"): plan for key, plan in plans.items()}
    unlimited = set()
    if os.path.exists(path):
        if is_classic(path):
            raise UnsupportedError(
                f"{path} is a classic netCDF file, which grows along axis 0 only"
            )
        with opened(path) as file:
            for key in variables(file).keys() & plans.keys():
                axis = plans[key].axis
                unlimited.add(growing_name(key, file[key].dimensions, axis)[axis])
    with (
        replacing(path) as draft,
        _copy_without(path, draft, plans, True, unlimited) as (file, old),
    ):
        for key, plan in plans.items():
            shape, dtype = plan.stored.shape, plan.stored.dtype
            if dtype.kind == "U":
                raise UnsupportedError(f"strings cannot be appended to {key!r} in a netCDF file")
            former = _former(old.get(key), dtype)
            former.options["chunksizes"] = plan.chunk
            new = _create(file, key, shape, dtype, former, plan.axis)
            if key in old:
                copy_tiles(old[key], new, plan.chunk)


def grow(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], plans: Plans) -> None:
    """See `Appendable`. A classic file counts its new records only when it is closed."""

    @contextmanager
    def sinks() -> Iterator[dict[str, Sink]]:
        with open_raw(path, "r+") as file:
            yield {k: Sink(partial(_put, file[k]), None, plans[k].origin) for k in named}
        sync(path)

    if from_root(mesh._transport, lambda: is_classic(path)):
        write_through_root(mesh, named, sinks, path)
    else:
        hdf5.grow(path, mesh, named, plans)
