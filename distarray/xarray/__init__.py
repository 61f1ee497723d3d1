"""xarray from file to file: datasets whose variables are distributed arrays."""

from distarray.io.errors import library as _library

_library("xarray", "distarray.xarray")

from distarray.xarray import hooks as _hooks  # noqa: E402
from distarray.xarray.opening import open_dataset, open_mfdataset  # noqa: E402
from distarray.xarray.writing import to_netcdf, to_zarr  # noqa: E402

__all__ = ["open_dataset", "open_mfdataset", "to_netcdf", "to_zarr"]

_hooks.install()
