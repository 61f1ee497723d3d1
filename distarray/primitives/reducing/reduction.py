"""Reductions: complete `Partial` results, and merge summaries of blocks for all other kinds."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.backends import loops
from distarray.backends.host import Block, DType
from distarray.backends.reducers import LOGICAL_OPS, UFUNCS, identity, partial_op
from distarray.graph import backlog, queue
from distarray.graph.sharded import (
    A,
    Sharded,
    assemble,
    blocks_of,
    grid_of,
    placed_blocks,
    token_of,
    with_strides,
)
from distarray.graph.sites import current_watch
from distarray.layout.boxes import Box, Shape, extents, volume
from distarray.layout.caches import cached
from distarray.layout.grid import (
    GridLayout,
    PartialDims,
    sized_split,
    unsplit,
)
from distarray.layout.plans.views import permuted_layout
from distarray.layout.strides import Strides, reduced_strides
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.movement.redistribution import all_reduce, gridded, replicated
from distarray.primitives.reducing.folding import fold, result_dtype
from distarray.settings import mode
from distarray.supervision.solo import refuse_sharded, under_way

_keeping: ContextVar[bool] = ContextVar("keep_partial", default=False)


@contextmanager
def keep_partial() -> Iterator[None]:
    """Make sum, mean, prod, min, max and contractions return `Partial` arrays and send nothing.

    Examples
    --------
    >>> x = da.ones((8, 2))
    >>> with da.keep_partial():
    ...     total = x.sum(axis=0) + (2 * x).sum(axis=0)
    >>> total.tolist()  # One reduction, here.
    [24.0, 24.0]
    """
    with mode(_keeping, True):
        yield


def keeping_partial() -> bool:
    """Whether the user is inside `keep_partial`.

    Examples
    --------
    >>> with da.keep_partial():
    ...     da.keeping_partial()
    True
    """
    return _keeping.get()


def reduce_in_place(x: A) -> A:
    """Reduce the parts of `x` in its own blocks, which nothing else may use."""
    partial = x._layout.partial
    if partial is None:
        return x
    all_reduce(x, partial, blocks_of(x))
    return with_strides(x._make(x._mesh, x._layout.reduced, x._block), x._strides)


def finish(x: A) -> A:
    """Turn a fresh result into what a reduction or contraction returns."""
    return scalar_if_0d(x if _keeping.get() else reduce_in_place(x))


def scalar_if_0d(x: A) -> A:
    """A fresh result as a routine returns it: if it is 0-d, a scalar that all ranks have."""
    if not x._layout.shape:
        x = x if x._layout.partial or x._layout.replicated else replicated(x)
        if x._base is not None:
            x = x._make(x._mesh, x._layout, x._block)  # Its views must see a scalar as their base.
        x._scalar = True
    return x


REDUCTIONS = {ufunc.reduce: ufunc for ufunc in (*UFUNCS.values(), *LOGICAL_OPS)}
"""Those that `binding.bind` takes."""


class Reduction(NamedTuple):
    """The plan of a reduction of a grid, with no mask and no initial value."""

    ufunc: np.ufunc
    axes: tuple[int, ...]
    dtype: Any
    keepdims: bool
    layout: GridLayout
    """The result's, while it is partial."""
    shape: Shape
    """That of this rank's part of it."""
    nothing: Any
    """The identity if this rank's block is empty, and else None."""
    strides: Strides


def plan_reduction(
    function: Any, operands: Sequence[Sharded], x: Sharded, out: None, params: tuple[Any, ...]
) -> Reduction | None:
    """`params` are the axis, the dtype and keepdims."""
    ufunc, layout, rank = REDUCTIONS[function], x._layout, x._mesh._rank
    axis, dtype, keepdims = params
    if not isinstance(layout, GridLayout) or layout.partial or layout.replicated:
        return None
    op, result = partial_op(ufunc), x.dtype if dtype is None else np.dtype(dtype)
    # Half precision is summed in single. A regrouped product could overflow where NumPy's does not.
    inexact = "fdFD" if op == "sum" else "" if op == "prod" else "fd"
    if not {x.dtype.char, result.char} <= set("?bhilqBHILQ" + inexact):
        return None
    if op is None or not layout.size or not layout.shape:
        return None
    every = range(len(layout.shape))
    axes = tuple(every if axis is None else sorted(normalize_axis_tuple(axis, len(every))))
    kept, dims = [k for k in every if keepdims or k not in axes], layout.dims_of(axes)
    if layout.owners and kept:
        return None
    # All ranks get a scalar, so those that lack a row such as ``x[i]`` give the identity.
    dims = tuple(sorted([*dims, *dict(layout.owners)]))
    reduced = layout.replace(
        owners=(),
        shape=tuple([1 if k in axes else layout.shape[k] for k in kept]),
        splits=[unsplit(1) if k in axes else layout.splits[k] for k in kept],
        partial=PartialDims(op, dims) if dims else None,
    )
    is_idle = not any(map(volume, layout.boxes(rank)))
    nothing = identity(op, result_dtype(ufunc, x.dtype, dtype)) if is_idle else None
    strides = reduced_strides(x.shape, x._strides, axes, keepdims)
    shape = reduced.local_shape(rank)
    return Reduction(ufunc, axes, dtype, keepdims, reduced, shape, nothing, strides)


