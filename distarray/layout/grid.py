"""Grid layouts: every rank holds one box, the product of one interval per axis."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import product
from math import prod
from operator import getitem
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.errors import LayoutError
from distarray.layout.boxes import Box, Interval, Shape, extents, intersect
from distarray.layout.caches import cached, charge, lazy, note_layout
from distarray.layout.cuts import FEW, Cuts, Integers
from distarray.layout.lattice import Lattice, block_axes, field_axes, is_thin
from distarray.layout.placements import Owner, Partial, Placement, Replicate, Shard

Dims = tuple[int, ...]
Owners = tuple[tuple[int, int], ...]

SMALL_BLOCK = 1 << 15
"""Below this many elements, call overhead matters more than where a block's memory comes from."""


class _Split(NamedTuple):
    dims: Dims
    cuts: Cuts


class Split(_Split):
    """How one axis is cut: an interval per coordinate of `dims`, in row-major order."""

    __slots__ = ()

    def __new__(cls, dims: Dims, cuts: Sequence[Interval]) -> "Split":
        return tuple.__new__(cls, (dims, Cuts.of(cuts)))


class PartialDims(NamedTuple):
    """A reduction that is still owed over some mesh dimensions."""

    op: str
    dims: Dims


class Scheme:
    """All of a grid but its lengths. Views that shrink or move share one, and what it decides."""

    def __init__(
        self, mesh_shape: Shape, cutting: tuple[Dims, ...], owners: Owners, partial: Any
    ) -> None:
        self.mesh_shape, self.owners = mesh_shape, owners
        self.cutting = cutting
        """The mesh dimensions that split each axis."""
        self.sharded_axes = tuple([axis for axis, dims in enumerate(cutting) if dims])
        placed: dict[int, Placement] = {d: Shard(k) for k, own in enumerate(cutting) for d in own}
        placed |= {dim: Owner(owner) for dim, owner in owners}
        self.dividing_dims = tuple(sorted(placed))
        self.copies = prod([n for dim, n in enumerate(mesh_shape) if dim not in placed])
        """How many ranks hold each box."""
        placed |= {dim: Partial(partial.op) for dim in partial.dims} if partial else {}
        self.placements = tuple([placed.get(dim, Replicate()) for dim in range(len(mesh_shape))])
        ranks = prod(mesh_shape)
        self.few = [self.cuts_of(rank) for rank in range(ranks if ranks <= FEW else 0)]
        """`cuts_of` each rank, unless they are many."""

    def cuts_of(self, rank: int) -> list[int] | None:
        """The number of the cut that `rank` holds of each axis; None if it has no box."""
        for dim, owner in self.owners:
            if cut_of(self.mesh_shape, (dim,), rank) != owner:
                return None
        return [cut_of(self.mesh_shape, dims, rank) for dims in self.cutting]


@cached
def _scheme(*fields: Any) -> Scheme:
    return Scheme(*fields)


