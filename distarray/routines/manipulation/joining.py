"""Joining arrays. Each is assigned to its place in the result, so only what is misplaced moves."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.construction import empty
from distarray.arrays.operands import arrays as on_one_mesh
from distarray.arrays.operands import as_array, mesh_of, store
from distarray.arrays.registry import routine
from distarray.backends.host import DType
from distarray.graph.sharded import Form
from distarray.graph.unread import unread_among
from distarray.layout.box_layout import Layout
from distarray.layout.caches import cached, charge
from distarray.layout.plans.growth import joined_layout
from distarray.layout.plans.views import Selection
from distarray.layout.strides import Strides, result_strides
from distarray.primitives.movement.parts import assign_parts
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import at_least, ravel

_VOTERS = 16
"""How many of the parts decide the result's memory order. NumPy's iterator takes only so many."""
_PART_BYTES = 1 << 8


def _listed(parts: Any) -> list[Any]:
    if not hasattr(parts, "__getitem__"):
        raise TypeError("arrays to join must be passed as a sequence, such as a list or a tuple")
    return list(parts)


@cached
def _plan(
    forms: tuple[Form, ...], axis: int, dtype: Any, casting: Any
) -> tuple[Layout, DType, Strides, list[Selection]]:
    """The layout, dtype and strides of the result, and the place of each part in it."""
    charge(_PART_BYTES * len(forms))
    shapes = [x.layout.shape for x in forms]
    if shapes and shapes[0]:
        axis = normalize_axis_index(axis, len(shapes[0]))
    hollow = [  # Arrays that are empty along the axis are enough to check shapes and dtypes.
        np.empty([0 if k == axis else n for k, n in enumerate(own)], x.dtype)
        for x, own in zip(forms, shapes)
    ]
    sample = np.concatenate(hollow, axis, dtype=dtype, casting=casting)
    edges = list(accumulate([own[axis] for own in shapes], initial=0))
    before, after = sample.shape[:axis], sample.shape[axis + 1 :]
    layout = joined_layout([x.layout for x in forms], (*before, edges[-1], *after), axis)
    strides = None
    if any([x.strides for x in forms]) and not layout.replicated:
        voters = [(x.layout.shape, x.strides) for x in forms if x.layout.size][:_VOTERS]
        strides = result_strides(layout.shape, tuple(voters))
    places: list[Selection] = [
        (*map(range, before), range(*cut), *map(range, after)) for cut in pairwise(edges)
    ]
    return layout, sample.dtype, strides, places


@routine(np.concatenate)
def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    given = _listed(arrays)
    mesh = mesh_of(given, out)
    parts = [as_array(part, mesh) for part in given]
    if out is not None and dtype is not None:
        raise TypeError("concatenate() takes `out` or `dtype`, not both")
    dtype = dtype if out is None else out.dtype
    if axis is None:
        weak: Any = [p if np.isscalar(p) else np.empty(0, x.dtype) for p, x in zip(given, parts)]
        dtype = np.concatenate(weak, axis=None, dtype=dtype, casting=casting).dtype
        parts, axis, casting = list(map(ravel, parts)), 0, "unsafe"
    forms = tuple([x._form or x._describe() for x in parts])
    # A cast that was asked for may warn, and must do so each time.
    plan = _plan if dtype is None and type(axis) is int else _plan.__wrapped__
    layout, dtype, strides, places = plan(forms, axis, dtype, casting)
    result = empty(mesh, layout, dtype)
    assign_parts(result, [(place, x, None) for place, x in zip(places, parts) if x.size])
    result._strides = strides
    return store(out, result)


def _join(parts: list[Any], axis: int | None, **options: Any) -> Any:
    """`concatenate`, unless some parts are still in their files and have a rule of their own."""
    join: Any = np.concatenate if unread_among(parts) else concatenate
    return join(parts, axis, **options)


@routine(np.stack)
def stack(arrays: Any, axis: int = 0, out: Any = None, **options: Any) -> Any:
    parts = on_one_mesh(*_listed(arrays))
    if len({x.shape for x in parts}) != 1:
        raise ValueError("stack needs one or more arrays, and all must have the same shape")
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    raised: list[Any] = [x[(*[slice(None)] * axis, None)] for x in parts]
    return _join(raised, axis, out=out, **options)


def _raised(parts: Any, ndim: int) -> list[Any]:
    return [at_least(x, ndim) for x in on_one_mesh(*_listed(parts))]


@routine(np.hstack)
def hstack(tup: Any, **options: Any) -> Any:
    parts = _raised(tup, 1)
    return _join(parts, int(bool(parts) and parts[0].ndim > 1), **options)


@routine(np.vstack)
def vstack(tup: Any, **options: Any) -> Any:
    return _join(_raised(tup, 2), 0, **options)


@routine(np.dstack)
def dstack(tup: Any) -> Any:
    return _join(_raised(tup, 3), 2)


@routine(np.column_stack)
def column_stack(tup: Any) -> Any:
    return _join([x[:, None] if x.ndim == 1 else x for x in _raised(tup, 1)], 1)


@routine(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return _join(on_one_mesh(arr, values), axis)


def _nesting(item: Any) -> tuple[int, int]:
    """How deep the lists of `item` go, and the most axes of any array in them."""
    if isinstance(item, tuple):
        raise TypeError("np.block arranges blocks by lists only; a tuple is not taken as an array")
    if not isinstance(item, list):
        return 0, np.ndim(item)
    found = list(map(_nesting, item))
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("the lists of np.block must be non-empty and nested equally deep")
    return found[0][0] + 1, max([ndim for _, ndim in found])


@routine(np.block)
def block(arrays: Any) -> Any:
    mesh, (depth, ndim) = mesh_of(arrays), _nesting(arrays)

    def joined(item: Any, levels: int) -> Any:
        if levels:
            return concatenate([joined(inner, levels - 1) for inner in item], -levels)
        x = as_array(item, mesh)
        return views.with_new_axes(x, range(max(depth, ndim) - x.ndim))

    return joined(arrays, depth) if depth else arrays.copy()
