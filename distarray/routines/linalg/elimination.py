"""Blocked LU and Cholesky factorisations of one sharded matrix.

One rank factors a panel, which then goes along the rows of a grid of ranks. The rows beside it go
along the grid's columns, and every rank updates its own part with a matrix product.
"""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends import lapack
from distarray.backends.host import Backend, Block, DType
from distarray.primitives.factoring.cyclic import subtract_product
from distarray.primitives.factoring.cyclic_grid import CyclicGrid

_LEAF = 8
"""Below this many rows or columns, recursion costs more than matrix products save."""


def _substitute(triangle: Block, sides: Block, *, upper: bool = False, unit: bool = False) -> None:
    """Overwrite `sides` with ``inv(triangle) @ sides``. Only the one triangle is read."""
    if not sides.size or lapack.substitute(triangle, sides, upper, unit):
        return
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


def _lu_panel(backend: Backend, block: Block) -> tuple[Block, Block]:
    """Factor `block` in place. Returns its top square, and (from, to) for the rows that moved."""
    # The search for pivots is sequential, which would keep a device waiting.
    panel = np.array(backend.to_host(block), order="F")
    order, width = np.arange(len(panel)), panel.shape[1]
    swaps = lapack.factor(panel)
    if swaps is None:
        _pivot_columns(panel, order, 0, width)
    for row, pivot in enumerate(swaps or ()):
        order[row], order[pivot] = order[pivot], order[row]
    block[...] = backend.adopt(panel)
    moved, moves = np.flatnonzero(order != np.arange(len(order))), np.zeros((2, 2 * width), int)
    moves[:, : len(moved)] = order[moved], moved
    return block[:width], backend.adopt(moves)


def _is_odd(order: list[int]) -> bool:
    """Sort the permutation `order`, and tell whether that took an odd number of swaps."""
    odd = False
    for k in range(len(order)):
        while (other := order[k]) != k:
            order[k], order[other], odd = order[other], other, not odd
    return odd


class Elimination:
    """Gaussian elimination with partial pivoting, applied also to a matrix of right-hand `sides`.

    `a` is square or tall. `sides` has the working `dtype`, and is overwritten. Collective.
    """

    @np.errstate(all="ignore")
    def __init__(self, a: DistArray, dtype: DType, sides: DistArray | None = None) -> None:
        self.factors = matrix = CyclicGrid(a, dtype)
        """U, and L below its diagonal, as LAPACK leaves them."""
        self._sides, self._dtype = sides, dtype
        self._strips = None if sides is None else matrix.dealt(sides)
        n, backend = len(a), matrix.backend
        self.pivots = np.empty(a.shape[1], dtype)
        """The diagonal of U, the same on all ranks."""
        self.rows = rows = np.arange(n)
        """The order of the rows of `a` in ``L @ U``."""
        for panel in matrix.panels:
            start, stop = panel
            shapes = [((stop - start,) * 2, dtype), ((2, 2 * (stop - start)), rows.dtype)]
            square, moves = matrix.factor(panel, n, shapes, partial(_lu_panel, backend))
            self.pivots[start:stop] = backend.to_host(square.diagonal())
            moves = backend.to_host(moves)
            sources, targets = start + moves[:, moves[0] != moves[1]]
            rows[targets] = rows[sources]
            below = matrix.along_rows(panel, stop, n, dtype)
            matrix.move_rows(matrix.local.columns_before(start), sources, targets)
            for strip in [matrix.local.columns_from(stop), *self._own_sides()]:
                if strip.shape[1]:
                    matrix.move_rows(strip, sources, targets)
                    top = matrix.along_columns(
                        panel, strip, partial(_substitute, square, unit=True)
                    )
                    subtract_product(strip[matrix.before(stop) :], below, top)
        self.sign = -1 if _is_odd(rows.tolist()) else 1
        """The determinant of the row swaps."""
        self._store_sides()

    def _own_sides(self) -> list[Block]:
        return [] if self._strips is None else [self._strips._block]

    def _store_sides(self) -> None:
        if self._sides is not None and self._strips is not None:
            self.factors.store(self._strips, self._sides)

    @np.errstate(all="ignore")
    def back_substitute(self) -> None:
        """Turn the right-hand sides into solutions. Collective."""
        if not self.pivots.all():
            raise np.linalg.LinAlgError("Singular matrix")
        matrix, (strip,) = self.factors, self._own_sides()
        for panel in reversed(matrix.panels):
            upper = matrix.along_rows(panel, 0, panel[1], self._dtype)
            above = matrix.before(panel[0])
            if strip.shape[1]:
                solve = partial(_substitute, upper[above:], upper=True)
                subtract_product(
                    strip[:above], upper[:above], matrix.along_columns(panel, strip, solve)
                )
        self._store_sides()


def _cholesky_square(xp: Any, block: Block) -> list[Block]:
    block[...] = xp.linalg.cholesky(block)
    return [block]


@np.errstate(all="ignore")
def lower_cholesky(a: DistArray, dtype: DType) -> CyclicGrid[DistArray]:
    """The Cholesky factor of the Hermitian matrix that has the lower triangle of `a`."""
    matrix = CyclicGrid(a, dtype)
    kernel = partial(_cholesky_square, matrix.backend.xp)
    for panel in matrix.panels:
        start, stop = panel
        (square,) = matrix.factor(panel, stop, [((stop - start,) * 2, dtype)], kernel)
        done = matrix.before(stop)
        if (strip := matrix.columns(panel)) is not None:
            strip[: matrix.before(start)] = 0
            solved = strip[done:].T.copy()
            _substitute(square.conj(), solved)
            strip[done:] = solved.T
        below = matrix.along_rows(panel, stop, len(a), dtype)
        beside, taken = matrix.turned(below, stop).conj(), 0
        for (first, last), strip in matrix.local.own_panels():
            if first >= stop:
                skip, columns = (
                    matrix.before(first),
                    beside[taken : (taken := taken + last - first)],
                )
                subtract_product(strip[skip:], below[skip - done :], columns.T)
    return matrix
