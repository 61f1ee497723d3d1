"""Look values up in a sorted table: each goes to the one rank whose range could hold it."""

from collections.abc import Callable

import numpy as np

from distarray.backends.host import Block, DType
from distarray.graph.sharded import A, Sharded, grid_of
from distarray.layout.grid import PartialDims
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.ordering.lines import cuts_of, even_line, items
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.primitives.selecting import routes

Answer = Callable[[Block, Block, int], Block]
"""Answers 1-D queries from a block of the table, given how many elements to count before it.

The answer for the whole table must be the sum of the blocks' answers, counting none.
"""


def look_up(table: Sharded, queries: A, answer: Answer, side: str, dtype: DType) -> A:
    """The answer to each of `queries`, laid out as they are, from a `table` that is spread.

    A query that equals the first element of a block goes to that block if `side` is "right", else
    to the one before. Queries that all ranks have stay where they are, and the answers are summed.
    """
    queries = gridded(queries)
    mesh, backend, xp = table._mesh, table._mesh._backend, table._mesh._backend.xp
    layout, flat = grid_of(queries), queries._block.reshape(-1)
    if layout.replicated:
        table = gridded(table)
        parts = layout.replace(partial=PartialDims("sum", grid_of(table).dividing_dims))
        part = answer(table._block, flat, 0).reshape(layout.shape)
        return reduce_in_place(queries._make(mesh, parts, part))

    line = even_line(table)
    cuts = cuts_of(line)
    holders = cuts.order if line.size else np.zeros(1, np.intp)
    firsts = items(line, cuts.starts[holders[1:]])
    ranks, edges = backend.adopt(holders), backend.adopt(firsts)
    answers = backend.empty(flat.shape, dtype)
    routes.ask(
        mesh._transport,
        backend,
        [flat],
        lambda values: ranks[xp.searchsorted(edges, values, side)],
        lambda values: answer(line._block, values, cuts[mesh._rank][0]),
        answers,
        layout.largest,
    )
    return queries._make(mesh, layout, answers.reshape(queries._block.shape))


def cheaper_whole(table: Sharded, queries: Sharded) -> bool:
    """Whether all ranks have `table`, or it is smaller than a rank's share of the `queries`."""
    return table._layout.replicated or table.size * table._mesh.size <= queries.size
