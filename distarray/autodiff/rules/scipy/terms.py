"""How a sparse matrix depends on traced arrays: as an expression in sums, multiples and products.

A sparse matrix's cotangent is never stored. The matrix takes part in a program through products
with dense arrays, and each `Term` writes those as traced calls: ``(A @ B) @ x`` is ``A @ (B @ x)``.
That takes a few vectors of memory, and is right also where an entry happens to be zero.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.autodiff.cotangents import Home
from distarray.autodiff.keeping import is_sharded
from distarray.autodiff.recording import find_traced, opened, record
from distarray.autodiff.rules.scipy.table import alike, taken
from distarray.autodiff.tape import innermost
from distarray.autodiff.zeros import sparse_product, times
from distarray.scipy.slabs import rows_at
from distarray.scipy.sparse.matrices import SparseArray

Entries = tuple[Any, Any, Any]
"""Values, which may be traced, and their rows and columns. Places may repeat."""


class Term:
    """A matrix, as a function of its `operands`. It never changes."""

    operands: Sequence[Any] = ()

    def times(self, x: Any, turned: bool = False) -> Any:
        """The product with a dense vector or matrix; if `turned`, that of the transpose."""
        raise NotImplementedError

    def entries(self) -> Entries:
        """All entries that may be other than zero, or have a derivative that is."""
        raise NotImplementedError


class Leaf(Term):
    """An untraced `matrix`, whose values are linear in the `operands`.

    ``pull(u, v)`` gives the gradient of ``u @ matrix @ v`` by each operand, summed over the columns
    of `u` and `v`. `listing` makes the entries of the operands.
    """

    def __init__(
        self,
        matrix: Any,
        operands: Sequence[Any],
        pull: Callable[[Any, Any], Sequence[Any]],
        listing: Callable[..., Entries],
    ) -> None:
        self.matrix, self.operands, self._pull, self._listing = matrix, operands, pull, listing

    def entries(self) -> Entries:
        data, row, col = alike(*self._listing(*self.operands))
        return data, row, col

    def times(self, x: Any, turned: bool = False) -> Any:
        if not find_traced([x, *self.operands], []):
            return (self.matrix.T if turned else self.matrix) @ x
        tape, (value, *operands), wanted = opened([x, *self.operands])
        # Operands that are still traced belong to an outer differentiation.
        outer = operands if find_traced(operands, []) else []
        inner = Leaf(self.matrix, outer, self._pull, self._listing)
        kept, pull = tape.keep(x, x.size) if any(wanted[1:]) else None, self._pull

        def pullback(g: Any) -> list[Any]:
            by_x = None
            if wanted[0] and outer:
                by_x = inner.times(g, not turned)
            elif wanted[0]:
                by_x = sparse_product(inner.matrix if turned else inner.matrix.T, g)
            if kept is None:
                return [by_x, *[None] * len(wanted[1:])]
            return [by_x, *(pull(kept.get(), g) if turned else pull(g, kept.get()))]

        return record(inner.times(value, turned), [x, *self.operands], tape, pullback)


def paired(u: Any, v: Any) -> Any:
    """The products of equal rows of `u` and `v`, summed over their columns if they have any."""
    products = times(u, v)
    return products if u.ndim == 1 else products.sum(1)


def constant(matrix: Any) -> Leaf:
    """An untraced sparse matrix, which the term takes over."""

    def listing() -> Entries:
        coo = matrix.tocoo()
        ours = isinstance(coo, SparseArray)
        return coo._shown(coo._values()) if ours else coo.data, *coo.coords

    return Leaf(matrix, (), lambda u, v: (), listing)


def _rows(x: Any, index: Any) -> Any:
    """``x[index]``. Indexing would gather a vector that is shorter than the matrix's entries."""
    if is_sharded(x) and is_sharded(index) and x.device == "cpu":
        return rows_at(x, index)
    return taken(x, index)


def listed(matrix: Any, data: Any, coords: Callable[[], tuple[Any, Any]]) -> Leaf:
    """`matrix`, which is the sum of the values `data` at the rows and columns ``coords()``."""

    def pull(u: Any, v: Any) -> list[Any]:
        row, col = coords()
        return [paired(_rows(u, row), _rows(v, col))]

    return Leaf(matrix, [data], pull, lambda values: (values, *coords()))


class Sum(Term):
    """The sum of some terms."""

    def __init__(self, *parts: Term) -> None:
        self.parts: list[Term] = [y for x in parts for y in (x.parts if type(x) is Sum else [x])]
        self.operands = [x for part in self.parts for x in part.operands]

    def times(self, x: Any, turned: bool = False) -> Any:
        first, *rest = [part.times(x, turned) for part in self.parts]
        return sum(rest, first)

    def entries(self) -> Entries:
        data, row, col = map(np.concatenate, zip(*[part.entries() for part in self.parts]))
        return data, row, col


class Multiple(Term):
    """A term times a number, which may be traced."""

    def __init__(self, factor: Any, term: Term) -> None:
        self.factor, self.term, self.operands = factor, term, [factor, *term.operands]

    def times(self, x: Any, turned: bool = False) -> Any:
        return self.factor * self.term.times(x, turned)

    def entries(self) -> Entries:
        data, row, col = self.term.entries()
        return self.factor * data, row, col


class Transpose(Term):
    """The transpose of a term."""

    def __init__(self, term: Term) -> None:
        self.term, self.operands = term, term.operands

    def times(self, x: Any, turned: bool = False) -> Any:
        return self.term.times(x, not turned)

    def entries(self) -> Entries:
        data, row, col = self.term.entries()
        return data, col, row


class Sorted(Term):
    """A term whose entries lie row by row, without duplicates."""

    def __init__(self, term: Term) -> None:
        self.term, self.operands = term, term.operands

    def times(self, x: Any, turned: bool = False) -> Any:
        return self.term.times(x, turned)

    def entries(self) -> Entries:
        data, row, col = self.term.entries()
        if isinstance(self.term, Sorted):
            return data, row, col
        width = int(col.max(initial=0)) + 1
        places, slots = np.unique(row.astype(np.int64) * width + col, return_inverse=True)
        return added_up(data, places.shape, slots), places // width, places % width


class Product(Term):
    """The matrix product of two terms."""

    def __init__(self, left: Term, right: Term) -> None:
        self.left, self.right, self.operands = left, right, [*left.operands, *right.operands]

    def times(self, x: Any, turned: bool = False) -> Any:
        first, second = (self.left, self.right) if turned else (self.right, self.left)
        return second.times(first.times(x, turned), turned)

    def entries(self) -> Entries:
        """Each entry of the left factor meets those of one row of the right."""
        a, i, k, b, row, j = alike(*self.left.entries(), *Sorted(self.right).entries())
        start = np.searchsorted(row, k)
        counts = np.searchsorted(row, k, "right") - start
        first = np.repeat(np.arange(len(k), like=counts), counts)
        second = np.arange(len(first), like=first) - (np.cumsum(counts) - counts - start)[first]
        return a[first] * b[second], i[first], j[second]


def added_up(data: Any, shape: tuple[int, ...], *key: Any) -> Any:
    """An array of zeros to which `data` has been added at `key`."""
    total = Home(np.empty_like(innermost(data), shape=shape)).zeros(data)
    np.add.at(total, key, data)
    return total
