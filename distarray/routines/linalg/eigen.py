"""Eigenvalues. One sharded matrix is left to the gather, unless it is Hermitian and large."""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.registry import routine
from distarray.layout.lattice import FEW_RANKS
from distarray.routines.linalg import large
from distarray.routines.linalg.stacks import check_matrices, packed, stacked

_LEAST_SHARED = 1024
"""Below this order, a message for each column takes longer than LAPACK does for the whole."""


def _is_worth_sharing(a: DistArray) -> bool:
    """Our method takes two to three times as long as LAPACK's, which a few ranks just repeat."""
    many = a._mesh.size > FEW_RANKS and a.device == "cpu" and not a._layout.replicated
    return large.is_large(a) or (many and a.ndim == 2 and len(a) >= _LEAST_SHARED)


def _each(kernel: Any, a: DistArray) -> Any:
    check_matrices(a, square=True)
    return stacked(kernel, [a]) if a.ndim > 2 else NotImplemented


def _hermitian(name: str, a: DistArray, UPLO: str = "L") -> Any:
    check_matrices(a, square=True)
    if _is_worth_sharing(a):
        return large.eigh(a, UPLO, vectors=name == "eigh")
    return _each(lambda linalg, block: getattr(linalg, name)(block, UPLO), a)


routine(np.linalg.eigh, gathers=large.IF_SMALL)(partial(_hermitian, "eigh"))
routine(np.linalg.eigvalsh, gathers=large.IF_SMALL)(partial(_hermitian, "eigvalsh"))


def _complex(block: Any) -> Any:
    """Before 2.5, NumPy's results are real if all eigenvalues are, which no rank can tell."""
    return block.astype(np.result_type(block.dtype, np.complex64), copy=False)


def _all_real(a: DistArray, values: DistArray) -> bool:
    narrows = np.linalg.eigvals(np.ones((1, 1), a.dtype)).dtype.kind != "c"
    return narrows and not values.imag.any()


@routine(np.linalg.eigvals, gathers="one sharded matrix; a stack of them is distributed")
def eigvals(a: DistArray) -> Any:
    values = _each(lambda linalg, block: _complex(linalg.eigvals(block)), a)
    return values.real if values is not NotImplemented and _all_real(a, values) else values


@routine(np.linalg.eig, gathers="one sharded matrix; a stack of them is distributed")
def eig(a: DistArray) -> Any:
    def kernel(linalg: Any, block: Any) -> Any:
        pair = linalg.eig(block)
        return packed(pair, list(map(_complex, pair)))

    pair = _each(kernel, a)
    if pair is not NotImplemented and _all_real(a, pair[0]):
        return packed(pair, [x.real for x in pair])
    return pair
