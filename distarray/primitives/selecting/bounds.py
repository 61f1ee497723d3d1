"""Check arrays of integers against their bounds, with the same outcome on every rank."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext

import numpy as np

from distarray.backends.host import Block
from distarray.comm.agreement import together
from distarray.graph.sharded import A, Sharded, blocks_of, map_local
from distarray.primitives.movement.redistribution import reduced


def check_extremes(arrays: Sequence[Sharded], check: Callable[[int, int], object]) -> None:
    """Call ``check(k, value)`` on the greatest value of each block of array k, and the least.

    The least may be left out unless it is negative. What `check` raises on any rank is raised on
    all. That takes one small all-reduce, unless all the arrays are replicated.
    """
    alike = all([x._layout.replicated for x in arrays])
    with nullcontext() if alike else together(arrays[0]._mesh._transport):
        for k, x in enumerate(arrays):
            for block in blocks_of(x):
                if not block.size:
                    continue
                # Read as unsigned, negative numbers are the greatest, so one pass mostly does.
                if block.dtype == np.int64 and (top := int(block.view(np.uint64).max())) < 1 << 63:
                    check(k, top)
                else:
                    check(k, int(block.max()))
                    check(k, int(block.min()))


def as_intp(x: A) -> A:
    """The values of `x` as ``intp``, not partial. Only read them."""
    return map_local(reduced(x), lambda block: block.astype(np.intp, copy=False))


def resolved(indices: Sequence[A], axes: Sequence[int], lengths: Sequence[int]) -> list[A]:
    """`indices` into `axes` of these `lengths`, counted from the start; or `IndexError`."""
    indices, negative = list(map(as_intp, indices)), set()

    def check(k: int, index: int) -> None:
        if not -lengths[k] <= index < lengths[k]:
            raise IndexError(
                f"index {index} is out of bounds for axis {axes[k]} with size {lengths[k]}"
            )
        if index < 0:
            negative.add(k)

    def from_start(index: A, length: int) -> A:
        def kernel(block: Block) -> Block:
            return index._mesh._backend.xp.where(block < 0, block + length, block)

        return map_local(index, kernel)

    check_extremes(indices, check)
    return [from_start(x, lengths[k]) if k in negative else x for k, x in enumerate(indices)]
