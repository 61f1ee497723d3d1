"""Products with a weight matrix, which stays where it is: `linear` and `embedding`.

Each rank multiplies the blocks that it has. If the weight is cut along the summed axis, the terms
are stacked along a new sharded axis and summed: one all-reduce, or none inside `keep_partial`.
"""

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from distarray import Collective, DistArray, Replicate, keeping_partial
from distarray.nn.blockwise import (
    Operand,
    Plan,
    Task,
    as_array,
    beside,
    common_type,
    holdings,
    make_plan,
    prepare,
    shape_of,
)
from distarray.nn.tiling import (
    CACHE_SIZE,
    Tiling,
    dims_within,
    placed_along,
    tiling_from,
    tiling_of,
)


@lru_cache(CACHE_SIZE)
def _plan_product(operands: tuple[Operand, ...], lookup: bool) -> Plan | None:
    """Plan for an input, a weight and perhaps a bias. A `lookup` sums over the weight's rows."""
    x, weight, *bias = operands
    assert isinstance(x, Tiling)
    summed, kept = (0, 1) if lookup else (1, 0)
    batch = len(x.shape) if lookup else len(x.shape) - 1
    held = holdings(weight, x)
    terms = sorted({box[summed] for own in held for box in own})
    edges = [0, *[edge for term in terms for edge in term], shape_of(weight)[summed]]
    if edges[::2] != edges[1::2]:
        return None
    stacked = len(terms) > 1
    tasks: list[list[Task]] = [[] for _ in held]
    for rank, own in enumerate(tasks):
        for rows in dict.fromkeys(box[:batch] for box in x.boxes[rank]):
            for box in held[rank]:
                term = terms.index(box[summed])
                made = (*[(term, term + 1)] * stacked, *rows, box[kept])
                read = rows if lookup else (*rows, box[summed])
                own.append(Task(made, [read, box, *[(box[kept],)] * len(bias)]))
    shape = (*[len(terms)] * stacked, *x.shape[:batch], shape_of(weight)[kept])
    return make_plan(operands, shape, tasks)


@lru_cache(CACHE_SIZE)
def _sum_in_place(terms: Tiling, weight: Tiling) -> tuple[Collective, Tiling] | None:
    """Who sums the stacked `terms`, and the sum's layout, if each rank of `weight` makes one."""
    dims = dims_within(weight.mesh, terms.mesh)
    if dims is None or terms.shape[0] != weight.mesh.size or set(map(len, terms.boxes)) != {1}:
        return None
    boxes = tuple([(box[1:],) for (box,) in terms.boxes])
    edges = np.reshape(boxes, (*terms.mesh.shape, -1))
    if np.ptp(edges, axis=dims).any():
        return None
    return weight.mesh.collective, tiling_from(terms.mesh, terms.shape[1:], boxes)


def _product(kernel: Callable[..., Any], arrays: list[Any], dtype: Any, *, lookup: bool) -> Any:
    """``kernel(start, *blocks)`` over the weight's blocks, which begin at `start` of the sum.

    The result is None if the layouts allow no plan.
    """
    ready, operands = prepare(arrays)
    if operands is None:
        return kernel(0, *[beside(x, arrays[1]) for x in arrays])
    plan = _plan_product(operands, lookup)
    if plan is None and isinstance(arrays[1], DistArray):
        ready, operands = prepare([placed_along(ready[0], arrays[1].mesh, Replicate()), *ready[1:]])
        plan = _plan_product(operands, lookup)
    if plan is None:
        return None
    summed = 0 if lookup else 1
    blocks = [kernel(task.regions[1][summed][0], *parts) for task, parts in plan.parts(ready)]
    if len(plan.result.shape) == arrays[0].ndim + lookup:
        return plan.result.wrap(blocks, dtype)
    in_place = None if keeping_partial() else _sum_in_place(plan.result, tiling_of(ready[1]))
    if in_place is None:
        return plan.result.wrap([block[None] for block in blocks], dtype).sum(axis=0)
    ranks, tiling = in_place
    ranks.all_reduce(blocks[0])
    return tiling.wrap(blocks, dtype)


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

    def multiply(start: int, x: Any, w: Any, b: Any = None) -> Any:
        # One matrix product, not one for each entry of the batch, which would reread the weight.
        rows = x.reshape(prod(x.shape[:-1]), x.shape[-1])
        y = (rows @ w.T).astype(dtype, copy=False)
        if b is not None and start == 0:
            y += b
        return y.reshape(*x.shape[:-1], len(w))

    result = _product(multiply, arrays, dtype, lookup=False)
    if result is not None:
        return result
    if bias is not None:
        return linear(input, weight) + bias
    return arrays[0] @ arrays[1].T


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

    def look_up(start: int, indices: Any, rows: Any) -> Any:
        if len(rows) == count:
            return rows.take(indices, axis=0)
        local = indices.astype(np.intp) - start
        held = (local >= 0) & (local < len(rows))
        found = rows.take(local * held, axis=0)
        found[~held] = 0
        return found

    result = _product(look_up, [ids, weight], weight.dtype, lookup=True)
    return np.take(weight, ids, axis=0) if result is None else result
