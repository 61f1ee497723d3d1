"""Norms and powers of sparse matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy.sparse import linalg

from distarray.scipy.calls import call, version
from distarray.scipy.sparse.legacy import matrix_power
from distarray.scipy.sparse.matrices import SparseArray


@version(linalg.norm, on_host=False, gathers="an infinite or negative `ord` along one axis")
def _norm(x: Any, ord: Any, axis: Any) -> Any:
    if not isinstance(x, SparseArray):
        raise TypeError("input is not sparse. use numpy.linalg.norm")
    linalg.norm(x._scipys("csr")(np.diag([1.0, 2, 3])), ord, axis)
    axes = (0, 1) if axis is None else normalize_axis_tuple(axis, 2)
    a: Any = SparseArray(x._stored, x._device, x._turned)
    if len(axes) == 1:
        if ord in (0, 1):
            return abs(a).sum(axes) if ord else a.count_nonzero(axes)
        power = 2 if ord is None else ord
        return (abs(a) ** power).sum(axes) ** (1 / power) if 0 < power < np.inf else NotImplemented
    if ord in (None, "f", "fro"):
        return np.linalg.norm(a._stored.values.to_device(x._device))
    if ord == 2:
        return call(linalg.svds, a, 1, return_singular_vectors=False)[0]
    sums = abs(a).sum(axes[abs(ord) != 1])
    return sums.max() if ord > 0 else sums.min()


@version(linalg.matrix_power, on_host=False)
def _matrix_power(A: Any, power: Any) -> Any:
    return matrix_power(A, power) if isinstance(A, SparseArray) else NotImplemented
