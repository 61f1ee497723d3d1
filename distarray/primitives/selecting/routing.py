"""Routing: send indices to the ranks that hold what they name, and values back or along.

The first axes of the array are the indexed ones, one for each index array. Indices are of type
``intp``, and have equally many axes, at least one. Errors call the indexed axes by their `axes`.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from distarray.backends import loops
from distarray.backends.host import HOST, Backend, Block
from distarray.backends.reducers import UFUNCS, identity
from distarray.comm.transport import Transport
from distarray.graph.sharded import A, Sharded, all_replicated, allocate, assemble, grid_of
from distarray.graph.storage import DEFERRED, check_writeable, writing
from distarray.layout.boxes import Box, Shape, broadcast_shapes, extents
from distarray.layout.grid import GridLayout, default_layout, in_group
from distarray.layout.plans.alignment import broadcast_labels
from distarray.layout.plans.reshaping import run_count
from distarray.layout.plans.routes import (
    cheapest_layout,
    directory,
    index_labels,
    request_layouts,
)
from distarray.layout.plans.views import projected_layout
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import arranged, assign, gridded, replicated
from distarray.primitives.selecting import routes
from distarray.primitives.selecting.bounds import checking, resolved
from distarray.primitives.selecting.few_entries import are_few, share_entries
from distarray.primitives.selecting.own_entries import find_own, picked
from distarray.primitives.selecting.routes import Route, entries
from distarray.primitives.selecting.tables import Table
from distarray.primitives.viewing.views import without_axes

Update = Callable[[Block, tuple[Block, ...], Block], object]
"""Writes to a block at some indices, in their order, as ``operator.setitem`` does."""


def look_up(x: A, indices: Sequence[A], axes: Sequence[int] = (0,)) -> A:
    """``x[*indices]``. It lies as the indices do. Many replicated ones are shared out."""
    mesh, backend, depth = x._mesh, x._mesh._backend, len(indices)
    x, indices = gridded(x), list(map(gridded, indices))
    shape = broadcast_shapes(*[index.shape for index in indices])
    spread = grid_of(x).dims_of(range(depth))
    if spread and are_few(x, indices, shape):
        return share_entries(x, resolved(indices, axes, x.shape), shape)
    preferred = cheapest_layout(tuple(map(grid_of, indices)), shape, ())
    if (spread or not preferred.replicated) and prod(x.shape[:depth]) * mesh.size <= prod(shape):
        # The whole table is smaller than a rank's share of the result.
        spread = grid_of(x).dividing_dims if preferred.replicated else ()
        x = replicated(x)
    asking, layout = request_layouts(grid_of(x), depth, preferred, spread, False)
    if prod(shape) and (not layout.size or all_replicated(indices)):
        indices = resolved(indices, axes, x.shape)  # Ranks are not going to see them all.
    if not layout.size:
        return allocate(type(x), mesh, layout, x.dtype)
    key = [_fetched(index, asking) for index in indices]
    if (box := layout.box(mesh._rank)) is None:
        with checking(indices):
            return assemble(type(x), mesh, layout, [], x.dtype)
    table, local_shape = Table(x, axes, directory(grid_of(x), depth, asking)), extents(box)

    def answer(*asked: Block) -> Block:
        return entries(*table.locate(asked))

    def find(columns: list[Block]) -> Block:
        found = backend.empty((len(columns[0]), *local_shape[len(shape) :]), x.dtype)
        with checking(indices):
            peers = table.read(columns, found)
        if table.group.size > 1:
            sizes = asking.largest, x._layout.largest * x.dtype.itemsize
            routes.ask_others(table.group, backend, columns, peers, answer, found, *sizes)
        return found

    if own := find_own(x, key, layout, read=True):
        own.found[own.missing] = find([picked(index, own.missing, box) for index in key])
        return x._make(mesh, layout, own.found.reshape(local_shape))
    key = list(map(_stored, key))
    listed = all([index.shape == local_shape[: len(shape)] for index in key])
    gains_by_tiles = backend is HOST and listed and x._block.flags.c_contiguous
    if table.group.size == 1 and not gains_by_tiles:
        with checking(indices):
            key = table.checked(key)
        return x._make(mesh, layout, entries(x._block, key))
    result = find([_listed(index, local_shape[: len(shape)], backend) for index in key])
    return x._make(mesh, layout, result.reshape(local_shape))


def scatter(x: A, indices: Sequence[A], axes: Sequence[int], value: A, update: Update) -> None:
    """Have `update` write `value` to ``x[*indices]``, in the C order of the indices.

    `value` has all the axes of ``x[*indices]``, some perhaps of length 1. It and the indices may
    overlap `x`. If they are replicated, each rank picks out its own writes and nothing is sent.
    """
    check_writeable(x)
    shape = broadcast_shapes(*[index.shape for index in indices])
    if prod(shape) and (not x.size or all_replicated(indices)):
        indices = resolved(indices, axes, x.shape)
    if not (prod(shape) and x.size):
        return
    indices, value = list(map(gridded, indices)), gridded(value)
    target = gridded(x)
    spread = not all_replicated([*indices, value])
    if target._layout.replicated and spread and prod(x.shape[: len(indices)]) < prod(shape):
        # Gathering the outcome costs less than showing every write to every replica.
        target = arranged(target, default_layout(x._mesh._shape, x.shape))
    with writing(target):
        _scatter_on_grid(target, indices, axes, value, update, shape)
    if target is not x:
        assign(x, target)


def _scatter_on_grid(
    x: A, indices: list[A], axes: Sequence[int], value: A, update: Update, shape: Shape
) -> None:
    mesh, backend, depth, held = x._mesh, x._mesh._backend, len(indices), grid_of(x)
    uniform = prod(value.shape[: len(shape)]) == 1
    travelling = tuple(map(grid_of, indices if uniform else [*indices, value]))
    spread = held.dims_of(range(depth))
    if not any([dim in each.dividing_dims for each in travelling for dim in spread]):
        spread = ()
    preferred = cheapest_layout(travelling, shape, x.shape[depth:])
    asking, layout = request_layouts(held, depth, preferred, spread, True)
    value = without_axes(value, range(len(shape))) if uniform else value
    key, box = [_fetched(index, asking) for index in indices], asking.box(mesh._rank)
    fetched = fetch(value, projected_layout(layout, value.shape))
    if box is None:
        with checking(indices):
            return
    values = fetched if uniform else [_listed(fetched[0], extents(box), backend)]
    values = [_apart(each, x) for each in values]
    constant, values = (values, []) if uniform else ([], values)
    in_runs = run_count(asking) == 1
    own = find_own(x, key, asking, read=False) if in_runs else None
    if own:
        columns = [picked(index, own.missing, box) for index in key]
        columns += [each[own.missing] for each in values]
    else:
        columns = [_apart(_listed(_stored(index), extents(box), backend), x) for index in key]
        columns += values
    holders = directory(held, depth, asking)
    table = Table(x, axes, holders)
    with checking(indices):
        peers = table.peers(columns)
    group = table.group

    def write(*arrived: Block) -> None:
        if x._block.size:
            update(*table.locate(arrived[:depth]), *arrived[depth:], *constant)

    def write_own() -> None:
        if not own:
            return routes.take_own(peers, group.rank, columns, write, backend)

        def write_at(places: Block, *part: Block) -> None:
            update(own.span, (places,), *part, *constant)

        return routes.take_own(own.is_missing, False, [own.found, *values], write_at, backend)

    if group.size == 1 or not spread:
        write_own()
        return
    item_bytes = max(map(routes.row_bytes, columns))
    room = routes.room_for(asking.largest, item_bytes, backend)
    if not in_runs:
        _interleaved(x, group, columns, peers, asking, room, write)
        return
    leaving = None
    if update is operator.setitem:
        leaving = _not_overwritten(columns[:depth], peers != group.rank, item_bytes, backend)
    # Writes must arrive in the order in which NumPy makes them.
    starts = [in_group(each, mesh._shape, holders.dims, mesh._rank) for each, _ in asking.edges]
    route = Route(group, backend, peers, room, np.lexsort(starts[::-1]), leaving)
    route.deliver(columns, write, write_own)


def _interleaved(
    x: Sharded,
    group: Transport,
    columns: list[Block],
    peers: Block,
    asking: GridLayout,
    room: int,
    write: Callable[..., None],
) -> None:
    """Route writes that alternate between the ranks in C order, one stretch of them at a time."""
    backend, xp = x._mesh._backend, x._mesh._backend.xp

    def write_in_order(bound_for: Block, *stretch: Block) -> None:
        parts = [[column[:0] for column in stretch]]
        route = Route(group, backend, bound_for, room)
        route.deliver(stretch, lambda *part: parts.append(list(part)))
        places, *arrived = map(xp.concatenate, zip(*parts))
        parts.clear()
        order = xp.argsort(places, kind="stable")
        write(*[entries(column, (order,)) for column in arrived])

    positions = flat_positions(asking.boxes(x._mesh._rank)[0], asking.shape, backend).reshape(-1)
    edges = xp.searchsorted(positions, xp.arange(0, asking.size + room, room))
    for start, stop in pairwise(backend.to_host(edges).tolist()):
        write_in_order(*[column[start:stop] for column in (peers, positions, *columns)])


def _not_overwritten(key: list[Block], chosen: Block, item_bytes: int, backend: Backend) -> Block:
    """The positions of the `chosen` writes, without most that a later one of their batch undoes."""
    positions, kept = backend.xp.flatnonzero(chosen), 0
    step = len(chosen) // routes.batch_count(len(chosen), item_bytes, backend) + 1
    for start in range(0, len(positions), step):
        batch = positions[start : start + step]
        if (twins := routes.last_twins(key, batch, item_bytes, backend)) is not None:
            batch = batch[twins == batch]
        if kept < start or twins is not None:
            positions[kept : kept + len(batch)] = batch.copy()
        kept += len(batch)
    return positions[:kept]


def totals(like: A, indices: Sequence[A], value: A, op: str) -> A:
    """For each entry of an array `like` this, the reduction of the `value`s that are sent to it.

    Each rank fills a whole table from the indices that it holds, and the result is left partial.
    """
    depth, xp = len(indices), like._mesh._backend.xp
    shape = broadcast_shapes(*[index.shape for index in indices])
    labels = index_labels([each.shape for each in (*indices, value)], shape + like.shape[depth:])
    result = Result((*[None] * depth, *labels[-1][len(shape) :]), like.shape, like.dtype)
    # Adding 0.0 to an entry that no index names would change -0.0.
    blank = -0.0 if op == "sum" and like.dtype.kind == "f" else identity(op, like.dtype)

    def kernel(*blocks: Block, cuts: dict[Any, tuple[int, int]]) -> Block:
        box = [(0, n) if k is None else cuts[k] for k, n in zip(result.labels, like.shape)]
        table = xp.full(extents(tuple(box)), blank, like.dtype)
        loops.at(UFUNCS[op], table, tuple(xp.broadcast_arrays(*blocks[:-1])), blocks[-1])
        return table

    return apply(kernel, [*indices, value], labels, [result], op=op, locate=True)[0]


def last_writes(indices: Sequence[A], lengths: Shape, *, numbered: bool) -> A:
    """For each entry of a table with `lengths`, the position of the last index that names it.

    That is -1 if none does, and 0 if positions are not `numbered`. The result is left partial.
    """
    backend, shape = indices[0]._mesh._backend, broadcast_shapes(*[x.shape for x in indices])
    result = Result((None,) * len(lengths), lengths, np.dtype(np.intp if numbered else np.int8))

    def kernel(*blocks: Block, cuts: dict[Any, tuple[int, int]]) -> Block:
        box = tuple([cuts.get(k, (0, n)) for k, n in enumerate(shape)])
        table = backend.xp.full(lengths, -1, result.dtype)
        key = tuple([_listed(block, extents(box), backend) for block in blocks])
        table[key] = flat_positions(box, shape, backend).reshape(-1) if numbered else 0
        return table

    labels = [broadcast_labels(index.shape, shape) for index in indices]
    return apply(kernel, indices, labels, [result], op="max", locate=True)[0]


def flat_positions(box: Box, shape: Shape, backend: Backend) -> Block:
    """The block that numbers the elements of `box` in the C order of `shape`."""
    positions = backend.xp.zeros((), np.intp)
    for cut, length in zip(box, shape):
        positions = positions[..., None] * length + backend.xp.arange(*cut)
    return positions


def _fetched(index: Sharded, layout: GridLayout) -> Block:
    """What this rank's box in `layout` needs of `index`; None if it has no box.

    That is a block, or `index` itself if it lies so and has yet to be computed.
    """
    if index._layout is layout and index._storage is DEFERRED:
        return index
    return next(iter(fetch(index, projected_layout(layout, index.shape))), None)


def _stored(index: Any) -> Block:
    return index._block if isinstance(index, Sharded) else index


def _apart(block: Block, x: Sharded) -> Block:
    """`block`, or a copy if writing to `x` could change it."""
    backend = x._mesh._backend
    return backend.copy(block) if backend.may_overlap(block, x._block) else block


def _listed(block: Block, shape: Shape, backend: Backend) -> Block:
    """`block` with its first axes broadcast to `shape`, and then made one."""
    rest = block.shape[len(shape) :]
    if block.shape != shape + rest:
        block = backend.xp.broadcast_to(block, shape + rest)
    return block.reshape(prod(shape), *rest)
