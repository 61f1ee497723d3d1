"""Blocked LU and Cholesky factorisations of one sharded matrix.

The rank that holds a panel factors it and broadcasts it; every rank then updates its own columns
with matrix products.
"""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import Backend, Block, DType
from distarray.primitives.factoring.cyclic import CyclicMatrix, subtract_product

_LEAF = 8
"""Below this many rows or columns, recursion costs more than matrix products save."""


def _substitute(triangle: Block, sides: Block, *, upper: bool = False, unit: bool = False) -> None:
    """Overwrite `sides` with ``inv(triangle) @ sides``. Only the one triangle is read."""
    n = len(triangle)
    if n > _LEAF:
        first, second = (slice(n // 2), slice(n // 2, n))[:: -1 if upper else 1]
        _substitute(triangle[first, first], sides[first], upper=upper, unit=unit)
        sides[second] -= triangle[second, first] @ sides[first]
        _substitute(triangle[second, second], sides[second], upper=upper, unit=unit)
        return
    for i in range(n)[:: -1 if upper else 1]:
        known, row = slice(i + 1, n) if upper else slice(i), sides[i]
        row -= triangle[i, known] @ sides[known]
        if not unit:
            row /= triangle[i, i]


def _pivot_columns(panel: Any, order: Any, start: int, stop: int) -> None:
    """Factor some columns of a host `panel` in place, swapping its rows and those of `order`."""
    if stop - start > _LEAF:
        middle = (start + stop) // 2
        left, right = slice(start, middle), slice(middle, stop)
        _pivot_columns(panel, order, start, middle)
        _substitute(panel[left, left], panel[left, right], unit=True)
        panel.T[right, middle:] -= panel.T[right, left] @ panel.T[left, middle:]
        _pivot_columns(panel, order, middle, stop)
        return
    for j in range(start, stop):
        column = panel[j:, j]
        column -= panel[j:, start:j] @ panel[start:j, j]
        sizes = abs(column.real) + abs(column.imag) if column.dtype.kind == "c" else abs(column)
        if (pivot := j + sizes.argmax()) != j:
            panel[j], panel[pivot] = panel[pivot], panel[j].copy()
            order[j], order[pivot] = order[pivot], order[j]
        if column[0]:
            column[1:] /= column[0]
        panel[j, j + 1 : stop] -= panel[j, start:j] @ panel[start:j, j + 1 : stop]


def _lu_panel(backend: Backend, start: int, block: Block) -> tuple[Block, Block]:
    """Factor `block` from row `start` down; return that part, and the new order of its rows."""
    # The search for pivots is sequential, which would keep a device waiting.
    panel = np.array(backend.to_host(block[start:]), order="F")
    order = np.arange(len(panel))
    _pivot_columns(panel, order, 0, panel.shape[1])
    block[start:] = backend.adopt(panel)
    return block[start:], backend.adopt(order)


def _is_odd(order: list[int]) -> bool:
    """Sort the permutation `order`, and tell whether that took an odd number of swaps."""
    odd = False
    for k in range(len(order)):
        while (other := order[k]) != k:
            order[k], order[other], odd = order[other], other, not odd
    return odd


class Elimination:
    """Gaussian elimination with partial pivoting, applied also to a block of right-hand `sides`.

    `a` is square or tall. `sides` has all rows of some columns, perhaps none, and is overwritten.
    Collective.
    """

    @np.errstate(all="ignore")
    def __init__(self, a: DistArray, dtype: DType, sides: Block = None) -> None:
        self.factors = matrix = CyclicMatrix(a, dtype)
        """U, and L below its diagonal, as LAPACK leaves them."""
        self._sides, self._dtype = sides, dtype
        n, backend = len(a), matrix.backend
        self.pivots = np.empty(a.shape[1], dtype)
        """The diagonal of U, the same on all ranks."""
        self.rows = rows = np.arange(n)
        """The order of the rows of `a` in ``L @ U``."""
        for start, stop in matrix.panels:
            width, kernel = stop - start, partial(_lu_panel, backend, start)
            shapes = [((n - start, width), dtype), ((n - start,), rows.dtype)]
            panel, order = matrix.share((start, stop), shapes, kernel)
            self.pivots[start:stop] = backend.to_host(panel.diagonal())
            rows[start:] = rows[start:][backend.to_host(order)]
            moved = (order != backend.xp.arange(n - start)).nonzero()[0]
            done = matrix.columns_before(start)
            done[start + moved] = done[start + order[moved]]
            for block in (matrix.columns_from(stop), sides):
                if block is not None and block.size:
                    block[start + moved] = block[start + order[moved]]
                    _substitute(panel[:width], block[start:stop], unit=True)
                    subtract_product(block[stop:], panel[width:], block[start:stop])
        self.sign = -1 if _is_odd(rows.tolist()) else 1
        """The determinant of the row swaps."""

    @np.errstate(all="ignore")
    def back_substitute(self) -> None:
        """Turn the right-hand sides into solutions. Collective."""
        if not self.pivots.all():
            raise np.linalg.LinAlgError("Singular matrix")
        for start, stop in reversed(self.factors.panels):
            shapes = [((stop, stop - start), self._dtype)]
            (panel,) = self.factors.share((start, stop), shapes, partial(_top, stop))
            if self._sides.size:
                _substitute(panel[start:], self._sides[start:stop], upper=True)
                subtract_product(self._sides[:start], panel[:start], self._sides[start:stop])


def _top(stop: int, block: Block) -> list[Block]:
    return [block[:stop]]


def _cholesky_panel(xp: Any, start: int, stop: int, block: Block) -> list[Block]:
    """Factor `block` in place; return the part below its diagonal square."""
    block[:start] = 0
    block[start:stop] = xp.linalg.cholesky(block[start:stop])
    below = block[stop:].T.copy()
    _substitute(block[start:stop].conj(), below)
    block[stop:] = below.T
    return [block[stop:]]


@np.errstate(all="ignore")
def lower_cholesky(a: DistArray, dtype: DType) -> CyclicMatrix[DistArray]:
    """The Cholesky factor of the Hermitian matrix that has the lower triangle of `a`."""
    matrix = CyclicMatrix(a, dtype)
    for start, stop in matrix.panels:
        kernel = partial(_cholesky_panel, matrix.backend.xp, start, stop)
        (below,) = matrix.share((start, stop), [((len(a) - stop, stop - start), dtype)], kernel)
        for (first, last), block in matrix.own_panels():
            if first >= stop:
                rows = below[first - stop :]
                subtract_product(block[first:], rows, rows[: last - first].conj().T)
    return matrix
