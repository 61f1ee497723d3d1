"""Splines: their coefficients, and their values at points, which go to the rank with their cell."""

from typing import Any

import numpy as np
from scipy import ndimage

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays
from distarray.backends.host import Block
from distarray.graph.sharded import assemble, blocks_of, grid_of
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.movement.windows import ask_holders, window_of
from distarray.scipy.blocks import miniature, with_whole
from distarray.scipy.calls import family, version
from distarray.scipy.ndimage.neighbourhoods import apply_filter, delivered, periodic_axes, stand_for

_FADING = {2: 22, 3: 30, 4: 38, 5: 46}
"""By order: how far away an element's effect on a coefficient has fallen below rounding."""

_SPREADING = "splines of order 2 or more through NaN or infinity, which reach every coefficient"


def _spreads(x: Any, order: int) -> bool:
    return order in _FADING and not np.isfinite(x).all()


@family(ndimage.spline_filter, ndimage.spline_filter1d, gathers=_SPREADING)
def _spline_filter(function: Any, input: Any, output: Any, **options: Any) -> Any:
    if _spreads(input, options["order"]):
        return NotImplemented
    depths = [_FADING.get(options["order"], 0)] * np.ndim(input)
    return apply_filter(function, input, output, options, lambda _: depths)


def _folded(at: Any, n: int, mode: str) -> Any:
    """Coordinates along an axis of length `n`, with those outside brought in if `mode` repeats."""
    if mode == "mirror":
        phase = at % (2 * n - 2)
        inside = np.where((at > 0) & (phase < n), phase, n - 1 - abs(phase - (n - 1)))
    elif mode in ("reflect", "grid-mirror"):
        inside = np.where(at % (2 * n) < n, at % (2 * n), 2 * n - 1 - at % (2 * n))
    elif mode == "wrap":
        inside = np.where(at < 0, n - 1 - -at % (n - 1), at % (n - 1))
    else:
        inside = at % n if mode == "grid-wrap" else at
    return np.where((at < 0) | (at > n - 1), inside, at)


@version(ndimage.map_coordinates, gathers=_SPREADING)
def _map_coordinates(input: Any, coordinates: Any, output: Any, **options: Any) -> Any:
    x, points, _ = arrays(input, coordinates, output if isinstance(output, DistArray) else 0)
    order, mode, shape = options["order"], options["mode"], points.shape[1:]
    small = np.zeros(points.shape[:1] + (1,) * len(shape), points.dtype)
    given = stand_for(output, shape, np.empty(small.shape[1:]))
    blank = ndimage.map_coordinates(miniature(x), small, given, **options).ravel()[:0]
    if not x.size or (options["prefilter"] and not x._layout.replicated and _spreads(x, order)):
        return NotImplemented
    x, points = gridded(x), with_whole(points, [0])
    depth = order // 2 + 2 + (_FADING.get(order, 0) if options["prefilter"] else 0)
    window = window_of(x, [depth] * x.ndim, periodic_axes(mode, x.ndim))

    own = [block.reshape(x.ndim, -1).T for block in blocks_of(points)]
    at = np.array(own[0] if own else np.empty((0, x.ndim)), float, order="C")
    with np.errstate(invalid="ignore"):
        for axis in grid_of(x).sharded_axes:
            if x.shape[axis] > 1:
                at[:, axis] = _folded(at[:, axis], x.shape[axis], mode)
    cells = np.clip(np.nan_to_num(at), 0, np.subtract(x.shape, 1)).astype(np.intp)

    def answer(asked: Block) -> Block:
        assert window is not None
        local = (asked - window.offsets).T
        return ndimage.map_coordinates(window.block, local, blank.dtype, **options)

    grid = grid_of(points)
    values = ask_holders(answer, x, cells, at, blank, grid.largest // x.ndim)
    blocks = [values.reshape(block.shape[1:]) for block in blocks_of(points)]
    layout = grid.replace(shape=shape, splits=grid.splits[1:])
    return delivered(output, assemble(DistArray, x._mesh, layout, blocks, blank.dtype))
