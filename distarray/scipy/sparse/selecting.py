"""Parts of a sparse matrix: diagonals, triangles, and chosen rows and columns."""

import operator
from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.layout.grid import Split, sized_split
from distarray.scipy.sparse.products import times_sparse
from distarray.scipy.sparse.storage import (
    Rows,
    Triplets,
    compressed,
    cut_by,
    dense_from,
    even,
    length_of,
)


def diagonal_length(shape: tuple[int, int], k: int) -> int:
    """The length of diagonal `k`; negative if it lies beyond a corner."""
    return min(shape[0] + min(k, 0), shape[1] - max(k, 0))


def _diagonal_split(rows: Split, k: int, length: int) -> Split:
    """How the first `length` elements of diagonal `k` are cut, if they lie with their rows."""
    edges = np.clip(np.add(rows.cuts, min(k, 0)), 0, max(length, 0))
    return sized_split(np.diff(edges).ravel().tolist(), rows.dims)


def diagonal_entries(mesh: DeviceMesh, rows: Split, values: Any, k: int) -> Triplets:
    """This rank's entries of a diagonal that starts with `values`. Its first row counts as 0."""
    split = _diagonal_split(rows, k, len(values))
    along = np.arange(*split.cuts[mesh._rank])
    first = rows.cuts[mesh._rank][0]
    return along - (min(k, 0) + first), along + max(k, 0), cut_by(mesh, split, values)


def diagonal(a: Rows, k: int) -> DistArray:
    """Diagonal `k`. Each element stays with its row."""
    split = _diagonal_split(a.splits[0], k, diagonal_length(a.shape, k))
    return dense_from(a.mesh, split, a.block.diagonal(k + a.span[0]))


def diagonal_values(shape: tuple[int, int], values: Any, k: int) -> Any:
    """The vector that ``setdiag`` writes at the start of diagonal `k`."""
    if (length := diagonal_length(shape, k)) <= 0 and k:
        raise ValueError("k exceeds array dimensions")
    return values[:length] if np.ndim(values) else np.broadcast_to(values, length)


def with_diagonal(a: Rows, values: Any, k: int) -> Rows:
    """`a`, with diagonal `k` set to a number or its start to a vector."""
    values = diagonal_values(a.shape, values, k)
    rows, columns, new = diagonal_entries(a.mesh, a.splits[0], values, k)
    i, j, old = a.triplets()
    kept = (j - i != k) | (np.minimum(i, j) >= len(values))
    where = np.append(i[kept] - a.span[0], rows), np.append(j[kept], columns)
    entries = np.append(old[kept], new.astype(a.dtype))
    return a.with_block(sparse.coo_array((entries, where), shape=a.block.shape))


def listed_with_diagonal(entries: Any, values: Any, along: Any, k: int) -> list[Any]:
    """Values, rows and columns, with `values` at the positions `along` diagonal `k`, and last."""
    (_, row, col), new = entries, (values, along - min(k, 0), along + max(k, 0))
    kept = (col - row != k) | (np.minimum(row, col) >= len(values))
    return [np.concatenate([x[kept], y]) for x, y in zip(entries, new)]


def as_pair(key: Any, shape: tuple[int, int]) -> tuple[Any, Any] | None:
    """An index as an integer, a range or a vector for each axis. None if it is of another kind."""
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) not in (1, 2) or any([k is None or k is ... or hasattr(k, "nnz") for k in keys]):
        return None
    rows, columns = (
        k if isinstance(k, (slice, DistArray)) else np.asarray(k) for k in (*keys, slice(None))[:2]
    )
    depths = [0 if isinstance(k, slice) else k.ndim for k in (rows, columns)]
    if depths == [2, 2] and rows.shape[1] == columns.shape[0] == 1:  # type: ignore[union-attr]
        rows, columns = rows[:, 0], columns[0]  # type: ignore[index]
    elif sum(depths) > 1:
        return None
    return _resolved(rows, shape[0]), _resolved(columns, shape[1])


def _resolved(key: Any, length: int) -> Any:
    if isinstance(key, slice):
        return range(length)[key]
    if key.dtype == bool and key.ndim:
        if len(key) != length:
            raise IndexError(f"bool index has shape {key.shape} instead of {(length,)}")
        return np.flatnonzero(key)
    if key.size and key.dtype.kind not in "iu":
        raise IndexError("indices must be integers or booleans")
    if key.size and not -length <= int(key.min()) <= int(key.max()) < length:
        raise IndexError(f"an index is out of range for an axis of length {length}")
    return key.astype(np.int64) % max(length, 1) if key.ndim else operator.index(key) % length


def _own_share(mesh: DeviceMesh, key: Any) -> tuple[Split, Block]:
    key = range(key, key + 1) if isinstance(key, int) else key
    split = even(mesh, len(key))
    if isinstance(key, range):
        own = key[slice(*split.cuts[mesh._rank])]
        return split, np.arange(own.start, own.stop, own.step)
    return split, cut_by(mesh, split, key)


def _is_all(key: Any, length: int) -> bool:
    return isinstance(key, range) and key == range(length)


def part(a: Rows, rows: Any, columns: Any) -> Rows:
    """The `rows` and `columns` of `a`, which `as_pair` has given."""
    mesh, (split, block) = a.mesh, (a.splits[0], a.block)
    if not _is_all(rows, a.shape[0]):
        split, own = _own_share(mesh, rows)
        block = a.take(own)
    if isinstance(columns, DistArray):
        # The product with a matrix that has a one in each column, at the row that it names.
        across, own = _own_share(mesh, columns)
        ones = compressed(np.ones(len(own), a.dtype), own, np.arange(len(own) + 1), a.shape[1])
        choice = Rows(mesh, (across, a.splits[1]), ones).transposed()
        return times_sparse(Rows(mesh, (split, a.splits[1]), block), choice)
    columns = range(columns, columns + 1) if isinstance(columns, int) else columns
    if isinstance(columns, range):
        stop = columns.stop if columns.stop >= 0 else None
        columns = slice(columns.start, stop, columns.step) if columns else slice(0)
    block = block[:, columns].copy()
    across = split if block.shape[1] == length_of(split) else even(mesh, block.shape[1])
    return Rows(mesh, (split, across), block)
