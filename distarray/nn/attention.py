"""Attention, on arrays of shape (..., heads, positions, features)."""

from functools import lru_cache
from typing import Any

import numpy as np

from distarray.layout.box_layout import Layout, box_layout, held_boxes
from distarray.layout.boxes import Box, Interval, Shape, whole
from distarray.layout.grid import PLAN_CACHE_SIZE, GridLayout, replicated_layout
from distarray.layout.plans.alignment import plan_alignment
from distarray.layout.plans.cells import Cells, crossed_layout, leading_grid
from distarray.layout.plans.views import projected_layout, rescaled_layout
from distarray.nn.kernels import as_array, float_type, rowwise, run, wide_type, widened


def causal_mask(queries: int, keys: int) -> Any:
    """Which of `keys` positions each of the last `queries` of them may attend to."""
    return np.tri(queries, keys, keys - queries, dtype=bool)


def shared_heads(heads: Interval, group: int) -> Interval:
    """The key/value heads that the query `heads` attend to."""
    first, last = heads
    return (first // group, -(-last // group)) if first < last else (0, 0)


def attend(scale: Any, first: int, group: int, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    """Attention for query heads that count from `first`, and come in groups of `group`."""
    q, k, v = widened(q), widened(k), widened(v)
    if group > 1 and k.shape[-3] > 1 and (first % group or q.shape[-3] % group):
        own = (np.arange(q.shape[-3], like=q) + first % group) // group
        k, v = k[..., own, :, :], v[..., own, :, :]
    grouped = q.ndim > 2 and q.shape[-3] != k.shape[-3]

    def product(left: Any, right: Any) -> Any:
        if not grouped:
            return left @ right
        # The heads of a group become more rows against the one head that they share.
        rows = left.reshape(
            *right.shape[:-2], left.shape[-3] // right.shape[-3] * q.shape[-2], left.shape[-1]
        )
        return (rows @ right).reshape(*left.shape[:-1], right.shape[-1])

    scores = product(q * scale, k.swapaxes(-1, -2))
    if mask is not None and mask.dtype == bool:
        scores = np.where(mask, scores, -np.inf)
    elif mask is not None:
        scores += widened(mask)
    peak = scores.max(axis=-1, keepdims=True)
    if mask is not None:
        # With the clamp below, this gives a query that may see no key zeros rather than NaN.
        peak = np.maximum(peak, np.finfo(scores.dtype).min)
    weights = np.exp(scores - peak)
    return product(weights, v) / np.maximum(np.add.reduce(weights, -1, keepdims=True), 1)


@lru_cache(PLAN_CACHE_SIZE)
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

    It sends nothing if each rank has the keys and values of its query heads. A boolean mask is True
    where attention is allowed. With `is_causal` query i sees keys 0 to i; queries that follow
    cached keys need `causal_mask` instead. With `enable_gqa`, consecutive query heads share one
    head of `key` and `value`.
    """
    arrays = [as_array(x) for x in (query, key, value)]
    _check_shapes(*[x.shape for x in arrays], grouped=enable_gqa)
    dtype, scores = float_type(*arrays), (*arrays[0].shape[:-1], arrays[1].shape[-2])
    if is_causal:
        if attn_mask is not None:
            raise ValueError("attention takes either attn_mask or is_causal=True, not both")
        attn_mask = np.tri(*scores[-2:], dtype=bool)
    if attn_mask is not None:
        arrays.append(as_array(attn_mask))
        if np.broadcast_shapes(arrays[3].shape, scores) != scores:
            raise ValueError(f"a mask of shape {arrays[3].shape} does not broadcast to {scores}")
    factor = wide_type(dtype).type(arrays[0].shape[-1] ** -0.5 if scale is None else scale)
    group = scores[-3] // max(arrays[1].shape[-3], 1) if len(scores) > 2 else 1

    def kernel(cell: Box | None, *blocks: Any) -> Any:
        return attend(factor, cell[-2][0] if cell and group > 1 else 0, group, *blocks)

    return run(lambda *xs: _cells(group, *[x._layout for x in xs]), kernel, arrays, dtype)


def _rotate(x: Any, cos: Any, sin: Any) -> Any:
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([x[..., half:], x[..., :half]], axis=-1) * sin


def rotary_embedding(input: Any, offset: Any = 0, *, base: float = 10000.0) -> Any:
    """`input`, whose positions count from `offset`, with its features rotated by position.

    `offset` is one number, or one for each entry of the first axis. Feature i is paired with
    feature ``i + features // 2``, as in the Llama of `transformers`. It sends nothing unless the
    features are sharded.
    """
    x = as_array(input)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(
            f"rotary_embedding needs shape (..., positions, an even number), not {x.shape}"
        )
    length, width = x.shape[-2:]
    if np.ndim(offset) and (x.ndim < 3 or np.shape(offset) not in (x.shape[:1], (1,))):
        raise ValueError(f"offsets of shape {np.shape(offset)} are not one a row of {x.shape}")
    positions = np.reshape(offset, (-1, *[1] * (x.ndim - 2))) + np.arange(length)
    angles = positions[..., None] * base ** (-np.arange(0, width, 2) / width)
    cos, sin, dtype = np.cos(angles), np.sin(angles), float_type(x)
    tables = [np.concatenate(t, -1, dtype=wide_type(dtype)) for t in ([cos, cos], [-sin, sin])]
    tables = [table[0] for table in tables] if x.ndim == 2 else tables
    return rowwise(_rotate, (-1,), x, *tables).astype(dtype, copy=False)
