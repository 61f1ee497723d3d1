"""Redistribution and assignment on one mesh: exchanges that also reduce or create `Partial`s."""

from collections.abc import Sequence
from contextlib import nullcontext
from math import prod
from typing import Any

from distarray.backends import loops
from distarray.backends.host import Block, DType
from distarray.backends.programs import parses
from distarray.backends.reducers import check_reducible, fold, identity, is_inexact, is_narrow
from distarray.comm.agreement import together
from distarray.comm.float_errors import holding_errors, report
from distarray.graph.links import link
from distarray.graph.sharded import (
    A,
    Sharded,
    allocate,
    assemble,
    blocks_of,
    grid_of,
    map_local,
)
from distarray.graph.sites import current_watch
from distarray.graph.storage import InFlight, Storage, check_writeable, writing
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import extents, within
from distarray.layout.grid import (
    Dims,
    GridLayout,
    PartialDims,
    default_layout,
    replicated_layout,
    sized_split,
)
from distarray.layout.plans.panels import shares_of
from distarray.layout.plans.transfers import plan_transfer
from distarray.layout.plans.views import projected_layout, stacked_layout
from distarray.primitives.movement.exchange import Finish, deliver, fetch

_STACK_BYTES = 1 << 24
"""About the most that a blocking reduce-scatter holds of other ranks' parts."""


def redistribute(x: A, layout: Layout, *, wait: bool = True) -> A:
    """A copy of `x` with `layout`. With ``wait=False`` its last step completes on first use."""
    if layout.partial:
        check_reducible(layout.partial.op, x.dtype)
    result = allocate(type(x), x._mesh, layout, x.dtype)
    finish = fill(x, layout, blocks_of(result), wait=wait)
    if finish:
        result._storage = Storage(InFlight(finish))
    return result


def arranged(x: A, layout: Layout) -> A:
    """`x` with `layout`, for reading: it shares memory with `x` wherever that saves a copy."""
    if layout is x._layout:
        return x
    if layout.partial or x._layout.partial or x._layout.replicated:
        # The program may hold a replica's memory, and change it under work that is deferred.
        result = redistribute(x, layout)
    else:
        result = assemble(type(x), x._mesh, layout, fetch(x, layout), x.dtype)
    result._strides = x._strides
    return result


def reduced(x: A) -> A:
    """`x` with its parts reduced if it is partial. That may be `x` itself, so only read it."""
    return arranged(x, x._layout.reduced) if x._layout.partial else x


def reduced_view(x: A) -> A:
    """As `reduced`, but writes reach `x`. For views that cannot be taken part by part."""
    result = reduced(x)
    if result is not x:
        link(x, result, assign)
    return result


def gridded(x: A) -> A:
    """`x` on a grid layout, and not partial. That may be `x` itself, so only read it."""
    if isinstance(x._layout, GridLayout):
        return reduced(x)
    return arranged(x, default_layout(x._mesh._shape, x.shape))


def replicated(x: A) -> A:
    """`x` whole on every rank, for reading. Only for what is small, or was asked for."""
    return arranged(x, replicated_layout(x._mesh._shape, x.shape))


def _may_fail(source: DType, target: DType) -> bool:
    """Whether a cast can raise on some values, and so on only some ranks."""
    return source != target and (parses(source, target) or current_watch().raises)


def cast(x: A, dtype: DType) -> A:
    """A copy of `x` in `dtype`, made at once. If a value fails on one rank, all raise."""
    x = x if x.dtype == dtype else reduced(x)
    shares = _may_fail(x.dtype, dtype) and not x._layout.replicated
    blocks_of(x)  # Completing them may communicate.
    with together(x._mesh._transport) if shares else nullcontext():
        return map_local(x, lambda block: x._mesh._backend.copy(block, dtype))


def assign(target: Sharded, value: Any) -> None:
    """Write `value` into `target`, casting freely. The target keeps its layout.

    `value` is an array on the same mesh or a plain array, and broadcasts to the target's shape.
    """
    check_writeable(target)
    layout, mesh = target._layout, target._mesh
    if _may_fail(value.dtype, target.dtype):
        is_ours = isinstance(value, Sharded)
        value = cast(value, target.dtype) if is_ours else value.astype(target.dtype)
    if isinstance(value, Sharded) and value.shape == target.shape:
        if value.dtype != target.dtype:
            value = reduced(value)
            if layout.partial or plan_transfer(value._layout, layout, mesh._rank).pattern:
                value = cast(value, target.dtype)
        with writing(target):
            fill(value, layout, blocks_of(target))
        return
    wanted = projected_layout(layout.reduced, value.shape)
    if isinstance(value, Sharded):
        parts = fetch(reduced(value), wanted)
    else:
        parts = [mesh._backend.adopt(value[within(box)]) for box in wanted.boxes(mesh._rank)]
    with writing(target):
        blocks = blocks_of(target)
        if len(parts) > 1 and mesh._backend.any_overlap(parts, blocks):
            parts = list(map(mesh._backend.copy, parts))
        for block, part in zip(blocks, parts):
            loops.call(_store, [part], (block,))
        if layout.partial:
            keep_one_copy(target, layout.partial, blocks)


def _store(value: Block, out: tuple[Block]) -> None:
    out[0][...] = value


