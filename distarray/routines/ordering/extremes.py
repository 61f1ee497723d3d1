"""The positions of extremes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.operands import MISSING, arrays, proxy, store
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.graph.sharded import grid_of
from distarray.layout.boxes import Box
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.reducing.reduction import block_states, merge_states, scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.mathematics.reductions import reduce_blocks, reduced_axes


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
            values = lanes(block)
            found = best(values, axis=-1, keepdims=True)
            value = picked(values, found)
            if axis is not None:
                found += box[axes[0]][0]
            elif axes:
                rest, position, step = int(found[0]), 0, 1
                for (start, stop), n in zip(box[::-1], x.shape[::-1]):
                    rest, at = divmod(rest, stop - start)
                    position, step = position + (start + at) * step, step * n
                found[0] = position
            return restored(value), restored(found)

        def picked(values: Block, chosen: Block) -> Block:
            return values[chosen] if values.ndim == 1 else xp.take_along_axis(values, chosen, -1)

        def merge(values: Block, positions: Block) -> Block:
            # The first of equal candidates wins, so put them in the order of their positions.
            values, positions = lanes(values), lanes(positions)
            order = xp.argsort(positions, axis=-1)
            winners = best(picked(values, order), axis=-1, keepdims=True)
            return restored(picked(positions, picked(order, winners)))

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
