"""Elementwise operations as values, and the memory that they read and write."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from distarray.backends.host import Backend, Block
from distarray.backends.programs import Kernel
from distarray.graph.sites import Site
from distarray.layout.boxes import Box, Shape, intersect, within
from distarray.layout.grid import PLAN_CACHE_SIZE


def _gone() -> None:
    """Stands for a dead weak reference."""


class Region:
    """A block that fills, or broadcasts to, a box of an operation's index space."""

    __slots__ = ("array", "block", "box", "key", "root")
    array: Callable[[], Any]
    """A weak reference to the array that would keep the block alive if the queue did not."""
    root: int
    """Identifies the allocation, which all views of it have in common."""
    key: Any
    """Equal only for regions that are the same elements at the same indices."""

    def __init__(self, box: Box, block: Block, backend: Backend, array: Any = _gone) -> None:
        self.box, self.array = box, array
        self.place(block, backend)

    def place(self, block: Block, backend: Backend) -> None:
        """Make `block` the region's memory."""
        self.block, self.root = block, id(backend.root(block))
        self.key = backend.address(block), block.strides, block.shape, block.dtype, self.box

    def at(self, cell: Box) -> Block:
        """The part of the block in `cell`."""
        return (
            self.block if cell == self.box else self.block[_cut(cell, self.box, self.block.shape)]
        )


@lru_cache(PLAN_CACHE_SIZE)
def _cut(cell: Box, box: Box, shape: Shape) -> tuple[Any, ...]:
    own = within(cell, box)[len(box) - len(shape) : -1]
    return (*[slice(None) if n == 1 else part for n, part in zip(shape, own)], ...)


class Patchwork(tuple[Region, ...]):
    """An operand in pieces: what this rank had of it, then the strips of its halo."""

    @cached_property
    def boxes(self) -> tuple[Box, ...]:
        """The box of each piece."""
        return tuple([piece.box for piece in self])

    def piece(self, cell: Box) -> Region:
        """The piece in which `cell` lies."""
        return self[_piece_number(cell, self.boxes)]


@lru_cache(PLAN_CACHE_SIZE)
def _piece_number(cell: Box, boxes: tuple[Box, ...]) -> int:
    return next((k for k, box in enumerate(boxes) if intersect(box, cell) is not None), -1)


class Op(Region):
    """A kernel over a box. Its `block` is None until it is stored, and then it is just a region.

    Its inputs are regions, other operations, patchworks or scalars. One with a `target` writes
    there, and nothing reads it. Any other is stored only if that turns out to be needed.
    """

    __slots__ = (
        *("backend", "cost", "dtype", "inputs", "kernel", "order", "regions", "runs", "site"),
        *("expires", "position", "reader", "target", "until", "watched"),
    )
    position: int
    site: Site
    watched: frozenset[str] | None
    """The floating-point errors to warn of; None leaves that to NumPy."""
    expires: float
    until: float
    reader: float
    """These three are the scheduler's."""

    def __init__(
        self,
        kernel: Kernel,
        inputs: list[Any],
        box: Box,
        order: tuple[int, ...],
        backend: Backend,
        target: Region | None = None,
    ) -> None:
        self.kernel, self.inputs, self.dtype, self.target = kernel, inputs, kernel.dtype, target
        self.box, self.order, self.backend = box, order, backend
        self.block, self.array, self.watched = None, _gone, None
        self.runs = self.position = 0
        self.regions: list[Any] = []
        """The regions and operations among the inputs, those of patchworks included."""
        self.cost = kernel.cost
        """What computing it anew would take, in passes over memory."""
        for x in inputs:
            if type(x) is Patchwork:
                self.regions += x
                x = x[0]
            elif isinstance(x, Region):
                self.regions.append(x)
            else:
                continue
            self.cost += (
                x.cost if type(x) is Op and x.block is None else x.block.shape == _shape(x.box)
            )

    def forget_array(self) -> None:
        """Note that the array which stood for this operation has moved on to another."""
        self.array = _gone

    def warn(self, words: str) -> None:
        """Warn of a floating-point error, once, if that was asked for."""
        if self.watched and words in self.watched:
            self.watched -= {words}
            self.site.warn(f"{words} encountered in {self.kernel.name}")


@lru_cache(PLAN_CACHE_SIZE)
def _shape(box: Box) -> Shape:
    return tuple([stop - start for start, stop in box])


def chain_of(roots: list[Op], known: Any = ()) -> list[Op]:
    """`roots`, and all the unstored operations that they need but those `known`."""
    found = list(roots)
    seen = set(found)
    for op in found:
        for x in op.regions:
            if x.block is None and x not in seen and x not in known:
                seen.add(x)
                found.append(x)
    return found
