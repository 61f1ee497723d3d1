"""The steps that reduce a value as it is computed, without storing it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from math import prod
from typing import Any

from distarray.backends.folds import Fold, windows
from distarray.backends.host import Backend
from distarray.backends.tiles import stacked
from distarray.graph.ops import Region
from distarray.graph.steps import Launch, Step
from distarray.layout.boxes import Box, Shape, extents, intersect, moved, slices


@dataclass(frozen=True, slots=True)
class Stream:
    """Compute a value a window at a time, and reduce each to the partials in `slot`."""

    slot: int
    window: int
    """The slot of the present window."""
    parts: list[tuple[Shape, Sequence[Step], tuple[slice, ...]]]
    """Each window's shape, the steps that fill it, and the index of its partials."""
    fold: Fold
    backend: Backend

    def __call__(self, values: list[Any]) -> None:
        fold, present = self.fold, None
        flat = self.backend.empty((fold.terms * prod(self.parts[0][0]),), fold.dtype)
        for shape, steps, place in self.parts:
            if shape != present:
                present, values[self.window] = shape, stacked(flat, shape, fold)
            for step in steps:
                step(values)
            self.backend.fold_window(fold, list(values[self.window]), values[self.slot][place])


def plan_stream(
    launches: Callable[[Box], list[Any]], cells: list[Box], window: Region, slot: int, fold: Fold
) -> list[Step]:
    """The steps that reduce what `launches` write to `window`, whose box `cells` make up.

    A zone that lies in one cell is a single launch, which ends in the reduction. Where the edge of
    a halo cuts through segments, they are first put together in windows.
    """
    corner = tuple([start for start, _ in window.box])
    cells = [moved(cell, corner, -1) for cell in cells]

    def steps_for(box: Box) -> list[Any]:
        window.box, window.shape = moved(box, corner), extents(box)
        return [_to_windows(x, fold) if type(x) is Launch else x for x in launches(window.box)]

    found: list[Step] = []
    for zone in _zones(cells, fold):
        own = fold._replace(shape=extents(zone))
        if fold.ends_loops and any([intersect(zone, cell) == zone for cell in cells]):
            *waits, launch = steps_for(zone)
            cuts = [
                *launch.cuts[: -fold.terms],
                *[(slot, slices(fold.partials(zone)))] * fold.terms,
            ]
            found += [*waits, replace(launch, cuts=cuts, fold=own)]
        else:
            start = tuple([at for at, _ in zone])
            boxes = [moved(tile.box, start) for tile, _ in windows(own)]
            parts = [(extents(box), steps_for(box), slices(fold.partials(box))) for box in boxes]
            found.append(Stream(slot, window.slot, list(parts), own, parts[0][1][-1].backend))
    return found


def _to_windows(launch: Launch, fold: Fold) -> Launch:
    """`launch`, with each term of `fold` going to a window of its own."""
    if fold.terms > 1:
        nodes = [*launch.nodes, *launch.nodes[-1:] * 2]
        launch = replace(launch, program=launch.program.with_factors(), nodes=nodes)
    *others, (slot, key) = launch.cuts
    cuts = [(slot, (term, *(key or ()))) for term in range(fold.terms)]
    return replace(launch, cuts=[*others, *cuts])


def _zones(cells: list[Box], fold: Fold) -> list[Box]:
    """Boxes of whole segments, cut at or around the edges of `cells`."""
    # To go in turn along several axes, a zone must span all but the outermost of them.
    inner = [axis for axis in fold.order if axis in fold.axes][1:] if fold.in_turn else []
    intervals = []
    for axis, (length, step) in enumerate(zip(fold.shape, fold.segment)):
        uncut = fold.by_window or axis in inner
        edges = [0, length] if uncut else [edge for cell in cells for edge in cell[axis]]
        around = [edge // step * step for edge in edges if edge < length]
        around += [min(-(-edge // step) * step, length) for edge in edges]
        intervals.append(list(pairwise(sorted(set(around)))))
    return list(product(*intervals))
