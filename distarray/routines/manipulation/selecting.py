"""Functions that drop, repeat or add entries along an axis. Results stay where they fall."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.operands import arrays, as_array, mesh_of, operand, proxy, store
from distarray.arrays.registry import routine
from distarray.graph.sharded import with_strides
from distarray.layout.grid import GridLayout, default_layout
from distarray.layout.strides import memory_order, ordered_strides
from distarray.primitives.selecting import compaction
from distarray.primitives.selecting.bounds import check_extremes, check_index
from distarray.primitives.viewing import views
from distarray.routines.indexing.brackets import assignable
from distarray.routines.indexing.index_arrays import integers, truth
from distarray.routines.indexing.taking import take
from distarray.routines.manipulation.axes import moveaxis, with_axis
from distarray.routines.memory_order import c_ordered, fortran_if


def _at(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def _chosen(x: DistArray, mask: DistArray, axis: int) -> DistArray:
    """The entries along `axis` that `mask` selects. Brackets put that axis first in memory."""
    within_rows = axis and compaction.lies_in_runs(x, x.ndim)
    chosen: DistArray = take(x, np.flatnonzero(mask), axis) if within_rows else x[_at(axis, mask)]
    return chosen


def _ones_along(x: DistArray, axis: int, dtype: Any) -> DistArray:
    """A one for each position along `axis`, on the ranks that hold that position of `x`."""
    layout, length = x._layout.reduced, x.shape[axis]
    if isinstance(layout, GridLayout):
        layout = layout.replace(shape=(length,), splits=[layout.splits[axis]])
    else:
        layout = default_layout(layout.mesh_shape, (length,))
    return generate(x._mesh, layout, np.dtype(dtype), lambda block, _: block.fill(1))


@routine(np.compress)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    mask, x, *_ = arrays(condition, a, *[] if out is None else [out])
    if mask.ndim != 1:
        raise ValueError("condition must be a 1-d array")
    x, axis = with_axis(x if x.ndim else x[None], axis)
    mask, length = truth(mask), min(len(mask), x.shape[axis])
    if length < len(mask) and mask[length:].any():
        raise IndexError(f"condition selects entries out of bounds for axis {axis} of {x.shape}")
    return store(out, c_ordered(_chosen(x[_at(axis, slice(length))], mask[:length], axis)))


@routine(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    mask, x = arrays(condition, arr)
    return x[truth(mask)] if mask.shape == x.shape else compress(mask.ravel(), x)


@routine(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> DistArray:
    mesh = mesh_of(a, repeats)
    x, counts = as_array(a, mesh), integers(repeats, mesh)
    x, axis = with_axis(x if x.ndim else x[None], axis)
    if counts.ndim > 1 or counts.size not in (1, x.shape[axis]):
        raise ValueError(
            f"operands could not be broadcast together with shape {x.shape[axis : axis + 1]} "
            f"{counts.shape}"
        )

    def check(_: int, count: int) -> None:
        if count < 0:
            raise ValueError("repeats may not contain negative values.")

    check_extremes([counts], check)
    return compaction.repeat(x, counts.item() if counts.size == 1 else counts, axis)


def _positions(obj: Any, x: DistArray) -> Any:
    """The `obj` of `delete` or `insert`, other than a slice, as a distributed or plain array."""
    array = operand(obj, x._mesh)
    if isinstance(array, DistArray):
        return array
    return np.asarray(array, None if np.size(array) or array is obj else np.intp)


@routine(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> DistArray:
    x, axis = with_axis(as_array(arr, mesh_of(arr, obj)), axis)
    if not isinstance(obj, slice):
        obj = _positions(obj, x)
        if obj.dtype == bool and obj.shape != (x.shape[axis],):
            raise ValueError(
                "boolean array argument obj to delete must be one dimensional and match the axis "
                f"length of {x.shape[axis]}"
            )
        if isinstance(obj, np.ndarray) and obj.size == 1 and obj.dtype.kind in "iu":
            check_index(index := obj.item(), axis, x.shape[axis])
            index %= x.shape[axis]
            parts: list[Any] = [x[_at(axis, slice(index))], x[_at(axis, slice(index + 1, None))]]
            return fortran_if(x, as_array(np.concatenate(parts, axis, dtype=x.dtype), x._mesh))
    kept = _ones_along(x, axis, bool)
    kept[obj] = False
    if isinstance(obj, slice):
        return fortran_if(x, _chosen(x, kept, axis))
    result = _chosen(x, kept, axis)  # NumPy uses brackets here.
    order = [axis, *[k for k in memory_order(x.shape, x._strides) if k != axis]]
    return with_strides(result, ordered_strides(result.shape, order))


@routine(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> DistArray:
    x, axis = with_axis(as_array(arr, mesh_of(arr, obj, values)), axis)
    length = x.shape[axis]
    where = np.arange(*obj.indices(length)) if isinstance(obj, slice) else _positions(obj, x)
    if where.ndim > 1 or (where.dtype == bool and not where.ndim):
        raise ValueError("index array argument obj to insert must be one dimensional or scalar")
    if where.dtype == bool:
        where = np.flatnonzero(where)
    if where.size == 1:
        return fortran_if(x, _insert_run(x, where, values, axis))
    if where.dtype.kind not in "iu" or (
        where.size and not -length <= int(where.min()) <= int(where.max()) <= length
    ):
        raise IndexError(f"insert takes integers in [{-length}, {length}] for axis {axis}")
    where = where.astype(np.intp)
    where += length * (where < 0)
    if length:
        # Make room by repeating the entry that follows each insertion, or the last.
        counts = _ones_along(x, axis, np.intp)
        np.add.at(counts, np.minimum(where, length - 1), 1)
        result = repeat(x, counts, axis)
    else:
        shape = (*x.shape[:axis], where.size, *x.shape[axis + 1 :])
        result = as_array(np.empty_like(x, shape=shape), x._mesh)
    where[np.argsort(where, kind="stable")] += np.arange(where.size, like=where)
    result[_at(axis, where)] = values
    return fortran_if(x, result)


def _insert_run(x: DistArray, where: Any, values: Any, axis: int) -> DistArray:
    """`x` with all `values` inserted at one place."""
    index, length = operator.index(where.item()), x.shape[axis]
    if not -length <= index <= length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    new = as_array(assignable(values, x), x._mesh).astype(x.dtype, copy=False)
    new = views.with_new_axes(new, range(x.ndim - new.ndim)) if new.ndim < x.ndim else new
    new = new if where.ndim else moveaxis(new, 0, axis)
    run = np.broadcast_to(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]))
    parts: list[Any] = [x[_at(axis, slice(index))], run, x[_at(axis, slice(index, None))]]
    return as_array(np.concatenate(parts, axis), x._mesh)


@routine(np.trim_zeros)
def trim_zeros(filt: DistArray, trim: Any = "fb", axis: Any = None) -> Any:
    np.trim_zeros(proxy(filt, small=True), trim, axis)
    axes = range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim)
    mask, key = truth(filt), [slice(None)] * filt.ndim
    for k in axes:
        used = mask.any(tuple([other for other in range(filt.ndim) if other != k]))
        if not used.any():
            key[k] = slice(0)
            continue
        front = int(used.argmax()) if "f" in trim.lower() else 0
        back = int(used[::-1].argmax()) if "b" in trim.lower() else 0
        key[k] = slice(front, len(used) - back)
    return filt[tuple(key)] if axes else filt
