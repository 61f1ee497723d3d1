"""Find which operands of the waiting nodes share memory, which the trie does not record.

A schedule can be reused only if its operands overlap as they did when it was made. `distances`
checks that cheaply, for a loop that takes the same views at every step. `relations` is slower, but
also recognises a loop whose views move past each other, as ``a[k]`` and ``a[:, k]`` do.
"""

from collections.abc import Callable, Sequence
from itertools import chain, count
from operator import invert, itemgetter
from typing import Any, NamedTuple

from distarray.backends.host import Backend
from distarray.graph.nodes import Node
from distarray.graph.ops import origin_of


class Operands(NamedTuple):
    """What the waiting nodes read and write, by slot."""

    blocks: list[tuple[int, Backend]]
    """The slot and backend of each block that something else could write to or read."""
    origins: list[tuple[int, int]]
    """For each, a number for all of `Region.origin` but its address, and the shift of that."""
    targets: list[int]
    """The places in `blocks` of those that are written to."""
    moves: bool
    """Whether the token of any block leaves its offset open."""
    numbers: list[int]
    storages: Callable[[Sequence[Any]], Sequence[Any]]
    identities: Callable[[Sequence[Any]], Sequence[Any]]
    arrays: Callable[[Sequence[Any]], Sequence[Any]]
    """These three pick the tags of blocks, of numbers and of nodes from the queue's values."""


def picker(slots: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """As ``itemgetter``, but it gives a sequence however few the `slots` are."""
    if len(slots) > 1:
        return itemgetter(*slots)
    return itemgetter(slice(slots[0], slots[0] + 1) if slots else slice(0))


def operands_of(nodes: Sequence[Node], values: Sequence[Any]) -> Operands:
    """The blocks and numbers that `nodes` use. Results of other nodes are left out."""
    waiting, kinds = {node.slot for node in nodes}, dict[Any, int]()
    blocks, origins, targets, moves, numbers = [], [], [], False, []
    for node in nodes:
        backend = node.recipe.backend
        for slot, box, token in zip(node.sources, node.boxes, node.tokens):
            if box is None:
                numbers.append(slot)
            elif token is not None and slot not in waiting:
                blocks.append((slot, backend))
                shift, kind = origin_of(values[slot], box)
                origins.append((kinds.setdefault(kind, len(kinds)), shift))
                moves |= token.moves
        if node.writes:
            targets.append(len(blocks) - 1)
    tagged = [slot for slot, _ in blocks], numbers, [node.slot for node in nodes]
    pickers = [picker([slot + 1 for slot in slots]) for slots in tagged]
    return Operands(blocks, origins, targets, moves, numbers, *pickers)


def distances(operands: Operands, values: Sequence[Any]) -> tuple[int, ...]:
    """A key that is equal for operands that overlap in the same way.

    It tells which blocks share a storage, which numbers are the same object, and how far apart the
    storages of one allocation lie. If views move, it tells how far apart their blocks lie.
    """
    firsts: dict[Any, int] = {}
    found = list(map(firsts.setdefault, operands.storages(values), count()))
    origins: dict[int, tuple[int, int]] = {}
    if operands.moves:
        for slot, backend in operands.blocks:
            address = backend.address(values[slot])
            other, origin = origins.setdefault(values[slot + 1].root, (slot, address))
            found += other, address - origin
    else:
        for storage, first in firsts.items():
            other, origin = origins.setdefault(storage.root, (first, storage.address))
            if other != first:
                found += ~first, other, storage.address - origin
    if len(operands.numbers) > 1:
        found += map(firsts.setdefault, operands.identities(values), count())
    return tuple(found)


def relations(operands: Operands, values: Sequence[Any]) -> tuple[Any, ...]:
    """A key that tells the scheduler which regions are the same, and which overlap."""
    roots, origins = [storage.root for storage in operands.storages(values)], []
    for (slot, backend), (kind, shift) in zip(operands.blocks, operands.origins):
        origins.append((kind, backend.address(values[slot]) - shift))
    overlaps = []
    for k in operands.targets:
        target, backend = operands.blocks[k]
        for (slot, _), root in zip(operands.blocks, roots):
            if root == roots[k] and slot != target:
                overlaps.append(backend.overlaps(values[slot], values[target]))
    firsts: dict[Any, int] = {}
    kinds = chain(roots, origins, map(invert, operands.identities(values)))
    return tuple(map(firsts.setdefault, kinds, count())), tuple(overlaps)
