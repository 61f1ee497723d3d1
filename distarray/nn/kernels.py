"""Run a layer's kernel, which is plain NumPy, on plain arrays or on each rank's cells."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays
from distarray.graph.sharded import blocks_of
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.grid import PLAN_CACHE_SIZE, Pending, default_layout
from distarray.layout.plans.cells import Cells, plan_sum
from distarray.layout.plans.views import projected_layout
from distarray.primitives.contracting.cells import add_up, arguments
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import all_reduce, settled
from distarray.primitives.reducing.reduction import finish

common_type = lru_cache(PLAN_CACHE_SIZE, typed=True)(np.result_type)


def float_type(*operands: Any) -> np.dtype[Any]:
    """The floating-point dtype in which `operands` combine."""
    return common_type(*[x.dtype for x in operands], 1.0)


def as_array(value: Any) -> Any:
    """`value` itself if it is an array of any library, else as one of NumPy's."""
    return value if hasattr(value, "__array_function__") else np.asarray(value)


def beside(array: Any, model: Any) -> Any:
    """A plain `array` in the library, and so on the device, of the plain array `model`."""
    return array if type(array) is type(model) else np.asarray(array, like=model)


def on_one_mesh(operands: Sequence[Any]) -> Sequence[DistArray] | None:
    """`operands` as settled arrays of one mesh, or None if all are plain."""
    mesh = getattr(operands[0], "_mesh", None)
    for x in operands:
        if not isinstance(x, DistArray) or x._mesh is not mesh or x._layout.pending:
            spread = any([isinstance(x, DistArray) for x in operands])
            return list(map(settled, arrays(*operands))) if spread else None
    return operands


def run(
    plan: Callable[..., Cells | None],
    kernel: Callable[..., Any],
    operands: Sequence[Any],
    dtype: Any,
) -> Any:
    """The array of which ``kernel(cell, *blocks)`` gives a term for each cell of the plan.

    ``plan(*operands)`` gets them on one mesh. If all are plain, or it returns None, the kernel
    gets the whole operands, and None for a cell.
    """
    ready = on_one_mesh(operands)
    if ready is None:
        model = next((x for x in operands if type(x) is not np.ndarray), operands[0])
        return kernel(None, *[beside(x, model) for x in operands])
    cells = plan(*ready)
    if cells is None:
        return kernel(None, *ready)
    mesh, made = ready[0]._mesh, cells.made
    rows = arguments(cells.space.boxes(mesh._rank), list(map(fetch, ready, cells.wanted)))
    total = plan_sum(cells.space, made, mesh._rank)
    otherwise = default_layout(mesh._shape, made.shape) if total.stacked else made
    result = add_up(ready[0], total, [kernel(*row) for row in rows], dtype, otherwise)
    if total.owed and not result._layout.pending:  # Boxes cannot be `Partial`.
        for block in blocks_of(result):
            all_reduce(result, Pending("sum", total.owed), [block])
    return finish(result) if total.owed else result


@lru_cache(PLAN_CACHE_SIZE)
def _row_cells(axes: tuple[int, ...], layout: Layout, *others: Layout) -> Cells | None:
    if any(
        box[a] != (0, layout.shape[a]) for own in held_boxes(layout) for box in own for a in axes
    ):
        return None
    return Cells(layout, (layout, *[projected_layout(layout, o.shape) for o in others]), layout)


def rowwise(function: Callable[..., Any], axes: tuple[int, ...], *operands: Any) -> Any:
    """``function(*operands)``, which mixes elements along `axes` alone, in floating point.

    The result has the shape of the first operand, to which the others broadcast. It runs on the
    bare blocks unless one of `axes` is sharded.
    """
    dtype = float_type(*operands)

    def kernel(_: Any, x: Any, *others: Any) -> Any:
        return function(x if x.dtype == dtype else x.astype(dtype), *others)

    return run(lambda *xs: _row_cells(axes, *[x._layout for x in xs]), kernel, operands, dtype)
