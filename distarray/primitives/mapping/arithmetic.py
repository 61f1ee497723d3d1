"""Run the plan of a ufunc call, cast, selection or assignment on grids.

Messages go out at once, and are the same whatever else happens. The arithmetic joins the queue if
the blocks are large, or if a loop keeps making the call. Otherwise NumPy does it on the spot.
"""

from collections.abc import Sequence
from typing import Any

from distarray.backends.host import HOST, Block
from distarray.comm.agreement import together
from distarray.graph import backlog, queue
from distarray.graph.issuing import issue
from distarray.graph.nodes import Recipe
from distarray.graph.schedule import SMALL_SHARE
from distarray.graph.sharded import A, Sharded
from distarray.graph.sites import AT_ONCE, Site, current_site, current_watch
from distarray.graph.storage import (
    DEFERRED,
    Storage,
    check_writeable,
    is_written,
    release,
    settle,
    writing,
)
from distarray.primitives.mapping.callbacks import finishing_first
from distarray.primitives.mapping.plans import Plan
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.reuse import fetch_again
from distarray.settings import config
from distarray.supervision.solo import refuse_sharded, under_way

small = 1 << 10
"""With fewer elements a block, NumPy's call costs less than a place in the queue."""
warm_up = 12
"""How often a line makes a call on blocks that are not large, before that is deferred."""

_EVER_NEW = 16
"""A line whose shapes are ever new is deferred only if its blocks are so many times as large."""
_LONG_STEP = 0.02
"""Beside so much other work, a small call gains nothing by being deferred. The step's large chains
would only have to be scheduled and compiled again."""
_FREE_NODES, _CALLS_PER_NODE = 128, 16
"""Such a call stops being deferred if it keeps turning up in chains that are new."""


def run_map(plan: Plan, operands: Sequence[Any], like: A, out: Any, agreed: bool = False) -> A:
    """See `binding.bind`. It is `agreed` if the ranks are already going to share any error."""
    if under_way:
        refuse_sharded(*[x for x in (*operands, out) if isinstance(x, Sharded)])
    if out is not None and not out._writeable:
        check_writeable(out)
    if not plan.size:
        return _on_the_spot(plan, operands, like, out)
    watch, recipe, may_wait = current_watch(), plan.recipe, plan.may_wait
    if (plan.may_raise or (watch.raises and not plan.only_copies)) and not agreed:
        # An error can only come after the messages.
        with together(like._mesh._transport), finishing_first():
            return run_map(plan, operands, like, out, True)
    if recipe is None or not _pays(plan, recipe, like, out):
        queue.note_bystander()
        return _on_the_spot(plan, operands, like, out)
    if not (config.defer and (may_wait is True or (may_wait and may_wait()))):
        watch = AT_ONCE
    if watch.words is None and plan.size < queue.large:
        queue.note_bystander()
        return _on_the_spot(plan, operands, like, out)
    with queue.lock:
        if watch.words is None:  # Its pass is to hold nothing else, so that its errors are its own.
            for x in (*operands, out):
                if isinstance(x, Sharded) and x._storage is DEFERRED:
                    settle(x)
            if out is not None:
                release(out)
            queue.run()
        for k in plan.stored:
            if operands[k]._storage is DEFERRED:
                queue.store(operands[k])
        if not plan.aligned:
            operands = plan.arranged(operands, bring(plan, operands, watch.words is None))
        return issue(recipe, operands, like, out, current_site(3), watch)


def _pays(plan: Plan, recipe: Recipe, like: Sharded, out: Sharded | None) -> bool:
    """Count a call, and tell whether to defer it."""
    storage = (like if out is None else out)._storage
    if queue.large <= plan.size < _EVER_NEW * queue.large and _is_ever_new(plan, recipe):
        return False
    if plan.size >= queue.first_sight * queue.large:
        return True
    if plan.size >= queue.large and (plan.halos or not plan.same_bits or like._storage is DEFERRED):
        return True
    # A thin view, such as a boundary, only joins work that is waiting anyway.
    joins = storage is DEFERRED or (storage.root and (queue.ops or backlog.passes))
    if not (plan.same_bits and (joins or plan.size >= min(small, queue.large))):
        return False
    return _awaits_sweep(storage) or is_in_loop(recipe, current_site(4), plan.size, like)


def _is_ever_new(plan: Plan, recipe: Recipe) -> bool:
    """Count a new shape at the line, and tell whether that has had too many."""
    if recipe.is_met or not plan.same_bits:
        return False
    site, recipe.is_met = current_site(5), True
    site.recipes += 1
    return site.is_ever_new


def is_in_loop(recipe: Recipe, site: Site, size: int, x: Sharded) -> bool:
    """Count a call on `x`, with blocks of `size`, and tell whether it has come round enough."""
    if size < queue.large and queue.state.saved - site.saved > _LONG_STEP:
        site.calls = 0
    site.saved = queue.state.saved
    recipe.calls += 1
    site.calls += 1
    keeps_changing = recipe.calls <= _CALLS_PER_NODE * (recipe.nodes - _FREE_NODES)
    is_warm = min(recipe.calls, site.calls) > (warm_up if size < queue.large else 1)
    return is_warm and not (keeps_changing or (site.is_wasteful and x._storage is not DEFERRED))


