"""Contractions, which fetch large operands panel by panel instead of whole."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import A, Sharded, allocate, grid_of
from distarray.layout.grid import SMALL_BLOCK, GridLayout
from distarray.layout.plans.alignment import Labels, plan_alignment
from distarray.layout.plans.panels import plan_panels
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.viewing import views


def contract(
    kernel: Callable[..., Any],
    operands: Sequence[A],
    labels: Sequence[Labels],
    result: Result,
    *,
    takes_out: bool = False,
) -> A:
    """As `labels.apply`, for a kernel that sums over the labels which its one result lacks.

    If the kernel `takes_out`, it writes each panel's product straight to its place.
    """
    operands, free = list(map(gridded, operands)), result.labels
    grids = tuple(map(grid_of, operands))
    alignment, wanted = plan_alignment(grids, tuple(labels), free, frozenset())
    plan = plan_panels(grids, wanted, tuple(labels), free)
    layout = alignment.result_layout(free, result.shape, free, "sum")
    if plan is None:
        if takes_out and layout.largest >= SMALL_BLOCK:
            kernel = partial(_into_pool, kernel, layout, operands[0]._mesh, result.dtype)
        return apply(kernel, operands, labels, [result])[0]

    label, cuts = plan
    total = allocate(type(operands[0]), operands[0]._mesh, layout, result.dtype)
    uncut = {k: fetch(x, wanted[k]) for k, x in enumerate(operands) if label not in labels[k]}

    def multiply(panel: slice) -> None:
        fetched = [
            uncut[k] if k in uncut else _fetch_panel(x, wanted[k], labels[k].index(label), panel)
            for k, x in enumerate(operands)
        ]
        if not total._block.size:
            return
        blocks = [own[0] for own in fetched]
        target = total._block[(*[panel if other == label else slice(None) for other in free], ...)]
        if panel.start and label not in free:
            target += kernel(*blocks)
        elif takes_out:
            kernel(*blocks, out=target)
        else:
            target[...] = kernel(*blocks)

    for cut in cuts:
        multiply(slice(*cut))
    return total


def _into_pool(
    kernel: Callable[..., Any], layout: GridLayout, mesh: DeviceMesh, dtype: DType, *blocks: Block
) -> Block:
    return kernel(*blocks, out=mesh._backend.empty(layout.local_shape(mesh._rank), dtype))


def _fetch_panel(x: Sharded, wanted: GridLayout, axis: int, panel: slice) -> list[Block]:
    return fetch(views.along(x, axis, panel), wanted.with_axis(axis, panel.stop - panel.start))
