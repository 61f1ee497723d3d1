"""h5py and netCDF4, whose C libraries open files by themselves."""

import os
from collections.abc import Callable
from typing import Any

from distarray.runner import step
from distarray.runner.effects import files


def _opened(name: Any, mode: Any, make: Callable[[Any], Any], is_open: Any) -> Any:
    if mode in ("r", "rs", None):
        return files.for_reading(name, make)
    return files.for_writing(name, make, is_open, content=None if mode[0] in "wx" else "all")


def _adapt_h5py(h5py: Any) -> None:
    def initialise(
        original: Any, file: Any, name: Any, mode: Any = "r", *rest: Any, **kw: Any
    ) -> None:
        def make(path: Any) -> Any:
            original(file, path, mode, *rest, **kw)
            if path is not name:
                file._shown_name = os.fsdecode(name)
            return file

        _opened(name, mode, make, bool)

    step.replace(h5py.File, "__init__", initialise)
    true_name = h5py.File.filename.fget
    h5py.File.filename = property(lambda file: vars(file).get("_shown_name") or true_name(file))


def _adapt_netcdf4(netcdf4: Any) -> None:
    def dataset(original: Any, filename: Any, mode: Any = "r", *rest: Any, **kw: Any) -> Any:
        def make(path: Any) -> Any:
            return original(path, mode, *rest, **kw)

        return _opened(filename, mode, make, lambda handle: handle.isopen())

    netcdf4.Dataset = step.stand_in_class(netcdf4.Dataset, dataset)


ADAPTERS = {"h5py": _adapt_h5py, "netCDF4": _adapt_netcdf4}
