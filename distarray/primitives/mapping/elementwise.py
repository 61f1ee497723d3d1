"""Elementwise work: line the operands up, moving as little as possible, and run a kernel."""

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distarray.backends import loops
from distarray.backends.host import Backend, Block, DType
from distarray.graph.aliasing import prepare_write, written
from distarray.graph.pieces import Pieces, cells, part_of, piece_at
from distarray.graph.sharded import A, Sharded, assemble, blocks_of, grid_of
from distarray.graph.shortcut import NUMBERS
from distarray.layout.box_layout import BoxLayout, Layout
from distarray.layout.boxes import Box, Shape, extents, within
from distarray.layout.grid import PLAN_CACHE_SIZE, GridLayout, replicated_layout
from distarray.layout.plans.alignment import broadcast_labels, plan_alignment
from distarray.layout.plans.views import projected_layout
from distarray.layout.strides import Strides, compact, memory_order, result_strides
from distarray.primitives.movement.exchange import fetch, fetch_pieces
from distarray.primitives.movement.redistribution import assign, gridded, redistribute, settled


class Plan(NamedTuple):
    """An elementwise operation, checked: its settled operands, and what its results are like."""

    operands: list[Any]
    layout: Layout
    dtypes: list[DType]
    strides: Strides


def plan_elementwise(
    kernel: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any] = ()
) -> Plan:
    """Raise what NumPy would, then choose the layout. Only pending parts and boxes move."""
    given = [out for out in outs if out is not None]
    key = (kernel, *map(_traits, (*operands, *outs))) if type(kernel) is np.ufunc else (None,)
    if key in _plans:
        return Plan(list(operands), *_plans[key])
    like = next(x for x in (*given, *operands) if isinstance(x, Sharded))
    shape = _result_shape(operands, given)
    dtypes = _try_out(kernel, operands, outs, like._mesh._backend)
    ready, layout = _line_up(operands, given, shape, like)
    plan = Plan(ready, layout, dtypes, _result_strides(ready, shape))
    if None not in key and all(map(operator.is_, ready, operands)):
        if len(_plans) >= PLAN_CACHE_SIZE:
            _plans.clear()
        _plans[key] = plan[1:]
    return plan


_plans: dict[Any, tuple[Layout, list[DType], Strides]] = {}


def _traits(x: Any) -> Any:
    """All that a ufunc's plan and errors depend on; None if there is no telling."""
    if isinstance(x, Sharded):
        return x._layout, x._strides, x.dtype, x._mesh._backend
    if type(x) is np.ndarray:
        return x.shape, x.strides, x.dtype
    if type(x) is int:
        return x < 0, (~x if x < 0 else x).bit_length()  # Which integer dtypes it fits.
    return x.dtype if isinstance(x, np.generic) else type(x) if type(x) in NUMBERS else None


