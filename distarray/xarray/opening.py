"""Opening datasets. xarray reads the metadata and decodes; each rank then reads its own part."""

import os
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import xarray as xr

from _distarray_engine import Backend
from distarray.comm.agreement import from_all, from_root
from distarray.comm.mesh import DeviceMesh, resolve_mesh
from distarray.comm.shared_files import require_same
from distarray.errors import UnsupportedError
from distarray.io import classic, detection, zarr
from distarray.io.arguments import agree, is_path
from distarray.io.sources import check_units
from distarray.layout.placements import Shard
from distarray.xarray.internals import expand_paths
from distarray.xarray.stored import (
    PACKING,
    LazyVariable,
    Unread,
    as_distributed,
    briefly_open,
    is_distributed,
    is_unread,
)

LARGE_BYTES = 32 << 20
"""Coordinates, bounds, times and strings are whole on every rank up to this size."""

_FOR_COMBINING = (
    "concat_dim",
    "compat",
    "data_vars",
    "coords",
    "combine",
    "join",
    "attrs_file",
    "combine_attrs",
    "errors",
)
_FOR_DASK = (
    "chunks",
    "parallel",
    "cache",
    "inline_array",
    "chunked_array_type",
    "from_array_kwargs",
)


def open_unread(
    file: Any,
    *,
    shard: Hashable = None,
    mesh: DeviceMesh | None = None,
    opened: Mapping[str, xr.Dataset] | None = None,
    **options: Any,
) -> xr.Dataset:
    """What the engine gives xarray. It is taken from those `opened`, if it is among them. Local."""
    path, mesh = _path(file), resolve_mesh(mesh)
    lazy = (opened or {}).get(path)
    reopen, group = partial(_open_lazily, path, **options), options.get("group") or ""
    lazy = reopen() if lazy is None else lazy
    dataset = lazy.copy()
    if shard is not None and opened is None:
        _check_shard(shard, dataset, path)
    for name in _distributed_names(lazy):
        dims = lazy.variables[name].dims
        axis = dims.index(shard) if shard in dims else None
        source = LazyVariable(path, lazy, name, group, reopen)
        dataset.variables[name].data = Unread(source, mesh, axis)
    return dataset


def _path(file: Any) -> str:
    if not is_path(file):
        raise UnsupportedError(
            f"a dataset is opened by a path that all ranks share, not by {file!r}"
        )
    path = os.fsdecode(file)
    return path if "://" in path else os.path.abspath(os.path.expanduser(path))


def _check_shard(shard: Hashable, dataset: xr.Dataset, name: str) -> None:
    if shard not in dataset.dims:
        raise ValueError(
            f"shard={shard!r} is none of the dimensions {list(dataset.dims)} of {name}"
        )


def _open_lazily(path: str, reader: Any = None, **options: Any) -> xr.Dataset:
    """xarray's own dataset, with all but the distributed variables read, and its file closed."""
    if reader in (None, "distarray") and "://" not in path:
        os.stat(path)
        reader = None
        with suppress(ValueError):  # xarray may have an engine for a format that `load` lacks.
            reader = {"zarr": "zarr", "netcdf": "netcdf4", "hdf5": "netcdf4"}.get(
                detection.format_of(path)
            )
    if reader == "zarr":
        options.setdefault("consolidated", None if "://" in path else False)
    elif os.path.isfile(path):
        classic.check_whole(path)
    file = zarr.store_at(path, "r") if reader == "zarr" and os.path.isdir(path) else path
    lazy = xr.open_dataset(
        file, engine=reader, cache=False, create_default_indexes=False, **options
    )
    lazy.encoding.setdefault("source", path)
    with briefly_open(lazy):
        for name in lazy.variables.keys() - _distributed_names(lazy):
            lazy.variables[name].load()
    if reader == "netcdf4":
        return lazy
    # Zarr lists its arrays as they arrive, but all ranks must work through them in one order.
    ordered = lazy[sorted(lazy.variables, key=str)]
    ordered.set_close(lazy._close)
    return ordered


def _distributed_names(dataset: xr.Dataset) -> Iterator[Hashable]:
    """Data variables of numbers, whatever their size, so that scripts behave alike on any data."""
    described = [v.attrs | v.encoding for v in dataset.variables.values()]
    bounds = {str(each.get(role)) for each in described for role in ("bounds", "climatology")}
    for name, variable in dataset.variables.items():
        if variable.ndim and variable.dims != (name,) and not variable.dtype.hasobject:
            is_data = name in dataset.data_vars and name not in bounds
            if (is_data and variable.dtype.kind in "biufc") or variable.nbytes > LARGE_BYTES:
                yield name


def _for_backend(options: dict[str, Any]) -> dict[str, Any]:
    options = {**options, **(options.get("backend_kwargs") or {}), "reader": options.get("engine")}
    return {k: v for k, v in options.items() if k not in (*_FOR_DASK, "engine", "backend_kwargs")}


