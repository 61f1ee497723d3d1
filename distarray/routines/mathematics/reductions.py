"""Reductions by a ufunc: sum, prod, min, max, any, all and ``ufunc.reduce``."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.operands import MISSING, as_array, mesh_of, proxy, store
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends.host import HOST, Backend, Block, DType
from distarray.backends.reducers import LOGICAL_OPS, WIDE, identity, is_narrow, partial_op
from distarray.graph.sharded import with_strides
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout
from distarray.layout.plans.alignment import Labels, broadcast_labels
from distarray.layout.strides import memory_order, reduced_strides
from distarray.primitives.binding import bind
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.movement.redistribution import arranged, gridded, replicated
from distarray.primitives.reducing.reduction import (
    block_states,
    finish,
    keeping_partial,
    merge_states,
    reduce_in_place,
    scalar_if_0d,
    sum_parts,
)
from distarray.primitives.reducing.scan import relay
from distarray.primitives.viewing import views
from distarray.routines.mathematics.elementwise import joins_chains

_ASSOCIATIVE = (
    *(np.fmin, np.fmax, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor),
    *(np.gcd, np.hypot, np.logaddexp, np.logaddexp2),
)
"""Others that may be reduced block by block. Having an `identity` proves nothing: SciPy's do."""


def is_associative(ufunc: np.ufunc) -> bool:
    """Whether a run of `ufunc` may be regrouped."""
    return partial_op(ufunc) is not None or ufunc in _ASSOCIATIVE


def working_dtype(ufunc: np.ufunc, x: DistArray, dtype: Any, out: Any) -> Any:
    """The ``dtype`` argument for blocks, which lack the `out` that would widen NumPy's loop."""
    widens = dtype is None and out is not None and x.dtype.kind in "biufc"
    return np.result_type(out.dtype, x.dtype) if widens and ufunc not in LOGICAL_OPS else dtype


def check_powers(dtype: DType, exponents: Any) -> None:
    """Raise on all ranks if integers of `dtype` would be taken to negative `exponents`.

    It is for loops that communicate, and so cannot share an error once they have met it.
    """
    if dtype.kind == "i" and np.any(exponents < 0):
        raise ValueError("Integers to negative integer powers are not allowed.")


def continued(
    kernel: Callable[[Block], Block], ufunc: np.ufunc, axis: int, backend: Backend
) -> Callable[[Block | None, Block], Block]:
    """`kernel`, which runs `ufunc` along `axis`, made to go on from a `relay`'s carry."""

    def resume(carry: Block | None, block: Block) -> Block:
        if carry is not None:
            block = backend.copy(block, carry.dtype)
            first = block[(slice(None),) * axis + (slice(1),)]
            ufunc(carry, first, out=first)
        return kernel(block)

    return resume


def reduced_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """The axes that an ``axis`` argument names, in ascending order."""
    if axis is None or (ndim == 0 and axis in (0, -1)):
        return tuple(range(ndim))
    if isinstance(axis, list):
        raise TypeError("'list' object cannot be interpreted as an integer")
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def reduce_blocks(
    kernel: Callable[..., Block],
    operands: Sequence[DistArray],
    axes: Sequence[int],
    dtype: DType,
    keepdims: bool,
    op: str | None = "sum",
) -> DistArray:
    """Run `kernel`, which reduces `axes`, on blocks of `operands`, which broadcast to the first.

    The result is fresh, and partial by `op` if an axis was sharded. With ``op=None`` the kernel
    gets `axes` whole.
    """
    x, shapes = operands[0], tuple([each._layout.shape for each in operands])
    own, result = _labels(shapes, tuple(axes), bool(keepdims))
    results = [Result(*result, dtype)]
    (made,) = apply(kernel, operands, own, results, whole=() if op else axes, op=op or "sum")
    return with_strides(made, reduced_strides(x.shape, x._strides, tuple(axes), bool(keepdims)))


