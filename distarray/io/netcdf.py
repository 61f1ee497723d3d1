"""netCDF, through netCDF4. Reading only."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from distarray.io.errors import FileFormatError, library, reading
from distarray.io.sources import Region, Source, as_slices, choose

_MARKS_MISSING = {"_FillValue", "missing_value", "valid_min", "valid_max", "valid_range"}
_PACKS = {"scale_factor", "add_offset"}


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    os.stat(path)
    with warnings.catch_warnings():
        # NumPy itself filters this warning of compiled modules, but stricter filters undo that.
        warnings.filterwarnings("ignore", "numpy.ndarray size changed")
        netcdf = library("netCDF4", "netCDF")
    # An absolute path is never taken for a URL.
    with reading(path, "a netCDF file"), netcdf.Dataset(os.path.abspath(path)) as file:
        yield file


class Variable(Source):
    """A variable, unpacked, with NaN for its missing values.

    Integers that declare missing values become floats, whether or not any is missing.
    """

    def __init__(self, path: str, variable: Any, key: str) -> None:
        if variable.dtype is str or type(variable.datatype).__name__ == "VLType":
            raise FileFormatError(f"{key!r} in {path} is no array of scalars of a fixed size")
        self.name, self._key, self.shape = path, key, variable.shape
        if isinstance(chunk := variable.chunking(), list):
            self.chunk = tuple(chunk)
        attributes = set(variable.ncattrs())
        dtype = variable.dtype.newbyteorder("=")
        if dtype.kind == "i" and getattr(variable, "_Unsigned", "") in ("true", "True"):
            dtype = np.dtype(f"u{dtype.itemsize}")
        if dtype.kind in "iuf" and attributes & (_PACKS | _MARKS_MISSING):
            factors = [np.asarray(variable.getncattr(name)) for name in attributes & _PACKS]
            dtype = np.result_type(dtype, np.float32, *factors)
        self.dtype = dtype

    def read(self, region: Region, out: Any) -> None:
        with _opened(self.name) as file:
            variable = file[self._key]
            variable.set_auto_chartostring(False)
            variable.set_auto_mask(self.dtype.kind == "f")
            values = variable[as_slices(region) or ...]
        out[...] = np.ma.getdata(values)
        if self.dtype.kind == "f":
            out[np.ma.getmaskarray(values)] = np.nan


def _variables(group: Any, prefix: str = "") -> dict[str, Any]:
    found = {prefix + name: variable for name, variable in group.variables.items()}
    for name, inner in group.groups.items():
        found |= _variables(inner, f"{prefix}{name}/")
    return found


def describe(path: str, key: str | None) -> Source:
    """The variable `key` of a file; without a key, its only one that is no coordinate."""
    with _opened(path) as file:
        found = _variables(file)
        if key is None:
            found = {k: v for k, v in found.items() if v.dimensions != (v.name,)} or found
        if file.data_model.startswith("NETCDF3"):
            # The library reads zeros past the end of a classic file.
            needed = sum([v.size * v.dtype.itemsize for v in file.variables.values()])
            if os.path.getsize(path) < needed:
                raise FileFormatError(f"{path} is truncated: its variables need {needed} bytes")
        variables = {k: partial(Variable, path, variable, k) for k, variable in found.items()}
        return choose(path, variables, key and key.lstrip("/"))