def open_dataset(
    filename_or_obj: Any, *, shard: Hashable = None, mesh: DeviceMesh | None = None, **options: Any
) -> xr.Dataset:
    """Open a netCDF file or a Zarr store as a dataset of distributed arrays.

    Opening reads only metadata and coordinates, and sends nothing. A data variable is read when its
    values are first used, which is collective; what was selected before that is all that is read.

    Parameters
    ----------
    filename_or_obj : path
        A place that all ranks share.
    shard : str, optional
        The dimension along which to split the variables that have it. By default, their first.
    mesh : DeviceMesh, optional
        Where the variables go.
    **options
        Those of ``xarray.open_dataset``. The ones for Dask, such as ``chunks``, have no effect.

    Returns
    -------
    xarray.Dataset

    Examples
    --------
    >>> import xarray as xr
    >>> import distarray.xarray as dx
    >>> ds = xr.Dataset({"rain": (("time", "lat"), da.ones((2, 8)))}, {"time": [0, 1]})
    >>> dx.to_netcdf(ds, "weather.nc")
    >>> dx.open_dataset("weather.nc", shard="lat").rain.data.placements
    (Shard(1),)
    """
    options = _for_backend(options)
    return xr.open_dataset(filename_or_obj, engine=Backend, shard=shard, mesh=mesh, **options)


def open_mfdataset(
    paths: Any,
    *,
    shard: Hashable = None,
    mesh: DeviceMesh | None = None,
    preprocess: Callable[[xr.Dataset], xr.Dataset] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Open several files as one dataset of distributed arrays.

    Collective: the ranks share out the opening of the files. Variables are read as in
    `open_dataset`, straight into the joined array. Files that give one different units are refused.

    Parameters
    ----------
    paths : str or nested list of paths
        A pattern such as ``"run/*.nc"``, or the files.
    shard, mesh : optional
        As in `open_dataset`. `shard` is a dimension of the combined dataset.
    preprocess : callable, optional
        Applied on all ranks to each file's dataset, before they are combined.
    **options
        Those of ``xarray.open_mfdataset``. The ones for Dask have no effect.

    Returns
    -------
    xarray.Dataset

    Examples
    --------
    >>> import xarray as xr
    >>> import distarray.xarray as dx
    >>> ds = xr.Dataset({"rain": (("time", "lat"), da.ones((2, 8)))}, {"time": [0, 1]})
    >>> for k in range(2):
    ...     dx.to_netcdf(ds.isel(time=[k]), f"day{k}.nc")
    >>> dx.open_mfdataset("day*.nc").rain.shape
    (2, 8)
    """
    mesh, options = resolve_mesh(mesh), _for_backend(options)
    group, asked = mesh._transport, os.fsdecode(paths) if is_path(paths) else list(paths)
    combining = {name: options.pop(name) for name in _FOR_COMBINING if name in options}
    agree(group, "open_mfdataset", lambda: {"paths": asked})
    paths = from_root(group, lambda: expand_paths([asked] if _exists(asked) else asked))
    if not paths:
        require_same(group, [asked] if isinstance(asked, str) else [])
        raise FileNotFoundError(f"no file matches {asked!r}")
    require_same(group, [path for path in map(_path, _flat(paths)) if "://" not in path])

    def open_share() -> dict[str, xr.Dataset]:
        share = {}
        for path in list(map(_path, _flat(paths)))[group.rank :: group.size]:
            # A file that fails is tried again by all ranks, and treated as `errors=` says.
            with suppress(Exception):
                share[path] = _open_lazily(path, **options)
        return share

    opened = {path: lazy for share in from_all(group, open_share) for path, lazy in share.items()}
    parts: list[xr.Dataset] = []

    def prepare(dataset: xr.Dataset) -> xr.Dataset:
        parts.append(preprocess(dataset) if preprocess else dataset)
        return parts[-1]

    options |= {"shard": shard, "mesh": mesh, "opened": opened}
    combined = xr.open_mfdataset(paths, engine=Backend, preprocess=prepare, **combining, **options)
    if shard is not None:
        _check_shard(shard, combined, "the files")
        for variable in filter(is_distributed, combined.variables.values()):
            if shard in variable.dims:  # It may be a dimension that combining has made.
                variable.data = _sharded(variable._data, variable.get_axis_num(shard), mesh)
    _reconcile(combined, parts)
    return combined


def _exists(paths: Any) -> bool:
    return is_path(paths) and os.path.exists(paths)


def _sharded(data: Any, axis: int, mesh: DeviceMesh) -> Any:
    if is_unread(data):
        return data.sharded_along(axis)
    return as_distributed(data).redistribute([Shard(axis)] * mesh.ndim)


def _flat(paths: Any) -> list[Any]:
    return [p for each in paths for p in _flat(each)] if isinstance(paths, list) else [paths]


def _reconcile(combined: xr.Dataset, parts: list[xr.Dataset]) -> None:
    """xarray gives a joined variable the first file's units and packing, whatever the rest have."""
    parts = [part.to_dataset() if isinstance(part, xr.DataArray) else part for part in parts]
    for name, variable in combined.variables.items():
        own = [
            (p.encoding.get("source", "a file"), p.variables[name])
            for p in parts
            if name in p.variables
        ]
        if any([each.shape != variable.shape for _, each in own]):
            check_units([(f"{name} in {path}", each.attrs) for path, each in own])
        if len({repr([each.encoding.get(k) for k in PACKING]) for _, each in own}) > 1:
            variable.encoding = {k: v for k, v in variable.encoding.items() if k not in PACKING}
