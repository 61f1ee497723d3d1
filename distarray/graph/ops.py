"""The waiting nodes as a graph on which the scheduler can reason, with the memory that they use."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

from distarray.backends.host import Backend, Block
from distarray.graph.nodes import Node
from distarray.layout.boxes import Box, Shape, extents, intersect, within
from distarray.layout.caches import cached

Cut = tuple[int, Any]
"""A slot, and the index of a part of its block; None for all of it."""


def origin_of(block: Block, box: Box) -> tuple[int, Any]:
    """How many bytes `block` lies past the place of index 0, and what else fixes its elements."""
    if block.shape != _shape(box):  # It is broadcast.
        return 0, (block.strides, block.dtype, block.shape, box)
    shift = sum([first * step for (first, _), step in zip(box, block.strides)])
    return shift, (block.strides, block.dtype)


class Region:
    """A block that fills, or broadcasts to, a box of an operation's index space.

    One that is made without its `block` has memory of its own, which nothing else can reach.
    """

    __slots__ = ("block", "box", "key", "origin", "root", "shape", "slot", "stored")
    root: int
    """Identifies the allocation, which all views of it have in common."""
    key: Any
    """Equal only for regions that are the same elements at the same indices."""
    origin: Any
    """Equal for regions that have the same elements wherever their boxes meet."""

    def __init__(self, slot: int, box: Box, block: Block = None, backend: Any = None) -> None:
        self.slot, self.box, self.block, self.stored = slot, box, block, True
        if block is None:
            self.shape = _shape(box)
            self.detach()
            return
        self.shape, self.root = block.shape, id(backend.root(block))
        address, (shift, kind) = backend.address(block), origin_of(block, box)
        self.origin, self.key = (address - shift, kind), (address, kind, box)

    def detach(self) -> None:
        """Note that the slot is to get memory of its own."""
        self.root, self.key = ~self.slot, (self.slot,)
        self.origin = self.key

    def at(self, cell: Box) -> Cut:
        """The part of the block in `cell`."""
        return self.slot, None if cell == self.box else _cut(cell, self.box, self.shape)


class Number:
    """An operand that is no array."""

    __slots__ = ("key", "slot")

    def __init__(self, slot: int, value: Any) -> None:
        self.slot, self.key = slot, id(value)

    def at(self, cell: Box) -> Cut:
        """It is the same in every cell."""
        return self.slot, None


@cached
def _cut(cell: Box, box: Box, shape: Shape) -> tuple[Any, ...]:
    own = within(cell, box)[len(box) - len(shape) : -1]
    return (*[slice(None) if n == 1 else part for n, part in zip(shape, own)], ...)


_shape = cached(extents)


class Patchwork(tuple[Region, ...]):
    """An operand in pieces: what this rank had of it, then the strips of its halo."""

    @cached_property
    def boxes(self) -> tuple[Box, ...]:
        """The box of each piece."""
        return tuple([piece.box for piece in self])

    def piece(self, cell: Box) -> Region:
        """The piece in which `cell` lies."""
        return self[_piece_number(cell, self.boxes)]


@cached
def _piece_number(cell: Box, boxes: tuple[Box, ...]) -> int:
    return next((k for k, box in enumerate(boxes) if intersect(box, cell) is not None), -1)


class Op(Region):
    """A node with its inputs. Once it is `stored`, it is just a region.

    Its inputs are regions, other operations, patchworks or numbers. One with a `target` writes
    there, and nothing reads it. Any other is stored only if that turns out to be needed.
    """

    __slots__ = (
        *("alive", "backend", "computed", "cost", "inputs", "kernel", "node", "order", "regions"),
        *("expires", "position", "reader", "target", "until"),
    )
    alive: bool
    """Whether the program still has the array that it stands for."""
    expires: float
    until: float
    reader: float
    """These three are the scheduler's."""

    def __init__(self, node: Node, inputs: list[Any], target: Region | None, position: int) -> None:
        recipe = node.recipe
        super().__init__(node.slot, recipe.box)
        self.node, self.inputs, self.target, self.position = node, inputs, target, position
        self.kernel, self.order, self.backend = recipe.kernel, recipe.order, recipe.backend
        self.stored, self.alive, self.computed = False, False, node.computed
        self.regions: list[Any] = []
        """The regions and operations among the inputs, those of patchworks included."""
        self.cost = self.kernel.cost
        """What computing it anew would take, in passes over memory."""
        for x in inputs:
            if type(x) is Patchwork:
                self.regions += x
                x = x[0]
            elif type(x) is Number:
                continue
            else:
                self.regions.append(x)
            self.cost += x.cost if type(x) is Op else x.shape == _shape(x.box)


def graph_of(nodes: Sequence[Node], values: Sequence[Any], alive: Collection[int] = ()) -> list[Op]:
    """An operation for each of the waiting `nodes`, whose operands are among `values`."""
    ops: dict[int, Op] = {}
    regions: dict[tuple[int, Box], Region] = {}

    def piece(slot: int, box: Box | None, backend: Backend) -> Any:
        if box is None:
            return Number(slot, values[slot])
        found = ops.get(slot) or regions.get((slot, box))
        return found or regions.setdefault((slot, box), Region(slot, box, values[slot], backend))

    for position, node in enumerate(nodes, 1):
        recipe, slots, inputs = node.recipe, iter(node.sources), []
        for boxes in recipe.operands:
            pieces = [piece(next(slots), box, recipe.backend) for box in boxes]
            inputs.append(pieces[0] if len(pieces) == 1 else Patchwork(pieces))
        target = piece(next(slots), recipe.box, recipe.backend) if node.writes else None
        op = ops[node.slot] = Op(node, inputs, target, position)
        op.alive = node.slot in alive
    return list(ops.values())


def chain_of(roots: list[Op], known: Any = ()) -> list[Op]:
    """`roots`, and all the unstored operations that they need but those `known`."""
    found = list(roots)
    seen = set(found)
    for op in found:
        for x in op.regions:
            if not x.stored and x not in seen and x not in known:
                seen.add(x)
                found.append(x)
    return found
