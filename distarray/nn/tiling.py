"""Which boxes of an array each rank holds, in a form that plans can be cached by."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

import distarray as da
from distarray import DeviceMesh, DistArray, ShardingSpec

Shape = tuple[int, ...]
Interval = tuple[int, int]
Box = tuple[Interval, ...]
Holdings = tuple[tuple[Box, ...], ...]
"""For each rank, its boxes that have elements, in the order of its blocks."""

CACHE_SIZE = 1024


def whole(shape: Shape) -> Box:
    """The box that covers `shape`."""
    return tuple([(0, n) for n in shape])


def even_cuts(length: int, count: int) -> list[Interval]:
    """`length` cut into `count` intervals as ``np.array_split`` cuts it."""
    size, extra = divmod(length, count)
    return list(pairwise(k * size + min(k, extra) for k in range(count + 1)))


def spec_of(boxes: Iterable[Iterable[Box]]) -> ShardingSpec:
    """The spec that gives rank r ``boxes[r]``."""
    return da.EnumerableShardingSpec(
        [
            da.ShardMetadata([start for start, _ in box], [b - a for a, b in box], rank)
            for rank, own in enumerate(boxes)
            for box in own
        ]
    )


@lru_cache(CACHE_SIZE)
def dims_within(inner: DeviceMesh, outer: DeviceMesh) -> tuple[int, ...] | None:
    """Which dimensions of `outer` make up `inner`, if it is `outer` or one of its sub-meshes."""
    lines = [outer[dim] for dim in range(outer.ndim)]
    wanted = [inner[dim] for dim in range(inner.ndim)]
    return tuple(map(lines.index, wanted)) if all(line in lines for line in wanted) else None


@dataclass(frozen=True, eq=False)
class Tiling:
    """The layout of an array. Compared by identity, which is what makes look-ups cheap."""

    mesh: DeviceMesh
    shape: Shape
    spec: ShardingSpec
    boxes: Holdings
    partial: bool

    @cached_property
    def replicated(self) -> bool:
        """Whether every rank holds all elements."""
        return set(self.boxes) == {(whole(self.shape),)}

    def boxes_on(self, mesh: DeviceMesh) -> Holdings | None:
        """What each rank of `mesh` holds; None if the array is sharded over some other mesh."""
        if self.replicated:
            return self.boxes[:1] * mesh.size
        dims = dims_within(self.mesh, mesh)
        if dims is None:
            return None
        coordinates = np.indices(mesh.shape).reshape(mesh.ndim, -1)
        ranks = np.ravel_multi_index(tuple(coordinates[list(dims)]), self.mesh.shape)
        return tuple([self.boxes[rank] for rank in ranks])

    def wrap(self, blocks: Sequence[Any], dtype: Any) -> DistArray:
        """The array with this layout whose blocks on this rank are `blocks`. Sends nothing."""
        return DistArray.from_local_shards(blocks, self.spec, self.shape, self.mesh, dtype=dtype)


# Each tiling keeps its spec and mesh alive, so their ids cannot be reused while they are keys.
_known: dict[tuple[int, int], Tiling] = {}


def tiling_of(x: DistArray) -> Tiling:
    """The layout of `x`."""
    spec, mesh = x.spec, x.mesh
    tiling = _known.get((id(spec), id(mesh)))
    if tiling is None:
        boxes: list[list[Box]] = [[] for _ in range(mesh.size)]
        for shard in x.shards:
            if all(shard.sizes):
                boxes[shard.rank].append(tuple([(cut.start, cut.stop) for cut in shard.slices]))
        partial = any(isinstance(placement, da.Partial) for placement in x.placements or ())
        if len(_known) >= CACHE_SIZE:
            _known.clear()
        tiling = Tiling(mesh, x.shape, spec, tuple(map(tuple, boxes)), partial)
        _known[id(spec), id(mesh)] = tiling
    return tiling


@lru_cache(CACHE_SIZE)
def tiling_from(mesh: DeviceMesh, shape: Shape, boxes: Holdings) -> Tiling:
    """The layout in which rank r holds ``boxes[r]``; `LayoutError` unless they tile `shape`."""
    replicated = set(boxes) == {(whole(shape),)}
    placements = [da.Replicate()] * mesh.ndim if replicated else spec_of(boxes)
    return tiling_of(da.empty(shape, bool, mesh=mesh, placements=placements))


def filled_blocks(x: DistArray) -> list[Any]:
    """This rank's blocks that have elements."""
    blocks = x.local_shards()
    return blocks if len(blocks) == 1 and blocks[0].size else [b for b in blocks if b.size]


def settled_tiling(x: DistArray) -> Tiling:
    """The layout of `x` once any pending reduction is done."""
    tiling = tiling_of(x)
    return tiling_from(x.mesh, x.shape, tiling.boxes) if tiling.partial else tiling


def settled(x: DistArray) -> DistArray:
    """`x` with any pending reduction done. Collective if there is one."""
    return x.redistribute(settled_tiling(x).spec) if tiling_of(x).partial else x


def spanning(x: Any, mesh: DeviceMesh) -> DistArray:
    """`x` on a mesh that has the dimensions of `mesh`: its own, their parent or `mesh` itself.

    A plain array is taken to be the same on all ranks of `mesh`. Only a `Partial` one sends.
    """
    if isinstance(x, DistArray):
        if x.mesh is mesh or dims_within(mesh, x.mesh) is not None:
            return x
        x = settled(x)
        tiling, parent = tiling_of(x), x.mesh.parent
        if parent is not None and dims_within(mesh, parent) is not None:
            boxes = tiling.boxes_on(parent)
            return tiling_from(parent, x.shape, boxes).wrap(filled_blocks(x), x.dtype)
        if not tiling.replicated:
            raise da.MeshError(
                f"an input that is sharded over {x.mesh!r} cannot meet parameters on {mesh!r}; "
                "distribute it over their mesh, or over the one which that was taken from"
            )
        x = x.to_local()
    return DistArray.from_local(x, mesh, [da.Replicate()] * mesh.ndim, shape=np.shape(x))


def placed_along(x: Any, mesh: DeviceMesh, placement: Any) -> DistArray:
    """`x` with `placement` on the dimensions of `mesh`, and as it was on any others."""
    array = spanning(x, mesh)
    dims, current = dims_within(mesh, array.mesh) or (), array.placements
    others = current or _outer_placements(tiling_of(array))
    wanted = tuple([placement if dim in dims else other for dim, other in enumerate(others)])
    return array if wanted == current else array.redistribute(wanted)


def _outer_placements(tiling: Tiling) -> list[Any]:
    """For boxes that form no grid: which axis, if any, each mesh dimension mainly cuts."""
    mesh = tiling.mesh
    placements: list[Any] = []
    for dim in range(mesh.ndim):
        neighbour = int(np.prod(mesh.shape[dim + 1 :])) if mesh.shape[dim] > 1 else 0
        pairs = zip(*tiling.boxes[0][:1], *tiling.boxes[neighbour][:1])
        axes = [axis for axis, cuts in enumerate(pairs) if len(set(cuts)) > 1]
        placements.append(da.Shard(axes[0]) if axes else da.Replicate())
    return placements
