"""Put a call in the queue, and follow the trie's edge for it, or add one."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from distarray.graph import nodes, queue
from distarray.graph.loans import is_on_loan, loans
from distarray.graph.nodes import FULL, Node, Position, Recipe
from distarray.graph.queue import ops, state, values, written
from distarray.graph.sharded import A, Sharded, token_of
from distarray.graph.sites import Site, Watch
from distarray.graph.storage import DEFERRED, Storage, note_write
from distarray.graph.tokens import anchor, deaths, gone, token_for
from distarray.layout.boxes import volume

ORPHAN_BLOCKS, ORPHAN_BYTES = 3, 1 << 23
"""How much memory the queue alone may keep alive: the larger of these."""

_new = object.__new__


def issue(recipe: Recipe, pieces: Sequence[Any], like: A, out: Any, site: Site, watch: Watch) -> A:
    """Queue `recipe`, and return its result: `out`, or a new array. Hold `queue.lock` to call it.

    There is one of `pieces` for each box of the recipe's operands. It is an array, for its block;
    a pair of a block and the array that keeps it alive, or None if it is the program's own; or a
    number or a block that nothing else can reach.
    """
    epoch, urgent = state.epoch, watch.words is None
    key: list[Any] = [recipe, site, watch]
    given: list[Any] = []
    for x in pieces if out is None else (*pieces, out):
        if isinstance(x, Sharded):
            key.append(x._token or token_of(x))
            given += x._held, x._storage
        elif type(x) is tuple:
            anchor(storage := Storage(), x[0], recipe.backend, x[1])
            key.append(token_for(None, x[0].strides, 0))
            given += x[0], storage
            urgent |= x[1] is None
        else:
            key.append(None)
            given += x, id(x)
    position = state.position.edges.get(edge := tuple(key))
    if position is None:
        position = _record(edge, given, out)
    else:
        state.replayed += position is not FULL
    if position is FULL:
        queue.synchronize()
        return issue(recipe, pieces, like, out, site, watch)
    return advance(position, given, like, out, epoch, urgent)


def _record(edge: tuple[Any, ...], given: list[Any], out: Any) -> Position:
    if not state.epoch:
        queue.refuse_reentry()
    recipe, site, watch, *tokens = edge
    sources = [
        x.slot if type(x) is Node else slot
        for slot, x in zip(range(len(values), len(values) + len(given), 2), given[::2])
    ]
    writes = out is not None and out._storage is not DEFERRED
    count = len(sources) - (out is not None and not writes)
    slot, form = len(values) + len(given), recipe.form if out is None else out._form
    node = Node(recipe, tuple(sources[:count]), tuple(tokens[:count]), slot, writes, site, watch)
    return nodes.extend(state.position, edge, node, token_for(form, None, slot), ops)


def advance(
    position: Position, given: list[Any], like: A, out: Any, epoch: int, urgent: bool = False
) -> A:
    """Follow an edge to `position`. `given` has the value and the tag of each operand, and `out`.

    `epoch` is the queue's from before those were looked at. An `urgent` call is run at once.
    """
    node = position.node
    if loans:
        for tag in given[1::2]:
            urgent |= type(tag) is Storage and tag.root in loans and is_on_loan(tag.root)
    result: A = out
    if out is None:
        result, form = _new(type(like)), node.recipe.form
        result._mesh, result._layout, result._form = form.mesh, form.layout, form
        result._storage, result._base = DEFERRED, None
        result._writeable, result._scalar = True, False
    elif node.writes:
        written.add(out._storage.root)
    given += None, gone if node.writes else ref(result)
    if not 0 != epoch == state.epoch or len(values) + len(given) != node.slot + 2:
        queue.refuse_reentry()
    # No call lies between these statements, so neither does a signal. They append to the lists.
    values[node.slot :], ops[node.slot :], state.position = given, (node,), position
    if node.writes:
        note_write(out._storage)
    else:
        if out is not None:
            values[out._held.slot + 1] = gone
        result._held, result._token = node, position.token
    if urgent:
        queue.run() if node.writes else queue.store(result)
    elif deaths:
        _limit_orphans(node.recipe)
    return result


def _limit_orphans(recipe: Recipe) -> None:
    """Run the queue if it alone keeps too much memory alive."""
    deaths.clear()
    storages = {tag.root: tag for tag in values[1::2] if type(tag) is Storage and tag.root}
    orphans = sum([each.nbytes for each in storages.values() if each.owner() is None])
    result = volume(recipe.box) * recipe.kernel.dtype.itemsize
    if orphans > max(ORPHAN_BYTES, ORPHAN_BLOCKS * result):
        queue.synchronize()
