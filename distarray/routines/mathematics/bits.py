"""Packing bits into bytes, and back."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.operands import proxy
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.graph.sharded import assemble, blocks_of, grid_of
from distarray.layout.grid import Split
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import gridded
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import ravel
from distarray.routines.manipulation.padding import pad
from distarray.routines.memory_order import fortran_if


def _on_grid(a: DistArray, axis: int | None) -> tuple[DistArray, int]:
    a = ravel(a) if axis is None or not a.ndim else a
    return gridded(a), normalize_axis_index(axis or 0, a.ndim)


def _on_host(kernel: Callable[[Any], Any], x: DistArray, blocks: list[Block]) -> list[Block]:
    """CuPy packs bits only of flattened arrays, so NumPy does it for all."""
    backend = x._mesh._backend
    return [backend.adopt(kernel(backend.to_host(block))) for block in blocks]


def _recut(split: Split, edge: Callable[[int], int]) -> Split:
    return Split(split.dims, tuple([(edge(start), edge(stop)) for start, stop in split.cuts]))


@routine(np.packbits)
def packbits(a: DistArray, /, axis: int | None = None, bitorder: Any = "big") -> DistArray:
    dtype = np.packbits(proxy(a, small=True), axis, bitorder).dtype
    x, along = _on_grid(a, axis)
    layout, length = grid_of(x), x.shape[along]
    # A byte is packed where its first bit lies.
    packed = _recut(layout.splits[along], lambda edge: -(-edge // 8))
    wanted = layout.with_axis(along, length, _recut(packed, lambda edge: min(8 * edge, length)))
    blocks = _on_host(lambda block: np.packbits(block, along, bitorder), x, fetch(x, wanted))
    layout = layout.with_axis(along, -(-length // 8), packed)
    return fortran_if(a, assemble(DistArray, x._mesh, layout, blocks, dtype))


@routine(np.unpackbits)
def unpackbits(
    a: DistArray, /, axis: int | None = None, count: int | None = None, bitorder: Any = "big"
) -> Any:
    dtype = np.unpackbits(proxy(a, small=True), axis, bitorder=bitorder).dtype
    x, along = _on_grid(a, axis)
    layout, length = grid_of(x), 8 * x.shape[along]
    if count is not None and -count > length:
        raise ValueError("-count larger than number of elements")
    layout = layout.with_axis(along, length, _recut(layout.splits[along], lambda edge: 8 * edge))
    blocks = _on_host(lambda block: np.unpackbits(block, along, None, bitorder), x, blocks_of(x))
    bits = assemble(DistArray, x._mesh, layout, blocks, dtype)
    if count is not None and count <= length:
        bits = views.along(bits, along, slice(count))
    elif count is not None:
        bits = pad(bits, [(0, count - length if k == along else 0) for k in range(bits.ndim)])
    return fortran_if(a, bits)
