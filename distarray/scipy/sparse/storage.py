"""How a sparse matrix is stored: each rank has a range of its rows, as one of SciPy's in CSR form.

Blocks are in host memory, and canonical: sorted within each row, and without duplicates.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.backends.host import HOST, Block, DType
from distarray.comm.agreement import together
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import assemble
from distarray.layout.boxes import Interval
from distarray.layout.grid import GridLayout, Split, even_split, replicated_layout, sized_split
from distarray.primitives.movement.ghosts import Ghosts
from distarray.primitives.movement.meshes import common_mesh, move
from distarray.primitives.movement.redistribution import arranged
from distarray.primitives.selecting.routes import Route

_ROUND_ENTRIES = 1 << 22

Splits = tuple[Split, Split]
"""How the rows are cut, and how the vectors are that the matrix multiplies."""
Triplets = tuple[Block, Block, Block]
"""Rows, columns and values."""


def even(mesh: DeviceMesh, length: int) -> Split:
    """An axis cut evenly among all ranks, in their order."""
    return even_split(length, tuple(range(mesh.ndim)), mesh._shape)


def sized(mesh: DeviceMesh, own: int) -> Split:
    """An axis of which each rank has its `own` length, in their order. Collective."""
    sizes = np.full((mesh.size, 1), own, np.int64)
    mesh._transport.all_gather({k: [size] for k, size in enumerate(sizes)}, HOST)
    return sized_split(sizes.ravel().tolist(), tuple(range(mesh.ndim)))


def even_splits(mesh: DeviceMesh, shape: tuple[int, ...]) -> Splits:
    """The splits of a new matrix."""
    return even(mesh, shape[0]), even(mesh, shape[1])


def length_of(split: Split) -> int:
    """The length of the axis that `split` cuts."""
    return split.cuts[-1][1]


def layout_of(mesh: DeviceMesh, split: Split, rest: tuple[int, ...] = ()) -> GridLayout:
    """The first axis cut by `split`, and whole axes of the lengths `rest`."""
    n = length_of(split)
    return replicated_layout(mesh._shape, (n, *rest)).with_axis(0, n, split)


def dense_from(mesh: DeviceMesh, split: Split, block: Block) -> DistArray:
    """The array of which `block` is this rank's cut."""
    return assemble(DistArray, mesh, layout_of(mesh, split, block.shape[1:]), [block], block.dtype)


def cut_by(mesh: DeviceMesh, split: Split, x: Any) -> Block:
    """This rank's cut of the first axis of a plain or distributed array, for reading."""
    if isinstance(x, DistArray) and not x._layout.replicated:
        x = x.to_device("cpu")
        whole = replicated_layout(mesh._shape, x.shape)
        layout = whole.with_axis(0, len(x), split)
        if x._mesh is mesh:
            return arranged(x, layout)._block
        common_mesh([x, dense_from(mesh, even(mesh, 0), np.empty(0))])
        return move(x, mesh, layout)._block
    return np.asarray(x)[slice(*split.cuts[mesh._rank])]


def compressed(data: Block, indices: Block, indptr: Block, columns: int) -> Any:
    """SciPy's matrix of these arrays, with indices as narrow as will do."""
    narrow = np.int32 if max(len(data), len(indptr), columns) < 2**31 else np.int64
    parts = data, indices.astype(narrow, copy=False), indptr.astype(narrow, copy=False)
    return sparse.csr_array(parts, shape=(len(indptr) - 1, columns))


