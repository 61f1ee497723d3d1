"""The intervals into which an axis is cut, kept so that no plan loops over them in Python."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import sub
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from distarray.layout.boxes import Interval, split_evenly
from distarray.layout.caches import charge, lazy

Integers = NDArray[np.int64]

FEW = 4
"""Up to so many cuts or ranks, Python's own integers are quicker than calls of NumPy."""


class Cuts(Sequence[Interval]):
    """An immutable sequence of intervals, of which cut k is ``(starts[k], stops[k])``.

    There may be one for each of thousands of ranks. So work on `starts` and `stops` as a whole, and
    index single cuts, but do not iterate in anything that runs at every step.
    """

    total: int
    """The sum of the cuts' lengths."""
    longest: int
    """The length of the longest cut."""
    filled: bool
    """Whether no cut is empty."""

    def __init__(self, starts: Any, stops: Any) -> None:
        self._count = count = len(starts)
        if type(starts) is np.ndarray:
            starts, stops = [np.asarray(edges, np.int64).tobytes() for edges in (starts, stops)]
        self._starts, self._stops = starts, stops = array("q", starts), array("q", stops)
        self._hash = hash(starts.tobytes() + stops.tobytes())
        self.few = tuple(zip(starts, stops)) if count <= FEW else ()
        """The intervals themselves, unless they are many."""
        if self.few:
            sizes: Any = [*map(sub, stops, starts)]
            self.total, self.longest, self.filled = sum(sizes), max(sizes), min(sizes) > 0
        else:
            sizes = self.sizes
            self.total, self.longest = int(sizes.sum()), int(sizes.max())
            self.filled = bool(sizes.min() > 0)
        charge(1024 + 24 * count)

    @lazy
    def starts(self) -> Integers:
        """Where each cut starts. Read-only."""
        return np.frombuffer(memoryview(self._starts).toreadonly(), np.int64)

    @lazy
    def stops(self) -> Integers:
        """Where each cut stops. Read-only."""
        return np.frombuffer(memoryview(self._stops).toreadonly(), np.int64)

    @staticmethod
    def of(intervals: Sequence[Interval]) -> "Cuts":
        """`intervals` as cuts."""
        return intervals if type(intervals) is Cuts else Cuts(*zip(*intervals))

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, k: int) -> Interval: ...
    @overload
    def __getitem__(self, k: slice) -> "Cuts": ...
    def __getitem__(self, k: Any) -> Any:
        edges = self._starts[k], self._stops[k]
        return Cuts(*edges) if type(k) is slice else edges

    def __iter__(self) -> Iterator[Interval]:
        return zip(self._starts, self._stops)

    def __eq__(self, other: object) -> bool:
        return type(other) is Cuts and self._starts == other._starts and self._stops == other._stops

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return repr(tuple(self))

    def mapped(self, formula: Callable[..., tuple[Any, ...]], *others: "Cuts") -> Sequence[Any]:
        """The results of ``formula(minimum, maximum, start, stop, ...)`` for all cuts, as columns.

        The formula also gets the start and the stop of each of `others`. It must work on integers
        and on arrays of them alike.
        """
        if not self.few:
            edges = [each for cuts in (self, *others) for each in (cuts.starts, cuts.stops)]
            return formula(np.minimum, np.maximum, *edges)
        halves = [self._starts, self._stops]
        for cuts in others:
            halves += cuts._starts, cuts._stops
        return list(zip(*map(partial(formula, min, max), *halves)))

    def shared_with(self, other: "Cuts", offset: int = 0) -> int:
        """The elements that cut k, moved by `offset`, shares with cut k of `other`, over all k."""
        starts = np.maximum(self.starts + offset, other.starts)
        return int(np.maximum(np.minimum(self.stops + offset, other.stops) - starts, 0).sum())

    @property
    def sizes(self) -> Integers:
        """The length of each cut."""
        return self.stops - self.starts

    @lazy
    def order(self) -> Integers:
        """The numbers of the non-empty cuts, from the start of the axis to its end."""
        filled = (self.starts < self.stops).nonzero()[0]
        return filled[self.starts[filled].argsort(kind="stable")]

    @property
    def ascending(self) -> bool:
        """Whether no cut is empty, and none starts before the one before."""
        if self.few:
            return self.filled and sorted(self._starts) == list(self._starts)
        return self.filled and bool((self.starts[:-1] <= self.starts[1:]).all())

    def holding(self, index: int) -> int:
        """The number of the first cut that has `index`."""
        for k, (start, stop) in enumerate(self.few):
            if start <= index < stop:
                return k
        return int(((self.starts <= index) & (index < self.stops)).argmax())

    @lazy
    def _tidied(self) -> "Cuts | None":
        """What `canonical` gives, or None for these very cuts, which must not hold themselves."""
        if not self.few:
            filled = self.starts < self.stops
            latest = np.maximum.accumulate(np.where(filled, np.arange(len(filled)), -1))
            stops = np.where(latest < 0, 0, self.stops[latest])
            tidied = Cuts(np.where(filled, self.starts, stops), stops)
            return None if tidied == self else tidied
        cuts, end = [], 0
        for start, stop in self.few:
            cuts.append((start, end := stop) if start < stop else (end, end))
        return None if tuple(cuts) == self.few else Cuts.of(cuts)

    @property
    def canonical(self) -> "Cuts":
        """With each empty cut at the end of the one before, so that equal layouts look equal."""
        return self._tidied or self

    def scaled(self, new: int, old: int) -> "Cuts":
        """Each edge times `new` over `old`, rounded down."""
        # Python's integers, where the product could pass 64 bits.
        kind = np.int64 if new * old < 1 << 63 else object
        return Cuts(*[edges.astype(kind) * new // old for edges in (self.starts, self.stops)])

    def divided(self, parts: int) -> "Cuts":
        """Each cut in `parts`, as ``np.array_split`` would cut it."""
        if self._count * parts <= FEW:
            return Cuts.of([part for cut in self for part in split_evenly(cut, parts)])
        (size, extra), k = np.divmod(self.sizes[:, None], parts), np.arange(parts + 1)
        edges = self.starts[:, None] + k * size + np.minimum(k, extra)
        return Cuts(edges[:, :-1].ravel(), edges[:, 1:].ravel())
