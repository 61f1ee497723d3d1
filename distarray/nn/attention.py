"""Attention, on arrays of shape (..., heads, positions, features)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distarray.layout.box_layout import Layout, box_layout, held_boxes
from distarray.layout.boxes import Box, Interval, Shape, whole
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.plans.alignment import plan_alignment
from distarray.layout.plans.cells import Cells, crossed_layout, leading_grid
from distarray.layout.plans.views import projected_layout, rescaled_layout
from distarray.nn.attending import Attention
from distarray.nn.kernels import Backward, as_array, float_type, run, wide_type


def causal_mask(queries: int, keys: int) -> Any:
    """Which of `keys` positions each of the last `queries` of them may attend to.

    Parameters
    ----------
    queries, keys : int
        How many there are of each.

    Examples
    --------
    >>> da.nn.causal_mask(2, 3).tolist()
    [[True, True, False], [True, True, True]]
    """
    return np.tri(queries, keys, keys - queries, dtype=bool)


def shared_heads(heads: Interval, group: int) -> Interval:
    """The key/value heads that the query `heads` attend to."""
    first, last = heads
    return (first // group, -(-last // group)) if first < last else (0, 0)


@cached
def _cells(group: int, query: Layout, key: Layout, value: Layout, *mask: Layout) -> Cells:
    """A cell is some queries, with all their features."""
    ndim = len(query.shape)

    def beside(rows: GridLayout, *shape: int) -> Layout:
        return crossed_layout(rows, replicated_layout(rows.mesh_shape, shape))

    if query.replicated:
        heads = leading_grid(
            rescaled_layout(leading_grid(key, ndim - 2), query.shape[:-2]), ndim - 2
        )
        query = beside(heads, *query.shape[-2:])
    elif isinstance(query, GridLayout):
        axes = tuple(range(ndim))
        query = plan_alignment((query,), (axes,), axes, frozenset([ndim - 1]))[1][0]
    rows = leading_grid(query, ndim - 1)

    def attended(shape: Shape) -> Layout:
        def box(cell: Box) -> Box:
            shared = [shared_heads(cut, group) for cut in cell[-2:-1]]
            return (*cell[:-2], *shared, *whole(shape[-2:]))

        return box_layout(rows.mesh_shape, shape, [map(box, own) for own in held_boxes(rows)])

    masks = [projected_layout(beside(rows, key.shape[-2]), each.shape) for each in mask]
    wanted = beside(rows, key.shape[-1]), attended(key.shape), attended(value.shape), *masks
    return Cells(rows, wanted, beside(rows, value.shape[-1]))


def _check_shapes(*shapes: Shape, grouped: bool) -> None:
    q, k, v = shapes
    fits = 2 <= len(q) == len(k) and q[-1] == k[-1] and k[:-1] == v[:-1]
    if fits and q[:-2] != k[:-2]:
        fits = grouped and q[:-3] == k[:-3] and k[-3] > 0 and q[-3] % k[-3] == 0
    if not fits:
        raise ValueError(
            "attention needs shapes (..., heads, L, E), (..., heads, S, E) and (..., heads, S, V), "
            f"not {q}, {k} and {v}; with enable_gqa=True the heads of key and value "
            "may be a divisor of the query's"
        )


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """``softmax(query @ key.mT * scale + attn_mask) @ value``. Collective.

    It sends nothing if each rank has the keys and values of its query heads. It works in tiles, so
    memory is linear in the length.

    Parameters
    ----------
    query, key, value : array
        Of shape (..., heads, positions, features).
    attn_mask : array, optional
        It is added to the scores. A boolean one is True where attention is allowed.
    is_causal : bool
        Whether query i sees, of the keys allowed, only 0 to i. Queries that follow cached keys need
        `causal_mask` instead.
    scale : float, optional
        By default one over the square root of the number of features.
    enable_gqa : bool
        Whether consecutive query heads share one head of `key` and `value`.

    Examples
    --------
    >>> x = da.ones((1, 4, 5, 8), placements=[da.Shard(1)])
    >>> da.nn.scaled_dot_product_attention(x, x, x, is_causal=True).shape
    (1, 4, 5, 8)
    """
    arrays = [as_array(x) for x in (query, key, value)]
    _check_shapes(*[x.shape for x in arrays], grouped=enable_gqa)
    dtype, scores = float_type(*arrays), (*arrays[0].shape[:-1], arrays[1].shape[-2])
    if attn_mask is not None:
        arrays.append(as_array(attn_mask))
        if np.broadcast_shapes(arrays[3].shape, scores) != scores:
            raise ValueError(f"a mask of shape {arrays[3].shape} does not broadcast to {scores}")
    factor = wide_type(dtype).type(arrays[0].shape[-1] ** -0.5 if scale is None else scale)
    group = scores[-3] // max(arrays[1].shape[-3], 1) if len(scores) > 2 else 1

    def attention(cell: Box | None) -> Attention:
        first = cell[-2][0] if cell and group > 1 else 0
        return Attention(factor, first, group, (cell[-1][0] if cell else 0) if is_causal else None)

    def backward(cell: Box | None, wanted: list[bool], g: Any, *blocks: Any) -> Sequence[Any]:
        return attention(cell).pull_back(g, *blocks, by_mask=any(wanted[3:]))[: len(blocks)]

    return run(
        lambda *xs: _cells(group, *[x._layout for x in xs]),
        lambda cell, *blocks: attention(cell).attend(*blocks),
        arrays,
        dtype,
        Backward(backward, settings=("attention", factor, is_causal)),
    )