class Rows:
    """A sparse matrix of which this rank has `block`, which it takes over. Collective.

    Its pattern never changes. Its `values` are a distributed vector, which may be written to.
    """

    def __init__(self, mesh: DeviceMesh, splits: Splits, block: Any) -> None:
        block = block.tocsr()
        block.sum_duplicates()
        self.mesh, self.splits = mesh, splits
        self.shape = length_of(splits[0]), length_of(splits[1])
        self.span: Interval = splits[0].cuts[mesh._rank]
        self._pattern = compressed(block.data, block.indices, block.indptr, self.shape[1])
        self.entries = sized(mesh, block.nnz)
        """How the stored entries are cut."""
        self.values = dense_from(mesh, self.entries, self._pattern.data)

    def current(self) -> "Rows":
        """The matrix itself, which unlike a `Listing` of it is never out of date."""
        return self

    latest = property(current)

    def lend(self) -> DistArray:
        """The values, for the program to write to."""
        return self.values

    @property
    def dtype(self) -> DType:
        """The type of the values."""
        return self.values.dtype

    @property
    def block(self) -> Any:
        """This rank's rows, for reading. The columns have their global numbers."""
        self._pattern.data = self.values._block
        return self._pattern

    @cached_property
    def _plan(self) -> tuple[Ghosts, Any]:
        block = self.block
        ghosts = Ghosts(self.mesh._transport, self.splits[1], block.indices)
        indices = ghosts.renumbered(block.indices)
        return ghosts, compressed(block.data, indices, block.indptr, ghosts.length)

    def planned(self) -> tuple[Ghosts, Any]:
        """The plan for the columns in use, and the block as numbered by it. Collective."""
        ghosts, block = self._plan
        block.data = self.values._block
        return ghosts, block

    def with_values(self, values: Block) -> "Rows":
        """A matrix with this pattern and any plan of it, which takes `values` over. Local."""
        twin = object.__new__(Rows)
        vars(twin).update(vars(self))
        twin._pattern = compressed(values, self.block.indices, self.block.indptr, self.shape[1])
        twin.values = dense_from(self.mesh, self.entries, twin._pattern.data)
        if "_plan" in vars(self):
            ghosts, block = self._plan
            twin._plan = ghosts, compressed(values, block.indices, block.indptr, ghosts.length)
        return twin

    def with_block(self, block: Any) -> "Rows":
        """A matrix that is cut alike, of which this rank has `block`."""
        return Rows(self.mesh, self.splits, block)

    def row_numbers(self) -> Block:
        """The row of each of this rank's entries."""
        return np.repeat(np.arange(*self.span), np.diff(self._pattern.indptr))

    def triplets(self) -> Triplets:
        """This rank's entries, for reading."""
        return self.row_numbers(), self.block.indices.astype(np.int64), self.block.data

    def transposed(self) -> "Rows":
        """The transpose. Each entry goes to the rank that has its column."""
        rows, columns, values = self.triplets()
        return from_triplets(self.mesh, self.splits[::-1], (columns, rows, values))

    def cut_as(self, mesh: DeviceMesh, splits: Splits) -> "Rows":
        """The matrix on `mesh` with rows cut as in `splits`, for reading."""
        common_mesh([self.values, dense_from(mesh, even(mesh, 0), np.empty(0))])
        if self.splits[0].cuts == splits[0].cuts:
            return self
        return from_triplets(mesh, splits, self.triplets())

    def fetch(self, ghosts: Ghosts) -> Any:
        """The rows of the extended block of `ghosts`, a plan for the axis of the rows."""
        block = self.block
        own = np.diff(block.indptr).astype(np.int64)
        indices = block.indices.astype(np.int32 if self.shape[1] < 2**31 else np.int64, copy=False)
        lengths, indices, values = ghosts.extend_ragged(own, indices, block.data)
        return compressed(values, indices, np.append(0, lengths.cumsum()), self.shape[1])

    def take(self, rows: Block) -> Any:
        """The `rows` that this rank asks for, as one of SciPy's matrices. Collective."""
        ghosts = Ghosts(self.mesh._transport, self.splits[0], rows)
        return self.fetch(ghosts)[ghosts.renumbered(rows)]

    def indptr(self) -> DistArray:
        """Where each row starts among all entries, and at last their number."""
        (dims, cuts), rank = self.splits[0], self.mesh._rank
        sizes = [stop - start for start, stop in cuts]
        sizes[-1] += 1
        own = self._pattern.indptr[: sizes[rank]].astype(self.index_type)
        return dense_from(self.mesh, sized_split(sizes, dims), own + self.entries.cuts[rank][0])

    @property
    def index_type(self) -> type:
        """The dtype that SciPy would give the indices of the whole matrix."""
        return np.int32 if max(*self.shape, self.values.size) < 2**31 else np.int64


