"""Work that is cut into given cells. Unlike `labels.apply`, it chooses nothing and takes boxes."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from distarray.backends.host import Block, DType
from distarray.graph.sharded import A, assemble
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, extents
from distarray.layout.plans.cells import Sum
from distarray.layout.plans.views import stacked_layout
from distarray.primitives.movement.exchange import deliver


def arguments(cells: Sequence[Box], fetched: Sequence[Sequence[Block]]) -> list[tuple[Any, ...]]:
    """Each of this rank's `cells`, with its share of the blocks fetched of each operand."""
    if len(cells) == 1:
        return [(cells[0], *chain.from_iterable(fetched))]
    return [(cell, *[own[k % len(own)] for own in fetched]) for k, cell in enumerate(cells)]


def add_up(like: A, plan: Sum, terms: list[Block], dtype: DType, otherwise: Layout) -> A:
    """The array made of the new `terms`. It stays partial if the plan has a sum left to do.

    Terms that no `Partial` describes are sent to the layout `otherwise`, and added there.
    """
    mesh, (layout, _, chosen, stacked) = like._mesh, plan
    if chosen is None:
        return assemble(type(like), mesh, layout, terms, dtype)
    xp = mesh._backend.xp
    blocks = [
        sum([terms[k] for k in own[1:]], terms[own[0]]) if own else xp.zeros(extents(box), dtype)
        for own, box in zip(chosen, layout.boxes(mesh._rank))
    ]
    if not stacked:
        return assemble(type(like), mesh, layout, blocks, dtype)
    wanted = stacked_layout(otherwise, layout.shape[0])
    stacks = [xp.zeros(extents(box), dtype) for box in wanted.boxes(mesh._rank)]
    deliver(assemble(type(like), mesh, layout, [b[None] for b in blocks], dtype), wanted, stacks)
    blocks = [mesh._backend.adopt(stack.sum(axis=0, dtype=dtype)) for stack in stacks]
    return assemble(type(like), mesh, otherwise, blocks, dtype)