class GridLayout:
    """Which box each rank of a mesh holds. Immutable and interned: build with `grid_layout`.

    The cuts of an array's layout tile each axis, in any order. A layout that only says which boxes
    are *wanted* may have cuts that overlap (a halo) or leave gaps (a region).
    """

    largest: int
    """The most elements that any rank holds."""
    total: int
    """How many elements all ranks together hold, counting every replica."""

    def __init__(
        self,
        mesh_shape: Shape,
        shape: Shape,
        splits: tuple[Split, ...],
        owners: Owners,
        partial: PartialDims | None,
    ) -> None:
        self.mesh_shape = mesh_shape
        self.shape = shape
        self.splits = splits
        self.owners = owners
        """(mesh dimension, coordinate) for each dimension that one coordinate holds."""
        self.partial = partial
        self.size = prod(shape)
        cutting, cuts = zip(*splits) if splits else ((), ())
        self.scheme = scheme = _scheme(mesh_shape, cutting, owners, partial)
        self.sharded_axes, self.placements = scheme.sharded_axes, scheme.placements
        self.dividing_dims = scheme.dividing_dims
        """The mesh dimensions along which ranks hold different boxes."""
        self.replicated = not (self.dividing_dims or partial)
        intervals, self.largest, self.total = [], 1, scheme.copies
        for each in cuts:
            intervals.append(each.few)
            self.largest *= each.longest
            self.total *= each.total
        self.few = [None if k is None else tuple(map(getitem, intervals, k)) for k in scheme.few]
        """The box of each rank, unless they are many."""
        self._asked: tuple[int, tuple[Box, ...]] = -1, ()
        """The last answer of `boxes`: a process nearly always asks about its own rank."""

    def box(self, rank: int) -> Box | None:
        """The box of `rank`, or None if another coordinate owns the array."""
        if self.few:
            return self.few[rank]
        if (numbers := self.scheme.cuts_of(rank)) is None:
            return None
        return tuple([cuts[k] for (_, cuts), k in zip(self.splits, numbers)])

    def boxes(self, rank: int) -> tuple[Box, ...]:
        """The boxes of `rank`: one or none."""
        if self._asked[0] != rank:
            box = self.box(rank)
            self._asked = rank, () if box is None else (box,)
        return self._asked[1]

    def holder(self, index: Sequence[int]) -> int:
        """Which of the ranks that differ along `dividing_dims` alone has the element at `index`."""
        coordinate = dict(self.owners)
        for axis in self.sharded_axes:
            dims, cuts = self.splits[axis]
            coordinate.update(coordinate_along(self.mesh_shape, dims, cuts.holding(index[axis])))
        return cut_index(coordinate, self.dividing_dims, self.mesh_shape)

    @lazy
    def edges(self) -> list[tuple[Integers, Integers]]:
        """For each axis, where each rank's cut starts and stops, to broadcast to `mesh_shape`."""
        return [_edges(split, self.mesh_shape) for split in self.splits]

    @lazy
    def present(self) -> Any:
        """Whether each rank has a box, to broadcast to `mesh_shape`."""
        present = np.ones((1,) * len(self.mesh_shape), bool)
        for dim, owner in self.owners:
            present = present & (np.indices(self.mesh_shape, sparse=True)[dim] == owner)
        return present

    def meeting(self, box: Box | None, rank: int, dims: Dims) -> list[tuple[int, int, Box]]:
        """Of the ranks that differ from `rank` along `dims` alone, those whose boxes meet `box`.

        For each: its rank, its number in that group, and the elements in both boxes.
        """
        if box is None:
            return []
        group = group_ranks(self.mesh_shape, dims, rank)
        near = range(len(group)) if len(group) <= FEW else self._near(box, rank, dims)
        return [
            (group[number], number, common)
            for number in near
            if (common := intersect(self.box(group[number]), box)) is not None
        ]

    def _near(self, box: Box, rank: int, dims: Dims) -> Sequence[int]:
        """The members of that group whose boxes meet `box` along the sharded axes."""
        meets = self.present
        for axis in self.sharded_axes:
            (starts, stops), (start, stop) = self.edges[axis], box[axis]
            meets = meets & (np.maximum(starts, start) < np.minimum(stops, stop))
        near: list[int] = in_group(meets, self.mesh_shape, dims, rank).nonzero()[0].tolist()
        return near

    def volumes(self) -> Integers:
        """How many elements each rank holds."""
        everyone = np.ones(self.mesh_shape, np.int64) * self.present
        volumes: Integers = prod([stops - starts for starts, stops in self.edges], start=everyone)
        return volumes.ravel()

    def all_boxes(self) -> list[Box | None]:
        """The box of every rank."""
        return [self.box(rank) for rank in range(prod(self.mesh_shape))]

    def local_shape(self, rank: int) -> Shape:
        """The shape of the block of `rank`. A rank without a box has an empty block."""
        boxes = self.boxes(rank)
        return extents(boxes[0]) if boxes else (0,) * max(len(self.shape), 1)

    def dims_of(self, axes: Iterable[int]) -> Dims:
        """The mesh dimensions that split any of `axes`."""
        return tuple(sorted([dim for axis in axes for dim in self.splits[axis].dims]))

    def replace(self, **changes: Any) -> "GridLayout":
        """This layout with some of `grid_layout`'s arguments changed."""
        fields: dict[str, Any] = {
            "mesh_shape": self.mesh_shape,
            "shape": self.shape,
            "splits": self.splits,
            "owners": self.owners,
            "partial": self.partial,
        }
        return grid_layout(**(fields | changes))

    def with_axis(self, axis: int, length: int, split: Split | None = None) -> "GridLayout":
        """This layout with `axis` given another length and cut by `split` (default: not cut)."""
        shape, splits = list(self.shape), list(self.splits)
        shape[axis], splits[axis] = length, split or unsplit(length)
        return grid_layout(self.mesh_shape, tuple(shape), splits, self.owners, self.partial)

    @lazy
    def _reduced(self) -> "GridLayout":
        return self.replace(partial=None)

    @property
    def reduced(self) -> "GridLayout":
        """This layout once its parts, if it is partial, have been reduced."""
        return self._reduced if self.partial else self

    def __repr__(self) -> str:
        cuts = {axis: self.splits[axis].cuts for axis in self.sharded_axes}
        return f"GridLayout({self.shape}, {self.placements} on {self.mesh_shape}, cuts={cuts})"


