"""How the tape makes sure of values that the program can still reach.

It copies them. A large sharded array is the exception: the engine counts the writes to that, so the
tape can do without a copy, and *seals* it.
"""

import copy
import dataclasses
from types import SimpleNamespace
from typing import Any
from weakref import WeakValueDictionary
from zlib import crc32

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import to_numpy
from distarray.arrays.nests import map_tree
from distarray.backends.host import HOST
from distarray.errors import UnsupportedError
from distarray.graph import queue
from distarray.graph.lineage import lineage_of
from distarray.graph.links import version_of
from distarray.graph.loans import is_on_loan, watch_loans
from distarray.graph.sharded import blocks_of
from distarray.graph.storage import storage_of
from distarray.layout.grid import GridLayout
from distarray.settings import CHECK
from distarray.supervision.callers import locate_call

LARGE = 1 << 16
"""From this many elements on, a copy is worth avoiding."""

LITERALS = frozenset([bool, int, float, complex, str, slice, type(None), type(...)])
"""Types whose values never change."""


def is_literal(x: Any) -> bool:
    """Whether `x` is one of the `LITERALS`, or a tuple of them."""
    return type(x) in LITERALS or (type(x) is tuple and LITERALS.issuperset(map(type, x)))


class ChangedError(UnsupportedError, ValueError):
    """An array that the backward pass needs has been written to."""


def _host_blocks(x: Any) -> list[Any]:
    if isinstance(x, DistArray):
        return list(map(x._mesh._backend.to_host, blocks_of(x)))
    return [x if isinstance(x, (np.ndarray, np.generic)) else to_numpy(x)]


def _raw(block: Any) -> Any:
    """The elements of a NumPy array in C order, as something that compares by its bytes."""
    flat = np.ravel(block)
    if flat.dtype.char in "gG":  # Their padding is arbitrary.
        flat = flat.astype(complex)
    return flat.view(np.uint8 if flat.nbytes % 8 else np.uint64)


def checksum(x: Any, start: int = 0) -> int:
    """A CRC of the elements of `x` that this rank holds, which continues the CRC `start`."""
    for block in _host_blocks(x):
        start = crc32(_raw(block), start)
    return start


def is_sharded(x: Any) -> bool:
    """Whether `x` is a distributed array that is not replicated."""
    return isinstance(x, DistArray) and not x._layout.replicated


def is_large(layout: Any) -> bool:
    """Whether `layout`, which may be None, is a sharded grid on which work is deferred."""
    return type(layout) is GridLayout and not layout.replicated and layout.largest >= queue.large


def is_sparse(x: Any) -> bool:
    """Whether `x` is a sparse matrix. SciPy is not imported to find out."""
    return hasattr(type(x), "nnz")


def copy_of(x: Any) -> Any:
    """A copy of an array in its own memory order, so that sums of it keep their bits."""
    return x.copy("K")


