"""What the distributed versions share: ways to get blocks to SciPy, and its results back."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import grid_of
from distarray.layout.grid import GridLayout, default_layout, placed_layout
from distarray.layout.placements import Shard
from distarray.layout.plans.transposes import moved_dims
from distarray.primitives.mapping.callbacks import map_slices
from distarray.primitives.movement.gathering import check_gather
from distarray.primitives.movement.redistribution import arranged, gridded, replicated


def plain(value: Any) -> Any:
    """A parameter that every rank needs whole, such as a filter's weights, without DistArrays."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if not isinstance(value, DistArray):
        return value
    if not value._layout.replicated:
        check_gather(value.nbytes)
    return value.to_numpy()[()]


def miniature(x: Any, length: int = 1) -> Any:
    """Ones, with at most `length` along each axis of `x`: SciPy checks arguments on them."""
    return np.ones([min(n, length) for n in x.shape], x.dtype)


def check_finite(*operands: Any) -> None:
    """Raise SciPy's error unless all elements are finite. Collective."""
    if not all([np.isfinite(x).all() for x in operands]):
        raise ValueError("array must not contain infs or NaNs")


@np.errstate(all="ignore")
def careful_norm(vector: Any, norm: Callable[[Any], Any] = np.linalg.norm) -> float:
    """As BLAS's ``nrm2``, which scales the entries, so that no square overflows or is lost."""
    length, limits = float(norm(vector)), np.finfo(vector.dtype)
    if np.sqrt(limits.tiny) / limits.eps < length < np.inf:
        return length
    sizes = abs(vector)
    largest = sizes.max()
    return float(largest * norm(sizes / largest)) if 0 < largest < np.inf else length


def lined_up(*operands: DistArray) -> list[DistArray]:
    """Arrays of one shape on the grid of the first sharded one, not partial. Only read them."""
    lead = next((x for x in operands if not x._layout.replicated), operands[0])
    grid = gridded(lead)
    return [grid if x is lead else arranged(x, grid._layout) for x in operands]


def with_whole(x: DistArray, axes: Iterable[int]) -> DistArray:
    """`x` on a grid that cuts none of `axes`, for reading. A replicated one is shared out."""
    needed = list(axes)
    x = arranged(x, default_layout(x._mesh._shape, x.shape)) if x._layout.replicated else gridded(x)
    others = [axis for axis in range(x.ndim) if axis not in needed]
    if not others:
        return replicated(x)
    layout, longest = grid_of(x), max(others, key=x.shape.__getitem__)
    return arranged(x, moved_dims(layout, dict.fromkeys(layout.dims_of(needed), longest)))


def rows_layout(mesh: DeviceMesh, shape: tuple[int, ...]) -> GridLayout:
    """The first axis, cut evenly among all ranks in their order."""
    return placed_layout(mesh._shape, shape, (Shard(0),) * mesh.ndim)


def joined(mesh: DeviceMesh, block: Block) -> DistArray:
    """Every rank's `block`, end to end in their order. Collective; only shapes are sent."""
    return DistArray.from_local(block, mesh, [Shard(0)] * mesh.ndim)


def moved(x: Any, source: int, destination: int) -> Any:
    """``np.moveaxis``, whose annotations admit NumPy's arrays alone."""
    return np.moveaxis(x, source, destination)


def along(kernel: Callable[[Block], Block], x: DistArray, axis: int) -> Any:
    """`kernel`, which needs the last axis whole, along `axis`. A sharded vector is gathered."""
    return moved(map_slices(kernel, [moved(x, axis, -1)], [1])[0], -1, axis)
