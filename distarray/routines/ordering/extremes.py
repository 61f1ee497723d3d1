"""The positions of extremes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.operands import MISSING, arrays, proxy, store
from distarray.arrays.registry import routine
from distarray.backends import searching
from distarray.backends.host import Block, in_one_pass
from distarray.graph.sharded import grid_of, with_strides
from distarray.layout.boxes import Box, Interval
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.reducing.reduction import block_states, merge_states, scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.mathematics.reductions import reduce_blocks, reduced_axes


def _in_whole(rest: Block, cuts: tuple[tuple[Interval, int], ...]) -> Block:
    """Flat positions in a box as those in its array. `cuts` has each axis's interval and length."""
    position, step = 0, 1
    for (start, stop), length in cuts[:0:-1]:
        position = position + (start + rest % (stop - start)) * step
        rest, step = rest // (stop - start), step * length
    return position + (cuts[0][0][0] + rest) * step if cuts[1:] else cuts[0][0][0] + rest


def _position_of(name: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        x = gridded(arrays(a)[0])
        getattr(np, name)(proxy(x, small=True), axis)
        axes = reduced_axes(
            axis if axis is None or not x.ndim else normalize_axis_index(axis, x.ndim), x.ndim
        )
        backend = x._mesh._backend

        def local(block: Block, box: Box) -> tuple[Block, Block]:
            value, found = backend.extreme(name, block, axes)
            cuts = tuple([(box[k], x.shape[k]) for k in axes])
            return value, in_one_pass(_in_whole, found, cuts)

        def merge(values: Block, positions: Block) -> Block:
            return backend.extreme(name, values, axes, positions)[1]

        index = np.dtype(np.intp)
        if grid_of(x).dims_of(axes):
            states = block_states(x, axes, local, [x.dtype, index])
            result = merge_states(states, axes, merge, index)
        else:
            best = partial(searching.find_extreme, name, axis=axes[0] if len(axes) == 1 else None)
            result = with_strides(reduce_blocks(best, [x], axes, index, True), None)
        keeps = keepdims is not MISSING and keepdims
        return store(out, scalar_if_0d(result if keeps else views.without_axes(result, axes)))

    return function


routine(np.argmin)(_position_of("argmin"))
routine(np.argmax)(_position_of("argmax"))
