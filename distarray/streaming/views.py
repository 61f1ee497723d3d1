"""Rules for indexing, transposing, reshaping, joining and padding unread arrays."""

import operator
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.operands import proxy
from distarray.layout.strides import Strides, compact, explicit, reshaped_strides, selected_strides
from distarray.routines.indexing.keys import basic_selection
from distarray.streaming import slabs
from distarray.streaming.arrays import (
    COMPOSED,
    RULES,
    VIEWS,
    formula_of,
    is_unread,
    mesh_among,
    pin,
    result_of,
    rule,
    view_of,
)
from distarray.streaming.formulas import Constant, Formula, Mapped, broadcast, permuted
from distarray.streaming.rearranging import Joined, Selected, Taken, Windows, reshaped

_MOST_SHORT_ROWS = 1 << 14
"""Each row that unsorted indices name is a read of its own."""

COMPOSED.update([np.save, np.savez, np.savez_compressed, np.savetxt])
COMPOSED.update([np.array2string, np.array_repr, np.array_str, np.astype])
COMPOSED.update([np.flipud, np.fliplr, np.rot90, np.atleast_1d, np.atleast_2d, np.atleast_3d])
COMPOSED.update([np.hstack, np.vstack, np.dstack, np.column_stack, np.stack, np.append])
VIEWS.update([operator.getitem, np.reshape, np.real, np.imag])


def _view_rule(*functions: Any, read_only: bool = False) -> Callable[[Callable[..., Any]], None]:
    """Register `derive`. It gets the function, the array's formula, and the other arguments."""

    def view(derive: Any, function: Any, x: DistArray, /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = deepcopy((args, kwargs))  # The program may go on to change a list of axes.

        def retake(parent: Any) -> Any:
            return function(parent, *args, **kwargs)

        formula = derive(function, formula_of(x), *args, **kwargs)
        if formula is NotImplemented:
            return NotImplemented
        result = view_of(x, formula, _strides_after(retake, x), retake)
        result._writeable &= not read_only
        return result

    def register(derive: Callable[..., Any]) -> None:
        RULES.update({function: partial(view, derive, function) for function in functions})
        VIEWS.update(functions)

    return register


def _strides_after(take_view: Callable[[Any], Any], x: DistArray) -> Strides:
    """NumPy takes the view of an array with no memory behind it, and so reads nothing."""
    steps = explicit(x.shape, x._strides)
    view = take_view(np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), x.shape, steps))
    return compact(view.shape, view.strides)


@_view_rule(np.transpose, np.swapaxes, np.moveaxis, np.matrix_transpose)
def _transpose(function: Any, x: Formula, *args: Any, **kwargs: Any) -> Formula:
    return permuted(x, function(np.broadcast_to(0, range(len(x.shape))), *args, **kwargs).shape)


@_view_rule(np.expand_dims, np.squeeze)
def _change_ones(function: Any, x: Formula, *args: Any, **kwargs: Any) -> Any:
    shape = function(proxy(x), *args, **kwargs).shape
    return reshaped(x, shape) if shape else NotImplemented


