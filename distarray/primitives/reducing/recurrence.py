"""Recurrences: work along an axis in which each block starts from the state that the last left."""

from collections.abc import Callable
from itertools import pairwise

from distarray.backends.host import Block
from distarray.graph.sharded import A, allocate, assemble, grid_of
from distarray.layout.boxes import volume
from distarray.layout.grid import GridLayout, interval_order, sized_split
from distarray.primitives.movement.redistribution import arranged, assign, gridded, redistribute
from distarray.primitives.viewing.views import along

_BATCHES_PER_LINK = 8
"""With so many, a rank waits for the pipeline to fill and drain for an eighth of its work."""
_LEAST_BATCH = 1 << 15
"""The elements of a block that pay for a message of their own."""


def recur(
    kernel: Callable[[Block, Block], tuple[Block, Block]], x: A, state: A, axis: int
) -> tuple[A, A]:
    """Run ``result, state = kernel(block, state)`` on the blocks along `axis`, one after another.

    `state` has the dtype of the results, and the shape of `x` but for `axis`. Only it moves.
    The lines go in batches, so that the ranks work at once: while the first runs its second
    batch, the next runs its first.
    """
    x = gridded(x)
    kind, mesh, layout, depth = type(x), x._mesh, grid_of(x), state.shape[axis]
    (dims, cuts), box = layout.splits[axis], layout.box(mesh._rank)
    links = interval_order(layout.splits[axis])
    across, batches = _batches(layout, axis, len(links))
    result = allocate(kind, mesh, layout, state.dtype)
    final = redistribute(state, layout.with_axis(axis, depth))
    states = [along(final, across, batch) for batch in batches]
    for step in range(len(batches) + len(links) - 1):
        busy = {k: links[step - k] for k in range(len(batches)) if 0 <= step - k < len(links)}
        for k, link in busy.items():
            at_link = sized_split([depth * (cut == link) for cut in range(len(cuts))], dims)
            states[k] = arranged(states[k], grid_of(states[k]).with_axis(axis, depth, at_link))
        for k, link in busy.items():
            if box is not None and volume(box) and box[axis] == cuts[link]:
                key = (*[slice(None)] * across, batches[k])
                result._held[key], after = kernel(x._block[key], states[k]._block)
                states[k] = assemble(kind, mesh, states[k]._layout, [after], state.dtype)
    for batch, last in zip(batches, states):
        assign(along(final, across, batch), last)
    return result, final


def _batches(layout: GridLayout, axis: int, links: int) -> tuple[int, list[slice]]:
    """Another axis that is not sharded, and its batches. If there is none, all lines go at once."""
    free = [k for k in range(len(layout.shape)) if k != axis and k not in layout.sharded_axes]
    if not free:
        return axis, [slice(None)]
    across = max(free, key=layout.shape.__getitem__)
    lines = layout.shape[across]
    count = max(min(lines, _BATCHES_PER_LINK * (links - 1), layout.largest // _LEAST_BATCH), 1)
    return across, [slice(*ends) for ends in pairwise(lines * k // count for k in range(count + 1))]
