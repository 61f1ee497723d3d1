"""Cut work into cells, on grids and boxes alike, and add up what the cells give."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from distarray.layout.box_layout import Layout, box_layout, held_boxes, simplest_layout
from distarray.layout.boxes import Box, Shape, intersect, split_evenly, volume
from distarray.layout.caches import cached
from distarray.layout.grid import (
    Dims,
    GridLayout,
    PartialDims,
    Split,
    coordinates,
    default_layout,
    even_split,
    group_ranks,
)
from distarray.layout.plans.views import rearranged_layout


@dataclass(frozen=True, eq=False)
class Cells:
    """How an operation runs: its kernel is called once for each box of `space`.

    An operand has a wanted box for each cell, or one for all; a lone cell may want several.
    """

    space: Layout
    wanted: tuple[Layout, ...]
    made: Layout
    """The box of the result that each cell gives. Where those of different cells meet, they add."""


def varying_dims(mesh_shape: Shape, held: Sequence[object]) -> Dims:
    """The mesh dimensions along which `held`, which has an entry for each rank, varies."""
    at = dict(zip(coordinates(mesh_shape), held))
    dims = range(len(mesh_shape))
    return tuple([d for d in dims if any(at[c] != at[(*c[:d], 0, *c[d + 1 :])] for c in at)])


def dividing_dims(layout: Layout) -> Dims:
    """The mesh dimensions along which ranks may hold different boxes."""
    if isinstance(layout, GridLayout):
        return layout.dividing_dims
    return varying_dims(layout.mesh_shape, layout.held)


def axes_layout(layout: Layout, axes: slice) -> Layout:
    """What each box of `layout` covers of some of its axes."""
    return rearranged_layout(layout, range(len(layout.shape))[axes], layout.shape[axes])


def leading_grid(layout: Layout, ndim: int) -> GridLayout:
    """A grid of the first `ndim` axes, which cuts them as `layout` does if a grid can."""
    leading = axes_layout(layout, slice(ndim))
    if not isinstance(leading, GridLayout):
        distinct = [list(dict.fromkeys(boxes)) for boxes in leading.held]
        leading = simplest_layout(layout.mesh_shape, leading.shape, distinct)
    if isinstance(leading, GridLayout):
        return leading
    return default_layout(layout.mesh_shape, leading.shape)


def crossed_layout(left: GridLayout, right: Layout) -> Layout:
    """The axes of `left`, then those of `right`. No mesh dimension may divide both."""
    shape = (*left.shape, *right.shape)
    if isinstance(right, GridLayout):
        splits, owners = left.splits + right.splits, left.owners + right.owners
        return left.replace(shape=shape, splits=splits, owners=owners)
    held = [[a + b for a in own for b in boxes] for own, boxes in zip(held_boxes(left), right.held)]
    return box_layout(left.mesh_shape, shape, held)


def _hull(boxes: Iterable[Box | None]) -> Box:
    filled = [box for box in boxes if box is not None and volume(box)]
    return tuple([(min(cuts)[0], max([stop for _, stop in cuts])) for cuts in zip(*filled)])


def gathered_grid(layout: GridLayout, dims: Dims) -> GridLayout:
    """`layout` once the ranks that differ along `dims` alone have pooled their boxes."""

    def pooled(split: Split, length: int) -> Split:
        sizes = tuple([layout.mesh_shape[dim] for dim in split.dims])
        kept = [k for k, dim in enumerate(split.dims) if dim not in dims]
        pools: dict[tuple[int, ...], list[Box]] = {}
        for at, cut in zip(coordinates(sizes), split.cuts):
            pools.setdefault(tuple([at[k] for k in kept]), []).append((cut,))
        cuts = tuple([(_hull(pool) or ((0, 0),))[0] for pool in pools.values()])
        over = tuple([split.dims[k] for k in kept])
        adjacent = sum([stop - start for start, stop in cuts]) == length
        return Split(over, cuts) if adjacent else even_split(length, over, layout.mesh_shape)

    owners = [owner for owner in layout.owners if owner[0] not in dims]
    return layout.replace(splits=map(pooled, layout.splits, layout.shape), owners=owners)


@cached
def shared_layout(layout: Layout, dim: int) -> Layout:
    """`layout`, with each box shared out among its replicas along `dim`, if it has any there."""
    mesh_shape, held = layout.mesh_shape, held_boxes(layout)
    parts = mesh_shape[dim]
    if parts == 1 or dim in varying_dims(mesh_shape, held) or not (layout.shape and layout.size):
        return layout

    def share(box: Box, part: int) -> Box:
        lengths = [stop - start for start, stop in box]
        axis = next((a for a, n in enumerate(lengths) if n >= parts), lengths.index(max(lengths)))
        return (*box[:axis], split_evenly(box[axis], parts)[part], *box[axis + 1 :])

    shares = [[share(b, at[dim]) for b in own] for at, own in zip(coordinates(mesh_shape), held)]
    return simplest_layout(mesh_shape, layout.shape, [list(filter(volume, s)) for s in shares])


def pooled_layout(layout: Layout, dim: int) -> Layout:
    """`layout` once the ranks along `dim` have pooled their boxes. It undoes `shared_layout`."""
    if isinstance(layout, GridLayout):
        return gathered_grid(layout, (dim,))
    held = []
    for rank in range(len(layout.held)):
        pool = {box for k in group_ranks(layout.mesh_shape, (dim,), rank) for box in layout.held[k]}
        joined: list[Box] = []
        for box in sorted(filter(volume, pool)):
            if joined and volume(both := _hull([joined[-1], box])) == volume(joined[-1]) + volume(
                box
            ):
                joined[-1] = both
            else:
                joined.append(box)
        held.append(joined)
    return simplest_layout(layout.mesh_shape, layout.shape, held)


class Sum(NamedTuple):
    """How the terms that cells give become an array."""

    layout: Layout
    """Of the array. If `stacked`, a new first axis keeps terms apart that are yet to be added."""
    owed: Dims
    """The mesh dimensions that it must still be summed over. A grid has them as `Partial`."""
    terms: tuple[tuple[int, ...], ...] | None
    """For each of this rank's boxes, its terms; None if it is simply the one at its position."""
    stacked: bool = False


