"""Sums of products in which a factor of zero wins over infinity and NaN, as gradients need."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

zero_wins: ContextVar[bool] = ContextVar("zero_wins", default=False)
"""Whether contractions of sharded arrays run their kernels `without_zero_terms`."""


def without_zero_terms(product: Callable[..., Any], *factors: Any, **options: Any) -> Any:
    """``product(*factors)``, which is linear in each, less the terms that have a factor of zero."""
    result = product(*factors, **options)
    if not np.isnan(result).any():
        return result
    nonzero = [(x != 0).astype(x.dtype) for x in factors]
    is_wrong = np.isnan(result)
    for k, x in enumerate(factors):
        # This counts the terms in which x is not finite, and no other factor is zero.
        counts = product(*nonzero[:k], (~np.isfinite(x)).astype(x.dtype), *nonzero[k + 1 :])
        is_wrong = is_wrong & (counts == 0)
    finite = product(*[np.where(np.isfinite(x), x, np.zeros_like(x)) for x in factors])
    mended = np.where(is_wrong, finite, result)
    if "out" not in options:
        return mended
    result[...] = mended
    return result


def guarded(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, as `zero_wins` asks for it."""
    return partial(without_zero_terms, kernel) if zero_wins.get() else kernel
