"""Exchange: get each rank the boxes it wants. All movement of array data comes down to this."""

from collections.abc import Callable, Sequence

from distarray.backends import loops
from distarray.backends.host import Block
from distarray.comm.runs import Runs
from distarray.graph.sharded import Sharded, blocks_of
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Shape, extents
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout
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
            loops.copy(target, source)
        elif not backend.same_view(source, target):
            # In one dimension NumPy copes with overlap only if the strides are equal.
            smears = target.ndim == 1 and source.strides != target.strides
            target[...] = backend.copy(source) if smears else source
    return _communicate(x, plan, sources, targets, wait, name)


def _communicate(
    x: Sharded,
    plan: Transfer,
    sources: Sequence[Block],
    targets: Sequence[Block],
    wait: bool = True,
    name: str | None = None,
    flip: tuple[slice, ...] = (),
) -> Finish | None:
    if plan.pattern is None:
        return None
    group, backend = x._mesh._group(plan.dims), x._mesh._backend
    if plan.pattern == "all_gather" and wait:
        if plan.runs and targets[0].flags.c_contiguous:
            group.all_gather(Runs(targets[0].reshape(-1), *plan.runs), backend)
            return None
        slots = {group.rank: _cut(targets, [kept for _, kept in plan.keeps])}
        for k, pieces in plan.receives.items():
            slots[k] = _cut(targets, pieces)
        group.all_gather(slots, backend)
        return None
    sends = {k: _cut(sources, pieces) for k, pieces in plan.sends.items()}
    receives = {k: _cut(targets, pieces) for k, pieces in plan.receives.items()}
    for message in (*sends.values(), *receives.values()) if flip else ():
        message[:] = [view[flip] for view in message]
    nbytes = plan.volume * x.dtype.itemsize
    name = name if name and plan.pattern == "all_to_all" else plan.pattern
    if not wait:
        return group.start_exchange(sends, receives, backend, name).wait
    if plan.pattern == "send_receive":
        group.send_receive(sends, receives, backend)
    elif plan.pattern == "all_to_all":
        group.all_to_all(sends, receives, backend, nbytes, name)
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
    plan, makings = _plan_fetch(x._layout, wanted, x._mesh._rank)
    sources, blocks = blocks_of(x), []
    flip = _backward_axes(x._layout) if plan.pattern == "send_receive" else ()
    for shape, keeps in makings:
        if shape is None:
            blocks.append(sources[keeps[0][0].block][keeps[0][0].key])
            continue
        block = x._mesh._backend.empty(shape, x._held.dtype)
        blocks.append(block := block[flip] if flip else block)
        for held, kept in keeps:
            loops.copy(block[kept.key], sources[held.block][held.key])
    _communicate(x, plan, sources, blocks, flip=flip)
    return blocks


@cached
def _backward_axes(layout: Layout) -> tuple[slice, ...]:
    """The index that reverses each axis whose blocks lie against the order of the ranks, if any.

    Such an axis comes from a reversed view. To send it backwards, and receive it so, saves packing
    it. The strides cannot decide that, since one rank may have made a copy by itself.
    """
    splits = layout.splits if isinstance(layout, GridLayout) else ()
    steps = [-1 if split.cuts[0][0] > split.cuts[-1][0] else 1 for split in splits]
    return tuple([slice(None, None, step) for step in steps]) if -1 in steps else ()


@cached
def _plan_fetch(
    held: Layout, wanted: Layout, rank: int
) -> tuple[Transfer, list[tuple[Shape | None, list[tuple[Piece, Piece]]]]]:
    """Also, for each wanted box: its shape, or None if a view will do, and what the rank has."""
    plan, boxes = plan_transfer(held, wanted, rank), wanted.boxes(rank)
    keeps: list[list[tuple[Piece, Piece]]] = [[] for _ in boxes]
    for pair in plan.keeps:
        keeps[pair[1].block].append(pair)
    # An all-gather sends from the place that it receives into, so that cannot be a view.
    views = [own and own[0][1].box == box for own, box in zip(keeps, boxes)]
    shapes = [
        None if view and plan.pattern != "all_gather" else extents(box)
        for view, box in zip(views, boxes)
    ]
    return plan, list(zip(shapes, keeps))


def _cut(blocks: Sequence[Block], pieces: list[Piece]) -> list[Block]:
    if len(pieces) == 1:
        return [blocks[pieces[0].block][pieces[0].key]]
    return [blocks[piece.block][piece.key] for piece in pieces]
