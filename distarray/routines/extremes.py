"""The positions of extremes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.core.operands import MISSING, arrays, proxy, store
from distarray.core.registry import routine
from distarray.engine import views
from distarray.engine.reduction import (
    block_states,
    merge_states,
    scalar_if_0d,
)
from distarray.layout.boxes import Box
from distarray.routines.reductions import reduced_axes
from distarray.runtime.backend import Block


def _position_of(name: str) -> Callable[..., Any]:
    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
        (x,) = arrays(a)
        getattr(np, name)(proxy(x, small=True), axis)
        axes = reduced_axes(
            axis if axis is None or not x.ndim else normalize_axis_index(axis, x.ndim), x.ndim
        )
        xp = x._mesh._backend.xp
        best = getattr(xp, name)
        lengths = [x.shape[k] for k in axes]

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
            at = xp.unravel_index(found, [block.shape[k] for k in axes]) if axes else ()
            shifted = tuple([index + box[k][0] for index, k in zip(at, axes)])
            return restored(value), restored(
                xp.ravel_multi_index(shifted, lengths) if axes else found
            )

        def merge(values: Block, positions: Block) -> Block:
            # The first of equal candidates wins, so put them in the order of their positions.
            order = xp.argsort(lanes(positions), axis=-1)
            values, positions = (
                xp.take_along_axis(lanes(v), order, -1) for v in (values, positions)
            )
            return restored(xp.take_along_axis(positions, best(values, axis=-1, keepdims=True), -1))

        axis = axis if x.ndim else None
        index = np.dtype(np.intp)
        result = merge_states(block_states(x, axes, local, [x.dtype, index]), axes, merge, index)
        keeps = keepdims is not MISSING and keepdims
        return store(out, scalar_if_0d(result if keeps else views.without_axes(result, axes)))

    return function


routine(np.argmin)(_position_of("argmin"))
routine(np.argmax)(_position_of("argmax"))
