"""Means, weighted or not, variance and standard deviation."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.operands import MISSING, as_array, mesh_of, proxy, store, trial
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends import loops, programs
from distarray.backends.host import Block, DType, in_one_pass
from distarray.backends.programs import Formula
from distarray.backends.reducers import is_narrow
from distarray.graph.sharded import Form, map_local, with_strides
from distarray.layout.strides import reduced_strides
from distarray.primitives.mapping.elementwise import elementwise
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.reducing.folding import folder_for
from distarray.primitives.reducing.reduction import reduce_in_place, scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.mathematics.reductions import (
    is_simple,
    reduce,
    reduce_blocks,
    reduced_axes,
    with_mask,
    working_dtype,
)
from distarray.supervision.callers import warn

_SQUARED_GAP: Formula = ((np.subtract, (~0, ~1)), (np.square, (0,)))
_COMPLEX_SQUARED_GAP: Formula = (
    *_SQUARED_GAP,
    (np.subtract, (~2, ~3)),
    (np.square, (2,)),
    (np.add, (1, 3)),
)


def _count(operands: list[DistArray], axes: tuple[int, ...], keepdims: bool) -> Any:
    """How many elements go into each result."""
    if len(operands) == 1:
        return np.intp(prod([operands[0].shape[axis] for axis in axes]))
    xp = operands[0]._mesh._backend.xp

    def kernel(block: Block, mask: Block) -> Block:
        return xp.sum(xp.broadcast_to(mask, block.shape), axes, np.intp, keepdims=keepdims)

    return reduce_in_place(reduce_blocks(kernel, operands, axes, np.dtype(np.intp), keepdims))


def _divided(total: Any, count: Any) -> Any:
    """``total / count`` in the dtype of `total`."""
    weak = isinstance(count, np.generic) and total.dtype.kind in "fc"
    share = total / (count.item() if weak else count)
    return share if share.dtype == total.dtype else share.astype(total.dtype)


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
    dtype = working_dtype(np.add, x, dtype, out)
    total = reduce(np.add, x, axes, dtype, None, keepdims, where=where)
    # NumPy rounds the sum to the dtype of `out`, and divides it there.
    return store(out, _divided(total if out is None else total.astype(out.dtype), count))


@entrance(np.mean)
def _enter_mean(a: Any, axis: Any = None, *args: Any, keepdims: Any = False, **kw: Any) -> Any:
    if args or kw or not is_simple(axis, keepdims):
        return None
    params = axis, np.float64 if a.dtype.kind in "biu" else None, keepdims
    total = door(np.add.reduce, Roles.UNARY, ENTRANCE_DEPTH, params)(a)
    return None if total is None else _divided(total, a.size // total.size)


def lost_freedom(ddof: Any, correction: Any) -> Any:
    """Whichever of the two names for the lost degrees of freedom was used."""
    if correction is not MISSING and ddof != 0:
        raise ValueError("ddof and correction can't be provided simultaneously.")
    return ddof if correction is MISSING else correction


@dataclass(frozen=True)
class _Squares:
    """The sum of a block's squared deviations from ``center / count``, keeping `axes`."""

    axes: tuple[int, ...]
    dtype: DType
    count: Any
    form: Form

    def __call__(self, block: Block, center: Block, *mask: Block) -> Block:
        center = center if self.count is None else _divided(center, self.count)
        if prod(block.shape) <= self.form.mesh._backend.fold_elements:
            return _squared_gaps(block, center, *mask).sum(self.axes, self.dtype, keepdims=True)
        formula, inputs = _SQUARED_GAP, [block, center]
        if "c" in (block.dtype.kind, center.dtype.kind):
            formula, inputs = (
                _COMPLEX_SQUARED_GAP,
                [block.real, center.real, block.imag, center.imag],
            )
        if mask:
            formula += ((programs.where, (~len(inputs), len(formula) - 1, ~len(inputs) - 1)),)
            inputs += [*mask, np.zeros((), bool)]
        folder = folder_for(np.add, self.form, self.axes, self.dtype, block.shape)
        return folder.of_formula(formula, inputs)


def _squared_gaps(block: Block, center: Block, *mask: Block) -> Block:
    gap = block - center
    if gap.dtype.kind == "c":
        square = gap.real**2
        square += gap.imag**2
    else:
        square = gap
        square *= gap
    return np.where(mask[0], square, square.dtype.type(0)) if mask else square


