"""Rules for histograms and distinct values of unread arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import map_nested
from distarray.arrays.operands import as_array, proxy
from distarray.primitives.movement.redistribution import replicated
from distarray.streaming import passes, slabs
from distarray.streaming.arrays import formula_of, is_streamed, is_unread, rule
from distarray.streaming.folding import Fold, Total, summing

_FEW_LABELS = 256


def _totals(
    kernel: Callable[..., Sequence[Any]],
    samples: Sequence[Any],
    totals: Sequence[Total],
    extra: tuple[int, ...] = (),
) -> list[DistArray]:
    """A fold over all elements of `samples`, which have one shape, into replicated results."""
    x = samples[0]
    axes = [range(x.ndim)] * len(samples)
    fold = Fold(kernel, list(map(formula_of, samples)), axes, x.shape, 0, totals, extra)
    return list(map(replicated, fold.results(x._mesh)))


def _extremes(x: DistArray) -> Any:
    """The least and the greatest element, as a plain vector, from one pass."""
    totals = [Total(np.minimum, x.dtype), Total(np.maximum, x.dtype)]
    found = _totals(lambda block: [block.min(), block.max()], [x], totals)
    return np.array([each.to_numpy() for each in found], x.dtype)


def _samples(x: Any, *others: Any) -> list[Any] | None:
    """The arrays that are counted, if they are worth streaming and have one shape."""
    samples = [x, *[each for each in others if each is not None]]
    if not is_streamed(x) or x.dtype.kind not in "iuf":
        return None
    return samples if all([getattr(each, "shape", ()) == x.shape for each in samples]) else None


def _plain(value: Any) -> Any:
    return map_nested(lambda x: np.asarray(x)[()] if isinstance(x, DistArray) else x, value)


def _counted(count: Callable[..., Any], samples: Sequence[Any]) -> Any:
    like = count(*[np.empty(0, x.dtype) for x in samples])
    (total,) = _totals(lambda *blocks: [count(*blocks)], samples, [summing(like.dtype)], like.shape)
    return total.astype(like.dtype)


@rule(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if isinstance(bins, str) or (samples := _samples(a, weights)) is None:
        return NotImplemented
    bins, limits, extremes = _plain(bins), _plain(range), np.empty(0, a.dtype)
    if limits is None and not np.ndim(bins):
        limits = tuple(extremes := _extremes(a))
    edges = np.histogram_bin_edges(extremes, bins, limits)
    counts = _counted(lambda x, w=None: np.histogram(x, bins, limits, weights=w)[0], samples)
    if density:
        counts = counts / as_array(np.diff(edges).astype(float), a._mesh) / counts.sum()
    return counts, as_array(edges, a._mesh)


@rule(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if density or (samples := _samples(x, y, weights)) is None or x.ndim > 1 or not is_unread(y):
        return NotImplemented
    edges = np.histogram2d(_extremes(x), _extremes(y), _plain(bins), _plain(range))[1:]
    counts = _counted(lambda x, y, w=None: np.histogram2d(x, y, edges, weights=w)[0], samples)
    return counts, *[as_array(each, x._mesh) for each in edges]


@rule(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    if (samples := _samples(x, weights)) is None:
        return NotImplemented
    np.bincount(proxy(x, small=True), None, minlength)
    lowest, highest = map(int, _extremes(x))
    if lowest < 0:
        raise ValueError("'list' argument must have no negative elements")
    length = max(highest + 1, int(minlength))

    def count(labels: Any, weights: Any = None) -> Any:
        counts = np.bincount(labels, weights, length)
        return counts if weights is None else counts.astype(float)

    return _counted(count, samples)


@rule(np.unique)
def _unique(ar: DistArray, *asked: Any, **options: Any) -> Any:
    """Of an array with few distinct values, such as labels. Any other has to be read in."""
    if asked or options or not is_streamed(ar) or ar.dtype.kind not in "biuf":
        return NotImplemented
    mesh, formula, found = ar._mesh, formula_of(ar), [np.empty(0, ar.dtype)]
    most = max(slabs.SLAB_BYTES // mesh.size // ar.itemsize, _FEW_LABELS)

    def take(region: Any, values: Any) -> None:
        if len(found[0]) <= most:
            found[0] = np.union1d(found[0], values)[: most + 1]

    regions = map(passes.region_of, ar._layout.boxes(mesh._rank))
    passes.run(mesh, (slab for each in regions for slab in slabs.cut(formula, each)), take, formula)
    passes.verify(mesh, formula)
    distinct = np.unique(np.concatenate(mesh._transport.all_gather_objects(found[0])))
    return as_array(distinct, mesh) if len(distinct) <= most else NotImplemented
