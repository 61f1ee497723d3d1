"""Views, and other rearrangements of one array."""

import operator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from distarray.autodiff.cotangents import Scatter
from distarray.autodiff.recording import apply, as_arrays
from distarray.autodiff.table import define, expand
from distarray.autodiff.tape import innermost, refuse


def _as_it_was(g: Any, home: Any) -> Any:
    return np.reshape(g, home.shape)


def _untransposed(g: Any, axes: Any = None) -> Any:
    order = None if axes is None else np.argsort(normalize_axis_tuple(axes, g.ndim)).tolist()
    return np.transpose(g, order)


def _from_diagonal(g: Any, home: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    total, steps, offset = home.zeros(g), np.arange(g.shape[-1]), operator.index(offset)
    matrices = np.moveaxis(total, (axis1, axis2), (-2, -1))
    matrices[..., steps + max(-offset, 0), steps + max(offset, 0)] = g
    return total


def _from_windows(g: Any, home: Any, window_shape: Any, axis: Any = None) -> Any:
    every = range(home.ndim) if axis is None else axis
    axes, total = normalize_axis_tuple(every, home.ndim, allow_duplicate=True), home.zeros(g)
    for offsets in np.ndindex(g.shape[home.ndim :]):
        starts = [sum([n for n, a in zip(offsets, axes) if a == k]) for k in range(home.ndim)]
        part = total[tuple([slice(start, start + n) for start, n in zip(starts, g.shape)])]
        part += g[(..., *offsets)]
    return total


def _rolled_back(g: Any, shift: Any, axis: Any = None) -> Any:
    return np.roll(g, np.negative(np.asarray(shift, np.int64)).tolist(), axis)


def _reshape(a: Any, shape: Any, copy: bool | None = None) -> Any:
    return a.reshape(shape) if copy is None else a.reshape(shape, copy=copy)


def _ravel(a: Any) -> Any:
    return a.ravel()


define(operator.getitem, "a key", view=True, takes="multiple", a=lambda g, key: Scatter(key, g))
define((_reshape, _ravel), "a shape copy", view=True, a=_as_it_was)
define((np.squeeze, np.expand_dims), "a axis", view=True, a=_as_it_was)
_transposing = partial(define, view=True, takes="terms")
_transposing(np.transpose, "a axes", a=_untransposed)
_transposing(np.swapaxes, "a axis1 axis2", a=lambda g, axis1, axis2: np.swapaxes(g, axis1, axis2))
_transposing((np.matrix_transpose, np.linalg.matrix_transpose), "x", x=lambda g: g.mT)
define(
    np.moveaxis,
    "a source destination",
    view=True,
    a=lambda g, source, destination: np.moveaxis(g, destination, source),
)
define(np.flip, "m axis", view=True, m=lambda g, axis=None: np.flip(g, axis))
define(np.rot90, "m k axes", view=True, m=lambda g, k=1, axes=(0, 1): np.rot90(g, -int(k), axes))
define(np.broadcast_to, "array shape subok", view=True, array=lambda g: g)
define(np.real, "val", view=True, val=lambda g: g)
define(np.imag, "val", view=True, val=lambda g: -1j * g)
define(np.diagonal, "a offset axis1 axis2", view=True, a=_from_diagonal)
define(np.lib.stride_tricks.sliding_window_view, "x window_shape axis", view=True, x=_from_windows)
define(np.roll, "a shift axis", takes="multiples", a=_rolled_back)
define(np.triu, "m k", m=lambda g, k=0: np.triu(g, k))
define(np.tril, "m k", m=lambda g, k=0: np.tril(g, k))


def _in_columns(a: Any, order: Any) -> bool:
    """Whether `order` reads `a` with its first index fastest."""
    order, flags = (order or "C").upper(), innermost(a).flags
    if order == "K" and not (flags.c_contiguous or flags.f_contiguous):
        refuse("order='K' has no derivative rule for an array that is not contiguous")
    return bool(order == "F" or (order in "AK" and flags.fnc))


@expand(np.reshape, always=True)
def _reshape_in_order(a: Any, /, shape: Any, order: Any = "C", *, copy: Any = None) -> Any:
    shape = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    if _in_columns(a, order):
        return apply(_reshape, (a.T, shape[::-1], copy), {}).T
    return apply(_reshape, (a, shape, copy), {})


@expand(np.ravel, always=True)
def _ravel_in_order(a: Any, order: Any = "C") -> Any:
    return apply(_ravel, (a.T if _in_columns(a, order) else a,), {})


expand(np.flipud, always=True)(lambda m: np.flip(m, 0))
expand(np.fliplr, always=True)(lambda m: np.flip(m, 1))
expand(np.linalg.diagonal, always=True)(lambda x, *, offset=0: np.diagonal(x, offset, -2, -1))


def _at_least(function: Any, *keys: Any) -> None:
    """`keys` add the missing axes to an array that has none, one, and so on."""

    @expand(function, always=True)
    def at_least(*arrays: Any) -> Any:
        made = [x[keys[x.ndim]] if x.ndim < len(keys) else x for x in as_arrays(*arrays)]
        return made[0] if len(made) == 1 else tuple(made)


_at_least(np.atleast_1d, None)
_at_least(np.atleast_2d, (None, None), None)
_at_least(np.atleast_3d, (None, None, None), (None, ..., None), (..., None))


@expand(np.broadcast_arrays, always=True)
def _broadcast_arrays(*arrays: Any) -> Any:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple([x if np.shape(x) == shape else np.broadcast_to(x, shape) for x in arrays])


def along(a: Any, axis: int, index: Any) -> Any:
    """`a` indexed along one axis."""
    return a[(slice(None),) * normalize_axis_index(axis, a.ndim) + (index,)]


@expand(np.array_split, always=True)
def _array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if np.ndim(indices_or_sections):
        edges = [0, *map(operator.index, indices_or_sections), None]
    else:
        parts = np.array_split(np.broadcast_to(0, ary.shape[axis]), indices_or_sections)
        edges = [0, *np.cumsum(list(map(len, parts))).tolist()]
    return [along(ary, axis, slice(a, b)) for a, b in pairwise(edges)]


# NumPy's own code for these converts no argument, and only calls functions that have rules.
_function: Any
for _function in (np.split, np.vsplit, np.hsplit, np.dsplit, np.unstack, np.rollaxis):
    expand(_function, always=True)(_function.__wrapped__)
