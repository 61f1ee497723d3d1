"""NumPy's functions and keywords that CuPy lacks, composed on the device from what it has.

These take and return plain CuPy arrays. Whatever they refuse, `calls` runs on the host.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.backends.cuda import products, scatter, sorting
from distarray.backends.cuda.assignment import assign
from distarray.backends.cuda.copies import download
from distarray.backends.cuda.corrections import check_operands, for_cast, keeping_order, power
from distarray.backends.cuda.scans import scan
from distarray.backends.cuda.tracing import run_traced
from distarray.backends.cuda.ufuncs import device_ufunc
from distarray.backends.reducers import WIDE, identity, is_narrow

_REDUCTIONS: dict[Any, str] = {
    np.add: "sum",
    np.multiply: "prod",
    np.minimum: "min",
    np.maximum: "max",
    np.fmin: "min",
    np.fmax: "max",
    np.logical_or: "any",
    np.logical_and: "all",
}
UNSET: Any = np._NoValue
_WRAPPED: dict[np.ufunc, Any] = {
    np.vecdot: products.vecdot,
    np.matmul: products.on_tensor_cores(products.rounding_once(np.matmul, products.matmul)),
    np.power: partial(keeping_order, power),
}


def into(out: Any, result: Any, casting: str = "same_kind", where: Any = True) -> Any:
    """`result`, or `out` filled with it."""
    if out is None:
        return result
    cupy.copyto(out, result, casting, None if where is True else where)
    return out


def counterpart(ufunc: np.ufunc) -> Any:
    """What runs one of NumPy's own ufuncs on the device."""
    return _WRAPPED.get(ufunc) or partial(keeping_order, device_ufunc(ufunc))


def call_ufunc(
    ufunc: np.ufunc, *args: Any, out: Any = None, where: Any = True, order: Any = "K", **kwargs: Any
) -> Any:
    """A ufunc with ``where=``, ``order=``, several outputs, and lists for operands."""
    kernel = counterpart(ufunc)
    inputs = [cupy.asarray(x) if isinstance(x, (list, tuple)) else x for x in args[: ufunc.nin]]
    outs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,) * ufunc.nout)
    hollow = not ufunc.signature and not all([getattr(x, "size", 1) for x in inputs])
    if hollow or "casting" in kwargs or ("dtype" in kwargs and not ufunc.signature):
        check_operands(ufunc, inputs, outs, kwargs)
    if where is True and ufunc.nout == 1 and outs[0] is not None and ufunc is not np.vecdot:
        return kernel(*inputs, out=outs[0], **kwargs)
    made = kernel(*inputs, **kwargs)
    results = [made] if ufunc.nout == 1 else list(made)
    for k, target in enumerate(outs):
        if target is None and where is not True:
            target = cupy.empty(np.broadcast_shapes(results[k].shape, np.shape(where)), made.dtype)
        elif target is None and order in ("C", "F"):
            results[k] = cupy.asarray(results[k], order=order)
        results[k] = into(target, results[k], kwargs.get("casting", "same_kind"), where)
    return results[0] if ufunc.nout == 1 else tuple(results)


def reduce(
    ufunc: np.ufunc,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = UNSET,
    where: Any = True,
) -> Any:
    """``ufunc.reduce``, with ``initial=`` and ``where=``."""
    name, seeded = _REDUCTIONS.get(ufunc), initial is not UNSET and initial is not None
    out = out[0] if isinstance(out, tuple) else out
    selects = name in ("min", "max")
    if name is None or (selects and where is not True and not seeded):
        raise NotImplementedError(ufunc.__name__)
    # NumPy checks the arguments and names the dtype, on at most one element.
    trial = np.ones([min(n, 1) for n in array.shape], array.dtype)
    sink = None if out is None else np.empty([min(n, 1) for n in out.shape], out.dtype)
    start = {"initial": initial} if seeded else {}
    result_type = ufunc.reduce(trial, axis, dtype, sink, keepdims=keepdims, **start).dtype
    if out is not None and result_type != ufunc.reduce(trial, axis, dtype, **start).dtype:
        raise NotImplementedError("an output of another dtype")
    if where is not True:
        neutral = identity(name, array.dtype) if selects else ufunc.identity
        neutral = np.nan if _skips_nans(ufunc, array) else neutral
        array = cupy.where(cupy.broadcast_to(where, array.shape), array, array.dtype.type(neutral))
    axis = axis if array.ndim else None
    if selects and not array.size:
        shape = ufunc.reduce(np.empty(array.shape, bool), axis, keepdims=keepdims, initial=0).shape
        result = cupy.full(shape, initial if seeded else 0, result_type)
    else:
        result = _reduce_rows(ufunc, array, axis, result_type, bool(keepdims))
        if seeded:
            result = counterpart(ufunc)(np.asarray(initial).astype(result_type)[()], result)
    if out is not None and out.shape != result.shape:
        raise ValueError("the output has another shape")
    return into(out, result)


