"""The path of every ufunc call, cast, selection and assignment on grids.

Messages go out at once, whatever else happens. Small blocks are then computed on the spot. For
large ones the call becomes an `Op`, which joins the queue unless it has to run on its own line.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any
from weakref import ref

import numpy as np

from distarray.backends.host import HOST, Block
from distarray.graph import passes, queue
from distarray.graph.loans import is_on_loan
from distarray.graph.ops import Op, Patchwork, Region
from distarray.graph.sharded import A, Sharded, region_of
from distarray.graph.sites import watched_errors
from distarray.graph.storage import DEFERRED, check_writeable, note_write, settle, writing
from distarray.layout.boxes import Shape, volume
from distarray.layout.grid import PLAN_CACHE_SIZE
from distarray.primitives.mapping.plans import Plan, plan_call
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.reuse import fetch_again
from distarray.settings import config
from distarray.supervision.solo import refuse_sharded, solo

NUMBERS = frozenset([bool, int, float, complex, np.float64, np.float32, np.int64, np.int32])

fusing: ContextVar[bool] = ContextVar("fusing", default=False)
"""Whether this is inside `fuse`."""

_plans: dict[Any, Plan | None] = {}


def apply(
    function: Callable[..., Any],
    operands: Sequence[Any],
    like: A,
    out: Any = None,
    shifts: Shape = (),
) -> A | None:
    """``function(*operands)``, perhaps into `out`. None leaves the call to `elementwise`.

    `function` is a ufunc with one result, or one of those in `programs`. The operands must be
    non-partial grids on the mesh of `like`, NumPy arrays or numbers. `shifts` rolls them.
    """
    key = [function, shifts, None if out is None else out._form or out._describe()]
    for x in operands:
        if isinstance(x, Sharded):
            key.append(x._form or x._describe())
        else:
            key.append(float if type(x) is float else _traits(x, function))
    plan = _plans.get(tuple(key)) or _plan(tuple(key), function, operands, like, out, shifts)
    if plan is None:
        return None
    if solo.get():
        refuse_sharded(*[x for x in (*operands, out) if isinstance(x, Sharded)])
    if plan.size:
        like._mesh._transport.steps += 1
    if plan.size >= queue.large or (plan.dims and fusing.get()):
        return _as_operation(plan, operands, like, out)
    blocks = []
    for x in operands:
        blocks.append(x._block if isinstance(x, Sharded) else x)
    if not plan.aligned:
        if out is not None:
            check_writeable(out)
        _bring(plan, operands, blocks)
    if out is not None:
        with writing(out):
            if plan.box is not None:
                function(*blocks, out=(out._held,))
        result: A = out
        return result
    form = plan.result
    if plan.box:
        return like._make(form.mesh, form.layout, function(*blocks), form)
    if plan.box is None:
        block = form.mesh._backend.empty(plan.shape, form.dtype)
        return like._make(form.mesh, form.layout, block, form)
    result = like._make(form.mesh, form.layout, form.mesh._backend.adopt(function(*blocks)), form)
    result._scalar = True
    return result


def _traits(x: Any, function: Any) -> Any:
    """All that a plan and its errors depend on. `NotImplemented` for what needs converting."""
    kind = type(x)
    if kind is int:
        return x.bit_length() if x >= 0 else ~(~x).bit_length()  # Which dtypes it fits.
    if kind is np.ndarray:
        return x.shape, x.strides, x.dtype
    if kind in NUMBERS or (x is None and not isinstance(function, np.ufunc)):
        return kind
    return (x.dtype,) if isinstance(x, np.generic) else NotImplemented


def _plan(key: tuple[Any, ...], *call: Any) -> Plan | None:
    if key not in _plans:
        if len(_plans) >= 4 * PLAN_CACHE_SIZE:
            _plans.clear()
        known = all([trait is not NotImplemented for trait in key])
        _plans[key] = plan_call(*call) if known else None
    return _plans[key]


def _bring(plan: Plan, operands: Sequence[Any], blocks: list[Any]) -> None:
    """Turn the operands' `blocks` into what this rank's box needs of them."""
    backend, sends, receives = plan.result.mesh._backend, [], []
    for k, index in plan.cuts.items():
        blocks[k] = backend.adopt(blocks[k][index]) if plan.box is not None else None
    for k, wanted in plan.fetches.items():
        blocks[k] = _fetch(plan, operands[k], wanted)
    for k, halo in plan.halos.items():
        block = blocks[k]
        for part in halo.sends:
            sends.append((plan.peers[part.peer], (block[part.key],)))
        if len(halo.keeps) == 1 and not halo.receives:
            blocks[k] = block[halo.keeps[0].key]
            continue
        padded = blocks[k] = backend.empty(plan.shape, block.dtype)
        for part in halo.keeps:
            padded[part.place] = block[part.key]
        for part in halo.receives:
            receives.append((plan.peers[part.peer], (padded[part.place],)))
    if plan.dims:
        _swap(plan, sends, receives, True)


def _fetch(plan: Plan, x: Sharded, wanted: Any) -> Block:
    again = plan.reuses and x.shape == plan.result.layout.shape
    return next(iter((fetch_again if again else fetch)(x, wanted)), None)


def _swap(plan: Plan, sends: list[Any], receives: list[Any], wait: bool) -> None:
    mesh, joined = plan.result.mesh, not wait and bool(passes.arrivals)
    flight = mesh._group(plan.dims).swap_strips(sends, receives, mesh._backend, wait, joined)
    if flight:
        passes.arrivals.append(flight.wait)


def _as_operation(plan: Plan, operands: Sequence[Any], like: A, out: Any) -> A:
    form, backend, may_wait = plan.result, plan.result.mesh._backend, plan.may_wait
    may_wait = (config.defer or fusing.get()) and (may_wait is True or (may_wait and may_wait()))
    watched = watched_errors() if may_wait and plan.box is not None else None
    if out is not None:
        check_writeable(out)
    with queue.lock:
        site = None if watched is None else queue.make_room()
        for x in (*operands, out):
            if not isinstance(x, Sharded):
                continue
            if site is None or (x._storage.pending and x._storage is not DEFERRED):
                settle(x)
        inputs = _inputs(plan, operands, site is not None)
        result: A = like._make(form.mesh, form.layout, None, form) if out is None else out
        if plan.box is None:
            if out is None:
                result._held = backend.empty(plan.shape, form.dtype)
            with writing(result):
                return result
        op = Op(plan.kernel, inputs, plan.box, plan.order, backend)
        if out is not None and out._storage is not DEFERRED:
            op.target = region_of(out, plan.box, out._held)
        if site is None:
            _run_now(op, result)
            return result
        op.site, op.watched = site, watched
        urgent = _unprotected(op, plan, operands)
        if op.target is None:
            if out is not None:
                out._held.forget_array()
            result._held, result._storage, op.array = op, DEFERRED, ref(result)
        queue.submit(op)
        if op.target is not None:
            note_write(out._storage)
        if urgent:
            queue.run([op] if op.target is None else [])
    return result


def _run_now(op: Op, result: Sharded) -> None:
    """Run `op`, whose inputs are stored, with NumPy's own handling of errors."""
    if op.target is None:
        op.target = passes.fresh_region(op)
        result._held = op.target.block
    with writing(result):
        passes.Pass([op], {op: op.target}, passes.overwrites_input(op, [op])).run()


