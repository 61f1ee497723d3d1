"""Square brackets. Basic indices give views; the rest is left to `advanced_indexing`."""

import operator
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.dispatch import run_locally
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import mesh_of, operand, with_plain_arrays, write
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends.programs import NUMBERS, where
from distarray.graph.sharded import is_ready_grid, with_strides
from distarray.graph.storage import check_writeable
from distarray.layout.grid import replicated_layout
from distarray.layout.strides import ordered_strides
from distarray.primitives.movement.redistribution import redistribute
from distarray.primitives.selecting import compaction
from distarray.primitives.viewing import views
from distarray.routines.indexing.advanced import get_advanced, set_advanced
from distarray.routines.indexing.keys import basic_selection, pair_as_slices
from distarray.routines.indexing.records import Record, as_record
from distarray.routines.mathematics.elementwise import fitted


def _names_fields(x: DistArray, key: Any) -> bool:
    listed = isinstance(key, list) and bool(key) and all(isinstance(name, str) for name in key)
    return x.dtype.names is not None and (listed or isinstance(key, str))


def _is_own_mask(key: Any, x: DistArray) -> bool:
    """Whether `key` is a mask that is sharded just as `x` is."""
    is_alike = type(key) is DistArray and key._layout is x._layout and key._mesh is x._mesh
    is_mask = is_alike and key.dtype.kind == "b" and len(x._layout.shape) > 0
    return is_mask and x._layout.size > 0 and not x._layout.replicated


def _as_scalar(element: DistArray) -> Any:
    scalar = redistribute(element, replicated_layout(element._mesh._shape, ()))
    if scalar.dtype.kind in "SU":
        return scalar._block[()]  # Only a real string can be joined, sliced or opened.
    if scalar.dtype.names:
        return as_record(element, scalar._block)
    if not scalar.dtype.isnative:  # NumPy's scalars have the machine's own byte order.
        scalar = scalar.astype(scalar.dtype.newbyteorder("="))
    scalar._scalar = True
    return scalar


@routine(operator.getitem, always=True)
def getitem(x: DistArray, key: Any) -> Any:
    if _is_own_mask(key, x):
        return compaction.compress(x, key)
    basic = basic_selection(key, x._layout.shape)
    if basic is not None:
        selected = views.select(x, basic[0])
        return _as_scalar(selected) if basic[1] else selected
    if _names_fields(x, key):
        selected = views.field(x, key)
        return _as_scalar(selected) if x._scalar and not selected.ndim else selected
    found = find_arrays([x, key], [])
    if all([array._layout.replicated for array in found]):
        return run_locally(operator.getitem, (x, key), {}, found)
    return get_advanced(x, key)


@routine(operator.setitem, always=True)
def setitem(x: DistArray, key: Any, value: Any) -> Any:
    if type(value) is DistArray and _is_own_mask(key, x):
        return set_advanced(x, key, value)
    basic = basic_selection(key, x._layout.shape)
    target = None if basic is None else views.select(x, basic[0])
    check_writeable(x if target is None else target)
    if basic is not None and target is not None:
        value = assignable(_fitting_scalar(value, x), x)
        if basic[1] and value.ndim:
            raise ValueError("setting an array element with a sequence.")
    elif _names_fields(x, key):
        target = views.field(x, key)
        value = assignable(_fitting_scalar(value, target), target)
    else:
        found = find_arrays([x, key, value], [])
        if all([array._layout.replicated for array in found]):
            # Even a scalar takes assignment, as libraries on the array API expect.
            whole = x._make(x._mesh, x._layout, x._block) if x._scalar else x
            return run_locally(operator.setitem, (whole, key, value), {}, found)
        return set_advanced(x, key, assignable(value, x))
    return write(target, fitted(value, target.shape))


@entrance(operator.getitem)
def _enter_getitem(x: DistArray, key: Any) -> Any:
    """``x[[0, -1]]``, for the two boundaries."""
    if type(key) is DistArray or not (sliced := pair_as_slices(key, x.shape)):
        return None
    if x._strides or not is_ready_grid(x):
        return None
    pair, axis = x[sliced[0]].copy(), sliced[1]
    order = [axis, *range(axis), *range(axis + 1, x.ndim)]
    return with_strides(pair, ordered_strides(pair.shape, order)) if axis else pair


@entrance(operator.setitem)
def _enter_setitem(x: DistArray, key: Any, value: Any) -> Any:
    """``x[[0, -1]] = value`` and ``x[mask] = number``."""
    if type(key) is not DistArray and (sliced := pair_as_slices(key, x.shape)):
        if x.dtype.kind == "i" and getattr(value, "ndim", None) == 0:
            return None  # Through a slice, NumPy refuses a scalar that does not fit.
        x[sliced[0]] = value
        return x
    is_mask = type(key) is DistArray and key.dtype.kind == "b" and key.shape == x.shape
    if not (is_mask and type(value) in NUMBERS and x.dtype.kind in "biufc" and x._writeable):
        return None
    return door(where, Roles.MASKING, ENTRANCE_DEPTH)(key, assignable(value, x)[()], x)


def _fitting_scalar(value: Any, target: DistArray) -> Any:
    """`value`, unless it is a scalar that a signed integer cannot hold. Arrays are just cast."""
    if target.dtype.kind != "i":
        return value
    scalar = value._scalar if isinstance(value, DistArray) else isinstance(value, np.generic)
    if not scalar or np.can_cast(value.dtype, target.dtype):
        return value
    cell = np.empty((), target.dtype)
    cell[()] = value._value() if isinstance(value, DistArray) else value
    return cell


def assignable(value: Any, target: DistArray) -> Any:
    """`value` as an array to assign. Python objects are converted as NumPy would, on all ranks."""
    if isinstance(value, DistArray):
        return value
    if isinstance(value, Record):
        value = value.current()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return np.asarray(value)
    if isinstance(value, (list, tuple)) and (inside := find_arrays(value, [])):
        if not all([x._layout.replicated for x in inside]):
            return operand(value, mesh_of(target, value))
        value = with_plain_arrays(value)
    return np.asarray(value, target.dtype)
