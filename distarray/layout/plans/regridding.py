"""Describe one layout on the line of some ranks and on their lattice, and choose between them."""

from math import prod
from typing import Any

from distarray.layout.box_layout import Layout, box_layout
from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.grid import (
    Dims,
    GridLayout,
    PartialDims,
    Split,
    block_layout,
    coordinate_of,
    cut_index,
    grid_layout,
)
from distarray.layout.lattice import lattice_of
from distarray.layout.plans.alignment import Labels, elements_sent, plan_alignment
from distarray.layout.plans.transfers import elements_moved

_WORTH_A_MESSAGE = 1 << 13
"""A product that fetches fewer elements a rank gains nothing from two more exchanges."""


def fits_line(layout: Layout) -> bool:
    """Whether all mesh dimensions do the same, in their order, so that one could do it."""
    if not isinstance(layout, GridLayout):
        return True
    every = tuple(range(len(layout.mesh_shape)))
    roles = [split.dims for split in layout.splits] + [tuple([dim for dim, _ in layout.owners])]
    roles += [layout.partial.dims] if layout.partial else []
    return all([dims in ((), every) for dims in roles])


@cached
def on_mesh(layout: Layout, mesh_shape: Shape) -> Layout:
    """`layout`, which `fits_line`, with the same ranks arranged in `mesh_shape`."""
    if not isinstance(layout, GridLayout):
        return box_layout(mesh_shape, layout.shape, layout.held)
    every: Dims = tuple(range(len(mesh_shape)))
    splits = [Split(every if dims else (), cuts) for dims, cuts in layout.splits]
    owners: list[tuple[int, int]] = []
    if layout.owners:
        rank = cut_index(dict(layout.owners), layout.dividing_dims, layout.mesh_shape)
        owners += enumerate(coordinate_of(mesh_shape, rank))
    partial = layout.partial and PartialDims(layout.partial.op, every)
    return grid_layout(mesh_shape, layout.shape, splits, owners, partial)


@cached
def plan_regrid(
    layouts: tuple[GridLayout, ...], labels: tuple[Labels, ...], free: Labels
) -> tuple[GridLayout, ...] | None:
    """Blocks on the lattice for a product's operands, if going there halves what is sent.

    Of two matrices in slabs, each rank needs all of one. In blocks, it needs a row and a column of
    blocks, which is less by about half the square root of the number of ranks.
    """
    ranks = prod(layouts[0].mesh_shape)
    lattice = lattice_of(ranks)
    if lattice is None or layouts[0].mesh_shape not in ((ranks,), lattice):
        return None
    lengths = {k: n for each, own in zip(layouts, labels) for k, n in zip(own, each.shape)}
    size = prod([lengths.get(label, 1) for label in free if label is not None])
    sent = elements_sent(plan_alignment(layouts, labels, free)[0], layouts, labels, free, size)
    if sent < max(_WORTH_A_MESSAGE * ranks, 2 * sum([layout.size for layout in layouts])):
        return None
    held: list[Any] = [x if x.mesh_shape == lattice else on_mesh(x, lattice) for x in layouts]
    blocks = tuple([block_layout(lattice, x.shape) if x.sharded_axes else x for x in held])
    alignment, _ = plan_alignment(blocks, labels, free)
    instead = sum(map(elements_moved, held, blocks)) + elements_sent(
        alignment, blocks, labels, free, size
    )
    return blocks if 2 * instead < sent else None
