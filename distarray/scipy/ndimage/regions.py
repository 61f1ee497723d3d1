"""Measurements of labelled regions. Ranks fill tables by region, which are then reduced."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from distarray.arrays.array import DistArray
from distarray.arrays.mapping import map_blocks
from distarray.arrays.operands import arrays, as_array
from distarray.backends.host import Block
from distarray.backends.reducers import UFUNCS, identity
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.scipy.blocks import lined_up, plain
from distarray.scipy.calls import family, version

Term = Callable[[Block, Block, list[Block]], Any]
"""What each element contributes, given a block's values, regions and open grid of indices."""


class Regions:
    """An array whose elements are numbered by region. The last number is for those in none."""

    def __init__(self, input: Any, labels: Any, index: Any) -> None:
        x, marks = arrays(input, 1 if labels is None else labels)
        if x.shape != marks.shape:
            x, marks = np.broadcast_arrays(x, marks)  # type: ignore[assignment]
        self.values, marks = lined_up(x, marks)
        index = None if labels is None else plain(index)
        wanted, order = np.unique(1 if index is None else index, return_inverse=True)
        self.order, self.count = order.reshape(np.shape(index)), len(wanted)
        self.single = not np.ndim(index)

        def number(block: Block) -> Block:
            if index is None or not self.count:
                return (block <= 0) * self.count
            places = wanted.searchsorted(block)
            return np.where(wanted.take(places, mode="clip") == block, places, self.count)

        self.numbers = map_blocks(number, marks, dtype=np.intp)

    @np.errstate(all="ignore")
    def table(self, op: str, term: Term, dtype: Any = float) -> Any:
        """For each region, and for the rest, the reduction of its terms. Plain, on all ranks."""
        axes, dtype = tuple(range(self.values.ndim)), np.dtype(dtype)

        def kernel(values: Block, numbers: Block, cuts: dict[Any, tuple[int, int]]) -> Block:
            grid = list(np.ix_(*[np.arange(*cuts[axis]) for axis in axes]))
            table = np.full(self.count + 1, identity(op, dtype), dtype)
            terms = np.broadcast_to(term(values, numbers, grid), values.shape)
            UFUNCS[op].at(table, numbers.ravel(), terms.astype(dtype).ravel())
            return table

        result = Result((None,), (self.count + 1,), dtype)
        (parts,) = apply(
            kernel, [self.values, self.numbers], [axes] * 2, [result], op=op, locate=True
        )
        return reduce_in_place(parts).to_numpy()

    def shown(self, table: Any) -> Any:
        """The entries of a table that the index asked for."""
        entries = table[self.order]
        return entries if self.single else as_array(entries, self.values._mesh)

    @cached_property
    def sizes(self) -> Any:
        """The number of elements."""
        return self.table("sum", lambda *_: 1, np.intp)

    def sum(self) -> Any:
        """The sums. SciPy takes those of several regions in double precision."""
        dtype = np.zeros(1, self.values.dtype).sum().dtype if self.single else np.dtype(float)
        wide = np.result_type(dtype, float) if dtype.kind in "fc" else dtype
        return self.table("sum", lambda values, *_: values, wide).astype(dtype)

    @np.errstate(invalid="ignore")
    def mean(self) -> Any:
        """The means; NaN for an empty region."""
        return self.sum() / self.sizes.astype(float)

    @np.errstate(invalid="ignore")
    def variance(self) -> Any:
        """The variances; NaN for an empty region."""
        means = self.mean()
        return self.table("sum", lambda x, k, _: abs(x - means[k]) ** 2) / self.sizes

    def extreme(self, op: str) -> Any:
        """The minima or maxima; zero for an empty region, unless it is the only one."""
        if self.single and not self.sizes[0]:
            raise ValueError(f"zero-size array to reduction operation {op}imum")
        # SciPy sorts the values of several regions, which puts NaN last.
        skips = op == "min" and not self.single and self.values.dtype.kind == "f"
        found = self.table(op, lambda x, *_: np.fmin(x, np.inf) if skips else x, self.values.dtype)
        if skips:
            found[self.table("sum", lambda x, *_: x == x) == 0] = np.nan
        found[self.sizes == 0] = 0
        return found

    def position(self, op: str) -> Any:
        """Where each extreme first appears, as a tuple or a list of them."""
        extremes, shape, size = self.extreme(op), self.values.shape, self.values.size

        def term(x: Block, numbers: Block, grid: list[Block]) -> Block:
            hits = (x == extremes[numbers]) | ((x != x) & (extremes != extremes)[numbers])
            return np.where(hits, np.ravel_multi_index(grid, shape), size)

        flat = self.table("min", term, np.intp)
        return self.tuples(np.unravel_index(np.where(flat < size, flat, 0), shape))

    def tuples(self, tables: Any) -> Any:
        """A tuple of the entries of `tables` for the one region, or a list with one for each."""
        rows = np.stack(tables, axis=-1)[self.order]
        return tuple(rows) if self.single else list(map(tuple, rows.reshape(-1, len(tables))))

    def median(self) -> Any:
        """The medians, by sorting on region and value."""
        inside = self.numbers < self.count
        values = self.values[inside]
        if self.single:
            return plain(np.median(values))[None]
        order, sizes = np.lexsort((values, self.numbers[inside])), self.sizes[:-1]
        starts = (sizes.cumsum() - sizes)[sizes > 0]
        middles = starts + np.stack([sizes - 1, sizes])[:, sizes > 0] // 2
        pairs = plain(values[order[middles]])
        medians = np.full(self.count, np.nan, pairs.dtype if pairs.dtype.kind == "f" else float)
        medians[sizes > 0] = pairs.mean(axis=0)
        return medians


