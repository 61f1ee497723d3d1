"""Look values up in a sorted table: digitize and interp.

A short table is copied to every rank. A long sharded one stays where it is, and is searched there.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, proxy
from distarray.arrays.registry import routine
from distarray.backends import searching
from distarray.backends.host import Block
from distarray.layout.grid import SMALL_BLOCK
from distarray.primitives.movement.redistribution import replicated
from distarray.primitives.ordering.lines import cuts_of, even_line, items
from distarray.primitives.ordering.searching import look_up
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.mathematics.elementwise import pointwise
from distarray.routines.memory_order import c_ordered


def _is_at_hand(table: DistArray) -> bool:
    return table._layout.replicated or table.size <= SMALL_BLOCK


def _looked_up(kernel: Callable[[Block], Block], x: DistArray, table: DistArray) -> Any:
    """`kernel` on blocks. Each call may go through all of the `table`, so a long one gets few."""
    if table.size <= SMALL_BLOCK // 8:
        kernel = partial(searching.search, kernel, length=table.size)
    return scalar_if_0d(c_ordered(pointwise(kernel, x)))


@routine(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values, edges = arrays(x, bins)
    np.digitize(proxy(values, small=True), proxy(edges, small=True))
    side: Any = "left" if right else "right"
    if _is_at_hand(edges):
        edges, xp = replicated(edges), values._mesh._backend.xp
        if (edges[:-1] <= edges[1:]).all():
            return np.searchsorted(edges, values, side)
        return _looked_up(lambda block: xp.digitize(block, edges._block, right), values, edges)
    if not (edges[1:] < edges[:-1]).any():
        return np.searchsorted(edges, values, side)
    if (edges[1:] > edges[:-1]).any():
        raise ValueError("bins must be monotonically increasing or decreasing")
    return len(edges) - np.searchsorted(edges[::-1], values, side)


@routine(np.interp)
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    points, knots, heights = arrays(x, xp, fp)
    left, right, period = (
        v.item() if isinstance(v, DistArray) else v for v in (left, right, period)
    )
    library = points._mesh._backend.xp
    if _is_at_hand(knots) and _is_at_hand(heights):
        table = replicated(knots)._block, replicated(heights)._block
        return _looked_up(lambda b: library.interp(b, *table, left, right, period), points, knots)
    trials = [proxy(each, small=True) for each in (points, knots, heights)]
    dtype = np.interp(trials[0], trials[1], trials[2], left, right, period).dtype
    if knots.shape != heights.shape:
        raise ValueError("fp and xp are not of the same length.")
    knots, heights = knots.astype(float, copy=False), heights.astype(dtype, copy=False)
    if period is not None:
        period, left, right = abs(period), None, None
        knots, heights = _around(knots % period, heights, period)
        points = points.astype(float, copy=False) % period
    return scalar_if_0d(_interpolate(points, even_line(knots), even_line(heights), left, right))


def _around(knots: Any, heights: Any, period: Any) -> tuple[Any, Any]:
    """One period of the table in order, and a point of each of its neighbours."""
    order = np.argsort(knots)
    knots = knots[order]
    heights = heights[order]
    del order
    knots = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
    knots = even_line(knots)
    heights = np.concatenate([heights[-1:], heights, heights[:1]])
    return knots, even_line(heights)


def _interpolate(
    points: DistArray, knots: DistArray, heights: DistArray, left: Any, right: Any
) -> DistArray:
    """Each point is answered by the rank that holds the knot before it."""
    backend, cuts = knots._mesh._backend, cuts_of(knots)
    xp, stop = backend.xp, cuts[knots._mesh._rank][1]
    edges = np.minimum([stop for _, stop in cuts], len(knots) - 1)
    # From this rank's last knot to the next rank's first.
    own = knots._block, heights._block
    gap = [
        xp.concatenate([block[-1:], backend.adopt(items(x, edges)[knots._mesh._rank, None])])
        for x, block in zip((knots, heights), own)
    ]
    own = xp.ascontiguousarray(own[0]), xp.ascontiguousarray(own[1])
    first = cuts[knots._mesh._rank][0] == 0

    def answer(block: Block, values: Block, _: int) -> Block:
        if not len(block):
            return xp.zeros(len(values), heights.dtype)
        result = xp.interp(values, *own, left if first else 0, right)
        if len(block) == 1 < len(knots):
            result[values != values] = np.nan  # With one knot, NumPy gives its height for a NaN.
        if stop < len(knots):
            beyond = values > block[-1]
            result[beyond] = xp.interp(values[beyond], *gap)
            result[values >= gap[0][1]] = 0  # If all ranks are asked, their answers are summed.
        return result

    return look_up(knots, points, answer, "right", heights.dtype)
