"""Householder reductions of one large matrix in host memory: triangular, tridiagonal, bidiagonal.

The matrix is dealt out in panels of columns. Reflections are ``1 - tau * outer(v, conj(v))``, with
LAPACK's choice of signs. Those of a panel are gathered, and applied to the rest by matrix products.
"""

from functools import partial
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import A
from distarray.primitives.factoring.cyclic import CyclicMatrix, subtract_product

_TWO_SIDED_WIDTH = 64
"""In a two-sided reduction every rank repeats the work within a panel, so panels are narrow."""


def _compact(vectors: Block, scales: Block) -> Block:
    """The triangle T for which the reflections' product is ``1 - V @ T @ V.conj().T``."""
    overlaps, triangle = vectors.conj().T @ vectors, np.diag(scales)
    for k in range(1, len(scales)):
        triangle[:k, k] = -scales[k] * (triangle[:k, :k] @ overlaps[:k, k])
    return triangle


class Reflections:
    """A unitary matrix, as panels of reflections. Each panel is kept by one rank."""

    def __init__(self, mesh: DeviceMesh, dtype: DType) -> None:
        self._group, self._dtype = mesh._transport, dtype
        self._panels: list[tuple[int, tuple[int, ...], list[Block]]] = []

    def append(self, start: int, vectors: Block, scales: Block) -> None:
        """Multiply, on the right, by reflections, known to all, of the rows from `start` on."""
        mine = len(self._panels) % self._group.size == self._group.rank
        kept = [np.ascontiguousarray(vectors), _compact(vectors, scales)] if mine else []
        self._panels.append((start, vectors.shape, kept))

    def apply(self, columns: Block, first: int | None = None) -> None:
        """Multiply this rank's whole `columns` by the matrix, in place. Collective.

        If they are the identity's, from column `first` on, zeros are skipped.
        """
        for k, (start, shape, kept) in reversed(list(enumerate(self._panels))):
            parts = kept or [np.empty(each, self._dtype) for each in (shape, (shape[1],) * 2)]
            for part in parts:
                self._group.broadcast([part], k % self._group.size, HOST)
            vectors, triangle = parts
            target = columns[
                start : start + shape[0], 0 if first is None else max(start - first, 0) :
            ]
            subtract_product(target, vectors, triangle @ (vectors.conj().T @ target))


def _factor_panel(start: int, block: Block) -> list[Block]:
    raw, scales = np.linalg.qr(block[start:], "raw")
    block[start:] = raw.T
    return [raw.T[:, : len(scales)], scales]


def triangulate(x: A, dtype: DType) -> tuple[CyclicMatrix[A], Reflections, Block]:
    """``x = Q @ R``: R with the reflections' vectors below its diagonal, Q, and their scales."""
    matrix, q, m = CyclicMatrix(x, dtype), Reflections(x._mesh, dtype), x.shape[0]
    all_scales = np.empty(min(x.shape), dtype)
    for start, stop in [panel for panel in matrix.panels if panel[0] < m]:
        count = min(stop, m) - start
        shapes = [((m - start, count), dtype), ((count,), dtype)]
        vectors, scales = matrix.share((start, stop), shapes, partial(_factor_panel, start))
        vectors[:count] = np.tril(vectors[:count], -1) + np.eye(count)
        all_scales[start:stop] = scales
        q.append(start, vectors, scales)
        rest = matrix.columns_from(stop)[start:]
        inner = _compact(vectors, scales).conj().T @ (vectors.conj().T @ rest)
        subtract_product(rest, vectors, inner)
    return matrix, q, all_scales


def _reflection(x: Block, vector: Block) -> tuple[Any, float]:
    """Fill in the `vector` whose adjoint reflection makes `x` a real number and zeros.

    Returns its scale and that number.
    """
    vector[0], largest = 1, abs(x).max()
    if largest < 1e-150:  # Far below rounding in a matrix whose largest element is about 1.
        return 0, 0.0
    length = -np.copysign(largest * np.linalg.norm(x / largest), x[0].real)
    vector[1:] = x[1:] / (x[0] - length)
    return (length - x[0]) / length, length


def _lower_rows(start: int, block: Block) -> list[Block]:
    return [block[start:].T]


