"""Window functions for signal processing. Each rank computes its own part; nothing is sent."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays.registry import creator
from distarray.routines.creation.basics import ones
from distarray.routines.creation.ranges import arange


def _real(number: Any) -> Any:
    """`number` as a float64, or as a long double if it is one."""
    return np.array([0.0, np.asarray(number)[()]])[1]


def _taper(length: Any, shape: Callable[[Any, float], Any], where: dict[str, Any]) -> Any:
    """``shape(n, span)``, for `length` values of n that go evenly from -span to span."""
    length = _real(length)
    if length <= 1:
        return ones(int(length == 1), length.dtype, **where)
    return shape(arange(1 - length, length, 2.0, **where), length - 1)


@creator(np.bartlett)
def bartlett(M: int, **where: Any) -> Any:
    """As ``numpy.bartlett``."""
    return _taper(M, lambda n, span: 1 - abs(n) / span, where)


@creator(np.blackman)
def blackman(M: int, **where: Any) -> Any:
    """As ``numpy.blackman``."""

    def shape(n: Any, span: float) -> Any:
        return 0.42 + 0.5 * np.cos(np.pi * n / span) + 0.08 * np.cos(2 * np.pi * n / span)

    return _taper(M, shape, where)


@creator(np.hamming)
def hamming(M: int, **where: Any) -> Any:
    """As ``numpy.hamming``."""
    return _taper(M, lambda n, span: 0.54 + 0.46 * np.cos(np.pi * n / span), where)


@creator(np.hanning)
def hanning(M: int, **where: Any) -> Any:
    """As ``numpy.hanning``."""
    return _taper(M, lambda n, span: 0.5 + 0.5 * np.cos(np.pi * n / span), where)


@creator(np.kaiser)
def kaiser(M: int, beta: float, **where: Any) -> Any:
    """As ``numpy.kaiser``."""
    beta = _real(beta)
    return _taper(
        M, lambda n, span: np.i0(beta * np.sqrt(1 - (n / span) ** 2)) / np.i0(beta), where
    )
