"""Sums of exponentials, shifted by their largest term so that they do not overflow."""

from typing import Any

import numpy as np
from scipy import special

from distarray.scipy.calls import version


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = x.max(axis, keepdims=True)
    return np.where(np.isfinite(peak), peak, 0)


@version(special.softmax, on_host=False)
def _softmax(x: Any, axis: Any) -> Any:
    terms = np.exp(x - x.max(axis, keepdims=True))
    return terms / terms.sum(axis, keepdims=True)


@version(special.log_softmax, on_host=False)
@np.errstate(divide="ignore")
def _log_softmax(x: Any, axis: Any) -> Any:
    shifted = x - _finite_peak(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@version(special.logsumexp, on_host=False, gathers="complex numbers, `b` or `return_sign`")
@np.errstate(divide="ignore", over="ignore")
def _logsumexp(a: Any, axis: Any, b: Any, keepdims: bool, return_sign: bool) -> Any:
    if b is not None or return_sign or np.iscomplexobj(a) or not np.size(a):
        return NotImplemented
    x = np.stack(a) if isinstance(a, (list, tuple)) else a
    x = x if x.dtype.kind == "f" else x.astype(float)
    peak = _finite_peak(x, axis)
    # The largest terms are counted apart, so that a sum near 1 keeps its digits.
    ties = (x == peak).sum(axis, x.dtype, keepdims=True)
    rest = np.where(x == peak, 0, np.exp(x - peak)).sum(axis, keepdims=True)
    result = peak + np.log1p(ties - 1 + rest)
    return result if keepdims else result.squeeze(axis)[()]
