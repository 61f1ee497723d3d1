"""Routing: send indices to the ranks that hold what they name, and values back or along.

The first axes of the array are the indexed ones, one for each index array. Indices have been
through `bounds.resolved`, and have equally many axes, at least one.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Backend, Block
from distarray.backends.reducers import UFUNCS, identity
from distarray.comm.transport import Transport
from distarray.graph.sharded import A, Sharded, allocate, assemble, grid_of
from distarray.graph.storage import check_writeable, writing
from distarray.layout.boxes import Box, Shape, extents
from distarray.layout.grid import GridLayout, default_layout, group_ranks
from distarray.layout.plans.reshaping import run_count
from distarray.layout.plans.routes import (
    Directory,
    cheapest_layout,
    directory,
    index_labels,
    request_layouts,
)
from distarray.layout.plans.views import projected_layout
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import arranged, assign, gridded, replicated
from distarray.primitives.viewing.views import without_axes

Update = Callable[[Block, tuple[Block, ...], Block], object]
"""Writes to a block at some indices, in their order, as ``operator.setitem`` does."""

_FEW_EDGES = 16
"""Up to here, comparing indices with every edge beats a binary search, which cannot vectorise."""


class Route:
    """Carries each of a rank's items to the member of `group` that `peers` names for it.

    Items arrive sender by sender, in the order of `senders`, and each sender's keep their order.
    Making a route, and each use of it, is collective.
    """

    def __init__(
        self, group: Transport, backend: Backend, peers: Block, senders: Iterable[int] = ()
    ) -> None:
        self._group, self._backend = group, backend
        members, xp = range(group.size), backend.xp
        sent = np.zeros(group.size, np.int64)
        if peers.size:
            sent[:] = backend.to_host(xp.bincount(peers, minlength=group.size))
        received = sent.copy()
        others = [k for k in members if k != group.rank]
        mail = [{k: [counts[k : k + 1]] for k in others} for counts in (sent, received)]
        group.all_to_all(mail[0], mail[1], HOST, sent.nbytes)
        busiest = np.array([max(sent[others].sum(), received[others].sum())])
        group.all_reduce(busiest, "max", HOST)
        self._busiest = int(busiest[0])
        self._outgoing = _stretches(sent.tolist(), members)
        self._incoming = _stretches(received.tolist(), list(senders) or members)
        self._arrivals = int(received.sum())
        if self._busiest:
            # NumPy sorts narrow integers by radix.
            self._order = xp.argsort(peers.astype(np.min_scalar_type(group.size)), kind="stable")

    def forth(self, items: Block) -> Block:
        """What the members send this rank of their `items`, which lie along the first axis."""
        if not self._busiest:
            return items
        arrived = self._backend.empty((self._arrivals, *items.shape[1:]), items.dtype)
        self._swap(_entries(items, (self._order,)), self._outgoing, arrived, self._incoming)
        return arrived

    def back(self, answers: Block) -> Block:
        """The answers to this rank's items, given its `answers` to those that arrived."""
        if not self._busiest:
            return answers
        shape = (len(self._order), *answers.shape[1:])
        returned, result = (self._backend.empty(shape, answers.dtype) for _ in range(2))
        self._swap(answers, self._incoming, returned, self._outgoing)
        result[self._order] = returned
        return result

    def _swap(
        self, source: Block, parts: dict[int, slice], target: Block, places: dict[int, slice]
    ) -> None:
        sends = {k: [source[part]] for k, part in parts.items()}
        receives = {k: [target[place]] for k, place in places.items()}
        receives.pop(self._group.rank)[0][...] = sends.pop(self._group.rank)[0]
        volume = self._busiest * prod(source.shape[1:]) * source.itemsize
        self._group.all_to_all(sends, receives, self._backend, volume)


def _stretches(counts: list[int], order: Sequence[int]) -> dict[int, slice]:
    """Where each member's items lie, if they are laid end to end in `order`."""
    stops = accumulate([counts[k] for k in order])
    return {k: slice(stop - counts[k], stop) for k, stop in zip(order, stops)}


