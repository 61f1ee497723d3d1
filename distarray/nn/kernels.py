"""Run a layer's kernel, which is plain NumPy, on plain arrays or on each rank's cells."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.checking import numbered
from distarray.arrays.construction import to_numpy
from distarray.arrays.operands import arrays
from distarray.backends.host import DType
from distarray.graph.sharded import assemble, blocks_of
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.grid import PLAN_CACHE_SIZE, PartialDims, default_layout
from distarray.layout.plans.cells import Cells, plan_sum
from distarray.layout.plans.views import projected_layout
from distarray.primitives.contracting.cells import add_up, arguments
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import all_reduce, reduced
from distarray.primitives.reducing.reduction import finish, keep_partial

_SINGLE = np.dtype(np.float32)

_unrounded: ContextVar[list[DType] | None] = ContextVar("unrounded", default=None)


@lru_cache(PLAN_CACHE_SIZE)
def wide_type(dtype: DType) -> DType:
    """The dtype that sums of `dtype` are taken in: float32 for float16 and bfloat16."""
    return _SINGLE if dtype.name in ("float16", "bfloat16") else dtype


def widened(x: Any) -> Any:
    """`x` in its `wide_type`."""
    dtype = wide_type(x.dtype)
    return x if dtype is x.dtype else x.astype(dtype, copy=False)


@lru_cache(PLAN_CACHE_SIZE)
def common_type(*dtypes: DType, floating: bool = False) -> DType:
    """The dtype in which `dtypes` combine. Beside another float, bfloat16 counts as float32."""
    floats = {dtype for dtype in dtypes if wide_type(dtype).kind in "fc"}
    if [dtype.name for dtype in floats] == ["bfloat16"]:
        return floats.pop()
    known = [_SINGLE if dtype.name == "bfloat16" else dtype for dtype in dtypes]
    return np.result_type(*known, *[1.0] * floating)


def float_type(*operands: Any) -> DType:
    """The floating-point dtype in which `operands` combine."""
    return common_type(*[x.dtype for x in operands], floating=True)


def round_last(layer: Callable[[], Any], place: Callable[[Any], Any]) -> Any:
    """``place(layer())``, where a narrow layer's terms stay in float32 until `place` adds them."""
    dtypes: list[DType] = []
    token = _unrounded.set(dtypes)
    try:
        with keep_partial():
            output = layer()
    finally:
        _unrounded.reset(token)
    return place(output).astype(dtypes[-1]) if dtypes else place(output)


def as_array(value: Any) -> Any:
    """`value` itself if it is an array of any library, else as one of NumPy's."""
    return value if hasattr(value, "__array_function__") else np.asarray(value)


def beside(array: Any, model: Any) -> Any:
    """A plain `array` in the library, and so on the device, of the plain array `model`."""
    if type(array) is type(model):
        return array
    return to_numpy(array) if isinstance(model, np.ndarray) else np.asarray(array, like=model)


def on_one_mesh(operands: Sequence[Any]) -> Sequence[DistArray] | None:
    """`operands` as non-partial arrays of one mesh, or None if all are plain."""
    mesh = getattr(operands[0], "_mesh", None)
    for x in operands:
        if not isinstance(x, DistArray) or x._mesh is not mesh or x._layout.partial:
            spread = any([isinstance(x, DistArray) for x in operands])
            return list(map(reduced, arrays(*operands))) if spread else None
    return operands


@numbered
def run(
    plan: Callable[..., Cells | None],
    kernel: Callable[..., Any],
    operands: Sequence[Any],
    dtype: Any,
) -> Any:
    """The array of which ``kernel(cell, *blocks)`` gives a term for each cell of the plan.

    ``plan(*operands)`` gets them on one mesh. If all are plain, or it returns None, the kernel
    gets the whole operands, and None for a cell. It computes in the `wide_type` of `dtype`.
    """
    ready = on_one_mesh(operands)
    if ready is None:
        model = next((x for x in operands if type(x) is not np.ndarray), operands[0])
        return kernel(None, *[beside(x, model) for x in operands]).astype(dtype, copy=False)
    cells = plan(*ready)
    if cells is None:
        return kernel(None, *ready).astype(dtype, copy=False)
    mesh, made = ready[0]._mesh, cells.made
    rows = arguments(cells.space.boxes(mesh._rank), list(map(fetch, ready, cells.wanted)))
    total = plan_sum(cells.space, made, mesh._rank)
    otherwise = default_layout(mesh._shape, made.shape) if total.stacked else made
    result = add_up(ready[0], total, [kernel(*row) for row in rows], wide_type(dtype), otherwise)
    if total.owed and not result._layout.partial:  # Boxes cannot be `Partial`.
        for block in blocks_of(result):
            all_reduce(result, PartialDims("sum", total.owed), [block])
    result = finish(result) if total.owed else result
    if result.dtype == dtype:
        return result
    if result._layout.partial and (dtypes := _unrounded.get()) is not None:
        dtypes.append(dtype)
        return result
    return assemble(
        DistArray, mesh, result._layout, [b.astype(dtype) for b in blocks_of(result)], dtype
    )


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
    wide = wide_type(dtype)

    def kernel(_: Any, x: Any, *others: Any) -> Any:
        return function(x.astype(wide, copy=False), *map(widened, others))

    return run(lambda *xs: _row_cells(axes, *[x._layout for x in xs]), kernel, operands, dtype)