@rule(np.reshape)
def _reshape(a: DistArray, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Any:
    shape = proxy(a).reshape(shape).shape
    is_view, strides = reshaped_strides(a.shape, a._strides, shape)
    if order not in ("C", None) or not shape or (copy is False and not is_view):
        return NotImplemented
    formula = reshaped(formula_of(a), shape)
    if copy or not is_view:
        return result_of(a._mesh, formula)
    return view_of(a, formula, strides, lambda parent: parent.reshape(shape))


@rule(np.ravel)
def _ravel(a: DistArray, order: Any = "C") -> Any:
    return _reshape(a, -1, order, copy=a._strides is not None or None)


@rule(np.ndarray.flatten)
def _flatten(a: DistArray, order: Any = "C") -> Any:
    return _reshape(a, -1, order, copy=True)


def _part(x: DistArray, take: Callable[[Any], Any]) -> DistArray:
    """The view of a part of each element, such as a field."""
    dtype = take(np.empty(0, x.dtype)).dtype
    formula = Mapped(take, [formula_of(x)], [range(x.ndim)], x.shape, dtype)
    spread = -(-x.itemsize // max(dtype.itemsize, 1))
    strides = compact(x.shape, [spread * step for step in explicit(x.shape, x._strides)])
    return view_of(x, formula, strides, take)


def _complex_part(function: Any, val: DistArray) -> Any:
    """xarray takes both parts of every array that it meets, to learn whether it is one."""
    if val.dtype.kind != "c" and function is np.real:
        return val
    part = _part(val, function)
    part._writeable &= val.dtype.kind == "c"
    return part


RULES.update({function: partial(_complex_part, function) for function in (np.real, np.imag)})


@_view_rule(np.broadcast_to, read_only=True)
def _broadcast(function: Any, x: Formula, shape: Any, subok: bool = False) -> Formula:
    return broadcast(x, function(proxy(x), shape).shape)


@_view_rule(np.lib.stride_tricks.sliding_window_view, read_only=True)
def _windows(function: Any, x: Formula, window_shape: Any, axis: Any = None, **options: Any) -> Any:
    ndim, shape = len(x.shape), function(proxy(x), window_shape, axis).shape
    if options.get("writeable") or 0 in shape:
        return NotImplemented
    axes = range(ndim) if axis is None else normalize_axis_tuple(axis, ndim, None, True)
    for length, along in zip(shape[ndim:], axes):
        x = Windows(x, length, along)
    return x


@rule(operator.getitem)
def _getitem(x: DistArray, key: Any) -> Any:
    if not is_unread(x):
        return NotImplemented
    if (basic := basic_selection(key, x.shape)) is not None:
        formula = Selected(formula_of(x), basic[0])
        if formula.shape:
            return view_of(
                x, formula, selected_strides(x.shape, x._strides, basic[0]), lambda a: a[key]
            )
        if x.dtype.kind in "SUV":
            return result_of(x._mesh, Selected(formula, (None,)))[0 if basic[1] else (0, ...)]
        element = result_of(x._mesh, formula)
        element._scalar = basic[1]
        return element
    if isinstance(key, str) and key in (x.dtype.names or ()) and not x.dtype[key].shape:
        return _part(x, operator.itemgetter(key))
    return _by_arrays(x, list(key) if isinstance(key, tuple) else [key])


def _by_arrays(x: DistArray, items: list[Any]) -> Any:
    """One vector is a `take`. For more, only the lines that they name are read in."""
    basic = [item if isinstance(item, slice) or item is ... else slice(None) for item in items]
    x = x[tuple([cut for cut, item in zip(basic, items) if item is not None])]
    found, axis = {}, 0
    for k, item in enumerate(items):
        if item is ...:
            axis = x.ndim - sum([later is not None for later in items[k + 1 :]])
        elif item is not None:
            if not isinstance(item, slice):
                found[k] = axis, _plain_indices(item, x.shape[axis])
            axis += 1
    if any([indices is None for _, indices in found.values()]):
        return NotImplemented
    (axis, indices), *others = found.values()
    if not others and indices.ndim == 1 and all([item is not None for item in items]):
        return _take(x, indices, axis)
    rest = [slice(None) if isinstance(item, slice) else item for item in items]
    for k, (axis, indices) in found.items():
        distinct, rest[k] = np.unique(indices, return_inverse=True)
        x = x.take(distinct, axis)
    return x.wait()[tuple(rest)]


def _plain_indices(indices: Any, length: int | None = None) -> Any:
    """Integers, or a mask of `length`, as plain integers. None if they are something else."""
    if isinstance(indices, DistArray):
        if indices.nbytes > 4 * slabs.SLAB_BYTES or (indices.dtype == bool and indices.ndim != 1):
            return None
        indices = indices.to_numpy()
    indices = np.asarray(indices)
    if indices.dtype == bool and indices.shape == (length,):
        return np.flatnonzero(indices)
    return indices if indices.dtype.kind in "iu" else None


@rule(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    if not is_unread(a) or axis is None or out is not None or mode != "raise":
        return NotImplemented
    if (indices := _plain_indices(indices)) is None or indices.ndim != 1:
        return NotImplemented
    x, axis = formula_of(a), normalize_axis_index(axis, a.ndim)
    if indices.size and not -a.shape[axis] <= indices.min() <= indices.max() < a.shape[axis]:
        raise IndexError(f"an index is out of bounds for axis {axis} with size {a.shape[axis]}")
    indices = indices.astype(np.intp) % max(a.shape[axis], 1)
    distinct = np.unique(indices)
    scattered = np.count_nonzero(np.diff(distinct) > 1) if (np.diff(indices) < 0).any() else 0
    if scattered > _MOST_SHORT_ROWS and x.nbytes < 4096 * a.shape[axis]:
        return NotImplemented
    if len(distinct) < len(indices):
        pin(a._mesh, x)
    return result_of(a._mesh, Taken(x, indices, axis))


@rule(np.concatenate)
def _concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, **options: Any) -> Any:
    if axis is None or out is not None or options or not isinstance(arrays, (list, tuple)):
        return NotImplemented
    parts = list(map(formula_of, arrays))
    axis = normalize_axis_index(axis, len(parts[0].shape))
    emptied = [[0 if k == axis else n for k, n in enumerate(part.shape)] for part in parts]
    np.concatenate([np.empty(shape, part.dtype) for shape, part in zip(emptied, parts)], axis)
    return result_of(mesh_among(arrays), Joined(parts, axis))


@rule(np.roll)
def _roll(a: DistArray, shift: Any, axis: Any = None) -> Any:
    axis = 0 if axis is None and np.ndim(a) == 1 else axis
    if axis is None or np.ndim(shift) or np.ndim(axis):
        return NotImplemented
    before = [slice(None)] * normalize_axis_index(axis, a.ndim)
    edge = -int(shift) % a.shape[axis]
    return _concatenate([a[(*before, slice(edge, None))], a[(*before, slice(edge))]], axis)


@rule(np.pad)
def _pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    fills = options.pop("constant_values", 0)
    if mode != "constant" or options or isinstance(pad_width, dict) or not is_unread(array):
        return NotImplemented
    widths, x = np.broadcast_to(pad_width, (array.ndim, 2)), formula_of(array)
    if widths.dtype.kind not in "iu" or widths.min() < 0:
        return NotImplemented
    for axis, pair in enumerate(np.broadcast_to(fills, (array.ndim, 2))):
        edges = []
        for width, fill in zip(widths[axis].tolist(), pair):
            cell = np.pad(np.empty(0, x.dtype), (1, 0), constant_values=fill).reshape(())
            edges.append(broadcast(Constant(cell), (*x.shape[:axis], width, *x.shape[axis + 1 :])))
        if any([prod(edge.shape) for edge in edges]):
            x = Joined([edges[0], x, edges[1]], axis)
    return result_of(array._mesh, x)