_MEASURES: dict[Any, Callable[[Regions], Any]] = {
    ndimage.sum: lambda r: r.shown(r.sum()),
    ndimage.sum_labels: lambda r: r.shown(r.sum()),
    ndimage.mean: lambda r: r.shown(r.mean()),
    ndimage.variance: lambda r: r.shown(r.variance()),
    ndimage.standard_deviation: lambda r: r.shown(np.sqrt(r.variance())),
    ndimage.median: lambda r: r.shown(r.median()),
    ndimage.minimum: lambda r: r.shown(r.extreme("min")),
    ndimage.maximum: lambda r: r.shown(r.extreme("max")),
    ndimage.minimum_position: lambda r: r.position("min"),
    ndimage.maximum_position: lambda r: r.position("max"),
    ndimage.extrema: lambda r: (
        *[r.shown(r.extreme(op)) for op in ("min", "max")],
        *[r.position(op) for op in ("min", "max")],
    ),
}


@family(*_MEASURES)
def _measure(function: Any, input: Any, labels: Any, index: Any) -> Any:
    return _MEASURES[function](Regions(input, labels, index))


@version(ndimage.center_of_mass)
@np.errstate(invalid="ignore", divide="ignore")
def _center_of_mass(input: Any, labels: Any, index: Any) -> Any:
    regions = Regions(input, labels, index)

    def moment(axis: int) -> Any:
        dtype = np.result_type(regions.values.dtype, float)
        return regions.table("sum", lambda x, _, grid: x * grid[axis].astype(float), dtype)

    return regions.tuples(list(map(moment, range(regions.values.ndim))) / regions.sum())


@version(ndimage.histogram)
def _histogram(input: Any, min: Any, max: Any, bins: int, labels: Any, index: Any) -> Any:
    regions, edges = Regions(input, labels, index), np.linspace(plain(min), plain(max), bins + 1)
    inside = regions.numbers < regions.count
    samples = regions.numbers[inside], regions.values[inside]
    counts = plain(np.histogram2d(*samples, [np.arange(regions.count + 1), edges])[0])
    rows = np.full(regions.count, None, object)
    for k in [0] if labels is None or index is None else np.flatnonzero(regions.sizes[:-1]):
        rows[k] = counts[k].astype(np.intp)
    return rows[regions.order]


@version(ndimage.find_objects)
def _find_objects(input: DistArray, max_label: int) -> Any:
    count = int(input.max()) if max_label < 1 else int(max_label)
    ndimage.find_objects(np.zeros(1, input.dtype))
    regions = Regions(input, input, np.arange(1, count + 1))

    def edges(op: str, axis: int) -> Any:
        return regions.table(op, lambda x, _, grid: grid[axis], np.intp).tolist()

    spans = [(edges("min", axis), edges("max", axis)) for axis in range(input.ndim)]
    return [
        tuple([slice(low[k], high[k] + 1) for low, high in spans]) if regions.sizes[k] else None
        for k in range(count)
    ]
