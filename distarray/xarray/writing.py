"""Writing datasets. On rank 0 xarray writes all but the distributed values, which follow."""

import os
import shutil
from collections.abc import Callable, Hashable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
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
from distarray.io import netcdf, zarr_output
from distarray.io.arguments import agree_to_save, is_path
from distarray.io.drafts import replacing_together, sync
from distarray.io.errors import library
from distarray.io.transfer import Sink, write_through_root
from distarray.xarray import internals
from distarray.xarray.stored import is_distributed

_FORMAT_OF_ENGINE = {"scipy": "NETCDF3_64BIT"}


@dataclass(frozen=True)
class _Encoder:
    """Encodes tiles of a variable as xarray encoded an empty `sample` of it, with `encode`."""

    sample: xr.Variable
    encode: Callable[[xr.Variable], xr.Variable]

    def __call__(self, part: Any) -> Any:
        sample = self.sample
        tile = self.encode(xr.Variable(sample.dims, part, sample.attrs, sample.encoding))
        if (
            part.dtype.kind in "mM"
            and tile.attrs["units"] != self.encode(sample.copy()).attrs["units"]
        ):
            raise ValueError(
                f"times do not fit the units {sample.encoding['units']!r} as whole numbers; "
                "give finer units or a float dtype in encoding="
            )
        return tile.values


class _Outline:
    """Stands between xarray and a store, and keeps the distributed variables' values out of it."""

    def __init__(self, names: Any) -> None:
        self._names = names
        self.samples: dict[Hashable, xr.Variable] = {}
        self.places: dict[Hashable, tuple[Any, Any]] = {}
        self._blanks: dict[int, Hashable] = {}
        self._kept: list[Any] = []

    def attach(self, store: Any) -> Any:
        """`store`, which now encodes a sample in place of each distributed variable."""
        kind: Any = type(store)

        def encode(own: Any, variables: dict[Hashable, Any], attributes: Any) -> Any:
            samples = {k: _sample(v) for k, v in variables.items() if k in self._names}
            self.samples |= {name: sample.copy() for name, sample in samples.items()}
            encoded, attributes = kind.encode(own, variables | samples, attributes)
            for name in samples:
                done, cell = encoded[name], np.zeros(1, encoded[name].dtype)
                blank = np.broadcast_to(cell, variables[name].shape)
                encoded[name] = xr.Variable(done.dims, blank, done.attrs, done.encoding, True)
                self._blanks[id(cell)] = name
                self._kept.append(cell)
            return encoded, attributes

        store.__class__ = type(kind.__name__, (kind,), {"__slots__": (), "encode": encode})
        return store

    def add(self, source: Any, target: Any, region: Any = None) -> None:
        """What xarray calls to have a variable's values written."""
        if id(getattr(source, "base", None)) in self._blanks:
            self.places[self._blanks[id(source.base)]] = target, region
        else:
            target[region or ...] = source


def _sample(variable: xr.Variable) -> xr.Variable:
    """One element like those of `variable`. Times need units that do not depend on the values."""
    values, encoding = np.zeros((1,) * variable.ndim, variable.dtype), dict(variable.encoding)
    if values.dtype.kind in "mM" and "units" not in encoding:
        words = {"s": "seconds", "ms": "milliseconds", "us": "microseconds"}
        units = words.get(np.datetime_data(values.dtype)[0], "nanoseconds")
        encoding["units"] = units + " since 1970-01-01" * (values.dtype.kind == "M")
        encoding.setdefault("dtype", "int64")
    if values.dtype.kind in "mM":
        values[...] = "NaT"
    elif values.dtype.kind == "f":
        values += encoding.get("add_offset", 0)
    return xr.Variable(variable.dims, values, variable.attrs, encoding)


def is_local(path: Any) -> bool:
    """Whether `path` names a place in the file system."""
    return is_path(path) and "://" not in os.fsdecode(path)


