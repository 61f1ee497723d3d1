"""Products with a weight matrix, which stays where it is: `linear` and `embedding`.

Each rank multiplies the blocks that it has. If the weight is cut along the summed axis, the terms
take one all-reduce, or none inside `keep_partial`. Only along a mesh dimension named "dp", which
cuts the batch, is it the weight that is gathered.
"""

import operator
from functools import cache, partial, reduce
from math import prod
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from distarray.arrays.array import DistArray
from distarray.autodiff.zeros import cotangent_product
from distarray.backends.host import in_one_pass
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Box
from distarray.layout.caches import cached
from distarray.layout.grid import replicated_layout
from distarray.layout.plans.cells import (
    Cells,
    axes_layout,
    crossed_layout,
    dividing_dims,
    gathered_grid,
    leading_grid,
    pooled_layout,
)
from distarray.nn.kernels import (
    Backward,
    Job,
    as_array,
    common_type,
    run,
    run_job,
    wide_type,
    widened,
)

_TILE_ELEMENTS, _GPU_TILE_ELEMENTS = 1 << 17, 1 << 24
_FEW_ROWS, _STRIP = 32, 16


@cached
def _cells(x: Layout, weight: Layout, lookup: bool, names: tuple[str, ...] | None) -> Cells:
    """A cell is some rows of the input by one box of the weight."""
    rows = leading_grid(x, len(x.shape) if lookup else len(x.shape) - 1)
    if names and "dp" in names and (dp := names.index("dp")) in rows.dividing_dims:
        weight = pooled_layout(weight, dp) if dp in dividing_dims(weight) else weight
    rows = gathered_grid(rows, dividing_dims(weight))
    first, second = axes_layout(weight, slice(1)), axes_layout(weight, slice(1, 2))
    space = crossed_layout(rows, weight)
    if lookup:
        return Cells(space, (rows, weight), crossed_layout(rows, second))
    if not weight.placements and {*sum(held_boxes(second), ())} == {((0, second.size),)}:
        second = replicated_layout(x.mesh_shape, second.shape)  # One copy serves all boxes.
    return Cells(space, (crossed_layout(rows, second), weight, first), crossed_layout(rows, first))


def _plan_linear(x: DistArray, weight: DistArray, *_: DistArray) -> Cells:
    return _cells(x._layout, weight._layout, False, x._mesh._names)


def _plan_embedding(ids: DistArray, weight: DistArray) -> Cells:
    return _cells(ids._layout, weight._layout, True, ids._mesh._names)


def _times(rows: Any, weight: Any) -> Any:
    """``rows @ weight.T``. A weight of another dtype is converted a tile at a time."""
    if weight.dtype == rows.dtype:
        if 1 < len(rows) <= _FEW_ROWS and weight.size >= _TILE_ELEMENTS and _suits_strips(weight):
            return _times_few(rows, weight)
        return rows @ weight.T
    product = np.empty_like(rows, shape=(len(rows), len(weight)), order="C")
    for tile in _tiles(weight):
        product[:, tile] = rows @ weight[tile].astype(rows.dtype).T
    return product


def _one_row(row: Any, weight: Any, *bias: Any) -> Any:
    """The output as a column. A GPU converts the weight and adds the bias in the same kernel."""
    total = (row * weight.astype(row.dtype, copy=False)).sum(1, keepdims=True)
    return total + bias[0].astype(row.dtype, copy=False) if bias else total


def _suits_strips(weight: Any) -> bool:
    return type(weight) is np.ndarray and weight.flags.c_contiguous and _blas_threads() <= 2


@cache
def _blas_threads() -> int:
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return max([int(pool["num_threads"]) for pool in pools], default=1)


def _times_few(rows: Any, weight: Any) -> Any:
    """For a large product BLAS first repacks the weight, which a few rows do not repay.

    It multiplies thin strips as they are, though on one thread.
    """
    whole = len(weight) // _STRIP * _STRIP
    product = np.empty((len(rows), len(weight)), rows.dtype)
    strips = weight[:whole].reshape(-1, _STRIP, weight.shape[1]) @ rows.T
    product[:, :whole] = strips.reshape(whole, len(rows)).T
    product[:, whole:] = rows @ weight[whole:].T
    return product


