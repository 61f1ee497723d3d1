"""Slide one vector along another. Each rank fetches only what its own results overlap."""

import numpy as np

from distarray.backends.host import Backend, Block
from distarray.graph.sharded import A, allocate, grid_of, placed_blocks
from distarray.layout.boxes import Interval
from distarray.layout.caches import cached
from distarray.layout.cuts import Cuts, Integers
from distarray.layout.grid import (
    SMALL_BLOCK,
    GridLayout,
    Split,
    cut_of,
    default_layout,
    replicated_layout,
)
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import gridded

_LONG_BLOCK = 1 << 17
"""From this length on, copying a block costs more than a second exchange of its ends."""


@cached
def _following(signal: GridLayout, length: int, shift: int) -> GridLayout:
    """A layout of `length` elements whose inner edges are those of `signal`, plus `shift`."""

    def moved(edges: Integers) -> Integers:
        inner = np.clip(edges + shift, 0, length)
        return np.where(edges == 0, 0, np.where(edges == signal.size, length, inner))

    dims, cuts = signal.splits[0]
    return signal.with_axis(0, length, Split(dims, Cuts(moved(cuts.starts), moved(cuts.stops))))


def _panels(taps: GridLayout) -> list[Interval]:
    """The stretches of `taps` that all ranks hold in turn: all at once only if that is little."""
    if taps.size <= SMALL_BLOCK:
        return [(0, taps.size)]
    return sorted([cut for cut in taps.splits[0].cuts if cut[0] < cut[1]])


@cached
def _stretches(
    layout: GridLayout, taps: int, size: int, reach: Interval
) -> list[tuple[Cuts, GridLayout]]:
    """The parts of the results' cuts, each with what it reads of a signal of `size` elements.

    Result k reads from ``k + reach[0]`` up to ``k + reach[1]``. The middle of a long cut reads the
    rank's block without a copy.
    """
    dims, cuts = layout.splits[0]
    parts = [cuts]
    if cuts.longest >= max(_LONG_BLOCK, 16 * taps):
        head = np.minimum(cuts.starts + 2 * taps, cuts.stops)
        tail = np.maximum(cuts.stops - 2 * taps, head)
        parts = [Cuts(cuts.starts, head), Cuts(tail, cuts.stops), Cuts(head, tail)]

    def read_by(part: Cuts) -> GridLayout:
        starts = np.maximum(part.starts + reach[0], 0) * (part.sizes > 0)
        stops = np.minimum(part.stops - 1 + reach[1], size) * (part.sizes > 0)
        return layout.with_axis(0, size, Split(dims, Cuts(starts, stops)))

    return [(part, read_by(part)) for part in parts]


def _add_sums(
    target: Block, window: Block, panel: Block, start: int, blank: bool, backend: Backend
) -> None:
    """``target[k] += sum(window[start + k + j] * conj(panel[j]))``, where that is in `window`.

    A `blank` target counts as zeros.
    """
    reach = target.size + panel.size - 1
    window = window[max(start, 0) : max(start + reach, 0)]
    if blank and window.size == reach:
        target[...] = backend.xp.correlate(window, panel, "valid")
        return
    if blank:
        target[...] = 0
    if window.size == reach:
        target += backend.xp.correlate(window, panel, "valid")
    elif window.size:
        # Zeros beyond the ends would turn infinite taps into NaN, so none are added.
        skip = panel.size - 1 + min(start, 0)
        share = backend.xp.correlate(window, panel, "full")[max(skip, 0) : skip + target.size]
        target[max(-skip, 0) :][: share.size] += share


def correlate(signal: A, taps: A, lead: int, length: int) -> A:
    """``result[k] = sum(signal[k - lead + j] * conj(taps[j]))`` over the j that fall on `signal`.

    The vectors share a mesh and a dtype. The result has `length` elements, cut as `signal` is.
    """
    signal, taps = gridded(signal), gridded(taps)
    mesh, held = signal._mesh, grid_of(signal)
    spread = default_layout(mesh._shape, signal.shape) if held.replicated else held
    layout = _following(spread, length, lead - taps.size // 2)
    result = allocate(type(signal), mesh, layout, signal.dtype)
    dims, whole = layout.splits[0].dims, replicated_layout(mesh._shape, taps.shape)

    for first, last in _panels(grid_of(taps)):
        is_all = last - first == taps.size
        wanted = whole if is_all else whole.with_axis(0, taps.size, Split((), ((first, last),)))
        (panel,) = fetch(taps, wanted)
        step = max(mesh._backend.tile_elements, 16 * panel.size)
        offsets = first - lead, last - lead
        for stretch, reach in _stretches(layout, taps.size, signal.size, offsets):
            for (((origin, _),), block), window in zip(placed_blocks(result), fetch(signal, reach)):
                start, stop = stretch[cut_of(mesh._shape, dims, mesh._rank)]
                for at in range(start, stop, step):
                    tile = block[at - origin : min(at + step, stop) - origin]
                    offset = min(start + first - lead, 0) + at - start
                    _add_sums(tile, window, panel, offset, not first, mesh._backend)
    return result
