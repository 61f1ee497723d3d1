"""Fourier transforms. A transform's matrix is symmetric, so the pullback is a transform too."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.rules.views import along
from distarray.autodiff.table import define, expand
from distarray.autodiff.tape import innermost
from distarray.routines.fft.blocks import OPPOSITE_NORM


def _multiplicity(n: int, axis: int, g: Any) -> Any:
    """How often each frequency of the real transform of `n` points occurs in the full spectrum."""
    counts = np.full(n // 2 + 1, 2, np.finfo(g.dtype).dtype)
    counts[0], counts[-1] = 1, 2 if n % 2 and n > 1 else 1
    counts = counts.reshape(-1, *[1] * (g.ndim - axis - 1))
    model = innermost(g)
    return counts if isinstance(model, (np.ndarray, DistArray)) else np.asarray(counts, like=model)


def _pullback(g: Any, home: Any, function: Any, s: Any, axes: Any, norm: Any) -> Any:
    if function is np.fft.rfftn:
        halved = np.conjugate(g) / _multiplicity(s[-1], axes[-1], g)
        g = np.fft.irfftn(halved, s, axes, OPPOSITE_NORM[norm])
    elif function is np.fft.irfftn:
        spectrum = np.fft.rfftn(g, s, axes, OPPOSITE_NORM[norm])
        g = np.conjugate(spectrum) * _multiplicity(s[-1], axes[-1], g)
    else:
        g = function(g, s, axes, norm)
    for axis in axes:  # The transform has cut its input, or padded it.
        g = along(g, axis, slice(home.shape[axis]))
    missing = [(0, n - m) for n, m in zip(home.shape, g.shape)]
    return g if g.shape == home.shape else np.pad(g, missing)


@primitive("a function s axes norm", a=_pullback)
def _transform(a: Any, function: Any, s: tuple[int, ...], axes: tuple[int, ...], norm: Any) -> Any:
    return function(a, s, axes, norm)


def _add_family(one: Any, two: Any, many: Any) -> None:
    @expand(many)
    def over_axes(a: Any, s: Any = None, axes: Any = None, norm: Any = None) -> Any:
        a = as_operand(a)
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else axes
        axes = normalize_axis_tuple(axes, a.ndim)
        lengths = [a.shape[axis] for axis in axes]
        if many is np.fft.irfftn and s is None:
            lengths[-1] = 2 * (lengths[-1] - 1)
        if s is not None:
            lengths = [own if n == -1 else n for own, n in zip(lengths, s, strict=True)]
        return _transform(a, many, tuple(lengths), axes, norm)

    @expand(two)
    def over_two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
        return over_axes(a, s, axes, norm)

    @expand(one)
    def over_one(a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
        return over_axes(a, None if n is None else [n], [axis], norm)


_add_family(np.fft.fft, np.fft.fft2, np.fft.fftn)
_add_family(np.fft.ifft, np.fft.ifft2, np.fft.ifftn)
_add_family(np.fft.rfft, np.fft.rfft2, np.fft.rfftn)
_add_family(np.fft.irfft, np.fft.irfft2, np.fft.irfftn)
define(np.fft.fftshift, "x axes", x=lambda g, axes=None: np.fft.ifftshift(g, axes))
define(np.fft.ifftshift, "x axes", x=lambda g, axes=None: np.fft.fftshift(g, axes))


@expand(np.fft.hfft)
def _hfft(a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    return np.fft.irfft(np.conjugate(a), n, axis, OPPOSITE_NORM[norm])


@expand(np.fft.ihfft)
def _ihfft(a: Any, n: int | None = None, axis: int = -1, norm: Any = None) -> Any:
    return np.conjugate(np.fft.rfft(a, n, axis, OPPOSITE_NORM[norm]))
