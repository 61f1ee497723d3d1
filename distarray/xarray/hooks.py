"""Every change that distarray makes to xarray. Only a program that imports both gets them.

xarray lets other libraries take over its work only for lazy, chunked arrays such as Dask's. So some
of its inner functions are wrapped here. Each wrapper leaves any call without a distributed array to
the original.
"""

import functools
import importlib
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from _distarray_engine import Backend
from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import as_array
from distarray.errors import UnsupportedError
from distarray.graph.links import link
from distarray.graph.unread import unread_among
from distarray.io.arguments import is_ordinary, on_host
from distarray.primitives.movement.redistribution import assign
from distarray.settings import config
from distarray.streaming.arrays import as_unread, is_streamed
from distarray.xarray import blockwise, grouping, internals, masks, replicas, selection, writing
from distarray.xarray.stored import is_distributed, is_spread, is_unread

HOOKS: dict[str, Callable[..., Any]] = {}
"""By ``module:name`` under xarray: a function of the original and of its arguments."""


def install() -> None:
    """Wrap all of `HOOKS`, or none if one is missing, and register the engine."""
    found = []
    for place, hook in HOOKS.items():
        module, _, path = place.partition(":")
        *owners, name = path.split(".")
        owner = functools.reduce(getattr, owners, importlib.import_module(f"xarray.{module}"))
        found.append((owner, name, _wrapped(getattr(owner, name), hook)))
    for owner, name, wrapper in found:
        setattr(owner, name, wrapper)
    internals.BACKEND_ENTRYPOINTS["distarray"] = (None, Backend)


def _wrapped(original: Any, hook: Callable[..., Any]) -> Any:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return hook(original, *args, **kwargs)

    return wrapper


def _hook(*places: str) -> Callable[[Callable[..., Any]], None]:
    return lambda hook: HOOKS.update(dict.fromkeys(places, hook))


def _variables(obj: Any) -> list[xr.Variable]:
    if isinstance(obj, xr.DataTree):
        return [variable for node in obj.subtree for variable in node.variables.values()]
    if isinstance(obj, xr.DataArray):
        return [obj.variable, *obj.coords.variables.values()]
    return list(obj.variables.values())


def _indexing(function: Callable[..., Any]) -> Callable[..., Any]:
    """xarray indexes array-API arrays by the standard's rules, which lack most of NumPy's."""

    def hook(original: Any, adapter: Any, indexer: Any, *value: Any) -> Any:
        if isinstance(adapter.array, DistArray):
            return function(adapter.array, indexer.tuple, *value)
        return original(adapter, indexer, *value)

    return hook


_ADAPTER = "core.indexing:ArrayApiIndexingAdapter"
HOOKS[f"{_ADAPTER}._oindex_get"] = _indexing(selection.get_outer)
HOOKS[f"{_ADAPTER}._oindex_set"] = _indexing(selection.set_outer)
HOOKS[f"{_ADAPTER}._vindex_get"] = _indexing(selection.get_points)
HOOKS[f"{_ADAPTER}._vindex_set"] = _indexing(selection.set_points)


