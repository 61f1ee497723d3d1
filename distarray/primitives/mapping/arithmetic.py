"""Run the plan of a ufunc call, cast, selection or assignment on grids.

Messages go out at once, and are the same whatever else happens. The arithmetic joins the queue if
the blocks are large, or if a loop keeps making the call. Otherwise NumPy does it on the spot.
"""

from collections.abc import Sequence
from typing import Any

from distarray.backends.host import HOST, Block
from distarray.comm.agreement import together
from distarray.graph import queue
from distarray.graph.issuing import issue
from distarray.graph.schedule import SMALL_SHARE
from distarray.graph.sharded import A, Sharded
from distarray.graph.sites import AT_ONCE, current_site, current_watch
from distarray.graph.steps import arrivals
from distarray.graph.storage import DEFERRED, check_writeable, settle, writing
from distarray.layout.plans.halos import Part
from distarray.primitives.mapping.plans import Plan
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.reuse import fetch_again
from distarray.settings import config
from distarray.supervision.solo import refuse_sharded, solo

small = 1 << 10
"""With fewer elements a block, NumPy's call costs less than a place in the queue."""
warm_up = 32
"""How often a call on blocks that are not large is made on the spot, before it is deferred."""

_FREE_NODES, _CALLS_PER_NODE = 128, 16
"""Such a call stops being deferred if it keeps turning up in chains that are new."""


def run_map(plan: Plan, operands: Sequence[Any], like: A, out: Any, agreed: bool = False) -> A:
    """See `binding.bind`. It is `agreed` if the ranks are already going to share any error."""
    if solo.get():
        refuse_sharded(*[x for x in (*operands, out) if isinstance(x, Sharded)])
    if out is not None and not out._writeable:
        check_writeable(out)
    if not plan.size:
        return _on_the_spot(plan, operands, like, out)
    watch, recipe, may_wait = current_watch(), plan.recipe, plan.may_wait
    if (watch.raises or plan.may_raise) and not agreed:
        with together(like._mesh._transport):  # An error can only come after the messages.
            return run_map(plan, operands, like, out, True)
    queue.state.calls += 1
    if recipe is None:
        return _on_the_spot(plan, operands, like, out)
    if not (config.defer and (may_wait is True or (may_wait and may_wait()))):
        watch = AT_ONCE
    if plan.size < queue.large:
        calls = recipe.calls = recipe.calls + 1
        recurs = calls > warm_up and calls > _CALLS_PER_NODE * (recipe.nodes - _FREE_NODES)
        if not (recurs and plan.size >= small and plan.same_bits) or watch.words is None:
            return _on_the_spot(plan, operands, like, out)
    with queue.lock:
        if watch.words is None:  # Its pass is to hold nothing else, so that its errors are its own.
            for x in (*operands, out):
                if isinstance(x, Sharded) and x._storage is DEFERRED:
                    settle(x)
            queue.run()
        pieces = operands if plan.as_given else _pieces(plan, operands, watch.words is None)
        return issue(recipe, pieces, like, out, current_site(3), watch)


def _on_the_spot(plan: Plan, operands: Sequence[Any], like: A, out: Any) -> A:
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
    elif plan.size >= small and len(plan.shape) > 1:
        # It must lie in memory as a deferred result would, or its sum could have other bits.
        block = form.mesh._backend.empty_in_order(plan.shape, form.dtype, plan.order)
        function(*blocks, out=(block,))
    else:
        block = function(*blocks) if plan.box else form.mesh._backend.adopt(function(*blocks))
    result = like._make(form.mesh, form.layout, block, form)
    result._scalar = plan.box == ()
    return result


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
    _swap(plan, operands, places, True)


def _pieces(plan: Plan, operands: Sequence[Any], wait: bool) -> list[Any]:
    """The operands as `issue` takes them. This sends whatever other ranks need of them."""
    backend, pieces, places = plan.result.mesh._backend, list[Any](), []
    for k in plan.stored:
        if operands[k]._storage is DEFERRED:
            settle(operands[k])
    for k, x in enumerate(operands):
        if k in plan.halos:
            pieces += [x] * len(plan.halos[k].keeps)
            for part in plan.halos[k].receives:
                places.append(backend.empty(part.shape, x._held.dtype))
                pieces.append(places[-1])
        elif k in plan.fetches:
            pieces.append((_fetch(plan, x, plan.fetches[k]), x))
        elif k in plan.cuts:
            pieces.append(_protected(plan, x, plan.cuts[k]))
        else:
            pieces.append(x)
    _swap(plan, operands, places, wait or not plan.keeps_each)
    return pieces


def _protected(plan: Plan, x: Any, index: Any) -> Any:
    """A part of a plain or replicated array, which the program could change unseen."""
    backend, distributed = plan.result.mesh._backend, isinstance(x, Sharded)
    block = backend.adopt((x._held if distributed else x)[index])
    if backend is not HOST and not distributed:
        return block  # Its upload is a copy.
    cheap = block.size == 1 or block.size * SMALL_SHARE <= plan.size
    return block.copy() if cheap else (block, None)


def _fetch(plan: Plan, x: Sharded, wanted: Any) -> Block:
    again = plan.reuses and x.shape == plan.result.layout.shape
    return next(iter((fetch_again if again else fetch)(x, wanted)), None)


def _swap(plan: Plan, operands: Sequence[Any], places: list[Block], wait: bool) -> None:
    """Send the strips that other ranks need, and start to fill `places` with this rank's."""
    if plan.swap is None:
        return
    strips = []
    for k, part in plan.strips:
        strips.append(_strip(operands[k], part, wait))
    if finish := plan.swap.start(strips, places, wait, not wait and bool(arrivals)):
        arrivals.append(finish)


def _strip(x: Sharded, part: Part, sent_at_once: bool) -> Block:
    if x._storage is DEFERRED:
        return queue.compute_part(x._held, part.source)
    return x._block[part.key] if sent_at_once else x._block[part.key].copy()
