"""Calls that CuPy accepts, but answers otherwise than NumPy. These take plain CuPy arrays."""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda.copies import download


def _is_float(*operands: Any) -> bool:
    return np.result_type(*[getattr(x, "dtype", x) for x in operands]).kind == "f"


def _empty(x: Any) -> Any:
    return np.empty(0, x.dtype) if isinstance(x, cupy.ndarray) else x


def check_casting(ufunc: np.ufunc, inputs: list[Any], outs: Any, keywords: dict[str, Any]) -> None:
    """CuPy applies ``casting=`` to the outputs alone."""
    ufunc(*map(_empty, inputs), out=tuple(map(_empty, outs)), **keywords)


def apart(source: Any, target: Any) -> Any:
    """`source`, copied if it may overlap `target`: a ``cudaMemcpy`` between those is undefined."""
    shared = isinstance(source, cupy.ndarray) and cupy.may_share_memory(source, target)
    return source.copy() if shared else source


def _divmod(a: Any, b: Any) -> tuple[Any, Any]:
    """From the exact remainder. CuPy rounds the quotient first, so that ``1.0 // 0.1`` is 10."""
    rest = cupy.fmod(a, b)
    b = cupy.asarray(b, rest.dtype)
    late = (rest != 0) & ((rest < 0) != (b < 0))
    whole = cupy.rint((a - rest) / b) - late
    plain = cupy.true_divide(a, b)
    whole = cupy.where(b == 0, plain, cupy.where(whole == 0, cupy.copysign(whole, plain), whole))
    return whole, cupy.where(late, rest + b, cupy.where(rest == 0, cupy.copysign(rest, b), rest))


def _dividing(name: str, part: Any, a: Any, b: Any, **kwargs: Any) -> Any:
    if not _is_float(kwargs.get("dtype") or a, b):
        return getattr(cupy, name)(a, b, **kwargs)
    out = kwargs.pop("out", None)
    if kwargs:
        raise NotImplementedError("keywords for NumPy to honour")
    if out is None:
        return _divmod(a, b)[part]
    cupy.copyto(out, _divmod(a, b)[part])
    return out


def _power(base: Any, exponent: Any, **kwargs: Any) -> Any:
    kinds = np.result_type(kwargs.get("dtype") or _empty(base), _empty(exponent)).kind
    if kinds == "i" and np.any(exponent < 0):
        raise ValueError("Integers to negative integer powers are not allowed.")
    return cupy.power(base, exponent, **kwargs)


def _shift(name: str, a: Any, count: Any, out: Any = None, **kwargs: Any) -> Any:
    """NumPy shifts everything out if the count is negative or too large; in C that is undefined."""
    bits = 8 * getattr(np, name)(_empty(a), _empty(count), **kwargs).itemsize
    scalar = not isinstance(count, cupy.ndarray)
    if scalar and 0 <= count < bits:
        return getattr(cupy, name)(a, count, **kwargs, **({} if out is None else {"out": out}))
    if scalar or kwargs:
        raise NotImplementedError(name)
    fits = (count >= 0) & (count < bits)
    most = getattr(cupy, name)(a, cupy.where(fits, count, bits - 1).astype(count.dtype))
    result = cupy.where(fits, most, getattr(cupy, name)(most, 1))
    if out is not None:
        cupy.copyto(out, result)
    return result if out is None else out


UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.floor_divide: partial(_dividing, "floor_divide", 0),
    np.remainder: partial(_dividing, "remainder", 1),
    np.divmod: partial(_dividing, "divmod", slice(None)),
    np.power: _power,
    np.left_shift: partial(_shift, "left_shift"),
    np.right_shift: partial(_shift, "right_shift"),
}


def ufunc_method(ufunc: np.ufunc, name: str, array: Any, *args: Any, **kwargs: Any) -> Any:
    """``at``, ``reduceat`` or ``outer``, unless CuPy's would be wrong."""
    # Its reduceat subtracts running sums, which loses digits; its atomic extremes pass over NaN.
    inexact = array.dtype.kind not in "iu"
    if ufunc in UFUNCS or (name == "reduceat" and (inexact or args[2:] or "dtype" in kwargs)):
        raise NotImplementedError(name)
    extremes = name == "at" and ufunc in (np.maximum, np.minimum) and inexact
    if extremes and any([cupy.isnan(x).any() for x in (array, args[-1])]):
        raise NotImplementedError(name)
    return getattr(getattr(cupy, ufunc.__name__), name)(array, *args, **kwargs)


def _position(
    name: str, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    """Of several NaNs, NumPy finds the first."""
    if out is not None or a.dtype.kind == "c":
        raise NotImplementedError(name)
    options = {"axis": axis, "keepdims": keepdims is not np._NoValue and bool(keepdims)}
    found = getattr(cupy, name)(a, **options)
    if a.dtype.kind != "f":
        return found
    gaps = cupy.isnan(a)
    return cupy.where(cupy.any(gaps, **options), cupy.argmax(gaps, **options), found)


def _without_nans(name: str, a: Any, *args: Any, **kwargs: Any) -> Any:
    if a.dtype.kind in "fc" and cupy.isnan(a).any():
        raise NotImplementedError("NaNs for NumPy to treat")
    if args[1:]:
        kwargs |= dict(zip(("axis", "out"), args[1:], strict=True))
    return getattr(cupy, name)(a, *args[:1], **kwargs)


def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
    """CuPy's own passes over a NaN among the bounds."""
    if a_min is None or a_max is None or not _is_float(a, a_min, a_max):
        return cupy.clip(a, a_min, a_max, out)
    return cupy.minimum(cupy.maximum(a, a_min), a_max, out=out)


def _histogram(a: Any, bins: Any = 10, range: Any = None, **kwargs: Any) -> Any:
    """CuPy works the edges out in the dtype of the data, where they overflow."""
    range = range and tuple(map(float, range))
    return cupy.histogram(a if a.dtype.kind == "f" else a.astype(float), bins, range, **kwargs)


def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    edges = download(cupy.asarray(bins))
    np.digitize(np.empty(0, x.dtype), edges)
    if len(edges) > 1 and edges[0] > edges[-1]:
        raise NotImplementedError("descending bins")
    return cupy.digitize(x, cupy.asarray(bins), right)


def _windows(x: Any, window_shape: Any, axis: Any = None, **options: Any) -> Any:
    """CuPy sorts the axes, and refuses one that repeats."""
    tricks = np.lib.stride_tricks
    outline = tricks.as_strided(np.empty(1, x.dtype), x.shape, x.strides)  # It is never read.
    outline = tricks.sliding_window_view(outline, window_shape, axis, **options)
    return cupy.lib.stride_tricks.as_strided(x, outline.shape, outline.strides)


def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    cupy.copyto(dst, apart(src, dst), casting, None if where is True else where)


def _for_the_host(*args: Any, **kwargs: Any) -> Any:
    raise NotImplementedError("of several writes to one element, CuPy keeps any")


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.argmax: partial(_position, "argmax"),
    np.argmin: partial(_position, "argmin"),
    np.clip: _clip,
    np.ndarray.clip: _clip,
    np.copyto: _copyto,
    np.digitize: _digitize,
    np.histogram: _histogram,
    np.lib.stride_tricks.sliding_window_view: _windows,
    **dict.fromkeys([np.put, np.ndarray.put, np.put_along_axis], _for_the_host),
    **{
        function: partial(_without_nans, function.__name__)
        for function in (np.quantile, np.percentile, np.nanargmax, np.nanargmin)
    },
}
