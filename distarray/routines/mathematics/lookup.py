"""Look values up in a sorted table: digitize and interp.

A short table is copied to every rank. A long sharded one stays where it is, and is searched there.
"""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, proxy
from distarray.arrays.registry import routine
from distarray.layout.grid import SMALL_BLOCK
from distarray.primitives.movement.redistribution import replicated
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.routines.mathematics.elementwise import pointwise


def _is_at_hand(table: DistArray) -> bool:
    return table._layout.replicated or table.size <= SMALL_BLOCK


@routine(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values, edges = arrays(x, bins)
    if _is_at_hand(edges):
        table, xp = replicated(edges)._block, values._mesh._backend.xp
        return scalar_if_0d(pointwise(lambda block: xp.digitize(block, table, right), values))
    np.digitize(proxy(values, small=True), proxy(edges, small=True))
    side: Any = "left" if right else "right"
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
        return scalar_if_0d(
            pointwise(lambda b: library.interp(b, *table, left, right, period), points)
        )
    trials = [proxy(each, small=True) for each in (points, knots, heights)]
    dtype = np.interp(trials[0], trials[1], trials[2], left, right, period).dtype
    if knots.shape != heights.shape:
        raise ValueError("fp and xp are not of the same length.")
    points, knots, heights = points.astype(float), knots.astype(float), heights.astype(dtype)
    if period is None:
        return _interpolate(points, knots, heights, left, right)
    period = abs(period)
    order = np.argsort(knots % period)
    knots, heights = (knots % period)[order], heights[order]
    around = np.concatenate([knots[-1:] - period, knots, knots[:1] + period])
    return _interpolate(
        points % period, around, np.concatenate([heights[-1:], heights, heights[:1]])
    )


def _interpolate(points: Any, knots: Any, heights: Any, left: Any = None, right: Any = None) -> Any:
    xp = points._mesh._backend.xp
    left = heights[0].item() if left is None else left
    right = heights[-1].item() if right is None else right

    def line(x: Any, x0: Any, x1: Any, f0: Any, f1: Any) -> Any:
        with np.errstate(all="ignore"):
            slope = (f1 - f0) / (x1 - x0)
            value = slope * (x - x0) + f0
            # Next to an infinite height, only one of the two ends gives a number.
            value = xp.where(xp.isnan(value), slope * (x - x1) + f1, value)
        value = xp.where((x == x0) | ((f0 == f1) & ~xp.isnan(x)), f0, value)
        return xp.where(x < x0, left, xp.where(x > x1, right, xp.where(x == x1, f1, value)))

    above = np.clip(np.searchsorted(knots, points, "right"), 1, len(knots) - 1)
    ends = knots[above - 1], knots[above], heights[above - 1], heights[above]
    return scalar_if_0d(pointwise(line, points, *ends))
