"""Reduce or gather many arrays in few messages, by packing their blocks into flat buckets."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import Block, DType
from distarray.graph.sharded import Sharded, allocate, assemble, blocks_of, placed_blocks
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Box, extents, intersect, volume, within
from distarray.layout.caches import cached
from distarray.layout.grid import (
    Dims,
    PartialDims,
    group_ranks,
    replicated_layout,
    sized_split,
)
from distarray.layout.plans.cells import varying_dims
from distarray.primitives.movement.redistribution import arranged, redistribute

BUCKET_BYTES = 1 << 24


class Move(NamedTuple):
    """An array, and the non-partial layout on its mesh that it is wanted in."""

    array: Any
    layout: Layout
    owed: Dims = ()
    """For boxes, which cannot be `Partial`: the mesh dimensions that they are parts along."""


def _inside(small: Layout, large: Layout) -> bool:
    return all(
        any([intersect(box, outer) == box for outer in theirs])
        for own, theirs in zip(held_boxes(small), held_boxes(large))
        for box in filter(volume, own)
    )


@cached
def _collective(held: Layout, wanted: Layout, owed: Dims) -> tuple[str, Dims] | None:
    """The collective that the move is, and its mesh dimensions; None if it is none of the three."""
    before, after = (varying_dims(x.mesh_shape, held_boxes(x)) for x in (held, wanted))
    if held.partial:
        owed = held.partial.dims if held.partial.op == "sum" else ()
    if owed and _inside(wanted, held):
        return "reduce_scatter" if set(owed) & set(after) else "all_reduce", owed
    dims = tuple([dim for dim in before if dim not in after])
    if owed or held.partial or not dims or not _inside(held, wanted):
        return None
    for rank, boxes in enumerate(held_boxes(wanted)):
        pooled = [box for k in group_ranks(held.mesh_shape, dims, rank) for box in held.boxes(k)]
        if sum(map(volume, set(pooled))) != sum(map(volume, boxes)):
            return None
    return "all_gather", dims


def move_together(moves: Sequence[Move]) -> Iterator[tuple[int, Any]]:
    """The position of each move with its result, for reading, a bucket at a time. Collective.

    Sums of narrow floats come out as float32.
    """
    buckets: dict[tuple[Any, ...], list[int]] = {}
    filled: dict[tuple[Any, ...], int] = {}

    def send(key: tuple[Any, ...]) -> Iterator[tuple[int, Any]]:
        positions, filled[key] = buckets.pop(key), 0
        return zip(positions, _send([moves[k] for k in positions], *key[1:]))

    for position, (x, layout, owed) in enumerate(moves):
        collective = _collective(x._layout, layout, owed)
        narrow = (owed or x._layout.partial) and x.dtype.name in ("float16", "bfloat16")
        dtype = np.dtype(np.float32) if narrow else x.dtype
        nbytes = max(x._layout.largest, layout.largest) * dtype.itemsize
        if collective is None or (nbytes > BUCKET_BYTES and not (owed or narrow)):
            assert not owed, "boxes are summed where they lie"
            yield position, arranged(x, layout)
            continue
        key = (x._mesh, *collective, dtype)
        if key in buckets and filled[key] + nbytes > BUCKET_BYTES:
            yield from send(key)
        buckets.setdefault(key, []).append(position)
        filled[key] = filled.get(key, 0) + nbytes
    for key in list(buckets):
        yield from send(key)


def _region(x: Sharded, box: Box) -> Block:
    return next(b[within(box, own)] for own, b in placed_blocks(x) if intersect(box, own) == box)


def _unpacked(flat: Block, parts: Sequence[tuple[int, Box]]) -> Iterator[tuple[int, Box, Block]]:
    start = 0
    for k, box in parts:
        yield k, box, flat[start : (start := start + volume(box))].reshape(extents(box))


def _send(moves: Sequence[Move], collective: str, dims: Dims, dtype: DType) -> list[Any]:
    kind, mesh, gathers = type(moves[0].array), moves[0].array._mesh, collective == "all_gather"
    group, members = mesh[dims], group_ranks(mesh._shape, dims, mesh._rank)
    smaller = [move.array._layout if gathers else move.layout for move in moves]
    parts = [
        [(k, box) for k, layout in enumerate(smaller) for box in layout.boxes(rank) if volume(box)]
        for rank in ([mesh._rank] if collective == "all_reduce" else members)
    ]
    sizes = [sum([volume(box) for _, box in own]) for own in parts]
    whole = cut = replicated_layout(group._shape, (sum(sizes),))
    every, own, over = list(chain(*parts)), parts[0], tuple(range(group.ndim))
    if collective != "all_reduce":
        cut, own = whole.with_axis(0, whole.size, sized_split(sizes, over)), parts[group._rank]

    packed = allocate(
        kind, group, cut if gathers else whole.replace(partial=PartialDims("sum", over)), dtype
    )
    for k, box, slot in _unpacked(blocks_of(packed)[0], own if gathers else every):
        slot[...] = _region(moves[k].array, box)
    (flat,) = blocks_of(redistribute(packed, whole if gathers else cut))
    if not gathers:
        found = {(k, box): slot for k, box, slot in _unpacked(flat, own)}
        return [
            assemble(
                kind,
                mesh,
                layout,
                [
                    found[k, box] if volume(box) else mesh._backend.empty(extents(box), dtype)
                    for box in layout.boxes(mesh._rank)
                ],
                dtype,
            )
            for k, layout in enumerate(smaller)
        ]
    results = [allocate(kind, mesh, move.layout, dtype) for move in moves]
    for k, box, slot in _unpacked(flat, every):
        _region(results[k], box)[...] = slot
    return results