def from_whole(mesh: DeviceMesh, matrix: Any) -> Rows:
    """One of SciPy's matrices that all ranks have. Each copies its own rows."""
    splits = even_splits(mesh, matrix.shape)
    start, stop = splits[0].cuts[mesh._rank]
    return Rows(mesh, splits, sparse.csr_array(matrix)[start:stop].copy())


def from_triplets(mesh: DeviceMesh, splits: Splits, triplets: Triplets) -> Rows:
    """The sum of the entries that all ranks give. Each goes to the rank that has its row."""
    (start, stop), n = splits[0].cuts[mesh._rank], length_of(splits[1])
    rows, columns, values = triplets
    with together(mesh._transport):
        for axis, (index, split) in enumerate(zip(triplets, splits)):
            if index.size and not 0 <= index.min() <= index.max() < length_of(split):
                raise ValueError(
                    f"the indices of axis {axis} reach from {index.min()} to {index.max()}, "
                    f"which exceeds matrix dimension {length_of(split)}"
                )
    narrow = np.int32 if max(length_of(splits[0]), n) < 2**31 else np.int64
    peers = np.searchsorted([edge for _, edge in splits[0].cuts], rows, "right")
    arrived = [(np.empty(0, narrow), np.empty(0, narrow), values[:0])]

    def take(rows: Block, columns: Block, values: Block) -> None:
        arrived.append(((rows - start).astype(narrow), columns, values))

    route = Route(mesh._transport, HOST, peers, _ROUND_ENTRIES)
    route.deliver([rows.astype(np.int64, copy=False), columns.astype(narrow), values], take)
    rows, columns, values = map(np.concatenate, zip(*arrived))
    arrived.clear()
    return Rows(mesh, splits, sparse.coo_array((values, (rows, columns)), shape=(stop - start, n)))


def from_dense(mesh: DeviceMesh, x: Any) -> Rows:
    """The elements of the matrix `x` that are not zero."""
    splits = even_splits(mesh, x.shape)
    return Rows(mesh, splits, sparse.csr_array(cut_by(mesh, splits[0], x)))


def cut_compressed(mesh: DeviceMesh, splits: Splits, data: Any, indices: Any, indptr: Any) -> Any:
    """A copy of this rank's rows of the three plain or distributed vectors of a CSR matrix."""
    (dims, cuts), m = splits[0], length_of(splits[0])
    if not data.ndim == indices.ndim == indptr.ndim == 1:
        raise ValueError("data, indices, and indptr should be 1-D")
    if len(indptr) != m + 1:
        raise ValueError(f"index pointer size {len(indptr)} should be {m + 1}")
    if len(data) != len(indices):
        raise ValueError("indices and data should have the same size")
    own = cut_by(mesh, Split(dims, tuple([(a, b + 1) for a, b in cuts])), indptr).astype(np.int64)
    with together(mesh._transport):
        if (own[0] and not mesh._rank) or own[-1] > len(data) or (np.diff(own) < 0).any():
            raise ValueError(f"the index pointer must rise from 0 to at most {len(data)}")
    entries = sized(mesh, own[-1] - own[0])
    values, columns = (np.array(cut_by(mesh, entries, x)) for x in (data, indices))
    with together(mesh._transport):
        if columns.size and not 0 <= columns.min() <= columns.max() < length_of(splits[1]):
            raise ValueError(f"indices must be >= 0 and < {length_of(splits[1])}")
    return compressed(values, columns, own - own[0], length_of(splits[1]))