def _total(x: DistArray, axes: tuple[int, ...], dtype: Any, where: Any) -> Any:
    """The sum of `x`, keeping `axes`. It is to be read again, so its chain is first stored."""
    if where is not True or x._layout.partial or x._layout.replicated or is_narrow(x.dtype):
        return reduce(np.add, x, axes, dtype, None, True, where=where)
    kernel = partial(loops.reduce, np.add, axes=axes, dtype=dtype, keepdims=True)
    return reduce_blocks(kernel, [x], axes, trial(np.sum, x, None, dtype), True)


def _root_of_share(total: Any, count: Any) -> Any:
    return np.sqrt(_divided(total, count)).astype(total.dtype, copy=False)


def _spread(
    finish: Callable[[Any, Any], Any], divide: Callable[[Any, Any], Any] = _divided
) -> Callable[..., Any]:
    """The routine that gives ``finish(sum of squared deviations, degrees of freedom)``.

    Under a mask, the mean is ``divide(sum, count)``.
    """

    def spread(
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
        trial(np.square, x)  # Ranks with empty blocks must refuse times and strings too.
        x, keepdims = gridded(x), keepdims is not MISSING and bool(keepdims)
        axes, backend, count = reduced_axes(axis, x.ndim), x._mesh._backend, None
        if dtype is None and x.dtype.kind in "biu":
            dtype = np.float64
        if mean is MISSING or mean is None:
            mean = reduce_in_place(_total(x, axes, dtype, where))
            count = _count([x, *mask], axes, True)
            if mask or not count:
                mean, count = divide(mean, count), None
        else:
            np.broadcast_to(proxy(mean := as_array(mean, x._mesh)), x.shape)
            np.subtract(proxy(x, small=True), proxy(mean, small=True))
        result_type = np.dtype(dtype or np.empty(0, x.dtype).real.dtype).newbyteorder("=")
        squares = _Squares(axes, result_type, count, x._form or x._describe())

        def kernel(*blocks: Block) -> Block:
            sums = backend.adopt(in_one_pass(squares, *blocks))
            return sums if keepdims else sums.squeeze(axes)

        freedom = np.maximum(_count([x, *mask], axes, keepdims) - ddof, 0)
        if isinstance(freedom, np.number) and not freedom:
            warn("Degrees of freedom <= 0 for slice", RuntimeWarning)
        total = reduce_blocks(kernel, [x, mean, *mask], axes, result_type, keepdims)
        total = reduce_in_place(total)
        if total._layout.replicated and isinstance(freedom, np.number):
            result = map_local(total, lambda block: in_one_pass(finish, block, freedom))
        else:
            (result,) = elementwise(partial(in_one_pass, finish), [total, freedom])
        strides = reduced_strides(x.shape, x._strides, axes, keepdims)
        return store(out, scalar_if_0d(with_strides(result, strides)))

    return spread


@np.errstate(invalid="ignore", divide="ignore")
def quietly_divided(total: Any, count: Any) -> Any:
    """``total / count`` in the dtype of `total`, with no warning for a count of zero."""
    return _divided(total, count)


var = _spread(_divided)
quiet_var = _spread(quietly_divided, quietly_divided)
"""As `var`, but with no floating-point error for slices that the mask leaves too short."""
routine(np.var)(var)
routine(np.std)(_spread(_root_of_share))


@routine(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    x = as_array(a, mesh_of(a, weights))
    axis = None if axis is None else normalize_axis_tuple(axis, x.ndim, "axis")
    if weights is None:
        result = x.mean(axis, keepdims=keepdims)
        scale = result.dtype.type(x.size / result.size)
    else:
        w = lined_up(as_array(weights, x._mesh), x.shape, axis)
        dtype = np.result_type(x.dtype, w.dtype, *["f8"] * (x.dtype.kind in "biu"))
        w = w if w.dtype == dtype else w.astype(dtype)
        scale = reduce_in_place(w.sum(axis, keepdims=keepdims))
        if not scale.all():
            raise ZeroDivisionError("Weights sum to zero, can't be normalized")
        result = (x * w).sum(axis, keepdims=keepdims) / scale
    if not returned:
        return result
    scales: Any = np.empty_like(result)
    scales[...] = scale
    return result, scalar_if_0d(scales)


def lined_up(weights: DistArray, shape: tuple[int, ...], axes: tuple[int, ...] | None) -> DistArray:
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
