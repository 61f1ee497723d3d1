"""Means, weighted or not, variance and standard deviation."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.operands import MISSING, as_array, mesh_of, proxy, store
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.layout.boxes import tiles, whole, within
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.reducing.reduction import reduce_in_place, scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.mathematics.reductions import reduce, reduce_blocks, reduced_axes, with_mask
from distarray.supervision.callers import warn


def _count(operands: list[DistArray], axes: tuple[int, ...], keepdims: bool) -> Any:
    """How many elements go into each result."""
    if len(operands) == 1:
        return np.intp(prod([operands[0].shape[axis] for axis in axes]))
    xp = operands[0]._mesh._backend.xp

    def kernel(block: Block, mask: Block) -> Block:
        return xp.sum(xp.broadcast_to(mask, block.shape), axes, np.intp, keepdims=keepdims)

    return reduce_in_place(reduce_blocks(kernel, operands, axes, np.dtype(np.intp), keepdims))


def _divided(total: DistArray, count: Any) -> DistArray:
    """``total / count`` in the dtype of `total`."""
    weak = isinstance(count, np.generic) and total.dtype.kind in "fc"
    quotient: DistArray = (total / (count.item() if weak else count)).astype(
        total.dtype, copy=False
    )
    return quotient


@routine(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    operands = with_mask(a, where, out)
    x, keepdims = operands[0], keepdims is not MISSING and bool(keepdims)
    axes = reduced_axes(axis, x.ndim)
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.float64
    count = _count(operands, axes, keepdims)
    if isinstance(count, np.generic) and not count:
        warn("Mean of empty slice", RuntimeWarning)
    result = _divided(reduce(np.add, x, axes, dtype, None, keepdims, where=where), count)
    return store(out, result)


def lost_freedom(ddof: Any, correction: Any) -> Any:
    """Whichever of the two names for the lost degrees of freedom was used."""
    if correction is not MISSING and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    return ddof if correction is MISSING else correction


@routine(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = MISSING,
    correction: Any = MISSING,
) -> Any:
    ddof = lost_freedom(ddof, correction)
    x, *mask = with_mask(a, where, out, mean)
    np.square(np.ones(0, x.dtype))  # Ranks with empty blocks must refuse times and strings too.
    x, keepdims = gridded(x), keepdims is not MISSING and bool(keepdims)
    axes, xp = reduced_axes(axis, x.ndim), x._mesh._backend.xp
    if dtype is None and x.dtype.kind in "biu":
        dtype = np.float64
    if mean is MISSING or mean is None:
        total = reduce_in_place(reduce(np.add, x, axes, dtype, None, True, where=where))
        mean = _divided(total, _count([x, *mask], axes, True))
    center = as_array(mean, x._mesh)
    np.broadcast_to(proxy(center), x.shape)
    result_type = np.dtype(dtype or np.empty(0, x.dtype).real.dtype).newbyteorder("=")

    def squared_deviations(block: Block, *others: Block) -> Block:
        # Tile by tile: the deviations stay in cache, and no temporary is as large as the block.
        others = tuple([xp.broadcast_to(other, block.shape) for other in others])
        sums = xp.zeros([1 if k in axes else n for k, n in enumerate(block.shape)], result_type)
        for tile in tiles(whole(block.shape), x._mesh._backend.tile_elements):
            deviation = block[within(tile)] - others[0][within(tile)]
            square = (
                deviation.real**2 + deviation.imag**2
                if deviation.dtype.kind == "c"
                else deviation**2
            )
            masked = {"where": others[1][within(tile)]} if mask else {}
            place = within(tuple([(0, 1) if k in axes else cut for k, cut in enumerate(tile)]))
            sums[place] += xp.sum(square, axes, result_type, keepdims=True, **masked)
        return sums if keepdims else sums.squeeze(axes)

    freedom = _count([x, *mask], axes, keepdims) - ddof
    if isinstance(freedom, np.number) and freedom <= 0:
        warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
    total = reduce_blocks(squared_deviations, [x, center, *mask], axes, result_type, keepdims)
    result = _divided(scalar_if_0d(reduce_in_place(total)), np.maximum(freedom, 0))
    return store(out, result.astype(result_type, copy=False))


def root_of(variance: Callable[..., Any]) -> Callable[..., Any]:
    """The standard deviation that goes with a `variance` routine."""

    def deviation(
        a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        square = variance(a, axis, dtype, None, *args, **kwargs)
        return store(out, np.sqrt(square).astype(square.dtype, copy=False))

    return deviation


routine(np.std)(root_of(var))


@routine(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x = as_array(a, mesh_of(a, weights))
    axis = None if axis is None else normalize_axis_tuple(axis, x.ndim, "axis")
    if weights is None:
        result = mean(x, axis, keepdims=keepdims)
        scale = result.dtype.type(x.size / result.size)
    else:
        w = _along(as_array(weights, x._mesh), x.shape, axis)
        dtype = np.result_type(x.dtype, w.dtype, *["f8"] * (x.dtype.kind in "biu"))
        scale = reduce_in_place(reduce(np.add, w, axis, dtype, None, keepdims))
        if (scale == 0).any():
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = reduce(np.add, np.multiply(x, w, dtype=dtype), axis, None, None, keepdims) / scale
    if not returned:
        return result
    scales = np.empty_like(result)
    scales[...] = scale
    return result, scalar_if_0d(scales)


def _along(weights: DistArray, shape: tuple[int, ...], axes: tuple[int, ...] | None) -> DistArray:
    """`weights`, whose axes stand for `axes`, ready to broadcast against `shape`."""
    if weights.shape == shape:
        return weights
    if axes is None:
        raise TypeError("Axis must be specified when shapes of a and weights differ.")
    if weights.shape != tuple([shape[axis] for axis in axes]):
        raise ValueError(
            f"weights of shape {weights.shape} do not fit axes {axes} of shape {shape}"
        )
    ordered = views.permute(weights, np.argsort(axes).tolist())
    return views.with_new_axes(ordered, [k for k in range(len(shape)) if k not in axes])
