"""Norms of vectors and matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.operands import proxy, trial
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends.host import HOST
from distarray.backends.insides import ERROR_FLAGS, give_errors
from distarray.primitives.reducing.reduction import keeping_partial, reduce_in_place, scalar_if_0d
from distarray.primitives.viewing import views
from distarray.settings import config

Axes = tuple[int, ...]


def _inexact(x: DistArray) -> Any:
    return x if x.dtype.kind in "fc" else x.astype(float)


def _euclidean(x: Any, axes: Axes, keepdims: bool) -> Any:
    is_complex = x.dtype.kind == "c"
    if len(axes) < x.ndim:
        squares = (x.conj() * x).real if is_complex else x * x
        return np.sqrt(reduce_in_place(squares.sum(axes, keepdims=keepdims)))
    total: Any = np.vdot(x, x)
    total = reduce_in_place(total).real if is_complex else reduce_in_place(total)
    if is_complex and np.isnan(total):  # A complex product makes NaN of an infinity.
        total = reduce_in_place(np.vdot(x.real, x.real) + np.vdot(x.imag, x.imag))
    _tell_of_overflow(x, total)
    return np.sqrt(views.with_new_axes(total, sorted(axes)) if keepdims else total)


def _tell_of_overflow(x: DistArray, total: DistArray) -> None:
    """NumPy's own norm calls ``dot``, which unlike ``vdot`` heeds ``np.errstate``."""
    if x._mesh._backend is HOST and total._block == np.inf and np.isfinite(x).all():
        give_errors(b"dot", ERROR_FLAGS["overflow"])


def _of_vectors(x: Any, order: Any, axes: Axes, keepdims: bool = True) -> Any:
    if order is None or order == 2:
        return _euclidean(x, axes, keepdims)
    if order == np.inf:
        return abs(x).max(axes, keepdims=keepdims, **{} if x.size else {"initial": 0})
    if order == -np.inf:
        return abs(x).min(axes, keepdims=keepdims)
    if order == 0:
        return (x != 0).sum(axes, x.real.dtype.type, keepdims=keepdims)
    if order == 1:
        return abs(x).sum(axes, keepdims=keepdims)
    powers = abs(x)
    powers **= order
    total = powers.sum(axes, keepdims=keepdims)
    return total ** np.reciprocal(order, dtype=total.dtype)


def _of_matrices(x: Any, order: Any, axes: Axes, keepdims: bool = True) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes, keepdims)
    if order in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        vector_order = 1 if order == "nuc" else order * np.inf
        norms = _of_vectors(values[..., None], vector_order, (x.ndim - 2,))
        result = np.moveaxis(norms, (-2, -1), axes)
    else:
        summed, compared = axes if abs(order) == 1 else axes[::-1]
        result = _of_vectors(abs(x).sum(summed, keepdims=True), order * np.inf, (compared,))
    return result if keepdims else views.without_axes(result, axes)


@routine(np.linalg.norm)
def norm(x: DistArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    trial(np.linalg.norm, x, ord, axis)
    axis = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else int(axis)
    axes = normalize_axis_tuple(axis, x.ndim)
    measure = _of_matrices if len(axes) == 2 else _of_vectors
    return scalar_if_0d(measure(_inexact(x), ord, axes, bool(keepdims)))


@entrance(np.linalg.norm)
def _enter_norm(x: DistArray, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or x.dtype.kind != "f" or keeping_partial():
        return None
    total = door(np.vdot, Roles.FORWARD, ENTRANCE_DEPTH, (config.gather_limit,))(x, x)
    if total is None:
        return None
    _tell_of_overflow(x, total)
    return np.sqrt(total)


@routine(np.linalg.vector_norm)
def vector_norm(x: DistArray, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    np.linalg.vector_norm(proxy(x, small=True), axis=axis, ord=ord)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return scalar_if_0d(_of_vectors(_inexact(x), ord, axes, bool(keepdims)))


@routine(np.linalg.matrix_norm)
def matrix_norm(x: DistArray, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
