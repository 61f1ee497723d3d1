"""Tell whether NumPy would have two arrays share memory."""

from collections.abc import Sequence
from itertools import product

from distarray.comm.agreement import from_all
from distarray.errors import UnsupportedError
from distarray.graph.links import tree_of
from distarray.graph.sharded import Sharded, blocks_of


def share_memory(pair: Sequence[Sharded], *, exactly: bool) -> bool:
    """Whether two arrays of one mesh have, or unless `exactly` may have, an element in common.

    Collective: one small all-gather.
    """
    a, b = pair
    xp = a._mesh._backend.xp
    owners = [x if x._base is None else x._base for x in pair]
    linked = a._storage is not b._storage and tree_of(a) is tree_of(b) is not None
    pairs = product(blocks_of(a), blocks_of(b))
    test = xp.shares_memory if exactly else xp.may_share_memory
    # A reshape can be a view on one rank and a linked copy on another.
    answers = from_all(a._mesh._transport, lambda: (any(test(*two) for two in pairs), linked))
    overlap, linked = map(any, zip(*answers))
    if overlap or not (linked and a.size and b.size):
        return overlap
    if exactly and all([x.size < owner.size for x, owner in zip(pair, owners)]):
        raise UnsupportedError(
            "shares_memory cannot compare parts of two arrays of which one is a reshape of the "
            "other that had to move data; may_share_memory can"
        )
    return True
