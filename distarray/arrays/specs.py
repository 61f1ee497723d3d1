"""Specs: explicit descriptions of which rank holds which part of an array."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from itertools import accumulate, pairwise
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from distarray.comm.mesh import DeviceMesh, check_rank
from distarray.errors import LayoutError
from distarray.layout.box_layout import Layout, check_tiling, held_boxes, simplest_layout
from distarray.layout.boxes import Box, Shape, extents, split_evenly, volume, whole
from distarray.layout.caches import cached
from distarray.layout.grid import (
    GridLayout,
    Split,
    default_layout,
    owned_layout,
    placed_layout,
    replicated_layout,
)
from distarray.layout.lattice import Lattice, is_thin
from distarray.layout.placements import Placement
from distarray.settings import mode


def _integers(values: Iterable[Any]) -> tuple[int, ...]:
    return tuple(map(operator.index, values))


@dataclass(frozen=True)
class ShardMetadata:
    """One box of an array, and the rank of the mesh that holds it.

    Parameters
    ----------
    offsets : sequence of int
        The box's first index along each axis.
    sizes : sequence of int
        Its length along each.
    rank : int
        Its holder.

    Examples
    --------
    >>> da.ShardMetadata((2, 0), (2, 3), rank=0).slices
    (slice(2, 4, None), slice(0, 3, None))
    """

    offsets: Sequence[int]
    sizes: Sequence[int]
    rank: int

    def __post_init__(self) -> None:
        vars(self).update(
            offsets=_integers(self.offsets),
            sizes=_integers(self.sizes),
            rank=operator.index(self.rank),
        )
        if len(self.offsets) != len(self.sizes) or min((0, *self.offsets, *self.sizes)) < 0:
            raise LayoutError(f"{self} needs one non-negative offset and size for each axis")

    @property
    def slices(self) -> tuple[slice, ...]:
        """The index that cuts this box out of the whole array."""
        return tuple([slice(*cut) for cut in _box(self)])


def _box(shard: ShardMetadata) -> Box:
    return tuple([(start, start + n) for start, n in zip(shard.offsets, shard.sizes)])


def _shard(box: Box, rank: int) -> ShardMetadata:
    return ShardMetadata([start for start, _ in box], extents(box), rank)


class PlacementSpec(ABC):
    """Says where a whole array lives. A subclass needs only `owner`.

    Examples
    --------
    >>> class OnLastRank(da.PlacementSpec):
    ...     def owner(self, mesh):
    ...         return mesh.size - 1
    >>> len(da.ones(4, placements=OnLastRank()).shards)
    1
    """

    @abstractmethod
    def owner(self, mesh: DeviceMesh) -> int:
        """The rank of `mesh` that holds the array."""


@dataclass(frozen=True)
class DevicePlacementSpec(PlacementSpec):
    """The whole array lives on `rank`.

    Parameters
    ----------
    rank : int
        The holder's number in the mesh.

    Examples
    --------
    >>> x = da.ones(4, placements=da.DevicePlacementSpec(0))
    >>> [shard.rank for shard in x.shards]
    [0]
    """

    rank: int

    def owner(self, mesh: DeviceMesh) -> int:
        return self.rank


_sharding: ContextVar[tuple[Any, ...]] = ContextVar("sharding", default=())


def is_sharding(spec: "ShardingSpec") -> bool:
    """Whether the spec's own `shard` is running. If so, `distribute` must not call it again."""
    return any(running is spec for running in _sharding.get())


def _noted(shard: Callable[..., Any]) -> Any:
    @wraps(shard)
    def noting(self: Any, *args: Any, **kwargs: Any) -> Any:
        with mode(_sharding, (*_sharding.get(), self)):
            return shard(self, *args, **kwargs)

    return noting


