"""Labelled work: run a kernel on blocks whose axes are lined up by labels, as in einsum."""

from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from distarray.backends.host import DType
from distarray.backends.reducers import identity
from distarray.comm.agreement import together
from distarray.graph.sharded import A, assemble, grid_of
from distarray.layout.boxes import Shape
from distarray.layout.plans.alignment import Label, Labels, plan_alignment
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.gathering import announce_gather
from distarray.primitives.movement.redistribution import gridded


class Result(NamedTuple):
    """Describes a result. An axis labelled None is new, and is not sharded."""

    labels: Labels
    shape: Shape
    dtype: DType


def apply(
    kernel: Callable[..., Any],
    operands: Sequence[A],
    labels: Sequence[Labels],
    results: Sequence[Result],
    *,
    whole: Collection[Label] = (),
    op: str = "sum",
    locate: bool = False,
    may_raise: bool = False,
) -> list[A]:
    """Run `kernel` on blocks of `operands`, arrays of one mesh whose axes have `labels`.

    Axes with one label are cut alike; label a broadcast axis None. Labels in `whole` are not cut:
    such an axis is vacated by all-to-all, or gathered, with a warning, if no other can take its
    place. Other labels that the results lack are contracted. If one of those is cut, the results
    are `Partial(op)`; see `reduction.finish`.

    The kernel returns a new block or a tuple of them. It is not called where a cut is empty. With
    `locate` it also gets ``cuts=``, the interval of each label that its blocks cover. If it
    `may_raise` on some values, all ranks raise what any does, at the price of a small all-reduce.
    """
    operands = list(map(gridded, operands))
    mesh, backend = operands[0]._mesh, operands[0]._mesh._backend
    free = results[0].labels
    grids = tuple(map(grid_of, operands))
    alignment, wanted = plan_alignment(grids, tuple(labels), free, frozenset(whole))
    if alignment.gathers:
        moving = [(x, want) for x, want in zip(operands, wanted) if want is not x._layout]
        announce_gather(sum([want.largest * x.dtype.itemsize for x, want in moving]))
    fetched = list(map(fetch, operands, wanted))
    layouts = [alignment.result_layout(result.labels, result.shape, free, op) for result in results]

    cuts = {
        label: cut
        for want, own in zip(wanted, labels)
        for box in want.boxes(mesh._rank)
        for label, cut in zip(own, box)
    }
    made = None
    with together(mesh._transport) if may_raise else nullcontext():
        if fetched[0] and all([cuts[label][0] < cuts[label][1] for label in alignment.splits]):
            made = kernel(*[blocks[0] for blocks in fetched], **({"cuts": cuts} if locate else {}))
    if made is not None:
        blocks = list(map(backend.adopt, made if isinstance(made, tuple) else (made,)))
        assert [b.dtype for b in blocks] == [result.dtype for result in results]
    else:
        shapes = [layout.local_shape(mesh._rank) for layout in layouts]
        blocks = [backend.empty(shape, result.dtype) for shape, result in zip(shapes, results)]
        for block in blocks:
            if block.size:
                block[...] = identity(op, block.dtype)
    kind = type(operands[0])
    return [assemble(kind, mesh, lay, [block], block.dtype) for lay, block in zip(layouts, blocks)]
