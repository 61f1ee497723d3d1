"""Recurrences: work along an axis in which each block starts from the state that the last left."""

from collections.abc import Callable

from distarray.backends.host import Block
from distarray.graph.sharded import A, assemble, grid_of
from distarray.layout.boxes import volume
from distarray.layout.grid import interval_order, sized_split
from distarray.primitives.movement.redistribution import arranged, gridded


def recur(
    kernel: Callable[[Block, Block], tuple[Block, Block]], x: A, state: A, axis: int
) -> tuple[A, A]:
    """Run ``result, state = kernel(block, state)`` on the blocks along `axis`, one after another.

    `state` has the dtype of the results, and the shape of `x` but for `axis`. Only it moves.
    """
    x = gridded(x)
    kind, mesh, layout, depth = type(x), x._mesh, grid_of(x), state.shape[axis]
    (dims, cuts), box, results = layout.splits[axis], layout.box(mesh._rank), []
    for link in interval_order(layout.splits[axis]):
        sizes = [depth * (k == link) for k in range(len(cuts))]
        state = arranged(state, layout.with_axis(axis, depth, sized_split(sizes, dims)))
        if box is not None and volume(box) and box[axis] == cuts[link]:
            result, after = kernel(x._block, state._block)
            results.append(mesh._backend.xp.ascontiguousarray(result))
            state = assemble(kind, mesh, state._layout, [after], state.dtype)
    final = arranged(state, layout.with_axis(axis, depth))
    return assemble(kind, mesh, layout, results, state.dtype), final
