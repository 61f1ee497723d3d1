"""Reductions of groups, with one exchange for all groups, and xarray's own reduction on each rank.

Each group is first brought together. Either every rank gets all groups for its part of another
dimension, or, where that would move more or there is none, ranks get whole groups.
"""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import xarray as xr

from distarray.arrays.array import DistArray
from distarray.comm.agreement import together
from distarray.graph.sharded import assemble, grid_of
from distarray.layout.grid import replicated_layout, sized_split
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.streaming.arrays import is_streamed
from distarray.streaming.groups import reduce_groups_in_slabs
from distarray.supervision.solo import alone
from distarray.xarray import internals
from distarray.xarray.stored import is_spread

Reducer = Callable[[xr.Variable, list[Hashable]], xr.Variable]
"""Reduces a plain variable over some of its dimensions."""

_TOLERATED = 1.4
"""How far beyond an even share a rank's groups may go, unless the array is small."""
_SMALL_BYTES = 1 << 20
_SAMPLE_LENGTH = 8
_OF_XARRAY = "array_all array_any count first last max mean median min prod std sum var"
_OF_NUMPY = (
    "all amax amin any argmax argmin count_nonzero max mean median min nanargmax nanargmin nanmax "
    "nanmean nanmedian nanmin nanpercentile nanprod nanquantile nanstd nansum nanvar percentile "
    "prod ptp quantile std sum var"
)
_REDUCTIONS = [getattr(internals.duck_array_ops, name) for name in _OF_XARRAY.split()]
_REDUCTIONS += [getattr(np, name) for name in _OF_NUMPY.split()]


class _Unsuited(Exception):
    """All ranks must reduce group by group: a few hold most of the data, or a sample fails."""


def is_plain_reduction(function: Any, options: Mapping[str, Any]) -> bool:
    """Whether `function` is known to look along its ``axis`` alone, so that the rest may be split.

    Any other gets whole groups, as distributed arrays.
    """
    known = any([function is each for each in _REDUCTIONS])
    return known and not any([np.ndim(value) for value in options.values()])


def reduce_groups(
    grouped: Any, reducer: Reducer, dim: Any, keep_attrs: bool, numeric_only: bool, **coords: Any
) -> Any:
    """What xarray's ``grouped.reduce`` gives, or NotImplemented if its own loop will do."""
    obj, along = grouped._obj, grouped._group_dim
    is_array = isinstance(obj, xr.DataArray)
    variables = {None: obj.variable} if is_array else {k: obj.variables[k] for k in obj.data_vars}
    if not any(map(is_spread, variables.values())):
        return NotImplemented
    dims = [along] if dim is None else list(obj.dims) if dim is ... else dim
    dims = list(dims) if isinstance(dims, (list, tuple, set)) else [dims]
    groups = [each for each in grouped.encoded.group_indices if each]
    if along not in dims or not all([d in obj.dims for d in dims]) or not groups:
        return NotImplemented
    (label,) = grouped.encoded.unique_coord.dims
    results = {}
    for name, variable in variables.items():
        own = [d for d in variable.dims if d in dims]
        if numeric_only and own and not internals.is_numeric(variable):
            continue
        try:
            results[name] = _reduced(variable, reducer, own, along, groups, label)
        except _Unsuited:
            return NotImplemented
    kept = obj.coords.to_dataset().drop_dims(dims, errors="ignore").coords
    if coords:  # A quantile's own coordinate, which in xarray ousts all that are scalars.
        kept = kept.to_dataset().drop_vars([k for k, v in kept.items() if not v.ndim]).coords
    result: Any
    if is_array:
        result = xr.DataArray(results[None], kept, name=obj.name).assign_coords(coords)
        result = grouped._restore_dim_order(result)
    else:
        result = xr.Dataset(results, kept, obj.attrs if keep_attrs else None).assign_coords(coords)
    result = result.assign_coords(grouped.encoded.coords)
    result = grouped._maybe_reindex(grouped._maybe_unstack(result))
    if isinstance(grouped, internals.Resample):
        result = result.drop_vars([grouped._dim], errors="ignore")
        result = result.rename({internals.RESAMPLE_DIM: grouped._dim})
    return result