_interned: WeakValueDictionary[tuple[Any, ...], GridLayout] = WeakValueDictionary()


def grid_layout(
    mesh_shape: Shape,
    shape: Shape,
    splits: Iterable[Split],
    owners: Iterable[tuple[int, int]] = (),
    partial: PartialDims | None = None,
) -> GridLayout:
    """The one `GridLayout` object with these contents."""
    tidy = [each if each.cuts.filled else Split(each.dims, each.cuts.canonical) for each in splits]
    key = (mesh_shape, shape, tuple(tidy), tuple(sorted(owners)), partial)
    layout = _interned.get(key)
    if layout is None:
        note_layout(hash(key))
        charge(1024 + (prod(mesh_shape) if key[3] else 0))
        layout = _interned[key] = GridLayout(*key)
    return layout


@cached
def _edges(split: Split, mesh_shape: Shape) -> tuple[Integers, Integers]:
    dims, cuts = split
    sizes, order = [mesh_shape[dim] for dim in dims], sorted(range(len(dims)), key=dims.__getitem__)
    shape = [n if dim in dims else 1 for dim, n in enumerate(mesh_shape)]
    starts, stops = (
        edges.reshape(sizes).transpose(order).reshape(shape) for edges in (cuts.starts, cuts.stops)
    )
    return starts, stops


def coordinate_of(mesh_shape: Sequence[int], rank: int) -> tuple[int, ...]:
    """The coordinate of `rank`."""
    coordinate = []
    for count in mesh_shape[::-1]:
        rank, at = divmod(rank, count)
        coordinate.append(at)
    return tuple(coordinate[::-1])


@lru_cache(1024)
def coordinate_along(mesh_shape: Shape, dims: Dims, cut: int) -> Owners:
    """(mesh dimension, coordinate) of the ranks that hold cut number `cut` of a split by `dims`."""
    return tuple(zip(dims, coordinate_of([mesh_shape[dim] for dim in dims], cut)))


@cached
def coordinates(mesh_shape: Shape) -> tuple[tuple[int, ...], ...]:
    """The coordinate of every rank."""
    charge(128 * prod(mesh_shape))
    return tuple(product(*map(range, mesh_shape)))


def cut_index(coordinate: Sequence[int] | dict[int, int], dims: Dims, mesh_shape: Shape) -> int:
    """The position of `coordinate` among the ranks that differ from it along `dims` alone."""
    index = 0
    for dim in dims:
        index = index * mesh_shape[dim] + coordinate[dim]
    return index


@lru_cache(1024)
def cut_of(mesh_shape: Shape, dims: Dims, rank: int) -> int:
    """The number of the cut that `rank` holds of a split by `dims`."""
    return cut_index(coordinate_of(mesh_shape, rank), dims, mesh_shape)


@cached
def group_ranks(mesh_shape: Shape, dims: Dims, rank: int) -> tuple[int, ...]:
    """The ranks that differ from `rank` along `dims` alone, row-major over `dims`."""
    ranks, here = np.array([rank]), coordinate_of(mesh_shape, rank)
    for dim in dims:
        steps = (np.arange(mesh_shape[dim]) - here[dim]) * prod(mesh_shape[dim + 1 :])
        ranks = np.add.outer(ranks, steps).ravel()
    charge(40 * len(ranks))
    return tuple(ranks.tolist())


def in_group(values: Any, mesh_shape: Shape, dims: Dims, rank: int) -> Any:
    """Of `values`, which broadcast to `mesh_shape`, those of `group_ranks` for ascending `dims`."""
    here, every = coordinate_of(mesh_shape, rank), np.empty(mesh_shape, values.dtype)
    every[...] = values
    return every[(*[slice(None) if d in dims else at for d, at in enumerate(here)], ...)].ravel()


@cached
def unsplit(length: int) -> Split:
    """An axis that every rank holds whole."""
    return Split((), Cuts([0], [length]))


@cached
def even_split(length: int, dims: Dims, mesh_shape: Shape) -> Split:
    """The default split: each of `dims` in turn cuts what the one before left."""
    cuts = unsplit(length).cuts
    for dim in dims:
        cuts = cuts.divided(mesh_shape[dim])
    return Split(dims, cuts)


def sized_split(sizes: Any, dims: Dims, order: Any = None) -> Split:
    """A split that gives cut k ``sizes[k]`` elements, laid end to end in `order`.

    Cuts that `order` leaves out are empty.
    """
    starts, stops = np.zeros((2, len(sizes)), np.int64)
    chosen = slice(None) if order is None else np.asarray(order, np.intp)
    lengths = np.asarray(sizes, np.int64)[chosen]
    stops[chosen] = ends = lengths.cumsum()
    starts[chosen] = ends - lengths
    return Split(dims, Cuts(starts, stops))