def look_up(x: A, indices: Sequence[A]) -> A:
    """``x[*indices]``. It lies as the indices do; if those are replicated, it is shared out."""
    mesh, backend, depth = x._mesh, x._mesh._backend, len(indices)
    x, indices = gridded(x), list(map(gridded, indices))
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    preferred = cheapest_layout(tuple(map(grid_of, indices)), shape, ())
    spread = grid_of(x).dims_of(range(depth))
    if (spread or not preferred.replicated) and prod(x.shape[:depth]) * mesh.size <= prod(shape):
        # The whole table is smaller than a rank's share of the result.
        spread = grid_of(x).dividing_dims if preferred.replicated else ()
        x = replicated(x)
    asking, layout = request_layouts(grid_of(x), depth, preferred, spread, False)
    if not layout.size:
        return allocate(type(x), mesh, layout, x.dtype)
    key, box = _fetch_key(indices, asking), layout.box(mesh._rank)
    if box is None:
        return assemble(type(x), mesh, layout, [], x.dtype)
    holders = directory(grid_of(x), depth, asking)
    group, local_shape = mesh._group(holders.dims), extents(box)
    if group.size == 1:
        return x._make(mesh, layout, _entries(x._block, key))
    columns = [_listed(index, local_shape[: len(shape)], backend) for index in key]
    route = Route(group, backend, _holders_of(columns, holders, backend))
    asked = [route.forth(column) for column in columns]
    if len(asked[0]):
        answers = _entries(x._block, _within_block(asked, x))
    else:
        answers = backend.empty((0, *local_shape[len(shape) :]), x.dtype)
    return x._make(mesh, layout, route.back(answers).reshape(local_shape))


def scatter(x: A, indices: Sequence[A], value: A, update: Update) -> None:
    """Have `update` write `value` to ``x[*indices]``, in the C order of the indices.

    `value` has all the axes of ``x[*indices]``, some perhaps of length 1. It and the indices may
    overlap `x`. If they are replicated, each rank picks out its own writes and nothing is sent.
    """
    check_writeable(x)
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    if not (prod(shape) and x.size):
        return
    indices, value = list(map(gridded, indices)), gridded(value)
    target = gridded(x)
    spread = any([not each._layout.replicated for each in (*indices, value)])
    if target._layout.replicated and spread and prod(x.shape[: len(indices)]) < prod(shape):
        # Gathering the outcome costs less than showing every write to every replica.
        target = arranged(target, default_layout(x._mesh._shape, x.shape))
    with writing(target):
        _scatter_on_grid(target, indices, value, update, shape)
    if target is not x:
        assign(x, target)


def _scatter_on_grid(x: A, indices: list[A], value: A, update: Update, shape: Shape) -> None:
    mesh, backend, depth, table = x._mesh, x._mesh._backend, len(indices), grid_of(x)
    uniform = prod(value.shape[: len(shape)]) == 1
    travelling = tuple(map(grid_of, indices if uniform else [*indices, value]))
    spread = table.dims_of(range(depth))
    if not any([dim in each.dividing_dims for each in travelling for dim in spread]):
        spread = ()
    preferred = cheapest_layout(travelling, shape, x.shape[depth:])
    asking, layout = request_layouts(table, depth, preferred, spread, True)
    value = without_axes(value, range(len(shape))) if uniform else value
    key, box = _fetch_key(indices, asking), asking.box(mesh._rank)
    fetched = fetch(value, projected_layout(layout, value.shape))
    if box is None:
        return
    columns = [_listed(index, extents(box), backend) for index in key]
    if not uniform:
        columns.append(_listed(fetched[0], extents(box), backend))
    holders = directory(table, depth, asking)
    group = mesh._group(holders.dims)
    if group.size > 1:
        peers = _holders_of(columns, holders, backend)
        if spread:
            columns = _in_global_order(x, columns, peers, asking, holders)
        else:
            mine = backend.xp.flatnonzero(peers == group.rank)
            columns = [_entries(column, (mine,)) for column in columns]
    *key, values = [
        backend.copy(column) if backend.may_overlap(column, x._block) else column
        for column in (columns + fetched if uniform else columns)
    ]
    if x._block.size:
        update(x._block, _within_block(key, x), values)


