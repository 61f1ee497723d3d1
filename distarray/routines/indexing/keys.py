"""Read what stands between square brackets, and check it as NumPy does."""

import operator
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, operand
from distarray.comm.mesh import DeviceMesh
from distarray.layout.boxes import Shape
from distarray.layout.plans.views import Selection
from distarray.primitives.viewing import views


def _is_integer(item: Any) -> bool:
    """Whether NumPy takes `item` as a plain integer. A 0-d array is an advanced index."""
    if isinstance(item, DistArray):
        return item._scalar and item.dtype.kind in "iu"
    return hasattr(item, "__index__") and not isinstance(item, (bool, np.bool_, np.ndarray))


def basic_selection(key: Any, shape: Shape) -> tuple[Selection, bool] | None:
    """A basic index checked against `shape`, and whether it names one element; else None."""
    items = key if type(key) is tuple else tuple(key) if isinstance(key, tuple) else (key,)
    used = ellipses = 0
    for item in items:
        if type(item) is slice or type(item) is int:
            used += 1
        elif item is Ellipsis:
            ellipses += 1
        elif item is not None:
            if not _is_integer(item):
                return None
            used += 1
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > len(shape):
        raise IndexError(
            f"too many indices for array: array is {len(shape)}-dimensional, "
            f"but {used} were indexed"
        )
    selection: list[int | range | None] = []
    axis, element = 0, not ellipses and used == len(shape)
    for item in items if ellipses else (*items, ...):
        if item is Ellipsis:
            skipped = shape[axis : axis + len(shape) - used]
            selection += map(range, skipped)
            axis += len(skipped)
            continue
        if item is None:
            selection.append(None)
            element = False
            continue
        if type(item) is slice:
            selection.append(range(shape[axis])[item])
            element = False
        else:
            index = operator.index(item)
            if not -shape[axis] <= index < shape[axis]:
                raise IndexError(
                    f"index {index} is out of bounds for axis {axis} with size {shape[axis]}"
                )
            selection.append(index % shape[axis])
        axis += 1
    return tuple(selection), element


def pair_as_slices(key: Any, shape: Shape) -> tuple[tuple[slice, ...], int] | None:
    """For slices and one list of two places, as in ``u[:, [0, -1]]``: the slices, and its axis.

    A slice with a long step names the same two places. None for any other key.
    """
    items = key if type(key) is tuple else (key,)
    others = [axis for axis, item in enumerate(items) if type(item) is not slice]
    if len(others) != 1 or len(items) > len(shape):
        return None
    pair, length = items[axis := others[0]], shape[axis]
    if type(pair) is not list or len(pair) != 2:
        return None
    if not all([type(index) is int and -length <= index < length for index in pair]):
        return None
    first, last = pair[0] % length, pair[1] % length
    if first == last:
        return None
    stop = last + 1 if last > first else last - 1 if last else None
    return (*items[:axis], slice(first, stop, last - first), *items[axis + 1 :]), axis


def key_along(shape: Shape, indices: Any, axis: int) -> tuple[Any, ...]:
    """The key with `indices` along `axis`, and every position along the other axes of `shape`."""
    grids = np.indices([1 if k == axis else n for k, n in enumerate(shape)], sparse=True)
    return (*grids[:axis], indices, *grids[axis + 1 :])


class AdvancedKey(NamedTuple):
    """An index with arrays in it, once its slices and integers have been applied."""

    view: DistArray
    """What is left of the array, with the axes that `indices` index moved to the front."""
    indices: list[DistArray]
    """Arrays of integers, and masks. None is 0-d."""
    axes: list[int]
    """The number that each indexed axis has in the array, for messages."""
    position: int
    """Where the axes of the broadcast indices go in the result."""


def advanced_key(x: DistArray, key: Any) -> AdvancedKey:
    """Take `key` apart. Any arrays in it must reach the mesh of `x`."""
    if type(key) is DistArray and key.dtype == bool and key.shape == x.shape != ():
        return AdvancedKey(x, [as_array(key, x._mesh)], list(range(x.ndim)), 0)
    items = [_item(item, x._mesh) for item in (key if isinstance(key, tuple) else (key,))]
    spans = list(map(_stand_ins, items))
    basic = basic_selection(tuple([part for span in spans for part in span]), x.shape)
    assert basic is not None
    view = views.select(x, basic[0])
    skipped = x.ndim - sum([part not in (None, ...) for span in spans for part in span])

    indices, places = [], []
    indexed: list[int] = []
    axes: list[int] = []
    axis = view_axis = 0
    for place, (item, span) in enumerate(zip(items, spans)):
        width = skipped if item is Ellipsis else len(span)
        if isinstance(item, (int, DistArray)):
            places.append((place, view_axis))
        if isinstance(item, (bool, DistArray)):
            indices.append(as_array([item], x._mesh) if isinstance(item, bool) else item)
            indexed += range(view_axis, view_axis + width)
            axes += range(axis, axis + width)
            if indices[-1].dtype == bool:
                _check_mask(indices[-1].shape, view.shape[view_axis:], axis)
        axis += 0 if span[0] is None else width
        view_axis += 0 if type(item) is int else width
    together = places and places[-1][0] - places[0][0] == len(places) - 1
    order = indexed + [k for k in range(view.ndim) if k not in indexed]
    if order != sorted(order):
        view = views.permute(view, order)
    return AdvancedKey(view, indices, axes, places[0][1] if together else 0)


def _item(item: Any, mesh: DeviceMesh) -> Any:
    """One part of a key as None, an ellipsis, a slice, an int, a bool or an array with axes."""
    if item is None or item is Ellipsis or isinstance(item, slice):
        return item
    if not isinstance(item, DistArray) and _is_integer(item) and not np.ndim(item):
        return operator.index(item)
    given = isinstance(item, (DistArray, np.ndarray))
    array = operand(item, mesh)
    if not isinstance(array, DistArray):
        array = np.asarray(array, None if given or np.size(array) else np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "arrays used as indices must be of integer (or boolean) type"
            if given
            else "only integers, slices (`:`), ellipsis (`...`), numpy.newaxis (`None`) and "
            "integer or boolean arrays are valid indices"
        )
    return as_array(array, mesh) if array.ndim else array.item()


def _stand_ins(item: Any) -> list[Any]:
    """The basic index that leaves the axes of `item` in place. A bool indexes a new axis."""
    if isinstance(item, DistArray):
        return [slice(None)] * (item.ndim if item.dtype == bool else 1)
    return [None if isinstance(item, bool) else item]


def _check_mask(shape: Shape, lengths: Shape, first: int) -> None:
    for axis, (own, length) in enumerate(zip(shape, lengths), first):
        if own and own != length:
            raise IndexError(
                f"boolean index did not match indexed array along axis {axis}; size of axis is "
                f"{length} but size of corresponding boolean axis is {own}"
            )
