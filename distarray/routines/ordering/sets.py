"""Distinct values, membership and the set operations."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from math import isqrt, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.operands import arrays, operands, proxy
from distarray.arrays.registry import routine
from distarray.backends import searching
from distarray.backends.host import Block
from distarray.graph.sharded import allocate, map_local
from distarray.layout.grid import SMALL_BLOCK, row_layout
from distarray.primitives.movement.redistribution import arranged, gridded, replicated
from distarray.primitives.ordering import sorting
from distarray.primitives.ordering.lines import even_line, line_of, positions_of
from distarray.primitives.ordering.searching import cheaper_whole, look_up
from distarray.primitives.selecting.routes import batch_count, batches, tiles
from distarray.routines.mathematics.elementwise import pointwise
from distarray.routines.statistics.histograms import extremes_of

_SHORT_TABLE = 1 << 10


def _distinct(
    line: DistArray, index: bool, inverse: bool, counts: bool, equal_nan: bool
) -> list[Any]:
    """The sorted distinct values of a line, and what else was asked for, in NumPy's order."""
    if sorting.in_order(line):
        return _by_sorting(line, index, inverse, counts, equal_nan, ascends=True)
    # Each rank first drops its own repeats, so few distinct values mean little to send.
    own, starts = _own_distinct(line, equal_nan)
    values, more = line_of(line, own), index or inverse or counts
    runs = (values, starts) if counts and 4 * values.size <= line.size else None
    del own, starts
    if not more or 4 * values.size <= line.size:
        values = even_line(values)
        values = sorting.sort(values)
        values = values[_run_starts(values, equal_nan)]
        if not more:
            return [values]
        if 2 * values.size * line._mesh.size <= line.size and (values == values).all():
            return [values, *_by_search(line, values, index, inverse, runs)]
    del values, runs
    return _by_sorting(line, index, inverse, counts, equal_nan, ascends=False)


