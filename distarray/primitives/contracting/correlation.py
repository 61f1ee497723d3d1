"""Slide one vector along another. Each rank fetches only what its own results overlap."""

from distarray.graph.sharded import A, allocate, grid_of, placed_blocks
from distarray.layout.boxes import Interval
from distarray.layout.grid import SMALL_BLOCK, GridLayout, Split, default_layout, replicated_layout
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import gridded


def _following(signal: GridLayout, length: int, shift: int) -> GridLayout:
    """A layout of `length` elements whose inner edges are those of `signal`, plus `shift`."""

    def moved(edge: int) -> int:
        return (
            0 if not edge else length if edge == signal.size else min(max(edge + shift, 0), length)
        )

    dims, cuts = signal.splits[0]
    return signal.with_axis(0, length, Split(dims, tuple([(moved(a), moved(b)) for a, b in cuts])))


def _panels(taps: GridLayout) -> list[Interval]:
    """The stretches of `taps` that all ranks hold in turn: all at once only if that is little."""
    if taps.size <= SMALL_BLOCK:
        return [(0, taps.size)]
    return sorted([cut for cut in taps.splits[0].cuts if cut[0] < cut[1]])


def correlate(signal: A, taps: A, lead: int, length: int) -> A:
    """``result[k] = sum(signal[k - lead + j] * conj(taps[j]))`` over the j that fall on `signal`.

    The vectors share a mesh and a dtype. The result has `length` elements, cut as `signal` is.
    """
    signal, taps = gridded(signal), gridded(taps)
    mesh, held = signal._mesh, grid_of(signal)
    spread = default_layout(mesh._shape, signal.shape) if held.replicated else held
    layout = _following(spread, length, lead - taps.size // 2)
    result = allocate(type(signal), mesh, layout, signal.dtype)
    result._block[...] = 0
    dims, cuts = layout.splits[0]
    whole_taps = replicated_layout(mesh._shape, taps.shape)

    for first, last in _panels(grid_of(taps)):
        (panel,) = fetch(taps, whole_taps.with_axis(0, taps.size, Split((), ((first, last),))))
        reaches = [(a + first - lead, b + last - 1 - lead) if a < b else (0, 0) for a, b in cuts]
        clipped = tuple([(max(a, 0), min(b, signal.size)) for a, b in reaches])
        windows = fetch(signal, layout.with_axis(0, signal.size, Split(dims, clipped)))
        for (((start, _),), block), window in zip(placed_blocks(result), windows):
            if window.size == block.size + panel.size - 1 and block.size:
                block += mesh._backend.xp.correlate(window, panel, "valid")
            elif window.size:
                # Zeros beyond the ends would turn infinite taps into NaN, so none are added.
                sums = mesh._backend.xp.correlate(window, panel, "full")
                skip = panel.size - 1 + min(start + first - lead, 0)
                share = sums[max(skip, 0) : skip + block.size]
                block[max(-skip, 0) :][: share.size] += share
    return result
