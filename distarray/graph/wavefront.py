"""Run several passes a few rows at a time, each lagging behind those that it depends on.

Take ``b[1:-1] = a[:-2] + a[2:]`` and then the same from `b` to `a`. The first ten rows of the
second pass need only the first eleven of the first. So both can go through memory together, while
their rows are in the cache. What depends on what is told from addresses alone.

Rows can be run from either *end* of a pass. End 1 is handled as end 0 is, with negated addresses.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.graph.steps import Launch


class Span(NamedTuple):
    """The bytes that the first row of an operand lies in, and how much further each next one is."""

    root: int
    writes: bool
    low: int
    high: int
    stride: int
    """0 if all rows lie between `low` and `high`."""


class Front:
    """How far into each allocation, from one end, some later work reaches."""

    def __init__(self) -> None:
        self.touched: dict[int, int] = {}
        self.changed: dict[int, int] = {}

    def extend(self, root: int, writes: bool, address: int) -> None:
        """That work also reads, or `writes`, up to `address`."""
        self.touched[root] = max(address, self.touched.get(root, address))
        if writes:
            self.changed[root] = max(address, self.changed.get(root, address))

    def rows_before(self, span: Span, rows: int) -> int:
        """How many of the `rows` of an earlier operand must be done before that work."""
        reach = (self.touched if span.writes else self.changed).get(span.root, span.low)
        if reach <= span.low:
            return 0
        return -((span.low - reach) // span.stride) if span.stride else rows


class Lagging:
    """A launch on `parts`, of which only some rows have been run."""

    def __init__(self, launch: Launch, parts: list[Any]) -> None:
        # With views of its own, references tell which blocks the program has dropped.
        parts = [x[...] if type(x) is np.ndarray else x for x in parts]
        shape = launch.fold.shape if launch.fold else parts[-1].shape
        axis = next((k for k in launch.order if shape[k] > 1), 0) - len(shape)
        self.launch, self.parts, self.rows = launch, parts, shape[axis]
        self.unit = launch.fold.segment[axis] if launch.fold else 1
        """A reduction can only be cut at multiples of so many rows."""
        self.errors: Callable[[str, int], None] | None = None
        """What is told of the floating-point errors of a reduction whose call has returned."""
        self.done = [0, 0]
        """How many rows have been run from each end."""
        self._leads = [_lead(x, axis) for x in parts]
        first_output = len(parts) - len(launch.program.outputs)
        spans = [
            _span(x, k >= first_output, 0 if lead is None else x.strides[axis], self.rows)
            for k, (x, lead) in enumerate(zip(parts[: -1 if self.unit > 1 else None], self._leads))
            if hasattr(x, "base") and x.base is not None
        ]
        self.spans = _merged(spans), _merged([_mirrored(span, self.rows) for span in spans])

    def reach(self, end: int, target: int, front: Front) -> None:
        """Extend `front` over the first `target` rows from `end`."""
        for root, writes, _, high, stride in self.spans[end]:
            front.extend(root, writes, high + (target - 1) * stride)

    def run(self, end: int, target: int, shifts: Mapping[int, int] = {}) -> None:
        """Bring the count of rows that are done at `end` up to `target`.

        Those of a memory whose ``id`` is in `shifts` lie so many bytes before their own place.
        """
        before, fold = self.done[end], self.launch.fold
        rows = slice(self.rows - target, self.rows - before) if end else slice(before, target)
        parts = [
            x if lead is None else x[(*lead, rows)] for x, lead in zip(self.parts, self._leads)
        ]
        if self.unit > 1 and (lead := self._leads[-1]) is not None:
            parts[-1] = self.parts[-1][(*lead, slice(before // self.unit, -(-target // self.unit)))]
        for k, x in enumerate(parts if shifts else ()):
            if shift := shifts.get(id(getattr(x, "base", None))):
                offset = HOST.address(x) - HOST.address(x.base) - shift
                parts[k] = np.ndarray(x.shape, x.dtype, x.base, offset, x.strides)
        launch, totals = self.launch.for_rows(target - before), fold and parts[-1].copy()
        try:
            self.done[end] = target
            if self.errors is None:
                launch(parts)
            else:
                with np.errstate(all="call", under="ignore", call=self.errors):
                    launch(parts)
        except BaseException:
            if self.launch.program.in_place:  # To repeat these rows could apply it twice.
                self.launch.warn_of_interruption()
            else:
                self.done[end] = before
                if fold:
                    parts[-1][...] = totals
            raise


def due_rows(
    passes: Sequence[Lagging], end: int, front: Front, share: float = 0
) -> dict[Lagging, int]:
    """The rows that `front` has to wait for, and at least `share` of each pass's."""
    due = []
    for each in reversed(passes):
        spans, rows = each.spans[end], each.rows
        target = max([int(share * rows), *[front.rows_before(span, rows) for span in spans]])
        if (target := min(target, rows - each.done[1 - end])) > each.done[end]:
            due.append((each, target))
            each.reach(end, target, front)
    return dict(reversed(due))


def advance(passes: Sequence[Lagging], end: int, front: Front) -> None:
    """Run the rows that `front` has to wait for."""
    for each, target in due_rows(passes, end, front).items():
        each.run(end, target)


def _lead(x: Any, axis: int) -> tuple[slice, ...] | None:
    """The index of the axes before `axis`, which counts from the last. None if `x` is broadcast."""
    shape = getattr(x, "shape", ())
    return (slice(None),) * (len(shape) + axis) if len(shape) >= -axis and shape[axis] > 1 else None


def _span(x: Block, writes: bool, stride: int, rows: int) -> Span:
    low, high = HOST.bounds(x)
    stride = max(stride, 0)
    return Span(id(HOST.root(x)), writes, low, high - (rows - 1) * stride, stride)


def _mirrored(span: Span, rows: int) -> Span:
    last = (rows - 1) * span.stride
    return span._replace(low=-span.high - last, high=-span.low - last)


def _merged(spans: list[Span]) -> list[Span]:
    """One span for all the shifted views of an array that a stencil reads."""
    found: dict[Any, Span] = {}
    for span in spans:
        other = found.get(key := (span.root, span.writes, span.stride), span)
        found[key] = span._replace(low=min(span.low, other.low), high=max(span.high, other.high))
    return list(found.values())