def run_reduction(plan: Reduction, operands: Sequence[A], x: A, out: None) -> A | None:
    """See `binding.bind`."""
    if current_watch().raises:
        return None  # The routine has the ranks share any error.
    if under_way:
        refuse_sharded(x)
    (ufunc, axes, dtype, keepdims, layout, shape, nothing, strides), mesh = plan, x._mesh
    backend = mesh._backend
    if nothing is not None:
        block = backend.xp.full(shape, nothing)
    elif x._layout.largest >= queue.large:
        block = fold(ufunc, x, axes, dtype, not layout.partial).reshape(shape)
    elif shape:
        block = backend.adopt(loops.reduce(ufunc, x._block, axes, dtype, keepdims))
    else:
        block = backend.adopt(ufunc.reduce(x._block, None, dtype))
    if layout.partial and (not _keeping.get() or ufunc in LOGICAL_OPS):
        if shape and not block.flags.c_contiguous:
            block = backend.copy(block)
        mesh._group(layout.partial.dims).all_reduce(block, layout.partial.op, backend)
        layout = layout._reduced
    result = x._make(mesh, layout, block)
    result._scalar = not shape
    if strides:
        with_strides(result, strides)
    if backlog.passes and not layout.replicated and block.size:
        token_of(result)  # So that work on it can tell whether to join the sweep.
    return result


def sum_parts(x: A, linear: Callable[[A], A]) -> A:
    """``linear(x)``, applied part by part if `x` is a partial sum, which then stays partial.

    `linear` must send nothing, and return a fresh array.
    """
    partial = x._layout.partial
    if partial is None or partial.op != "sum":
        return linear(x)
    result = linear(x._make(x._mesh, x._layout.reduced, x._block))
    more = result._layout.partial.dims if result._layout.partial else ()
    layout = grid_of(result).replace(partial=PartialDims("sum", tuple(sorted(partial.dims + more))))
    return x._make(x._mesh, layout, result._block)


def block_states(
    x: A, axes: Sequence[int], kernel: Callable[[Block, Box], Any], dtypes: Sequence[DType]
) -> list[A]:
    """Summarise each non-empty block over `axes`, without communicating.

    `kernel(block, box)` returns a state, or a tuple of them, with `axes` kept at length 1. In the
    results, each of `axes` has one entry for each of its non-empty cuts, in interval order.
    """
    x = gridded(x)
    layout = states_layout(grid_of(x), tuple(axes))
    made = [kernel(block, box) for box, block in placed_blocks(x) if volume(box)]
    states = [row if isinstance(row, tuple) else (row,) for row in made]
    adopt = x._mesh._backend.adopt
    return [
        assemble(type(x), x._mesh, layout, [adopt(row[k]) for row in states], dtype)
        for k, dtype in enumerate(dtypes)
    ]


@cached
def states_layout(layout: GridLayout, axes: tuple[int, ...]) -> GridLayout:
    """`layout` with one entry for each non-empty cut of `axes`, in interval order."""
    for axis in axes:
        split = layout.splits[axis]
        order = split.cuts.order
        layout = layout.with_axis(
            axis, len(order), sized_split([1] * len(split.cuts), split.dims, order)
        )
    return layout


@cached
def _merging_layouts(held: GridLayout, axes: tuple[int, ...]) -> tuple[GridLayout, GridLayout]:
    """The states that each rank needs, and the result."""
    wanted = result = held
    for axis in axes:
        wanted, result = wanted.with_axis(axis, wanted.shape[axis]), result.with_axis(axis, 1)
    return wanted, result


def _stacked(state: A, wanted: GridLayout, axes: Sequence[int]) -> list[Block]:
    """As `fetch`, with `axes` outermost in memory: then no rank's state has to be unpacked."""
    mesh, order = state._mesh, [*axes, *[k for k in range(len(wanted.shape)) if k not in axes]]
    back = [order.index(k) for k in range(len(order))]
    turned = permuted_layout(wanted, tuple(order))
    blocks = [mesh._backend.empty(extents(box), state.dtype) for box in turned.boxes(mesh._rank)]
    own = [block.transpose(order) for block in blocks_of(state)]
    held = assemble(
        type(state), mesh, permuted_layout(state._layout, tuple(order)), own, state.dtype
    )
    deliver(held, turned, blocks, in_place=True)
    return [block.transpose(back) for block in blocks]


def merge_states(
    states: Sequence[A], axes: Sequence[int], kernel: Callable[..., Block], dtype: DType
) -> A:
    """Merge `block_states` over `axes` by ``kernel(*states)``, which keeps `axes` at length 1."""
    wanted, result = _merging_layouts(grid_of(states[0]), tuple(axes))
    mesh, fetched = states[0]._mesh, [_stacked(state, wanted, axes) for state in states]
    blocks = [mesh._backend.adopt(kernel(*row)) for row in zip(*fetched) if row[0].size]
    return assemble(type(states[0]), mesh, result, blocks, dtype)
