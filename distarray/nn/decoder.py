"""The attention of a decoder as one operation, from the projections to merged heads."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.recording import has_gradient
from distarray.autodiff.tape import refuse
from distarray.layout.box_layout import Layout, box_layout, held_boxes, simplest_layout
from distarray.layout.boxes import Box, Interval, Shape, volume
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, Split, even_split, unsplit
from distarray.layout.plans.cells import Cells, dividing_dims, leading_grid
from distarray.nn.attending import Attention
from distarray.nn.attention import shared_heads
from distarray.nn.cache import KVCache
from distarray.nn.kernels import Backward, as_array, beside, float_type, run, wide_type, widened
from distarray.nn.rotary import rotate, rotation


@cached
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


@cached
def _cells(
    space: GridLayout, length: int, kv_heads: int, width: int, fused: bool, *extras: int
) -> Cells:
    """A cell is some rows of the batch by a run of query heads.

    `extras` are the lengths of operands that have a row for each of the batch.
    """
    (batch, heads), (by_rows, (dims, cuts)) = space.shape, space.splits
    group = heads // kv_heads

    def projection(count: int, own: Sequence[Interval]) -> GridLayout:
        features = Split(dims, tuple([(a * width, b * width) for a, b in own]))
        splits = [by_rows, unsplit(length), features]
        return space.replace(shape=(batch, length, count * width), splits=splits)

    def boxes(cell: Box) -> list[Box]:
        rows, own = cell
        shared = shared_heads(own, group)
        parts = zip((0, heads, heads + kv_heads), (own, shared, shared))
        return [(rows, (0, length), ((k + a) * width, (k + b) * width)) for k, (a, b) in parts]

    made = projection(heads, cuts)
    wanted: list[Layout]
    if fused:
        held = [[box for cell in own for box in boxes(cell)] for own in held_boxes(space)]
        wanted = [
            box_layout(space.mesh_shape, (batch, length, (heads + 2 * kv_heads) * width), held)
        ]
    else:
        wanted = [made, *[projection(kv_heads, [shared_heads(cut, group) for cut in cuts])] * 2]
    return Cells(space, (*wanted, *[space.with_axis(1, n) for n in extras]), made)


def _head_width(shapes: list[Shape], heads: int, kv_heads: int) -> int:
    counts = [heads + 2 * kv_heads] if len(shapes) == 1 else [heads, kv_heads, kv_heads]
    if heads > 0 and heads % kv_heads == 0 and len(shapes[0]) == 3:
        width = shapes[0][2] // counts[0]
        if shapes == [(*shapes[0][:2], count * width) for count in counts]:
            return width
    raise ValueError(
        f"shape {' and '.join(map(str, shapes))} is not (batch, positions, features) for {heads} "
        f"query heads in groups, and {kv_heads} heads each of keys and values"
    )


def _for_each_row(name: str, value: Any, shape: Shape, kinds: str) -> Any:
    x = as_array(value)
    if x.shape != shape or x.dtype.kind not in kinds:
        what = "integers" if kinds == "iu" else "booleans or integers"
        raise ValueError(f"{name} must be {what} of shape {shape}, not {x.dtype} of {x.shape}")
    return x


def causal_self_attention(
    qkv: Any,
    heads: int,
    kv_heads: int | None = None,
    *,
    cache: KVCache | None = None,
    rotary_base: float | None = None,
    padding_mask: Any = None,
    positions: Any = None,
) -> Any:
    """Causal, grouped-query attention, from the projections to the merged heads. Collective.

    It sends nothing if each rank has the keys and values of its queries, as after
    ``ColwiseParallel(heads=..., parts=...)``. It works in tiles, so memory is linear in the length.

    Parameters
    ----------
    qkv : array, or tuple of three
        Of shape (batch, length, features): the queries, keys and values, fused in that order or
        apart. The result is shaped like the queries.
    heads, kv_heads : int
        How many heads the queries have, and the keys and values if they have fewer.
    cache : KVCache, optional
        The positions follow the ones in it, and join them. It is not for training.
    rotary_base : float, optional
        Apply `rotary_embedding` with this base to queries and keys.
    padding_mask : array of shape (batch, cached length + length), optional
        False or 0 at padding, which nothing attends to.
    positions : array of shape (batch, length), optional
        For the rotation. By default each row counts its tokens that are not padding.

    Examples
    --------
    >>> from distarray import nn
    >>> q, k, v = np.ones((2, 3, 8)), np.ones((2, 3, 4)), np.ones((2, 3, 4))
    >>> nn.causal_self_attention((q, k, v), 2, 1, padding_mask=[[0, 1, 1], [1, 1, 1]]).shape
    (2, 3, 8)
    """
    apart = isinstance(qkv, (tuple, list)) and len(qkv) == 3 and hasattr(qkv[0], "shape")
    arrays, kv_heads = list(map(as_array, qkv if apart else [qkv])), kv_heads or heads
    width = _head_width([x.shape for x in arrays], heads, kv_heads)
    (batch, length, _), dtype = arrays[0].shape, float_type(*arrays)
    offset, scale = 0 if cache is None else len(cache), wide_type(dtype).type(width**-0.5)
    if cache is not None and any(map(has_gradient, arrays)):
        refuse("a KVCache keeps no gradients; call causal_self_attention without one to train")
    padded, placed, extras = padding_mask is not None, positions is not None, []
    if padded:
        extras.append(_for_each_row("padding_mask", padding_mask, (batch, offset + length), "biu"))
    if placed:
        extras.append(_for_each_row("positions", positions, (batch, length), "iu"))
    lengths, group = [x.shape[1] for x in extras], heads // kv_heads

    def plan(x: DistArray, *_: DistArray) -> Cells:
        space = _split_heads(x._layout, heads, width)
        space = space if cache is None else cache._split_as(space)
        return _cells(space, length, kv_heads, width, not apart, *lengths)

    def by_head(x: Any) -> Any:
        return x.reshape(len(x), length, x.shape[2] // width, width).swapaxes(1, 2)

    def merged(x: Any) -> Any:
        return x.swapaxes(1, 2).reshape(len(x), length, x.shape[1] * width)

    def prepared(cell: Box | None, blocks: Sequence[Any]) -> tuple[Any, ...]:
        """The cell's `Attention`, its rotation, and the queries, keys, values and mask."""
        if cell is None and not apart:
            edges = 0, heads * width, (heads + kv_heads) * width, None
            blocks = [*[blocks[0][..., a:b] for a, b in pairwise(edges)], *blocks[1:]]
        q, k, v = map(by_head, blocks[:3])
        mask, turn = (blocks[3] != 0)[:, None, None] if padded else None, None
        if rotary_base is not None:
            steps = blocks[-1][:, None] if placed else range(offset, offset + length)
            if mask is not None and not placed:
                steps = np.cumsum(mask[:, 0], -1)[..., offset:] - 1
            turn = [beside(t, q) for t in rotation(steps, width, rotary_base, wide_type(dtype))]
            q, k = rotate(widened(q), *turn), rotate(widened(k), *turn)
        return Attention(scale, cell[1][0] if cell else 0, group, offset), turn, q, k, v, mask

    def kernel(cell: Box | None, *blocks: Any) -> Any:
        attention, _, q, k, v, mask = prepared(cell, blocks)
        if cache is not None:
            if cell is None:
                cache._split_as(None)
            k, v = cache.append(k, v)
        return merged(attention.attend(q, k, v, mask))

    def backward(cell: Box | None, _: Any, g: Any, *blocks: Any) -> list[Any]:
        attention, turn, *operands = prepared(cell, blocks)
        q, k, v, _ = attention.pull_back(by_head(g), *operands)
        if turn:
            q, k = rotate(q, turn[0], -turn[1]), rotate(k, turn[0], -turn[1])
        terms = list(map(merged, (q, k, v)))
        terms = [np.concatenate(terms, -1)] if cell is None and not apart else terms
        return terms + [None] * len(lengths)

    settings = "causal", heads, kv_heads, rotary_base, padded, placed
    result = run(plan, kernel, arrays + extras, dtype, Backward(backward, settings=settings))
    if cache is not None:
        cache._length = offset + length  # A rank without heads counts positions too.
    return result
