"""Indexing by arrays: a lone mask is a compaction, and everything else is routed."""

import operator
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of, writable
from distarray.arrays.registry import routine
from distarray.backends import loops
from distarray.backends.host import Block
from distarray.graph.sharded import all_replicated, with_strides
from distarray.graph.storage import check_writeable
from distarray.layout.boxes import Shape, broadcast_shapes
from distarray.layout.strides import Strides, memory_order, ordered_strides, result_strides
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.movement.redistribution import assign
from distarray.primitives.reducing.reduction import reduce_in_place, scalar_if_0d
from distarray.primitives.selecting import compaction, routing
from distarray.primitives.selecting.bounds import as_intp, resolved
from distarray.primitives.selecting.small_tables import look_up_later
from distarray.primitives.viewing import views
from distarray.routines.indexing.keys import AdvancedKey, advanced_key
from distarray.routines.mathematics.elementwise import copy_where, fitted
from distarray.routines.mathematics.reductions import check_powers

_MOST_AXES = 64
_LONG_ROW = 256
"""Rows of this length are quicker written one by one than in a pass over all."""
_TOTALS: dict[np.ufunc, str] = {np.add: "sum", np.minimum: "min", np.maximum: "max"}


def get_advanced(x: DistArray, key: Any) -> DistArray:
    """``x[key]``, for a key with arrays or bools in it."""
    parsed = advanced_key(as_array(x, mesh_of(x, key)), key)
    view = parsed.view
    if not parsed.indices:  # 0-d arrays index as integers do, but yield a copy.
        has_ellipsis = isinstance(key, tuple) and any([item is Ellipsis for item in key])
        copy: DistArray = view.copy()
        return copy if has_ellipsis else scalar_if_0d(copy)
    if (mask := _lone_mask(parsed)) is not None:
        result, count = compaction.compress(view, mask), 1
    elif (entries := look_up_later(view, parsed.indices)) is not None:
        return entries
    else:
        indices, shape = _integer_indices(parsed)
        axes, count = parsed.axes, len(shape)
        if _crosses(parsed, indices):  # Whole rows travel far quicker than their elements.
            columns: Any = np.take(view, indices[1][0], 1)
            view, indices, axes = columns, [indices[0][:, 0]], axes[:1]
        result = routing.look_up(view, indices, axes)
    if any([each._strides for each in (view, *parsed.indices)]):
        result = with_strides(result, _strides_of(result.shape, count, view, parsed.indices))
    if not parsed.position:
        return result
    return views.permute(result, _result_order(result.ndim, count, parsed.position))


def _strides_of(shape: Shape, count: int, x: DistArray, indices: list[DistArray]) -> Strides:
    """Those of ``x[*indices]``. Its axes after the first `count` lie as they do in `x`."""
    voters = tuple([(each.shape, each._strides) for each in indices if each.dtype != bool])
    follows = voters and prod(shape[count:]) == 1  # Only single elements lie as the indices do.
    first = memory_order(shape[:count], result_strides(shape[:count], voters) if follows else None)
    shift = len(shape) - x.ndim
    rest = [k + shift for k in memory_order(x.shape, x._strides) if k + shift >= count]
    return ordered_strides(shape, [*first, *rest])


