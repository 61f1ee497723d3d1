"""Scans: work along an axis in which each block needs a summary of those that come before it.

The summary, or *carry*, is one slice across the axis. Blocks go by interval order, not by rank, and
empty ones take no part.
"""

from collections.abc import Callable

from distarray.backends.host import Block, DType
from distarray.graph.sharded import A, assemble, grid_of, placed_blocks
from distarray.layout.boxes import volume
from distarray.layout.caches import cached
from distarray.layout.cuts import Cuts
from distarray.layout.grid import GridLayout, Split
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.reducing.reduction import states_layout


class _Chain:
    """The non-empty cuts of one axis, in order, and this rank's place among them."""

    def __init__(self, x: A, axis: int, dtype: DType) -> None:
        self._x, self._axis, self._dtype = x, axis, dtype
        self.layout = states_layout(grid_of(x), (axis,))
        """Where the carries lie: one for each link."""
        self.length = self.layout.shape[axis]
        held = [block for box, block in placed_blocks(x) if volume(box)]
        self.block = held[0] if held else None
        self.place = self.layout.boxes(x._mesh._rank)[0][axis][0] if held else None

    def last(self, block: Block) -> Block:
        """A view of the last slice of `block`."""
        return block[(slice(None),) * self._axis + (slice(-1, None),)]

    def receive(self, carry: Block | None, distance: int, receivers: range) -> Block | None:
        """At each of the places `receivers`, the `carry` from `distance` links before."""
        blocks = [] if carry is None else [carry]
        carries = assemble(type(self._x), self._x._mesh, self.layout, blocks, self._dtype)
        got = fetch(carries, _earlier(self.layout, self._axis, distance, receivers))
        return got[0] if got and got[0].size else None


@cached
def _earlier(layout: GridLayout, axis: int, distance: int, receivers: range) -> GridLayout:
    dims, cuts = layout.splits[axis]
    asks = (cuts.sizes > 0) & (receivers.start <= cuts.starts) & (cuts.starts < receivers.stop)
    wanted = Cuts((cuts.starts - distance) * asks, (cuts.stops - distance) * asks)
    return layout.with_axis(axis, layout.shape[axis], Split(dims, wanted))


def scan(
    x: A, axis: int, kernel: Callable[[Block], Block], combine: Callable[..., Block], dtype: DType
) -> A:
    """Scan all blocks at once by `kernel`, then apply ``combine(carry, block)`` to each.

    `kernel` returns a new block. `combine` is an associative ufunc. The carries take log(ranks)
    rounds, in each of which a rank receives at most one. The result has the grid of `x`.
    """
    x = gridded(x)
    chain = _Chain(x, axis, dtype)
    block = None if chain.block is None else kernel(chain.block)
    if chain.length > 1:
        total = None if block is None else chain.last(block)
        carry, distance = chain.receive(total, 1, range(1, chain.length)), 1
        while distance + 1 < chain.length:
            earlier = chain.receive(carry, distance, range(distance + 1, chain.length))
            carry = carry if earlier is None else combine(earlier, carry)
            distance *= 2
        if carry is not None:
            combine(carry, block, out=block)
    return assemble(type(x), x._mesh, x._layout, [] if block is None else [block], dtype)


def relay(
    x: A,
    axis: int,
    kernel: Callable[[Block | None, Block], Block],
    dtype: DType,
    *,
    reduces: bool = False,
) -> A:
    """Run ``kernel(carry, block)`` on one block after another, for work that cannot be regrouped.

    The carry is the last slice of the result before, and None at first. The kernel returns a new
    block of the same shape or, if it `reduces`, of length 1 along `axis`; then the last is kept.
    """
    x = gridded(x)
    chain = _Chain(x, axis, dtype)
    block = carry = None
    for place in range(chain.length):
        if place:
            carry = chain.receive(
                None if block is None else chain.last(block), 1, range(place, place + 1)
            )
        if place == chain.place:
            block = kernel(carry, chain.block)
    blocks = [] if block is None else [block]
    if not reduces:
        return assemble(type(x), x._mesh, x._layout, blocks, dtype)
    results = assemble(type(x), x._mesh, chain.layout, blocks, dtype)
    final = Split((), ((chain.length - 1, chain.length),))
    blocks = fetch(results, chain.layout.with_axis(axis, chain.length, final))
    return assemble(type(x), x._mesh, chain.layout.with_axis(axis, 1), blocks, dtype)
