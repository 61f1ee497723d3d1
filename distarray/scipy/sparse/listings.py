"""Values that the program sees in another order, or another place, than `Rows` stores them.

Products need each rank's rows, sorted and without duplicates. But the ``data`` of a COO matrix is
in the order that the program gave, that of a DIA matrix is a table of diagonals, and either may be
the program's own array. A `Listing` holds that ``data``, and keeps the rows in step with it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import HOST, Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import blocks_of
from distarray.layout.grid import Split
from distarray.scipy.sparse.storage import Rows, Splits, cut_by, dense_from, from_triplets


class Order(NamedTuple):
    """Where listed entries belong: this rank's cut of their rows and columns. It never changes."""

    split: Split
    rows: Block
    columns: Block
    indptr: DistArray | None = None
    """Where each row starts, if the entries were given as compressed rows."""

    def assemble(self, mesh: DeviceMesh, splits: Splits, data: Any) -> Rows:
        """The sum of the entries, if their values are `data`. Collective."""
        values = cut_by(mesh, self.split, data)
        return from_triplets(mesh, splits, (self.rows, self.columns, values))


class Listing:
    """A matrix's `data`, and the rows that `assemble` makes of it. `latest` are those of now.

    Without an `order`, a vector of `data` lies as the entries of the rows do.
    """

    def __init__(
        self,
        data: DistArray,
        assemble: Callable[[DistArray], Rows],
        latest: Rows,
        order: Order | None = None,
    ) -> None:
        self.values, self.assemble, self.latest, self.order = data, assemble, latest, order
        self._seen: list[Block] | None = None

    def lend(self) -> DistArray:
        """The values, for the program to write to whenever it likes."""
        if self._seen is None:
            self._seen = [bits.copy() for bits in self._own_bits()]
        return self.values

    def _own_bits(self) -> list[Block]:
        """This rank's share of the values, as integers, so that a NaN equals itself."""
        data, mesh = self.values.to_device("cpu"), self.latest.mesh
        blocks = blocks_of(data)
        if data._layout.replicated:
            blocks = [np.array_split(blocks[0].ravel(), mesh.size)[mesh._rank]]
        return [block.ravel().view(f"u{min(block.itemsize, 8)}") for block in blocks]

    def current(self) -> Rows:
        """The rows, assembled again if any rank's values have changed. Collective."""
        bits = [] if self._seen is None else self._own_bits()
        changed = np.array([not all(map(np.array_equal, bits, self._seen or []))], np.int64)
        self.latest.mesh._transport.all_reduce(changed, "max", HOST)
        if changed[0]:
            self.latest = self.assemble(self.values)
            if self._seen is not None:
                self._seen = [each.copy() for each in bits]
        return self.latest


Source = Rows | Listing
"""What holds the entries of a matrix."""


def listed(
    mesh: DeviceMesh, splits: Splits, order: Order, data: DistArray, rows: Rows | None = None
) -> Listing:
    """The entries of `order` with the values `data`. `rows` is their sum, if that is known."""
    assemble = partial(order.assemble, mesh, splits)
    return Listing(data, assemble, rows or assemble(data), order)


def sharing(source: Source, data: DistArray, *, equal: bool = False) -> Source:
    """The pattern of `source` with the program's own array as its values. Collective.

    Writes to `data` change the matrix, as they do in SciPy. The values may be `equal` already.
    """
    if isinstance(source, Listing):
        assemble, order = source.assemble, source.order
    elif data._mesh is source.mesh and data._layout is source.values._layout:
        twin = source.with_values(data._block)
        twin.values = data
        return twin
    else:
        assemble, order = partial(_refilled, source), None
    listing = Listing(data, assemble, source.latest if equal else assemble(data), order)
    listing.lend()
    return listing


def _refilled(rows: Rows, data: DistArray) -> Rows:
    return rows.with_values(np.array(cut_by(rows.mesh, rows.entries, data)))


def mapped(listing: Listing, change: Callable[[Block], Block]) -> Listing:
    """Entries in the order of `listing`, with new values, which `change` makes of a block's."""
    rows, order = listing.current(), listing.order
    assert order is not None
    data = dense_from(
        rows.mesh, order.split, change(cut_by(rows.mesh, order.split, listing.values))
    )
    if data.size > rows.values.size:  # Duplicates are changed before they are summed.
        return listed(rows.mesh, rows.splits, order, data)
    return listed(rows.mesh, rows.splits, order, data, rows.with_values(change(rows.block.data)))
