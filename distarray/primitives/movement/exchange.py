"""Exchange: get each rank the boxes it wants. All movement of array data comes down to this."""

from collections.abc import Callable, Sequence

from distarray.backends.host import Block
from distarray.graph.sharded import Sharded, blocks_of
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import extents
from distarray.layout.plans.transfers import Piece, Transfer, plan_transfer

Finish = Callable[[], None]
"""Completes a transfer that has been started."""


def deliver(
    x: Sharded,
    wanted: Layout,
    targets: Sequence[Block],
    *,
    wait: bool = True,
    name: str | None = None,
    in_place: bool = False,
) -> Finish | None:
    """Fill `targets`, one for each of this rank's `wanted` boxes, from `x`, of the same dtype.

    With ``wait=False`` the transfer only starts, from a snapshot. `name` replaces "all_to_all" in
    traces. A partial array stays partial: its parts move as replicas would.
    `in_place` vouches that targets overlap `x` only where they hold the same elements.
    """
    plan = plan_transfer(x._layout, wanted, x._mesh._rank)
    sources, backend = blocks_of(x), x._mesh._backend
    if (
        not in_place
        and (plan.pattern or len(plan.keeps) > 1)
        and backend.any_overlap(sources, targets)
    ):
        sources = [backend.copy(source) for source in sources]
    for held, kept in plan.keeps:
        source, target = sources[held.block][held.key], targets[kept.block][kept.key]
        if not backend.may_overlap(source, target):
            target[...] = source
        elif not backend.same_view(source, target):
            # In one dimension NumPy copes with overlap only if the strides are equal.
            smears = target.ndim == 1 and source.strides != target.strides
            target[...] = backend.copy(source) if smears else source
    return _communicate(x, plan, sources, lambda p: targets[p.block][p.key], wait, name)


def _communicate(
    x: Sharded,
    plan: Transfer,
    sources: Sequence[Block],
    target: Callable[[Piece], Block],
    wait: bool = True,
    name: str | None = None,
) -> Finish | None:
    if plan.pattern is None:
        return None
    group, backend = x._mesh._group(plan.dims), x._mesh._backend
    sends = {k: [sources[p.block][p.key] for p in pieces] for k, pieces in plan.sends.items()}
    receives = {k: list(map(target, pieces)) for k, pieces in plan.receives.items()}
    nbytes = plan.volume * x.dtype.itemsize
    name = name if name and plan.pattern == "all_to_all" else plan.pattern
    if not wait:
        return group.start_exchange(sends, receives, backend, name).wait
    if plan.pattern == "send_receive":
        group.send_receive(sends, receives, backend)
    elif plan.pattern == "all_to_all":
        group.all_to_all(sends, receives, backend, nbytes, name)
    elif plan.pattern == "all_gather":
        group.all_gather({**receives, group.rank: [target(p) for _, p in plan.keeps]}, backend)
    elif plan.pattern == "broadcast":
        group.broadcast(next(iter((sends or receives).values()), ()), plan.root, backend)
    elif plan.pattern == "scatter":
        group.scatter(sends, receives, backend, nbytes, plan.root)
    else:
        group.gather(sends, receives, backend, nbytes, plan.root)
    return None


def fetch(x: Sharded, wanted: Layout) -> list[Block]:
    """A block for each of this rank's `wanted` boxes. Read-only: it may be a view of `x`."""
    if wanted is x._layout:
        return blocks_of(x)
    plan = plan_transfer(x._layout, wanted, x._mesh._rank)
    sources, boxes = blocks_of(x), wanted.boxes(x._mesh._rank)
    # An all-gather sends from the place that it receives into, so that cannot be a view.
    views = {
        kept.block: sources[held.block][held.key]
        for held, kept in plan.keeps
        if kept.box == boxes[kept.block] and plan.pattern != "all_gather"
    }
    empty = x._mesh._backend.empty
    blocks = [views[k] if k in views else empty(extents(b), x.dtype) for k, b in enumerate(boxes)]
    for held, kept in plan.keeps:
        if kept.block not in views:
            blocks[kept.block][kept.key] = sources[held.block][held.key]
    _communicate(x, plan, sources, lambda piece: blocks[piece.block][piece.key])
    return blocks