class _Remainder:
    """What is left of a matrix from a panel on, as ``stored - left.T @ conj(right)``.

    The updates are put off until the panel ends. Indices count from its first row and column.
    """

    def __init__(self, matrix: CyclicMatrix[A], panel: tuple[int, int], x: A, dtype: DType) -> None:
        (start, stop), (m, n) = panel, x.shape
        self.width, self._matrix, self._count = stop - start, matrix, 0
        shapes = [((self.width, m - start), dtype)]
        (self._panel,) = matrix.share(panel, shapes, partial(_lower_rows, start))
        self._stored = matrix.columns_from(start)[start:]
        self._own = matrix.indices_from(start) - start
        self._left, self._right = (np.zeros((2 * self.width, k - start), dtype) for k in (m, n))

    def _updates(self) -> tuple[Block, Block]:
        return self._left[: self._count], self._right[: self._count]

    def subtract(self, left: Block, right: Block) -> None:
        """Take ``outer(left, conj(right))`` away."""
        self._left[self._count], self._right[self._count] = left, right
        self._count += 1

    def column(self, j: int) -> Block:
        """A column of the panel. Local."""
        left, right = self._updates()
        return self._panel[j] - right[:, j].conj() @ left

    def row_and_product(self, j: int, u: Block) -> Block:
        """The conjugate of row `j`, and the adjoint times `u`, which is zero before `j`."""
        left, right = self._updates()
        parts = np.zeros((2, right.shape[1]), u.dtype)
        parts[0, self._own], parts[1, self._own] = self._stored[j], u[j:].conj() @ self._stored[j:]
        inner = np.stack([left[:, j], left @ u.conj()])
        return self._matrix.total(parts).conj() - inner.conj() @ right

    def product(self, v: Block) -> Block:
        """The matrix times `v`."""
        left, right = self._updates()
        return self._matrix.total(self._stored @ v[self._own]) - (right @ v.conj()).conj() @ left

    def finish(self) -> None:
        """Store the updates."""
        (left, right), skip = self._updates(), int(self._own.searchsorted(self.width))
        later = self._stored[self.width :, skip:]
        subtract_product(later, left.T[self.width :], right[:, self._own[skip:]].conj())


def tridiagonalize(x: A, dtype: DType) -> tuple[Block, Block, Reflections]:
    """``x = Q @ T @ Q.conj().T``, for a Hermitian `x` with elements of about 1.

    Returns the two real diagonals of T, and Q.
    """
    n, matrix = x.shape[0], CyclicMatrix(x, dtype, _TWO_SIDED_WIDTH)
    diagonal, beside, q = np.empty(n), np.empty(n - 1), Reflections(x._mesh, dtype)
    for start, stop in matrix.panels:
        rest = _Remainder(matrix, (start, stop), x, dtype)
        vectors, scales = np.zeros((rest.width, n - start), dtype), np.zeros(rest.width, dtype)
        for j, v in enumerate(vectors):
            column = rest.column(j)
            diagonal[start + j] = column[j].real
            if start + j < n - 1:
                scales[j], beside[start + j] = _reflection(column[j + 1 :], v[j + 1 :])
                w = scales[j] * rest.product(v)
                w -= scales[j] / 2 * np.vdot(w, v) * v
                rest.subtract(v, w)
                rest.subtract(w, v)
        rest.finish()
        q.append(start, vectors.T, scales)
    return diagonal, beside, q


def bidiagonalize(x: A, dtype: DType) -> tuple[Block, Reflections, Reflections]:
    """``x = Q @ B @ P.conj().T``, for an `x` with elements of about 1 that is not wide.

    Returns the real elements of the upper bidiagonal B, row by row, then Q and P.
    """
    (m, n), matrix = x.shape, CyclicMatrix(x, dtype, _TWO_SIDED_WIDTH)
    elements, q, p = np.empty(2 * n - 1), Reflections(x._mesh, dtype), Reflections(x._mesh, dtype)
    for start, stop in matrix.panels:
        rest = _Remainder(matrix, (start, stop), x, dtype)
        us, vs = (np.zeros((rest.width, k - start), dtype) for k in (m, n))
        taus, pis = np.zeros((2, rest.width), dtype)
        for j, (u, v) in enumerate(zip(us, vs)):
            taus[j], elements[2 * (start + j)] = _reflection(rest.column(j)[j:], u[j:])
            if start + j < n - 1:
                row, product = rest.row_and_product(j, u)
                rest.subtract(u, taus[j] * product)
                row -= taus[j] * product
                pis[j], elements[2 * (start + j) + 1] = _reflection(row[j + 1 :], v[j + 1 :])
                rest.subtract(pis[j] * rest.product(v), v)
        rest.finish()
        q.append(start, us.T, taus)
        p.append(start, vs.T, pis)
    return elements, q, p
