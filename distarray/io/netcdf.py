"""Reading netCDF, through netCDF4."""

import os
import posixpath
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from distarray.backends.host import DType
from distarray.io import hdf5
from distarray.io.classic import check_whole
from distarray.io.errors import library, reading
from distarray.io.handles import held
from distarray.io.hdf5_updates import dataset_of
from distarray.io.packing import conventional
from distarray.io.sources import Region, Source, as_slices, choose


def netcdf4() -> Any:
    """The library."""
    with warnings.catch_warnings():
        # NumPy itself filters this warning of compiled modules, but stricter filters undo that.
        warnings.filterwarnings("ignore", "numpy.ndarray size changed")
        return library("netCDF4", "netCDF")


def open_raw(path: str, mode: str = "r", **options: Any) -> Any:
    """The file, with none of the library's own conversions."""
    # An absolute path is never taken for a URL.
    file = netcdf4().Dataset(os.path.abspath(path), mode, **options)
    file.set_auto_maskandscale(False)
    file.set_auto_chartostring(False)
    return file


@contextmanager
def opened(path: str) -> Iterator[Any]:
    """The file for reading, which is blamed for any failure."""
    os.stat(path)
    with reading(path, "a netCDF file"), open_raw(path) as file:
        yield file


def stored_dtype(variable: Any) -> DType:
    """The dtype of what the library reads from `variable`."""
    ragged = variable.dtype is str or type(variable.datatype).__name__ == "VLType"
    return np.dtype(object if ragged else variable.dtype).newbyteorder("=")


def chunk_shape(variable: Any) -> tuple[int, ...] | None:
    """The chunks of `variable`, if it has any."""
    return tuple(chunk) if isinstance(chunk := variable.chunking(), list) else None


def default_fill(dtype: DType) -> Any:
    """What stands for a missing value if no attribute says so. Of bytes, any may be data."""
    value = netcdf4().default_fillvals.get(dtype.str[1:])
    return dtype.type(value) if value and dtype.kind in "iuf" and dtype.itemsize > 1 else None


class Variable(Source):
    """A variable, as it is stored."""

    def __init__(self, path: str, variable: Any, key: str) -> None:
        self.name, self.key, self.shape = path, key, variable.shape
        self.dtype, self.chunk = stored_dtype(variable), chunk_shape(variable)
        self.attributes, self.files = conventional(variable.__dict__), (path,)
        self.unwritten = default_fill(self.dtype)
        if "_FillValue" not in self.attributes and self._lags_behind(variable):
            self.attributes = {**self.attributes, "_FillValue": np.ravel(self.unwritten)}

    def _lags_behind(self, variable: Any) -> bool:
        """Whether these are integers whose dimension has grown without them, and pads them."""
        grows = any([dimension.isunlimited() for dimension in variable.get_dims()])
        if not (grows and self.dtype.kind in "iu" and self.chunk and variable.size):
            return False
        if self.unwritten is None or variable[(-1,) * variable.ndim] != self.unwritten:
            return False
        with hdf5.opened(self.name) as file:  # Only HDF5 tells padding from data.
            return bool(dataset_of(file, self.key).shape != self.shape)

    def read(self, region: Region, out: Any) -> None:
        with reading(self.name, "a netCDF file"), held(self, partial(opened, self.name)) as file:
            out[...] = file[self.key][as_slices(region) or ...]


def variables(group: Any, prefix: str = "") -> dict[str, Any]:
    """All variables in and under `group`, by their paths."""
    found = {prefix + name: variable for name, variable in group.variables.items()}
    for name, inner in group.groups.items():
        found |= variables(inner, f"{prefix}{name}/")
    return found


def describe(path: str, key: str | None) -> Source:
    """The variable `key` of a file; without a key, its only one that is no coordinate."""
    check_whole(path)
    with opened(path) as file:
        found = variables(file)
        if key is None:
            found = {k: v for k, v in found.items() if v.dimensions != (v.name,)} or found
        sources = {k: partial(Variable, path, variable, k) for k, variable in found.items()}
        return choose(path, sources, key and posixpath.normpath(key.strip("/")))
