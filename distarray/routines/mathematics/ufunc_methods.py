"""``ufunc.outer`` and ``ufunc.reduceat``."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.operands import as_array, mesh_of, store
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.backends.reducers import identity, partial_op
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.routines.mathematics.reductions import working_dtype


@routine(np.ufunc.outer)
def outer(ufunc: np.ufunc, a: Any, b: Any, /, **kwargs: Any) -> Any:
    mesh = mesh_of(a, b, *kwargs.values())
    x, y = as_array(a, mesh), as_array(b, mesh)
    return ufunc(x[(..., *[None] * y.ndim)], y, **kwargs)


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
    for index in starts[(starts < 0) | (starts >= length)][:1]:
        raise IndexError(f"index {index} out-of-bounds in {ufunc.__name__}.reduceat [0, {length})")
    stops = np.maximum(np.append(starts[1:], length), starts + 1)

    def kernel(block: Block, cuts: dict[int, tuple[int, int]]) -> Block:
        first, last = cuts[axis]
        if op is None or last - first == length:
            return ufunc.reduceat(block, backend.adopt(starts), axis, dtype)
        # This block's share of each run.
        bounds = np.clip(np.stack([starts, stops], 1), first, last) - first
        lanes, hit = (
            backend.xp.moveaxis(block, axis, 0),
            np.flatnonzero(bounds[:, 0] < bounds[:, 1]),
        )
        shares = backend.empty((len(starts), *lanes.shape[1:]), result_type)
        shares[...], edges = identity(op, result_type), bounds[hit].ravel()
        # A bound must be a valid index. The last may be left out, but others need padding.
        if (edges[:-1] == len(lanes)).any():
            lanes = backend.xp.concatenate([lanes, lanes[:1]])
        elif len(hit) and edges[-1] == len(lanes):
            edges = edges[:-1]
        if len(hit):
            shares[hit] = ufunc.reduceat(lanes, backend.adopt(edges), 0, dtype)[::2]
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
    )
    return store(out, reduce_in_place(result))
