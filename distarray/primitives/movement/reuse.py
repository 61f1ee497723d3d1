"""Keep the transposed copy of an operand that meets a spectrum again and again."""

from typing import NamedTuple

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.graph.loans import is_on_loan
from distarray.graph.sharded import Sharded
from distarray.graph.storage import storage_of
from distarray.layout.grid import GridLayout
from distarray.primitives.movement.exchange import fetch


class _Copy(NamedTuple):
    source: object
    """Identifies the source. It is equal only for the same elements, if they have not changed."""
    blocks: list[Block]


def fetch_again(x: Sharded, wanted: GridLayout) -> list[Block]:
    """As `fetch`, but the blocks are kept for as long as the storage of `x` is.

    One rank alone may have written through ``to_local``, or share the storage with a reshape. So
    the ranks always vote on whether to reuse them.
    """
    block, storage, backend = x._block, storage_of(x), x._mesh._backend
    watched = not (storage.pending or is_on_loan(id(backend.root(block))))
    place = (backend.address(block), block.strides) if block.size else None
    source = watched and (storage.version, storage.lendings, x._layout, x.dtype, wanted, place)
    usable = np.array(bool(source and storage.copy and storage.copy.source == source), np.int64)
    x._mesh._transport.all_reduce(usable, "min", HOST)
    if usable:
        blocks: list[Block] = storage.copy.blocks
        return blocks
    storage.copy = None  # Its memory is free for the new one.
    storage.copy = _Copy(source, blocks := fetch(x, wanted))
    return blocks
