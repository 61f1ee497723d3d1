"""Arrays made of shifted, repeated or scaled copies of another."""

import operator
from itertools import product
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.construction import empty
from distarray.arrays.local_blocks import as_shape
from distarray.arrays.operands import arrays, as_array, mesh_of
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends.programs import cast_to
from distarray.graph.sharded import grid_of
from distarray.layout.caches import cached
from distarray.layout.grid import GridLayout
from distarray.layout.plans.growth import spread_along
from distarray.primitives.binding import bind
from distarray.primitives.movement.parts import assign_parts
from distarray.primitives.movement.redistribution import assign, gridded, redistribute, reduced
from distarray.primitives.viewing import views
from distarray.routines.creation.basics import zeros
from distarray.routines.manipulation.axes import ravel, reshape
from distarray.routines.manipulation.joining import concatenate
from distarray.routines.mathematics.elementwise import copy
from distarray.routines.memory_order import c_ordered, strides_for

_INTEGERS = {int, np.int64}


@routine(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> DistArray:
    """The result has the layout of `a`; only what crosses the edge of a block is sent."""
    if getattr(shift, "ndim", None) == 0 and shift.dtype.kind in "iu":
        shift = int(shift)
    x = reduced(a if type(a) is DistArray and type(shift) is int else arrays(a, shift)[0])
    if axis is None:
        rolled = reshape(roll(ravel(x), shift, 0), x.shape)
        return rolled if rolled._layout is x._layout else redistribute(rolled, x._layout)
    shifts = _shifts.__wrapped__(x.shape, shift, axis)
    if not x._layout.replicated:
        result = bind(cast_to(x.dtype), (x,), x, None, shifts)
        if result is not None:
            return result
        # Parts of rows would have to be packed and unpacked, so whole ones travel first.
        cut = x._layout.sharded_axes if isinstance(x._layout, GridLayout) else ()
        far = tuple([amount * (k in cut) for k, amount in enumerate(shifts)])
        if any(far) and far != shifts:
            axes = tuple(range(x.ndim))
            return roll(roll(x, far, axes), tuple(np.subtract(shifts, far).tolist()), axes)
    result = empty(x._mesh, x._layout, x.dtype)
    parts = [
        (tuple([new for _, new in corner]), x, tuple([old for old, _ in corner]))
        for corner in product(*map(_wrapped_stretches, x.shape, shifts))
    ]
    assign_parts(result, parts)
    if not result._layout.replicated:
        result._strides = strides_for("K", x)
    return result


@entrance(np.roll)
def _enter_roll(a: DistArray, shift: Any, axis: Any = None) -> Any:
    axis = 0 if axis is None and a.ndim == 1 else axis
    if type(shift) is type(axis) is tuple:
        if not _INTEGERS.issuperset(map(type, shift + axis)):
            return None
    elif type(axis) is not int or type(shift) not in _INTEGERS:
        return None
    shifts = _shifts(a.shape, shift, axis)
    return door(cast_to(a.dtype), Roles.UNARY, ENTRANCE_DEPTH, shifts)(a)


@cached
def _shifts(shape: tuple[int, ...], shift: Any, axis: Any) -> tuple[int, ...]:
    """How far each axis is rolled, less whole turns."""
    pairs = np.broadcast(np.asarray(shift), normalize_axis_tuple(axis, len(shape), None, True))
    if pairs.ndim > 1:
        raise ValueError("'shift' and 'axis' should be scalars or 1D sequences")
    shifts = [0] * len(shape)
    for amount, along in pairs:
        shifts[along] += int(amount)
    return tuple([amount % (length or 1) for amount, length in zip(shifts, shape)])


def _wrapped_stretches(length: int, shift: int) -> list[tuple[range, range]]:
    """Where each unbroken stretch of a rolled axis comes from, and where it goes."""
    both = (
        (range(length - shift), range(shift, length)),
        (range(length - shift, length), range(shift)),
    )
    return [pair for pair in both if pair[0]]


@routine(np.tile)
def tile(A: Any, reps: Any) -> DistArray:
    x, counts = arrays(A, reps)[0], as_shape(np.asarray(reps).tolist())
    x = views.with_new_axes(x, range(len(counts) - x.ndim))
    repeats = [(axis, n) for axis, n in enumerate(counts, x.ndim - len(counts)) if n != 1]
    if not repeats:
        return copy(x)
    x = gridded(x)
    sharded = grid_of(x).sharded_axes
    # Data moves only along sharded axes, so those go first, while there is least of it.
    for axis, count in sorted(repeats, key=lambda repeat: repeat[0] not in sharded):
        x = _repeated(x, axis, count)
    return c_ordered(x) if x._strides else x


def _repeated(x: DistArray, axis: int, count: int) -> DistArray:
    """`count` copies of `x`, end to end along `axis`."""
    layout, length = grid_of(x), x.shape[axis]
    dims = (*layout.splits[axis].dims, *[dim for dim, _ in layout.owners])
    if 0 < count < 4 * prod([layout.mesh_shape[dim] for dim in dims]) and dims:
        joined: DistArray = concatenate([x] * count, axis)
        return joined
    # There are enough copies for each rank to make whole ones, after fetching the axis once.
    x = views.with_new_axes(x, [axis])
    layout = grid_of(x).with_axis(axis, count).with_axis(axis + 1, length)
    copies = empty(x._mesh, spread_along(layout, axis, dims) if dims else layout, x.dtype)
    assign(copies, x)
    return reshape(copies, (*x.shape[:axis], count * length, *x.shape[axis + 2 :]))


@routine(np.resize)
def resize(a: DistArray, new_shape: Any) -> DistArray:
    shape = as_shape(new_shape)
    size = prod(shape)
    if not a.size or not size:
        return zeros(shape, a.dtype, mesh=a._mesh)
    return reshape(tile(ravel(a)[:size], -(-size // a.size))[:size], shape)


@routine(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    mesh = mesh_of(a, b, out)
    left, right = [x if x.ndim == 1 else x.ravel() for x in (as_array(a, mesh), as_array(b, mesh))]
    return np.multiply(left[:, None], right[None, :], out=out)


@routine(np.kron)
def kron(a: Any, b: Any) -> Any:
    left, right = arrays(a, b)
    if not left.ndim or not right.ndim:
        return left * right
    ndim = max(left.ndim, right.ndim)
    left, right = (views.with_new_axes(x, range(ndim - x.ndim)) for x in (left, right))
    shape = tuple(map(operator.mul, left.shape, right.shape))
    coarse = views.with_new_axes(left, range(1, 2 * ndim, 2))
    return reshape(coarse * views.with_new_axes(right, range(0, 2 * ndim, 2)), shape)