@cached
def _labels(
    shapes: tuple[Shape, ...], axes: tuple[int, ...], keepdims: bool
) -> tuple[list[Labels], tuple[Labels, Shape]]:
    """The labels of each operand of a reduction, and the labels and shape of its result."""
    kept = [k for k in range(len(shapes[0])) if keepdims or k not in axes]
    labels = tuple([None if k in axes else k for k in kept])
    shape = tuple([1 if k in axes else shapes[0][k] for k in kept])
    return [broadcast_labels(own, shapes[0]) for own in shapes], (labels, shape)


def with_mask(a: Any, where: Any, *others: Any) -> list[DistArray]:
    """`a`, then `where` unless that is True, on the mesh where they and `others` meet."""
    mesh = mesh_of(a, where, *others)
    x = as_array(a, mesh)
    if where is True or where is MISSING:
        return [x]
    mask = as_array(where, mesh)
    np.broadcast_to(proxy(mask), x.shape)
    return [x, mask]


@lru_cache(1024)
def _result_dtype(
    ufunc: np.ufunc, shape: tuple[int, ...], source: DType, axes: Any, dtype: Any, seeded: bool
) -> DType:
    """The dtype of the reduction; NumPy's error if there can be none."""
    trial, start = np.ones(shape, source), {"initial": np.ones((), source)[()]} if seeded else {}
    result: DType = ufunc.reduce(trial, axes, dtype, keepdims=True, **start).dtype
    return result


@routine(np.ufunc.reduce)
def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = MISSING,
    where: Any = True,
) -> Any:
    keepdims = keepdims is not MISSING and bool(keepdims)
    out = out[0] if isinstance(out, tuple) else out
    run = _product if ufunc is np.multiply and not keeping_partial() else partial(_reduce, ufunc)
    return run(array, axis, dtype, out, keepdims, initial, where)


def _product(
    array: Any, axis: Any, dtype: Any, out: Any, keepdims: bool, initial: Any, where: Any
) -> Any:
    """Parts of a product may overflow or underflow where NumPy's running product does not.

    If any does, the factors are multiplied again, one after another. A GPU does not tell.
    """
    x, *mask = with_mask(array, where, out)
    axes, dtype = reduced_axes(axis, x.ndim), working_dtype(np.multiply, x, dtype, out)
    is_float = np.dtype(dtype or x.dtype).kind in "fc" and x._mesh._backend is HOST
    spans = len(axes) == x.ndim or type(x._layout) is not GridLayout or x._layout.dims_of(axes)
    may_recut = any([not (m._layout.replicated or m._layout is x._layout) for m in mask])
    if not (is_float and axes and (spans or may_recut)):
        return _reduce(np.multiply, x, axes, dtype, out, keepdims, initial, where)
    result = None
    with suppress(FloatingPointError), np.errstate(all="raise"):
        result = _reduce(np.multiply, x, axes, dtype, None, keepdims, initial, where)
    if result is None or _left_range(result, x, where, axes, keepdims):
        result = _running_product(x, mask, axes, np.dtype(dtype or x.dtype), initial)
        shape = [1 if k in axes else n for k, n in enumerate(x.shape) if keepdims or k not in axes]
        result = scalar_if_0d(result.reshape(shape).copy())
    return store(out, result)


def _left_range(
    product: Any, factors: Any, where: Any, axes: tuple[int, ...], keepdims: bool
) -> bool:
    """Whether a product is zero or not finite for no reason in its factors.

    A complex one that is not finite always counts: the order decides between infinity and NaN.
    """
    is_zero, is_lost = product == 0, ~np.isfinite(product)
    if not np.any(is_zero | is_lost):
        return False
    is_zero &= np.all(factors, axes, keepdims=keepdims, where=where)
    if product.dtype.kind != "c":
        is_lost &= np.all(np.isfinite(factors), axes, keepdims=keepdims, where=where)
    return bool(np.any(is_zero | is_lost))