def _tiles(weight: Any) -> list[slice]:
    elements = _TILE_ELEMENTS if type(weight) is np.ndarray else _GPU_TILE_ELEMENTS
    step = max(elements // max(weight.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, len(weight), step)]


def _linear_back(_: Any, wanted: list[bool], g: Any, x: Any, w: Any, b: None = None) -> list[Any]:
    rows, terms = g.reshape(prod(g.shape[:-1]), g.shape[-1]), [None] * len(wanted)
    times = partial(cotangent_product, operator.matmul)
    if wanted[0]:
        parts = [slice(None)] if w.dtype == rows.dtype or not len(w) else _tiles(w)
        products = (times(rows[:, part], w[part].astype(rows.dtype, copy=False)) for part in parts)
        terms[0] = reduce(operator.iadd, products).reshape(x.shape)
    if wanted[1]:
        terms[1] = times(rows.T, x.reshape(len(rows), x.shape[-1]).astype(rows.dtype, copy=False))
    if any(wanted[2:]):
        terms[2] = rows.sum(axis=0)
    return terms


_LINEAR_BACK = Backward(_linear_back, unread=(2,), added=(2,))


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """``input @ weight.T + bias``, for a `weight` of shape (out, in). Collective.

    A weight that is sharded by rows gives an output that is sharded alike, and one that is sharded
    by columns takes one all-reduce. An input that does not fit the weight's cuts is gathered over
    the weight's mesh first.

    Parameters
    ----------
    input : array
        Of shape (..., in).
    weight : array
        Of shape (out, in).
    bias : array, optional
        Of shape (out,).

    Examples
    --------
    >>> weight = da.ones((6, 4), placements=[da.Shard(0)])
    >>> da.nn.linear(np.ones((2, 4)), weight).shape
    (2, 6)
    """
    if bias is None:
        return run_job(_linear, (), input, weight)
    return run_job(_linear, (), input, weight, bias)


def _linear(*arrays: Any) -> Job:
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
    wide = wide_type(dtype)

    def multiply(cell: Box | None, x: Any, w: Any, b: Any = None) -> Any:
        # One matrix product, not one for each entry of the batch, which would reread the weight.
        *lead, width = x.shape
        rows, on_gpu = x.reshape(prod(lead), width), type(w) is not np.ndarray
        takes_narrow = on_gpu and len(rows) > 1 and x.dtype == w.dtype != wide
        rows = rows if takes_narrow else rows.astype(wide, copy=False)
        adds = b is not None and (cell is None or cell[-1][0] == 0 < cell[-1][1])
        if on_gpu and len(rows) == 1 and (adds or w.dtype != wide):
            return in_one_pass(_one_row, rows, w, *[b[:, None]] if adds else ()).reshape(
                *lead, len(w)
            )
        y = np.matmul(rows, w.T, dtype=wide) if takes_narrow else _times(rows, w)
        if adds:
            y += b if b.dtype is wide else b.astype(wide)
        return y.reshape(*lead, len(w))

    return Job(_plan_linear, multiply, dtype, _LINEAR_BACK)


def _local_indices(indices: Any, first: int, count: int) -> tuple[Any, Any]:
    """Where `indices` lie among `count` rows from `first` on, or 0; and which lie elsewhere."""
    local = indices.astype(np.intp) - first
    foreign = (local < 0) | (local >= count)
    return np.where(foreign, 0, local), foreign


def embedding(input: Any, weight: Any, padding_idx: int | None = None) -> Any:
    """The rows of `weight` that the integers `input` name. Collective.

    Parameters
    ----------
    input : array of int
        An index outside the table, a negative one too, is an `IndexError` on every rank.
    weight : array
        The table. If it is sharded by rows (vocabulary-parallel), that takes one all-reduce.
    padding_idx : int, optional
        A row that gets no gradient.

    Examples
    --------
    >>> da.nn.embedding(np.array([2, 0]), da.eye(3)).tolist()
    [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    ids, weight = as_array(input), as_array(weight)
    if ids.dtype.kind not in "iu":
        raise TypeError(f"embedding needs integer indices, not {ids.dtype}")
    if weight.ndim != 2:
        raise ValueError(f"embedding needs a weight with 2 axes, not shape {weight.shape}")
    count, width = weight.shape
    if padding_idx is not None and not -count <= padding_idx < count:
        raise ValueError(f"padding_idx {padding_idx} is not one of {count} rows")
    if ((ids < 0) | (ids >= count)).any():
        raise IndexError(f"embedding: an index is outside the table's range of 0 to {count - 1}")

    def look_up(cell: Box | None, indices: Any, rows: Any) -> Any:
        if cell is None or len(rows) == count:
            return widened(rows.take(indices, axis=0))
        if not len(rows):
            return np.zeros_like(rows, wide_type(rows.dtype), shape=(*indices.shape, rows.shape[1]))
        local, foreign = in_one_pass(_local_indices, indices, cell[-2][0], len(rows))
        found = widened(rows.take(local, axis=0))
        np.copyto(found, 0, where=foreign[..., None])
        return found

    def add_rows(cell: Box | None, _: Any, g: Any, indices: Any, rows: None) -> list[Any]:
        (first, last), (left, right) = cell[-2:] if cell else ((0, count), (0, width))
        held = (indices >= first) & (indices < last)
        if padding_idx is not None:
            held &= indices != padding_idx % count
        total = np.zeros_like(g, shape=(last - first, right - left), order="C")
        np.add.at(total, indices[held].astype(np.intp) - first, g[held])
        return [None, total]

    return run(_plan_embedding, look_up, [ids, weight], weight.dtype, Backward(add_rows, (1,)))
