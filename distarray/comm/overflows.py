"""Floating-point errors that arise only when the ranks' parts of a sum or product are combined.

MPI's arithmetic reports none, but it sets the processor's flags on the ranks that do it.
"""

from cmath import isfinite
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.backends.insides import give_errors
from distarray.supervision.ledger import current

_LARGE = 1 << 14
"""From so many elements on, it is quicker to share the flags than to look at the result."""

_NAMES: dict[Any, bytes] = {
    **dict.fromkeys([np.dot, np.inner, np.tensordot, np.linalg.norm, np.cov], b"dot"),
    **{ufunc: ufunc.__name__.encode() for ufunc in (np.matmul, np.vecdot, np.matvec, np.vecmat)},
    **dict.fromkeys([np.vdot, np.einsum, np.correlate, np.convolve, np.polymul], b""),
    **dict.fromkeys([np.bincount, np.histogram, np.histogram2d, np.histogramdd], b""),
}
"""What NumPy's message calls the sum in a function, if not "reduce". In some it reports nothing."""


def may_have_erred(result: Block) -> bool:
    """Whether the flags are worth sharing. All ranks have the `result`, and so give one answer."""
    if (size := result.size) == 1:
        return not isfinite(result.item())
    return size >= _LARGE or bool(np.count_nonzero(np.isfinite(result)) < size)


def report(flags: int) -> None:
    """Warn or raise as ``np.errstate`` says, and as the function that is running would in NumPy."""
    if flags and (name := _NAMES.get(current.operation, b"reduce")):
        give_errors(name, flags)
