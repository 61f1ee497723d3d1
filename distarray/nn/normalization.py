"""Normalisation over the last axes. It sends nothing unless one of those is sharded."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from distarray.nn.kernels import Job, float_type, rowwise, run_job, wide_type


def as_shape(shape: int | Sequence[int]) -> tuple[int, ...]:
    """A ``normalized_shape`` argument as a tuple."""
    return tuple(shape) if isinstance(shape, (tuple, Sequence)) else (shape,)


def _normalization(
    shape: tuple[int, ...], eps: float | None, centre: bool, scaled: bool, x: Any, *given: Any
) -> Job:
    """`given` are the weight, if the result is `scaled`, and perhaps a bias."""
    if x.shape[x.ndim - len(shape) :] != shape or any([p.shape != shape for p in given]):
        raise ValueError(
            f"normalising over {shape} needs an input whose shape ends so, and parameters of that "
            f"shape, not {', '.join(str(array.shape) for array in (x, *given))}"
        )
    axes, count = tuple(range(-len(shape), 0)), prod(shape)

    shifted = len(given) > scaled
    eps = float(np.finfo(wide_type(float_type(x))).eps if eps is None else eps)

    def mean(y: Any) -> Any:
        return np.add.reduce(y, axes, keepdims=True) / count

    def standardized(y: Any) -> tuple[Any, Any]:
        y = y - mean(y) if centre else y
        spread = np.sqrt(mean(y * y) + eps)
        return y / spread, spread

    def normalize(y: Any, *parameters: Any) -> Any:
        y = standardized(y)[0]
        if scaled:
            y *= parameters[0]
        if shifted:
            y += parameters[-1]
        return y

    def pullback(g: Any, y: Any, *parameters: Any) -> list[Any]:
        y, spread = standardized(y)
        inner = g * parameters[0] if scaled else g
        by_input = inner - y * mean(inner * y)
        by_input = (by_input - mean(inner) if centre else by_input) / spread
        return [by_input, *([g * y] if scaled else []), *([+g] if shifted else [])]

    return rowwise(normalize, pullback, axes, x, *given)


def layer_norm(
    input: Any,
    normalized_shape: int | Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    """`input` with mean 0 and variance 1 over its last axes, times `weight`, plus `bias`.

    Parameters
    ----------
    input : array
        Plain or distributed.
    normalized_shape : int or tuple of int
        The lengths of the last axes, over which values are normalised.
    weight, bias : array, optional
        Of `normalized_shape`.
    eps : float
        It is added to the variance.

    Examples
    --------
    >>> da.nn.layer_norm(da.array([[1.0, 3.0]]), 2, eps=0).tolist()
    [[-1.0, 1.0]]
    """
    given = [x for x in (weight, bias) if x is not None]
    settings = as_shape(normalized_shape), float(eps), True, weight is not None
    return run_job(_normalization, settings, input, *given)


def rms_norm(
    input: Any, normalized_shape: int | Sequence[int], weight: Any = None, eps: float | None = None
) -> Any:
    """`input` with mean square 1 over its last axes, times `weight`.

    Parameters
    ----------
    input : array
        Plain or distributed.
    normalized_shape : int or tuple of int
        The lengths of the last axes, over which values are normalised.
    weight : array, optional
        Of `normalized_shape`.
    eps : float, optional
        It is added to the mean square. The default is the machine epsilon of the input, or of
        float32 if that is wider.

    Examples
    --------
    >>> da.nn.rms_norm(da.array([[2.0, -2.0]]), 2, eps=0).tolist()
    [[1.0, -1.0]]
    """
    given = () if weight is None else (weight,)
    settings = as_shape(normalized_shape), eps and float(eps), False, weight is not None
    return run_job(_normalization, settings, input, *given)