def _running_product(
    x: Any, mask: list[DistArray], axes: tuple[int, ...], dtype: DType, initial: Any
) -> Any:
    """The product over `axes`, in their order in memory, with one first axis in their place."""
    order = [k for k in memory_order(x.shape, x._strides) if k in axes]
    kept = [n for k, n in enumerate(x.shape) if k not in axes]

    def as_lanes(a: Any) -> Any:
        return gridded(np.moveaxis(a, order, range(len(axes))).reshape(-1, *kept))

    lanes, dtype = as_lanes(x), dtype.newbyteorder("=")
    start = None if initial is None else dtype.type(1 if initial is MISSING else initial)
    chosen = [arranged(as_lanes(np.broadcast_to(m, x.shape)), lanes._layout) for m in mask]
    kernel = partial(np.multiply.reduce, axis=0, dtype=dtype, keepdims=True)

    # No further 1 may come in as a factor, since a complex infinity times 1 is NaN.
    def step(carry: Block | None, block: Block) -> Block:
        if chosen:
            total = np.full((1, *block.shape[1:]), start) if carry is None else carry.copy()
            rows, *others = places = np.nonzero(chosen[0]._block)
            np.multiply.at(total, (np.zeros_like(rows), *others), block[places].astype(dtype))
            return total
        if carry is None:
            return kernel(block, initial=start)
        return kernel(np.concatenate([carry, block], dtype=dtype, casting="unsafe"), initial=None)

    with raising_afterwards(x._mesh, x):
        return relay(lanes, 0, step, dtype, reduces=True)


def _reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
) -> Any:
    plain = out is None and initial is MISSING and where is True and isinstance(array, DistArray)
    if plain and partial_op(ufunc):
        given = None if dtype is None else np.dtype(dtype)
        params = reduced_axes(axis, array.ndim), given, keepdims
        if (planned := bind(ufunc.reduce, (array,), array, None, params)) is not None:
            return planned
    operands = with_mask(array, where, out)
    x = operands[0]
    axes = reduced_axes(axis, x.ndim)
    seeded = initial is not MISSING and initial is not None
    if len(operands) > 1 and not seeded and (ufunc.identity is None or initial is None):
        raise ValueError(
            f"reduction operation '{ufunc.__name__}' does not have an identity, so to use a where "
            "mask one has to specify 'initial'"
        )
    small = tuple([min(n, 1) for n in x.shape])
    dtype = working_dtype(ufunc, x, dtype, out)
    result_type = _result_dtype(ufunc, small, x.dtype, axes, dtype, seeded)
    x._mesh._backend.check_dtype(result_type)
    # A number of Python's has to fit.
    given = np.asarray(initial, result_type if type(initial) in (int, float) else None)
    start = {"initial": given.astype(result_type)[()]} if seeded else {}
    if ufunc is np.power and axes:
        counted: Any = np.where(operands[1], x, 0) if operands[1:] else x
        check_powers(result_type, views.along(counted, axes[0], slice(0 if seeded else 1, None)))
    op = partial_op(ufunc)
    has_blank = op == "sum" or result_type == x.dtype
    if op == "prod" and result_type.kind == "c":
        has_blank = False  # A complex infinity times 1 is NaN.
    if op and has_blank and operands[1:] and operands[1].dtype == bool and joins_chains(x):
        # NumPy's masked loop would start anew for each run.
        filled = np.where(operands[1], x, identity(op, x.dtype))
        return _reduce(ufunc, filled, axis, dtype, out, keepdims, initial, True)

    def kernel(block: Block, *mask: Block, **options: Any) -> Block:
        options |= {"where": mask[0]} if mask else {}
        return x._mesh._backend.reduce(
            ufunc, block, axes, **{"dtype": dtype, "keepdims": keepdims, **options}
        )

    if op is None or result_type.kind in "SU":
        one_lane = len(axes) == 1 and x.size == x.shape[axes[0]]
        if x.size and len(operands) == 1 and (ufunc in _ASSOCIATIVE or one_lane):
            result = _reduce_in_order(
                ufunc, partial(kernel, keepdims=True), x, axes, result_type, start
            )
            with_strides(result, reduced_strides(x.shape, x._strides, axes, True))
            result = result if keepdims else views.without_axes(result, axes)
        else:
            operands = operands if x.size else list(map(replicated, operands))
            result = reduce_blocks(
                partial(kernel, **start), operands, axes, result_type, keepdims, None
            )
        return store(out, scalar_if_0d(result))

    options = {}
    if seeded and op in ("min", "max"):
        options["initial"] = identity(op, result_type)
    exact = result_type == x.dtype or (is_narrow(x.dtype) and result_type == WIDE)
    linear = op == "sum" and len(operands) == 1 and exact
    run = partial(
        reduce_blocks,
        partial(kernel, **options),
        axes=axes,
        dtype=result_type,
        keepdims=keepdims,
        op=op,
    )
    result = sum_parts(x, lambda part: run([part])) if linear else run(operands)
    result = scalar_if_0d(reduce_in_place(result)) if ufunc in LOGICAL_OPS else finish(result)
    if seeded:
        result = ufunc(start["initial"], result)
    return store(out, result)


