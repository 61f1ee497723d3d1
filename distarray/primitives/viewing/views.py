"""Views: transform layout and blocks alike. Only `retyped` may have to move elements."""

from collections.abc import Callable, Sequence
from math import gcd

from distarray.backends.host import Block, DType
from distarray.graph.links import link
from distarray.graph.sharded import A, assemble, blocks_of, blocks_to_view, map_local
from distarray.graph.storage import as_view
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Shape, extents
from distarray.layout.plans.views import (
    Selection,
    permuted_layout,
    plan_diagonal,
    plan_selection,
    rescaled_layout,
)
from distarray.layout.strides import Strides, compact, explicit, permuted_strides, selected_strides
from distarray.primitives.movement.redistribution import assign, redistribute


def view(
    x: A, layout: Layout, blocks: Sequence[Block], strides: Strides, dtype: DType | None = None
) -> A:
    """An array made of views of the blocks of `x`."""
    dtype = x.dtype if dtype is None else dtype
    return as_view(assemble(type(x), x._mesh, layout, blocks, dtype), x, strides)


def select(x: A, selection: Selection) -> A:
    """Basic indexing."""
    layout, parts = plan_selection(x._layout, selection, x._mesh._rank)
    blocks = blocks_to_view(x)
    strides = selected_strides(x._layout.shape, x._strides, selection)
    return view(x, layout, [blocks[k][index] for k, index in parts], strides)


def along(x: A, axis: int, index: int | slice) -> A:
    """`x` indexed along one axis."""
    selection: list[int | range] = [range(n) for n in x.shape]
    selection[axis] = range(x.shape[axis])[index]
    return select(x, tuple(selection))


def with_new_axes(x: A, axes: Sequence[int]) -> A:
    """`x` with axes of length 1 at the non-negative positions `axes` of the result."""
    old = iter(x.shape)
    return select(
        x, tuple([None if k in axes else range(next(old)) for k in range(x.ndim + len(axes))])
    )


def without_axes(x: A, axes: Sequence[int]) -> A:
    """`x` without `axes`, which have length 1."""
    return select(x, tuple([0 if k in axes else range(n) for k, n in enumerate(x.shape)]))


def permute(x: A, order: Sequence[int]) -> A:
    """Transposition."""
    layout = permuted_layout(x._layout, tuple(order))
    strides = permuted_strides(x._layout.shape, x._strides, tuple(order))
    return view(x, layout, [block.transpose(order) for block in blocks_to_view(x)], strides)


def broadcast(x: A, shape: Shape) -> A:
    """A read-only view of `x`, which must broadcast to `shape`."""
    x = with_new_axes(x, range(len(shape) - x.ndim)) if len(shape) > x.ndim else x
    layout, xp = rescaled_layout(x._layout, shape), x._mesh._backend.xp
    blocks = [
        xp.broadcast_to(block, extents(box))
        for box, block in zip(layout.boxes(x._mesh._rank), blocks_of(x))
    ]
    steps = [step if n > 1 else 0 for n, step in zip(x.shape, explicit(x.shape, x._strides))]
    result = view(x, layout, blocks, compact(shape, steps))
    result._writeable = False
    return result


def diagonal(x: A, offset: int = 0) -> A:
    """The diagonal of the last two axes, as the last axis. `x` must not be partial."""
    assert not x._layout.partial
    layout, parts = plan_diagonal(x._layout, offset, x._mesh._rank)
    sources, xp = blocks_of(x), x._mesh._backend.xp
    blocks = []
    for k, local in parts:
        square = sources[k][..., max(-local, 0) :, max(local, 0) :]
        length = min(square.shape[-2:])
        blocks.append(xp.einsum("...ii->...i", square[..., :length, :length]))
    *batch, down, across = explicit(x.shape, x._strides)
    return view(x, layout, blocks, compact(layout.shape, [*batch, down + across]))


def reinterpret(x: A, kernel: Callable[[Block], Block]) -> A:
    """A view of the same elements, or a part of each, that `kernel` takes of each block."""
    result = map_local(x, kernel)
    spread = -(-x.dtype.itemsize // max(result.dtype.itemsize, 1))
    steps = [step * spread for step in explicit(x.shape, x._strides)]
    return as_view(result, x, compact(x.shape, steps))


def _cut_at_multiples(x: A, unit: int) -> A:
    """A linked copy of `x`, with the cuts of its last axis rounded down to multiples of `unit`."""
    coarse = rescaled_layout(x._layout, (*x.shape[:-1], x.shape[-1] // unit))
    moved = redistribute(x, rescaled_layout(coarse, x.shape))
    link(x, moved, assign)
    return moved


def _with_dense_rows(x: A) -> A:
    """A linked copy, on a rank whose block has other strides than NumPy's array would."""
    dense = map_local(x, x._mesh._backend.copy)
    link(x, dense, assign)
    dense._base = x if x._base is None else x._base
    return dense


def retyped(x: A, dtype: DType) -> A:
    """The same bytes as elements of `dtype`; if their size differs, so does the last axis."""
    x._mesh._backend.check_dtype(dtype)
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return reinterpret(x, lambda block: block.view(dtype))
    steps = explicit(x.shape, x._strides)
    if not x.ndim or x.shape[-1] * old % new or (x.shape[-1] > 1 and steps[-1] != 1):
        raise ValueError(
            "To change to a dtype of a different size, the last axis must be contiguous and its "
            "size in bytes a multiple of the new dtype's"
        )
    edges = {edge for boxes in held_boxes(x._layout) for box in boxes for edge in box[-1]}
    if any(edge * old % new for edge in edges):
        x = _cut_at_multiples(x, new // gcd(old, new))
    elif any([b.size and b.shape[-1] > 1 and b.strides[-1] != old for b in blocks_of(x)]):
        x = _with_dense_rows(x)
    layout = rescaled_layout(x._layout, (*x.shape[:-1], x.shape[-1] * old // new))
    blocks = [
        block.view(dtype) if block.size else x._mesh._backend.empty(extents(box), dtype)
        for box, block in zip(layout.boxes(x._mesh._rank), blocks_of(x))
    ]
    strides = compact(layout.shape, [*[step * old // new for step in steps[:-1]], 1])
    return view(x, layout, blocks, strides, dtype)


def field(x: A, name: str | list[str]) -> A:
    """One field of records, or several. A field's own axes come last, and are whole."""
    sample = x._mesh._backend.empty((0,), x.dtype)[name]
    if sample.ndim == 1:
        return reinterpret(x, lambda block: block[name])
    shape = (*x.shape, *sample.shape[1:])
    layout = rescaled_layout(with_new_axes(x, range(x.ndim, len(shape)))._layout, shape)
    spread = -(-x.dtype.itemsize // sample.itemsize)
    steps = [
        *[s * spread for s in explicit(x.shape, x._strides)],
        *explicit(sample.shape[1:], None),
    ]
    return view(x, layout, [b[name] for b in blocks_of(x)], compact(shape, steps), sample.dtype)
