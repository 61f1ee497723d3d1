"""Activations. Those that work element by element send nothing."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.polynomial import chebyshev

from distarray.nn.kernels import as_array, rowwise

_TAIL_END = 26.0
"""Beyond this, erfc underflows."""
_TAIL_CENTRE = 3.0


def _to_unit(z: Any) -> Any:
    """Map [0, _TAIL_END] onto [-1, 1] so that ``erfc(z) * exp(z**2)`` is nearly a polynomial."""
    return z / (z + _TAIL_CENTRE) * (2 * (_TAIL_END + _TAIL_CENTRE) / _TAIL_END) - 1


@cache
def _tail_coefficients(degree: int) -> list[float]:
    def scaled_tail(units: Any) -> Any:
        ratios = (units + 1) * _TAIL_END / (2 * (_TAIL_END + _TAIL_CENTRE))
        points = _TAIL_CENTRE * ratios / (1 - ratios)
        return np.array([math.erfc(z) * math.exp(z * z) for z in points])

    return list(map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(scaled_tail, degree))))


def _exact_gelu(x: Any) -> Any:
    # NumPy has no erf, so the normal distribution's tail is interpolated from the one in `math`.
    z = np.minimum(np.abs(x) * math.sqrt(0.5), _TAIL_END)
    unit = _to_unit(z)
    tail: Any = 0.0
    for coefficient in reversed(_tail_coefficients(22 if x.dtype.itemsize > 4 else 10)):
        tail = tail * unit + coefficient
    tail = 0.5 * tail * np.exp(-z * z)
    return x * np.where(x < 0, tail, 1 - tail)


def _tanh_gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * x * (1 + 0.044715 * x * x)))


def _silu(x: Any) -> Any:
    return x * np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _softmax(x: Any, axis: int) -> Any:
    weights = np.exp(x - x.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def relu(input: Any) -> Any:
    """``max(input, 0)``."""
    return np.maximum(input, 0)


def gelu(input: Any, approximate: str = "none") -> Any:
    """`input` times its normal distribution function, or with "tanh" GPT-2's approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return rowwise(_tanh_gelu if approximate == "tanh" else _exact_gelu, (), as_array(input))


def silu(input: Any) -> Any:
    """`input` times its sigmoid."""
    return rowwise(_silu, (), as_array(input))


def softmax(input: Any, dim: int = -1) -> Any:
    """Exponentials that sum to 1 along `dim`. Two small all-reduces if that axis is sharded."""
    x = as_array(input)
    return rowwise(partial(_softmax, axis=dim), (normalize_axis_index(dim, x.ndim),), x)


def log_softmax(input: Any, dim: int = -1) -> Any:
    """The logarithm of `softmax`, without its underflow."""
    x = as_array(input)
    return rowwise(partial(_log_softmax, axis=dim), (normalize_axis_index(dim, x.ndim),), x)