def _reduce_in_order(
    ufunc: np.ufunc,
    kernel: Callable[..., Block],
    x: DistArray,
    axes: tuple[int, ...],
    dtype: DType,
    start: dict[str, Any],
) -> DistArray:
    """Reduce blocks where they lie: all at once if `ufunc` allows it, else one after another."""
    if ufunc in _ASSOCIATIVE:
        with raising_afterwards(x._mesh, x):
            states = block_states(x, axes, lambda block, _: kernel(block), [dtype])
            return merge_states(states, axes, partial(kernel, **start), dtype)
    resume = continued(kernel, ufunc, axes[0], x._mesh._backend)

    def step(carry: Block | None, block: Block) -> Block:
        return kernel(block, **start) if carry is None else resume(carry, block)

    with raising_afterwards(x._mesh, x):
        return relay(x, axes[0], step, dtype, reduces=True)


def is_simple(axis: Any, keepdims: Any) -> bool:
    """Whether a reduction's door can take these as they are."""
    are_axes = type(axis) is tuple and set(map(type, axis)) == {int}
    return type(keepdims) is bool and (axis is None or type(axis) is int or are_axes)


def _register(ufunc: np.ufunc, *functions: Any, takes_dtype: bool, dtype: Any = None) -> None:
    """Give `functions`, which reduce by `ufunc`, their routine and their entrance."""
    primitive, fixed = ufunc.reduce, () if takes_dtype else (dtype,)

    def reducing(a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
        return reduce(ufunc, a, axis, *fixed, *args, **kwargs)

    def enter(a: DistArray, axis: Any = None, *args: Any, keepdims: Any = False, **kw: Any) -> Any:
        if args or kw or not is_simple(axis, keepdims):
            return None
        return door(primitive, Roles.UNARY, ENTRANCE_DEPTH, (axis, dtype, keepdims))(a)

    for function in functions:
        routine(function)(reducing)
        if ufunc is not np.multiply:
            entrance(function)(enter)


_register(np.add, np.sum, takes_dtype=True)
_register(np.multiply, np.prod, takes_dtype=True)
_register(np.minimum, np.min, np.amin, takes_dtype=False)
_register(np.maximum, np.max, np.amax, takes_dtype=False)
_register(np.logical_or, np.any, takes_dtype=False, dtype=bool)
_register(np.logical_and, np.all, takes_dtype=False, dtype=bool)


@routine(np.count_nonzero)
def count_nonzero(a: DistArray, axis: Any = None, *, keepdims: bool = False) -> Any:
    axes, xp = reduced_axes(axis, a.ndim), a._mesh._backend.xp

    def kernel(block: Block) -> Block:
        lane = prod([block.shape[k] for k in axes])
        if block.dtype == bool and lane < min(block.size, 1 << 16):
            counts = block.sum(axes, np.uint16, keepdims=keepdims)  # Narrow sums are the quicker.
        else:
            counts = xp.count_nonzero(block, None if axis is None else axes, keepdims=keepdims)
        return xp.asarray(counts, np.intp)

    return scalar_if_0d(
        reduce_in_place(reduce_blocks(kernel, [a], axes, np.dtype(np.intp), keepdims))
    )
