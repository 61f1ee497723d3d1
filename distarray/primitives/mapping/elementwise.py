"""Run any kernel on whole blocks that have been lined up, in any layout, with any results."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from distarray.backends import loops
from distarray.graph.sharded import A, Sharded, allocate, assemble, blocks_of
from distarray.graph.storage import check_writeable, writing
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import within
from distarray.layout.plans.views import projected_layout
from distarray.primitives.mapping import lineup
from distarray.primitives.mapping.callbacks import sharing_errors
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import assign, redistribute


def elementwise(
    kernel: Callable[..., Any],
    operands: Sequence[A | Any],
    outs: Sequence[A | None] = (),
    *,
    takes_out: bool = False,
    may_raise: bool = False,
) -> list[A]:
    """The results of `kernel`, which works element by element, on operands that broadcast.

    Operands are arrays of one mesh, NumPy arrays that are the same on all ranks, or anything else,
    which reaches the kernel as it is. The kernel returns one new block or a tuple of them. If it
    `takes_out`, as a ufunc does, results go straight into `outs` or pooled blocks. If it
    `may_raise` on some values, all ranks do. It runs at once; see `binding.bind` for the kernels
    that can wait.
    """
    given = [out for out in outs if out is not None]
    like: Any = next(x for x in (*given, *operands) if isinstance(x, Sharded))
    mesh, backend = like._mesh, like._mesh._backend
    for each in given:
        check_writeable(each)
    shape = lineup.result_shape(operands, given)
    dtypes = lineup.result_dtypes(kernel, operands, outs, backend)
    operands, layout = lineup.line_up(operands, given, shape, like)
    rows = _arguments(operands, layout, like)
    kind, strides = type(like), lineup.strides_of_result([*operands, *given], shape)
    sharing = sharing_errors(mesh, layout, may_raise)
    if takes_out:
        results = [
            allocate(kind, mesh, layout, dtype, strides) if out is None else _within(out, layout)
            for out, dtype in zip(outs or [None] * len(dtypes), dtypes)
        ]
        with sharing:
            _fill(kernel, rows, results)
    else:
        with sharing:
            made = [row if isinstance(row := kernel(*each), tuple) else (row,) for each in rows]
        results = [
            assemble(kind, mesh, layout, [backend.adopt(row[k]) for row in made], dtype)
            for k, dtype in enumerate(dtypes)
        ]
    for k, out in enumerate(outs or [None] * len(dtypes)):
        if out is None:
            results[k]._strides = strides
        elif out is not results[k]:
            assign(out, results[k])
            results[k] = out
    return results


def lined_up(operands: Sequence[Any]) -> tuple[Layout, list[tuple[Any, ...]]]:
    """The layout that `elementwise` would choose, and its kernel's arguments for each local box."""
    like = next(x for x in operands if isinstance(x, Sharded))
    operands, layout = lineup.line_up(operands, (), lineup.result_shape(operands, ()), like)
    return layout, _arguments(operands, layout, like)


def _arguments(operands: Sequence[Any], layout: Layout, like: Sharded) -> list[tuple[Any, ...]]:
    rank, backend = like._mesh._rank, like._mesh._backend

    def column(x: Any) -> list[Any]:
        if not lineup.is_array(x):
            return [x] * len(layout.boxes(rank))
        wanted = projected_layout(layout, x.shape)
        if isinstance(x, Sharded):
            return fetch(x, wanted)
        return [backend.adopt(x[within(box)]) for box in wanted.boxes(rank)]

    return list(zip(*map(column, operands)))


def _within(out: A, layout: Layout) -> A:
    return out if out._layout is layout else redistribute(out, layout)


def _fill(kernel: Callable[..., Any], rows: list[tuple[Any, ...]], targets: list[A]) -> None:
    backend = targets[0]._mesh._backend
    with ExitStack() as stack:
        for target in targets:
            stack.enter_context(writing(target))
        outputs = list(zip(*map(blocks_of, targets)))
        # One call must not overwrite what a later one reads.
        for k, column in enumerate(zip(*rows) if len(rows) > 1 else ()):
            held = isinstance(column[0], backend.xp.ndarray)
            if held and backend.any_overlap(column, [b for row in outputs for b in row]):
                rows = [(*row[:k], backend.copy(row[k]), *row[k + 1 :]) for row in rows]
        for row, blocks in zip(rows, outputs):
            loops.call(kernel, row, blocks)
