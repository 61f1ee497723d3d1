"""Calls that CuPy accepts, but answers otherwise than NumPy. These take plain CuPy arrays."""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.backends.cuda.copies import download, upload
from distarray.backends.cuda.extremes import extreme
from distarray.backends.cuda.sorting import with_one_nan
from distarray.backends.cuda.statements import WRAPPING
from distarray.backends.cuda.tracing import run_traced
from distarray.backends.cuda.ufuncs import device_ufunc


def _is_float(*operands: Any) -> bool:
    return np.result_type(*[getattr(x, "dtype", x) for x in operands]).kind == "f"


def _empty(x: Any) -> Any:
    return np.empty(0, x.dtype) if isinstance(x, cupy.ndarray) else x


def check_operands(ufunc: np.ufunc, inputs: list[Any], outs: Any, keywords: dict[str, Any]) -> None:
    """CuPy checks the casts of outputs alone, and lets any number meet an empty array."""
    ufunc(*map(_empty, inputs), out=tuple(map(_empty, outs)), **keywords)


def for_cast(x: Any, dtype: Any) -> Any:
    """`x`, or what a GPU casts to `dtype` as NumPy would cast `x`."""
    is_float = isinstance(x, cupy.ndarray) and x.dtype.kind == "f"
    return x.astype(np.int64) if is_float and np.dtype(dtype).name in WRAPPING else x


def is_finite(a: Any) -> bool:
    """Whether all of `a` is. CuPy's own ``all`` takes seconds to compile."""
    return a.dtype.kind not in "fc" or not a.size or bool(run_traced(_all_finite, [a[None]]))


def _all_finite(a: Any) -> Any:
    return np.logical_and.reduce(np.isfinite(a), tuple(range(len(a.shape))), keepdims=True)


def apart(source: Any, target: Any) -> Any:
    """`source`, copied if it may overlap `target`: a ``cudaMemcpy`` between those is undefined."""
    shared = isinstance(source, cupy.ndarray) and cupy.may_share_memory(source, target)
    return source.copy() if shared else source


def keeping_order(kernel: Callable[..., Any], *inputs: Any, **kwargs: Any) -> Any:
    """An elementwise `kernel`, whose results lie in memory as its inputs do, and not in C order."""
    arrays = [x for x in inputs if isinstance(x, cupy.ndarray)]
    if "out" in kwargs or all([x.ndim < 2 or x.flags.c_contiguous for x in arrays]):
        return kernel(*inputs, **kwargs)
    order, back = _memory_order(tuple([(x.shape, x.strides) for x in arrays]))
    turned = [
        x[(*[None] * (len(order) - x.ndim), ...)].transpose(order)
        if isinstance(x, cupy.ndarray)
        else x
        for x in inputs
    ]
    made = kernel(*turned, **kwargs)
    return tuple([y.transpose(back) for y in made]) if type(made) is tuple else made.transpose(back)


@lru_cache(1024)
def _memory_order(forms: tuple[tuple[Any, Any], ...]) -> tuple[list[int], list[int]]:
    """The axes of NumPy's result for these shapes and strides, outermost first; and the inverse."""
    outlines = [  # They are never read.
        np.lib.stride_tricks.as_strided(np.empty(1, "u1"), [2 - (n == 1) for n in shape], strides)
        for shape, strides in forms
    ]
    order = np.argsort(np.negative(np.nditer([*outlines, None]).operands[-1].strides), stable=True)
    return order.tolist(), order.argsort().tolist()


def power(base: Any, exponent: Any, **kwargs: Any) -> Any:
    """CuPy raises an integer to a negative power without a word."""
    kinds = np.result_type(kwargs.get("dtype") or _empty(base), _empty(exponent)).kind
    if kinds == "i" and np.any(exponent < 0):
        raise ValueError("Integers to negative integer powers are not allowed.")
    return device_ufunc(np.power)(base, exponent, **kwargs)


def ufunc_method(ufunc: np.ufunc, name: str, array: Any, *args: Any, **kwargs: Any) -> Any:
    """``reduceat`` or ``outer``, unless CuPy's would be wrong."""
    # Its reduceat subtracts running sums, which loses digits.
    inexact = array.dtype.kind not in "iu"
    if ufunc is np.power or (name == "reduceat" and (inexact or args[2:] or "dtype" in kwargs)):
        raise NotImplementedError(name)
    theirs = device_ufunc(ufunc) if name == "outer" else getattr(cupy, ufunc.__name__)
    return getattr(theirs, name)(array, *args, **kwargs)


