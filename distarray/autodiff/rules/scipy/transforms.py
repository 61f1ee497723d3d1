"""Fourier, cosine and sine transforms, and sums of exponentials."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft, special

from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.rules.scipy.table import rule
from distarray.autodiff.rules.views import along
from distarray.autodiff.tape import refuse
from distarray.autodiff.zeros import mending
from distarray.scipy.calls import VERSIONS, call
from distarray.scipy.fft import fourier, trigonometric


def _family(names: str, *suffixes: str) -> list[Any]:
    return [getattr(fft, name + suffix) for name in names.split() for suffix in ("", *suffixes)]


@rule(*_family("fft ifft rfft irfft hfft ihfft", "2", "n"), by="x")
def _fourier(function: Any, x: Any, **options: Any) -> Any:
    return fourier.by_numpy(function.__name__.rstrip("2n"), as_operand(x), **options)


@rule(fft.fftshift, fft.ifftshift, special.softmax, special.log_softmax, by="x")
def _as_distributed(function: Any, x: Any, **options: Any) -> Any:
    """The distributed version is made of NumPy's functions, which have rules."""
    return VERSIONS[function].function(x=as_operand(x), **options)


def ends_scaled(x: Any, axes: Sequence[int], ends: Sequence[int], factor: float) -> Any:
    """`x`, with the elements at the positions `ends` of each of `axes` multiplied by `factor`."""
    x = x.copy() if ends else x
    for axis in axes:
        for end in ends:
            part = along(x, axis, slice(end, end + 1 or None))
            part *= factor
    return x


def _trigonometric_transposed(g: Any, name: str, axes: Any, options: dict[str, Any]) -> Any:
    """Types 2 and 3 are each other's transposes, but for the terms at the ends that count half."""
    kind, norm, orthogonalize = options["type"], options["norm"], options["orthogonalize"]
    partner = {2: 3, 3: 2}.get(kind, kind)
    *_, halved, doubled = trigonometric.FORMS[name[-3:], partner if name[0] == "i" else kind]
    if orthogonalize or (orthogonalize is None and norm == "ortho"):
        halved = doubled = []
    turned = _trigonometric(
        ends_scaled(g, axes, doubled, 2), name, axes, options | {"type": partner}
    )
    return ends_scaled(turned, axes, halved, 0.5)


@primitive("x name axes options", x=_trigonometric_transposed)
def _trigonometric(x: Any, name: str, axes: Any, options: dict[str, Any]) -> Any:
    return call(getattr(fft, f"{name}n"), x, axes=axes, **options)


@rule(*_family("dct idct dst idst", "n"), by="x")
def _cosine_or_sine(function: Any, x: Any, overwrite_x: bool, **options: Any) -> Any:
    x = as_operand(x)
    lengths, axes = fourier.lengths_and_axes(x, options)
    if x.dtype.kind == "c":  # SciPy ignores the keyword for complex numbers.
        options["orthogonalize"] = None
    for n, axis in zip(lengths, axes):
        if n is not None and n < 1:
            raise ValueError(f"invalid number of data points ({n}) specified")
        if n is not None and n != x.shape[axis]:
            margins = [(0, max(n - m, 0) * (k == axis)) for k, m in enumerate(x.shape)]
            x = np.pad(along(x, axis, slice(n)), margins)
    return _trigonometric(x, function.__name__.rstrip("n"), tuple(axes), options)


def _shares(a: Any, ans: Any) -> Any:
    """Each term's share of the sum. Terms that are zero have none, even if all are."""
    return np.exp(a - np.where(ans == -np.inf, 0, ans))


@primitive("a axis", a=mending(lambda g, a, ans: g * _shares(a, ans)))
def _log_of_sum(a: Any, axis: Any) -> Any:
    return call(special.logsumexp, a, axis, keepdims=True)


@rule(special.logsumexp, by="a b")
def _logsumexp(function: Any, a: Any, axis: Any, b: Any, keepdims: bool, return_sign: bool) -> Any:
    a, b = as_operand(a), as_operand(b)
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        refuse("logsumexp has no derivative rule for complex numbers. Give it one with custom_vjp")
    if b is not None:
        a, b = np.broadcast_arrays(a, b)
    result = _log_of_sum(np.atleast_1d(a if b is None else np.where(b == 0, -np.inf, a)), axis)
    mean = np.ones_like(result) if b is None else (b * _shares(a, result)).sum(axis, keepdims=True)
    if b is not None:
        result = result + np.log(abs(mean) if return_sign else mean)
    results = [x if keepdims else x.squeeze(axis)[()] for x in (result, np.sign(mean))]
    return tuple(results) if return_sign else results[0]
