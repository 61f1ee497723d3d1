"""Box layouts: any boxes, any number a rank. For specs that form no grid."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from math import prod
from typing import Any
from weakref import WeakValueDictionary

from distarray.errors import LayoutError
from distarray.layout.box_index import BoxIndex
from distarray.layout.boxes import Box, Shape, describe, extents, volume, whole
from distarray.layout.caches import charge
from distarray.layout.grid import GridLayout, Split, coordinates, cut_index, grid_layout

_BOX_BYTES = 640
"""What a box takes, with its places among the holders and in the search tree."""


class BoxLayout:
    """Which boxes each rank holds. Immutable and interned: build with `box_layout`.

    Identical boxes are replicas. As with grids, *wanted* boxes need not tile the array.
    """

    partial = None
    placements = None
    replicated = False
    owners = ()

    def __init__(self, mesh_shape: Shape, shape: Shape, held: tuple[tuple[Box, ...], ...]) -> None:
        self.mesh_shape = mesh_shape
        self.shape = shape
        self.held = held
        self.size = prod(shape)

    def boxes(self, rank: int) -> tuple[Box, ...]:
        """The boxes of `rank`, in the order of its blocks."""
        return self.held[rank]

    @cached_property
    def holders(self) -> dict[Box, list[tuple[int, int]]]:
        """For each distinct box: (rank, position among its blocks) of every copy."""
        found: dict[Box, list[tuple[int, int]]] = {}
        for rank, boxes in enumerate(self.held):
            for position, box in enumerate(boxes):
                found.setdefault(box, []).append((rank, position))
        return found

    @cached_property
    def index(self) -> BoxIndex:
        """A search tree over the distinct boxes."""
        return BoxIndex(list(self.holders))

    def volumes(self) -> list[int]:
        """How many elements each rank holds."""
        return [sum(map(volume, boxes)) for boxes in self.held]

    @cached_property
    def largest(self) -> int:
        """The most elements that any rank holds."""
        return max(self.volumes())

    @property
    def reduced(self) -> "BoxLayout":
        """This layout: a box layout owes no reduction."""
        return self

    def __repr__(self) -> str:
        return f"BoxLayout({self.shape}, {len(self.holders)} boxes on {self.mesh_shape})"


Layout = GridLayout | BoxLayout

_interned: WeakValueDictionary[tuple[Any, ...], BoxLayout] = WeakValueDictionary()


def box_layout(mesh_shape: Shape, shape: Shape, held: Iterable[Iterable[Box]]) -> BoxLayout:
    """The one `BoxLayout` object with these boxes for each rank."""
    key = (mesh_shape, shape, tuple(map(tuple, held)))
    layout = _interned.get(key)
    if layout is None:
        charge(_BOX_BYTES * sum(map(len, key[2])) + 8 * len(key[2]))
        layout = _interned[key] = BoxLayout(*key)
    return layout


def held_boxes(layout: Layout) -> list[tuple[Box, ...]]:
    """The boxes of every rank."""
    return [layout.boxes(rank) for rank in range(prod(layout.mesh_shape))]


def as_boxes(layout: Layout) -> BoxLayout:
    """The same boxes, listed one by one."""
    if isinstance(layout, BoxLayout):
        return layout
    return box_layout(layout.mesh_shape, layout.shape, held_boxes(layout))


def simplest_layout(mesh_shape: Shape, shape: Shape, held: Sequence[Sequence[Box]]) -> Layout:
    """A grid layout if the boxes, which tile `shape`, form one; else a box layout."""
    if all(len(boxes) <= 1 for boxes in held) and any(held):
        given = [boxes[0] if boxes else None for boxes in held]
        grid = _guess_grid(mesh_shape, shape, given)
        if grid and all(map(_interchangeable, given, grid.all_boxes())):
            return grid
    return box_layout(mesh_shape, shape, held)


def _interchangeable(given: Box | None, gridded: Box | None) -> bool:
    if given is None or gridded is None:
        return given is None and not volume(gridded)
    return given == gridded or (not volume(given) and extents(given) == extents(gridded))


def _guess_grid(mesh_shape: Shape, shape: Shape, given: list[Box | None]) -> GridLayout | None:
    held = {at: box for at, box in zip(coordinates(mesh_shape), given) if box is not None}
    dims: list[tuple[int, ...]] = [()] * len(shape)
    owners = []
    for dim, count in enumerate(mesh_shape):
        present = {at[dim] for at in held}
        if len(present) == 1 < count:
            owners.append((dim, present.pop()))
            continue
        # The axes along which boxes change between ranks that differ in this dimension alone.
        first: dict[tuple[int, ...], Box] = {}
        varying = set()
        for at, box in held.items():
            other = first.setdefault(at[:dim] + at[dim + 1 :], box)
            varying |= {axis for axis in range(len(shape)) if box[axis] != other[axis]}
        if len(varying) > 1:
            return None
        if varying or (count == 1 and shape):  # One rank alone shards, as it would by default.
            dims[min(varying, default=0)] += (dim,)
    splits = []
    for axis, axis_dims in enumerate(dims):
        cuts = [(0, 0)] * prod([mesh_shape[dim] for dim in axis_dims])
        for at, box in held.items():
            cuts[cut_index(at, axis_dims, mesh_shape)] = box[axis]
        if sum(stop - start for start, stop in cuts) != shape[axis]:
            return None
        splits.append(Split(axis_dims, tuple(cuts)))
    return grid_layout(mesh_shape, shape, splits, owners)


def check_tiling(shape: Shape, rank_count: int, shards: Sequence[tuple[Box, int]]) -> None:
    """Raise `LayoutError` unless the (box, rank) pairs cover `shape` exactly, replicas aside."""

    def name(box: Box, rank: int) -> str:
        return f"box {describe(box)} on rank {rank}"

    seen = set()
    for box, rank in shards:
        if not 0 <= rank < rank_count:
            raise LayoutError(f"{name(box, rank)} names a missing rank: the mesh has {rank_count}")
        if len(box) != len(shape) or any(not 0 <= a <= b <= n for (a, b), n in zip(box, shape)):
            raise LayoutError(f"{name(box, rank)} falls outside the array's shape {shape}")
        if volume(box) and (box, rank) in seen:
            raise LayoutError(f"{name(box, rank)} is listed twice")
        seen.add((box, rank))
    rank_of = dict(shards)
    index = BoxIndex(list(rank_of))
    for box, rank in rank_of.items():
        for other, common in index.meeting(box):
            if other != box:
                raise LayoutError(
                    f"{name(box, rank)} and {name(other, rank_of[other])} overlap in "
                    f"{describe(common)}; only identical boxes may, as replicas"
                )
    if sum(map(volume, rank_of)) != prod(shape):
        gap = describe(_find_gap(index, whole(shape)))
        raise LayoutError(f"the boxes leave a gap: none covers {gap} of shape {shape}")


def _find_gap(index: BoxIndex, region: Box) -> Box:
    """Narrow `region`, which is not fully covered, to a part that no box touches."""

    def covered(box: Box) -> int:
        return sum(volume(common) for _, common in index.meeting(box))

    while covered(region):
        # Cut along box edges where there are any, so that the gap is named whole.
        commons = [common for _, common in index.meeting(region)]
        edges = [
            sorted({edge for box in commons for edge in box[axis]} - set(region[axis]))
            for axis in range(len(region))
        ]
        axis = max(range(len(region)), key=lambda a: len(edges[a]))
        (start, stop), edge = region[axis], edges[axis][len(edges[axis]) // 2]
        halves = [
            (*region[:axis], cut, *region[axis + 1 :]) for cut in ((start, edge), (edge, stop))
        ]
        region = next(half for half in halves if covered(half) < volume(half))
    return region