def _awaits_sweep(storage: Storage) -> bool:
    if storage is DEFERRED:
        return bool(backlog.passes)
    is_queued = storage.root in queue.written and storage.nbytes >= backlog.large
    return is_queued or storage.root in backlog.touched


def _on_the_spot(plan: Plan, operands: Sequence[Any], like: A, out: Any) -> A:
    """Have NumPy make the call now."""
    function, form, blocks = plan.function, plan.result, []
    for x in operands:
        blocks.append(x._block if isinstance(x, Sharded) else x)
    if not plan.aligned:
        _assemble(plan, operands, blocks)
    if out is not None:
        with writing(out):
            if plan.box is not None:
                function(*blocks, out=(out._held,))
        result: A = out
        return result
    if plan.box is None:
        block = form.mesh._backend.empty(plan.shape, form.dtype)
    elif plan.box:
        block = function(*blocks)
        if plan.recipe and (form.strides or not block.flags.c_contiguous):
            block = in_order(plan, block)
    else:
        block = form.mesh._backend.adopt(function(*blocks))
    result = like._make(form.mesh, form.layout, block, form)
    result._scalar = plan.box == ()
    return result


def in_order(plan: Plan, block: Block) -> Block:
    """A result must lie in memory as a deferred one would, or its sum could have other bits."""
    if block.transpose(plan.order).flags.c_contiguous:
        return block
    ordered = plan.result.mesh._backend.empty_in_order(plan.shape, block.dtype, plan.order)
    ordered[...] = block
    return ordered


def _assemble(plan: Plan, operands: Sequence[Any], blocks: list[Any]) -> None:
    """Turn the operands' `blocks` into what this rank's box needs of them."""
    backend = plan.result.mesh._backend
    for k, index in plan.cuts.items():
        blocks[k] = backend.adopt(blocks[k][index]) if plan.box is not None else None
    for k, wanted in plan.fetches.items():
        blocks[k] = _fetch(plan, operands[k], wanted)
    places = []
    for k, halo in plan.halos.items():
        block = blocks[k]
        if len(halo.keeps) == 1 and not halo.receives:
            blocks[k] = block[halo.keeps[0].key]
            continue
        padded = blocks[k] = backend.empty(plan.shape, block.dtype)
        for part in halo.keeps:
            padded[part.place] = block[part.key]
        for part in halo.receives:
            places.append(padded[part.place])
    if plan.swap:
        with queue.lock:
            for place, strip in zip(places, _exchange(plan, operands, True)):
                place[...] = strip


def bring(plan: Plan, operands: Sequence[Any], wait: bool) -> list[Any]:
    """The pieces that are not this rank's own blocks. This sends what other ranks need."""
    found = []
    for k, index in plan.cuts.items():
        x, backend = operands[k], plan.result.mesh._backend
        block = backend.adopt((x._held if isinstance(x, Sharded) else x)[index])
        if backend is HOST or isinstance(x, Sharded):
            found.append(_piece(plan, block, None))
        else:  # An upload. A block that has no token must always have the same strides.
            found.append(block if block.flags.c_contiguous else block.copy())
    for k, wanted in plan.fetches.items():
        found.append(_piece(plan, _fetch(plan, operands[k], wanted), operands[k]))
    if plan.swap:
        found += _exchange(plan, operands, wait or not plan.keeps_each)
    return found


def _piece(plan: Plan, block: Block, owner: Sharded | None) -> Any:
    """A small block is copied, so that nothing can change it. See `issue` for a large one."""
    is_small = block.size == 1 or block.size * SMALL_SHARE <= plan.size
    return block.copy() if is_small else (block, owner)


def is_behind(x: Sharded) -> bool:
    """Whether the queue is to run before parts of `x` travel, even if this rank has none of them.

    A rank that sends has to do its queued writes first. If one that only receives put off its own,
    the two would work in turns.
    """
    return x._storage.root in queue.written or (x._token is None and is_written(x))


def _fetch(plan: Plan, x: Sharded, wanted: Any) -> Block:
    if queue.written and is_behind(x):
        queue.run()
    again = plan.reuses and x.shape == plan.result.layout.shape
    return next(iter((fetch_again if again else fetch)(x, wanted)), None)


def _exchange(plan: Plan, operands: Sequence[Any], wait: bool) -> list[Block]:
    """Send the strips that other ranks need. Returns the blocks in which this rank's arrive."""
    assert plan.swap
    if queue.written:
        for x in [operands[k] for k, halo in plan.halos.items() if halo.receives]:
            if x._storage is DEFERRED or is_behind(x):
                queue.run()
    strips = []
    for k, part in plan.strips:
        if (x := operands[k])._storage is DEFERRED:
            strips.append(queue.compute_part(x._held, part.source))
        else:
            if x._storage.pending or queue.written or backlog.changed:
                settle(x, part.key)
            strips.append(x._held[part.key])
    return plan.swap.start(strips, wait)