def _inputs(plan: Plan, operands: Sequence[Any], deferring: bool) -> list[Any]:
    """The operands as inputs of an `Op`. This sends whatever other ranks need of them."""
    box: Any = plan.box
    backend, inputs, sends, receives = plan.result.mesh._backend, list(operands), [], []
    for k, x in enumerate(operands):
        if k in plan.fetches:
            block = _fetch(plan, x, plan.fetches[k])
            inputs[k] = box and region_of(x, box, block)
        elif k in plan.halos:
            halo, pieces = plan.halos[k], []
            sends += [
                (plan.peers[part.peer], (_strip(x, part.source, part.key),)) for part in halo.sends
            ]
            for part in halo.keeps:
                # A value that is read at shifted positions is stored, or chains would only grow.
                block = x._held if part.source == part.box else _stored(x)
                pieces.append(
                    block if type(block) is Op else region_of(x, part.box, block[part.key])
                )
            for part in halo.receives:
                pieces.append(Region(part.box, backend.empty(part.shape, x.dtype), backend))
                receives.append((plan.peers[part.peer], (pieces[-1].block,)))
            deferring = deferring and bool(halo.keeps)
            inputs[k] = pieces[0] if len(pieces) == 1 else Patchwork(pieces)
        elif box and k in plan.cuts:
            block = (x._held if isinstance(x, Sharded) else x)[plan.cuts[k]]
            inputs[k] = Region(box, backend.adopt(block), backend)
        elif box and isinstance(x, Sharded):
            block = x._held if x._layout is plan.result.layout else _stored(x)
            inputs[k] = block if type(block) is Op else region_of(x, box, block)
    if plan.dims:
        _swap(plan, sends, receives, not deferring)
    return inputs


def _stored(x: Sharded) -> Block:
    """The block of `x`, which queued writes may have yet to reach."""
    return x._block if x._storage is DEFERRED else x._held


def _strip(x: Sharded, box: Any, key: Any) -> Block:
    if x._storage is DEFERRED:
        return queue.compute_part(x._held, box)
    return x._mesh._backend.copy(x._block[key])


def _unprotected(op: Op, plan: Plan, operands: Sequence[Any]) -> bool:
    """Copy small inputs that the program could change unseen; tell if any large one is left."""
    found = op.target is not None and is_on_loan(op.target.root)
    for x, given in zip(op.inputs, operands):
        if type(x) is Patchwork:
            found |= x[0].block is not None and is_on_loan(x[0].root)
        elif isinstance(x, Region) and x.block is not None:
            if isinstance(given, Sharded) and not given._layout.replicated:
                if not is_on_loan(x.root):
                    continue
            elif op.backend is not HOST and not isinstance(given, Sharded):
                continue  # Its upload is a copy.
            if x.block.size > max(volume(plan.box) // passes.SMALL_SHARE, 1):
                found = True
            else:
                x.place(x.block.copy("K"), op.backend)
    return found
