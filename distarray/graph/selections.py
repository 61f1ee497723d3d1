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
from distarray.graph.loans import is_on_loan, loans
from distarray.graph.nodes import Node, Recipe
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
_NEW_COUNT = 3
"""A count that has been seen so seldom needs a new schedule, which takes a larger one to pay."""
_PACKING_COST = 6
"""What picking an element out or putting it back costs, in passes over memory."""


def _own_box(x: Sharded) -> Box:
    return x._layout.boxes(x._mesh._rank)[0]


def _may_defer(x: Sharded, mask: Sharded) -> bool:
    if x._layout is not mask._layout or x._layout.replicated or x._layout.largest < queue.large:
        return False
    if x._storage.pending or mask._storage.pending or current_watch().words is None:
        return False
    root = x._mesh._backend.root
    is_lent = loans and any([is_on_loan(id(root(each._held))) for each in (x, mask)])
    return config.defer and x.dtype.kind in "biufc" and not is_lent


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
        recipe.calls += 1
        if recipe.calls <= _NEW_COUNT and volume(boxes[0]) < queue.first_sight * queue.large:
            return None
        return issue(recipe, (x, mask), x, None, current_site(3), current_watch())


def assign_in_one_pass(x: Sharded, mask: Sharded, value: Sharded) -> bool:
    """Queue ``x[mask] = value`` if `value` is still to be computed, from that mask's selections."""
    with queue.lock:
        settle(mask)
        if value._storage is not DEFERRED or not (x._mesh._backend.fuses() and _may_defer(x, mask)):
            return False
        chain, box, last = _chain_of(value._held), _own_box(x), value._held.slot
        if not _pays(chain, mask):
            return False
        first = np.unravel_index(int(mask._held.argmax()), mask._held.shape)
        dense = {slot: queue.values[slot] for node in chain for slot in node.sources}
        """The replacement for each input. They are read now, as queueing may renumber them."""

        def add(kernel: Kernel, pieces: Sequence[Any], like: Node, out: Any = None) -> Sharded:
            form = form_of(x._mesh, x._layout, x._strides, kernel.dtype)
            recipe = _recipe(kernel, form, tuple([_described(each, box) for each in pieces]))
            return issue(recipe, pieces, x, out, like.site, like.watch)

        for node in chain:
            inputs = [dense[slot] for slot in node.sources]
            if _is_selection(node):
                # Where the mask is false a selected element stands in, which adds no new error.
                pieces = mask, (inputs[0], x), (inputs[0][(*first, ...)], x)
                dense[node.slot] = add(_choice(node.dtype), pieces, node)
            else:
                dense[node.slot] = add(node.recipe.kernel, inputs, node)
        add(_choice(x.dtype), (mask, dense[last], x), chain[-1], x)
    return True


def _chain_of(last: Node) -> list[Node]:
    """The waiting nodes that `last` needs, in order, and then `last` itself."""
    needed, chain = {last.slot}, []
    for node in reversed(queue.ops):
        if node.slot in needed:
            chain.append(node)
            needed.update(node.sources)
    return chain[::-1]


def _is_selection(node: Node) -> bool:
    return node.recipe.kernel.function is select


def _described(piece: Any, box: Box) -> tuple[Box | None, Any]:
    block = piece[0] if type(piece) is tuple else piece
    is_number = isinstance(block, np.generic) or not hasattr(block, "shape")
    return (None, type(block)) if is_number else (box, (block.shape, block.dtype))


def _choice(dtype: DType) -> Kernel:
    return kernel_of(where, (np.dtype(bool), dtype, dtype), dtype, dtype)


def _pays(chain: list[Node], mask: Sharded) -> bool:
    """Whether `chain` reads only scalars and what `mask` still selects, and enough of that."""
    values, box, same_view = queue.values, _own_box(mask), mask._mesh._backend.same_view
    leaves, cost = [], 0.0
    for node in chain:
        if _is_selection(node):
            leaves.append(node)
            chooser = values[node.sources[1]]
            fits = node.recipe.operands[1] == (box,) and same_view(chooser, mask._held)
        else:
            cost += node.recipe.kernel.cost
            shapes = [getattr(values[slot], "shape", ()) for slot in node.sources]
            fits = len(shapes) == len(node.recipe.operands) and not any(shapes)
        if not fits:
            return False
    if not leaves:
        return False
    roots = {values[slot + 1].root for leaf in leaves for slot in leaf.sources}
    later = [node for node in queue.ops if node.writes and node.slot > leaves[0].slot]
    if any([values[node.sources[-1] + 1].root in roots for node in later]):
        return False
    share = volume(leaves[0].recipe.box) / volume(box)
    return share >= _SPARSEST and (1 - share) * cost <= share * _PACKING_COST * (len(leaves) + 1)
