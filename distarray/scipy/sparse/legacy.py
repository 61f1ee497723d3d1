"""The rules of SciPy's older classes, such as ``csr_matrix``."""

from typing import Any

import numpy as np
from scipy import sparse

from distarray.arrays.array import DistArray
from distarray.arrays.operands import host_copy
from distarray.arrays.small import follow_policy
from distarray.primitives.movement.gathering import announce_gather
from distarray.scipy.sparse.matrices import KINDS, SparseArray, is_sparse


class SparseMatrix(SparseArray):
    """``*`` and ``**`` are matrix products. An ``np.matrix`` cannot be sharded, and so gathers."""

    _suffix = "matrix"

    def _dense(self, x: Any) -> Any:
        if isinstance(x, DistArray) and not x._layout.replicated:
            announce_gather(x.nbytes, "a sparse matrix's np.matrix result (a csr_array has none)")
        return host_copy(x).view(np.matrix)

    def _reduced(self, vector: DistArray, axis: Any) -> Any:
        if not vector.ndim:
            return self._shown(vector)
        return self._dense(vector[None] if self._along(axis) == self._turned else vector[:, None])

    def __mul__(self, other: Any) -> Any:
        is_number = not is_sparse(other) and not hasattr(other, "matvec") and not np.ndim(other)
        return super().__mul__(other) if is_number else self._product(other)

    def __rmul__(self, other: Any) -> Any:
        is_dense = not is_sparse(other) and np.ndim(other)
        return self._product(other, reflected=True) if is_dense else super().__rmul__(other)

    def __pow__(self, exponent: Any) -> Any:
        return matrix_power(self, exponent)

    def asfptype(self) -> Any:
        """The matrix with floating-point values."""
        return self.astype(np.result_type(self.dtype, np.float32), copy=False)

    def getH(self) -> Any:
        """The conjugate transpose."""
        return self.conj().T

    def get_shape(self) -> tuple[int, int]:
        """The shape."""
        return self.shape

    def getformat(self) -> str:
        """The format."""
        return self.format

    def getrow(self, i: int) -> Any:
        """Row `i`."""
        return self[i, :]

    def getcol(self, j: int) -> Any:
        """Column `j`."""
        return self[:, j]

    def getnnz(self, axis: Any = None) -> Any:
        """The number of stored entries, in all or along `axis`."""
        if axis is None:
            return self.nnz
        return self._shown(self._map(lambda values: np.ones(len(values), np.intp))._sum(axis, None))


KINDS.append(SparseMatrix)
follow_policy(SparseMatrix, ["__mul__", "__rmul__", "getnnz"])


def matrix_power(a: SparseArray, exponent: Any) -> Any:
    """`a` to a whole power, by squaring."""
    if a.shape[0] != a.shape[1]:
        raise TypeError("sparse matrix is not square")
    if exponent != int(exponent) or exponent < 0:
        raise ValueError("exponent must be an integer >= 0")
    if exponent > 1:
        half = matrix_power(a, int(exponent) // 2)
        return half @ half @ a if exponent % 2 else half @ half
    if exponent:
        return a.copy()
    stored = a._stored
    block = sparse.eye_array(*stored.block.shape, k=stored.span[0], dtype=a.dtype, format="coo")
    return a._like(stored.with_block(block)).todia()
