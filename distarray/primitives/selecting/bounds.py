"""Check arrays of integers against their bounds, with the same outcome on every rank."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np

from distarray.backends.host import Block
from distarray.backends.programs import cast_to
from distarray.comm.agreement import together
from distarray.graph.sharded import A, Sharded, all_replicated, blocks_of, map_local
from distarray.primitives.binding import bind
from distarray.primitives.movement.redistribution import reduced

_INDEX = np.dtype(np.intp)


def checking(arrays: Sequence[Sharded]) -> AbstractContextManager[None]:
    """Raise on all ranks what any finds in `arrays`: a small all-reduce, unless all have them."""
    return nullcontext() if all_replicated(arrays) else together(arrays[0]._mesh._transport)


def greatest(indices: Block) -> int:
    """The greatest of `indices`, read as unsigned so that one pass finds negatives too."""
    return int(indices.view(f"u{indices.itemsize}").max())


def check_extremes(arrays: Sequence[Sharded], check: Callable[[int, int], object]) -> None:
    """Call ``check(k, value)`` on the greatest value of each block of array k, and the least.

    The least may be left out unless it is negative. What `check` raises on any rank is raised on
    all.
    """
    with checking(arrays):
        for k, x in enumerate(arrays):
            for block in blocks_of(x):
                if not block.size:
                    continue
                if block.dtype == np.int64 and (top := greatest(block)) < 1 << 63:
                    check(k, top)
                else:
                    check(k, int(block.max()))
                    check(k, int(block.min()))


def as_intp(x: A) -> A:
    """The values of `x` as ``intp``, not partial. Only read them."""
    if (x := reduced(x)).dtype == _INDEX:
        return x
    result = bind(cast_to(_INDEX), (x,), x)
    return map_local(x, cast_to(_INDEX)) if result is None else result


def check_index(index: int, axis: int, length: int) -> None:
    """Raise NumPy's `IndexError` if `index` is not one of an `axis` of `length`."""
    if not -length <= index < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")


def from_start(indices: Block, length: int) -> Block:
    """A copy of `indices` in which the negative ones count from the start too."""
    result = indices >> 8 * indices.itemsize - 1  # All bits are set where an index is negative.
    result &= length
    result += indices
    return result


def resolved(indices: Sequence[A], axes: Sequence[int], lengths: Sequence[int]) -> list[A]:
    """`indices` into `axes` of these `lengths`, counted from the start; or `IndexError`."""
    indices, negative = list(map(as_intp, indices)), set[int]()

    def check(k: int, index: int) -> None:
        check_index(index, axes[k], lengths[k])
        if index < 0:
            negative.add(k)

    check_extremes(indices, check)
    for k in negative:
        indices[k] = map_local(indices[k], partial(from_start, length=lengths[k]))
    return list(indices)
