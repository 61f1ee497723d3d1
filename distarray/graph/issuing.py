"""Put a call in the queue, and move on to the next position in the trie."""

from collections.abc import Sequence
from typing import Any
from weakref import ref

from distarray.graph import nodes, queue
from distarray.graph.loans import is_on_loan, loans
from distarray.graph.nodes import FULL, Node, Position, Recipe
from distarray.graph.queue import ops, state, values, written
from distarray.graph.sharded import A, Sharded, token_of
from distarray.graph.sites import UNWATCHED, Site, Watch
from distarray.graph.storage import DEFERRED, Storage, note_write
from distarray.graph.tokens import anchor, deaths, gone, token_for
from distarray.layout.boxes import volume

ORPHAN_BLOCKS, ORPHAN_BYTES = 3, 1 << 23
"""The queue may keep dropped arrays alive up to the larger of these two amounts."""


def issue(recipe: Recipe, pieces: Sequence[Any], like: A, out: Any, site: Site, watch: Watch) -> A:
    """Queue `recipe`, and return its result: `out`, or a new array. Hold `queue.lock` to call it.

    `pieces` has an item for each box of the recipe's operands. An array stands for its block. A
    pair gives a block and the array that keeps it alive, which is None for the program's own
    memory. Any other item is a number, or a block that nothing else can reach.
    """
    result, is_urgent = _append(recipe, pieces, like, out, site, watch)
    if is_urgent:
        queue.store(result) if result._storage is DEFERRED else queue.run()
        queue.catch_up()
    elif deaths:
        limit_orphans(recipe)
    return result


def issue_terms(recipe: Recipe, operands: Sequence[Sharded], site: Site) -> Node:
    """Queue the terms of a reduction, which the caller streams before it releases `queue.lock`.

    No array stands for them, so they are never stored, and they keep nothing alive afterwards.
    """
    node: Node = _append(recipe, operands, operands[0], None, site, UNWATCHED)[0]._held
    return node


def _append(
    recipe: Recipe, pieces: Sequence[Any], like: A, out: Any, site: Site, watch: Watch
) -> tuple[A, bool]:
    """The result, and whether it cannot wait."""
    before, epoch, urgent = state.position, state.epoch, watch.words is None
    key: list[Any] = [recipe, site, watch]
    given: list[Any] = []
    for x in pieces if out is None else (*pieces, out):
        if isinstance(x, Sharded) and (token := x._token or token_of(x)):
            key.append(token)
            given += x._held, x._storage
        elif isinstance(x, (tuple, Sharded)):
            block, owner = x if isinstance(x, tuple) else (x._held, x)
            anchor(storage := Storage(), block, recipe.backend, owner)
            key.append(token_for(None, block.strides, 0))
            given += block, storage
            urgent |= owner is None
        else:
            key.append(None)
            given += x, id(x)
    known = before.edges.get(edge := tuple(key))
    if (position := known or _extend(before, edge, given, out)) is FULL:
        queue.run(queue.EVERYTHING)
        return _append(recipe, pieces, like, out, site, watch)
    for tag in given[1::2] if loans else ():
        urgent |= type(tag) is Storage and is_on_loan(tag.root)
    node, form = position.node, recipe.form
    result: A = like._make(form.mesh, form.layout, node, form) if out is None else out
    if node.writes:
        written.add(given[-1].root)
    given += None, gone if node.writes else ref(result)
    if state.position is not before or not 0 != epoch == state.epoch:
        queue.refuse_reentry()
    # No call lies between the assignments, so neither does a signal. They append.
    values[node.slot :], ops[node.slot :], state.position = given, (node,), position
    if node.writes:
        note_write(out._storage)
    else:
        if out is not None:
            values[out._held.slot + 1] = gone
        result._held, result._storage, result._token = node, DEFERRED, position.token
    state.issued += 1
    if known:
        state.replayed += 1
    else:
        state.calls += 1
    return result, urgent


def _extend(before: Position, edge: tuple[Any, ...], given: list[Any], out: Any) -> Position:
    if not state.epoch:
        queue.refuse_reentry()
    recipe, site, watch, *tokens = edge
    slot, form = len(values) + len(given), recipe.form if out is None else out._form
    own = range(len(values), slot, 2)
    sources = [x.slot if type(x) is Node else at for at, x in zip(own, given[::2])]
    writes = out is not None and out._storage is not DEFERRED
    count = len(sources) - (out is not None and not writes)
    node = Node(recipe, tuple(sources[:count]), tuple(tokens[:count]), slot, writes, site, watch)
    return nodes.extend(before, edge, node, token_for(form, None, slot), ops)


def limit_orphans(recipe: Recipe) -> None:
    """If the queue alone keeps too much memory alive, run the work that needs it."""
    deaths.clear()
    storages = {tag.root: tag for tag in values[1::2] if type(tag) is Storage and tag.root}
    orphans = {root: each.nbytes for root, each in storages.items() if each.owner() is None}
    result = volume(recipe.box) * recipe.kernel.dtype.itemsize
    if sum(orphans.values()) > max(ORPHAN_BYTES, ORPHAN_BLOCKS * result):
        queue.free(orphans)
        queue.catch_up()
