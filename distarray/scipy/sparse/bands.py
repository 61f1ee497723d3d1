"""The DIA form: a matrix as a table with a row for each of some diagonals."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.comm.mesh import DeviceMesh
from distarray.scipy.sparse.listings import Listing
from distarray.scipy.sparse.selecting import diagonal, diagonal_entries, diagonal_length
from distarray.scipy.sparse.storage import Rows, Splits, dense_from, even, even_splits


class Band(NamedTuple):
    """Element ``(j, c)`` of the table lies in column c of diagonal ``offsets[j]``."""

    offsets: tuple[int, ...]
    width: int

    def columns(self, shape: tuple[int, int]) -> list[slice]:
        """The part of each row of the table that lies within a matrix of `shape`."""
        starts = [max(k, 0) for k in self.offsets]
        stops = [max(k, 0) + diagonal_length(shape, k) for k in self.offsets]
        return [slice(a, max(min(b, self.width), a)) for a, b in zip(starts, stops)]

    def count(self, shape: tuple[int, int]) -> int:
        """The number of stored entries."""
        return sum([part.stop - part.start for part in self.columns(shape)])

    def table(self, rows: Rows) -> DistArray:
        """The table of the matrix `rows`. Collective."""
        split = even(rows.mesh, self.width)
        start, stop = split.cuts[rows.mesh._rank]
        block = np.zeros((len(self.offsets), stop - start), rows.dtype)
        table: DistArray = dense_from(rows.mesh, split, block.T).T
        for j, (k, part) in enumerate(zip(self.offsets, self.columns(rows.shape))):
            table[j, part] = diagonal(rows, k)[: part.stop - part.start]
        return table

    def assemble(self, mesh: DeviceMesh, splits: Splits, shape: Any, table: Any) -> Rows:
        """The matrix of `table`. Collective."""
        parts = zip(self.offsets, self.columns(shape))
        diagonals = {k: table[j, part] for j, (k, part) in enumerate(parts)}
        return from_diagonals(mesh, shape, diagonals, table.dtype, splits)

    def listing(self, rows: Rows, table: DistArray) -> Listing:
        """The matrix `rows`, kept in step with its `table`."""
        return Listing(table, partial(self.assemble, rows.mesh, rows.splits, rows.shape), rows)


def band_of(rows: Rows) -> Band:
    """The diagonals in which `rows` has entries. Collective."""
    own = np.unique(rows.block.indices - rows.row_numbers()).tolist()
    found = set().union(*rows.mesh._transport.all_gather_objects(own))
    return Band(tuple(sorted(found)), rows.shape[1])


def from_diagonals(
    mesh: DeviceMesh,
    shape: tuple[int, int],
    diagonals: Mapping[int, Any],
    dtype: Any,
    splits: Splits | None = None,
) -> Rows:
    """The matrix with the vectors `diagonals`, by offset. Zeros are not stored."""
    mesh = mesh._on("cpu")
    splits = splits or even_splits(mesh, shape)
    start, stop = splits[0].cuts[mesh._rank]
    narrow = np.int32 if max(shape) < 2**31 else np.int64
    parts = [diagonal_entries(mesh, splits[0], diagonals[k], k) for k in sorted(diagonals)]
    rows, columns, values = (
        np.concatenate([np.empty(0, kind), *[p[k] for p in parts]], dtype=kind, casting="unsafe")
        for k, kind in enumerate((narrow, narrow, dtype))
    )
    block = sparse.csr_array((values, (rows, columns)), shape=(stop - start, shape[1]))
    block.eliminate_zeros()
    return Rows(mesh, splits, block)
