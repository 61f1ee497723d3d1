"""Writing datasets. On rank 0 xarray writes all but the distributed values, which follow."""

import os
import shutil
from collections.abc import Hashable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import xarray as xr
from xarray.backends import NetCDF4DataStore

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.errors import UnsupportedError
from distarray.io import classic, netcdf, netcdf_filling, stamps, zarr, zarr_output
from distarray.io.arguments import agree_to_save, is_path
from distarray.io.drafts import replacing_together, sync
from distarray.io.errors import library
from distarray.io.raw import copy_file
from distarray.streaming.arrays import files_of
from distarray.xarray import internals
from distarray.xarray.encoding import Encoder, Outline, coarsest_units
from distarray.xarray.stored import as_distributed, is_distributed, is_unread

_FORMAT_OF_ENGINE = {"scipy": "NETCDF3_64BIT"}


def is_local(path: Any) -> bool:
    """Whether `path` names a place in the file system."""
    return is_path(path) and "://" not in os.fsdecode(path)


def _split(
    operation: str, data: Any, path: Any, compute: bool, in_place: bool = False
) -> tuple[xr.Dataset, dict[Any, DistArray], DeviceMesh, str]:
    """The dataset with blanks for its distributed arrays; those; their mesh; and the path."""
    if not is_local(path) or not compute:
        raise UnsupportedError(
            f"{operation} writes distributed data at once, to a path that all ranks share. For "
            "anything else, call as_numpy() on all ranks, and write the result on one"
        )
    if isinstance(data, xr.DataArray):
        clashes = data.name is None or data.name in data.coords or data.name in data.dims
        own_name = (
            {} if data.name is None or not clashes else {"__xarray_dataarray_name__": data.name}
        )
        data = data.to_dataset(name="__xarray_dataarray_variable__" if clashes else data.name)
        data.attrs = own_name
    dataset, path = data.copy(), os.path.expanduser(os.fsdecode(path))
    held: dict[Any, Any] = {k: v._data for k, v in dataset.variables.items() if is_distributed(v)}
    mesh = next((data._mesh for data in held.values()), None) or mesh_of()
    shapes = {str(name): (v.shape, v.dtype) for name, v in dataset.variables.items()}
    agree_to_save(
        mesh._transport,
        f"saving with {operation}",
        path,
        held,
        lambda: {"variables": sorted(shapes.items())},
    )
    arrays: dict[Any, DistArray] = {}
    for name, x in held.items():
        variable = dataset.variables[name]
        # How strings are stored depends on all of them, and bounds take their coordinate's units.
        if x.dtype.kind in "SU" or not (x.ndim and x.size) or name in _bounds(dataset):
            variable.data = np.asarray(variable.data)
            continue
        arrays[name] = _to_save(x, path, in_place, mesh)
        variable.data = np.broadcast_to(np.zeros((), x.dtype), x.shape)
    internals.validate_names(dataset)
    return dataset, arrays, mesh, path


def _to_save(data: Any, path: str, in_place: bool, mesh: DeviceMesh) -> DistArray:
    """The array that `data` stands for. Collective.

    What is saved over its own file is read in first, if it fits, so that it can still be used.
    """
    files = data.files if is_unread(data) else files_of(as_distributed(data))
    overwritten = stamps.overlaps(mesh._transport, path, files)
    if is_unread(data) and not overwritten:
        return as_array(data.streamed(), mesh)
    with suppress(*[] if in_place else [MemoryError]):
        if overwritten:
            as_distributed(data).wait()
    return as_array(data.streamed() if is_unread(data) else as_distributed(data), mesh)


def _asks_for_dtype(encoding: Any, name: Hashable) -> bool:
    return "dtype" in (encoding or {}).get(name, ())


def _overwritten(dataset: xr.Dataset, group: str | None, growing: Hashable = None) -> list[str]:
    """The keys of the variables that take the place of any that the file has by their names."""
    names = [name for name, variable in dataset.variables.items() if growing not in variable.dims]
    return [f"{group or ''}/{name}".strip("/") for name in names]


def _bounds(dataset: xr.Dataset) -> set[str]:
    return {str((v.attrs | v.encoding).get("bounds")) for v in dataset.variables.values()}


