"""Coordinate grids. All arrays of one grid are cut alike, so arithmetic on them sends nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.checking import numbered
from distarray.arrays.construction import empty, generate
from distarray.arrays.dispatch import run_locally
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import as_array, mesh_of, with_plain_arrays, write
from distarray.arrays.registry import CREATORS, creator
from distarray.backends.host import Block
from distarray.comm.mesh import unpinned
from distarray.layout.boxes import Box, Shape
from distarray.layout.plans.views import projected_layout, stacked_layout
from distarray.primitives.viewing import views
from distarray.routines.creation.basics import site
from distarray.routines.creation.ranges import arange
from distarray.routines.manipulation.axes import reshape
from distarray.supervision.solo import solo


def _only(shape: Shape, axis: int) -> Shape:
    """`shape` with all axes but one of length 1."""
    return tuple([n if k == axis else 1 for k, n in enumerate(shape)])


def _grid(vectors: list[Any], sparse: bool, where: dict[str, Any]) -> tuple[DistArray, ...]:
    """Copies of `vectors`, which broadcast together, cut as the array that they span."""
    mesh, layout = site(np.broadcast_shapes(*[vector.shape for vector in vectors]), **where)
    copies = [
        empty(mesh, projected_layout(layout, vector.shape) if sparse else layout, vector.dtype)
        for vector in vectors
    ]
    for copy, vector in zip(copies, vectors):
        write(copy, vector)
    return tuple(copies)


@creator(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy", **where: Any
) -> Any:
    """As ``numpy.meshgrid``. Each rank fetches the stretch of each vector that its block spans."""
    options = {"copy": copy, "sparse": sparse, "indexing": indexing}
    np.meshgrid(**options)  # type: ignore[call-overload]
    found = find_arrays(xi, [])
    if found and not where and all([x._layout.replicated for x in found]):
        return run_locally(np.meshgrid, xi, options, found)
    mesh, axes = mesh_of(*xi), list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    vectors = [
        views.with_new_axes(reshape(as_array(x, mesh), -1), [k for k in axes if k != axis])
        for x, axis in zip(xi, axes)
    ]
    if found and not copy:
        return tuple(vectors) if sparse else np.broadcast_arrays(*vectors)
    return _grid(vectors, sparse, {"mesh": unpinned(mesh), **where})


@creator(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: bool = False, **where: Any) -> Any:
    """As ``numpy.indices``. ``placements=`` are those of each coordinate array."""
    shape, dtype = as_shape(tuple(dimensions)), np.dtype(dtype)
    mesh, layout = site(shape, **where)

    @np.errstate(all="ignore")  # NumPy counts by `arange`, which reports no overflow.
    def fill(axis: int, block: Block, box: Box) -> None:
        counts = mesh._backend.xp.arange(*box[axis])
        block[...] = counts.reshape(_only(block.shape, axis))

    def fill_all(block: Block, box: Box) -> None:
        for axis in range(len(shape)):
            fill(axis, block[axis], box[1:])

    if not sparse:
        return generate(mesh, stacked_layout(layout, len(shape)), dtype, fill_all)
    layouts = [projected_layout(layout, _only(shape, axis)) for axis in range(len(shape))]
    return tuple([generate(mesh, own, dtype, partial(fill, k)) for k, own in enumerate(layouts)])


@creator(np.fromfunction)
def fromfunction(
    function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any
) -> Any:
    """As ``numpy.fromfunction``: `function` is called once, with distributed coordinates."""
    where = {k: kwargs.pop(k) for k in ("mesh", "placements", "device", "like") if k in kwargs}
    return function(*indices(shape, dtype, **where), **kwargs)


def spaced(key: slice) -> Any:
    """The values that a slice stands for in `mgrid`: an imaginary step gives their number."""
    start, step = 0 if key.start is None else key.start, 1 if key.step is None else key.step
    if not np.iscomplexobj(step):
        return arange(start, key.stop, step)
    count = int(abs(step))
    counts = arange(count, dtype=np.result_type(start, key.stop, abs(step)))
    return counts * ((key.stop - start) / float(max(count - 1, 1))) + start


class _GridMaker:
    """As ``numpy.mgrid``, or if `sparse` as ``numpy.ogrid``."""

    def __init__(self, sparse: bool) -> None:
        self.sparse = sparse

    @numbered
    def __getitem__(self, key: Any) -> Any:
        if running := solo.get():
            return (running.xp.ogrid if self.sparse else running.xp.mgrid)[key]
        if isinstance(key, slice):
            return spaced(key)
        plain = [slice(*with_plain_arrays((cut.start, cut.stop, cut.step))) for cut in key]
        vectors = list(np.ogrid[tuple(plain)])
        if self.sparse:
            return _grid(vectors, True, {})
        mesh, layout = site(tuple([vector.size for vector in vectors]))
        stacked = empty(mesh, stacked_layout(layout, len(vectors)), vectors[0].dtype)
        for axis, vector in enumerate(vectors):
            stacked[axis] = vector
        return stacked


CREATORS.update(mgrid=_GridMaker(sparse=False), ogrid=_GridMaker(sparse=True))
