"""Labelled work: run a kernel on blocks whose axes are lined up by labels, as in einsum."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

from distarray.backends.host import Block, DType
from distarray.backends.reducers import identity
from distarray.comm.agreement import together
from distarray.graph.sharded import A, Sharded, grid_of
from distarray.graph.sites import current_watch
from distarray.layout.boxes import Interval, Shape
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout
from distarray.layout.plans.alignment import Label, Labels, plan_alignment
from distarray.layout.plans.views import permuted_layout
from distarray.layout.strides import memory_order
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.gathering import announce_gather
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.viewing.views import permute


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
    mesh = operands[0]._mesh
    grids = tuple(map(grid_of, operands))
    plan = plan_labelled(grids, tuple(labels), tuple(results), frozenset(whole), op, mesh._rank)
    if plan.gathers:
        moving = [(x, want) for x, want in zip(operands, plan.wanted) if want is not x._layout]
        announce_gather(sum([want.largest * x.dtype.itemsize for x, want in moving]))
    kernel = partial(kernel, cuts=plan.cuts) if locate else kernel
    return run_labelled(plan, kernel, operands, may_raise)


class Labelled(NamedTuple):
    """The plan of labelled work."""

    wanted: tuple[GridLayout, ...]
    results: list[tuple[GridLayout, DType]]
    op: str
    gathers: bool
    cuts: dict[Label, Interval]
    idle: bool
    """Whether this rank has nothing to compute."""


@cached
def plan_labelled(
    grids: tuple[GridLayout, ...],
    labels: tuple[Labels, ...],
    results: tuple[Result, ...],
    whole: frozenset[Label],
    op: str,
    rank: int,
) -> Labelled:
    """See `apply`."""
    free = results[0].labels
    alignment, wanted = plan_alignment(grids, labels, free, whole)
    made = [(alignment.result_layout(r.labels, r.shape, free, op), r.dtype) for r in results]
    cuts = {
        label: cut
        for want, own in zip(wanted, labels)
        for box in want.boxes(rank)
        for label, cut in zip(own, box)
    }
    busy = wanted[0].boxes(rank) and all([cuts[k][0] < cuts[k][1] for k in alignment.splits])
    return Labelled(wanted, made, op, alignment.gathers, cuts, not busy)


def run_labelled(
    plan: Labelled, kernel: Callable[..., Any], operands: Sequence[A], may_raise: bool = False
) -> list[A]:
    """The steps of `apply`, for operands that are non-partial grids."""
    like, made = operands[0], None
    mesh, backend = like._mesh, like._mesh._backend
    blocks = []
    for x, wanted in zip(operands, plan.wanted):
        blocks += [x._block] if wanted is x._layout else fetch_as_stored(x, wanted)
    if may_raise or (current_watch().raises and not all([x._layout.replicated for x in operands])):
        with together(mesh._transport):
            made = None if plan.idle else kernel(*blocks)
    elif not plan.idle:
        made = kernel(*blocks)
    results = []
    for k, (layout, dtype) in enumerate(plan.results):
        if plan.idle:
            block = backend.empty(layout.local_shape(mesh._rank), dtype)
            if block.size:
                block[...] = identity(plan.op, dtype)
        else:
            block = backend.adopt(made[k] if isinstance(made, tuple) else made)
            assert block.dtype == dtype
        results.append(like._make(mesh, layout, block))
    return results


def fetch_as_stored(x: Sharded, wanted: GridLayout) -> list[Block]:
    """As `fetch`, but a transposed view travels in the order of its memory, which copies faster."""
    if x._strides is None:
        return fetch(x, wanted)
    order = tuple(memory_order(x.shape, x._strides))
    blocks = fetch(permute(x, order), permuted_layout(wanted, order))
    return [block.transpose([order.index(axis) for axis in range(x.ndim)]) for block in blocks]