class ShardingSpec(ABC):
    """Says how an array is cut. A subclass needs only `build_metadata`.

    Examples
    --------
    >>> class Cyclic(da.ShardingSpec):
    ...     def build_metadata(self, shape, mesh):
    ...         return [da.ShardMetadata([k], [1], k % mesh.size) for k in range(shape[0])]
    >>> Cyclic().shard(np.arange(5)).tolist()
    [0, 1, 2, 3, 4]
    """

    _exact: Layout | None = None
    """The layout that ``x.spec`` came from. It may have more detail than the boxes do."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "shard" in vars(cls):
            cls.shard = _noted(cls.shard)  # type: ignore[method-assign]

    @abstractmethod
    def build_metadata(self, shape: tuple[int, ...], mesh: DeviceMesh) -> list[ShardMetadata]:
        """Boxes that tile `shape`; identical ones are replicas. Must be the same on all ranks."""

    def shard(self, array: Any, mesh: DeviceMesh | None = None, *, root: int | None = None) -> Any:
        """`array` as a `DistArray` cut by this spec, as `distribute` does it.

        Parameters
        ----------
        array : array_like
            The whole array.
        mesh : DeviceMesh, optional
            The ranks that hold the result; by default `default_mesh`.
        root : int, optional
            The one rank that has `array`, and scatters it. By default all have it.

        Examples
        --------
        >>> da.ChunkShardingSpec(1).shard(np.ones((2, 6))).shape
        (2, 6)
        """
        # Construction needs specs, so this one call has to look the other way.
        from distarray.arrays.construction import place

        return place(array, mesh, self, root)


@dataclass(frozen=True)
class ChunkShardingSpec(ShardingSpec):
    """Consecutive chunks of one axis, one for each of some ranks.

    Parameters
    ----------
    axis : int
        The axis that is cut.
    ranks : sequence of int, optional
        Who holds each chunk; by default all ranks, in order.
    sizes : sequence of int, optional
        The chunks' lengths; by default as even as they can be.

    Examples
    --------
    >>> x = da.ChunkShardingSpec(0).shard(np.ones((6, 2)))
    >>> sum(shard.sizes[0] for shard in x.shards)
    6
    """

    axis: int
    ranks: Sequence[int] | None = None
    sizes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        vars(self).update(
            axis=operator.index(self.axis),
            ranks=None if self.ranks is None else _integers(self.ranks),
            sizes=None if self.sizes is None else _integers(self.sizes),
        )

    def build_metadata(self, shape: tuple[int, ...], mesh: DeviceMesh) -> list[ShardMetadata]:
        axis = normalize_axis_index(self.axis, len(shape), f"{self} for shape {shape}")
        ranks = range(mesh.size) if self.ranks is None else self.ranks
        if not ranks:
            raise LayoutError(f"{self} names no rank")
        cuts = split_evenly((0, shape[axis]), len(ranks))
        if self.sizes is not None:
            if (
                len(self.sizes) != len(ranks)
                or sum(self.sizes) != shape[axis]
                or min(self.sizes) < 0
            ):
                raise LayoutError(
                    f"{self} needs one size for each of {len(ranks)} ranks, and they must add up "
                    f"to {shape[axis]}, the length of axis {axis} of shape {shape}"
                )
            cuts = list(pairwise(accumulate(self.sizes, initial=0)))
        full = whole(shape)
        return [_shard((*full[:axis], c, *full[axis + 1 :]), r) for c, r in zip(cuts, ranks)]


@dataclass(frozen=True)
class EnumerableShardingSpec(ShardingSpec):
    """Any boxes, none or many a rank. Identical boxes are replicas.

    Parameters
    ----------
    shards : sequence of ShardMetadata
        Boxes that tile the array.

    Examples
    --------
    >>> last = da.default_mesh().size - 1
    >>> boxes = [da.ShardMetadata((0,), (1,), last), da.ShardMetadata((1,), (4,), 0)]
    >>> da.arange(5, placements=da.EnumerableShardingSpec(boxes)).tolist()
    [0, 1, 2, 3, 4]
    """

    shards: Sequence[ShardMetadata]

    def __post_init__(self) -> None:
        vars(self).update(shards=tuple(self.shards))

    def build_metadata(self, shape: tuple[int, ...], mesh: DeviceMesh) -> list[ShardMetadata]:
        return list(self.shards)


def hull(shards: Sequence[ShardMetadata]) -> Shape:
    """The shape of the array that `shards` tile."""
    return tuple([max(stop for _, stop in cuts) for cuts in zip(*map(_box, shards))])


def infer_sharding_spec(shards: Sequence[ShardMetadata]) -> ShardingSpec:
    """A `ChunkShardingSpec` if one gives these boxes, else an `EnumerableShardingSpec`.

    Parameters
    ----------
    shards : sequence of ShardMetadata
        Boxes that tile an array.

    Examples
    --------
    >>> type(da.infer_sharding_spec(da.zeros((8, 2)).shards)).__name__
    'ChunkShardingSpec'
    """
    shards = list(shards)
    if not shards:
        raise LayoutError("infer_sharding_spec needs at least one shard")
    shape = hull(shards)
    check_tiling(shape, max(s.rank for s in shards) + 1, [(_box(s), s.rank) for s in shards])
    return _infer(shards, shape, range(len(shape)))


def _infer(shards: list[ShardMetadata], shape: Shape, axes: Iterable[int]) -> ShardingSpec:
    for axis in axes:
        others = [other for other in range(len(shape)) if other != axis]
        chunks = all(shard.sizes[other] == shape[other] for shard in shards for other in others)
        if shards and chunks and sum(shard.sizes[axis] for shard in shards) == shape[axis]:
            ordered = sorted(shards, key=lambda s: (s.offsets[axis], s.sizes[axis] > 0))
            busy = [shard for shard in ordered if shard.sizes[axis]]
            # An idle rank is listed only where an even split is what leaves it idle.
            for listed in (ordered, busy):
                sizes = [shard.sizes[axis] for shard in listed]
                if sizes == [b - a for a, b in split_evenly((0, shape[axis]), len(sizes))]:
                    return ChunkShardingSpec(axis, [shard.rank for shard in listed])
            return ChunkShardingSpec(axis, [shard.rank for shard in busy], sizes)
    return EnumerableShardingSpec(shards)


def shards_of(layout: Layout) -> list[ShardMetadata]:
    """Every rank's boxes, by rank and then in the order of its blocks."""
    return [_shard(box, rank) for rank, boxes in enumerate(held_boxes(layout)) for box in boxes]


