"""Run a user's function on each block, with or without a halo."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.checking import numbered
from distarray.arrays.local_blocks import as_shape, shared_dtype
from distarray.arrays.operands import as_array, mesh_of, operand, store
from distarray.arrays.tracing import traceable
from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.errors import LayoutError
from distarray.graph.loans import adopt, lend
from distarray.graph.sharded import assemble, is_writeable
from distarray.graph.storage import release
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Box, Shape, extents, slices, volume
from distarray.layout.grid import GridLayout, unsplit
from distarray.layout.plans.views import rescaled_layout
from distarray.primitives.mapping.elementwise import lined_up
from distarray.primitives.movement.halos import EXTENSIONS, Border, with_halo
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.supervision.solo import alone


@numbered
@traceable
def map_blocks(
    func: Callable[..., Any],
    *arrays: Any,
    dtype: Any = None,
    shape: Any = None,
    with_slices: bool = False,
    **kwargs: Any,
) -> DistArray:
    """The array whose blocks are ``func(*blocks, **kwargs)``. Collective.

    The arrays are lined up and broadcast as for a ufunc, so nothing moves if they share a layout.
    The result shares no memory with them.

    Parameters
    ----------
    func : callable
        It is not called on empty blocks. Inside it, creation and random functions give plain
        arrays, and sharded arrays are refused.
    *arrays : DistArray or array_like
        The operands.
    dtype : dtype, optional
        The result's. Without it, `func` must return the same dtype for every block, and if a rank
        has only empty blocks, the dtype is broadcast.
    shape : tuple of int, optional
        The result's, if not the operands'. It may change, add or drop axes that are not sharded,
        counted from the left.
    with_slices : bool
        Whether `func` also gets ``slices=``, the index of the block in the whole array.
    **kwargs
        Passed on to `func`.

    Examples
    --------
    >>> x = da.array([[3, 1], [0, 2]], placements=[da.Shard(0)])
    >>> da.map_blocks(np.sort, x, axis=1).tolist()
    [[1, 3], [0, 2]]
    """
    mesh = mesh_of(*arrays)
    operands = [operand(x, mesh) for x in arrays]
    if not any(isinstance(x, DistArray) for x in operands):
        raise TypeError("map_blocks needs at least one DistArray")
    layout, rows = lined_up(operands)
    for k, x in enumerate(operands):
        if isinstance(x, DistArray):
            release(x)
            rows = [(*row[:k], lend(row[k], x), *row[k + 1 :]) for row in rows]
    result = layout if shape is None else _resized(layout, as_shape(shape))
    blocks = []
    for box, row in zip(layout.boxes(mesh._rank), rows):
        if volume(box):
            with _on_block("map_blocks", mesh, box):
                made = func(*row, **kwargs, **({"slices": slices(box)} if with_slices else {}))
                blocks.append(_owned(made, row, mesh))
    fallback = next(x.dtype for x in operands if isinstance(x, DistArray))
    return _collect(blocks, mesh, result, dtype, fallback)


def _on_block(caller: str, mesh: DeviceMesh, box: Box) -> AbstractContextManager[None]:
    return alone(
        caller, mesh._backend.xp, tuple([start for start, _ in box]), mesh._transport.entropy
    )


def _owned(made: Any, arguments: Sequence[Any], mesh: DeviceMesh) -> Block:
    """`made` as a block that may be written to without touching `arguments`.

    Whether an argument is a view of its operand depends on the layout, and on the rank.
    """
    backend = mesh._backend
    block = backend.adopt(made)
    sources = [x for x in arguments if isinstance(x, backend.xp.ndarray)]
    borrowed = backend.any_overlap(sources, [block]) or not is_writeable(block)
    return backend.copy(block) if borrowed else block


def _resized(layout: Layout, shape: Shape) -> Layout:
    boxes = [box for own in held_boxes(layout) for box in own]
    for axis, n in enumerate(layout.shape):
        cut = any(box[axis] != (0, n) for box in boxes)
        if cut and shape[axis : axis + 1] != (n,):
            raise LayoutError(
                f"shape {shape} changes axis {axis} of {layout.shape}, which is sharded"
            )
    if isinstance(layout, GridLayout):
        kept = [s if n == m else unsplit(m) for s, n, m in zip(layout.splits, layout.shape, shape)]
        return layout.replace(shape=shape, splits=[*kept, *map(unsplit, shape[len(kept) :])])
    if len(shape) != len(layout.shape):
        raise LayoutError("boxes that form no grid cannot gain or lose axes; redistribute first")
    return rescaled_layout(layout, shape)


def _collect(
    made: list[Any], mesh: DeviceMesh, layout: Layout, dtype: Any, fallback: DType
) -> DistArray:
    blocks = [mesh._backend.adopt(block) for block in made]
    boxes = [box for box in layout.boxes(mesh._rank) if volume(box)]
    for block, box in zip(blocks, boxes):
        if block.shape != extents(box):
            raise LayoutError(
                f"the function returned shape {block.shape} for a block that has shape "
                f"{extents(box)} in a result of shape {layout.shape}"
            )
    if dtype is None:
        dtype = shared_dtype(blocks, mesh, layout) if layout.size else fallback
    dtype = np.dtype(dtype)
    mesh._backend.check_dtype(dtype)
    blocks = [adopt(b.astype(dtype, copy=False), mesh._backend) for b in blocks[: len(boxes)]]
    return assemble(DistArray, mesh, layout, blocks, dtype)


@numbered
@traceable
def map_overlap(
    func: Callable[..., Any],
    *arrays: Any,
    depth: Any,
    boundary: Any,
    out: Any = None,
    dtype: Any = None,
    **kwargs: Any,
) -> Any:
    """As `map_blocks` on arrays of one shape, but each block comes with a halo. Collective.

    Only halos move, once the arrays share a layout. Give `depth` and `boundary` for all axes, as a
    sequence with one for each, or as a dict by axis.

    Parameters
    ----------
    func : callable
        It returns the shape that it got, and the halo is then cut off, or the shape of the block
        alone.
    *arrays : DistArray
        The operands.
    depth : int or (int, int)
        The halo's width, or its widths before and after. It may exceed a block's.
    boundary : str or number
        What lies beyond the array, in ``np.pad``'s words: "constant" (zero), a number, "edge",
        "reflect", "symmetric" or "wrap".
    out : DistArray, optional
        Where the result is written.
    dtype : dtype, optional
        The result's.
    **kwargs
        Passed on to `func`.

    Examples
    --------
    >>> da.map_overlap(lambda u: u[2:] - u[:-2], da.arange(6), depth=1, boundary="edge").tolist()
    [1, 2, 2, 2, 2, 1]
    """
    mesh = mesh_of(*arrays, out)
    operands = [as_array(x, mesh) for x in arrays]
    if len({x.shape for x in operands}) != 1:
        raise ValueError(
            f"map_overlap needs arrays of one shape, not {[x.shape for x in operands]}"
        )
    lead = next((k for k, x in enumerate(operands) if not x._layout.replicated), 0)
    operands[lead] = gridded(operands[lead])
    layout = operands[lead]._layout
    depths, boundaries = (
        _by_axis(depth, len(layout.shape), 0),
        _by_axis(boundary, len(layout.shape), 0),
    )
    borders = list(map(_border, depths, boundaries))
    for x, border in product(operands, borders):
        if not isinstance(border.boundary, str):
            # Only ranks at the array's ends would find out that the value does not fit.
            np.empty(1, x.dtype)[:] = border.boundary
    padded = [with_halo(arranged(x, layout), borders) for x in operands]
    made = []
    if padded[0] is not None:
        with _on_block("map_overlap", mesh, layout.boxes(mesh._rank)[0]):
            result = mesh._backend.adopt(func(*padded, **kwargs))
        made.append(_trimmed(result, padded[0], borders))
    dtype = out.dtype if dtype is None and out is not None else dtype
    return store(out, _collect(made, mesh, layout, dtype, operands[0].dtype))


def _by_axis(setting: Any, ndim: int, default: Any) -> list[Any]:
    if isinstance(setting, Mapping):
        given = {normalize_axis_index(axis, ndim): value for axis, value in setting.items()}
        return [given.get(axis, default) for axis in range(ndim)]
    if not isinstance(setting, (list, tuple)):
        return [setting] * ndim
    if len(setting) != ndim:
        raise ValueError(f"map_overlap: {setting} needs one entry for each of {ndim} axes")
    return list(setting)


def _border(depth: Any, boundary: Any) -> Border:
    before, after = map(operator.index, depth if np.iterable(depth) else (depth, depth))
    if min(before, after) < 0:
        raise ValueError(f"map_overlap: depth {depth} is negative")
    if boundary is None or (isinstance(boundary, str) and boundary not in EXTENSIONS):
        if boundary != "constant":
            known = ["constant", *EXTENSIONS]
            raise ValueError(f"map_overlap: boundary {boundary!r} is no number, nor in {known}")
        boundary = 0
    return Border(before, after, boundary)


def _trimmed(result: Block, padded: Block, borders: list[Border]) -> Block:
    if np.shape(result) != padded.shape:
        return result
    return result[tuple([slice(b.before, n - b.after) for b, n in zip(borders, padded.shape)])]