def elementwise(
    kernel: Callable[..., Any],
    operands: Sequence[A | Any],
    outs: Sequence[A | None] = (),
    *,
    takes_out: bool = False,
) -> list[A]:
    """The results of `kernel`, which works element by element, on operands that broadcast.

    Operands are arrays of one mesh, NumPy arrays that are the same on all ranks, or anything else,
    which reaches the kernel as it is. The kernel returns one new block or a tuple of them. If it
    `takes_out`, as a ufunc does, results go straight into `outs` or pooled blocks, and misaligned
    operands are never assembled. It is first tried on empty blocks, so that errors of type are
    raised on all ranks before anything is sent.
    """
    given = [out for out in outs if out is not None]
    like: Any = next(x for x in (*given, *operands) if isinstance(x, Sharded))
    mesh, backend = like._mesh, like._mesh._backend
    for each in given:
        prepare_write(each)
    operands, layout, dtypes, strides = plan_elementwise(kernel, operands, outs)
    boxes = layout.boxes(mesh._rank)

    if not takes_out:
        columns = [_blocks(x, layout, like) for x in operands]
        made = [_as_tuple(kernel(*[column[k] for column in columns])) for k in range(len(boxes))]
        results = [
            assemble(type(like), mesh, layout, [backend.adopt(row[k]) for row in made], dtype)
            for k, dtype in enumerate(dtypes)
        ]
        for result in results:
            result._strides = strides
        return results

    outs = outs or [None] * len(dtypes)
    inputs = [operand_pieces(x, layout, like) for x in operands]
    targets = _spare_target(operands, layout, dtypes, strides) if not given else []
    targets = targets or [
        _target(o, like, layout, dtype, strides) for o, dtype in zip(outs, dtypes)
    ]
    outputs = [blocks_of(target) for target in targets]
    if given and (len(boxes) > 1 or any([len(x[0]) > 1 for x in inputs if x])):
        inputs = [_detached(x, outputs, boxes, backend) for x in inputs]
    for k, box in enumerate(boxes):
        _run(kernel, box, [x[k] for x in inputs], [blocks[k] for blocks in outputs])
    for out, target in zip(outs, targets):
        if out is not None and out is target:
            written(out)
        elif out is not None:
            assign(out, target)
    return [target if out is None else out for out, target in zip(outs, targets)]


def lined_up(operands: Sequence[Any]) -> tuple[Layout, list[tuple[Any, ...]]]:
    """The layout that `elementwise` would choose, and its kernel's arguments for each local box."""
    like = next(x for x in operands if isinstance(x, Sharded))
    operands, layout = _line_up(operands, (), _result_shape(operands, ()), like)
    return layout, list(zip(*[_blocks(x, layout, like) for x in operands]))


def _is_array(x: Any) -> bool:
    return isinstance(x, (Sharded, np.ndarray))


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def _result_shape(operands: Sequence[Any], outs: Sequence[Sharded]) -> Shape:
    shape = _broadcast(tuple([x.shape for x in (*operands, *outs) if _is_array(x)]))
    for out in outs:
        if out.shape != shape:
            raise ValueError(
                f"non-broadcastable output operand with shape {out.shape} doesn't match the "
                f"broadcast shape {shape}"
            )
    return shape


@lru_cache(PLAN_CACHE_SIZE)
def _broadcast(shapes: tuple[Shape, ...]) -> Shape:
    try:
        return shapes[0] if len(set(shapes)) == 1 else np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(map(str, shapes))
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def _try_out(
    kernel: Callable[..., Any], operands: Sequence[Any], outs: Sequence[Any], backend: Backend
) -> list[DType]:
    def empty(x: Any) -> Any:
        return backend.xp.empty(0, x.dtype) if _is_array(x) else x

    extra = {"out": tuple(map(empty, outs))} if outs else {}
    dtypes = [block.dtype for block in _as_tuple(kernel(*map(empty, operands), **extra))]
    for dtype in dtypes:
        backend.check_dtype(dtype)
    return dtypes


def _line_up(
    operands: Sequence[Any], outs: Sequence[Sharded], shape: Shape, like: Sharded
) -> tuple[list[Any], Layout]:
    """The operands, settled, and the layout to compute in."""
    operands = [settled(x) if isinstance(x, Sharded) else x for x in operands]
    if outs:
        return operands, outs[0]._layout.settled
    spread = [x._layout for x in operands if isinstance(x, Sharded) and not x._layout.replicated]
    if not spread:
        return operands, replicated_layout(like._mesh._shape, shape)
    for layout in spread:
        if layout.shape == shape and (isinstance(layout, BoxLayout) or len(set(spread)) == 1):
            return operands, layout
    operands = [gridded(x) if isinstance(x, Sharded) else x for x in operands]
    grids = tuple([grid_of(x) for x in operands if isinstance(x, Sharded)])
    # Plain operands cost nothing wherever the result lies, but may bring axes of their own.
    grids += (replicated_layout(like._mesh._shape, shape),)
    labels = tuple([broadcast_labels(grid.shape, shape) for grid in grids])
    return operands, plan_alignment(grids, labels, labels[-1])[1][-1]


