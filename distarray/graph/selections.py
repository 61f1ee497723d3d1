"""Defer ``x[mask]``, so that ``x[mask] = f(x[mask], y[mask])`` can be one pass over whole blocks.

Counts are exchanged whichever way it goes, so each rank decides for itself.
"""

from typing import Any
from weakref import ref

import numpy as np

from distarray.backends.host import DType
from distarray.backends.programs import Kernel, kernel_of, select, where
from distarray.graph import queue
from distarray.graph.loans import is_on_loan
from distarray.graph.ops import Op, Patchwork, Region, chain_of
from distarray.graph.sharded import A, Sharded, region_of
from distarray.graph.sites import watched_errors
from distarray.graph.storage import DEFERRED, note_write, settle
from distarray.layout.boxes import Box, volume
from distarray.layout.grid import GridLayout
from distarray.layout.strides import memory_order
from distarray.settings import config

_SPARSEST = 0.1
"""If a mask selects less than this share, only what it selects is computed."""
_PACKING_COST = 6
"""What picking an element out or putting it back costs, in passes over memory."""


def _whole(x: Sharded) -> Region:
    return region_of(x, x._layout.boxes(x._mesh._rank)[0], x._held)


def _may_defer(x: Sharded, mask: Sharded) -> bool:
    if x._layout is not mask._layout or x._layout.replicated or x._layout.largest < queue.large:
        return False
    roots = [id(x._mesh._backend.root(each._held)) for each in (x, mask)]
    ready = not (x._storage.pending or mask._storage.pending or any(map(is_on_loan, roots)))
    return ready and config.defer and x.dtype.kind in "biufc" and watched_errors() is not None


def select_later(x: A, mask: Sharded, layout: GridLayout) -> A | None:
    """``x[mask]``, which has `layout`, as a deferred array; None if it has to be taken now."""
    boxes, backend = layout.boxes(x._mesh._rank), x._mesh._backend
    with queue.lock:
        if not (boxes and volume(boxes[0]) >= queue.large and _may_defer(x, mask)):
            return None
        site, kernel = queue.make_room(), kernel_of(select, None, x.dtype, x.dtype)
        op = Op(kernel, [_whole(x), _whole(mask)], boxes[0], (0,), backend)
        result = x._make(x._mesh, layout, op)
        op.site, op.watched, op.array, result._storage = site, frozenset(), ref(result), DEFERRED
        queue.submit(op)
    return result


def assign_in_one_pass(x: Sharded, mask: Sharded, value: Sharded) -> bool:
    """Queue ``x[mask] = value`` if `value` is still to be computed, from that mask's selections."""
    with queue.lock:
        backend = x._mesh._backend
        settle(mask)
        if value._storage is not DEFERRED or not (backend.fuses() and _may_defer(x, mask)):
            return False
        target, chosen = _whole(x), _whole(mask)
        chain = sorted(chain_of([value._held]), key=lambda op: op.position)
        if not _pays(chain, chosen, target.box):
            return False
        first = np.unravel_index(int(chosen.block.argmax()), chosen.block.shape)
        order, dense = tuple(memory_order(x.shape, x._strides)), dict[Any, Op]()
        made: list[Op] = []

        def add(kernel: Kernel, inputs: list[Any], like: Op) -> Op:
            made.append(Op(kernel, inputs, target.box, order, backend))
            made[-1].site, made[-1].watched = like.site, like.watched
            return made[-1]

        for op in chain:
            if op.kernel.function is select:
                # Where the mask is false a selected element stands in, which adds no new error.
                source = op.inputs[0]
                spare = Region(target.box, source.block[(*first, ...)], backend)
                dense[op] = add(_choice(op.dtype), [chosen, source, spare], op)
            else:
                inputs = [
                    dense.get(k) or Region(target.box, k.block, backend)
                    if isinstance(k, Region)
                    else k
                    for k in op.inputs
                ]
                dense[op] = add(op.kernel, inputs, op)
        last = add(_choice(x.dtype), [chosen, dense[chain[-1]], target], chain[-1])
        last.target = target
        note_write(x._storage)
        queue.submit(*made)
    return True


def _choice(dtype: DType) -> Kernel:
    return kernel_of(where, (np.dtype(bool), dtype, dtype), dtype, dtype)


def _pays(chain: list[Op], mask: Region, box: Box) -> bool:
    """Whether `chain` reads only scalars and what `mask` still selects, and enough of that."""
    leaves = [op for op in chain if op.kernel.function is select]
    steps = [op for op in chain if op not in leaves]
    inputs = [x for op in steps for x in op.inputs]
    if not leaves or any([leaf.inputs[1].key != mask.key for leaf in leaves]):
        return False
    if any([type(x) is Patchwork or getattr(getattr(x, "block", 0), "ndim", 0) for x in inputs]):
        return False
    roots, since = {x.root for leaf in leaves for x in leaf.regions}, leaves[0].position
    if any([op.target and op.target.root in roots and op.position > since for op in queue.ops]):
        return False
    share, cost = volume(leaves[0].box) / volume(box), sum([op.kernel.cost for op in steps])
    return share >= _SPARSEST and (1 - share) * cost <= share * _PACKING_COST * (len(leaves) + 1)
