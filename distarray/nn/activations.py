"""Activations. Those that work element by element send nothing."""

import math
import operator
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.polynomial import chebyshev

from distarray.autodiff.recording import primitive
from distarray.autodiff.zeros import mending
from distarray.nn.kernels import Job, rowwise, run_job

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


def _normal_cdf(x: Any) -> Any:
    # NumPy has no erf, so the normal distribution's tail is interpolated from the one in `math`.
    z = np.minimum(np.abs(x) * math.sqrt(0.5), _TAIL_END)
    unit = _to_unit(z)
    tail: Any = 0.0
    for coefficient in reversed(_tail_coefficients(22 if x.dtype.itemsize > 4 else 10)):
        tail = tail * unit + coefficient
    tail = 0.5 * tail * np.exp(-z * z)
    return np.where(x < 0, tail, 1 - tail)


def _exact_gelu(x: Any) -> Any:
    return x * _normal_cdf(x)


def _exact_gelu_back(g: Any, x: Any) -> list[Any]:
    return [g * (_normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi))]


_LINEAR, _CUBIC = math.sqrt(2 / math.pi), 0.044715 * math.sqrt(2 / math.pi)


def _tanh_gelu(x: Any) -> Any:
    return (0.5 * np.tanh(x * (_LINEAR + _CUBIC * x * x)) + 0.5) * x


def _tanh_gelu_back(g: Any, x: Any) -> list[Any]:
    square = x * x
    t = np.tanh(x * (_LINEAR + _CUBIC * square))
    return [0.5 * g * (1 + t + x * (1 - t * t) * (_LINEAR + 3 * _CUBIC * square))]


def _over_sigmoid(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 + np.exp(-x)


def _silu(x: Any) -> Any:
    return x / _over_sigmoid(x)


def _silu_back(g: Any, x: Any) -> list[Any]:
    sigmoid = 1 / _over_sigmoid(x)
    return [(x * (1 - sigmoid) + 1) * sigmoid * g]


def _softmax(x: Any, axis: int) -> Any:
    weights = np.exp(x - x.max(axis=axis, keepdims=True))
    return weights / weights.sum(axis=axis, keepdims=True)


def _softmax_back(g: Any, x: Any, axis: int) -> list[Any]:
    weights = _softmax(x, axis)
    return [weights * (g - (g * weights).sum(axis=axis, keepdims=True))]


def _log_softmax(x: Any, axis: int) -> Any:
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=axis, keepdims=True))


def _log_softmax_back(g: Any, x: Any, axis: int) -> list[Any]:
    return [g - _softmax(x, axis) * g.sum(axis=axis, keepdims=True)]


@primitive("x", x=mending(lambda g, ans: g * (ans > 0)))
def _relu(x: Any) -> Any:
    return np.maximum(x, 0)


def relu(input: Any) -> Any:
    """``max(input, 0)``.

    Parameters
    ----------
    input : array
        Plain or distributed.

    Examples
    --------
    >>> da.nn.relu(da.array([-1.0, 2.0])).tolist()
    [0.0, 2.0]
    """
    return _relu(input)


def gelu(input: Any, approximate: str = "none") -> Any:
    """`input` times its normal distribution function.

    Parameters
    ----------
    input : array
        Plain or distributed.
    approximate : str
        "none", or "tanh" for GPT-2's approximation.

    Examples
    --------
    >>> da.nn.gelu(da.array([0.0, 10.0])).tolist()
    [0.0, 10.0]
    """
    if approximate not in ("none", "tanh"):
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    if approximate == "tanh":
        return run_job(rowwise, (_tanh_gelu, _tanh_gelu_back, ()), input)
    return run_job(rowwise, (_exact_gelu, _exact_gelu_back, ()), input)


def silu(input: Any) -> Any:
    """`input` times its sigmoid.

    Parameters
    ----------
    input : array
        Plain or distributed.

    Examples
    --------
    >>> da.nn.silu(da.zeros(2)).tolist()
    [0.0, 0.0]
    """
    return run_job(rowwise, (_silu, _silu_back, ()), input)


def _along(function: Any, pullback: Any, dim: int, x: Any) -> Job:
    axis = normalize_axis_index(dim, x.ndim)
    return rowwise(partial(function, axis=axis), partial(pullback, axis=axis), (axis,), x)


def softmax(input: Any, dim: int = -1) -> Any:
    """Exponentials that sum to 1 along `dim`. Two small all-reduces if that axis is sharded.

    Parameters
    ----------
    input : array
        Plain or distributed.
    dim : int
        The axis along which values are normalised.

    Examples
    --------
    >>> da.nn.softmax(da.zeros(4)).tolist()
    [0.25, 0.25, 0.25, 0.25]
    """
    return run_job(_along, (_softmax, _softmax_back, operator.index(dim)), input)


def log_softmax(input: Any, dim: int = -1) -> Any:
    """The logarithm of `softmax`, without its underflow.

    Parameters
    ----------
    input : array
        Plain or distributed.
    dim : int
        The axis along which values are normalised.

    Examples
    --------
    >>> da.nn.log_softmax(da.array([0.0, -1000.0])).tolist()
    [0.0, -1000.0]
    """
    return run_job(_along, (_log_softmax, _log_softmax_back, operator.index(dim)), input)