def to_netcdf(
    dataset: xr.Dataset | xr.DataArray,
    path: Any,
    mode: str = "w",
    format: str | None = None,
    group: str | None = None,
    engine: str | None = None,
    encoding: Any = None,
    unlimited_dims: Any = None,
    compute: bool = True,
    invalid_netcdf: bool = False,
    auto_complex: bool | None = None,
) -> None:
    """Write a dataset to a netCDF file, atomically.

    Collective. All ranks write uncompressed variables. Rank 0 is sent the others a tile at a time.
    A variable that has not been read is copied in tiles, so it need not fit in memory.

    Parameters
    ----------
    dataset : xarray.Dataset or xarray.DataArray
        Its variables may be distributed or plain. Plain ones are taken from rank 0.
    path : path
        The file.
    mode, format, group, encoding, unlimited_dims, auto_complex : optional
        As in ``xarray.Dataset.to_netcdf``. Mode "a" first copies the file.
    engine, compute, invalid_netcdf : optional
        netCDF4 writes the file, in the engine's default format, at once, and validly.

    Examples
    --------
    >>> import xarray as xr
    >>> import distarray.xarray as dx
    >>> ds = xr.Dataset({"rain": (("time", "lat"), da.ones((2, 8)))}, {"time": [0, 1]})
    >>> dx.to_netcdf(ds, "out.nc", encoding={"rain": {"zlib": True}})
    """
    if mode not in ("w", "a"):
        raise ValueError(f"mode must be 'w' or 'a', not {mode!r}")
    dataset, arrays, mesh, path = _split("to_netcdf", dataset, path, compute)
    internals.validate_attrs(dataset, "netcdf4")
    unlimited = internals.unlimited_dims_of(dataset, unlimited_dims)
    format = (format or _FORMAT_OF_ENGINE.get(str(engine), "NETCDF4")).upper()

    ranks, encoding = mesh._transport, dict(encoding or {})
    for name, x in arrays.items() if format != "NETCDF4" else ():
        own = encoding.get(name, dataset.variables[name].encoding)
        if x.dtype.kind in "mM" and "units" not in own:
            own = {"dtype": "int64"} | own | {"units": coarsest_units(x)}
            dataset.variables[name].encoding = own
            encoding |= {name: own} if name in encoding else {}

    def is_there() -> bool:
        if found := mode == "a" and os.path.exists(path):
            classic.check_whole(path)
        return found

    @contextmanager
    def defining() -> Iterator[netcdf_filling.Defined]:
        netcdf.netcdf4()
        options: Any = {"format": format, "group": group, "auto_complex": auto_complex}
        outline = Outline(arrays)
        with closing(NetCDF4DataStore.open(draft, "a" if adding else "w", **options)) as store:
            # A classic file remembers no fill mode, and all of a new one is about to be written.
            if unfilled := not adding and format.startswith("NETCDF3"):
                store.ds.set_fill_off()
            outline.attach(store, netcdf=not unfilled)
            internals.dump_to_store(
                dataset, store, outline, encoding=encoding, unlimited_dims=unlimited
            )
            yield {name: defined(name, store.ds[name], outline.samples[name]) for name in arrays}

    def defined(name: Hashable, variable: Any, sample: xr.Variable) -> tuple[Any, Encoder]:
        variable.set_auto_maskandscale(False)
        dtype, rounds = netcdf.stored_dtype(variable), _asks_for_dtype(encoding, name)
        return variable, Encoder(name, sample, internals.encode_cf_variable, dtype, rounds)

    adding = from_root(ranks, is_there)
    with stamps.adding_to(ranks, path) as replaced, replacing_together(ranks, path) as draft:
        if adding:
            copy_file(ranks, path, draft)
        netcdf_filling.fill(mesh, draft, path, arrays, defining)
        keys = _overwritten(dataset, group)
        replaced += stamps.changed(ranks, path, draft, keys, netcdf.describe) if adding else [""]