def _own_distinct(line: DistArray, equal_nan: bool) -> tuple[Block, Block]:
    """This rank's values without most repeats, and a mask of where each one's run starts."""
    block, xp = line._block, line._mesh._backend.xp
    starts = xp.ones(len(block), bool)
    if len(block) >= SMALL_BLOCK and block.dtype.kind in "iuf":
        # As with birthdays, a sample of some sqrt(n) shows whether many are repeats.
        taken = 4 * isqrt(len(block))
        sample = xp.sort(xp.concatenate([block[:taken], block[taken :: len(block) // taken | 1]]))
        if len(sample) - int(xp.count_nonzero(_differ(equal_nan, sample[:-1], sample[1:]))) < 48:
            return block, starts
    searching.sort(ordered := line._mesh._backend.copy(block))
    starts[1:] = _differ(equal_nan, ordered[:-1], ordered[1:])
    return ordered[starts], starts


def _run_starts(ordered: DistArray, equal_nan: bool) -> Any:
    starts: Any = allocate(DistArray, ordered._mesh, ordered._layout, np.dtype(bool))
    starts[:1] = True
    starts[1:] = pointwise(partial(_differ, equal_nan), ordered[:-1], ordered[1:])
    return starts


def _by_search(line: DistArray, values: Any, index: bool, inverse: bool, runs: Any) -> list[Any]:
    """What goes with distinct `values` that are few enough for each rank to look its own up.

    For counts, `runs` are the line of the ranks' own distinct values and the mask of their starts.
    """
    numbers: Any = np.searchsorted(values, line) if index or inverse else None
    results = []
    if index:
        results.append(np.full_like(values, line.size, np.intp))
        np.minimum.at(results[-1], numbers, positions_of(line))
    if inverse:
        results.append(numbers)
    if runs:
        (own, starts), xp = runs, line._mesh._backend.xp
        lengths = xp.diff(xp.flatnonzero(xp.append(starts, True)))
        results.append(np.zeros_like(values, np.intp))
        np.add.at(
            results[-1], np.searchsorted(values, own), own._make(own._mesh, own._layout, lengths)
        )
    return results


def _by_sorting(
    line: DistArray, index: bool, inverse: bool, counts: bool, equal_nan: bool, ascends: bool
) -> list[Any]:
    if index or inverse:
        ordered, *origins = sorting.sort_with_positions(line, ascends=ascends)
    else:
        ordered = sorting.sort(line, ascends=ascends)
    starts = _run_starts(ordered, equal_nan)
    results: list[Any] = [ordered[starts]]
    del ordered
    if index:
        results.append(origins[0][starts])
    if inverse:
        results.append(_numbered(origins.pop(), starts))
    if counts:
        results.append(np.diff(np.flatnonzero(starts), append=line.size))
    return results


def _numbered(origins: DistArray, starts: Any) -> Any:
    """The line that has at each of `origins` the number of the run that this is part of."""
    numbers: Any = allocate(DistArray, origins._mesh, origins._layout, origins.dtype)
    runs = np.cumsum(starts)
    runs -= 1
    for half in (0, 1):  # Routing copies what it sends.
        numbers[origins[half::2]] = runs[half::2]
    return numbers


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


@routine(np.isin)
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> DistArray:
    element, given = operands(element, test_elements)
    if isinstance(element, DistArray) and (
        given is None or getattr(given, "dtype", 0) == np.object_
    ):
        # As of a set, which NumPy takes as one object. Only the host can compare objects.
        host = element._mesh._backend.to_host
        np.isin(proxy(element, small=True), given, kind=kind)
        return map_local(gridded(element), lambda block: np.isin(host(block), given, invert=invert))
    queries, table = arrays(element, given)
    np.isin(proxy(queries, small=True), proxy(table, small=True), kind=kind)
    backend = table._mesh._backend
    table = table if cheaper_whole(table, queries) else _without_repeats(table, queries)
    if cheaper_whole(table, queries):
        contains = _member_test(replicated(table)._block, queries)
        found = map_local(gridded(queries), contains)
    else:
        table = gridded(table) if queries._layout.replicated else sorting.sort(even_line(table))
        contains = _member_test(table._block, queries, not queries._layout.replicated)
        found = look_up(table, queries, lambda _, v, __: contains(v), "right", np.dtype(bool))
    return map_local(found, backend.xp.logical_not) if invert else found


def _without_repeats(table: Any, queries: DistArray) -> Any:
    """The distinct integers of `table`, if all ranks have room to count their range."""
    if not np.can_cast(table.dtype, np.int64):
        return table
    least, most = map(int, extremes_of(table))
    if (most - least + 1) * table._mesh.size > min(queries.size, table.size):
        return table
    counts = np.bincount((table.astype(np.int64, copy=False) - least).ravel())
    return (np.flatnonzero(counts) + least).astype(table.dtype)


def _member_test(
    table: Block, queries: DistArray, ordered: bool = False
) -> Callable[[Block], Block]:
    """``isin(values, table)`` in batches, since NumPy's takes several copies of both."""
    backend = queries._mesh._backend
    xp, short = backend.xp, table.size <= _SHORT_TABLE
    ticked = _ticked(table, queries)
    table = table.reshape(-1) if ordered or short or ticked else xp.sort(table, None)

    def among(values: Block) -> Block:
        # A search would compare signed with unsigned integers as floats.
        if short or {values.dtype.kind, table.dtype.kind} == {"i", "u"}:
            return xp.isin(values, table)
        order, found = xp.argsort(values), xp.empty(len(values), bool)
        values = values[order]  # In order, they find the table in the cache.
        found[order] = table[xp.minimum(xp.searchsorted(table, values), len(table) - 1)] == values
        return found

    def contains(values: Block) -> Block:
        flat, found = values.reshape(-1), xp.empty(values.size, bool)
        for part in batches(flat.size, 2 * batch_count(flat.size, flat.itemsize, backend) - 1):
            found[part] = (ticked or among)(flat[part])
        return found.reshape(values.shape)

    return contains


def _ticked(table: Block, queries: DistArray) -> Callable[[Block], Block] | None:
    """The test by a tick for each integer in the range of `table`, if those take little memory."""
    if not (table.size and all([np.can_cast(x.dtype, np.int64) for x in (table, queries)])):
        return None
    before, after = int(table.min()) - 1, int(table.max()) + 1
    room = max(table.nbytes, queries._layout.largest * queries.dtype.itemsize // 2)
    if after - before > room or max(-before, after) >> 62:
        return None
    backend = queries._mesh._backend
    ticks, flat = backend.zeros((after - before + 1,), np.dtype(bool)), table.reshape(-1)
    for part in tiles([flat], backend):
        ticks[flat[part].astype(np.int64) - before] = True

    def among(values: Block) -> Block:
        places = values.astype(np.int64, copy=False).clip(before, after)
        places -= before
        return ticks.take(places)

    return among


def _comparable(*values: Any) -> list[Any]:
    """Flat arrays of one dtype."""
    given = arrays(*values)
    dtype = np.result_type(*[x.dtype for x in given])
    return [x.reshape(-1).astype(dtype, copy=False) for x in given]


@routine(np.intersect1d)
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    first, second = _comparable(*_kept_exact(*arrays(ar1, ar2)))
    if not return_indices:
        first, second = np.unique(first), np.unique(second)
        return first[np.isin(first, second)]
    shared, here = _distinct_among(first, np.unique(second))
    return shared, here, _distinct_among(second, shared)[1]


def _kept_exact(first: Any, second: Any) -> list[Any]:
    """Signed integers and ``uint64`` as ``int64``, if NumPy intersects them so, as 2.6 does."""
    pair = [first, second]
    if {x.dtype.kind for x in pair} != {"i", "u"}:
        return pair
    a, b = [np.empty(0, x.dtype) for x in pair]
    if np.intersect1d(a, b).dtype == np.result_type(a, b):
        return pair
    # What is negative after the cast cannot be in both.
    pair = [x.astype(np.int64) for x in pair]
    return [np.where(x < 0, mark, x) for x, mark in zip(pair, (-1, -2))]


def _distinct_among(x: Any, others: Any) -> tuple[Any, Any]:
    """The distinct values of `x` that `others` has too, and where each first stands in `x`."""
    values, places = np.unique(x, True)
    kept = np.isin(values, others)
    values = values[kept]
    return values, places[kept]


@routine(np.union1d)
def union1d(ar1: Any, ar2: Any) -> Any:
    first, second = map(np.unique, _comparable(ar1, ar2))
    both = np.concatenate([first, second[np.isin(second, first, invert=True)]])
    del first, second
    return np.unique(both)  # Each may have brought a NaN.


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
