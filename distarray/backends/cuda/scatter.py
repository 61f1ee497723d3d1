"""Combine many values into few places: ``ufunc.at``, ``bincount`` and histograms.

CuPy does that with atomic updates, which come in any order. Sums of floats then differ in their
last bits from rank to rank, and replicas drift apart. So floats are sorted by place, and the values
of each place are folded as a tree. These functions take plain CuPy arrays.
"""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda import statements
from distarray.backends.cuda.copies import download, upload
from distarray.backends.cuda.statements import Step, c_type
from distarray.backends.cuda.ufuncs import loop_of
from distarray.backends.host import DType
from distarray.backends.reducers import WIDE, is_narrow

_MERGES: dict[np.ufunc, np.ufunc] = {
    np.subtract: np.add,
    **{each: each for each in (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin)},
}
"""For each ufunc, what merges two of the values that go to one place."""
_BRANCHES = 256

# The terms of a place start at `first`. Those that are `gap` apart hold the level below's results.
_FOLD = """
    if ((i - first) % (gap * {branches})) continue;
    const long long place = places[i], end = min(i + gap * {branches}, (long long)places.size());
    {kind} total = terms[i];
    for (long long j = i + gap; j < end && places[j] == place; j += gap) {merge}
    if (gap * {branches} < places.size()) terms[i] = total;
    else {apply}
"""


@cache
def _fold_kernel(ufunc: np.ufunc, dtype: DType, target: DType) -> Any:
    kind, held = c_type(dtype), c_type(target)
    merge, apply = [
        Step(loop_of(each, (dtype, dtype), dtype)[0], (kind, kind), kind, result, ())
        for each, result in ((_MERGES[ufunc], kind), (ufunc, held))
    ]
    code = _FOLD.format(
        branches=_BRANCHES,
        kind=kind,
        merge=statements.assignment("total", merge, [("total", kind), ("terms[j]", kind)]),
        apply=statements.assignment(
            "array[place]", apply, [("array[place]", held), ("total", kind)]
        ),
    )
    return cupy.ElementwiseKernel(
        "int64 first, raw int64 places, int64 gap",
        f"raw {dtype} terms, raw {target} array",
        code,
        "distarray_fold",
        preamble=statements.preamble([merge, apply], [held]),
    )


def _fold(ufunc: np.ufunc, array: Any, places: Any, values: Any) -> None:
    """``ufunc.at(array.flat, places, values)``, for an `array` of floats or complex numbers."""
    dtype = np.result_type(array.dtype, values.dtype)
    dtype = WIDE if is_narrow(dtype) else dtype
    kernel, values = (
        _fold_kernel(ufunc, dtype, array.dtype),
        cupy.broadcast_to(values, places.shape),
    )
    if not places.size:
        return
    order = cupy.argsort(places.ravel())
    places, terms = places.take(order), values.take(order).astype(dtype, copy=False)
    first, gap = cupy.searchsorted(places, places), 1
    while True:
        kernel(first, places, gap, terms, array)
        if (gap := gap * _BRANCHES) >= places.size:
            return


def at(ufunc: np.ufunc, array: Any, key: Any, values: Any) -> None:
    """``ufunc.at``. Integers are exact in any order, but CuPy casts `values` to their dtype."""
    if not isinstance(values, cupy.ndarray):
        values = upload(np.asarray(values))
    if array.dtype.kind in "biu":
        casting: Any = "safe" if ufunc in (np.maximum, np.minimum) else "same_kind"
        if ufunc is np.power or not np.can_cast(values.dtype, array.dtype, casting):
            raise NotImplementedError("values of another dtype")
        getattr(cupy, ufunc.__name__).at(array, key, values)
    elif ufunc in _MERGES and array.ndim:
        _fold(ufunc, array, _flat_places(array.shape, key), values)
    else:
        raise NotImplementedError(ufunc.__name__)


def _flat_places(shape: tuple[int, ...], key: Any) -> Any:
    """``arange(size).reshape(shape)[key]``, in the memory of the result alone."""
    places: Any = 0
    for axis, length in enumerate(shape):
        later = shape[axis + 1 :]
        offsets = (cupy.arange(length) * prod(later)).reshape(length, *[1] * len(later))
        places = places + cupy.broadcast_to(offsets, shape)[key]
    return places


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """``np.bincount``."""
    if weights is None or not x.size:
        return cupy.bincount(x, weights, minlength)
    length = len(cupy.bincount(x, None, minlength))
    if weights.shape != x.shape or weights.dtype.kind == "c":
        raise NotImplementedError("weights for NumPy to judge")
    totals = cupy.zeros(length)
    _fold(np.add, totals, x.astype(np.intp, copy=False), weights)
    return totals


def _weighted(columns: Sequence[Any], edges: Sequence[Any], weights: Any) -> Any:
    """The sum of the `weights` in each bin. The points outside go to a rim, which is cut off."""
    places: Any = 0
    for x, cuts in zip(columns, edges, strict=True):
        common = np.result_type(x.dtype, cuts.dtype)
        x, cuts = x.astype(common, copy=False), cuts.astype(common, copy=False)
        places = places * (len(cuts) + 1) + cupy.searchsorted(cuts, x, "right") - (x == cuts[-1])
    if weights.shape != places.shape:
        raise ValueError("the weights have another shape")
    totals = cupy.zeros([len(cuts) + 1 for cuts in edges], np.result_type(weights.dtype, float))
    _fold(np.add, totals, places, weights)
    return totals[(slice(1, -1),) * totals.ndim].copy()


def histogram(a: Any, bins: Any = 10, range: Any = None, *, weights: Any = None) -> Any:
    """With NumPy's edges. CuPy works them out in the dtype of the data, where they overflow."""
    if isinstance(bins, str) or a.dtype.kind not in "iuf":
        raise NotImplementedError("histogram")
    seen = range is None and not np.ndim(bins) and a.size
    extremes = download(cupy.stack([a.min(), a.max()])) if seen else np.empty(0, a.dtype)
    bins = download(bins) if isinstance(bins, cupy.ndarray) else bins
    # The ends keep their dtype, in which NumPy works the edges out.
    ends: Any = range and [
        download(end)[()] if isinstance(end, cupy.ndarray) else end for end in range
    ]
    edges = np.histogram_bin_edges(extremes, bins, ends)
    dtype = np.intp if weights is None else weights.dtype
    if weights is None and edges[-1] + 1 == edges[-1]:  # With CUB, it would open the last bin.
        weights = cupy.ones(a.shape, np.intp)
    if not np.isfinite(edges[-1]):
        raise NotImplementedError("no place for NaNs")
    # It would count NaNs.
    values, cuts = cupy.fmin(a, np.inf) if a.dtype.kind == "f" else a.astype(float), upload(edges)
    if weights is None or weights.dtype.kind in "biu":
        counts = cupy.histogram(values, cuts, weights=weights)[0]
    else:
        counts = _weighted([values], [cuts], weights)
    return counts.astype(dtype, copy=False), cuts


def histogramdd(sample: Any, bins: Any, *, weights: Any = None) -> Any:
    """``np.histogramdd`` of a matrix of points, given the edges."""
    if sample.ndim != 2 or not all([isinstance(cuts, cupy.ndarray) and cuts.ndim for cuts in bins]):
        raise NotImplementedError("edges for NumPy to work out")
    if weights is None:
        return cupy.histogramdd(sample, bins)
    return _weighted(sample.T, bins, weights), bins