def set_advanced(x: DistArray, key: Any, value: Any) -> None:
    """``x[key] = value``, for a key with arrays or bools in it, and a value that is an array."""
    mesh = mesh_of(x, key, value)
    parsed = advanced_key(writable(x, mesh), key)
    view, value = parsed.view, as_array(value, mesh)
    value = value if value.dtype == x.dtype else value.astype(x.dtype)
    if not parsed.indices:
        return assign(view, fitted(value, view.shape))
    if (mask := _lone_mask(parsed)) is not None:
        rest = view.shape[mask.ndim :]
        if value.ndim > 1 and not rest and not (isinstance(key, tuple) and len(key) > 1):
            raise TypeError(
                "NumPy boolean array indexing assignment requires a 0 or 1-dimensional input, "
                f"input has {value.ndim} dimensions"
            )
        count_axis = value.ndim - 1 - len(rest) + parsed.position
        in_runs = compaction.lies_in_runs(view, mask.ndim)
        skips_rows = in_runs and prod(rest) >= _LONG_ROW and view._strides is None
        if (count_axis < 0 or value.shape[count_axis] == 1) and not skips_rows:
            return _fill_where(view, mask, _lined_up(value, (1,), rest, parsed.position))
        if in_runs:
            return compaction.expand(
                view, mask, lambda count: _lined_up(value, (count,), rest, parsed.position)
            )
    indices, shape = _integer_indices(parsed)
    value = _lined_up(value, shape, view.shape[len(indices) :], parsed.position)
    varies = prod(value.shape[: len(shape)]) > 1
    spare = 8 if varies else 1  # Each rank then looks up a value for each entry.
    if not all_replicated(indices) and _is_crowded(view, indices, prod(shape) // spare):
        return _assign_last(view, resolved(indices, parsed.axes, view.shape), shape, value, varies)
    return routing.scatter(view, indices, parsed.axes, value, operator.setitem)


def _assign_last(
    x: DistArray, indices: list[DistArray], shape: Shape, value: DistArray, varies: bool
) -> None:
    """``x[*indices] = value``. Ranks find the write that each entry keeps, and send only that."""
    check_writeable(x)
    last: Any = routing.last_writes(indices, x.shape[: len(indices)], numbered=varies)
    last = reduce_in_place(last)
    if varies:
        places = np.unravel_index(np.maximum(last, 0), shape)
        value = value[tuple([place % n for place, n in zip(places, value.shape)])]
    else:
        value = views.without_axes(value, range(len(shape)))
    copy_where(x, value, views.with_new_axes(last >= 0, range(last.ndim, x.ndim)))


def _is_crowded(x: DistArray, indices: list[DistArray], count: int) -> bool:
    """Whether each rank's share of `count` writes is as many as the entries that they can name."""
    return 0 < prod(x.shape[: len(indices)]) * x._mesh.size <= count


@routine(np.ufunc.at)
def at(ufunc: np.ufunc, a: Any, key: Any, *b: Any) -> None:
    if not isinstance(a, (DistArray, np.ndarray)):
        raise TypeError("first operand must be array")
    mesh = mesh_of(a, key, *b)
    x, value = writable(a, mesh), as_array(b[0] if b else False, mesh)
    ufunc.at(np.empty(1, x.dtype), np.empty(0, np.intp), *[np.empty(0, value.dtype) for _ in b])
    check_writeable(x)
    parsed = advanced_key(x, key)
    if not parsed.indices:
        parsed = advanced_key(parsed.view, True)
    view, (indices, shape) = parsed.view, _integer_indices(parsed)
    value = _lined_up(value, shape, view.shape[len(indices) :], parsed.position)
    if ufunc is np.power and 0 not in shape:
        check_powers(np.result_type(x.dtype, value.dtype), value)
    if _worth_totalling(ufunc, view, indices, value, prod(shape)):
        indices = resolved(indices, parsed.axes, view.shape)
        ufunc(view, routing.totals(view, indices, value, _TOTALS[ufunc]), out=view)
        return

    def update(block: Block, local_key: tuple[Block, ...], values: Block) -> None:
        loops.at(ufunc, block, local_key, *[values for _ in b])

    with raising_afterwards(mesh, view, value, *indices):
        routing.scatter(view, indices, parsed.axes, value, update)


def _worth_totalling(
    ufunc: np.ufunc, x: DistArray, indices: list[DistArray], value: DistArray, count: int
) -> bool:
    """Whether ranks may, and should, combine their own `count` updates before any is sent."""
    casting: Any = "same_kind" if ufunc is np.add else "safe"
    return (
        ufunc in _TOTALS
        and x.dtype.kind in "iuf"
        and np.can_cast(value.dtype, x.dtype, casting)
        and not all_replicated([*indices, value])
        and _is_crowded(x, indices, count)
    )


def _crosses(key: AdvancedKey, indices: list[DistArray]) -> bool:
    """Whether `indices` are most of the rows against some columns, as ``np.ix_`` makes them."""
    x = key.view
    if key.axes != [0, 1] or indices[0].shape[1:] != (1,) or indices[1].shape[:-1] != (1,):
        return False
    many = 0 < len(x) <= 2 * indices[0].size and indices[1].size > 1
    return many and x._strides is None and compaction.lies_in_runs(x, x.ndim)


def _lone_mask(key: AdvancedKey) -> DistArray | None:
    first = key.indices[0]
    return first if len(key.indices) == 1 and first.dtype == bool and first.size else None


def _integer_indices(key: AdvancedKey) -> tuple[list[DistArray], Shape]:
    """An array for each indexed axis, as routing takes it, and the shape that they broadcast to."""
    indices: list[DistArray] = []
    for index in key.indices:
        indices += compaction.nonzero(index) if index.dtype == bool else [index]
    # Ranks that hold none of the entries would never meet NumPy's limits on the number of axes.
    ndim = max([index.ndim for index in indices])
    if max(key.view.ndim, key.view.ndim - len(indices) + ndim) >= _MOST_AXES:
        np.empty((1,) * key.view.ndim)[(np.zeros((1,) * ndim, int),) * len(indices)] = 0
    try:
        shape = broadcast_shapes(*[index.shape for index in indices])
    except ValueError:
        listed = " ".join([str(index.shape) for index in indices])
        raise IndexError(
            f"shape mismatch: indexing arrays could not be broadcast together with shapes {listed}"
        ) from None
    return [_padded(as_intp(index), ndim) for index in indices], shape


def _padded(x: DistArray, ndim: int) -> DistArray:
    return x if x.ndim == ndim else views.with_new_axes(x, range(ndim - x.ndim))


def _result_order(ndim: int, count: int, position: int) -> list[int]:
    """The order of axes that takes the first `count` to `position`."""
    return [*range(count, count + position), *range(count), *range(count + position, ndim)]


def _lined_up(value: DistArray, shape: Shape, rest: Shape, position: int) -> DistArray:
    """`value`, checked to fit the result of indexing, with the axes of the indices first."""
    full = (*rest[:position], *shape, *rest[position:])
    value = _padded(fitted(value, full), len(full))
    return (
        views.permute(value, _result_order(len(full), position, len(shape))) if position else value
    )


def _fill_where(x: DistArray, mask: DistArray, value: DistArray) -> None:
    """Give the one entry of `value` to all that `mask` selects, wherever `x` lies."""
    if mask.ndim < x.ndim and compaction.fill_few_rows(x, mask, value):
        return
    mask = views.with_new_axes(mask, range(mask.ndim, x.ndim)) if mask.ndim < x.ndim else mask
    copy_where(x, views.without_axes(value, [0]), mask)
