"""Plans for indexing by arrays: who asks for which entries of a table, and who holds them.

A *table* is an array whose first `depth` axes are indexed. The *requests* have the shape that the
indices broadcast to, followed by the table's other axes.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from distarray.layout.boxes import Shape
from distarray.layout.caches import cached, charge
from distarray.layout.cuts import Integers
from distarray.layout.grid import Dims, GridLayout, placed_layout, replicated_layout, row_layout
from distarray.layout.placements import Owner, Replicate, Shard
from distarray.layout.plans.alignment import Labels, broadcast_labels, plan_alignment


def index_labels(shapes: list[Shape], shape: Shape) -> tuple[Labels, ...]:
    """Label the axes of each of `shapes` by the leading axes of `shape` that they line up with."""
    return tuple([broadcast_labels(own, shape[: len(own)]) for own in shapes])


@cached
def cheapest_layout(operands: tuple[GridLayout, ...], shape: Shape, rest: Shape) -> GridLayout:
    """The layout over `shape` that indices, and values that also have axes `rest`, reach best."""
    operands += (replicated_layout(operands[0].mesh_shape, shape + rest),)
    labels = index_labels([each.shape for each in operands], shape + rest)
    alignment, _ = plan_alignment(operands, labels, labels[-1])
    return alignment.layout(labels[-1][: len(shape)], shape)


@cached
def request_layouts(
    table: GridLayout, depth: int, preferred: GridLayout, spread: Dims, writing: bool
) -> tuple[GridLayout, GridLayout]:
    """The layouts of the indices and of the requests, as near to `preferred` as `table` allows.

    The mesh dimensions in `spread` share the indices out. Along one that splits another axis of
    the table, every rank needs all of them; so does every replica, if they are for `writing`.
    """
    mesh_shape, shape = table.mesh_shape, preferred.shape
    placements = list(preferred.placements)
    for dim, held in enumerate(table.placements):
        shared_out = isinstance(placements[dim], Shard)
        if dim in spread:
            if not shared_out:
                placements[dim] = row_layout(mesh_shape, shape, spread).placements[dim]
        elif isinstance(held, Owner):
            if writing or not shared_out:
                placements[dim] = held
        elif writing or isinstance(held, Shard):
            placements[dim] = Replicate()
    even = placed_layout(mesh_shape, shape, tuple(placements))
    splits = [
        old if sorted(old.dims) == list(new.dims) else new
        for old, new in zip(preferred.splits, even.splits)
    ]
    requests = even.replace(
        shape=shape + table.shape[depth:], splits=[*splits, *table.splits[depth:]]
    )
    return even.replace(splits=splits), requests


class Directory(NamedTuple):
    """Tells which of the ranks that differ along `dims` holds an entry of a table.

    That rank's number among them is `base` plus, for each of `axes`, the step of the cut that the
    entry's index falls in.
    """

    dims: Dims
    base: int
    axes: tuple[tuple[int, Integers, Integers], ...]
    """(axis, where each cut but the first starts, the step of each cut), in interval order."""


@cached
def directory(table: GridLayout, depth: int, indices: GridLayout) -> Directory:
    """Where ranks that hold `indices` find the entries that they name."""
    mesh_shape = table.mesh_shape
    elsewhere = [owner for owner in table.owners if owner not in indices.owners]
    dims = tuple(sorted([*table.dims_of(range(depth)), *[dim for dim, _ in elsewhere]]))
    stride = {dim: prod([mesh_shape[later] for later in dims if later > dim]) for dim in dims}
    axes = []
    for axis, split in enumerate(table.splits[:depth]):
        if split.dims:
            order = split.cuts.order
            holders = np.unravel_index(order, [mesh_shape[dim] for dim in split.dims])
            steps = np.dot([stride[dim] for dim in split.dims], holders)
            axes.append((axis, split.cuts.starts[order[1:]], steps))
            charge(2 * steps.nbytes)
    return Directory(dims, sum([stride[dim] * at for dim, at in elsewhere]), tuple(axes))
