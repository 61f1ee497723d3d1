"""The convolutions and the recursive filters of ``signal``."""

from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import ndimage, signal

from distarray.autodiff.cotangents import Home
from distarray.autodiff.keeping import is_sharded
from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.rules.calculus import lagged_products
from distarray.autodiff.rules.scipy.table import rule, untraced
from distarray.autodiff.tape import innermost, refuse
from distarray.autodiff.zeros import times
from distarray.scipy.calls import call
from distarray.scipy.signal import convolving, recursive

_FEW_TAPS = 256
"""Up to this many, a sum for each tap is cheaper than a transform of the sharded operands."""


def _unconvolved(g: Any, shape: Any, other: Any, part: Any, axes: Any) -> Any:
    """The cotangent of an operand of `shape`, if `g` is that of a `part` of the convolution."""
    full = [
        n + m - 1 if axis in axes else max(n, m)
        for axis, (n, m) in enumerate(zip(shape, other.shape))
    ]
    margins = [(start, n - stop) for (start, stop), n in zip(part, full)]
    wide = np.pad(g, margins) if np.any(margins) else g
    if len(axes) < g.ndim:
        return call(signal.fftconvolve, wide, np.flip(other, axes), "valid", axes)
    few = np.prod(shape) <= _FEW_TAPS < other.size and is_sharded(innermost(other))
    if few or not np.isfinite(other).all():  # A transform would spread what is not finite.
        return lagged_products(other, wide, shape)
    return call(signal.convolve, wide, np.flip(other), "valid")


@primitive(
    "x y part axes function",
    x=lambda g, home, y, part, axes: _unconvolved(g, home.shape, y, part, axes),
    y=lambda g, home, x, part, axes: _unconvolved(g, home.shape, x, part, axes),
)
def _convolved(x: Any, y: Any, part: Any, axes: Any, function: Any) -> Any:
    """The `part` of the full convolution along `axes`, which `function` computes."""
    return function(x, y)


@rule(signal.convolve, signal.correlate, signal.fftconvolve, signal.oaconvolve, by="in1 in2")
def _convolve(function: Any, in1: Any, in2: Any, mode: str, **options: Any) -> Any:
    x, y = as_operand(in1), as_operand(in2)
    function(np.ones((1,) * x.ndim), np.ones((1,) * y.ndim), mode, **options)
    if function is signal.correlate:
        function, y = signal.convolve, convolving.mirrored(y)
    given = options.get("axes")
    axes = normalize_axis_tuple(range(x.ndim) if given is None else given, x.ndim)
    compared = [k for k in axes if "method" in options or 1 not in (x.shape[k], y.shape[k])]
    part = convolving.kept_part(x, y, mode, compared)
    return _convolved(x, y, part, axes, partial(call, function, mode=mode, **options))


@rule(signal.convolve2d, signal.correlate2d, by="in1 in2 fillvalue")
def _planar(function: Any, in1: Any, in2: Any, mode: str, boundary: str, fillvalue: Any) -> Any:
    x, y = as_operand(in1), as_operand(in2)
    function(np.ones((1,) * x.ndim), np.ones((1,) * y.ndim), mode, boundary)
    x, y, part = convolving.as_convolution(function, x, y, mode)
    if mode != "valid":
        margins = [(m - 1 - a, b - n) for (a, b), n, m in zip(part, x.shape, y.shape)]
        x = np.pad(
            x.astype(np.result_type(x, y)), margins, **convolving.padding(boundary, fillvalue)
        )
    return call(signal.convolve, x, y, "valid", "direct")


def _backwards(b: Any, a: Any, g: Any) -> Any:
    """The filter's matrix is Toeplitz, so its transpose runs from the end."""
    return _recurred(b, a, g[..., ::-1])[..., ::-1]


def _lagged(g: Any, a: Any, x: Any, count: int) -> Any:
    weights, n = _backwards(np.ones(1, a.dtype), a, g), x.shape[-1]
    pairs = [(weights[..., k:], x[..., : max(n - k, 0)]) for k in range(count)]
    return np.stack([times(w, earlier).sum() for w, earlier in pairs])


@primitive(
    "b a x",
    x=lambda g, b, a: _backwards(b, a, g),
    b=lambda g, home, a, x: _lagged(g, a, x, home.shape[0]),
    a=lambda g, a, ans: -_lagged(g, a, ans, len(a)),
)
def _recurred(b: Any, a: Any, x: Any) -> Any:
    """``lfilter`` along the last axis, from rest."""
    return call(signal.lfilter, b, a, x)


def _normalized(b: Any, a: Any) -> list[Any]:
    """Both polynomials with one length, and the denominator's first coefficient 1."""
    return [np.pad(x, (0, max(len(a), len(b)) - len(x))) / a[0] for x in (b, a)]


