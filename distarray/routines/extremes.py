"""The positions of extremes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.core.operands import MISSING, arrays, proxy, store
from distarray.core.registry import routine
from distarray.engine import views
from distarray.engine.redistribution import gridded
from distarray.engine.reduction import block_states, merge_states, scalar_if_0d
from distarray.engine.sharded import grid_of
from distarray.layout.boxes import Box
from distarray.routines.reductions import reduce_blocks, reduced_axes
from distarray.runtime.backend import Block


def _position_of(name: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = gridded(arrays(a)[0])
        getattr(np, name)(proxy(x, small=True), axis)
        axes = reduced_axes(
            axis if axis is None or not x.ndim else normalize_axis_index(axis, x.ndim), x.ndim
        )
        xp = x._mesh._backend.xp
        best = getattr(xp, name)

        def lanes(block: Block) -> Block:
            """`block` with `axes` as one last axis."""
            return block.reshape(-1) if axis is None else xp.moveaxis(block, axes[0], -1)

        def restored(values: Block) -> Block:
            return (
                values.reshape((1,) * x.ndim) if axis is None else xp.moveaxis(values, -1, axes[0])
            )

        def local(block: Block, box: Box) -> tuple[Block, Block]:
            found = best(lanes(block), axis=-1, keepdims=True)
            value = xp.take_along_axis(lanes(block), found, -1)
            if axis is not None:
                # Not by unravel_index, which NumPy 2.4.6 gets wrong for a long column of indices.
                found += box[axes[0]][0]
            elif axes:
                at = np.add(np.unravel_index(int(found[0]), block.shape), [cut[0] for cut in box])
                found[0] = np.ravel_multi_index(tuple(at), x.shape)
            return restored(value), restored(found)

        def merge(values: Block, positions: Block) -> Block:
            # The first of equal candidates wins, so put them in the order of their positions.
            order = xp.argsort(lanes(positions), axis=-1)
            values, positions = (
                xp.take_along_axis(lanes(v), order, -1) for v in (values, positions)
            )
            return restored(xp.take_along_axis(positions, best(values, axis=-1, keepdims=True), -1))

        axis = axis if x.ndim else None
        index = np.dtype(np.intp)
        if grid_of(x).dims_of(axes):
            states = block_states(x, axes, local, [x.dtype, index])
            result = merge_states(states, axes, merge, index)
        else:
            result = reduce_blocks(partial(best, axis=axis, keepdims=True), [x], axes, index, True)
        keeps = keepdims is not MISSING and keepdims
        return store(out, scalar_if_0d(result if keeps else views.without_axes(result, axes)))

    return function


routine(np.argmin)(_position_of("argmin"))
routine(np.argmax)(_position_of("argmax"))