@cached
def plan_sum(space: Layout, made: Layout, rank: int) -> Sum:
    """Plan to add the boxes `made` by the cells of `space`. Replicas of a cell count once."""
    mesh_shape, ranks = made.mesh_shape, range(len(coordinates(made.mesh_shape)))
    terms = list(map(_terms, held_boxes(space), held_boxes(made)))
    held = [tuple(dict.fromkeys([box for _, box in own])) for own in terms]
    varying = varying_dims(mesh_shape, held)
    owed = tuple([d for d in varying_dims(mesh_shape, terms) if d not in varying])

    def cells_by_box(members: Iterable[int]) -> dict[Box, set[Box]]:
        found: dict[Box, set[Box]] = {}
        for cell, box in [term for member in members for term in terms[member]]:
            if volume(box):
                found.setdefault(box, set()).update([cell] if volume(cell) else [])
        return found

    every = cells_by_box(ranks)
    groups = map(cells_by_box, {group_ranks(mesh_shape, owed, r) for r in ranks})
    complete = all([cells == every[box] for group in groups for box, cells in group.items()])
    if not complete or sum(map(volume, every)) != made.size:
        return _plan_stack(made, terms, rank)

    layout = made
    if not is_tiling_grid(made) or held != held_boxes(made):
        layout = simplest_layout(mesh_shape, made.shape, [list(filter(volume, h)) for h in held])
    if owed and isinstance(layout, GridLayout):
        layout = layout.replace(partial=PartialDims("sum", owed))
    group = group_ranks(mesh_shape, owed, rank)
    seen = {term for member in group[: group.index(rank)] for term in terms[member]}
    counted = [k for k, term in enumerate(terms[rank]) if term not in {*seen, *terms[rank][:k]}]
    own = tuple([tuple([k for k in counted if terms[rank][k][1] == b]) for b in layout.boxes(rank)])
    simple = own == tuple([(k,) for k in range(len(terms[rank]))])
    return Sum(layout, owed, None if simple else own)


def _terms(cells: Sequence[Box], boxes: Sequence[Box]) -> list[tuple[Box, Box]]:
    number = max(len(cells), len(boxes)) if cells and boxes else 0
    return [(cells[k % len(cells)], boxes[k % len(boxes)]) for k in range(number)]


def is_tiling_grid(layout: Layout) -> bool:
    """Whether `layout` is a grid that an array could have."""
    return isinstance(layout, GridLayout) and layout.shape == tuple(
        [cuts.total for _, cuts in layout.splits]
    )


def _plan_stack(made: Layout, terms: list[list[tuple[Box, Box]]], rank: int) -> Sum:
    """Put each distinct term at the lowest level of a stack where it meets no other."""
    levels: dict[tuple[Box, Box], int] = {}
    for cell, box in dict.fromkeys([term for own in terms for term in own]):
        if volume(cell) and volume(box):
            taken = {level for (_, other), level in levels.items() if intersect(box, other)}
            levels[cell, box] = next(level for level in count() if level not in taken)
    distinct = [[term for term in dict.fromkeys(own) if term in levels] for own in terms]
    held = [[((levels[t], levels[t] + 1), *t[1]) for t in own] for own in distinct]
    shape = (max(levels.values(), default=0) + 1, *made.shape)
    own = tuple([(terms[rank].index(term),) for term in distinct[rank]])
    return Sum(box_layout(made.mesh_shape, shape, held), (), own, stacked=True)