class Kept:
    """A value for the backward pass, as it was when it was kept."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Any) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value


class Seal(Kept):
    """A sharded array that is not copied. `get` raises if it has changed since.

    While the program holds its blocks, writes are not counted, and a checksum stands in.
    """

    __slots__ = ("_checksum", "_state", "_where")

    def __init__(self, x: DistArray) -> None:
        super().__init__(x)
        blocks = blocks_of(x)
        self._state, self._where = self._now(), locate_call()
        lent = any([is_on_loan(id(x._mesh._backend.root(block))) for block in blocks])
        self._checksum = checksum(x) if lent else None
        watch_loans(x, self)

    @staticmethod
    def can_take(x: Any) -> bool:
        """Whether `x` is worth sealing."""
        return is_sharded(x) and x.size >= LARGE

    def _now(self) -> tuple[Any, ...]:
        return storage_of(self.value), version_of(self.value), self.value._layout

    def before_loan(self) -> None:
        if self._checksum is None:
            self._checksum = checksum(self.value)

    def is_intact(self) -> bool:
        """Whether the array is as it was."""
        if self._now() != self._state:
            return False
        return self._checksum is None or self._checksum == checksum(self.value)

    def get(self) -> Any:
        if not self.is_intact():
            raise ChangedError(
                f"{self._where}: a sharded array of shape {self.value.shape} that was used here "
                "has been written to since. It is too large to copy and the backward pass needs "
                "it, so treat it as read-only until the gradient is returned; write to a copy()"
            )
        return self.value


class Copies:
    """Copies of large constants. One that is used again unchanged is not copied again."""

    def __init__(self) -> None:
        self._latest: WeakValueDictionary[Any, Kept] = WeakValueDictionary()

    def of_array(self, x: Any) -> Kept:
        """`x`, which is plain or replicated."""
        block = x._block if isinstance(x, DistArray) else x
        if not isinstance(block, np.ndarray):
            return Kept(copy_of(x))
        place = getattr(x, "mesh", None), block.ctypes.data, block.shape, block.strides, x.dtype
        known = self._latest.get(place)
        if known is None or not _same_bytes(_host_blocks(known.value), [block]):
            known = self._latest[place] = Kept(copy_of(x))
        return known

    def of_sharded(self, x: DistArray) -> Kept:
        """`x`, which is sharded. Except in check mode, ranks need not agree on copying it."""
        backend, block = x._mesh._backend, x._held
        is_counted = is_large(x._layout) and not (CHECK or x._storage.pending)
        if not is_counted or is_on_loan(id(backend.root(block))):
            return Kept(copy_of(x))
        storage, place = storage_of(x), block.size and (backend.address(block), block.strides)
        state = storage, storage.version, storage.lendings
        # Views of which this rank holds nothing differ only in their lineage.
        key = state, x._layout, x._strides, x.dtype, place, lineage_of(x)
        if (known := self._latest.get(key)) is None:
            known = self._latest[key] = Kept(copy_of(x))
        return known

    def of_sparse(self, matrix: Any) -> Kept:
        """`matrix`, which is SciPy's or distarray's."""
        if matrix.nnz < LARGE:
            return Kept(matrix.copy())
        rows = getattr(matrix, "_stored", None)
        form = type(matrix), matrix.format, matrix.shape, getattr(matrix, "_turned", None)
        key = id(matrix) if rows is None else rows, form
        known = self._latest.get(key)
        same = known is not None and _same_bytes(sparse_parts(known.value), sparse_parts(matrix))
        if rows is not None:  # Each rank has compared its own entries, but all copy together.
            rows.mesh._transport.all_reduce(vote := np.array([same], np.int64), "min", HOST)
            same = bool(vote[0])
        if known is None or not same:
            known = self._latest[key] = Kept(matrix.copy())
        return known


def sparse_parts(matrix: Any) -> list[Any]:
    """The arrays that hold this rank's entries of a sparse matrix."""
    block = matrix._stored.block if hasattr(matrix, "_stored") else matrix
    block = block if block.format in ("csr", "csc") else block.tocsr()
    return [block.data, block.indices, block.indptr]


def _same_bytes(these: list[Any], those: list[Any]) -> bool:
    def same(a: Any, b: Any) -> bool:
        a, b = (a.T, b.T) if a.flags.f_contiguous else (a, b)
        return a.dtype == b.dtype and np.array_equal(_raw(a), _raw(b))

    return all(map(same, these, those))


def snapshot(tree: Any) -> Any:
    """`tree` with containers of its own, and copies of all the arrays and matrices in it."""
    return tree if is_literal(tree) else map_tree(_snapshot_of_leaf, tree)


def _snapshot_of_leaf(x: Any) -> Any:
    if hasattr(type(x), "__array_function__"):
        return copy_of(x)
    if is_sparse(x) or (hasattr(x, "__array__") and not isinstance(x, (np.generic, type))):
        return copy.deepcopy(x)
    is_record = dataclasses.is_dataclass(x) or isinstance(x, SimpleNamespace)
    if is_record and not isinstance(x, type) and hasattr(x, "__dict__"):
        x = copy.copy(x)
        vars(x).update(snapshot(vars(x)))
    return x
