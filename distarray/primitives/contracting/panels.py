"""Contractions, which fetch large operands panel by panel instead of whole."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from distarray.backends.host import HOST, Backend, Block, DType
from distarray.backends.reducers import WIDE, is_narrow
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import A, Sharded, allocate, grid_of
from distarray.layout.boxes import split_evenly
from distarray.layout.grid import SMALL_BLOCK, GridLayout, default_layout
from distarray.layout.plans.alignment import Label, Labels, plan_alignment
from distarray.layout.plans.growth import spread_along
from distarray.layout.plans.panels import MIN_WIDTH, plan_panels
from distarray.layout.plans.regridding import plan_regrid
from distarray.layout.plans.views import permuted_layout
from distarray.layout.strides import explicit
from distarray.primitives.contracting.labels import Result, apply, fetch_as_stored
from distarray.primitives.contracting.zeros import guarded
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.meshes import move
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.primitives.reducing.reduction import keeping_partial
from distarray.primitives.viewing import views
from distarray.settings import config

_MOST_SLABS = 8
_SMALL_MATRIX, _LARGE_RESULT = 16 * 16, 1 << 18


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
    operands, kernel = list(map(gridded, operands)), guarded(kernel)
    mesh, grids, free = operands[0]._mesh, tuple(map(grid_of, operands)), result.labels
    blocks = plan_regrid(grids, tuple(labels), free) if mesh._parent is None else None
    if blocks is None or keeping_partial():
        return _contract(kernel, operands, labels, result, takes_out)
    alignment, _ = plan_alignment(grids, tuple(labels), free)
    layout = alignment.result_layout(free, result.shape, free, "sum")
    operands = [move(x, mesh, own) for x, own in zip(operands, blocks)]
    product = _contract(kernel, operands, labels, result, takes_out)
    return move(
        product, mesh, default_layout(mesh._shape, result.shape) if layout.partial else layout
    )


def _contract(
    kernel: Callable[..., Any],
    operands: list[A],
    labels: Sequence[Labels],
    result: Result,
    takes_out: bool,
) -> A:
    grids, free = tuple(map(grid_of, operands)), result.labels
    if result.dtype == WIDE and any([is_narrow(x.dtype) for x in operands]):
        kernel = partial(_in_slabs, kernel, labels, free, operands[0]._mesh._backend)
    whole: frozenset[Label] = frozenset()
    alignment, wanted = plan_alignment(grids, tuple(labels), free, whole)
    layout = alignment.result_layout(free, result.shape, free, "sum")
    if layout.partial and _stays_sharded(layout, grids, result.dtype) and not keeping_partial():
        # Summing parts would leave all of that on every rank, so share out the result instead.
        whole = frozenset(chain(*labels)) - {*free, None}
        alignment, wanted = plan_alignment(grids, tuple(labels), free, whole)
        layout = alignment.result_layout(free, result.shape, free, "sum")
    plan = plan_panels(grids, wanted, tuple(labels), free)
    if plan is None:
        if takes_out and layout.largest >= SMALL_BLOCK:
            kernel = partial(_into_pool, kernel, layout, operands[0]._mesh, result.dtype)
        return apply(kernel, operands, labels, [result], whole=whole)[0]
    if not layout.partial and (twins := _cut_along_sum(operands, labels, result)):
        return arranged(apply(kernel, twins, labels, [result])[0], layout)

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

    with raising_afterwards(total._mesh, *operands):
        for cut in cuts:
            multiply(slice(*cut))
    return total


def _stays_sharded(layout: GridLayout, operands: Sequence[GridLayout], dtype: DType) -> bool:
    """Whether a product is too large to replicate, or only turns a large array's axis."""
    if layout.size > 1 and layout.largest * dtype.itemsize > config.gather_limit:
        return True
    sizes = sorted([x.size for x in operands])
    turns = len(sizes) == 2 and sizes[0] <= _SMALL_MATRIX and sizes[1] == layout.size
    return turns and layout.largest >= _LARGE_RESULT


def _cut_along_sum(operands: list[A], labels: Sequence[Labels], result: Result) -> list[A] | None:
    """The operands of a product such as ``x @ x.T``, as views of one copy cut along a summed axis.

    Then `x` moves once, and BLAS sees that it need compute only half of each rank's part. None if
    they are not one array, or if that part would be larger than two of its blocks.
    """
    if len(operands) != 2 or (order := _transposition(*operands)) is None:
        return None
    x, grid = operands[0], grid_of(operands[0])
    summed = [
        axis
        for axis, label in zip(order, labels[1])
        if label == labels[0][axis] and label not in (*result.labels, None)
    ]
    if not summed or len(grid.sharded_axes) != 1 or prod(result.shape) > 2 * grid.largest:
        return None
    # One rank may hold a copy where another has a view, so they have to agree.
    blocks, mesh = (x._block.transpose(order), operands[1]._block), x._mesh
    is_view = np.array(not blocks[0].size or mesh._backend.same_view(*blocks))
    mesh._transport.all_reduce(is_view, "min", HOST)
    if not is_view:
        return None
    (cut,), longest = grid.sharded_axes, max(summed, key=x.shape.__getitem__)
    x = arranged(x, spread_along(grid.with_axis(cut, x.shape[cut]), longest, grid.dims_of([cut])))
    return [x, views.permute(x, order)]


def _transposition(x: Sharded, y: Sharded) -> list[int] | None:
    """The order of axes in which `x` has the metadata of `y`, if there is just one."""
    axes, turned = (list(zip(each.shape, explicit(each.shape, each._strides))) for each in (x, y))
    if sorted(set(axes)) != sorted(turned) or x.ndim != y.ndim or x.dtype != y.dtype:
        return None
    order = list(map(axes.index, turned))
    return order if permuted_layout(x._layout, tuple(order)) == y._layout else None


def _in_slabs(
    kernel: Callable[..., Any],
    labels: Sequence[Labels],
    free: Labels,
    backend: Backend,
    *blocks: Block,
    out: Block | None = None,
) -> Block:
    """`kernel` on a slab of the summed axes at a time, since it makes wide copies of its blocks."""
    lengths = {k: n for own, b in zip(labels, blocks) for k, n in zip(own, b.shape)}
    summed = max(
        [k for k in lengths if k not in (*free, None)], key=lengths.__getitem__, default=None
    )
    least = backend.batch_bytes // 2  # In narrow elements.
    count = min(max([b.size for b in blocks]) // least, _MOST_SLABS)
    count = 1 if summed is None else max(min(count, lengths[summed] // MIN_WIDTH), 1)
    for start, stop in split_evenly((0, lengths.get(summed, 0)), count):
        cut = {summed: slice(start, stop)} if count > 1 else {}
        slabs = [
            b[(*[cut.get(k, slice(None)) for k in own], ...)] for own, b in zip(labels, blocks)
        ]
        if start:
            out += kernel(*slabs)
        else:
            out = backend.adopt(kernel(*slabs)) if out is None else kernel(*slabs, out=out)
    return out


def _into_pool(
    kernel: Callable[..., Any], layout: GridLayout, mesh: DeviceMesh, dtype: DType, *blocks: Block
) -> Block:
    return kernel(*blocks, out=mesh._backend.empty(layout.local_shape(mesh._rank), dtype))


def _fetch_panel(x: Sharded, wanted: GridLayout, axis: int, panel: slice) -> list[Block]:
    part = views.along(x, axis, panel)
    return fetch_as_stored(part, wanted.with_axis(axis, panel.stop - panel.start))
