"""Taking, putting and sorting."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.autodiff.cotangents import Scatter
from distarray.autodiff.recording import as_operand, has_gradient
from distarray.autodiff.rules.views import along
from distarray.autodiff.table import constant, define, expand
from distarray.autodiff.tape import refuse
from distarray.autodiff.writes import write
from distarray.routines.indexing.keys import key_along

constant(np.argmax, np.argmin, np.nanargmax, np.nanargmin, np.argsort, np.argpartition, np.lexsort)
constant(np.nonzero, np.flatnonzero, np.argwhere, np.count_nonzero, np.searchsorted, np.all, np.any)


def _untaken(g: Any, home: Any, indices: Any, axis: int | None = -1) -> Any:
    if axis is None:
        return Scatter(np.unravel_index(indices % np.prod(home.shape), home.shape), g)
    return Scatter(key_along(home.shape, indices, normalize_axis_index(axis, home.ndim)), g)


def _unsorted(g: Any, a: Any, axis: int | None = -1) -> Any:
    ranks = np.argsort(np.argsort(a, axis, kind="stable"), 0 if axis is None else axis)
    return np.take_along_axis(g, ranks, 0 if axis is None else axis).reshape(a.shape)


define(np.take_along_axis, "arr indices axis", arr=_untaken)
define(np.sort, "a axis kind order stable", a=_unsorted)
define(np.bincount, "x weights minlength", weights=lambda g, x: g[x])


@expand(np.partition)
def _partition(a: Any, kth: Any, axis: int | None = -1, kind: Any = "introselect") -> Any:
    np.partition(np.broadcast_to(np.int8(0), a.size if axis is None else a.shape[axis]), kth)
    return np.sort(a, axis)


@expand(np.take)
def _take(
    a: Any, indices: Any, axis: int | None = None, out: None = None, mode: str = "raise"
) -> Any:
    a, axis = (np.ravel(a), 0) if axis is None else (a, axis)
    indices, n = as_operand(indices), a.shape[axis]
    if np.result_type(indices) == np.bool_:
        indices = indices * 1
    if mode != "raise":
        indices = {"wrap": np.remainder(indices, n), "clip": np.clip(indices, 0, n - 1)}[mode]
    taken = along(a, axis, indices)
    return taken.copy() if np.ndim(indices) == 0 else taken


@expand(np.compress)
def _compress(condition: Any, a: Any, axis: int | None = None) -> Any:
    return np.take(a, np.flatnonzero(condition), axis)


expand(np.extract)(lambda condition, arr: _compress(condition, arr))


@expand(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    return np.take(
        arr, np.delete(np.arange(arr.size if axis is None else arr.shape[axis]), obj), axis
    )


@expand(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    if np.any((a < 0) | (a >= len(choices))):
        raise ValueError("invalid entry in choice array")
    return np.select([a == k for k in range(len(choices))], list(choices))


@expand(np.diag, always=True)
def _diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        np.diag(np.empty((0,) * v.ndim))
        return np.diagonal(v, k)
    k = int(k)
    steps, matrix = np.arange(len(v)), np.zeros_like(v, shape=(len(v) + abs(k),) * 2)
    matrix[steps + max(-k, 0), steps + max(k, 0)] = v
    return matrix


expand(np.diagflat)(lambda v, k=0: _diag(np.ravel(v), k))


@expand(np.copyto, always=True)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if hasattr(src, "dtype") and not np.can_cast(src.dtype, dst.dtype, casting):
        raise TypeError(f"Cannot cast {src.dtype!r} to {dst.dtype!r} by the rule {casting!r}")
    write(dst, ..., src if where is True else np.where(where, src, dst))


@expand(np.put_along_axis, always=True)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    if axis is None:
        return _put(arr, indices, np.broadcast_to(values, indices.shape))
    return write(arr, key_along(arr.shape, indices, normalize_axis_index(axis, arr.ndim)), values)


def _cycled(values: Any, count: int) -> Any:
    values = as_operand(values)
    if np.size(values) == 1:
        return np.reshape(values, ())
    return np.ravel(values)[np.arange(count) % np.size(values)]


@expand(np.put, always=True)
def _put(a: Any, ind: Any, v: Any) -> None:
    flat = np.ravel(ind)
    write(a, np.unravel_index(flat + a.size * (flat < 0), a.shape), _cycled(v, flat.size))


@expand(np.fill_diagonal, always=True)
def _fill_diagonal(a: Any, val: Any) -> None:
    np.fill_diagonal(np.empty((1,) * a.ndim), 0)
    write(a, (np.arange(min(a.shape)),) * a.ndim, _cycled(val, min(a.shape)))


@expand(np.putmask, always=True)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    if np.shape(values) != a.shape and np.size(values) > 1:
        values = _cycled(values, a.size).reshape(a.shape)
    write(a, ..., np.where(mask, values, a))


@expand(np.quantile)
def _quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    if method != "linear" or has_gradient(q):
        refuse("quantile has a derivative rule for method='linear' and constant q alone")
    np.quantile([0.0], q)
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    moved = np.moveaxis(a, axes, range(len(axes)))
    ordered = np.sort(moved.reshape(-1, *moved.shape[len(axes) :]), 0)
    position = np.asarray(q) * (len(ordered) - 1)
    low, high = np.floor(position).astype(int), np.ceil(position).astype(int)
    weight = np.reshape(position - low, position.shape + (1,) * (ordered.ndim - 1))
    found = ordered[low] + (ordered[high] - ordered[low]) * weight.astype(a.dtype)
    found = np.where(np.isnan(ordered[-1]), np.nan, found)
    kept = [1 if k in axes else n for k, n in enumerate(a.shape)]
    return found.reshape(*position.shape, *kept) if keepdims else found[()]


@expand(np.percentile)
def _percentile(a: Any, q: Any, axis: Any = None, **options: Any) -> Any:
    return np.quantile(a, np.true_divide(q, 100), axis, **options)


@expand(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantile(a, 0.5, axis, keepdims=keepdims)
