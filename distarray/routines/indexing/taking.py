"""Taking and putting elements by their numbers."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.operands import arrays, as_array, mesh_of, operands, proxy, store, writable
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import grid_of
from distarray.graph.storage import check_writeable
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, broadcast_shapes
from distarray.layout.grid import default_layout
from distarray.layout.plans.alignment import broadcast_labels
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.redistribution import gridded, replicated
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.primitives.selecting.bounds import as_intp, resolved
from distarray.primitives.selecting.compaction import lies_in_runs
from distarray.primitives.selecting.routing import flat_positions
from distarray.routines.indexing.brackets import assignable
from distarray.routines.indexing.index_arrays import check_range, integers, unravelled
from distarray.routines.indexing.keys import key_along
from distarray.routines.mathematics.elementwise import copyto, pointwise
from distarray.routines.memory_order import c_ordered


def _moded(indices: DistArray, length: int, mode: Any) -> DistArray:
    """`indices`, brought into range if `mode` says so."""
    np.take(np.zeros(1), 0, mode=mode)
    if not length or mode in ("raise", None, 2):
        return indices
    moded: Any = indices % length if mode in ("wrap", 1) else np.clip(indices, 0, length - 1)
    return as_array(moded, indices._mesh)


def _flattened(x: DistArray, indices: DistArray) -> tuple[DistArray, tuple[DistArray, ...]]:
    """`x` or a view of it, and the key for the elements that have these numbers in C order."""
    if x.ndim == 1 or (x._strides is None and lies_in_runs(x, x.ndim)):
        return x.reshape(-1), (indices,)
    return x, unravelled(resolved([indices], [0], [x.size])[0], x.shape)


def _take_within_blocks(x: DistArray, indices: DistArray, axis: int) -> DistArray:
    """``take`` along an `axis` that is not cut, by a vector of `indices` for all ranks."""
    labels = tuple(range(x.ndim))
    (indices,) = resolved([replicated(indices)], [axis], [x.shape[axis]])
    shape = (*x.shape[:axis], indices.size, *x.shape[axis + 1 :])
    result = Result((*labels[:axis], None, *labels[axis + 1 :]), shape, x.dtype)

    def kernel(block: Block) -> Block:
        return block.take(indices._block, axis)

    return apply(kernel, [x], [labels], [result], whole=[axis])[0]


@routine(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    mesh = mesh_of(a, indices, out)
    x, indices = as_array(a, mesh), integers(indices, mesh)
    x = x if x.ndim else x[None]
    if axis is None:
        x, key = _flattened(x, _moded(indices, x.size, mode))
        return store(out, c_ordered(x[key]) if indices.ndim else scalar_if_0d(x[key].copy()))
    axis = normalize_axis_index(axis, x.ndim)
    indices = _moded(indices, x.shape[axis], mode)
    by_rows = lies_in_runs(x, x.ndim) and grid_of(x).splits[0].dims
    if by_rows and axis and indices.ndim == 1 and indices.size and x.size:
        return store(out, _take_within_blocks(x, indices, axis))
    result = x[(*[slice(None)] * axis, indices)]
    return store(out, c_ordered(result) if indices.ndim else scalar_if_0d(result.copy()))


def _along_axis(arr: Any, indices: Any, axis: Any) -> tuple[DistArray, DistArray, int]:
    x, index = arrays(arr, indices)
    if index.dtype.kind not in "iu":
        raise IndexError("`indices` must be an integer array")
    if index.ndim != x.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    return x, index, normalize_axis_index(axis, x.ndim)


def _flat_indices(indices: Any) -> Any:
    if np.ndim(indices) != 1:
        raise ValueError("when axis=None, `indices` must have a single dimension.")
    return indices


@routine(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None:
        return take_along_axis(np.ravel(arr), _flat_indices(indices), 0)
    x, index, axis = _along_axis(arr, indices, axis)
    x = gridded(x)
    lanes = [(*each.shape[:axis], 1, *each.shape[axis + 1 :]) for each in (x, index)]
    fits = all([n == m or 1 in (n, m) for n, m in zip(*lanes)])
    if grid_of(x).splits[axis].dims or not (fits and x.size and index.size):
        return c_ordered(x[key_along(x.shape, index, axis)])
    shape = broadcast_shapes(lanes[0], index.shape)
    labels: list[list[Any]] = [list(broadcast_labels(each.shape, shape)) for each in (x, index)]
    labels[0][axis] = "lane"
    xp = x._mesh._backend.xp
    return apply(
        lambda block, local: xp.take_along_axis(block, local, axis),
        [x, *resolved([index], [axis], [x.shape[axis]])],
        list(map(tuple, labels)),
        [Result(tuple(range(x.ndim)), shape, x.dtype)],
        whole=["lane"],
    )[0]


@routine(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    x = writable(arr, mesh_of(arr, indices, values))
    if axis is None:
        x, key = _flattened(x, _along_axis(proxy(x).reshape(-1), _flat_indices(indices), 0)[1])
        x[key] = values
    else:
        _, index, axis = _along_axis(x, indices, axis)
        x[key_along(x.shape, index, axis)] = values


def _cycled(values: DistArray, layout: Layout) -> Any:
    """The elements of `values`, begun anew as often as it takes to fill the shape of `layout`."""
    if values.size == 1:
        return values.reshape(())
    if values.size >= layout.size:
        first = values if values.size == layout.size else values.ravel()[: layout.size]
        return first.reshape(layout.shape)
    mesh = values._mesh

    def fill(block: Block, box: Box) -> None:
        block[...] = flat_positions(box, layout.shape, mesh._backend) % values.size

    return values.ravel()[generate(mesh, layout.reduced, np.dtype(np.intp), fill)]


def _target(name: str, a: Any, mesh: DeviceMesh) -> DistArray:
    if not isinstance(a, (DistArray, np.ndarray)):
        raise TypeError(f"{name}: argument 1 must be an array, not {type(a).__name__}")
    x = writable(a, mesh)
    check_writeable(x)
    return x if x.ndim else x[None]


@routine(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    mesh = mesh_of(a, ind, v)
    x, indices = _target("put", a, mesh), integers(ind, mesh)
    values = as_array(assignable(v, x), mesh)
    if indices.size and not x.size:
        raise IndexError("cannot replace elements of an empty array")
    if indices.size and values.size:
        x, key = _flattened(x, _moded(indices, x.size, mode))
        x[key] = _cycled(values, indices._layout)


def _masked(name: str, a: Any, mask: Any, values: Any) -> tuple[DistArray, DistArray, DistArray]:
    mesh = mesh_of(a, mask, values)
    x, mask = _target(name, a, mesh), as_array(mask, mesh)
    if mask.size != x.size:
        raise ValueError(f"{name}: mask and data must be the same size")
    if isinstance(values, (DistArray, np.ndarray)) and not getattr(values, "_scalar", False):
        np.empty(0, values.dtype).astype(x.dtype, casting="safe")
    return x, mask.astype(bool, copy=False).reshape(x.shape), as_array(assignable(values, x), mesh)


@routine(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    x, mask, values = _masked("putmask", a, mask, values)
    if values.size:
        copyto(x, _cycled(values, x._layout), "unsafe", mask)


@routine(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    x, mask, values = _masked("place", arr, mask, vals)
    count = 1 if values.size == 1 else int(mask.sum())
    if count and not values.size:
        raise ValueError("Cannot insert from an empty array!")
    x[mask] = _cycled(values, default_layout(x._mesh._shape, (count,)))


@routine(np.choose)
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    mesh = mesh_of(a, choices, out)
    index, *options = operands(as_array(a, mesh), *choices)
    np.choose(np.zeros(0, index.dtype), [0] * len(options), mode=mode)
    index = as_intp(index)
    if mode in ("raise", None, 2):
        check_range([index], [len(options)], "invalid entry in choice array")
    xp = mesh._backend.xp
    result = pointwise(lambda block, *blocks: xp.choose(block, blocks, mode=mode), index, *options)
    return store(out, scalar_if_0d(c_ordered(result)))
