"""Reduce a large block, with the same bits whether it is stored or computed a tile at a time."""

from collections.abc import Iterable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from distarray.backends import loops
from distarray.backends.host import Backend, Block
from distarray.graph import queue
from distarray.graph.sharded import Sharded
from distarray.graph.storage import DEFERRED
from distarray.layout.boxes import Shape
from distarray.layout.plans.tiles import Tile, plan_tiles
from distarray.layout.strides import memory_order


def fold(ufunc: np.ufunc, x: Sharded, axes: tuple[int, ...], dtype: Any) -> Block:
    """``ufunc.reduce`` of this rank's block, which has elements, keeping `axes` at length 1."""
    backend, shape = x._mesh._backend, x._layout.local_shape(x._mesh._rank)  # type: ignore[union-attr]
    order = tuple(memory_order(x.shape, x._strides))
    inner = [axis for axis in order if shape[axis] > 1]
    last = max([k for k, axis in enumerate(inner) if axis in axes], default=-1)
    # NumPy adds wide rows one after another, which tiles can do too.
    in_turn = prod([shape[axis] for axis in inner[last + 1 :]]) >= loops.NARROW
    merge = partial(_merge, ufunc, axes, dtype, shape, in_turn, backend)
    with queue.lock:
        if x._storage is DEFERRED:
            return queue.stream(x._held, merge)
    block = x._block
    rounds = ufunc in (np.add, np.multiply) and np.dtype(dtype or x.dtype).kind in "fc"
    if in_turn or not rounds:
        return loops.reduce(ufunc, block, axes, dtype, True)
    return merge((t, block[t.key]) for t in plan_tiles(shape, order, backend.fold_elements))


def _merge(
    ufunc: np.ufunc,
    axes: tuple[int, ...],
    dtype: Any,
    shape: Shape,
    in_turn: bool,
    backend: Backend,
    tiles: Iterable[tuple[Tile, Block]],
) -> Block:
    """Tiles' results merge in pairs, so that rounding errors grow no faster than NumPy's."""
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    first = tuple([slice(None) if axis in kept else slice(1) for axis in range(len(shape))])
    result: Block = None
    stacks: dict[Any, list[tuple[int, Block]]] = {}
    for (box, key, _), values in tiles:
        stack = stacks.setdefault(place := tuple([box[axis] for axis in kept]), [])
        if in_turn and stack:
            carry = stack.pop()[1]
            values = values.astype(carry.dtype, copy=False)
            ufunc(carry, values[first], out=values[first])
        part, count = loops.reduce(ufunc, values, axes, dtype, True), 1
        while stack and stack[-1][0] == count:
            part, count = ufunc(stack.pop()[1], part, out=part), 2 * count
        stack.append((count, part))
        if all([box[axis][1] == shape[axis] for axis in axes]):
            for _, earlier in stacks.pop(place)[-2::-1]:
                ufunc(earlier, part, out=part)
            if result is None:
                lengths = tuple([n if axis in kept else 1 for axis, n in enumerate(shape)])
                if part.shape == lengths and part.flags.c_contiguous:
                    result = part
                    continue
                result = backend.empty(lengths, part.dtype)
            result[tuple([slice(1) if k in axes else cut for k, cut in enumerate(key)])] = part
    return result
