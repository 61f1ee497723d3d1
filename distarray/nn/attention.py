"""Attention, on arrays of shape (..., heads, positions, features)."""

from functools import lru_cache
from typing import Any

import numpy as np

from distarray.nn.blockwise import (
    Operand,
    Plan,
    Task,
    as_array,
    beside,
    broadcast_region,
    float_type,
    make_plan,
    prepare,
    rowwise,
    shape_of,
)
from distarray.nn.tiling import CACHE_SIZE, Shape, Tiling, whole


def causal_mask(queries: int, keys: int) -> Any:
    """Which of `keys` positions each of the last `queries` of them may attend to."""
    return np.tri(queries, keys, keys - queries, dtype=bool)


def attend(scale: Any, q: Any, k: Any, v: Any, mask: Any = None) -> Any:
    """`scaled_dot_product_attention` on arguments that are known to fit."""
    grouped = q.ndim > 2 and q.shape[-3] != k.shape[-3]

    def product(left: Any, right: Any) -> Any:
        if not grouped:
            return left @ right
        # The heads of a group become more rows against the one head that they share.
        rows = left.reshape(*right.shape[:-2], -1, left.shape[-1])
        return (rows @ right).reshape(*left.shape[:-1], right.shape[-1])

    scores = product(q * scale, k.swapaxes(-1, -2))
    if mask is not None and mask.dtype == bool:
        scores = np.where(mask, scores, -np.inf)
    elif mask is not None:
        scores += mask
    peak = scores.max(axis=-1, keepdims=True)
    if mask is not None:
        # With the clamp below, this gives a query that may see no key zeros rather than NaN.
        peak = np.maximum(peak, np.finfo(scores.dtype).min)
    weights = np.exp(scores - peak)
    return product(weights, v) / np.maximum(np.add.reduce(weights, -1, keepdims=True), 1)


@lru_cache(CACHE_SIZE)
def _plan_heads(operands: tuple[Operand, ...]) -> Plan | None:
    query = operands[0]
    assert isinstance(query, Tiling)
    _, key, value, *mask = map(shape_of, operands)
    group = query.shape[-3] // key[-3] if len(key) > 2 else 1
    tasks: list[list[Task]] = [[] for _ in query.boxes]
    for own, boxes in zip(tasks, query.boxes):
        for box in boxes:
            shared = list(box[:-2])
            if group > 1:
                first, last = box[-3]
                shared[-1] = first // group, -(-last // group)
                if last > (first // group + 1) * group and (first % group or last % group):
                    return None
            regions = [
                (*box[:-1], (0, key[-1])),
                (*shared, *whole(key[-2:])),
                (*shared, *whole(value[-2:])),
                *[broadcast_region((*box[:-1], (0, key[-2])), shape) for shape in mask],
            ]
            own.append(Task((*box[:-1], (0, value[-1])), regions))
    return make_plan(operands, (*query.shape[:-1], value[-1]), tasks)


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
    factor = dtype.type(arrays[0].shape[-1] ** -0.5 if scale is None else scale)
    ready, operands = prepare(arrays)
    if operands is None:
        return attend(factor, *[beside(x, ready[0]) for x in ready])
    plan = _plan_heads(operands)
    if plan is None:
        return attend(factor, *ready)
    return plan.result.wrap([attend(factor, *parts) for _, parts in plan.parts(ready)], dtype)


def _rotate(x: Any, cos: Any, sin: Any) -> Any:
    half = x.shape[-1] // 2
    return x * cos + np.concatenate([x[..., half:], x[..., :half]], axis=-1) * sin


def rotary_embedding(input: Any, offset: int = 0, *, base: float = 10000.0) -> Any:
    """`input`, whose positions count from `offset`, with its features rotated by position.

    Feature i is paired with feature ``i + features // 2``, as in the Llama of `transformers`. It
    sends nothing unless the features are sharded.
    """
    x = as_array(input)
    if x.ndim < 2 or x.shape[-1] % 2:
        raise ValueError(
            f"rotary_embedding needs shape (..., positions, an even number), not {x.shape}"
        )
    length, width = x.shape[-2:]
    angles = np.outer(offset + np.arange(length), base ** (-np.arange(0, width, 2) / width))
    cos, sin, dtype = np.cos(angles), np.sin(angles), float_type(x)
    tables = np.hstack([cos, cos], dtype=dtype), np.hstack([-sin, sin], dtype=dtype)
    return rowwise(_rotate, (-1,), x, *tables)
