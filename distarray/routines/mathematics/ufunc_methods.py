"""``ufunc.outer`` and ``ufunc.reduceat``."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.operands import as_array, mesh_of, store
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends.host import Block
from distarray.backends.reducers import identity, partial_op
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.primitives.selecting.bounds import greatest
from distarray.routines.mathematics.reductions import working_dtype


@routine(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    mesh = mesh_of(a, b, *kwargs.values())
    x, y = as_array(a, mesh), as_array(b, mesh)
    return ufunc(_before(x, y), y, **kwargs)


@entrance(np.ufunc.outer)
def _enter_outer(ufunc: np.ufunc, a: DistArray, b: Any, /, **kwargs: Any) -> Any:
    if kwargs or type(b) is not DistArray or ufunc.nout > 1:
        return None
    return door(ufunc, Roles.FORWARD, ENTRANCE_DEPTH)(_before(a, b), b)


def _before(x: DistArray, y: DistArray) -> Any:
    """`x` with a new last axis for each axis of `y`."""
    return x[(slice(None),) * x.ndim + (None,) * y.ndim]


@routine(np.ufunc.reduceat)
def reduceat(
    ufunc: np.ufunc, array: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    out = out[0] if isinstance(out, tuple) else out
    x = as_array(array, mesh_of(array, indices, out))
    backend, dtype = x._mesh._backend, working_dtype(ufunc, x, dtype, out)
    starts = np.asarray(indices, None if hasattr(indices, "dtype") else np.intp)
    starts = starts.astype(np.intp, casting="safe")
    trial = np.ones([1] * x.ndim, x.dtype)
    result_type = ufunc.reduceat(trial, np.zeros([1] * starts.ndim, int), axis, dtype).dtype
    axis = normalize_axis_index(axis, x.ndim)
    length, op = x.shape[axis], partial_op(ufunc)
    if starts.size and greatest(starts) >= length:
        index = starts[(starts < 0) | (starts >= length)][0]
        raise IndexError(f"index {index} out-of-bounds in {ufunc.__name__}.reduceat [0, {length})")

    def kernel(block: Block, cuts: dict[int, tuple[int, int]]) -> Block:
        first, last = cuts[axis]
        if op is None or last - first == length:
            return ufunc.reduceat(block, backend.adopt(starts), axis, dtype)
        lanes = backend.xp.moveaxis(block, axis, 0)
        shares = backend.empty((len(starts), *lanes.shape[1:]), result_type)
        # A run has its start in the block, or comes from before it and goes on into it.
        goes_on = np.append(starts[1:] > first, True)[: len(starts)]
        hit = (starts < last) & ((starts >= first) | goes_on)
        if hit.any():
            a, b = int(hit.argmax()), len(hit) - int(hit[::-1].argmax())
            edges = np.append(starts[a:b], starts[b] if b < len(starts) else last)
            edges -= first
            edges.clip(0, len(lanes), out=edges)
            # An edge must be a valid index. The last may be left out, but others need padding.
            if edges[:-1].max() == len(lanes):
                lanes = backend.xp.concatenate([lanes, lanes[:1]])
            elif edges[-1] == len(lanes):
                edges = edges[:-1]
            shares[a:b] = ufunc.reduceat(lanes, backend.adopt(edges), 0, dtype)[: b - a]
        shares[backend.adopt(~hit)] = identity(op, result_type)
        return backend.xp.moveaxis(shares, 0, axis)

    labels = tuple([None if k == axis else k for k in range(x.ndim)])
    shape = tuple([len(starts) if k == axis else n for k, n in enumerate(x.shape)])
    (result,) = apply(
        kernel,
        [x],
        [tuple(range(x.ndim))],
        [Result(labels, shape, result_type)],
        whole=() if op else [axis],
        op=op or "sum",
        locate=True,
        may_raise=ufunc is np.power,
    )
    return store(out, reduce_in_place(result))
