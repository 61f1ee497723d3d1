"""A variable that is still in its files. Selecting and joining read nothing; any other use does."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.mixins import NDArrayOperatorsMixin

from distarray.arrays.array import DistArray
from distarray.arrays.nests import map_nested
from distarray.comm.mesh import DeviceMesh
from distarray.io.arguments import agree
from distarray.io.errors import FileFormatError, reading
from distarray.io.sources import Joined, Region, Selected, Source, Taken, as_slices, read_array
from distarray.layout.placements import Shard
from distarray.xarray import selection
from distarray.xarray.internals import LazyArray


class LazyVariable(Source):
    """A variable of a dataset that xarray has opened, and decodes as it reads."""

    def __init__(self, path: str, dataset: xr.Dataset, name: Any) -> None:
        self._path, self._dataset, self._variable = path, dataset, dataset.variables[name]
        self.name, self._inode = f"{name} in {path}", _inode(path)
        self.shape, self.dtype = self._variable.shape, self._variable.dtype
        chunk = [
            self._variable.encoding.get("preferred_chunks", {}).get(d) for d in self._variable.dims
        ]
        if all([isinstance(n, int) and n for n in chunk]):
            self.chunk = tuple(chunk)

    def read(self, region: Region, out: Any) -> None:
        if _inode(self._path) != self._inode:
            raise FileFormatError(
                f"{self._path} has been replaced or removed since it was opened; call load() on "
                "the dataset before that, or open it again"
            )
        with reading(self._path, "a dataset"), briefly_open(self._dataset):
            out[...] = self._variable[as_slices(region)].values


@contextmanager
def briefly_open(dataset: xr.Dataset) -> Iterator[None]:
    """xarray reopens a file when need be. Left open, it would keep its lock and its cache."""
    try:
        yield
    finally:
        if dataset._close:  # The public method works only once.
            dataset._close()


def _inode(path: str) -> int | None:
    return os.stat(path).st_ino if os.path.exists(path) else None


class Unread(NDArrayOperatorsMixin, LazyArray):
    """What xarray holds in place of a `DistArray` until the values are needed.

    Reading is collective, and the array is kept. `axis` is the one to shard, if one was asked for.
    """

    def __init__(self, source: Source, mesh: DeviceMesh, axis: int | None) -> None:
        self._source, self._mesh, self._axis = source, mesh, axis
        self._array: DistArray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._source.shape

    @property
    def dtype(self) -> Any:
        return self._source.dtype

    def get_duck_array(self) -> DistArray:
        """The array, which the first call reads."""
        if self._array is None:
            source, mesh = self._source, self._mesh
            agree(mesh._transport, "reading", lambda: {"variables": (source.name, source.shape)})
            placements = None if self._axis is None else [Shard(self._axis)] * mesh.ndim
            self._array = read_array(source, mesh, placements)
        return self._array

    def __getitem__(self, indexer: Any) -> Any:
        return self._oindex_get(indexer)

    def _oindex_get(self, indexer: Any) -> Any:
        if self._array is not None:
            return selection.get_outer(self._array, indexer.tuple)
        key = [k if selection.is_basic(k) else np.asarray(k)[()] for k in indexer.tuple]
        source = self._source
        for axis, item in enumerate(key):
            if not selection.is_basic(item):
                source = Taken(source, np.arange(source.shape[axis])[item], axis)
        source = Selected(source, tuple([k if selection.is_basic(k) else slice(None) for k in key]))
        kept = [axis for axis, item in enumerate(key) if not isinstance(item, (int, np.integer))]
        return Unread(source, self._mesh, kept.index(self._axis) if self._axis in kept else None)

    def _vindex_get(self, indexer: Any) -> Any:
        if self._array is not None:
            return selection.get_points(self._array, indexer.tuple)
        source, key = self._source, list(indexer.tuple)
        for axis, item in enumerate(key):
            if isinstance(item, slice):
                source, key[axis] = Selected(source, (*[slice(None)] * axis, item)), slice(None)
            elif isinstance(item, np.ndarray):
                wanted, places = np.unique(np.arange(self.shape[axis])[item], return_inverse=True)
                source, key[axis] = Taken(source, wanted, axis), places.reshape(item.shape)
        around = Unread(source, self._mesh, self._axis)
        return selection.get_points(around.get_duck_array(), tuple(key))

    def __setitem__(self, indexer: Any, value: Any) -> None:
        self.get_duck_array()[indexer.tuple] = value

    def _oindex_set(self, indexer: Any, value: Any) -> None:
        selection.set_outer(self.get_duck_array(), indexer.tuple, value)

    def _vindex_set(self, indexer: Any, value: Any) -> None:
        selection.set_points(self.get_duck_array(), indexer.tuple, value)

    def transpose(self, order: Any) -> Any:
        return self.get_duck_array().transpose(order)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self.get_duck_array().astype(dtype, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.result_type:
            return function(*[a.dtype if isinstance(a, Unread) else a for a in args])
        if function is np.concatenate and len(args) == 1 and set(kwargs) <= {"axis"}:
            parts: Sequence[Any] = args[0]
            if all([isinstance(part, Unread) and part._array is None for part in parts]):
                axis = normalize_axis_index(kwargs.get("axis", 0), self.ndim)
                return Unread(Joined([p._source for p in parts], axis), self._mesh, self._axis)
        return function(*map_nested(_read, args), **{k: _read(v) for k, v in kwargs.items()})

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        kwargs = {name: map_nested(_read, value) for name, value in kwargs.items()}
        return getattr(ufunc, method)(*map(_read, inputs), **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        if self._array is None:
            return Unread(self._source, self._mesh, self._axis)
        return self._array.copy()

    def __repr__(self) -> str:
        return f"Unread({self._source.name})" if self._array is None else repr(self._array)

    def _repr_inline_(self, width: int) -> str:
        return "DistArray, not read yet" if self._array is None else "DistArray"


def _read(value: Any) -> Any:
    return value.get_duck_array() if isinstance(value, Unread) else value


def is_distributed(variable: xr.Variable) -> bool:
    """Whether `variable` holds a `DistArray`, or will once it is read. Local."""
    return isinstance(variable._data, (DistArray, Unread))


def is_spread(variable: xr.Variable) -> bool:
    """Whether using the values of `variable` is collective."""
    data = variable._data
    data = data._array if isinstance(data, Unread) and data._array is not None else data
    return isinstance(data, Unread) or (isinstance(data, DistArray) and not data._layout.replicated)