def _reduce_rows(ufunc: np.ufunc, array: Any, axis: Any, dtype: Any, keepdims: bool) -> Any:
    """By our own kernel, if that can be.

    CuPy's give a row at most one block of threads, may take seconds to compile, and lack ``fmin``.
    """
    axes = tuple(range(array.ndim)) if axis is None else normalize_axis_tuple(axis, array.ndim)
    result = run_traced(_reduced, (array, ufunc, axes, WIDE if is_narrow(dtype) else dtype))
    if result is not None:
        return (result if keepdims else result.squeeze(axes)).astype(dtype, copy=False)
    if _skips_nans(ufunc, array):
        raise NotImplementedError(ufunc.__name__)
    options = {"dtype": dtype} if ufunc in (np.add, np.multiply) else {}
    result = getattr(cupy, _REDUCTIONS[ufunc])(array, axis, keepdims=keepdims, **options)
    return result.astype(dtype, copy=False)


def _skips_nans(ufunc: np.ufunc, array: Any) -> bool:
    return ufunc in (np.fmin, np.fmax) and array.dtype.kind not in "biu"


def _reduced(array: Any, ufunc: np.ufunc, axes: tuple[int, ...], dtype: Any) -> Any:
    return ufunc.reduce(array, axes, dtype, keepdims=True)


def accumulate(
    ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    """``ufunc.accumulate``: CuPy's own scans, or for extremes a scan by doubling."""
    out = out[0] if isinstance(out, tuple) else out
    if not array.ndim or axis is None or (out is not None and out.shape != array.shape):
        raise NotImplementedError("arguments for NumPy to judge")
    if ufunc in (np.add, np.multiply):
        return scan(ufunc, array, axis, dtype, out)
    if ufunc not in (np.minimum, np.maximum, np.fmin, np.fmax):
        raise NotImplementedError(ufunc.__name__)
    result = array.astype(array.dtype if dtype is None else dtype)
    lanes, step = cupy.moveaxis(result, axis, 0), 1
    while step < len(lanes):
        lanes[step:] = counterpart(ufunc)(lanes[:-step], lanes[step:])
        step *= 2
    return into(out, result, "unsafe")


def _accumulating(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, a, axis, *args, **kwargs)


def _selecting(ufunc: np.ufunc, a: Any, axis: Any = None, *args: Any, **kwargs: Any) -> Any:
    return reduce(ufunc, a, axis, None, *args, **kwargs)


def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(np.add, a.astype(bool, copy=False), axis, np.intp, keepdims=keepdims)


def _unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    return tuple([part if part.ndim else part.copy() for part in cupy.moveaxis(x, axis, 0)])


def _astype(
    array: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True
) -> Any:
    trial = download(array) if casting == "same_value" else np.empty(0, array.dtype)
    trial.astype(dtype, casting=casting)
    return for_cast(array, dtype).astype(dtype, order, copy=copy)


def _getfield(array: Any, dtype: Any, offset: int = 0) -> Any:
    field = np.empty(0, array.dtype).getfield(dtype, offset).dtype
    return (
        array[..., None].view(np.uint8)[..., offset : offset + field.itemsize].view(field)[..., 0]
    )


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    np.sum: partial(_accumulating, np.add),
    np.prod: partial(_accumulating, np.multiply),
    np.min: partial(_selecting, np.minimum),
    np.amin: partial(_selecting, np.minimum),
    np.max: partial(_selecting, np.maximum),
    np.amax: partial(_selecting, np.maximum),
    np.any: partial(_selecting, np.logical_or),
    np.all: partial(_selecting, np.logical_and),
    np.count_nonzero: _count_nonzero,
    np.cumsum: partial(scan, np.add),
    np.cumprod: partial(scan, np.multiply),
    np.bincount: scatter.bincount,
    np.histogram: scatter.histogram,
    np.histogramdd: scatter.histogramdd,
    **sorting.SUBSTITUTES,
    np.unstack: _unstack,
    np.ndarray.astype: _astype,
    np.ndarray.getfield: _getfield,
    np.ndarray.__setitem__: assign,
    np.linalg.vecdot: products.vecdot,
    np.convolve: products.convolve,
    np.correlate: products.correlate,
    **{
        function: products.rounding_once(function, getattr(cupy, function.__name__))
        for function in (np.dot, np.inner, np.tensordot, np.vdot)
    },
    np.linalg.diagonal: lambda x, /, *, offset=0: cupy.diagonal(x, offset, -2, -1),
}
