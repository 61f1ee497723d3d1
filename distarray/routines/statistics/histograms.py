"""Histograms. Each rank counts its own block, and one all-reduce adds up the counts.

A table that is too large for that is sharded, and each sample is sent to the rank that has its bin.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of, proxy, with_plain_arrays
from distarray.arrays.registry import routine
from distarray.backends.host import Block, DType
from distarray.comm.mesh import unpinned
from distarray.graph.unread import unread_among
from distarray.layout.boxes import Shape
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.mapping.elementwise import elementwise
from distarray.primitives.movement.redistribution import gridded, replicated
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.primitives.selecting.routes import batch_count, batches
from distarray.routines.creation.basics import zeros
from distarray.routines.statistics.bin_widths import estimate_bins
from distarray.supervision.callers import warn

MOST_REPLICATED = 1 << 20
"""A table of more bins is sharded, unless every rank has at least as many samples."""


def _is_large(shape: Shape, samples: DistArray) -> bool:
    ranks = 1 if unread_among([samples]) else samples._mesh.size
    return ranks > 1 and prod(shape) > max(MOST_REPLICATED, samples.size // ranks)


def _deposit(shape: Shape, dtype: DType, bins: Sequence[DistArray], weights: Any) -> DistArray:
    """The sharded table in which each of `weights` has been added to its bin."""
    wide = np.result_type(dtype, float) if dtype.kind in "fc" else dtype
    table = zeros(shape, wide, mesh=unpinned(bins[0]._mesh))
    np.add.at(table, tuple(bins), weights)
    counts: DistArray = table.astype(dtype, copy=False)
    return counts


def _deposit_points(
    columns: Sequence[DistArray], edges: Sequence[DistArray], weights: list[DistArray], dtype: DType
) -> DistArray:
    """`_deposit`, for points whose coordinates lie between replicated `edges`, or count nothing."""
    xp, bins, inside = columns[0]._mesh._backend.xp, [], True

    def find(cuts: Block, block: Block) -> tuple[Block, Block]:
        found = xp.searchsorted(cuts, block, "right") - 1
        return found.clip(0, len(cuts) - 2), (cuts[0] <= block) & (block <= cuts[-1])

    for column, own in zip(columns, edges):
        both: list[Any] = elementwise(partial(find, replicated(own)._block), [column])
        bins.append(both[0])
        inside &= both[1]
    amounts = np.where(inside, weights[0] if weights else 1, np.zeros((), dtype))
    return _deposit(tuple([len(own) - 1 for own in edges]), dtype, bins, amounts)


def _streamed(function: Any, samples: Sequence[DistArray], *args: Any) -> Any:
    """The result of the rule in `streaming/` for `function`, if any of `samples` is unread."""
    unread = unread_among(samples)
    return unread.call(function, args, {}) if unread else NotImplemented


def tally(kernel: Callable[..., Block], samples: Sequence[DistArray], like: Any) -> Any:
    """The sum, replicated, of what `kernel` counts in blocks of `samples`, which have one shape."""
    if (total := _streamed(tally, samples, kernel, samples, like)) is not NotImplemented:
        return total
    labels = [tuple(range(samples[0].ndim))] * len(samples)
    result = Result((None,) * like.ndim, like.shape, like.dtype)
    return replicated(reduce_in_place(apply(kernel, samples, labels, [result])[0]))


def extremes_of(x: DistArray) -> Any:
    """A plain vector from which NumPy draws the same bins as from `x`."""
    if (both := _streamed(extremes_of, [x], x)) is not NotImplemented:
        return both
    return np.array(with_plain_arrays([x.min(), x.max()]) if x.size else [], x.dtype)


def _weights(weights: Any, x: DistArray) -> list[DistArray]:
    """The weights of the samples `x`, if there are any."""
    found = [] if weights is None else [as_array(weights, x._mesh)]
    if found and found[0].shape != x.shape:
        raise ValueError(f"weights have shape {found[0].shape}, but the samples have {x.shape}")
    return found


def _binning(a: Any, bins: Any, limits: Any, weights: Any) -> tuple[list[DistArray], Any, Any, Any]:
    """The samples and weights; bins and range that mean the same for any block; and the edges."""
    x = gridded(as_array(a, mesh_of(a, bins, weights)))
    if x.dtype == bool:
        warn("Converting input from bool to uint8 for compatibility.", RuntimeWarning)
        x = x.astype(np.uint8)
    given = bins if isinstance(bins, DistArray) and bins.ndim else None
    samples, (bins, limits) = [x, *_weights(weights, x)], with_plain_arrays((bins, limits))
    extremes = np.empty(0, x.dtype)
    if limits is None and np.ndim(bins) == 0 and x.size:
        extremes = extremes_of(x)
    if isinstance(bins, str):
        np.histogram_bin_edges(
            extremes[:0], bins, limits, None if weights is None else extremes[:0]
        )
        np.histogram_bin_edges(extremes, 1, limits)
        bins = estimate_bins(x, bins, limits)
    edges = as_array(np.histogram_bin_edges(extremes, bins, limits), x._mesh)
    return samples, bins, tuple(extremes) or limits, edges if given is None else given


@routine(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    return _binning(a, bins, range, weights)[-1]


@routine(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    samples, bins, limits, edges = _binning(a, bins, range, weights)
    mesh = samples[0]._mesh

    def count(xp: Any, block: Block, weights: Block = None) -> Block:
        return xp.histogram(block, bins, limits, weights=weights)[0]

    like = count(np, *[proxy(x, small=True) for x in samples])
    if _is_large(like.shape, samples[0]):
        counts = _deposit_points(samples[:1], [as_array(edges, mesh)], samples[1:], like.dtype)
    else:
        counts = tally(partial(count, mesh._backend.xp), samples, like)
    if density:
        widths = np.diff(with_plain_arrays(edges)).astype(float)
        counts = counts / as_array(widths, mesh) / counts.sum()
    return counts, edges


def _edges(extremes: list[Any], bins: Any, limits: Any) -> list[Any]:
    """The edges that ``histogramdd`` draws. One axis at a time, so that NumPy makes no table."""
    count = len(extremes)
    bins = bins if np.iterable(bins) else [bins] * count
    limits = [None] * count if limits is None else limits
    if len(bins) != count or len(limits) != count:
        raise ValueError(f"bins and range need one entry for each of the {count} coordinates")
    points = np.atleast_2d(extremes)
    return [np.histogramdd([x], [n], [own])[1][0] for x, n, own in zip(points, bins, limits)]


def _joint(
    columns: list[DistArray], edges: list[Any], density: Any, weights: Any
) -> tuple[Any, list[DistArray]]:
    """The histogram of points whose coordinates are `columns`, and its edges."""
    mesh = columns[0]._mesh
    xp, cuts = mesh._backend.xp, [as_array(each, mesh) for each in edges]
    if any([column.shape != (columns[0].size,) for column in columns]):
        raise ValueError("the coordinates of the samples must be vectors of one length")

    def count(*blocks: Block) -> Block:
        length, total = len(blocks[0]), 0
        for part in batches(length, batch_count(length, blocks[0].itemsize, mesh._backend)):
            points = xp.stack([block[part] for block in blocks[: len(columns)]], 1)
            weighted = blocks[-1][part] if len(blocks) > len(columns) else None
            total += xp.histogramdd(points, [cut._block for cut in cuts], weights=weighted)[0]
        return total

    like = np.broadcast_to(0.0, [len(each) - 1 for each in edges])
    given = _weights(weights, columns[0])
    for each in given:
        np.empty(0, each.dtype).astype(float, casting="safe")
    if _is_large(like.shape, columns[0]):
        given = [each.astype(float, copy=False) for each in given]
        counts = _deposit_points(columns, cuts, given, like.dtype)
    else:
        counts = tally(count, [*columns, *given], like)
    if density:
        total = counts.sum()
        for widths in np.ix_(*map(np.diff, edges)):
            counts /= as_array(widths, mesh)
        counts /= total
    return counts, cuts


@routine(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    mesh = mesh_of(sample, bins, weights)
    if isinstance(sample, (list, tuple)) and np.ndim(sample[0]):
        columns = [gridded(as_array(column, mesh)) for column in sample]
    else:
        points = gridded(as_array(sample, mesh))
        columns = list(points.T) if points.ndim > 1 else [points]
    edges = _edges(list(map(extremes_of, columns)), *with_plain_arrays((bins, range)))
    return _joint(columns, list(edges), density, weights)


@routine(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = [gridded(as_array(value, mesh_of(x, y, bins, weights))) for value in (x, y)]
    bins = with_plain_arrays(bins)
    if hasattr(bins, "__len__") and len(bins) not in (1, 2):
        bins = [bins, bins]
    edges = _edges(list(map(extremes_of, columns)), bins, with_plain_arrays(range))
    counts, cuts = _joint(columns, edges, density, weights)
    return counts, *cuts


def _at_most_one(length: Any) -> Any:
    """A `length` that NumPy checks as it would the given one, but need not allocate."""
    return min(length, 1) if isinstance(length, (int, np.integer)) else length


@routine(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    labels = gridded(as_array(x, mesh_of(x, weights)))
    samples, xp = [labels, *_weights(weights, labels)], labels._mesh._backend.xp
    trials = [proxy(each, small=True) for each in samples]
    trial = np.bincount(trials[0], None if weights is None else trials[1], _at_most_one(minlength))
    if not labels.size:
        return as_array(np.zeros(minlength, trial.dtype), labels._mesh)
    lowest, highest = map(int, extremes_of(labels))
    if lowest < 0:
        raise ValueError("'list' argument must have no negative elements")
    like = np.broadcast_to(trial[0], max(highest + 1, int(minlength)))
    if _is_large(like.shape, labels):
        amounts = 1 if weights is None else samples[1].astype(float, copy=False)
        return _deposit(like.shape, like.dtype, [labels.astype(np.intp, copy=False)], amounts)
    return tally(lambda *blocks: xp.bincount(*blocks, minlength=like.size), samples, like)
