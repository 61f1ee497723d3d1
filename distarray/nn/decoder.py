"""The attention of a decoder as one operation, from fused projections to merged heads."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

import numpy as np

from distarray.nn.attention import (
    attend,
    causal_mask,
    rotary_embedding,
    scaled_dot_product_attention,
)
from distarray.nn.blockwise import Plan, Task, as_array, float_type, make_plan, prepare
from distarray.nn.cache import KVCache
from distarray.nn.tiling import CACHE_SIZE, Tiling


@lru_cache(CACHE_SIZE)
def _plan_projections(fused: Tiling, heads: int, kv_heads: int) -> tuple[Plan | None, Hashable]:
    """The plan in which each rank takes one run of query heads; and how that splits a cache."""
    batch, length, features = fused.shape
    width, group = features // (heads + 2 * kv_heads), heads // kv_heads
    tasks: list[list[Task]] = [[] for _ in fused.boxes]
    for own, boxes in zip(tasks, fused.boxes):
        for rows, _, (start, stop) in boxes:
            if start >= heads * width:
                continue
            stop = min(stop, heads * width)
            first, last = start // (group * width), -(-stop // (group * width))
            unit = width if last - first == 1 else group * width
            if own or start % unit or stop % unit:
                return None, None
            shared = [((k + first) * width, (k + last) * width) for k in (heads, heads + kv_heads)]
            regions = [(rows, (0, length), cut) for cut in ((start, stop), *shared)]
            own.append(Task(regions[0], regions))
    plan = make_plan([fused] * 3, (batch, length, heads * width), tasks)
    return plan, plan and tuple([tuple([task.box[::2] for task in own]) for own in tasks])


def causal_self_attention(
    qkv: Any,
    heads: int,
    kv_heads: int | None = None,
    *,
    cache: KVCache | None = None,
    rotary_base: float | None = None,
) -> Any:
    """Causal, grouped-query attention on `qkv` of shape (batch, positions, features). Collective.

    The features are `heads` queries, then `kv_heads` keys and as many values; those of the result
    are the `heads` outputs. With a `cache` the positions follow the ones in it, and join them. With
    a `rotary_base`, queries and keys get `rotary_embedding`. It sends nothing if each rank has the
    keys and values of its queries, as after ``ColwiseParallel(heads=..., parts="qkv")``.
    """
    fused, kv_heads = as_array(qkv), kv_heads or heads
    if fused.ndim != 3 or heads < 1 or heads % kv_heads or fused.shape[2] % (heads + 2 * kv_heads):
        raise ValueError(
            f"shape {fused.shape} is not (batch, positions, features) for {heads} query heads in "
            f"groups, and {kv_heads} heads each of keys and values"
        )
    length, width, dtype = (
        fused.shape[1],
        fused.shape[2] // (heads + 2 * kv_heads),
        float_type(fused),
    )
    offset = 0 if cache is None else len(cache)

    def attention(*projections: Any) -> Any:
        batch, _, features = projections[0].shape
        q, k, v = [
            x.reshape(batch, length, x.shape[2] // width, width).swapaxes(1, 2) for x in projections
        ]
        if rotary_base is not None:
            q, k = (rotary_embedding(x, offset, base=rotary_base) for x in (q, k))
        if cache is not None:
            k, v = cache.append(k, v)
        if length == 1:  # The newest position sees all.
            mixed = attend(dtype.type(width**-0.5), q, k, v)
        else:
            mask = causal_mask(length, offset + length)
            mixed = scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
        return mixed.swapaxes(1, 2).reshape(batch, length, features)

    (fused,), operands = prepare([fused])
    plan, split = _plan_projections(*operands, heads, kv_heads) if operands else (None, None)
    if (cache is not None and not cache.takes_blocks(split)) or plan is None:
        return attention(*np.split(fused, [heads * width, (heads + kv_heads) * width], axis=2))
    if cache is not None and not plan.tasks:
        nothing = np.empty((0, length, width))  # A rank without heads still counts positions.
        cache.append(nothing, nothing)
    return plan.result.wrap([attention(*parts) for _, parts in plan.parts([fused] * 3)], dtype)
