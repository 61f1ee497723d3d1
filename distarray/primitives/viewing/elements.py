"""Single elements of a settled grid, without the view and the plans that any index would get."""

from typing import Any

from distarray.graph.aliasing import prepare_write, written
from distarray.graph.sharded import A, Sharded
from distarray.layout.grid import GridLayout, replicated_layout

Index = tuple[int, ...]


def as_element(x: Sharded, key: Any) -> Index | None:
    """`key` as non-negative indices, if it names one number in a settled grid; else None."""
    layout, index = x._layout, key if type(key) is tuple else (key,)
    if len(index) != len(layout.shape) or type(layout) is not GridLayout or layout.pending:
        return None
    for i, n in zip(index, layout.shape):
        if type(i) is not int or not -n <= i < n:
            return None
    plain = index and x.dtype.kind in "biufc"
    return tuple([i % n for i, n in zip(index, layout.shape)]) if plain else None


def _local(x: Sharded, index: Index) -> tuple[Any, ...] | None:
    """The index of a 0-d view of the element, if this rank has it."""
    for box in x._layout.boxes(x._mesh._rank):
        if all([start <= i < stop for i, (start, stop) in zip(index, box)]):
            return (*[i - start for i, (start, _) in zip(index, box)], ...)
    return None


def read_element(x: A, index: Index) -> A:
    """The element as a scalar that all ranks have."""
    mesh, layout, block = x._mesh, x._layout, x._block
    assert isinstance(layout, GridLayout)
    local, value = _local(x, index), mesh._backend.empty((), block.dtype)
    if local is not None:
        value[...] = block[local]
    if not layout.replicated:
        mesh._group(layout.dividing_dims).broadcast([value], layout.holder(index), mesh._backend)
    scalar = x._make(mesh, replicated_layout(mesh._shape, ()), value)
    scalar._scalar = True
    return scalar


def write_element(x: Sharded, index: Index, value: Any) -> None:
    """Store a 0-d block that all ranks have."""
    prepare_write(x)
    block, local = x._block, _local(x, index)
    if local is not None:
        block[local] = value
    written(x)