def _split(
    operation: str, data: Any, path: Any, compute: bool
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
    arrays = {name: v.data for name, v in dataset.variables.items() if is_distributed(v)}
    mesh = mesh_of(*arrays.values())
    shapes = {str(name): (v.shape, v.dtype) for name, v in dataset.variables.items()}
    agree_to_save(
        mesh._transport,
        f"saving with {operation}",
        path,
        lambda: {"variables": sorted(shapes.items())},
    )
    for name, x in list(arrays.items()):
        # How strings are stored depends on all of them, and bounds take their coordinate's units.
        if x.dtype.kind in "SU" or not (x.ndim and x.size) or name in _bounds(dataset):
            dataset.variables[name].data = np.asarray(arrays.pop(name))
        else:
            dataset.variables[name].data = np.broadcast_to(np.zeros((), x.dtype), x.shape)
    internals.validate_names(dataset)
    return dataset, {name: as_array(x, mesh) for name, x in arrays.items()}, mesh, path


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

    Collective. Rank 0 writes, and is sent each distributed variable a tile at a time.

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

    @contextmanager
    def sinks() -> Iterator[dict[str, Sink]]:
        netcdf.netcdf4()
        if adding := mode == "a" and os.path.exists(path):
            shutil.copyfile(path, draft)
        options: Any = {"format": format, "group": group, "auto_complex": auto_complex}
        outline = _Outline(arrays)
        with closing(NetCDF4DataStore.open(draft, "a" if adding else "w", **options)) as store:
            internals.dump_to_store(
                dataset, outline.attach(store), outline, encoding=encoding, unlimited_dims=unlimited
            )

            def encode(variable: xr.Variable) -> Any:
                return store.encode_variable(internals.encode_cf_variable(variable))

            def put(name: Hashable, index: Any, part: Any) -> None:
                outline.places[name][0][index] = _Encoder(outline.samples[name], encode)(part)

            yield {k: Sink(partial(put, k), netcdf.chunk_shape(store.ds[k])) for k in arrays}

    with replacing_together(mesh._transport, path) as draft:
        write_through_root(mesh, arrays, sinks, path)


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

    Collective. The ranks encode, compress and write whole chunks side by side.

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
    dataset, arrays, mesh, path = _split("to_zarr", dataset, path, compute)
    ranks, encoding = mesh._transport, encoding or {}
    options.pop("chunkmanager_store_kwargs", None)

    def write_outline(folder: str) -> dict[Hashable, tuple[str, Any, Any, _Encoder]]:
        outline, opened = (
            _Outline(arrays),
            internals.get_writable_zarr_store(folder, mode=mode, **options),
        )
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
                _Encoder(outline.samples[name], internals.encode_zarr_variable),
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

    if options.get("region") is not None:  # Other jobs may be writing other regions.
        write(os.path.abspath(path))
        return
    exists = from_root(ranks, lambda: zarr_output.holds_store(path))
    if exists and not options.get("group") and (mode or options.get("append_dim") or "w-") == "w-":
        refuse_to_replace(path)
    from_root(ranks, lambda: make_parents(path))
    with replacing_together(ranks, path, directory=True) as draft:
        if exists and (mode != "w" or options.get("group")):
            from_root(
                ranks,
                partial(shutil.copytree, path, draft, copy_function=_link, dirs_exist_ok=True),
            )
        write(draft)


def refuse_to_replace(path: str) -> NoReturn:
    """Raise for a store that is there, as xarray does unless told otherwise."""
    raise FileExistsError(f"{path} exists; pass mode='w' to replace it, or 'a' to add to it")


def make_parents(path: str) -> None:
    """zarr makes the directories above a store."""
    os.makedirs(os.path.dirname(os.path.abspath(path)), exist_ok=True)


def _link(source: str, target: str) -> None:
    """zarr replaces a file that it changes, so a draft can share the chunks of the original."""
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
