"""Move an array between its blocks and a file, a bounded tile at a time.

Where blocks are long runs of the file, each rank handles its own and nothing is sent. Where they
are not, the work goes in rounds: each rank handles one long tile, and an exchange does the rest.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice, tee
from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.comm.agreement import together
from distarray.graph.sharded import assemble, blocks_of, placed_blocks
from distarray.graph.unread import unread_among
from distarray.io.handles import keeping_open
from distarray.io.progress import progress
from distarray.layout.box_layout import as_boxes, box_layout
from distarray.layout.boxes import (
    Box,
    Shape,
    extents,
    moved,
    run_axis,
    slices,
    tiles,
    volume,
    whole,
    within,
)
from distarray.primitives.movement.exchange import deliver, fetch
from distarray.primitives.movement.redistribution import reduced

BUFFER_BYTES = 16 << 20
"""The largest tile. A rank holds a few at a time, besides its blocks."""

SHORT_RUN_BYTES = 64 << 10
"""Shorter stretches of a file are cheaper to exchange than to seek."""

Round = Sequence[Sequence[Box]]
"""The tiles of each rank."""

Handler = Callable[[Box, Any], None]
"""Reads or writes a box of the file, given a NumPy array of its shape. It sends nothing."""


Encode = Callable[[Any], Any]
"""Turns a tile into the numbers that are stored."""

_LARGEST_UNIT = 8
"""How many buffers a tile may take, to hold whole chunks of two files."""


def is_worth_sharing(x: DistArray) -> bool:
    """Whether it pays to find out where each rank could write its part of `x`."""
    return x._mesh.size > 1 and bool(x.nbytes > SHORT_RUN_BYTES)


def tile_elements(x: DistArray) -> int:
    """How many elements of `x` fit the buffer."""
    return max(BUFFER_BYTES // max(int(x.itemsize), 1), 1)


def dealt(boxes: Iterable[Box], ranks: int) -> Iterator[Round]:
    """Rounds in which each rank in turn takes one of `boxes`."""
    remaining = iter(boxes)
    while taken := list(islice(remaining, ranks)):
        yield [taken[rank : rank + 1] for rank in range(ranks)]


def long_tiles(shape: Shape, limit: int, ranks: int) -> Iterable[Box]:
    """Stretches of at most `limit` elements, in C order, and short enough for all ranks to help."""
    size = prod(shape)
    return tiles(whole(shape), min(limit, -(-size // ranks))) if size else ()


def _chunks_met(box: Box, chunk: Shape) -> Box:
    return tuple([(start // n, -(-stop // n)) for (start, stop), n in zip(box, chunk)])


def chunk_tiles(box: Box, chunk: Shape, limit: int) -> Iterator[Box]:
    """Cut `box` along the edges of chunks: into tiles of at most `limit` elements, or one chunk."""
    for group in tiles(_chunks_met(box, chunk), limit // prod(chunk)):
        cuts = zip(group, chunk, box)
        yield tuple([(max(a * n, start), min(b * n, stop)) for (a, b), n, (start, stop) in cuts])


def shares_chunks(x: DistArray, chunk: Shape) -> bool:
    """Whether reading block by block would decode most chunks more than once."""
    met = sum(
        [volume(_chunks_met(box, chunk)) for box in as_boxes(x._layout).holders if volume(box)]
    )
    return met > 1.5 * volume(_chunks_met(whole(x.shape), chunk))


def _is_scattered(x: DistArray) -> bool:
    """Whether some block is many short runs of the array in C order."""
    for box in as_boxes(x._layout).holders:
        run = volume(box[run_axis(box, x.shape) :])
        if run < volume(box) and run * x.itemsize < SHORT_RUN_BYTES:
            return True
    return False


def even_rounds(x: DistArray, chunk: Shape | None = None) -> Iterator[Round]:
    limit = min(tile_elements(x), -(-x.size // x._mesh.size))
    return dealt(chunk_tiles(whole(x.shape), chunk or (1,) * x.ndim, limit), x._mesh.size)


def collect(x: DistArray, tiles_of: Round) -> list[tuple[Box, Any]]:
    """This rank's tiles of a round, on the host, from the non-partial `x`. Collective."""
    mesh = x._mesh
    if unread := unread_among([x]):
        (parts,) = unread.tiles([tiles_of[mesh._rank]])
        return list(zip(tiles_of[mesh._rank], parts))
    blocks = fetch(x, box_layout(mesh._shape, x.shape, tiles_of))
    return list(zip(tiles_of[mesh._rank], map(mesh._backend.to_host, blocks)))


def spread(x: DistArray, tiles_of: Round, parts: Sequence[Any]) -> None:
    """Put `parts`, this rank's tiles of a round, in their places in `x`. Collective."""
    mesh = x._mesh
    layout = box_layout(mesh._shape, x.shape, tiles_of)
    held = assemble(DistArray, mesh, layout, list(map(mesh._backend.adopt, parts)), x.dtype)
    deliver(held, x._layout, blocks_of(x))


