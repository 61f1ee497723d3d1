"""Find the shape and dtypes of an elementwise call's results, and the layout that moves least."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from distarray.backends.host import Backend, DType
from distarray.graph.sharded import Sharded, grid_of
from distarray.layout.box_layout import BoxLayout, Layout
from distarray.layout.boxes import Shape, broadcast_shapes
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout, replicated_layout
from distarray.layout.lattice import Lattice
from distarray.layout.plans.alignment import broadcast_labels, plan_alignment
from distarray.layout.strides import Strides, compact, result_strides
from distarray.primitives.movement.redistribution import gridded, reduced

_ARRAYS = (Sharded, np.ndarray)


def is_array(x: Any) -> bool:
    """Whether an operand has axes to line up. Any other reaches the kernel as it is."""
    return isinstance(x, _ARRAYS)


def result_shape(operands: Sequence[Any], outs: Sequence[Sharded]) -> Shape:
    """The shape that the operands broadcast to, or NumPy's error."""
    shapes = [x.shape for x in (*operands, *outs) if isinstance(x, _ARRAYS)]
    shape = shapes[0] if len(set(shapes)) == 1 else _broadcast(*shapes)
    for out in outs:
        if out.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {out.shape} doesn't match the "
                f"broadcast shape {shape}"
            )
    return shape


@cached
def _broadcast(*shapes: Shape) -> Shape:
    try:
        return broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def result_dtypes(
    kernel: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any], backend: Backend
) -> list[DType]:
    """Try `kernel` on empty blocks, so that all ranks raise an error of type before any sends."""

    def empty(x: Any) -> Any:
        return backend.xp.empty(0, x.dtype) if is_array(x) else x

    made = kernel(*map(empty, operands), **({"out": tuple(map(empty, outs))} if outs else {}))
    dtypes = [block.dtype for block in (made if isinstance(made, tuple) else (made,))]
    for dtype in dtypes:
        backend.check_dtype(dtype)
    return dtypes


def line_up(
    operands: Sequence[Any], outs: Sequence[Sharded], shape: Shape, like: Sharded
) -> tuple[list[Any], Layout]:
    """The operands, with partial ones reduced, and the layout to compute in."""
    operands = [reduced(x) if isinstance(x, Sharded) and x._layout.partial else x for x in operands]
    if outs:
        return operands, outs[0]._layout.reduced
    spread = [x._layout for x in operands if isinstance(x, Sharded) and not x._layout.replicated]
    if not spread:
        return operands, replicated_layout(like._mesh._shape, shape)
    for layout in spread:
        if layout.shape == shape and (isinstance(layout, BoxLayout) or len(set(spread)) == 1):
            return operands, layout
    if (spectrum := spectrum_among(operands, shape)) is not None:
        return operands, spectrum._layout
    grids: tuple[GridLayout, ...] = ()
    for k, x in enumerate(operands):
        if isinstance(x, Sharded):
            operands[k] = gridded(x)
            grids += (grid_of(operands[k]),)
        elif isinstance(x, np.ndarray):
            # It costs nothing wherever the result lies, but may bring axes of its own.
            grids += (replicated_layout(like._mesh._shape, x.shape),)
    labels = tuple([broadcast_labels(grid.shape, shape) for grid in grids])
    axes = tuple(range(len(shape)))
    alignment, _ = plan_alignment(grids, labels, axes, elementwise=True)
    return operands, alignment.layout(axes, shape)


def spectrum_among(operands: Sequence[Any], shape: Shape) -> Sharded | None:
    """Find an operand that is laid out as an FFT left it. Keeping that makes the inverse cheap."""
    for x in operands:
        if isinstance(x, Sharded) and x.shape == shape and x.dtype.kind == "c" and not x._strides:
            axes, mesh = getattr(x._layout, "sharded_axes", ()), x._mesh
            if axes and 0 not in axes and (shape[0] >= mesh.size or type(mesh._shape) is Lattice):
                return x
    return None


def strides_of_result(operands: Sequence[Any], shape: Shape) -> Strides:
    """The strides that NumPy gives the result."""
    if len(shape) < 2:
        return None
    described = [
        (x.shape, x._strides if isinstance(x, Sharded) else _plain_strides(x))
        for x in operands
        if isinstance(x, _ARRAYS)
    ]
    return result_strides(shape, tuple(described)) if any(map(itemgetter(1), described)) else None


def _plain_strides(x: Any) -> Strides:
    return None if x.flags.c_contiguous else compact(x.shape, [s // x.itemsize for s in x.strides])