def _reduced(
    variable: xr.Variable,
    reducer: Reducer,
    dims: list[Hashable],
    along: Hashable,
    groups: Sequence[Any],
    label: Hashable,
) -> Any:
    """The reduction of each group of `variable`, along a new first dimension `label`."""
    if along not in variable.dims:
        return xr.Variable.concat([reducer(variable, dims)] * len(groups), label)
    if not is_spread(variable) or not variable.size:
        parts = [reducer(variable[{along: group}], dims) for group in groups]
        return xr.Variable.concat(parts, label)
    x, axis = gridded(variable.data), variable.get_axis_num(along)
    backend = x._mesh._backend

    def reduce_one(block: Any) -> xr.Variable:
        return reducer(xr.Variable(variable.dims, block, variable.attrs), dims)

    # A few elements tell the result's dtype and dimensions.
    few = [min(n, _SAMPLE_LENGTH) if d in dims else 1 for d, n in variable.sizes.items()]
    try:
        with warnings.catch_warnings(action="ignore"):
            sample = reduce_one(np.ones(few, x.dtype))
    except Exception as error:
        raise _Unsuited from error
    sizes = {d: variable.sizes.get(d, n) for d, n in sample.sizes.items()}

    def kernel(block: Any, own: Sequence[Any] = groups) -> Any:
        block = backend.to_host(block)
        lengths = sizes | {d: n for d, n in zip(variable.dims, block.shape) if d in sizes}
        result = np.empty((len(own), *lengths.values()), sample.dtype)
        with alone("reducing groups", np):
            for k, group in enumerate(own):
                members = block[(*[slice(None)] * axis, _as_slice(group))]
                np.copyto(result[k, ...], reduce_one(members).data)
        return result

    shape = (len(groups), *sizes.values())
    if is_streamed(x):
        follow = [None if d in dims else 1 + list(sizes).index(d) for d in variable.dims]
        members = [_members(group, x.shape[axis]) for group in groups]
        data = reduce_groups_in_slabs(x, axis, members, kernel, follow, shape, sample.dtype)
        if data is None:
            raise _Unsuited
        return xr.Variable((label, *sizes), data, sample.attrs)
    room = max([n for d, n in variable.sizes.items() if d not in dims], default=1)
    spread_dims = [variable.dims[k] for k in grid_of(x).sharded_axes]
    in_order = all([isinstance(group, slice) for group in groups])
    cramped = room < max(x._mesh.size, 2) and not set(dims).isdisjoint(spread_dims)
    shares = None
    if cramped or (in_order and spread_dims == [along] and x._mesh.ndim == 1):
        tolerated = np.inf if cramped and x.nbytes < _SMALL_BYTES else _TOLERATED
        shares = _shares(groups, x._mesh.size, x.shape[axis], tolerated)
    if shares:
        data = _by_whole_groups(kernel, x, axis, shares, shape, sample.dtype)
    elif cramped and room == 1:
        raise _Unsuited
    else:
        labels = (None, *[d if d in variable.dims else None for d in sizes])
        result = Result(labels, shape, sample.dtype)
        (data,) = apply(kernel, [x], [variable.dims], [result], whole=dims, may_raise=True)
    return xr.Variable((label, *sizes), data, sample.attrs)


def _as_slice(group: Any) -> Any:
    """Evenly spaced members, such as every January, are a view."""
    if isinstance(group, slice) or len(steps := set(np.diff(group).tolist())) != 1:
        return group
    return slice(group[0], group[-1] + 1, *steps) if min(steps) > 0 else group


def _members(group: Any, length: int) -> Any:
    return np.arange(*group.indices(length)) if isinstance(group, slice) else np.asarray(group)


def _shares(
    groups: Sequence[Any], ranks: int, length: int, tolerated: float
) -> list[list[Any]] | None:
    """The members of each rank's groups, if whole groups can be dealt out about evenly."""
    members = [_members(group, length) for group in groups]
    ends = np.array([0, *accumulate(map(len, members))])
    edges = [int(np.abs(ends - ends[-1] * rank / ranks).argmin()) for rank in range(ranks + 1)]
    if np.diff(ends[edges]).max() > tolerated * -(-ends[-1] // ranks):
        return None
    return [members[start:stop] for start, stop in pairwise(edges)]


def _by_whole_groups(
    kernel: Callable[..., Any],
    x: DistArray,
    axis: int,
    shares: list[list[Any]],
    shape: tuple[int, ...],
    dtype: Any,
) -> DistArray:
    mesh, order = x._mesh, np.concatenate([group for share in shares for group in share])
    if not np.array_equal(order, np.arange(x.shape[axis])):
        x = x[(*[slice(None)] * axis, order)]
    mesh_dims, own = tuple(range(mesh.ndim)), shares[mesh._rank]

    def cut(shape: tuple[int, ...], axis: int, lengths: list[int]) -> Any:
        whole = replicated_layout(mesh._shape, shape)
        return whole.with_axis(axis, shape[axis], sized_split(lengths, mesh_dims))

    x = arranged(x, cut(x.shape, axis, [sum(map(len, share)) for share in shares]))
    with together(mesh._transport):
        edges = pairwise(accumulate(map(len, own), initial=0))
        block = kernel(x._block, [slice(*edge) for edge in edges])
    layout = cut(shape, 0, list(map(len, shares)))
    return assemble(DistArray, mesh, layout, [mesh._backend.adopt(block)], dtype)
