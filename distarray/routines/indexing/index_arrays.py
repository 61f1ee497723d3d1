"""Functions that make or convert arrays of indices."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.operands import arrays, as_array, operand, proxy
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.layout.boxes import Shape
from distarray.primitives.mapping.elementwise import elementwise
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.primitives.selecting import compaction
from distarray.primitives.selecting.bounds import as_intp, check_extremes
from distarray.routines.mathematics.elementwise import pointwise


def integers(value: Any, mesh: DeviceMesh) -> DistArray:
    """An argument that holds indices or counts, as an array of them. It is only for reading."""
    array = operand(value, mesh)
    if isinstance(value, (DistArray, np.ndarray)):
        np.empty(0, array.dtype).astype(np.intp, casting="same_kind")
    return as_intp(as_array(array, mesh))


def check_range(indices: Sequence[DistArray], lengths: Sequence[int], complaint: str) -> None:
    """Raise `ValueError` on all ranks unless `indices` are in range of their `lengths`."""

    def check(k: int, index: int) -> None:
        if not 0 <= index < lengths[k]:
            raise ValueError(f"{complaint}: {index} is not in range({lengths[k]})")

    check_extremes(indices, check)


def truth(x: DistArray) -> DistArray:
    """Which elements of `x` are non-zero, for reading."""
    if x.dtype.names:
        return pointwise(lambda block: block != np.zeros((), x.dtype), x)
    mask: DistArray = x.astype(bool, copy=False)
    return mask


@routine(np.nonzero)
def nonzero(a: DistArray) -> tuple[DistArray, ...]:
    np.nonzero(proxy(a, small=True))
    return tuple(compaction.nonzero(truth(a)))


@routine(np.flatnonzero)
def flatnonzero(a: DistArray) -> DistArray:
    flat: DistArray = truth(a).ravel()
    return compaction.nonzero(flat)[0]


@routine(np.argwhere)
def argwhere(a: DistArray) -> Any:
    if not a.ndim:
        return argwhere(a[None])[:, :0]
    return np.stack(nonzero(a)).T


def unravelled(indices: DistArray, shape: Shape, order: str = "C") -> tuple[DistArray, ...]:
    """The coordinates in `shape` of flat `indices`, which are in range."""

    def kernel(block: Block) -> tuple[Block, ...]:
        found = []
        for length in (shape[::-1] if order == "C" else shape)[:-1]:
            quotient = block // length
            found.append(block - quotient * length)
            block = quotient
        found.append(block.copy())
        return tuple(found[::-1] if order == "C" else found)

    return tuple(elementwise(kernel, [indices]))


@routine(np.unravel_index)
def unravel_index(indices: DistArray, shape: Any, order: Any = "C") -> Any:
    shape = as_shape(shape)
    np.unravel_index(np.zeros_like(proxy(indices, small=True)), shape, order)
    flat = as_intp(indices)
    check_range([flat], [prod(shape)], "index is out of bounds for the array")
    return tuple(map(scalar_if_0d, unravelled(flat, shape, order.upper()))) if shape else ()


@routine(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: Any = "C") -> Any:
    indices, dims = arrays(*multi_index), as_shape(dims)
    trials: Any = [np.zeros(min(index.size, 1), index.dtype) for index in indices]
    np.ravel_multi_index(trials, dims, mode, order)
    indices = list(map(as_intp, indices))
    modes = mode if isinstance(mode, (tuple, list)) else [mode] * len(dims)
    if strict := [k for k, each in enumerate(modes) if each in ("raise", None, 2)]:
        complaint = "invalid entry in coordinates array"
        check_range([indices[k] for k in strict], [dims[k] for k in strict], complaint)
    xp = indices[0]._mesh._backend.xp
    return scalar_if_0d(
        pointwise(lambda *blocks: xp.ravel_multi_index(blocks, dims, mode, order), *indices)
    )


@routine(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    key = []
    for axis, line in enumerate(args):
        if not isinstance(line, DistArray):
            (line,) = np.ix_(line)
        elif line.ndim != 1:
            raise ValueError("Cross index must be 1 dimensional")
        elif line.dtype == bool:
            (line,) = line.nonzero()
        key.append(line[tuple([slice(None) if k == axis else None for k in range(len(args))])])
    return tuple(key)
