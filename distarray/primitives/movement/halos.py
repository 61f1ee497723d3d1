"""Halos: each block with a border of its neighbours' elements, corners included."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.host import Block
from distarray.graph.sharded import Sharded, grid_of
from distarray.layout.boxes import Interval, volume
from distarray.primitives.movement.windows import surroundings

EXTENSIONS: dict[str, Callable[[Any, int], Any]] = {
    "edge": lambda index, n: np.clip(index, 0, n - 1),
    "reflect": lambda index, n: n - 1 - abs(index % max(2 * n - 2, 1) - (n - 1)),
    "symmetric": lambda index, n: np.minimum(index % (2 * n), 2 * n - 1 - index % (2 * n)),
    "wrap": lambda index, n: index % n,
}
"""Which element of an axis of length n stands at an index beyond its ends, as in ``np.pad``."""


class Border(NamedTuple):
    """The halo along one axis."""

    before: int
    after: int
    boundary: Any
    """One of `EXTENSIONS`, or else the value beyond the array's ends."""


def with_halo(x: Sharded, borders: Sequence[Border]) -> Block | None:
    """A padded copy of this rank's block of a non-partial grid; None if that block is empty.

    Its window is fetched straight into place. What lies beyond the array's ends is then made of
    that, axis by axis, which fills the corners too.
    """
    layout, backend = grid_of(x), x._mesh._backend
    modes = [b.boundary if isinstance(b.boundary, str) else None for b in borders]
    # What is mirrored at one end of a block comes from as far beyond its other end.
    depths = [
        (max(b[:2]),) * 2 if mode in ("reflect", "symmetric") else b[:2]
        for b, mode in zip(borders, modes)
    ]
    periodic = tuple([axis for axis, mode in enumerate(modes) if mode == "wrap"])
    plan = surroundings(layout, tuple(depths), periodic, x._mesh._rank)
    box = layout.box(x._mesh._rank)
    if box is None or not volume(box):
        plan.fetch(x, None, ())
        return None
    spans = [range(a - before, b + after) for (a, b), (before, after) in zip(box, depths)]
    padded = backend.empty(tuple(map(len, spans)), x.dtype)
    turns = [-n if span.start < 0 else n for span, n in zip(spans, x.shape)]
    places = [
        (_within(span, near), _within(span, far, turn))
        for span, (near, far), turn in zip(spans, plan.own, turns)
    ]
    plan.fetch(x, padded, places)
    for axis, (span, mode, ((start, stop), _)) in enumerate(zip(spans, modes, plan.own)):
        beyond, lead = np.r_[span.start : start, stop : span.stop], (slice(None),) * axis
        if not len(beyond):
            continue
        values = borders[axis].boundary
        if mode is not None:
            sources = EXTENSIONS[mode](beyond, x.shape[axis])
            sources += turns[axis] * ((sources < start) | (sources >= stop))
            values = padded[(*lead, backend.adopt(sources - span.start))]
        padded[(*lead, backend.adopt(beyond - span.start))] = values
    asked = [(a - b.before, z + b.after) for (a, z), b in zip(box, borders)]
    kept = padded[(*map(_within, spans, asked), ...)]
    return padded if kept.shape == padded.shape else backend.copy(kept)


def _within(span: range, interval: Interval, shift: int = 0) -> slice:
    """Where `interval`, moved by `shift`, lies in a block that covers `span`."""
    first = interval[0] + shift - span.start
    return slice(first, first + interval[1] - interval[0])
