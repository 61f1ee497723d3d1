"""Reductions: finish pending ones, and merge states that no `Partial` can express."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from distarray.engine.exchange import fetch
from distarray.engine.redistribution import all_reduce, gridded, replicated
from distarray.engine.sharded import A, assemble, blocks_of, grid_of, placed_blocks
from distarray.layout.boxes import Box, volume
from distarray.layout.grid import Pending, interval_order, sized_split
from distarray.runtime.backend import Block, DType

_keeping: list[None] = []


@contextmanager
def keep_partial() -> Iterator[None]:
    """Make sum, mean, prod, min, max and contractions return `Partial` arrays and send nothing."""
    _keeping.append(None)
    try:
        yield
    finally:
        _keeping.pop()


def keeping_partial() -> bool:
    """Whether the user is inside `keep_partial`."""
    return bool(_keeping)


def settle_fresh(x: A) -> A:
    """Do the pending reduction of `x` in its own blocks, which nothing else may use."""
    pending = x._layout.pending
    if pending is None:
        return x
    all_reduce(x, pending, blocks_of(x))
    return x._make(x._mesh, x._layout.settled, x._block)


def finish(x: A) -> A:
    """Turn a fresh result into what a reduction or contraction returns."""
    return scalar_if_0d(x if _keeping else settle_fresh(x))


def scalar_if_0d(x: A) -> A:
    """A fresh result as a routine returns it: if it is 0-d, a scalar that all ranks have."""
    if not x._layout.shape:
        x = x if x._layout.pending else replicated(x)
        x._scalar = True
    return x


def sum_parts(x: A, linear: Callable[[A], A]) -> A:
    """``linear(x)``, applied part by part if `x` is a pending sum, which then stays pending.

    `linear` must send nothing, and return a fresh array.
    """
    pending = x._layout.pending
    if pending is None or pending.op != "sum":
        return linear(x)
    result = linear(x._make(x._mesh, x._layout.settled, x._block))
    more = result._layout.pending.dims if result._layout.pending else ()
    layout = grid_of(result).replace(pending=Pending("sum", tuple(sorted(pending.dims + more))))
    return x._make(x._mesh, layout, result._block)


def block_states(
    x: A, axes: Sequence[int], kernel: Callable[[Block, Box], Any], dtypes: Sequence[DType]
) -> list[A]:
    """Summarise each non-empty block over `axes`, without communicating.

    `kernel(block, box)` returns a state, or a tuple of them, with `axes` kept at length 1. In the
    results, each of `axes` has one entry for each of its non-empty cuts, in interval order.
    """
    x = gridded(x)
    layout = grid_of(x)
    for axis in axes:
        split = layout.splits[axis]
        order = interval_order(split)
        layout = layout.with_axis(
            axis, len(order), sized_split([1] * len(split.cuts), split.dims, order)
        )
    made = [kernel(block, box) for box, block in placed_blocks(x) if volume(box)]
    states = [row if isinstance(row, tuple) else (row,) for row in made]
    adopt = x._mesh._backend.adopt
    return [
        assemble(type(x), x._mesh, layout, [adopt(row[k]) for row in states], dtype)
        for k, dtype in enumerate(dtypes)
    ]


def merge_states(
    states: Sequence[A], axes: Sequence[int], kernel: Callable[..., Block], dtype: DType
) -> A:
    """Merge `block_states` over `axes` by ``kernel(*states)``, which keeps `axes` at length 1."""
    wanted = result = grid_of(states[0])
    for axis in axes:
        wanted, result = wanted.with_axis(axis, wanted.shape[axis]), result.with_axis(axis, 1)
    mesh, fetched = states[0]._mesh, [fetch(state, wanted) for state in states]
    blocks = [mesh._backend.adopt(kernel(*row)) for row in zip(*fetched) if row[0].size]
    return assemble(type(states[0]), mesh, result, blocks, dtype)
