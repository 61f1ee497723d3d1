"""Sliding windows: strided views of blocks, which get a halo where a window crosses their edge."""

from collections.abc import Sequence

from distarray.graph.links import link
from distarray.graph.sharded import A, assemble, blocks_of
from distarray.layout.boxes import extents
from distarray.layout.cuts import Cuts
from distarray.layout.grid import GridLayout, Split, default_layout, unsplit
from distarray.layout.plans.transfers import plan_transfer
from distarray.layout.strides import compact, explicit
from distarray.primitives.movement.redistribution import fill
from distarray.primitives.viewing.views import view


def _layouts(
    grid: GridLayout, lengths: Sequence[int], axes: Sequence[int]
) -> tuple[GridLayout, GridLayout]:
    """The layout of the windows, each held where it starts, and the boxes that they cover."""
    starts = covered = grid
    for axis in set(axes):
        reach = sum([n - 1 for n, along in zip(lengths, axes) if along == axis])
        count, (dims, cuts) = grid.shape[axis] - reach, grid.splits[axis]
        kept = Cuts(cuts.starts.clip(max=count), cuts.stops.clip(max=count))
        widened = Cuts(kept.starts, kept.stops + reach * (kept.sizes > 0))
        starts = starts.with_axis(axis, count, Split(dims, kept))
        covered = covered.with_axis(axis, grid.shape[axis], Split(dims, widened))
    splits = (*starts.splits, *map(unsplit, lengths))
    return starts.replace(shape=(*starts.shape, *lengths), splits=splits), covered


def sliding_windows(x: A, lengths: Sequence[int], axes: Sequence[int]) -> A:
    """Read-only windows of positive `lengths` along `axes`, which follow later writes to `x`."""
    mesh, backend, held = x._mesh, x._mesh._backend, x._layout
    grid = held.reduced if isinstance(held, GridLayout) else default_layout(mesh._shape, x.shape)
    layout, covered = _layouts(grid, lengths, axes)
    plan = plan_transfer(held, covered, mesh._rank)
    in_place = held is grid and plan.pattern is None
    if in_place:
        sources = [blocks_of(x)[0][piece.key] for piece, _ in plan.keeps]
    else:
        sources = [backend.empty(extents(box), x.dtype) for box in covered.boxes(mesh._rank)]
        fill(x, covered, sources)
    slide = backend.xp.lib.stride_tricks.sliding_window_view
    blocks = [slide(source, lengths, axes) for source in sources if source.size]
    steps = explicit(x.shape, x._strides)
    strides = compact(layout.shape, [*steps, *[steps[axis] for axis in axes]])
    if in_place:
        windows = view(x, layout, blocks, strides)
    else:
        windows = assemble(type(x), mesh, layout, blocks, x.dtype)
        windows._strides = strides

        def refresh(_: A, source: A) -> None:
            fill(source, covered, sources)

        link(x, windows, refresh)
    windows._writeable = False
    return windows