def fill(
    x: Sharded, layout: Layout, blocks: Sequence[Block], *, wait: bool = True
) -> Finish | None:
    """Fill this rank's `blocks` of an array with `layout` so that it means what `x` does."""
    have, want = x._layout.partial, layout.partial
    if have == want:
        return deliver(x, layout, blocks, wait=wait)
    if want and not (have and have.op == want.op and set(want.dims) < set(have.dims)):
        _fill_parts(reduced(x), layout, want, blocks)
        return None
    assert have is not None
    owed = tuple([dim for dim in have.dims if not want or dim not in want.dims])
    dividing = layout.dividing_dims if isinstance(layout, GridLayout) else owed
    scattered = tuple([dim for dim in owed if dim in dividing])
    everywhere = tuple([dim for dim in owed if dim not in dividing])
    if not everywhere or (scattered and is_narrow(x.dtype)):  # Two steps would round twice.
        return _reduce_scatter(x, PartialDims(have.op, owed), layout, blocks, wait)
    if x._layout.largest < layout.largest:
        # Reduce while the blocks are still small.
        rest = tuple([dim for dim in have.dims if dim not in everywhere])
        smaller = grid_of(x).replace(partial=PartialDims(have.op, rest) if rest else None)
        return fill(redistribute(x, smaller), layout, blocks, wait=wait)
    if scattered:
        _reduce_scatter(x, PartialDims(have.op, scattered), layout, blocks, True)
    else:
        deliver(x, layout, blocks)
    return all_reduce(x, PartialDims(have.op, everywhere), blocks, wait=wait)


def all_reduce(
    like: Sharded, partial: PartialDims, blocks: Sequence[Block], *, wait: bool = True
) -> Finish | None:
    """Reduce this rank's block, if it has one, in place over the `partial` dimensions."""
    group, backend = like._mesh._group(partial.dims), like._mesh._backend
    block = blocks[0] if blocks else backend.empty((0,), like.dtype)
    is_dense = block.flags.c_contiguous
    if is_dense and not wait:
        flight = group.start_all_reduce(block, partial.op, backend)
        return flight.wait if flight else None
    dense = block if is_dense else backend.copy(block)
    if group.size < like._mesh.size and _may_overflow(like):
        with together(like._mesh._transport):  # A group raises only after its messages.
            group.all_reduce(dense, partial.op, backend)
    else:
        group.all_reduce(dense, partial.op, backend)
    if not is_dense:
        block[...] = dense
    return None


def _may_overflow(x: Sharded) -> bool:
    """Whether reducing the parts of `x` can raise."""
    return current_watch().raises and is_inexact(x.dtype)


def _reduce_scatter(
    x: Sharded, partial: PartialDims, layout: Layout, blocks: Sequence[Block], wait: bool
) -> Finish | None:
    """Stack the parts along a new sharded axis, fetch that whole, and fold it."""
    mesh, count = x._mesh, prod([x._mesh._shape[dim] for dim in partial.dims])
    held = stacked_layout(x._layout.reduced, count)
    assert isinstance(held, GridLayout)
    held = held.with_axis(0, count, sized_split([1] * count, partial.dims))
    stacked = assemble(type(x), mesh, held, [block[None] for block in blocks_of(x)], x.dtype)

    def start(share: Layout) -> Finish | None:
        wanted = stacked_layout(share, count)
        parts = [mesh._backend.empty(extents(box), x.dtype) for box in wanted.boxes(mesh._rank)]
        arrive = deliver(stacked, wanted, parts, wait=wait, name="reduce_scatter")
        boxes = zip(share.boxes(mesh._rank), layout.boxes(mesh._rank))

        def finish() -> None:
            if arrive:
                arrive()
            for stack, block, (part, box) in zip(parts, blocks, boxes):
                if stack.size:
                    fold(partial.op, stack, block[within(part, box)])

        if arrive:
            return finish
        finish()
        return None

    if not wait:
        return start(layout.reduced)
    rounds = -(-count * layout.largest * x.dtype.itemsize // _STACK_BYTES)
    with holding_errors() as errors:
        for share in shares_of(layout.reduced, rounds):
            start(share)
    with together(mesh._transport) if _may_overflow(x) else nullcontext():
        report(errors.flags)
    return None


def _fill_parts(x: Sharded, layout: Layout, partial: PartialDims, blocks: Sequence[Block]) -> None:
    """Make parts that reduce to `x`."""
    plan, sources = plan_transfer(x._layout, layout, x._mesh._rank), blocks_of(x)
    copies: Dims = partial.dims
    within_parts = partial.op != "avg" and set(plan.dims) <= set(partial.dims)
    if isinstance(x._layout, GridLayout) and within_parts:
        # What a rank holds, padded with the identity, is a part already.
        for block in blocks:
            block[...] = identity(partial.op, block.dtype)
        for held, kept in plan.keeps:
            blocks[kept.block][kept.key] = sources[held.block][held.key]
        copies = tuple([dim for dim in copies if dim not in x._layout.dividing_dims])
    else:
        deliver(x, layout, blocks)
    keep_one_copy(x, PartialDims(partial.op, copies), blocks)


def keep_one_copy(like: Sharded, partial: PartialDims, blocks: Sequence[Block]) -> None:
    """Turn copies of a value into parts of it."""
    coordinate = like._mesh.coordinate
    if partial.op in ("sum", "prod") and any([coordinate[dim] for dim in partial.dims]):
        for block in blocks:
            block[...] = identity(partial.op, block.dtype)
