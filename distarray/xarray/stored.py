"""A variable that is still in its files. Selecting and joining are local, and read nothing."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeGuard

import numpy as np
import xarray as xr
from numpy.lib.mixins import NDArrayOperatorsMixin

from distarray.arrays.array import DistArray
from distarray.arrays.nests import map_nested
from distarray.comm.mesh import DeviceMesh
from distarray.io.arguments import agree
from distarray.io.errors import reading
from distarray.io.handles import held
from distarray.io.sources import Joined, Region, Selected, Source, Taken, as_slices, read_array
from distarray.io.stamps import Stamp
from distarray.layout.grid import row_layout
from distarray.layout.placements import Shard
from distarray.streaming.arrays import backed_by
from distarray.xarray import selection
from distarray.xarray.internals import LazyArray
from distarray.xarray.reopening import through_h5py

PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")


class LazyVariable(Source):
    """A variable of a dataset that xarray has opened, and decodes as it reads."""

    def __init__(
        self,
        path: str,
        dataset: xr.Dataset,
        name: Any,
        group: str,
        reopen: Callable[[], xr.Dataset],
    ) -> None:
        self._path, self._dataset, self._variable = path, dataset, dataset.variables[name]
        self._key, self._reopen, self.name = name, reopen, f"{name} in {path}"
        self._stamp = Stamp(path, f"{group}/{name}", self._has_only_grown)
        self.stamps, self._group = (self._stamp,), group
        self.files = () if "://" in path else (path,)
        self.shape, self.dtype = self._variable.shape, self._variable.dtype
        chunk = [
            self._variable.encoding.get("preferred_chunks", {}).get(d) for d in self._variable.dims
        ]
        if all([isinstance(n, int) and n for n in chunk]):
            self.chunk = tuple(chunk)

    def read(self, region: Region, out: Any) -> None:
        with reading(self._path, "a dataset"), held(self, self._open):
            out[...] = self._variable[as_slices(region)].values

    @contextmanager
    def _open(self) -> Iterator[None]:
        self._stamp.check()
        with briefly_open(self._dataset), through_h5py(self._variable, self._path, self._group):
            yield

    def _has_only_grown(self) -> bool:
        """Whether the file is the same one, and something else has added to it in place."""
        then, now = self._stamp.opened, self._stamp.now()
        if not (then and now and then.inode == now.inode):
            return False
        old, new = self._dataset, self._reopen()
        if (variable := new.variables.get(self._key)) is None:
            return False
        gained = [new.sizes.get(dim, -1) - n for dim, n in old.sizes.items()]
        grown = any(gained) or len(new.variables) > len(old.variables) or now.size > then.size
        if not grown or min(gained) < 0 or _coding(variable) != _coding(self._variable):
            return False
        labels = [(old.variables[k], new.variables.get(k)) for k in old.dims if k in old.variables]
        return all([b is not None and a.equals(b[: len(a)]) for a, b in labels])


def _coding(variable: xr.Variable) -> str:
    return repr([variable.ndim, *map(variable.encoding.get, (*PACKING, "units", "chunks"))])


@contextmanager
def briefly_open(dataset: xr.Dataset) -> Iterator[None]:
    """xarray reopens a file when need be. Left open, it would keep its lock and its cache."""
    try:
        yield
    finally:
        if dataset._close:  # The public method works only once.
            dataset._close()


class Unread(NDArrayOperatorsMixin, LazyArray):
    """What xarray holds in place of a `DistArray` until the values are needed.

    It stands for ``source.transpose(order)``, so that files are read in their own order. `axis` is
    the axis of the source to shard, if one was asked for. Reading is collective; the array is kept.
    """

    def __init__(
        self, source: Source, mesh: DeviceMesh, axis: int | None, order: Sequence[int] = ()
    ) -> None:
        self._source, self._mesh, self._axis = source, mesh, axis
        self._order = list(order or range(len(source.shape)))
        self._array: DistArray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([self._source.shape[axis] for axis in self._order])

    @property
    def dtype(self) -> Any:
        return self._source.dtype

    def get_duck_array(self) -> DistArray:
        """The array, which the first call reads if it is small."""
        if self._array is None:
            self._array = self._opened(always_unread=False)
        return self._array

    def streamed(self) -> DistArray:
        """An array for a save to read a tile at a time, however small it is. Collective."""
        return self._opened(always_unread=True)

    def _opened(self, always_unread: bool) -> DistArray:
        source, mesh = self._source, self._mesh
        agree(mesh._transport, "reading", lambda: {"variables": (source.name, source.shape)})
        placements: Any = None if self._axis is None else [Shard(self._axis)] * mesh.ndim
        if placements is None and mesh.ndim == 1:  # Files and chunks hold whole fields.
            placements = row_layout(mesh._shape, source.shape).placements
        x = backed_by(source, mesh, placements, always_unread)
        x = read_array(source, mesh, placements) if x is None else x
        return x if self._order == sorted(self._order) else x.transpose(self._order)

    @property
    def files(self) -> tuple[str, ...]:
        """The paths that it lies in."""
        return self._source.files

    def sharded_along(self, axis: int) -> "Unread":
        """The same, to be read in another layout."""
        return Unread(self._source, self._mesh, self._order[axis], self._order)

    def with_new_axis(self) -> "Unread":
        """``self[None]``."""
        order = [0, *[axis + 1 for axis in self._order]]
        axis = None if self._axis is None else self._axis + 1
        return Unread(Selected(self._source, (None, ...)), self._mesh, axis, order)

    def _selected(self, key: Sequence[Any]) -> "Unread":
        """Each axis indexed on its own."""
        source = self._source
        basic: list[Any] = [slice(None)] * self.ndim
        for axis, item in zip(self._order, key):
            item = item if selection.is_basic(item) else np.asarray(item)[()]
            if selection.is_basic(item):
                basic[axis] = item
            else:
                source = Taken(source, np.arange(source.shape[axis])[item], axis)
        kept = [axis for axis, item in enumerate(basic) if isinstance(item, slice)]
        order = [kept.index(axis) for axis in self._order if axis in kept]
        sharded = kept.index(self._axis) if self._axis in kept else None
        return Unread(Selected(source, tuple(basic)), self._mesh, sharded, order)

    def __getitem__(self, indexer: Any) -> Any:
        return self._oindex_get(indexer)

    def _oindex_get(self, indexer: Any) -> Any:
        if self._array is None:
            return self._selected(indexer.tuple)
        return selection.get_outer(self._array, indexer.tuple)

    def _vindex_get(self, indexer: Any) -> Any:
        if self._array is not None:
            return selection.get_points(self._array, indexer.tuple)
        around: list[Any] = [slice(None)] * self.ndim
        key = list(indexer.tuple)
        for axis, item in enumerate(key):
            if isinstance(item, slice):
                around[axis], key[axis] = item, slice(None)
            elif isinstance(item, np.ndarray):
                wanted, places = np.unique(np.arange(self.shape[axis])[item], return_inverse=True)
                around[axis], key[axis] = wanted, places.reshape(item.shape)
        return selection.get_points(self._selected(around).get_duck_array(), tuple(key))

    def __setitem__(self, indexer: Any, value: Any) -> None:
        self.get_duck_array()[indexer.tuple] = value

    def _oindex_set(self, indexer: Any, value: Any) -> None:
        selection.set_outer(self.get_duck_array(), indexer.tuple, value)

    def _vindex_set(self, indexer: Any, value: Any) -> None:
        selection.set_points(self.get_duck_array(), indexer.tuple, value)

    def transpose(self, order: Any) -> Any:
        if self._array is None:
            return Unread(self._source, self._mesh, self._axis, [self._order[k] for k in order])
        return self._array.transpose(order)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self.get_duck_array().astype(dtype, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function is np.result_type:
            return function(*[a.dtype if isinstance(a, Unread) else a for a in args])
        if function is np.concatenate and len(args) == 1 and set(kwargs) <= {"axis"}:
            parts: Sequence[Any] = args[0]
            if all([is_unread(part) and part._order == self._order for part in parts]):
                joined = Joined([p._source for p in parts], self._order[kwargs.get("axis", 0)])
                return Unread(joined, self._mesh, self._axis, self._order)
        return function(
            *map_nested(as_distributed, args), **{k: as_distributed(v) for k, v in kwargs.items()}
        )

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        kwargs = {name: map_nested(as_distributed, value) for name, value in kwargs.items()}
        return getattr(ufunc, method)(*map(as_distributed, inputs), **kwargs)

    def __deepcopy__(self, memo: Any) -> Any:
        if self._array is None:
            return Unread(self._source, self._mesh, self._axis, self._order)
        return self._array.copy()

    def __repr__(self) -> str:
        return f"Unread({self._source.name})" if self._array is None else repr(self._array)

    def _repr_inline_(self, width: int) -> str:
        return "DistArray, not read yet" if self._array is None else "DistArray"


def as_distributed(value: Any) -> Any:
    """The `DistArray` that `value` stands for, if it is one of xarray's unread variables."""
    return value.get_duck_array() if isinstance(value, Unread) else value


def is_unread(data: Any) -> TypeGuard[Unread]:
    """Whether the values of `data` are still only in their files."""
    return isinstance(data, Unread) and data._array is None


def is_distributed(variable: xr.Variable) -> bool:
    """Whether `variable` holds a `DistArray`, or will once it is read. Local."""
    return isinstance(variable._data, (DistArray, Unread))


def is_spread(variable: xr.Variable) -> bool:
    """Whether using the values of `variable` is collective."""
    data = variable._data
    data = data._array if isinstance(data, Unread) and data._array is not None else data
    return isinstance(data, Unread) or (isinstance(data, DistArray) and not data._layout.replicated)
