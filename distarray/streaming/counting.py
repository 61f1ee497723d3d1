"""Rules for histograms and distinct values of unread arrays."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array
from distarray.io.sources import region_of
from distarray.primitives.movement.redistribution import replicated
from distarray.routines.statistics import histograms
from distarray.streaming import passes, slabs
from distarray.streaming.arrays import COMPOSED, formula_of, is_streamed, rule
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


@rule(histograms.extremes_of)
def _extremes(x: DistArray) -> Any:
    totals = [Total(np.minimum, x.dtype), Total(np.maximum, x.dtype)]
    found = _totals(lambda block: [block.min(), block.max()], [x], totals)
    return np.array([each.to_numpy() for each in found], x.dtype)


@rule(histograms.tally)
def _tally(count: Callable[..., Any], samples: Sequence[Any], like: Any) -> Any:
    (total,) = _totals(lambda *blocks: [count(*blocks)], samples, [summing(like.dtype)], like.shape)
    return total.astype(like.dtype)


COMPOSED.update([histograms.extremes_of, histograms.tally, np.bincount, np.histogram_bin_edges])
COMPOSED.update([np.histogram, np.histogram2d, np.histogramdd])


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

    regions = map(region_of, ar._layout.boxes(mesh._rank))
    passes.run(mesh, (slab for each in regions for slab in slabs.cut(formula, each)), take, formula)
    passes.verify(mesh, formula)
    distinct = np.unique(np.concatenate(mesh._transport.all_gather_objects(found[0])))
    return as_array(distinct, mesh) if len(distinct) <= most else NotImplemented
