"""The intervals into which an axis is cut, kept so that no plan loops over them in Python."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from distarray.layout.boxes import Interval
from distarray.layout.caches import charge

Integers = NDArray[np.int64]


class Cuts(Sequence[Interval]):
    """An immutable sequence of intervals, of which cut k is ``(starts[k], stops[k])``.

    There may be one for each of thousands of ranks. So work on `starts` and `stops` as a whole, and
    index single cuts, but do not iterate in anything that runs at every step.
    """

    def __init__(self, starts: Any, stops: Any) -> None:
        self._bytes = np.array((starts, stops), np.int64).tobytes()
        table = np.ndarray((2, len(self._bytes) // 16), np.int64, self._bytes)
        self.starts: Integers = table[0]
        self.stops: Integers = table[1]
        charge(1024 + len(self._bytes) * 3 // 2)

    @staticmethod
    def of(intervals: Sequence[Interval]) -> "Cuts":
        """`intervals` as cuts."""
        return intervals if type(intervals) is Cuts else Cuts(*zip(*intervals))

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, k: int) -> Interval: ...
    @overload
    def __getitem__(self, k: slice) -> "Cuts": ...
    def __getitem__(self, k: Any) -> Any:
        if type(k) is slice:
            return Cuts(self.starts[k], self.stops[k])
        return self.starts.item(k), self.stops.item(k)

    def __iter__(self) -> Iterator[Interval]:
        return zip(self.starts.tolist(), self.stops.tolist())

    def __eq__(self, other: object) -> bool:
        return type(other) is Cuts and self._bytes == other._bytes

    def __hash__(self) -> int:
        return hash(self._bytes)

    def __repr__(self) -> str:
        return repr(tuple(self))

    @property
    def sizes(self) -> Integers:
        """The length of each cut."""
        return self.stops - self.starts

    @cached_property
    def longest(self) -> int:
        """The length of the longest cut."""
        return int(self.sizes.max())

    @cached_property
    def order(self) -> Integers:
        """The numbers of the non-empty cuts, from the start of the axis to its end."""
        filled = (self.starts < self.stops).nonzero()[0]
        return filled[self.starts[filled].argsort(kind="stable")]

    @cached_property
    def ascending(self) -> bool:
        """Whether no cut is empty, and each starts after the one before."""
        return np.array_equal(self.order, np.arange(len(self)))

    def holding(self, index: int) -> int:
        """The number of the first cut that has `index`."""
        return int(((self.starts <= index) & (index < self.stops)).argmax())

    @cached_property
    def _tidied(self) -> "Cuts | None":
        filled = self.starts < self.stops
        if np.count_nonzero(filled) == len(filled):
            return None
        latest = np.maximum.accumulate(np.where(filled, np.arange(len(filled)), -1))
        stops = np.where(latest < 0, 0, self.stops[latest])
        tidied = Cuts(np.where(filled, self.starts, stops), stops)
        return None if tidied == self else tidied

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
        (size, extra), k = np.divmod(self.sizes[:, None], parts), np.arange(parts + 1)
        edges = self.starts[:, None] + k * size + np.minimum(k, extra)
        return Cuts(edges[:, :-1].ravel(), edges[:, 1:].ravel())
