"""Norms of vectors and matrices."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.operands import proxy
from distarray.arrays.registry import routine
from distarray.primitives.reducing.reduction import reduce_in_place, scalar_if_0d
from distarray.primitives.viewing import views

Axes = tuple[int, ...]


def _inexact(x: DistArray) -> Any:
    return x if x.dtype.kind in "fc" else x.astype(float)


def _euclidean(x: Any, axes: Axes) -> Any:
    if len(axes) < x.ndim:
        return np.sqrt(reduce_in_place((x.conj() * x).real.sum(axes, keepdims=True)))
    total: Any = np.vdot(x, x)
    return np.sqrt(views.with_new_axes(reduce_in_place(total).real, sorted(axes)))


def _of_vectors(x: Any, order: Any, axes: Axes) -> Any:
    if order is None or order == 2:
        return _euclidean(x, axes)
    if order == np.inf:
        return abs(x).max(axes, keepdims=True, initial=0)
    if order == -np.inf:
        return abs(x).min(axes, keepdims=True)
    if order == 0:
        return (x != 0).sum(axes, x.real.dtype, keepdims=True)
    if order == 1:
        return abs(x).sum(axes, keepdims=True)
    powers = abs(x)
    powers **= order
    total = powers.sum(axes, keepdims=True)
    return total ** np.reciprocal(order, dtype=total.dtype)


def _of_matrices(x: Any, order: Any, axes: Axes) -> Any:
    if order in (None, "fro", "f"):
        return _euclidean(x, axes)
    if order in (2, -2, "nuc"):
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        vector_order = 1 if order == "nuc" else order * np.inf
        return np.moveaxis(
            _of_vectors(values[..., None], vector_order, (x.ndim - 2,)), (-2, -1), axes
        )
    summed, compared = axes if abs(order) == 1 else axes[::-1]
    return _of_vectors(abs(x).sum(summed, keepdims=True), order * np.inf, (compared,))


def _finished(result: DistArray, axes: Axes, keepdims: bool) -> DistArray:
    return scalar_if_0d(result if keepdims else views.without_axes(result, axes))


@routine(np.linalg.norm)
def norm(x: DistArray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> DistArray:
    np.linalg.norm(proxy(x, small=True), ord, axis)
    axis = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else int(axis)
    axes = normalize_axis_tuple(axis, x.ndim)
    measure = _of_matrices if len(axes) == 2 else _of_vectors
    return _finished(measure(_inexact(x), ord, axes), axes, keepdims)


@routine(np.linalg.vector_norm)
def vector_norm(
    x: DistArray, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2
) -> DistArray:
    np.linalg.vector_norm(proxy(x, small=True), axis=axis, ord=ord)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    return _finished(_of_vectors(_inexact(x), ord, axes), axes, keepdims)


@routine(np.linalg.matrix_norm)
def matrix_norm(x: DistArray, /, *, keepdims: bool = False, ord: Any = "fro") -> DistArray:
    return norm(x, ord, (-2, -1), keepdims)
