"""Distinct values, membership and the set operations."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, proxy
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.graph.sharded import allocate, map_local
from distarray.layout.grid import row_layout
from distarray.primitives.movement.redistribution import arranged, gridded, replicated
from distarray.primitives.ordering import sorting
from distarray.primitives.ordering.lines import cuts_of, even_line, line_of, positions_of
from distarray.primitives.ordering.searching import cheaper_whole, look_up
from distarray.routines.mathematics.elementwise import pointwise


def _distinct(
    line: DistArray, index: bool, inverse: bool, counts: bool, equal_nan: bool
) -> list[Any]:
    """The sorted distinct values of a line, and what else was asked for, in NumPy's order."""
    mesh = line._mesh
    # Each rank first drops its own repeats, so few distinct values mean little to send.
    values, *local = mesh._backend.xp.unique(line._block, index, inverse, True, equal_nan=equal_nan)
    candidates = line_of(line, values)
    riders = {}
    if index:
        riders["index"] = local[0] + cuts_of(line)[mesh._rank][0]
    if inverse:
        riders["origin"] = positions_of(candidates)._block
    if counts:
        riders["counts"] = local[-1]
    lines = [even_line(line._make(mesh, candidates._layout, b)) for b in (values, *riders.values())]
    ordered, *moved = sorting.sort_together(lines) if riders else [sorting.sort(lines[0])]
    carried = dict(zip(riders, moved))

    starts: Any = allocate(DistArray, mesh, ordered._layout, np.dtype(bool))
    starts[:1] = True
    starts[1:] = pointwise(partial(_differ, equal_nan), ordered[:-1], ordered[1:])
    results = [ordered[starts]]
    if index:
        results.append(carried["index"][starts])
    if inverse:
        numbers = allocate(DistArray, mesh, candidates._layout, np.dtype(np.intp))
        numbers[carried["origin"]] = np.cumsum(starts) - 1
        results.append(line._make(mesh, line._layout, numbers._block[local[-2]]))
    if counts:
        before = np.cumsum(carried["counts"]) - carried["counts"]
        results.append(np.diff(before[starts], append=line.size))
    return results


def _differ(equal_nan: bool, before: Block, after: Block) -> Block:
    """Whether neighbours in sorted order differ. After a NaN come only NaNs."""
    if equal_nan and before.dtype.kind in "fcmM":
        return (before != after) & (before == before)
    return before != after


def _as_records(rows: DistArray) -> DistArray:
    """A line with one record for each index of the first axis."""
    mesh, width = rows._mesh, prod(rows.shape[1:])
    layout = row_layout(mesh._shape, rows.shape[:1])
    whole = row_layout(mesh._shape, rows.shape, ()).with_axis(0, len(rows), layout.splits[0])
    block = mesh._backend.copy(arranged(rows, whole)._block).reshape(-1)
    record = np.dtype([("", rows.dtype)] * width)
    return rows._make(mesh, layout, block.view(record))


def _as_rows(records: DistArray, like: DistArray) -> Any:
    """Undo `_as_records`, for rows such as `like` has."""
    line, mesh = even_line(records), like._mesh
    split = row_layout(mesh._shape, line.shape).splits[0]
    layout = row_layout(mesh._shape, like.shape, ()).with_axis(0, line.size, split)
    block = mesh._backend.copy(line._block).view(like.dtype)
    return like._make(mesh, layout, block.reshape(layout.local_shape(mesh._rank)))


@routine(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    asked = bool(return_index), bool(return_inverse), bool(return_counts)
    axis = None if axis is None else normalize_axis_index(axis, ar.ndim)
    if axis is None or ar.ndim == 1:
        results = _distinct(even_line(ar), *asked, equal_nan)
        if return_inverse and ar.ndim != 1:
            results[1 + asked[0]] = results[1 + asked[0]].reshape(ar.shape)
    elif not ar.size:
        everything = arrays(ar, *np.unique(proxy(ar), True, True, True, axis))[1:]
        results = list(compress(everything, (True, *asked)))
    elif ar.device != "cpu":  # Only the host has records.
        found = unique(ar.to_device("cpu"), *asked, axis, equal_nan=equal_nan)
        results = [each.to_device(ar.device) for each in (found if any(asked) else [found])]
    else:
        rows = np.moveaxis(ar, axis, 0)
        results = _distinct(_as_records(rows), *asked, equal_nan)
        results[0] = np.moveaxis(_as_rows(results[0], rows), 0, axis)
    return tuple(results) if any(asked) else results[0]


def _standard_unique(function: Callable[[Any], Any]) -> None:
    """One of the array API's forms, which returns a named tuple and keeps NaNs apart."""
    kind: Any = type(function(np.zeros(0)))
    asked = [field in kind._fields for field in ("indices", "inverse_indices", "counts")]
    routine(function)(lambda x: kind(*unique(x, *asked, equal_nan=False)))


_standard_unique(np.unique_all)
_standard_unique(np.unique_counts)
_standard_unique(np.unique_inverse)


@routine(np.unique_values)
def unique_values(x: DistArray) -> Any:
    return unique(x, equal_nan=False)


@routine(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> DistArray:
    queries, table = arrays(element, test_elements)
    np.isin(proxy(queries, small=True), proxy(table, small=True), kind=kind)
    xp = table._mesh._backend.xp
    if cheaper_whole(table, queries):
        whole = replicated(table)._block
        return map_local(gridded(queries), lambda block: xp.isin(block, whole, invert=invert))
    if not queries._layout.replicated:
        table = sorting.sort(even_line(table))
    found = look_up(table, queries, lambda block, values, _: xp.isin(values, block), "right")
    return map_local(found, xp.logical_not) if invert else found


def _comparable(*values: Any) -> list[Any]:
    """Flat arrays of one dtype."""
    given = arrays(*values)
    dtype = np.result_type(*[x.dtype for x in given])
    return [x.reshape(-1).astype(dtype, copy=False) for x in given]


@routine(np.intersect1d)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    if not return_indices:
        first, second = map(np.unique, _comparable(ar1, ar2))
        return first[np.isin(first, second)]
    (first, here), (second, there) = (np.unique(x, True) for x in _comparable(ar1, ar2))
    shared = np.isin(first, second)
    return first[shared], here[shared], there[np.isin(second, first)]


@routine(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    return np.unique(np.concatenate(_comparable(ar1, ar2)))


@routine(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = arrays(ar1, ar2)
    values = first.reshape(-1) if assume_unique else np.unique(first)
    return values[np.isin(values, second, invert=True)]


@routine(np.setxor1d)
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    first, second = map(np.unique, _comparable(ar1, ar2))
    only = first[np.isin(first, second, invert=True)], second[np.isin(second, first, invert=True)]
    return np.sort(np.concatenate(only))
