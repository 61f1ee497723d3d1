"""Defer ``x[mask]``, so that ``x[mask] = f(x[mask], y[mask])`` can be one pass over whole blocks.

Counts are exchanged whichever way it goes, so each rank decides for itself.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distarray.backends.host import DType
from distarray.backends.programs import Kernel, kernel_of, select, where
from distarray.graph import queue
from distarray.graph.issuing import issue
from distarray.graph.loans import is_on_loan
from distarray.graph.nodes import Recipe
from distarray.graph.ops import Number, Op, Patchwork, Region, chain_of, graph_of
from distarray.graph.sharded import A, Form, Sharded, form_of
from distarray.graph.sites import current_site, current_watch
from distarray.graph.storage import DEFERRED, settle
from distarray.layout.boxes import Box, volume
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout
from distarray.layout.strides import memory_order
from distarray.settings import config

_SPARSEST = 0.1
"""If a mask selects less than this share, only what it selects is computed."""
_PACKING_COST = 6
"""What picking an element out or putting it back costs, in passes over memory."""


def _own_box(x: Sharded) -> Box:
    return x._layout.boxes(x._mesh._rank)[0]


def _may_defer(x: Sharded, mask: Sharded) -> bool:
    if x._layout is not mask._layout or x._layout.replicated or x._layout.largest < queue.large:
        return False
    if x._storage.pending or mask._storage.pending or current_watch().words is None:
        return False
    roots = [id(x._mesh._backend.root(each._held)) for each in (x, mask)]
    return config.defer and x.dtype.kind in "biufc" and not any(map(is_on_loan, roots))


@cached
def _recipe(kernel: Kernel, form: Form, operands: tuple[tuple[Box | None, Any], ...]) -> Recipe:
    """`operands` has the box and the form of each. Recipes must differ wherever those do."""
    mesh, layout = form.mesh, form.layout
    order = tuple(memory_order(layout.shape, form.strides))
    boxes = tuple([(box,) for box, _ in operands])
    return Recipe(kernel, boxes, layout.boxes(mesh._rank)[0], order, mesh._backend, form)


def select_later(x: A, mask: Sharded, layout: GridLayout) -> A | None:
    """``x[mask]``, which has `layout`, as a deferred array; None if it has to be taken now."""
    boxes = layout.boxes(x._mesh._rank)
    with queue.lock:
        if not (boxes and volume(boxes[0]) >= queue.large and _may_defer(x, mask)):
            return None
        operands = tuple([(_own_box(x), each._form or each._describe()) for each in (x, mask)])
        kernel = kernel_of(select, None, x.dtype, x.dtype)
        recipe = _recipe(kernel, form_of(x._mesh, layout, None, x.dtype), operands)
        return issue(recipe, (x, mask), x, None, current_site(3), current_watch())


def assign_in_one_pass(x: Sharded, mask: Sharded, value: Sharded) -> bool:
    """Queue ``x[mask] = value`` if `value` is still to be computed, from that mask's selections."""
    with queue.lock:
        backend = x._mesh._backend
        settle(mask)
        if value._storage is not DEFERRED or not (backend.fuses() and _may_defer(x, mask)):
            return False
        ops, box = graph_of(queue.ops, queue.values), _own_box(x)
        last = next(op for op in ops if op.slot == value._held.slot)
        chain = sorted(chain_of([last]), key=lambda op: op.position)
        if not _pays(chain, ops, Region(0, box, mask._held, backend)):
            return False
        first = np.unravel_index(int(mask._held.argmax()), mask._held.shape)
        dense: dict[Any, Any] = {}
        """The replacement for each input. They are read now, as queueing may renumber them."""
        for each in [each for op in chain for each in op.inputs if type(each) is not Op]:
            dense[each] = queue.values[each.slot]

        def add(kernel: Kernel, pieces: Sequence[Any], like: Op, out: Any = None) -> Sharded:
            form = form_of(x._mesh, x._layout, x._strides, kernel.dtype)
            recipe = _recipe(kernel, form, tuple([_described(each, box) for each in pieces]))
            return issue(recipe, pieces, x, out, like.node.site, like.node.watch)

        for op in chain:
            if op.kernel.function is select:
                # Where the mask is false a selected element stands in, which adds no new error.
                source = dense[op.inputs[0]]
                pieces = mask, (source, x), (source[(*first, ...)], x)
                dense[op] = add(_choice(op.kernel.dtype), pieces, op)
            else:
                dense[op] = add(op.kernel, [dense[each] for each in op.inputs], op)
        add(_choice(x.dtype), (mask, dense[last], x), last, x)
    return True


def _described(piece: Any, box: Box) -> tuple[Box | None, Any]:
    block = piece[0] if type(piece) is tuple else piece
    is_number = isinstance(block, np.generic) or not hasattr(block, "shape")
    return (None, type(block)) if is_number else (box, (block.shape, block.dtype))


def _choice(dtype: DType) -> Kernel:
    return kernel_of(where, (np.dtype(bool), dtype, dtype), dtype, dtype)


def _pays(chain: list[Op], ops: list[Op], mask: Region) -> bool:
    """Whether `chain` reads only scalars and what `mask` still selects, and enough of that."""
    leaves = [op for op in chain if op.kernel.function is select]
    steps = [op for op in chain if op not in leaves]
    inputs = [x for op in steps for x in op.inputs if type(x) not in (Op, Number)]
    if not leaves or any([leaf.inputs[1].key != mask.key for leaf in leaves]):
        return False
    if any([type(x) is Patchwork or x.shape for x in inputs]):
        return False
    roots, since = {x.root for leaf in leaves for x in leaf.regions}, leaves[0].position
    if any([op.target and op.target.root in roots and op.position > since for op in ops]):
        return False
    share, cost = volume(leaves[0].box) / volume(mask.box), sum([op.kernel.cost for op in steps])
    return share >= _SPARSEST and (1 - share) * cost <= share * _PACKING_COST * (len(leaves) + 1)
