"""Formulas that only choose or rearrange the elements of others."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from distarray.io.sources import SEEK_BYTES, Region, as_slices
from distarray.layout.boxes import Shape
from distarray.layout.grid import coordinate_of
from distarray.layout.plans.views import Selection
from distarray.streaming.formulas import Formula, Grain, Need, leading

_FEW_RUNS = 64
"""More ascending runs than this are read with the short gaps between them."""


def _with(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class Selected(Formula):
    """Basic indexing."""

    def __init__(self, x: Formula, selection: Selection) -> None:
        shape, grains, old = [], [], iter(x.grains)
        for item in selection:
            chunk, step, sharded = Grain() if item is None else next(old)
            if not isinstance(item, int):
                taken = range(1) if item is None else item
                shape.append(len(taken))
                grains.append(Grain(-(-chunk // abs(taken.step)), step, sharded))
        super().__init__(shape, x.dtype, grains, [x])
        self._selection = selection
        self._index = tuple(map(_direction, selection))

    def needs(self, region: Region) -> Sequence[Need]:
        cuts, inner = iter(as_slices(region)), []
        for item in self._selection:
            if isinstance(item, int):
                inner.append(range(item, item + 1))
            elif item is None:
                next(cuts)
            else:
                inner.append(item[next(cuts)][_direction(item)])
        return [(self.operands[0], tuple(inner))]

    def compute(self, region: Region, *values: Any) -> Any:
        return values[0][(*self._index, ...)]


def _direction(item: Any) -> Any:
    """What `item` does to values that were fetched in ascending order."""
    if isinstance(item, range):
        return slice(None, None, 1 if item.step > 0 else -1)
    return None if item is None else 0


class Taken(Formula):
    """``np.take(x, indices, axis)``, for a vector of indices in bounds and not negative."""

    def __init__(self, x: Formula, indices: Any, axis: int) -> None:
        chunks = indices // x.grains[axis].chunk
        run = len(indices) // (1 + np.count_nonzero(np.diff(chunks)))
        grains = _with(x.grains, axis, x.grains[axis]._replace(chunk=int(run)))
        super().__init__(_with(x.shape, axis, len(indices)), x.dtype, grains, [x])
        self._indices, self._axis = indices, axis
        row_bytes = (x.grains[axis].step or prod(x.shape[axis + 1 :])) * x.dtype.itemsize
        gaps = np.diff(indices)
        is_sieve = (gaps >= 0).all() and np.count_nonzero(gaps > 1) > _FEW_RUNS
        self._near = 1 + SEEK_BYTES // max(row_bytes, 1) if is_sieve else 1
        self._planned: Any = None, None

    def _plan(self, region: Region) -> tuple[list[range], Any]:
        """The runs that `region` needs, and where in them its indices lie, unless in order."""
        if self._planned[0] != (own := region[self._axis]):
            wanted = self._indices[own.start : own.stop : own.step]
            runs = _runs_around(np.unique(wanted), self._near)
            read = np.concatenate([np.arange(run.start, run.stop, run.step) for run in runs])
            places = None if np.array_equal(read, wanted) else np.searchsorted(read, wanted)
            self._planned = own, (runs, places)
        plan: tuple[list[range], Any] = self._planned[1]
        return plan

    def needs(self, region: Region) -> Sequence[Need]:
        return [(self.operands[0], _with(region, self._axis, run)) for run in self._plan(region)[0]]

    def compute(self, region: Region, *values: Any) -> Any:
        found = values[0] if len(values) == 1 else np.concatenate(values, self._axis)
        places = self._plan(region)[1]
        return found if places is None else found.take(places, self._axis)


def _runs_around(ascending: Any, near: int) -> list[range]:
    """Distinct indices as one range if they are evenly spaced, or else as runs of `near` ones."""
    gaps = np.diff(ascending)
    if len(gaps) and (gaps == gaps[0]).all():
        return [range(int(ascending[0]), int(ascending[-1]) + 1, int(gaps[0]))]
    edges = [0, *(np.flatnonzero(gaps > near) + 1).tolist(), len(ascending)]
    return [range(int(ascending[a]), int(ascending[b - 1]) + 1) for a, b in pairwise(edges)]


class Joined(Formula):
    """``np.concatenate(parts, axis)``."""

    def __init__(self, parts: Sequence[Formula], axis: int) -> None:
        self._edges, self._axis = [0, *accumulate([part.shape[axis] for part in parts])], axis
        dtype = np.result_type(*{part.dtype: None for part in parts})
        shape = _with(parts[0].shape, axis, self._edges[-1])
        super().__init__(shape, dtype, leading(parts).grains, parts)

    def needs(self, region: Region) -> Sequence[Need]:
        wanted, edges, found = region[self._axis], self._edges, []
        for k in range(bisect_right(edges, wanted[0]) - 1, bisect_right(edges, wanted[-1])):
            if own := wanted[bisect_left(wanted, edges[k]) : bisect_left(wanted, edges[k + 1])]:
                own = range(own.start - edges[k], own.stop - edges[k], own.step)
                found.append((self.operands[k], _with(region, self._axis, own)))
        return found

    def compute(self, region: Region, *values: Any) -> Any:
        if len(values) == 1:
            return values[0].astype(self.dtype, copy=False)
        return np.concatenate(values, self._axis, dtype=self.dtype)


class Windows(Formula):
    """``sliding_window_view(x, length, axis)``."""

    def __init__(self, x: Formula, length: int, axis: int) -> None:
        # A slab that is thinner than a window would read mostly what its neighbours read too.
        grain = x.grains[axis]
        grain = grain._replace(chunk=-(-length // grain.chunk) * grain.chunk)
        shape = (*_with(x.shape, axis, x.shape[axis] - length + 1), length)
        super().__init__(shape, x.dtype, (*_with(x.grains, axis, grain), Grain(length)), [x])
        self._axis = axis

    def needs(self, region: Region) -> Sequence[Need]:
        starts, offsets = region[self._axis], region[-1]
        covered = range(starts[0] + offsets[0], starts[-1] + offsets[-1] + 1)
        return [(self.operands[0], _with(region[:-1], self._axis, covered))]

    def compute(self, region: Region, *values: Any) -> Any:
        axis, span = self._axis, region[-1][-1] - region[-1][0] + 1
        windows: Any = np.lib.stride_tricks.sliding_window_view(values[0], span, axis)
        along = slice(None, None, region[axis].step)
        return windows[(*[slice(None)] * axis, along, ..., slice(None, None, region[-1].step))]


def reshaped(x: Formula, shape: Shape) -> Formula:
    """``x.reshape(shape)``, for an `x` that has elements."""
    x = Selected(x, tuple([0 if n == 1 else range(n) for n in x.shape]))
    x = _Regrouped(x, tuple([n for n in shape if n != 1]))
    return Selected(x, tuple([None if n == 1 else range(n) for n in shape]))


class _Regrouped(Formula):
    """A reshape between shapes without axes of length 1."""

    def __init__(self, x: Formula, shape: Shape) -> None:
        self._groups, grains = list(_groups(x.shape, shape)), []
        for old, new in self._groups:
            first, rest = x.grains[old.start], prod(shape[new][1:])
            chunk = max(first.chunk * prod(x.shape[old][1:]) // rest, 1)
            step = x.grains[old.stop - 1].step
            grains.append(Grain(chunk, step * rest, first.sharded))
            for axis in range(new.start + 1, new.stop):
                inner = prod(shape[axis + 1 : new.stop])
                grains.append(Grain(shape[axis] if chunk > 1 else 1, step * inner))
        super().__init__(shape, x.dtype, grains, [x])

    def _covers(self, region: Region) -> Iterator[tuple[Region, Region, slice]]:
        """For each group: gapless regions around `region` after and before, and one's place."""
        for old, new in self._groups:
            before, after = self.operands[0].shape[old], self.shape[new]
            own, first, last = _cover(after, *[[r[end] for r in region[new]] for end in (0, -1)])
            source, start, _ = _cover(before, *[coordinate_of(before, k) for k in (first, last)])
            yield own, source, slice(first - start, last + 1 - start)

    def needs(self, region: Region) -> Sequence[Need]:
        inner = [indices for _, source, _ in self._covers(region) for indices in source]
        return [(self.operands[0], tuple(inner))]

    def compute(self, region: Region, *values: Any) -> Any:
        covers = list(self._covers(region))
        flat = values[0].reshape([prod(map(len, source)) for _, source, _ in covers])
        around = [indices for own, _, _ in covers for indices in own]
        found = flat[tuple([place for _, _, place in covers])].reshape(list(map(len, around)))
        return found[place_in(around, region)]


def place_in(outer: Sequence[range], inner: Region) -> tuple[Any, ...]:
    """The index that takes `inner` from the values of `outer`, which holds it."""
    cuts = [
        slice(a.index(b[0]), a.index(b[-1]) + 1, max(b.step // a.step, 1))
        for a, b in zip(outer, inner)
    ]
    return (*cuts, ...)


def _groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements in both shapes."""
    i = j = 0
    while i < len(old):
        a, b = i + 1, j + 1
        while (gap := prod(old[i:a]) - prod(new[j:b])) != 0:
            a, b = a + (gap < 0), b + (gap > 0)
        yield slice(i, a), slice(j, b)
        i, j = a, b


def _cover(shape: Shape, first: Sequence[int], last: Sequence[int]) -> tuple[Region, int, int]:
    """The least gapless region with both elements, and its first and last position in C order."""
    region: list[range] = []
    start = end = 0
    for n, a, b in zip(shape, first, last):
        region.append(range(a, b + 1) if start == end else range(n))
        start, end = start * n + region[-1][0], end * n + region[-1][-1]
    return tuple(region), start, end