def read_tiles(x: DistArray, read: Handler, label: str, chunk: Shape | None = None) -> None:
    """Fill the new array `x`, which owes no reduction. Collective, and so are errors.

    If the file is decoded a `chunk` at a time, tiles keep to the edges of chunks.
    """
    mesh = x._mesh
    if not x.itemsize:  # However many elements a header claims, there is nothing to read.
        return
    if x.nbytes > SHORT_RUN_BYTES and (shares_chunks(x, chunk) if chunk else _is_scattered(x)):
        with progress(label, x.size, mesh._rank) as advance, ExitStack() as stack:
            stack.enter_context(keeping_open())
            for tiles_of in even_rounds(x, chunk):
                with together(mesh._transport):
                    parts = [np.empty(extents(box), x.dtype) for box in tiles_of[mesh._rank]]
                    for box, part in zip(tiles_of[mesh._rank], parts):
                        read(box, part)
                spread(x, tiles_of, parts)
                advance(sum([volume(box) for boxes in tiles_of for box in boxes]))
            with together(mesh._transport):  # No rank goes on while another has the file locked.
                stack.close()
        return
    own = [(box, block) for box, block in placed_blocks(x) if volume(box)]
    total = sum([block.size for _, block in own])
    with together(mesh._transport), progress(label, total, mesh._rank) as advance, keeping_open():
        for box, block in own:
            for tile in chunk_tiles(box, chunk or (1,) * x.ndim, tile_elements(x)):
                target = block[within(tile, box)]
                host = target if mesh.device == "cpu" else np.empty(target.shape, x.dtype)
                read(tile, host)
                if host is not target:
                    target[...] = mesh._backend.adopt(host)
                advance(target.size)


def write_tiles(x: DistArray, write: Handler, label: str, alone: bool = False) -> None:
    """Hand each element of `x` to `write` once, on some rank, or on rank 0 `alone`.

    Collective, and so are errors.
    """
    if not x.itemsize:
        return
    if alone or unread_among([x]):
        writers = 1 if alone else x._mesh.size
        write_rounds(x, _chunk_rounds(x, None, (0,) * x.ndim, writers), write, label)
        return
    x, mesh = reduced(x), x._mesh
    if _is_scattered(x):
        write_rounds(x, even_rounds(x), write, label)
        return
    holders, own = as_boxes(x._layout).holders, []
    for box, block in placed_blocks(x):
        if volume(box):
            # Replicas take turns.
            ranks = [rank for rank, _ in holders[box]]
            turns = slice(ranks.index(mesh._rank), None, len(ranks))
            mine = list(tiles(box, tile_elements(x)))[turns]
            own += [(tile, block[within(tile, box)]) for tile in mine]
    total = sum([part.size for _, part in own])
    with together(mesh._transport), progress(label, total, mesh._rank) as advance:
        for tile, part in own:
            write(tile, mesh._backend.to_host(part))
            advance(part.size)


def write_rounds(x: DistArray, rounds: Iterable[Round], write: Handler, label: str) -> None:
    """Hand `write` the tiles that `rounds` give this rank. Collective, and so are errors."""
    x, mesh, (rounds, ahead) = reduced(x), x._mesh, tee(rounds)
    if unread := unread_among([x]):
        values = unread.tiles(tiles_of[mesh._rank] for tiles_of in ahead)
    else:
        values = ([part for _, part in collect(x, tiles_of)] for tiles_of in ahead)
    with progress(label, x.size, mesh._rank) as advance:
        for parts, tiles_of in zip(values, rounds, strict=True):
            with together(mesh._transport):
                for box, part in zip(tiles_of[mesh._rank], parts):
                    write(box, part)
            advance(sum([volume(box) for boxes in tiles_of for box in boxes]))


class Sink(NamedTuple):
    """Where a library puts an array: ``put(index, part)``, from `origin` of what it stores."""

    put: Callable[[tuple[slice, ...], Any], None]
    chunk: Shape | None = None
    origin: Shape | None = None


def _chunk_rounds(
    x: DistArray, chunk: Shape | None, origin: Shape, writers: int
) -> Iterator[Round]:
    """Tiles of `x` for the first `writers` ranks. Put at `origin`, no two meet the same chunk."""
    chunk = chunk or (1,) * x.ndim
    if unread := unread_among([x]):  # Or the chunks that it is read from are decoded often.
        both = tuple([-(-min(a, n) // b) * b for a, b, n in zip(unread.chunk(), chunk, x.shape)])
        chunk = both if prod(both) <= _LARGEST_UNIT * tile_elements(x) else chunk
    limit, idle = min(tile_elements(x), -(-x.size // writers)), x._mesh.size - writers
    placed = chunk_tiles(moved(whole(x.shape), origin), chunk, limit) if x.size else ()
    for turn in dealt((moved(box, origin, -1) for box in placed), writers):
        yield [*turn, *[[]] * idle]


def write_chunks(x: DistArray, sink: Sink, label: str, writers: int) -> None:
    """Have the first `writers` ranks put `x`, no two into the same chunk. Collective."""
    origin = sink.origin or (0,) * x.ndim
    rounds = _chunk_rounds(x, sink.chunk, origin, writers)
    write_rounds(x, rounds, lambda box, part: sink.put(slices(moved(box, origin)), part), label)


def copy_tiles(source: Any, target: Any, chunk: Shape | None) -> None:
    """Copy one of a library's arrays to another, on this rank alone."""
    if 0 not in source.shape:
        limit = BUFFER_BYTES // max(np.dtype(source.dtype).itemsize, 8)
        for box in chunk_tiles(whole(source.shape), chunk or (1,) * source.ndim, limit):
            target[slices(box) or ...] = source[slices(box) or ...]
