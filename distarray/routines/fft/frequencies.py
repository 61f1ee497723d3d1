"""The frequencies that go with a spectrum, and shifts of the zero frequency."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.registry import plain_when_alone, routine
from distarray.routines.creation.ranges import arange


def _spacing(n: Any, d: Any) -> tuple[int, Any]:
    """The checked window length, and the distance between its frequencies."""
    n = np.asarray(n)[()] if isinstance(n, DistArray) else n
    if not isinstance(n, (int, np.integer)) or n < 0:
        raise ValueError(f"n should be a non-negative integer, not {n!r}")
    return int(n), 1.0 / (n * d)


def fftfreq(n: Any, d: Any = 1.0, device: Any = None, **where: Any) -> Any:
    """As ``numpy.fft.fftfreq``, but distributed. Takes ``mesh`` and ``placements``."""
    n, spacing = _spacing(n, d)
    cycles = arange(n, device=device, **where)
    cycles[(n + 1) // 2 :] -= n
    return cycles * spacing


def rfftfreq(n: Any, d: Any = 1.0, device: Any = None, **where: Any) -> Any:
    """As ``numpy.fft.rfftfreq``, but distributed. Takes ``mesh`` and ``placements``."""
    n, spacing = _spacing(n, d)
    return arange(n // 2 + 1, device=device, **where) * spacing


fftfreq = plain_when_alone(fftfreq, "fft.fftfreq")
rfftfreq = plain_when_alone(rfftfreq, "fft.rfftfreq")


def _rolled_by_half(x: Any, axes: Any, sign: int) -> Any:
    axes = tuple(range(x.ndim) if axes is None else axes if np.ndim(axes) else (axes,))
    return np.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


@routine(np.fft.fftshift)
def fftshift(x: DistArray, axes: Any = None) -> Any:
    return _rolled_by_half(x, axes, 1)


@routine(np.fft.ifftshift)
def ifftshift(x: DistArray, axes: Any = None) -> Any:
    return _rolled_by_half(x, axes, -1)
