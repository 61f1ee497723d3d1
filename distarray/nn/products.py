"""Products with a weight matrix, which stays where it is: `linear` and `embedding`.

Each rank multiplies the blocks that it has. If the weight is cut along the summed axis, the terms
take one all-reduce, or none inside `keep_partial`.
"""

from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Box
from distarray.layout.grid import PLAN_CACHE_SIZE, replicated_layout
from distarray.layout.plans.cells import (
    Cells,
    axes_layout,
    crossed_layout,
    dividing_dims,
    gathered_grid,
    leading_grid,
)
from distarray.nn.kernels import as_array, common_type, run, wide_type, widened

_TILE_ELEMENTS = 1 << 17


@lru_cache(PLAN_CACHE_SIZE)
def _cells(x: Layout, weight: Layout, lookup: bool) -> Cells:
    """A cell is some rows of the input by one box of the weight."""
    rows = leading_grid(x, len(x.shape) if lookup else len(x.shape) - 1)
    rows = gathered_grid(rows, dividing_dims(weight))
    first, second = axes_layout(weight, slice(1)), axes_layout(weight, slice(1, 2))
    space = crossed_layout(rows, weight)
    if lookup:
        return Cells(space, (rows, weight), crossed_layout(rows, second))
    if not weight.placements and {*sum(held_boxes(second), ())} == {((0, second.size),)}:
        second = replicated_layout(x.mesh_shape, second.shape)  # One copy serves all boxes.
    return Cells(space, (crossed_layout(rows, second), weight, first), crossed_layout(rows, first))


def _plan_linear(x: DistArray, weight: DistArray, *_: DistArray) -> Cells:
    return _cells(x._layout, weight._layout, False)


def _plan_embedding(ids: DistArray, weight: DistArray) -> Cells:
    return _cells(ids._layout, weight._layout, True)


def _times(rows: Any, weight: Any) -> Any:
    """``rows @ weight.T``. A weight of another dtype is converted a tile at a time."""
    if weight.dtype == rows.dtype:
        return rows @ weight.T
    product = np.empty_like(rows, shape=(len(rows), len(weight)), order="C")
    for tile in _tiles(weight):
        product[:, tile] = rows @ weight[tile].astype(rows.dtype).T
    return product


def _tiles(weight: Any) -> list[slice]:
    step = max(_TILE_ELEMENTS // max(weight.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, len(weight), step)]


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """``input @ weight.T + bias``, for a `weight` of shape (out, in). Collective.

    A weight that is sharded by rows gives an output that is sharded alike, and one that is sharded
    by columns takes one all-reduce. An input that does not fit the weight's cuts is gathered over
    the weight's mesh first.
    """
    arrays = [as_array(x) for x in (input, weight, bias) if x is not None]
    shapes = [x.shape for x in arrays]
    if (
        len(shapes[1]) != 2
        or shapes[0][-1:] != shapes[1][1:]
        or shapes[2:] not in ([], [shapes[1][:1]])
    ):
        raise ValueError(
            "linear needs an input of shape (..., in), a weight of shape (out, in) and perhaps a "
            f"bias of shape (out,), not {', '.join(map(str, shapes))}"
        )
    dtype = common_type(*[x.dtype for x in arrays])

    def multiply(cell: Box | None, x: Any, w: Any, b: Any = None) -> Any:
        # One matrix product, not one for each entry of the batch, which would reread the weight.
        rows = x.reshape(prod(x.shape[:-1]), x.shape[-1])
        y = _times(rows.astype(wide_type(dtype), copy=False), w)
        if b is not None and (cell is None or cell[-1][0] == 0 < cell[-1][1]):
            y += widened(b)
        return y.reshape(*x.shape[:-1], len(w))

    return run(_plan_linear, multiply, arrays, dtype)


def embedding(input: Any, weight: Any) -> Any:
    """The rows of `weight` that the integers `input` name. Collective.

    A weight that is sharded by rows (vocabulary-parallel) takes one all-reduce. An index outside
    the table, a negative one too, is an `IndexError` on every rank.
    """
    ids, weight = as_array(input), as_array(weight)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"embedding needs integer indices, not {ids.dtype}")
    if weight.ndim != 2:
        raise ValueError(f"embedding needs a weight with 2 axes, not shape {weight.shape}")
    count = weight.shape[0]
    if ((ids < 0) | (ids >= count)).any():
        raise IndexError(f"embedding: an index is outside the table's range of 0 to {count - 1}")

    def look_up(cell: Box | None, indices: Any, rows: Any) -> Any:
        if cell is None or len(rows) == count:
            return widened(rows.take(indices, axis=0))
        if not len(rows):
            return np.zeros_like(rows, wide_type(rows.dtype), shape=(*indices.shape, rows.shape[1]))
        local = indices.astype(np.intp) - cell[-2][0]
        held = (local >= 0) & (local < len(rows))
        found = widened(rows.take(local * held, axis=0))
        found[~held] = 0
        return found

    return run(_plan_embedding, look_up, [ids, weight], weight.dtype)
