"""Reopen a netCDF-4 file with h5py, which takes a tenth of the time that the netCDF library does.

A pass across many files opens each of them again for every batch. h5py only fetches the stored
numbers: it takes the place of the innermost of xarray's lazy arrays, and the outer ones decode.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import xarray as xr
from xarray.backends import BackendArray

from distarray.io import hdf5
from distarray.io.hdf5_updates import dataset_of

_BUILT_IN_FILTERS = {1, 2, 3}
"""HDF5's numbers for deflate, shuffle and Fletcher-32. Others need plugins that h5py may lack."""


class _StoredNumbers(BackendArray):
    """A dataset of h5py's, for indices that are slices."""

    def __init__(self, dataset: Any, dtype: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dtype

    def __getitem__(self, key: Any) -> Any:
        return self._dataset[key.tuple]


def _dataset_like(stored: Any, file: Any, group: str) -> Any:
    """The dataset that holds the numbers of xarray's array `stored`, if h5py reads it alike."""
    dataset = dataset_of(file, f"{group}/{stored.variable_name}")
    properties = dataset.id.get_create_plist()
    filters = {properties.get_filter(k)[0] for k in range(properties.get_nfilters())}
    alike = (dataset.shape, dataset.dtype) == (stored.shape, stored.dtype)
    return dataset if alike and filters <= _BUILT_IN_FILTERS else None


@contextmanager
def through_h5py(variable: xr.Variable, path: str, group: str) -> Iterator[None]:
    """In here, the lazy `variable` is read through h5py if it can be, and else as usual."""
    holder, stored = None, variable._data
    while hasattr(stored, "array"):
        holder, stored = stored, stored.array
    with ExitStack() as stack:
        dataset = None
        if type(stored).__name__ == "NetCDF4ArrayWrapper" and stored.dtype.kind in "iuf":
            with suppress(Exception):  # xarray's own reader will raise, if the file is at fault.
                dataset = _dataset_like(stored, stack.enter_context(hdf5.opened(path)), group)
        if dataset is not None and holder is not None:
            stack.callback(setattr, holder, "array", stored)
            holder.array = _StoredNumbers(dataset, stored.dtype)
        yield
