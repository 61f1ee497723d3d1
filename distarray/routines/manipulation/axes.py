"""Views that reorder, add, drop or stretch axes, and reshaping."""

import operator
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.operands import arrays, operands, proxy
from distarray.arrays.registry import routine
from distarray.errors import UnsupportedError
from distarray.layout.boxes import broadcast_shapes
from distarray.layout.grid import default_layout
from distarray.layout.strides import is_fortran, reshaped_strides, visiting_order
from distarray.primitives.viewing import reshaping, views
from distarray.primitives.viewing.sliding import sliding_windows


@routine(np.transpose)
def transpose(a: DistArray, axes: Any = None) -> DistArray:
    order = range(a.ndim)[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(order) != a.ndim:
        raise ValueError("axes don't match array")
    return views.permute(a, tuple(order))


@routine(np.swapaxes)
def swapaxes(a: DistArray, axis1: int, axis2: int) -> DistArray:
    order = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    order[first], order[second] = second, first
    return views.permute(a, order)


@routine(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: DistArray, /) -> DistArray:
    if x.ndim < 2:
        raise ValueError(f"Input array must be at least 2-dimensional, but it is {x.ndim}")
    return swapaxes(x, -1, -2)


@routine(np.moveaxis)
def moveaxis(a: DistArray, source: Any, destination: Any) -> DistArray:
    numbered = np.empty(range(a.ndim))  # The first length is 0, so it takes no memory.
    return views.permute(a, np.moveaxis(numbered, source, destination).shape)


@routine(np.expand_dims)
def expand_dims(a: DistArray, axis: Any) -> DistArray:
    added = len(axis) if isinstance(axis, (tuple, list)) else 1
    return views.with_new_axes(a, normalize_axis_tuple(axis, a.ndim + added))


@routine(np.squeeze)
def squeeze(a: DistArray, axis: Any = None) -> DistArray:
    np.squeeze(proxy(a), axis)
    ones = [k for k, n in enumerate(a.shape) if n == 1]
    axes = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    return views.without_axes(a, axes) if axes else a


@routine(np.flipud)
def flipud(m: DistArray) -> Any:
    np.flipud(proxy(m))
    return m[::-1]


@routine(np.fliplr)
def fliplr(m: DistArray) -> Any:
    np.fliplr(proxy(m))
    return m[:, ::-1]


@routine(np.rot90)
def rot90(m: DistArray, k: int = 1, axes: Any = (0, 1)) -> Any:
    k = int(k) % 4
    np.rot90(proxy(m), k, axes)
    first, second = axes
    flipped = np.flip(m, [(), (second,), (first, second), (first,)][k])
    return flipped.swapaxes(first, second) if k % 2 else flipped


def at_least(x: DistArray, ndim: int) -> DistArray:
    """`x` with up to three axes, the new ones where ``np.atleast_3d`` and its kin put them."""
    if x.ndim >= ndim:
        return x
    leading = [None] * (min(ndim, 2) - x.ndim)
    raised: DistArray = x[(*leading, ..., *[None] * (ndim == 3))]
    return raised


def _at_least_routine(function: Any, ndim: int) -> None:
    @routine(function)
    def raised(*arys: Any) -> Any:
        inputs = [operands(x)[0] if isinstance(x, (list, tuple)) else x for x in arys]
        results = [at_least(x, ndim) if isinstance(x, DistArray) else function(x) for x in inputs]
        return results[0] if len(results) == 1 else tuple(results)


for _ndim in (1, 2, 3):
    _at_least_routine(getattr(np, f"atleast_{_ndim}d"), _ndim)


@routine(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[DistArray, ...]:
    inputs = arrays(*args)
    shape = broadcast_shapes(*[x.shape for x in inputs])
    return tuple([x if x.shape == shape else views.broadcast(x, shape) for x in inputs])


@routine(np.broadcast_to)
def broadcast_to(array: DistArray, shape: Any, subok: bool = False) -> DistArray:
    return views.broadcast(array, np.broadcast_to(proxy(array), as_shape(shape)).shape)


@routine(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: DistArray,
    window_shape: Any,
    axis: Any = None,
    *,
    subok: bool = False,
    writeable: bool = False,
) -> DistArray:
    shape = np.lib.stride_tricks.sliding_window_view(proxy(x), window_shape, axis).shape
    if writeable:
        raise UnsupportedError(
            "windows of a sharded array overlap between ranks and cannot be writeable; "
            "write to the array itself, and the windows will follow"
        )
    if 0 in shape:
        return empty(x._mesh, default_layout(x._mesh._shape, shape), x.dtype)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    return sliding_windows(x, shape[x.ndim :], tuple(axes))


def _fortran(a: DistArray, order: str | None) -> bool:
    order = (order or "C").upper()
    if order not in ("C", "F", "A"):
        raise ValueError(f"order {order!r} is not permitted for reshaping")
    return order == "F" or (order == "A" and bool(a._strides) and is_fortran(a.shape, a._strides))


@routine(np.reshape)
def reshape(
    a: DistArray, /, shape: Any, order: str | None = "C", *, copy: bool | None = None
) -> DistArray:
    asked = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    if min(asked, default=0) < 0 or prod(asked) != a.size:
        asked = proxy(a).reshape(asked).shape
    if _fortran(a, order):
        return transpose(reshape(transpose(a), asked[::-1], copy=copy))
    if copy is False and not reshaped_strides(a.shape, a._strides, asked)[0]:
        raise ValueError("Unable to avoid creating a copy while reshaping.")
    if asked == a.shape and not copy:
        return views.permute(a, range(a.ndim))
    return reshaping.reshape(a, asked, copy=bool(copy))


def _in_order(a: DistArray, order: str | None) -> DistArray:
    """A view of `a` whose C order is `order`."""
    if order and order.upper() == "K":
        return views.permute(a, visiting_order(a.shape, a._strides))
    return transpose(a) if _fortran(a, order) else a


@routine(np.ravel)
def ravel(a: DistArray, order: str | None = "C") -> DistArray:
    a = _in_order(a, order)
    return reshape(a, a.size, copy=a._strides is not None or None)


@routine(np.ndarray.flatten, always=True)
def flatten(a: DistArray, order: str | None = "C") -> DistArray:
    return reshape(_in_order(a, order), a.size, copy=True)


def with_axis(x: DistArray, axis: Any) -> tuple[DistArray, int]:
    """`x` and `axis`, where None means the flattened array."""
    return (x.reshape(-1), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))
