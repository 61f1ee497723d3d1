"""Reshaping in C order: a view where blocks allow it, else an exchange between flat views."""

from distarray.backends.host import Block
from distarray.graph.links import link
from distarray.graph.sharded import A, Sharded, allocate, assemble, blocks_of, grid_of
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Shape, extents
from distarray.layout.grid import GridLayout, default_layout, replicated_layout, row_layout
from distarray.layout.lattice import FEW_RANKS
from distarray.layout.plans.reshaping import flat_layout, reshaped_layout, run_count
from distarray.layout.strides import reshaped_strides
from distarray.primitives.movement.exchange import deliver
from distarray.primitives.movement.redistribution import assign, redistribute, reduced
from distarray.primitives.viewing.views import view


def reshape(x: A, shape: Shape, *, copy: bool = False) -> A:
    """`x` in `shape`. Unless `copy` is set, it behaves as a view exactly if NumPy's would."""
    shares, strides = (False, None) if copy else reshaped_strides(x.shape, x._strides, shape)
    layout = _local_layout(x, shape)
    if layout is not None and shares:
        try:
            blocks = [x._mesh._backend.reshape_view(*pair) for pair in _new_shapes(x, layout)]
            return view(x, layout, blocks, strides)
        except ValueError:
            pass  # This rank's block has other strides than NumPy's array would. It links a copy.
    result = _reshaped_copy(x, shape)
    if shares and not x.size:
        result._writeable = x._writeable
    elif shares:
        result._strides = strides
        link(x, result, _resync, reshaped=layout is None)
        if layout is None:
            result._is_moved_view = True
        else:  # As on the ranks where it is a view.
            result._base = x if x._base is None else x._base
    return result


def _local_layout(x: Sharded, shape: Shape) -> Layout | None:
    return reshaped_layout(x._layout, shape) if x.size else None


def _new_shapes(x: Sharded, layout: Layout) -> list[tuple[Block, Shape]]:
    """Each block of `x` that has elements, and its shape under a `_local_layout`."""
    pairs = zip(blocks_of(x), layout.boxes(x._mesh._rank))
    return [(block, extents(box)) for block, box in pairs if block.size]


def _resync(target: Sharded, source: Sharded) -> None:
    assign(target, reshape(source, target.shape, copy=True))


def _reshaped_copy(x: A, shape: Shape) -> A:
    mesh = x._mesh
    if not x.size:
        make = replicated_layout if x._layout.replicated else default_layout
        return allocate(type(x), mesh, make(mesh._shape, shape), x.dtype)
    layout = _local_layout(x, shape)
    if layout is not None:
        blocks = [mesh._backend.copy(block).reshape(new) for block, new in _new_shapes(x, layout)]
        return assemble(type(x), mesh, layout, blocks, x.dtype)
    x = reduced(x)
    dims = x._layout.dividing_dims if isinstance(x._layout, GridLayout) else None
    if dims is None or run_count(grid_of(x)) > min(mesh.size, FEW_RANKS):
        # Blocks of many short runs would make a long plan: turn them into rows first.
        rows = redistribute(x, row_layout(mesh._shape, x.shape, dims))
        if (layout := _local_layout(rows, shape)) is not None:
            blocks = [block.reshape(new) for block, new in _new_shapes(rows, layout)]
            return assemble(type(x), mesh, layout, blocks, x.dtype)
        x = rows
    result = allocate(type(x), mesh, row_layout(mesh._shape, shape, dims), x.dtype)
    target = _flat(result)
    deliver(_flat(x), target._layout, blocks_of(target))
    return result


def _flat(x: A) -> A:
    """`x` flattened in place, with a block for each contiguous run. C-ordered blocks are shared."""
    layout = flat_layout(grid_of(x))
    count = len(layout.boxes(x._mesh._rank)) if x._block.size else 0
    dense = x._block if x._block.flags.c_contiguous else x._mesh._backend.copy(x._block)
    blocks = list(dense.reshape(count, -1)) if count else []
    return assemble(type(x), x._mesh, layout, blocks, x.dtype)