@_hook("core.dataset:Dataset._validate_indexers")
def _indexers(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    return ((dim, _plain_scalar(item)) for dim, item in original(dataset, *args, **kwargs))


@_hook("core.variable:Variable._broadcast_indexes")
def _key(original: Any, variable: Any, key: Any) -> Any:
    return original(variable, tuple(map(_plain_scalar, _items(variable, key))))


def _items(variable: Any, key: Any) -> tuple[Any, ...]:
    key = variable._item_key_to_tuple(key)
    return key if isinstance(key, tuple) else (key,)


def _plain_scalar(item: Any) -> Any:
    """xarray knows that an index without axes drops a dimension only if it is NumPy's."""
    if isinstance(item, xr.Variable) and not item.ndim and is_distributed(item):
        return item.copy(data=item.data.to_numpy())
    return item.to_numpy() if isinstance(item, DistArray) and not item.ndim else item


@_hook("core.variable:Variable.__getitem__")
def _look_up(original: Any, variable: Any, key: Any) -> Any:
    """A plain coordinate would gather a field of indices into it, such as `argmax` gives."""
    for item in _items(variable, key):
        field = isinstance(item, xr.Variable) and item.ndim > 1 and is_spread(item)
        if field and not is_distributed(variable) and variable.dtype.kind in "biufcmM":
            data = as_array(variable.values, item.data._mesh)
            variable = variable.to_base_variable().copy(data=data)
    return original(variable, key)


@_hook(f"{_ADAPTER}.__getitem__")
def _slice(original: Any, adapter: Any, indexer: Any) -> Any:
    """In xarray a single element is a view, unless it comes from a file. All ranks get a copy."""
    x, picked = adapter.array, original(adapter, indexer)
    if not (isinstance(picked, DistArray) and picked._scalar) or unread_among([x]):
        return picked
    view = x[(*indexer.tuple, ...)]
    if view._layout.replicated:
        return view
    link(view, copy := picked[...], assign)
    return copy


@_hook("core.variable:Variable.set_dims")
def _add_dims(original: Any, variable: Any, dim: Any, shape: Any = None) -> Any:
    """xarray reads a variable to give it a dimension, as it does to files of one step each."""
    if is_unread(variable._data):
        names = [dim] if isinstance(dim, str) else list(dim)
        lengths = dim if isinstance(dim, Mapping) else {}
        lengths = lengths if shape is None else dict(zip(names, shape))
        for name in names:
            if name not in variable.dims and lengths.get(name, 1) == 1:
                data = variable._data.with_new_axis()
                variable = variable._replace(dims=(name, *variable.dims), data=data)
    return original(variable, dim, shape)


@_hook("core.variable:Variable.load")
def _load(original: Any, variable: Any, **options: Any) -> Any:
    """A large variable stays in its files when it is used, but not when it is loaded."""
    original(variable, **options)
    if unread_among(find_arrays([x := variable._data], [])):
        x.wait()  # A view stays one, and its parent stays unread until either is written to.
    return variable


@_hook("core.dataarray:DataArray.groupby", "core.dataset:Dataset.groupby")
def _group(original: Any, obj: Any, group: Any = None, **options: Any) -> Any:
    labels = obj[group] if isinstance(group, str) and group in _names(obj) else group
    large = isinstance(labels, xr.DataArray) and labels.nbytes > config.gather_limit
    if large and is_spread(labels.variable) and not any(options.values()):
        return masks.GroupsByMask(obj, labels)
    return original(obj, group, **options)


def _names(obj: Any) -> Any:
    return obj.variables if isinstance(obj, xr.Dataset) else obj.coords


@_hook("core.groupby:GroupBy._binary_op")
def _combine_with_groups(original: Any, grouped: Any, other: Any, *args: Any, **kwargs: Any) -> Any:
    """xarray repeats `other` for each member, and would do so on every rank if all have it."""
    obj = grouped._original_obj
    spread = [variable for variable in _variables(obj) if is_spread(variable)]
    if spread and isinstance(other, (xr.DataArray, xr.Dataset)):
        other, largest = other.copy(deep=False), max(spread, key=lambda each: each.nbytes)
        parts = [other] if isinstance(other, xr.DataArray) else other.data_vars.values()
        for variable in [part.variable for part in parts] if is_streamed(largest.data) else ():
            if variable.ndim and variable.dtype.kind in "biufc" and not is_spread(variable):
                whole = as_array(variable.data, largest.data._mesh)
                variable.data = as_unread(whole, largest.nbytes)
    return original(grouped, other, *args, **kwargs)


@_hook("core.groupby:_resolve_group")
def _labels_of_groups(original: Any, *args: Any) -> Any:
    """xarray lists the members of all groups, so every rank needs all the labels."""
    labels = original(*args)
    if isinstance(labels, xr.DataArray) and is_distributed(labels.variable):
        return labels.copy(deep=False, data=labels.values)
    return labels


@_hook("computation.computation:to_like_array")
def _labels_for_idxmax(original: Any, labels: Any, like: Any) -> Any:
    """Every rank has the labels already. Those that are objects, as cftime's dates, stay plain."""
    if not isinstance(like, DistArray):
        return original(labels, like)
    return labels if labels.dtype.hasobject else as_array(labels, like._mesh)


@_hook("core.missing:push")
def _push(original: Any, array: Any, n: Any, axis: int, **options: Any) -> Any:
    if isinstance(array, DistArray):
        return blockwise.fill_forward(array, n, axis)
    return original(array, n, axis, **options)


@_hook("computation.apply_ufunc:apply_variable_ufunc")
def _apply(original: Any, func: Any, *args: Any, **options: Any) -> Any:
    declared = options.get("vectorize") or options.get("dask") == "parallelized"
    variables = [arg if isinstance(arg, xr.Variable) else None for arg in args]
    if (options.get("dask") == "allowed" and not declared) or not any(
        [is_spread(variable) for variable in variables if variable is not None]
    ):
        return original(func, *args, **options)
    signature, dtypes = options["signature"], options.get("output_dtypes")
    cores = list(map(len, signature.input_core_dims))

    def run(*data: Any) -> Any:
        if not declared:
            return blockwise.on_whole_arrays(func, data)
        if not options.get("vectorize"):
            return blockwise.on_slices(func, data, cores)
        excluded = options.get("exclude_dims", frozenset())
        cored = signature.to_gufunc_string(excluded) if signature.all_core_dims else None
        return blockwise.vectorized(func, data, cores, cored, dtypes)

    return original(run, *args, **(options | {"vectorize": False}))


def _keeps_attrs(options: dict[str, Any]) -> bool:
    asked = options.get("keep_attrs")
    return bool(xr.get_options()["keep_attrs"] if asked is None else asked)  # "default" is true.


@_hook("core.groupby:DataArrayGroupByBase.reduce", "core.groupby:DatasetGroupByBase.reduce")
def _reduce_groups(original: Any, grouped: Any, func: Any, dim: Any = None, **options: Any) -> Any:
    keep = _keeps_attrs(options)
    ours = ("axis", "keep_attrs", "shortcut", "keepdims", "numeric_only")
    passed = {name: value for name, value in options.items() if name not in ours}

    def reducer(variable: xr.Variable, dims: list[Any]) -> xr.Variable:
        whole = len(dims) == variable.ndim != 1 and isinstance(grouped._obj, xr.Dataset)
        return variable.reduce(func, None if whole else dims, keep_attrs=keep, **passed)

    splittable = grouping.is_plain_reduction(func, passed)
    if splittable and options.get("axis") is None and not options.get("keepdims"):
        numeric_only = options.get("numeric_only", False)
        result = grouping.reduce_groups(grouped, reducer, dim, keep, numeric_only)
        if result is not NotImplemented:
            return result
    return original(grouped, func, dim, **options)


@_hook("core.groupby:GroupBy.quantile")
def _quantile_of_groups(
    original: Any, grouped: Any, q: Any, dim: Any = None, **options: Any
) -> Any:
    keep = _keeps_attrs(options)
    passed: dict[str, Any] = options | {"keep_attrs": keep}
    result = NotImplemented

    def reducer(variable: xr.Variable, dims: list[Any]) -> xr.Variable:
        return variable.quantile(q, dims, **passed) if dims else variable

    if grouped._stacked_dim is None:
        levels = np.asarray(q, np.float64)
        result = grouping.reduce_groups(grouped, reducer, dim, keep, False, quantile=levels)
    return original(grouped, q, dim, **options) if result is NotImplemented else result


@_hook(
    "core._aggregations:contains_only_chunked_or_numpy",
    "core.groupby:contains_only_chunked_or_numpy",
)
def _suits_flox(original: Any, obj: Any) -> Any:
    """A variable that is not read yet would pass for NumPy's, and flox would gather it."""
    return original(obj) and not any(map(is_distributed, _variables(obj)))


@_hook("backends.api:_dataset_from_backend_dataset")
def _finish_opening(
    original: Any, dataset: Any, file: Any, engine: Any, *args: Any, **kw: Any
) -> Any:
    """xarray's cache and its copy on writing would gather, and Dask would read from threads."""
    if engine not in ("distarray", Backend):
        return original(dataset, file, engine, *args, **kw)
    ours = {name: v._data for name, v in dataset.variables.items()}
    dataset = original(dataset, file, engine, None, *args[1:], **kw)
    for name in ours.keys() - dataset.xindexes.keys():
        dataset.variables[name].data = ours[name]
    return dataset


@_hook("backends.writers:to_netcdf")
def _to_netcdf(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(is_distributed, _variables(dataset))):
        return original(dataset, *args, **kwargs)
    options = inspect.signature(original).bind(dataset, *args, **kwargs).arguments
    path = options.pop("path_or_file", None)
    if options.pop("multifile", False):
        _refuse("save_mfdataset")
    if any(map(is_spread, _variables(dataset))) or (
        options.get("mode") == "a" and is_ordinary(path)
    ):
        return writing.to_netcdf(path=path, **options)
    options["dataset"] = _plain(dataset)
    if not is_ordinary(path) or not options.get("compute", True):
        return original(path_or_file=path, **options)
    return replicas.write(path, lambda draft: original(path_or_file=draft, **options))


@_hook("backends.writers:to_zarr")
def _to_zarr(original: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(is_distributed, _variables(dataset))):
        return original(dataset, *args, **kwargs)
    options = inspect.signature(original).bind(dataset, *args, **kwargs).arguments
    path, mode = options.pop("store", None), options.pop("mode", None)
    parts = [options.get(name) for name in ("group", "append_dim", "region")]
    afresh = mode in (None, "w", "w-") and not any(parts) and options.get("compute", True)
    if any(map(is_spread, _variables(dataset))) or not (afresh and writing.is_local(path)):
        return writing.to_zarr(path=path, mode=mode, **options)
    options |= {"dataset": _plain(dataset), "mode": "w"}
    return replicas.write(path, lambda draft: original(store=draft, **options), True, mode == "w")


def _plain(dataset: xr.Dataset) -> xr.Dataset:
    plain = dataset.copy()
    for variable in filter(is_distributed, _variables(plain)):
        variable.data = on_host(variable.data)
    return plain


@_hook("backends.writers:_datatree_to_netcdf", "backends.writers:_datatree_to_zarr")
def _write_tree(original: Any, tree: Any, *args: Any, **kwargs: Any) -> Any:
    if any(map(is_distributed, _variables(tree))):
        _refuse("a DataTree")
    return original(tree, *args, **kwargs)


def _refuse(what: str) -> None:
    raise UnsupportedError(
        f"{what} cannot write distributed data; call distarray.xarray.to_netcdf or to_zarr for "
        "each dataset, with mode='a' and group= for several in one file"
    )