def _position(
    name: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    """Of several NaNs, NumPy finds the first."""
    if out is not None or a.dtype.kind == "c" or not (a.size and a.ndim):
        raise NotImplementedError(name)
    axes = tuple(range(a.ndim)) if axis is None else (normalize_axis_index(axis, a.ndim),)
    found = extreme(name, a, axes)[1]
    return found if keepdims is not np._NoValue and keepdims else found.squeeze(axes)


def _without_nans(name: str, a: Any, axis: Any = None, **options: Any) -> Any:
    if a.dtype.kind in "bc" or not is_finite(a):
        raise NotImplementedError("NaNs for NumPy to treat")
    return getattr(cupy, name)(a, axis, **options)


def _quantile(ours: Callable[..., Any], a: Any, q: Any, axis: Any, *, method: str) -> Any:
    """CuPy's reads the wrong row for some shapes. NumPy tells where in a sorted row to look."""
    if a.dtype.char not in "fd" or not (a.size and is_finite(a)):
        raise NotImplementedError("values for NumPy to treat")
    q = download(q) if isinstance(q, cupy.ndarray) else q
    axes = normalize_axis_tuple(axis, a.ndim)
    rows = cupy.moveaxis(a, axes, range(-len(axes), 0))
    rows = cupy.moveaxis(cupy.sort(rows.reshape(*rows.shape[: -len(axes)], -1)), -1, 0)
    places = np.asarray(ours(np.arange(float(len(rows))), q, method=method))
    low, high = (rows.take(upload(np.array(f(places), np.intp)), 0) for f in (np.floor, np.ceil))
    share = upload(np.reshape(places % 1, places.shape + (1,) * (rows.ndim - 1)))
    values = cupy.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return values.astype(ours(np.ones(1, a.dtype), q, method=method).dtype)


def _diag(v: Any, k: int = 0) -> Any:
    """CuPy copies the diagonal."""
    return v.diagonal(k) if v.ndim == 2 else cupy.diag(v, k)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    """CuPy's own passes over a NaN among the bounds."""
    bounds = [bound for bound in (a_min, a_max) if bound is not None]
    if not a.size:
        np.clip(*map(_empty, (a, a_min, a_max)))  # CuPy would not look at the bounds.
    if not bounds or not _is_float(a, *bounds):
        return cupy.clip(a, a_min, a_max, out)
    if a_max is None:
        return cupy.maximum(a, a_min, out=out)
    return cupy.minimum(a if a_min is None else cupy.maximum(a, a_min), a_max, out=out)


def only_for(kinds: str, theirs: Callable[..., Any], a: Any, *args: Any, **kwargs: Any) -> Any:
    """For other kinds of dtype, CuPy's function gives another dtype or lacks NumPy's checks."""
    if a.dtype.kind not in kinds:
        raise NotImplementedError(a.dtype.name)
    return theirs(a, *args, **kwargs)


def _angle(z: Any, deg: bool = False) -> Any:
    """CuPy's makes nothing of a real NaN, or of a zero's sign."""
    radians = cupy.arctan2(z.imag, z.real)
    return radians * (180 / np.pi) if deg else radians


def _sinc(x: Any) -> Any:
    return cupy.where(cupy.isnan(x), x, cupy.sinc(x))


def _i0(x: Any) -> Any:
    return cupy.where(cupy.isinf(x), np.nan, cupy.i0(x))


def _round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    """CuPy scales in double precision and NumPy in the array's, so they see different ties."""
    if not (decimals and a.size and a.dtype.kind in "fc"):
        return only_for("fc" if decimals < 0 else "iufc", cupy.round, a, decimals, out)
    if out is not None or a.dtype.kind == "c":
        raise NotImplementedError("round")
    return run_traced(_rounded, (a, operator.index(decimals)))


def _rounded(a: Any, decimals: int) -> Any:
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


def _moment(
    name: str, a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **rest: Any
) -> Any:
    """Whatever `dtype` or `out` asks for, CuPy takes a variance's mean in the dtype of the data."""
    if out is not None:
        raise NotImplementedError("an output")
    if dtype is not None:
        if np.dtype(dtype).kind != "f" or not np.can_cast(a.dtype, dtype):
            raise NotImplementedError("a dtype that may not hold the data")
        a = a.astype(dtype, copy=False)
    return getattr(cupy, name)(a, axis, None, None, *args, **rest)


def _nanmedian(a: Any, *args: Any, **kwargs: Any) -> Any:
    """CuPy sorts NaN as the largest finite number."""
    if a.dtype.kind == "f" and cupy.isposinf(a).any():
        raise NotImplementedError("infinities")
    return cupy.nanmedian(a, *args, **kwargs)


def _interp(x: Any, xp: Any, fp: Any, *args: Any, **kwargs: Any) -> Any:
    """CuPy compares and subtracts in the dtypes that it gets, and casts `left` and `right` too."""
    wide = [y.astype(np.result_type(y.dtype, float), copy=False) for y in (x, xp, fp)]
    return cupy.interp(*wide, *args, **kwargs)


def _unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    return cupy.unravel_index(only_for("iu", cupy.asarray, indices, np.intp), shape, order)


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = download(cupy.asarray(bins))
    np.digitize(np.empty(0, x.dtype), edges)
    if len(edges) > 1 and edges[0] > edges[-1]:
        raise NotImplementedError("descending bins")
    return _compared(cupy.digitize, x, cupy.asarray(bins), right)


def _compared(theirs: Callable[..., Any], a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """CuPy's searches compare as C does, where -1 is large beside an unsigned number."""
    common = np.result_type(a.dtype, b.dtype)
    if common.kind == "f" and {a.dtype.kind, b.dtype.kind} == {"i", "u"}:
        raise NotImplementedError("no dtype holds both")
    return theirs(a.astype(common, copy=False), b.astype(common, copy=False), *args, **kwargs)


def _isin(values: Any, table: Any, *args: Any, **kwargs: Any) -> Any:
    return cupy.isin(values, with_one_nan(table), *args, **kwargs)


def _polyval(p: Any, x: Any) -> Any:
    """By Horner's rule. CuPy forms the powers, which overflow sooner."""
    y = cupy.zeros_like(x)
    for coefficient in cupy.asarray(p):
        y = y * x + coefficient
    return y


def _einsum(*operands: Any, **kwargs: Any) -> Any:
    """CuPy casts the operands to any `dtype`."""
    dtype, arrays = kwargs.get("dtype"), [x for x in operands if isinstance(x, cupy.ndarray)]
    if dtype is not None and not all([np.can_cast(x.dtype, dtype) for x in arrays]):
        raise NotImplementedError("a dtype for NumPy to judge")
    return cupy.einsum(*operands, **kwargs)


def _from_half(
    theirs: Callable[..., Any], a: Any, n: Any = None, axis: int = -1, norm: Any = None
) -> Any:
    """NumPy ignores the imaginary parts of the terms that must be real, and cuFFT need not."""
    half = cupy.moveaxis(a, axis, -1)
    n = 2 * (half.shape[-1] - 1) if n is None else operator.index(n)
    if n < 1:
        raise ValueError("no points")
    half = half[..., : n // 2 + 1].copy()
    if half.dtype.kind == "c":
        half.imag[..., :: n if n % 2 else n // 2] = 0
    return cupy.moveaxis(theirs(half, n, -1, norm), -1, axis)


def _windows(x: Any, window_shape: Any, axis: Any = None, **options: Any) -> Any:
    """CuPy sorts the axes, and refuses one that repeats."""
    tricks = np.lib.stride_tricks
    outline = tricks.as_strided(np.empty(1, x.dtype), x.shape, x.strides)  # It is never read.
    outline = tricks.sliding_window_view(outline, window_shape, axis, **options)
    return cupy.lib.stride_tricks.as_strided(x, outline.shape, outline.strides)


def _where(condition: Any, *choices: Any) -> Any:
    return keeping_order(cupy.where, condition, *choices) if choices else cupy.where(condition)


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = for_cast(src, dst.dtype) if casting == "unsafe" else src
    cupy.copyto(dst, src, casting, None if where is True else where)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.argmax: partial(_position, "argmax"),
    np.argmin: partial(_position, "argmin"),
    np.angle: partial(only_for, "fc", _angle),
    np.i0: partial(only_for, "f", _i0),
    np.sinc: partial(only_for, "fc", _sinc),
    np.round: _round,
    np.around: _round,
    np.nanmedian: _nanmedian,
    np.interp: _interp,
    np.unravel_index: _unravel_index,
    np.clip: _clip,
    np.ndarray.clip: _clip,
    np.copyto: _copyto,
    np.where: _where,
    np.diag: _diag,
    np.digitize: _digitize,
    np.lib.stride_tricks.sliding_window_view: _windows,
    np.polyval: _polyval,
    np.einsum: _einsum,
    np.fft.irfft: partial(_from_half, cupy.fft.irfft),
    np.fft.hfft: partial(_from_half, cupy.fft.hfft),
    np.searchsorted: partial(_compared, cupy.searchsorted),
    np.isin: partial(_compared, _isin),
    np.quantile: partial(_quantile, np.quantile),
    np.percentile: partial(_quantile, np.percentile),
    np.nanargmax: partial(_without_nans, "nanargmax"),
    np.nanargmin: partial(_without_nans, "nanargmin"),
    **{function: partial(_moment, function.__name__) for function in (np.mean, np.var, np.std)},
}