def interval_order(split: Split) -> list[int]:
    """The indices of the non-empty cuts, from the start of the axis to its end."""
    order: list[int] = split.cuts.order.tolist()
    return order


@cached
def replicated_layout(mesh_shape: Shape, shape: Shape) -> GridLayout:
    """Every rank holds everything."""
    return grid_layout(mesh_shape, shape, map(unsplit, shape))


def owned_layout(mesh_shape: Shape, shape: Shape, rank: int) -> GridLayout:
    """One rank holds everything."""
    owners = enumerate(coordinate_of(mesh_shape, rank))
    return grid_layout(mesh_shape, shape, map(unsplit, shape), owners)


def row_layout(mesh_shape: Shape, shape: Shape, dims: Dims | None = None) -> GridLayout:
    """`dims` (default: all) split one leading axis, so that blocks are long runs in C order."""
    dims = tuple(range(len(mesh_shape))) if dims is None else dims
    layout = replicated_layout(mesh_shape, shape)
    if not shape:
        return layout
    axis = _default_axis(shape, prod([mesh_shape[dim] for dim in dims]), taken=())
    return layout.with_axis(axis, shape[axis], even_split(shape[axis], dims, mesh_shape))


@cached
def default_layout(mesh_shape: Shape, shape: Shape) -> GridLayout:
    """Each mesh dimension shards the first free axis at least as long as it, else the longest.

    On a lattice, an array is in slabs if those are thick, and else in blocks. A mesh of one
    dimension leaves whole the axes that only count a few large fields.
    """
    if not shape:
        return replicated_layout(mesh_shape, shape)
    if type(mesh_shape) is Lattice:
        thin = is_thin(shape, prod(mesh_shape))
        return block_layout(mesh_shape, shape) if thin else row_layout(mesh_shape, shape)
    axes: list[int] = []
    whole = range(field_axes(shape, mesh_shape[0]) if len(mesh_shape) == 1 else 0)
    for count in mesh_shape:
        axes.append(_default_axis(shape, count, [*whole, *axes]))
    return placed_layout(mesh_shape, shape, tuple(map(Shard, axes)))


def block_layout(lattice: Lattice, shape: Shape) -> GridLayout:
    """An array that has axes, cut along as many of them as is best."""
    return placed_layout(lattice, shape, tuple(map(Shard, block_axes(shape, lattice))))


def _default_axis(shape: Shape, parts: int, taken: Sequence[int]) -> int:
    fitting = (axis for axis, n in enumerate(shape) if n >= parts and axis not in taken)
    return next(fitting, shape.index(max(shape)))


@cached
def placed_layout(mesh_shape: Shape, shape: Shape, placements: tuple[Placement, ...]) -> GridLayout:
    """The layout that `placements` mean for `shape`, with the default split."""
    if len(placements) != len(mesh_shape):
        raise LayoutError(
            f"got {len(placements)} placements {placements} for a mesh of shape {mesh_shape}: "
            f"give one per mesh dimension, {len(mesh_shape)} in all"
        )
    dims: list[Dims] = [()] * len(shape)
    owners, ops = [], {}
    for dim, placement in enumerate(placements):
        if isinstance(placement, Shard):
            context = f"{placement} for an array of shape {shape}"
            dims[normalize_axis_index(placement.axis, len(shape), context)] += (dim,)
        elif isinstance(placement, Owner):
            if not 0 <= placement.coordinate < mesh_shape[dim]:
                raise LayoutError(
                    f"{placement} is outside mesh dimension {dim}, of size {mesh_shape[dim]}"
                )
            owners.append((dim, placement.coordinate))
        elif isinstance(placement, Partial):
            ops[dim] = placement.op
    if len(set(ops.values())) > 1:
        raise LayoutError(f"{placements} mix Partial operations, whose order would matter")
    partial = PartialDims(next(iter(ops.values())), tuple(ops)) if ops else None
    splits = [even_split(n, axis_dims, mesh_shape) for n, axis_dims in zip(shape, dims)]
    return grid_layout(mesh_shape, shape, splits, owners, partial)


@cached
def lifted_layout(layout: GridLayout, mesh_shape: Shape, dims: Dims) -> GridLayout:
    """`layout`, of the sub-mesh along ascending `dims`, as replicated over the rest of a mesh."""
    splits = [Split(tuple([dims[d] for d in split.dims]), split.cuts) for split in layout.splits]
    owners = [(dims[dim], owner) for dim, owner in layout.owners]
    partial = layout.partial
    if partial:
        partial = PartialDims(partial.op, tuple([dims[d] for d in partial.dims]))
    return grid_layout(mesh_shape, layout.shape, splits, owners, partial)