def _result_strides(operands: Sequence[Any], shape: Shape) -> Strides:
    described = [
        (x.shape, x._strides if isinstance(x, Sharded) else _plain_strides(x))
        for x in operands
        if _is_array(x)
    ]
    if all([strides is None for _, strides in described]):
        return None
    return result_strides(shape, tuple(described))


def _plain_strides(x: Any) -> Strides:
    return None if x.flags.c_contiguous else compact(x.shape, [s // x.itemsize for s in x.strides])


def _blocks(x: Any, layout: Layout, like: Sharded) -> list[Any]:
    """What the kernel gets of one operand, for each of this rank's boxes."""
    rank, backend = like._mesh._rank, like._mesh._backend
    if not _is_array(x):
        return [x] * len(layout.boxes(rank))
    wanted = projected_layout(layout, x.shape)
    if isinstance(x, Sharded):
        return fetch(x, wanted)
    return [backend.adopt(x[within(box)]) for box in wanted.boxes(rank)]


def operand_pieces(x: Any, layout: Layout, like: Sharded) -> list[Pieces]:
    """Fetch what each of this rank's boxes of `layout` needs of an operand."""
    if isinstance(x, Sharded):
        if x._layout is layout and type(layout) is GridLayout:
            block = x._block
            return [[(box, block)] for box in layout.boxes(x._mesh._rank)]
        if x._layout.shape == layout.shape:
            return fetch_pieces(x, layout)
    return [[pair] for pair in zip(layout.boxes(like._mesh._rank), _blocks(x, layout, like))]


def _spare_target(
    operands: Sequence[Any], layout: Layout, dtypes: list[DType], strides: Strides
) -> list[Any]:
    """A lone result in the blocks of a spent temporary, if there is one just like it."""
    for x in operands:
        if isinstance(x, Sharded) and x._spare and x._layout is layout and [x.dtype] == dtypes:
            target = x._make(x._mesh, layout, x._block)
            target._strides = strides
            return [target]
    return []


def _target(out: A | None, like: A, layout: Layout, dtype: DType, strides: Strides) -> A:
    if out is not None:
        return out if out._layout is layout else redistribute(out, layout)
    mesh, boxes = like._mesh, layout.boxes(like._mesh._rank)
    order = None if strides is None else memory_order(layout.shape, strides)
    blocks = [mesh._backend.empty_in_order(extents(box), dtype, order) for box in boxes]
    target = assemble(type(like), mesh, layout, blocks, dtype)
    target._strides = strides
    return target


def _detached(
    operand: list[Pieces], outputs: list[list[Block]], boxes: Sequence[Box], backend: Backend
) -> list[Pieces]:
    """`operand`, copied if one call of the kernel could overwrite what a later one reads."""
    blocks = [block for pieces in operand for _, block in pieces]
    if not blocks or not isinstance(blocks[0], backend.xp.ndarray):
        return operand
    for output in outputs:
        in_place = len(blocks) == len(boxes) and all(map(backend.same_view, blocks, output))
        if not in_place and backend.any_overlap(blocks, output):
            return [[(box, backend.copy(block)) for box, block in pieces] for pieces in operand]
    return operand


def _run(kernel: Callable[..., Any], box: Box, inputs: list[Pieces], outputs: list[Block]) -> None:
    if all([len(pieces) == 1 for pieces in inputs]):
        loops.call(kernel, [pieces[0][1] for pieces in inputs], tuple(outputs))
        return
    for cell in cells([piece_box for pieces in inputs for piece_box, _ in pieces]):
        index = within(cell, box)
        parts = [part_of(*piece_at(pieces, cell), cell) for pieces in inputs]
        kernel(*parts, out=tuple([output[index] for output in outputs]))
