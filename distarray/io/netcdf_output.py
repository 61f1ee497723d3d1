"""Writing netCDF: rank 0 defines the variables, and `netcdf_filling` writes their values."""

import os
import posixpath
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io import hdf5_output, netcdf_filling
from distarray.io.appending import Plans, Stored
from distarray.io.classic import check_whole, count_records, is_classic, read_header
from distarray.io.dimensions import dimension_names, growing_name
from distarray.io.drafts import blaming, is_shared, replacing, replacing_together
from distarray.io.errors import FileFormatError
from distarray.io.hdf5_filling import Part
from distarray.io.netcdf import chunk_shape, default_fill, open_raw, opened, stored_dtype, variables
from distarray.io.packing import conventional, inherited
from distarray.io.raw import copy_file, lengthen
from distarray.io.transfer import copy_tiles
from distarray.layout.boxes import Shape


@dataclass
class _Former:
    """What a variable hands on to the one that replaces it."""

    dimensions: tuple[str, ...] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)


def write(
    path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], keep: bool, decoded: bool | None
) -> None:
    """Replace `path` atomically; with `keep`, all else in it stays. Collective."""
    group = mesh._transport

    def only_adds() -> bool:
        if not (keep and os.path.exists(path)):
            return False
        check_whole(path)
        with opened(path) as file:
            return variables(file).keys().isdisjoint(named)

    @contextmanager
    def defining() -> Iterator[netcdf_filling.Defined]:
        with _copy_without(path, draft, named, keep) as (file, old):
            defined = {}
            for key, x in named.items():
                former = _former(old.get(key), x.dtype, decoded)
                defined[key] = _create(file, key, x.shape, x.dtype, former), _without_nulls
            yield defined

    with replacing_together(group, path) as draft:
        if from_root(group, only_adds):
            copy_file(group, path, draft)
        netcdf_filling.fill(mesh, draft, path, named, defining)


def _without_nulls(tile: Any) -> Any:
    if tile.dtype.kind == "U" and any(["\0" in text for text in tile.flat]):
        raise UnsupportedError("netCDF ends a string at its first null character; save it as .zarr")
    return tile


@contextmanager
def _copy_without(
    path: str, draft: str, keys: Collection[str], keep: bool, unlimited: Collection[str] = ()
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """`draft`, open, with all of `path` but the variables `keys`; and the original variables."""
    if not (keep and os.path.exists(path)):
        with open_raw(draft, "w") as file:
            yield file, {}
        return
    with open_raw(path) as original:
        old = variables(original)
        if old.keys().isdisjoint(keys):
            if not os.path.getsize(draft):  # The ranks may have copied it together.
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
            former = _former(variable, stored_dtype(variable), False)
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


def _former(variable: Any, dtype: DType, decoded: bool | None) -> _Former:
    """Floats get NaN for their fill value, or the one of netCDF's choice would load as missing."""
    fill = {"_FillValue": dtype.type("nan")} if dtype.kind == "f" else {}
    if variable is None:
        return _Former(attributes=fill)
    filters = variable.filters() or {}
    options = {name: filters[name] for name in ("shuffle", "fletcher32") if name in filters}
    for name in filter(filters.get, ("zlib", "zstd", "bzip2")):
        options |= {"compression": name, "complevel": filters["complevel"]}
    attributes = inherited(variable.__dict__, stored_dtype(variable), dtype, decoded)
    if decoded is not False and "missing_value" not in attributes:
        attributes = fill | attributes
    return _Former(variable.dimensions, attributes, options)


def _define(group: Any, name: str, kind: Any, dimensions: Any, former: _Former) -> Any:
    attributes = dict(former.attributes)
    fill = attributes.pop("_FillValue", None)
    with netcdf_filling.without_prefill(group, dimensions):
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
    if os.path.exists(path) and is_classic(path):
        found = _survey_classic(path, keys)
    else:
        found = hdf5_output.survey(path, keys)
    return {key: replace(each, unwritten=default_fill(each.dtype)) for key, each in found.items()}


def _survey_classic(path: str, keys: list[str]) -> dict[str, Stored]:
    check_whole(path)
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
            former = _former(old.get(key), dtype, False)
            former.options["chunksizes"] = plan.chunk
            new = _create(file, key, shape, dtype, former, plan.axis)
            if key in old:
                copy_tiles(old[key], new, plan.chunk)


def grow(path: str, mesh: DeviceMesh, named: Mapping[str, DistArray], plans: Plans) -> None:
    """See `Appendable`. A classic file gets its new records first, and then their count."""
    group = mesh._transport
    header = from_root(group, lambda: read_header(path) if is_classic(path) else None)
    if header is None:
        hdf5_output.grow(path, mesh, named, plans)
        return
    if len({len(x) for x in named.values()}) > 1:
        raise FileFormatError(
            f"{path} is a classic netCDF file, whose variables must all grow by as many steps"
        )
    records = header.records + len(next(iter(named.values())))
    parts = {key: Part(x, plans[key].origin) for key, x in named.items()}
    end = header.end(records)
    with blaming(path):
        from_root(group, lambda: lengthen(path, end, end + -end % 4))
        netcdf_filling.fill_classic(path, path, header, parts, is_shared(group, path))
        from_root(group, lambda: count_records(path, header, records))