def to_zarr(
    dataset: xr.Dataset | xr.DataArray,
    path: Any = None,
    mode: Any = None,
    *,
    encoding: Any = None,
    compute: bool = True,
    **options: Any,
) -> None:
    """Write a dataset to a Zarr store in a directory, atomically unless `region` is given.

    Collective. The ranks encode, compress and write whole chunks side by side. A variable that has
    not been read is copied in tiles, so it need not fit in memory.

    Parameters
    ----------
    dataset : xarray.Dataset or xarray.DataArray
        Its variables may be distributed or plain. Plain ones are taken from rank 0.
    path : path
        The directory. xarray's name for it, `store`, is accepted too.
    mode, encoding, **options : optional
        As in ``xarray.Dataset.to_zarr``: `group`, `append_dim`, `region`, `consolidated`,
        `zarr_format` and so on. Any chunks are safe.
    compute : bool
        Must be true.

    Examples
    --------
    >>> import xarray as xr
    >>> import distarray.xarray as dx
    >>> ds = xr.Dataset({"rain": (("time", "lat"), da.ones((2, 8)))}, {"time": [0, 1]})
    >>> dx.to_zarr(ds.isel(time=[0]), "out.zarr", mode="w")
    >>> dx.to_zarr(ds.isel(time=[1]), "out.zarr", append_dim="time")
    """
    path = options.pop("store", path)
    path = path.root if isinstance(path, library("zarr", "Zarr").storage.LocalStore) else path
    in_place = options.get("region") is not None  # Other jobs may be writing other regions.
    dataset, arrays, mesh, path = _split("to_zarr", dataset, path, compute, in_place)
    ranks, encoding = mesh._transport, encoding or {}
    options.pop("chunkmanager_store_kwargs", None)

    def write_outline(folder: str) -> dict[Hashable, tuple[str, Any, Any, Encoder]]:
        outline, store = Outline(arrays), zarr.store_at(folder)
        opened = internals.get_writable_zarr_store(store, mode=mode, **options)
        with closing(opened), zarr_output.consolidating_quietly():
            trimmed = opened._validate_and_autodetect_region(dataset)
            opened._validate_encoding(encoding)
            internals.dump_to_store(trimmed, outline.attach(opened), outline, encoding=encoding)
        sync_new_files(folder)
        return {
            name: (
                array.path,
                zarr_output.dimensions_of(array),
                tuple([cut.indices(n)[0] for cut, n in zip(region, array.shape)]),
                Encoder(
                    name,
                    outline.samples[name],
                    internals.encode_zarr_variable,
                    array.dtype,
                    _asks_for_dtype(encoding, name),
                ),
            )
            for name, (array, region) in outline.places.items()
        }

    def write(folder: str) -> None:
        empty = bool(options.get("write_empty_chunks"))
        for name, (inner, dims, origin, encoder) in from_root(
            ranks, lambda: write_outline(folder)
        ).items():
            x = arrays[name].transpose(dataset.variables[name].get_axis_num(dims))
            encoder = replace(encoder, sample=encoder.sample.transpose(*dims))
            zarr_output.fill(
                f"{folder}/{inner}", x, f"writing {name} to {path}", origin, encoder, empty
            )

    if in_place:
        with stamps.adding_to(ranks, path, in_place) as replaced:
            write(os.path.abspath(path))
            replaced += _overwritten(dataset, options.get("group"))
        return
    exists = from_root(ranks, lambda: zarr_output.holds_store(path))
    if exists and not options.get("group") and (mode or options.get("append_dim") or "w-") == "w-":
        refuse_to_replace(path)
    from_root(ranks, lambda: make_parents(path))
    with stamps.adding_to(ranks, path) as replaced, replacing_together(ranks, path, True) as draft:
        if exists and (mode != "w" or options.get("group")):
            from_root(
                ranks,
                partial(shutil.copytree, path, draft, copy_function=_link, dirs_exist_ok=True),
            )
        write(draft)
        if mode == "w" or not exists:
            replaced.append(options.get("group") or "")
        else:
            keys = _overwritten(dataset, options.get("group"), options.get("append_dim"))
            replaced += stamps.changed(ranks, path, draft, keys, zarr.describe)


def refuse_to_replace(path: str) -> NoReturn:
    """Raise for a store that is there, as xarray does unless told otherwise."""
    raise FileExistsError(f"{path} exists; pass mode='w' to replace it, or 'a' to add to it")


def make_parents(path: str) -> None:
    """zarr makes the directories above a store."""
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)


def _link(source: str, target: str) -> None:
    """Our store replaces a file that it changes, so a draft can share the original's chunks."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


def sync_new_files(folder: str) -> None:
    """Flush to disk all under `folder` that it does not share with another store."""
    for at, _, files in os.walk(folder):
        for path in [f"{at}/{name}" for name in files]:
            if os.stat(path).st_nlink == 1:
                sync(path)
        sync(at)