def _in_global_order(
    x: Sharded, columns: list[Block], peers: Block, asking: GridLayout, holders: Directory
) -> list[Block]:
    """Route `columns` so that writes arrive in the order in which NumPy would make them."""
    mesh, backend = x._mesh, x._mesh._backend
    group = mesh._group(holders.dims)
    boxes = [asking.boxes(rank)[0] for rank in group_ranks(mesh._shape, holders.dims, mesh._rank)]
    route = Route(group, backend, peers, sorted(range(group.size), key=boxes.__getitem__))
    columns = [route.forth(column) for column in columns]
    if run_count(asking) == 1:
        return columns
    positions = flat_positions(boxes[group.rank], asking.shape, backend).reshape(-1)
    order = backend.xp.argsort(route.forth(positions), kind="stable")
    return [_entries(column, (order,)) for column in columns]


def totals(like: A, indices: Sequence[A], value: A, op: str) -> A:
    """For each entry of an array `like` this, the reduction of the `value`s that are sent to it.

    Each rank fills a whole table from the indices that it holds, and the result is left pending.
    """
    depth, xp = len(indices), like._mesh._backend.xp
    shape = np.broadcast_shapes(*[index.shape for index in indices])
    labels = index_labels([each.shape for each in (*indices, value)], shape + like.shape[depth:])
    result = Result((*[None] * depth, *labels[-1][len(shape) :]), like.shape, like.dtype)

    def kernel(*blocks: Block, cuts: dict[Any, tuple[int, int]]) -> Block:
        box = [(0, n) if k is None else cuts[k] for k, n in zip(result.labels, like.shape)]
        table = xp.full(extents(tuple(box)), identity(op, like.dtype), like.dtype)
        UFUNCS[op].at(table, tuple(xp.broadcast_arrays(*blocks[:-1])), blocks[-1])
        return table

    return apply(kernel, [*indices, value], labels, [result], op=op, locate=True)[0]


def flat_positions(box: Box, shape: Shape, backend: Backend) -> Block:
    """The block that numbers the elements of `box` in the C order of `shape`."""
    positions = backend.xp.zeros((), np.intp)
    for cut, length in zip(box, shape):
        positions = positions[..., None] * length + backend.xp.arange(*cut)
    return positions


def _fetch_key(indices: Sequence[Sharded], layout: GridLayout) -> list[Block]:
    return [b for index in indices for b in fetch(index, projected_layout(layout, index.shape))]


def _listed(block: Block, shape: Shape, backend: Backend) -> Block:
    """`block` with its first axes broadcast to `shape`, and then made one."""
    rest = block.shape[len(shape) :]
    if block.shape != shape + rest:
        block = backend.xp.broadcast_to(block, shape + rest)
    return block.reshape(prod(shape), *rest)


def _holders_of(columns: Sequence[Block], holders: Directory, backend: Backend) -> Block:
    xp = backend.xp
    peers = xp.full(len(columns[0]), holders.base, np.int32)
    for axis, edges, steps in holders.axes:
        if len(edges) > _FEW_EDGES:
            cuts = xp.searchsorted(xp.asarray(edges, np.intp), columns[axis], "right")
        else:
            cuts = xp.zeros(len(peers), np.uint8)
            for edge in edges:
                cuts += columns[axis] >= edge
        peers += xp.asarray(steps, np.int32).take(cuts)
    return peers


def _within_block(key: Sequence[Block], x: Sharded) -> tuple[Block, ...]:
    box = x._layout.boxes(x._mesh._rank)[0]
    return tuple([index - start if start else index for index, (start, _) in zip(key, box)])


def _entries(block: Block, key: Sequence[Block]) -> Block:
    # `take` is the faster, but would first copy all of a block that is not contiguous.
    if len(key) == 1 and block.flags.c_contiguous:
        return block.take(key[0], axis=0)
    return block[tuple(key)]