def _from_state(b: Any, a: Any, x: Any, zi: Any) -> tuple[Any, Any]:
    """``lfilter`` along the last axis, from the state `zi`. Returns the final state too."""
    (b, a), n, y = _normalized(b, a), x.shape[-1], _recurred(b, a, x)
    depth = len(a) - 1
    start = Home(y).zeros(zi)  # The state acts as the first samples of a signal of its own.
    start[..., :depth] = zi[..., :n]
    y = y + _recurred(np.ones(1, a.dtype), a, start)
    final = []
    for k in range(depth):
        lags = range(k + 1, min(depth, n + k) + 1)
        terms = [b[j] * x[..., n + k - j] - a[j] * y[..., n + k - j] for j in lags]
        final.append(sum(terms) + (zi[..., n + k] if n + k < depth else 0))
    return y, np.stack(final, -1) if depth else zi


def _vectors(*values: Any) -> list[Any]:
    return [np.atleast_1d(as_operand(x)) * 1.0 for x in values]


@rule(signal.lfilter, by="b a x zi")
def _lfilter(function: Any, b: Any, a: Any, x: Any, axis: int, zi: Any) -> Any:
    (b, a), lines = _vectors(b, a), np.moveaxis(as_operand(x), axis, -1)
    if zi is None:
        return np.moveaxis(_recurred(b, a, lines), -1, axis)
    state = np.moveaxis(as_operand(zi), axis, -1)
    if state.ndim != lines.ndim or state.shape[-1] != max(len(a), len(b)) - 1:
        raise ValueError(f"Unexpected shape for zi: {np.shape(zi)}")
    return tuple([np.moveaxis(z, -1, axis) for z in _from_state(b, a, lines, state)])


@rule(signal.sosfilt, by="sos x zi")
def _sosfilt(function: Any, sos: Any, x: Any, axis: int, zi: Any) -> Any:
    sections, y, finals = np.atleast_2d(as_operand(sos)), as_operand(x), []
    call(function, np.array(untraced(sections)), np.ones(1))
    for k, section in enumerate(sections):
        # SciPy takes the first coefficient of each denominator to be 1.
        b, a = section[:3], np.concatenate([np.ones(1, section.dtype), section[4:]])
        if zi is None:
            y = _lfilter(None, b, a, y, axis, None)
        else:
            y, final = _lfilter(None, b, a, y, axis, as_operand(zi)[k])
            finals.append(final)
    return y if zi is None else (y, np.stack(finals))


def _steady(b: Any, a: Any) -> Any:
    """The state in which a signal of ones leaves the filter."""
    b, a = _normalized(b, a)
    return np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]


@rule(signal.filtfilt, by="b a x")
def _filtfilt(function: Any, b: Any, a: Any, x: Any, axis: int, **options: Any) -> Any:
    if options["method"] != "pad":
        refuse('filtfilt has a derivative rule only for method="pad". For others use custom_vjp')
    (b, a), lines, padlen = _vectors(b, a), np.moveaxis(as_operand(x), axis, -1), options["padlen"]
    padlen = 3 * max(len(a), len(b)) if padlen is None else padlen
    run = partial(call, signal.lfilter, b, a)
    y = recursive.both_ways(run, _steady(b, a), lines, options["padtype"], padlen)
    return np.moveaxis(y, -1, axis)


@rule(signal.sosfiltfilt, by="sos x")
def _sosfiltfilt(function: Any, sos: Any, x: Any, axis: int, padtype: Any, padlen: Any) -> Any:
    sections, lines = np.atleast_2d(as_operand(sos)), np.moveaxis(as_operand(x), axis, -1)
    padlen = recursive.sections_padlen(np.array(untraced(sections))) if padlen is None else padlen
    states, gain = [], 1.0
    for section in sections:
        states.append(gain * _steady(section[:3], section[3:]))
        gain = gain * section[:3].sum() / section[3:].sum()
    steady = np.stack(states).reshape(len(states), *[1] * (lines.ndim - 1), 2)
    run = partial(call, signal.sosfilt, sections)
    return np.moveaxis(recursive.both_ways(run, steady, lines, padtype, padlen), -1, axis)


@primitive("data options", data=lambda g, options: _detrended(g, options))  # type: ignore[has-type]
def _detrended(data: Any, options: dict[str, Any]) -> Any:
    """An orthogonal projection, and so its own transpose."""
    return call(signal.detrend, data, **options)


@rule(signal.detrend, by="data")
def _detrend(function: Any, data: Any, overwrite_data: bool, **options: Any) -> Any:
    result = _detrended(as_operand(data), options)
    if overwrite_data and options["type"] in ("linear", "l") and data.dtype == result.dtype:
        data[...] = result
        return data
    return result


@rule(signal.savgol_filter, by="x")
def _savgol(function: Any, x: Any, axis: int, mode: str, cval: float, **fit: Any) -> Any:
    lines, n, fitted = np.moveaxis(as_operand(x), axis, -1), fit["window_length"], mode == "interp"
    function(np.ones(min(lines.shape[-1], n)), mode=mode, **fit)
    taps = signal.savgol_coeffs(**fit)
    y = call(ndimage.convolve1d, lines, taps, mode="constant" if fitted else mode, cval=cval)
    if fitted and (half := n // 2):  # At each end a polynomial is fitted to one window.
        matrix = function(np.eye(n), **fit)
        y[..., :half] = lines[..., :n] @ matrix[:, :half]
        y[..., -half:] = lines[..., -n:] @ matrix[:, -half:]
    return np.moveaxis(y, -1, axis)
