"""The attention of a decoder as one operation, from fused projections to merged heads."""

from functools import lru_cache
from itertools import pairwise
from typing import Any

from distarray.arrays.array import DistArray
from distarray.layout.box_layout import Layout, box_layout, held_boxes, simplest_layout
from distarray.layout.boxes import Box, volume
from distarray.layout.grid import PLAN_CACHE_SIZE, GridLayout, Split, even_split, unsplit
from distarray.layout.plans.cells import Cells, dividing_dims, leading_grid
from distarray.nn.attention import attend, causal_mask, rotary_embedding, shared_heads
from distarray.nn.cache import KVCache
from distarray.nn.kernels import as_array, beside, float_type, run, wide_type, widened


@lru_cache(PLAN_CACHE_SIZE)
def _split_heads(layout: Layout, heads: int, width: int) -> GridLayout:
    """A grid of (batch, heads): as the queries lie if they are in whole heads, else an even one."""
    (batch, length, _), end = layout.shape, heads * width
    held, aligned = [], True
    for boxes in held_boxes(layout):
        filled = list(filter(volume, boxes))
        own = [(rows, cut, a, min(b, end)) for rows, cut, (a, b) in filled if a < end]
        held.append([(rows, (a // width, b // width)) for rows, _, a, b in own])
        aligned &= bool(own or not filled)
        aligned &= all([cut == (0, length) and a % width == b % width == 0 for _, cut, a, b in own])
    grid = simplest_layout(layout.mesh_shape, (batch, heads), held)
    if aligned and isinstance(grid, GridLayout):
        return grid
    rows = leading_grid(layout, 1)
    spare = tuple([dim for dim in dividing_dims(layout) if dim not in rows.dividing_dims])
    splits = [*rows.splits, even_split(heads, spare, layout.mesh_shape)]
    return rows.replace(shape=(batch, heads), splits=splits)


@lru_cache(PLAN_CACHE_SIZE)
def _cells(space: GridLayout, length: int, kv_heads: int, width: int) -> Cells:
    """A cell is some rows of the batch by a run of query heads."""
    (batch, heads), (by_rows, (dims, cuts)) = space.shape, space.splits
    features = Split(dims, tuple([(a * width, b * width) for a, b in cuts]))
    splits = [by_rows, unsplit(length), features]
    made = space.replace(shape=(batch, length, heads * width), splits=splits)

    def boxes(cell: Box) -> list[Box]:
        rows, own = cell
        shared = shared_heads(own, heads // kv_heads)
        parts = zip((0, heads, heads + kv_heads), (own, shared, shared))
        return [(rows, (0, length), ((k + a) * width, (k + b) * width)) for k, (a, b) in parts]

    held = [[box for cell in own for box in boxes(cell)] for own in held_boxes(space)]
    shape = (batch, length, (heads + 2 * kv_heads) * width)
    return Cells(space, (box_layout(space.mesh_shape, shape, held),), made)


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
    length, width = fused.shape[1], fused.shape[2] // (heads + 2 * kv_heads)
    dtype, group = float_type(fused), heads // kv_heads
    offset = 0 if cache is None else len(cache)

    def plan(x: DistArray) -> Cells:
        space = _split_heads(x._layout, heads, width)
        return _cells(space if cache is None else cache._split_as(space), length, kv_heads, width)

    def kernel(cell: Box | None, *parts: Any) -> Any:
        if cell is None:
            edges = 0, heads * width, (heads + kv_heads) * width, None
            parts = tuple([parts[0][..., a:b] for a, b in pairwise(edges)])
        batch, _, features = parts[0].shape
        q, k, v = [
            x.reshape(batch, length, x.shape[2] // width, width).swapaxes(1, 2) for x in parts
        ]
        if rotary_base is not None:
            q, k = (rotary_embedding(widened(x), offset, base=rotary_base) for x in (q, k))
        if cache is not None:
            if cell is None:
                cache._split_as(None)
            k, v = cache.append(k, v)
        mask = None if length == 1 else beside(causal_mask(length, offset + length), q)
        mixed = attend(
            wide_type(dtype).type(width**-0.5), cell[1][0] if cell else 0, group, q, k, v, mask
        )
        return mixed.swapaxes(1, 2).reshape(batch, length, features)

    result = run(plan, kernel, [fused], dtype)
    if cache is not None:
        cache._length = offset + length  # A rank without heads counts positions too.
    return result
