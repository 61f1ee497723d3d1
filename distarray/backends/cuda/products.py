"""Sums of products, where CuPy lacks them or takes a way of its own. These take plain arrays."""

from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
from cupy._core._routines_linalg import tensordot_core_v11

from distarray.backends.cuda.tracing import run_traced
from distarray.backends.host import DType
from distarray.backends.reducers import WIDE, is_narrow

_FEW_ROWS = 8


def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Any:
    """``np.vecdot``."""
    a, b = cupy.moveaxis(a, axis, -1), cupy.moveaxis(b, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError("the core dimensions differ")
    dtype = np.vecdot.resolve_dtypes((a.dtype, b.dtype, None))[-1]
    return _summed(a.conj() if a.dtype.kind == "c" else a, b, -1, dtype)


def _summed(a: Any, b: Any, axis: int, dtype: DType, *mask: Any) -> Any:
    total = run_traced(_sum_of_products, (a, b, axis, dtype, *mask))
    total = _sum_of_products(a, b, axis, dtype, *mask) if total is None else total
    return total.squeeze(axis)


def _sum_of_products(a: Any, b: Any, axis: int, dtype: DType, *mask: Any) -> Any:
    wide = WIDE if is_narrow(dtype) else dtype
    terms = a.astype(wide, copy=False) * b.astype(wide, copy=False)
    terms = np.where(mask[0], terms, wide.type(0)) if mask else terms
    return terms.sum(axis, wide, keepdims=True).astype(dtype, copy=False)


def rounding_once(ours: Callable[..., Any], theirs: Callable[..., Any]) -> Callable[..., Any]:
    """CuPy's product, with the dtype that NumPy's gives for narrow floats.

    CuPy would also add those in their own dtype, if the result is one number.
    """

    def multiply(a: Any, b: Any, /, *args: Any, **kwargs: Any) -> Any:
        narrow = all([isinstance(x, cupy.ndarray) and is_narrow(x.dtype) for x in (a, b)])
        if not narrow or not is_narrow(np.dtype(kwargs.get("dtype") or a.dtype)):
            return theirs(a, b, *args, **kwargs)
        if kwargs.get("out") is not None or any([isinstance(x, cupy.ndarray) for x in args]):
            raise NotImplementedError("an output")
        dtype = kwargs.pop("dtype", None)
        dtype = dtype or ours(np.ones((1, 1), a.dtype), np.ones((1, 1), b.dtype)).dtype
        if dtype == a.dtype and (result := theirs(a, b, *args, **kwargs)).size > 1:
            return result
        return theirs(a.astype(WIDE), b.astype(WIDE), *args, **kwargs).astype(dtype, copy=False)

    return multiply


def on_tensor_cores(general: Callable[..., Any]) -> Callable[..., Any]:
    """``np.matmul``. Matrices of one narrow dtype are taken as they are, and summed in float32."""

    def multiply(a: Any, b: Any, /, **kwargs: Any) -> Any:
        dense = all([isinstance(x, cupy.ndarray) and x.ndim > 1 and x.size for x in (a, b)])
        fits = dense and b.ndim == 2 and a.shape[-1] == len(b) and max(a.size, b.size) < 1 << 31
        if not (fits and is_narrow(a.dtype) and a.dtype == b.dtype):
            return general(a, b, **kwargs)
        shape, out = (*a.shape[:-1], b.shape[1]), kwargs.get("out")
        dtype = np.dtype(
            kwargs.get("dtype") or np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1]
        )
        is_plain = out is None or (out.shape, out.dtype) == (shape, dtype)
        if not (is_plain and dtype in (a.dtype, WIDE) and kwargs.keys() <= {"dtype", "out"}):
            return general(a, b, **kwargs)
        in_place = out is not None and dtype == WIDE and out.flags.c_contiguous
        product: Any = out if in_place else cupy.empty(shape, WIDE)
        _multiply_narrow(a.reshape(-1, len(b)), b, product)
        if out is None:
            return product.astype(dtype, copy=False)
        if not in_place:
            out[...] = product
        return out

    return multiply


def _multiply_narrow(a: Any, b: Any, product: Any) -> None:
    """cuBLAS stores columns, so it computes the transpose of `product` from those of the others."""
    (rows, length), columns = a.shape, b.shape[1]
    (a, turn_a, step_a), (b, turn_b, step_b) = _for_cublas(a), _for_cublas(b)
    tensordot_core_v11(
        turn_b, turn_a, columns, rows, length, b, step_b, a, step_a, product, columns
    )


def _for_cublas(x: Any) -> tuple[Any, int, int]:
    """`x` or a copy, whether its columns lie in runs, and how far apart its runs are."""
    for turned, own in enumerate((x, x.T)):
        if own.strides[1] == x.itemsize and own.shape[1] <= own.strides[0] // x.itemsize < 1 << 31:
            return x, turned, own.strides[0] // x.itemsize
    return cupy.ascontiguousarray(x), 0, x.shape[1]


def matmul(a: Any, b: Any, /, *, dtype: Any = None, **kwargs: Any) -> Any:
    """CuPy's casts only its result to `dtype`.

    It also copies a strided stack of matrices first, which a few rows do not repay.
    """
    if dtype is not None:
        if not all([np.can_cast(x.dtype, dtype, "same_kind") for x in (a, b)]):
            raise NotImplementedError("a dtype for NumPy to judge")
        a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    stacks = all([isinstance(x, cupy.ndarray) and x.ndim > 2 and x.size for x in (a, b)])
    few = stacks and a.shape[-2] <= _FEW_ROWS and a.shape[-1] == b.shape[-2] and not kwargs
    if few and a.dtype == b.dtype and a.dtype.char in "fd" and not b.flags.c_contiguous:
        return _summed(a[..., None], b[..., None, :, :], -2, a.dtype)
    return cupy.matmul(a, b, **kwargs)


def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    """CuPy's goes through a Fourier transform, which spreads each NaN and each large error."""
    return _slide(a, v.conj() if v.dtype.kind == "c" else v, mode)


def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    """As `correlate`."""
    a, v = (v, a) if v.size > a.size else (a, v)
    return _slide(a, v[::-1], mode)


def _slide(signal: Any, taps: Any, mode: str) -> Any:
    (n,), (m,) = signal.shape, taps.shape
    short, long = sorted([n, m])
    if not short or mode not in ("full", "same", "valid"):
        raise NotImplementedError("arguments for NumPy to judge")
    skip = {"full": 0, "same": (short - (n >= m)) // 2, "valid": short - 1}[mode]
    length = long if mode == "same" else n + m - 1 - 2 * skip
    arrays = [signal]
    if skip < m - 1 or n < m:  # Zeros beyond the ends would turn infinite taps into NaN.
        arrays = [cupy.pad(x, m - 1)[skip:] for x in (signal, cupy.ones(n, bool))]
    windows = [cupy.lib.stride_tricks.as_strided(x, (length, m), x.strides * 2) for x in arrays]
    dtype = np.correlate(np.ones(1, signal.dtype), np.ones(1, taps.dtype)).dtype
    return _summed(windows[0], taps, -1, dtype, *windows[1:])