@cached
def spec_of(layout: Layout) -> ShardingSpec:
    """A spec that gives `layout` again."""
    first = layout.sharded_axes if isinstance(layout, GridLayout) else ()
    spec = _infer(shards_of(layout), layout.shape, (*first, *range(len(layout.shape))))
    vars(spec)["_exact"] = layout
    return spec


def resolve_layout(placements: Any, shape: Shape, mesh: DeviceMesh) -> Layout:
    """The layout that a user's ``placements=`` gives an array of `shape`.

    If the mesh is a lattice, the layout may be for the 1-D mesh of its ranks. `mesh_for` tells.
    """
    mesh = mesh_for(placements, shape, mesh)
    if placements is None:
        return default_layout(mesh._shape, shape)
    if isinstance(placements, Layout):
        return placements
    if isinstance(placements, PlacementSpec):
        return owned_layout(mesh._shape, shape, check_rank(placements.owner(mesh), mesh, "rank"))
    if isinstance(placements, ShardingSpec):
        return _spec_layout(placements, shape, mesh)
    return placed_layout(mesh._shape, shape, as_placements(placements))


def mesh_for(placements: Any, shape: Shape, mesh: DeviceMesh) -> DeviceMesh:
    """`mesh`, or the 1-D mesh of its ranks if it is a lattice that the array does not need."""
    if type(mesh._shape) is not Lattice:
        return mesh
    exact = placements._exact if isinstance(placements, ShardingSpec) else placements
    if placements is None:
        needed = is_thin(shape, mesh.size)
    elif isinstance(exact, Layout):
        needed = exact.mesh_shape == mesh._shape
    else:
        needed = isinstance(placements, (list, tuple)) and len(placements) == mesh.ndim
    return mesh if needed else mesh._arranged((mesh.size,))


def as_placements(placements: Any) -> tuple[Placement, ...]:
    """One placement, or a sequence of them, as a tuple."""
    listed = tuple(placements) if isinstance(placements, (list, tuple)) else (placements,)
    if not all([isinstance(placement, Placement) for placement in listed]):
        raise _NoPlacement(
            "placements must be a spec, or one of Shard(axis), Replicate(), Partial(op) and "
            f"Owner(coordinate) for each mesh dimension, not {placements!r}"
        )
    return listed


class _NoPlacement(LayoutError, TypeError):
    pass


def _spec_layout(spec: ShardingSpec, shape: Shape, mesh: DeviceMesh) -> Layout:
    exact = spec._exact
    if exact is not None and (exact.shape, exact.mesh_shape) == (shape, mesh._shape):
        return exact
    shards = list(spec.build_metadata(shape, mesh))
    if not all(isinstance(shard, ShardMetadata) for shard in shards):
        raise LayoutError(f"{type(spec).__name__}.build_metadata must return ShardMetadata objects")
    check_tiling(shape, mesh.size, [(_box(shard), shard.rank) for shard in shards])
    held: list[list[Box]] = [[] for _ in range(mesh.size)]
    for shard in shards:
        held[shard.rank].append(_box(shard))
    if max(map(len, held)) > 1:
        held = [[box for box in boxes if volume(box)] for boxes in held]
    elif type(spec) is ChunkShardingSpec:
        axis = spec.axis % len(shape)
        cuts = tuple([boxes[0][axis] if boxes else (0, 0) for boxes in held])
        split = Split(tuple(range(mesh.ndim)), cuts)
        return replicated_layout(mesh._shape, shape).with_axis(axis, shape[axis], split)
    return simplest_layout(mesh._shape, shape, held)
