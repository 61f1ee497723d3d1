"""Sorting, partitioning and searching in what is sorted. Ties always keep their order."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import partial, wraps
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.operands import MISSING, arrays, proxy
from distarray.arrays.registry import routine
from distarray.backends import searching
from distarray.backends.host import Block, DType
from distarray.graph.sharded import grid_of, map_local, with_strides
from distarray.layout.grid import SMALL_BLOCK, even_split, replicated_layout
from distarray.layout.strides import Strides
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.parts import assign_parts
from distarray.primitives.movement.redistribution import assign, gridded, replicated
from distarray.primitives.ordering import sorting
from distarray.primitives.ordering.lines import even_line, unordered_line
from distarray.primitives.ordering.searching import cheaper_whole, look_up
from distarray.primitives.ordering.stable import stable_order
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.manipulation.axes import with_axis
from distarray.routines.memory_order import strides_for

_INDEX = np.dtype(np.intp)
_RADIX_LENGTH = 32
"""From this length on, bytes are quicker sorted by NumPy's stable sort, which counts them."""


def few_lanes(operands: Sequence[DistArray], axes: Sequence[int]) -> bool:
    """Whether work along `axes` must span ranks: they are cut, and no others can take over."""
    shape = operands[0].shape
    count = prod([n for axis, n in enumerate(shape) if axis not in axes])
    is_cut = any([grid_of(x).dims_of(axes) for x in operands])
    return is_cut and count < max(operands[0]._mesh.size, 2)


def lanes(x: DistArray, axes: Sequence[int]) -> Iterator[DistArray]:
    """A view of `x` for each index of the axes other than `axes`, in C order."""
    for index in np.ndindex(*[1 if axis in axes else n for axis, n in enumerate(x.shape)]):
        spans = [range(n) if axis in axes else index[axis] for axis, n in enumerate(x.shape)]
        yield views.select(x, tuple(spans))


def _along(
    operands: Sequence[DistArray],
    axis: int,
    dtype: DType,
    on_blocks: Callable[..., Block],
    on_lines: Callable[..., DistArray],
    as_line: Callable[[DistArray], DistArray] = even_line,
    strides: Strides = None,
) -> DistArray:
    """Reorder along `axis`: `on_blocks` that hold it whole if possible, else lane by lane."""
    operands = list(map(gridded, operands))
    x, mesh = operands[0], operands[0]._mesh
    if not x.size:
        return empty(mesh, x._layout, dtype)
    if not few_lanes(operands, [axis]):
        labels = tuple(range(x.ndim))
        result = Result(labels, x.shape, dtype)
        (made,) = apply(on_blocks, operands, [labels] * len(operands), [result], whole=[axis])
        return with_strides(made, strides)
    if x.ndim == 1:
        return on_lines(*map(as_line, operands))
    split = even_split(x.shape[axis], tuple(range(mesh.ndim)), mesh._shape)
    layout = replicated_layout(mesh._shape, x.shape).with_axis(axis, x.shape[axis], split)
    whole = empty(mesh, layout, dtype)
    for target, *sources in zip(*[lanes(each, [axis]) for each in (whole, *operands)]):
        assign(target, on_lines(*map(as_line, sources)))
    return with_strides(whole, strides)


def _fields_first(x: DistArray, order: Any) -> DistArray:
    """Records that compare as those of `x` do under ``order=``."""
    if order is None:
        return x
    first = [order] if isinstance(order, str) else list(order)
    names = first + [name for name in x.dtype.names or () if name not in first]
    packed = np.dtype([(name, x.dtype[name]) for name in names])
    return map_local(x, lambda block: block[names].astype(packed))


def _reversed(x: DistArray) -> Any:
    """Numbers whose order is the reverse, with NaN still last. Doing this twice undoes it."""
    return ~x if x.dtype.kind in "biu" else -x


def _either_way(function: Callable[..., Any]) -> Callable[..., Any]:
    """A ``sort`` or ``argsort``, with the ``descending`` that NumPy has from 2.5 on."""

    def either(a: Any, *args: Any, descending: Any = False, **kwargs: Any) -> Any:
        if descending is MISSING or not descending:
            return function(a, *args, **kwargs)
        a = a if hasattr(a, "dtype") else np.asarray(a)
        if a.dtype.kind in "biufc":
            result = function(_reversed(a), *args, **kwargs)
            return _reversed(result) if function.__name__ == "sort" else result
        if function in (sort, argsort):
            return NotImplemented  # Only a NumPy that can sort them so comes here.
        raise TypeError(f"descending=True needs numbers, not {a.dtype}")

    return either


def with_descending(function: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy's ``sort`` or ``argsort``, with the ``descending`` of the array API standard."""
    signature = inspect.signature(function)
    if "descending" in signature.parameters:
        return function
    either = wraps(function)(_either_way(function))
    added = inspect.Parameter("descending", inspect.Parameter.KEYWORD_ONLY, default=False)
    shown = signature.replace(parameters=[*signature.parameters.values(), added])
    vars(either)["__signature__"], either.__module__ = shown, "distarray"
    return either


def sort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> DistArray:
    x, axis = with_axis(arrays(a)[0], axis)
    np.sort(proxy(x, small=True), axis, kind, order, stable=stable)
    # Among real numbers stability shows only in zeros' signs and NaNs' bits.
    keeps_ties = x.dtype.kind == "f" and (stable or (kind or "q")[0] in "sSmM")
    by_radix = x.dtype.kind in "biu" and x.shape[axis] >= _RADIX_LENGTH and x.itemsize == 1
    xp = x._mesh._backend.xp

    def on_blocks(block: Block) -> Block:
        options = {} if order is None else {"order": order}
        return xp.sort(block, axis, kind="stable" if keeps_ties or by_radix else None, **options)

    def on_lines(line: DistArray) -> DistArray:
        if order is not None:
            return sorting.sort_together(_fields_first(line, order), line)[1]
        return sorting.sort_together(line)[0] if keeps_ties else sorting.sort(line)

    as_line = even_line if keeps_ties or x.dtype.kind not in "biuf" else unordered_line
    return _along([x], axis, x.dtype, on_blocks, on_lines, as_line, strides_for("K", x))


def argsort(
    a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None
) -> DistArray:
    np.argsort(proxy(a, small=True), axis, kind, order, stable=stable)
    x, axis = with_axis(arrays(a)[0], axis if a.ndim else None)

    def on_blocks(block: Block) -> Block:
        return stable_order(block, x._mesh._backend, axis)

    return _along([_fields_first(x, order)], axis, _INDEX, on_blocks, sorting.argsort)


routine(np.sort)(_either_way(sort))
routine(np.argsort, always=True)(_either_way(argsort))


@routine(np.lexsort)
def lexsort(keys: Any, axis: Any = -1) -> Any:
    if not len(keys):
        raise TypeError("need sequence of keys with len > 0 in lexsort")
    columns = arrays(*keys)
    if len({column.shape for column in columns}) > 1:
        raise ValueError("all keys need to be the same shape")
    if not columns[0].ndim:
        return np.lexsort([np.asarray(column) for column in columns], axis)
    axis, xp = normalize_axis_index(axis, columns[0].ndim), columns[0]._mesh._backend.xp
    return _along(columns, axis, _INDEX, lambda *blocks: xp.lexsort(blocks, axis), sorting.argsort)


@routine(np.sort_complex)
def sort_complex(a: DistArray) -> Any:
    return sort(a).astype(np.sort_complex(np.zeros(0, a.dtype)).dtype, copy=False)


def _partition(name: str, a: Any, kth: Any, axis: Any, kind: Any, order: Any) -> DistArray:
    x, axis = with_axis(arrays(a)[0], axis)
    kth = np.asarray(kth)
    dtype = getattr(np, name)(proxy(x, small=True), kth * kth.dtype.type(), axis, kind, order).dtype
    outside = kth[(kth < -x.shape[axis]) | (kth >= x.shape[axis])]
    if outside.size and x.size:
        raise ValueError(f"kth(={outside[0]}) out of bounds ({x.shape[axis]})")
    function = getattr(x._mesh._backend.xp, name)
    options = {} if order is None else {"order": order}

    def on_blocks(block: Block) -> Block:
        return function(block, kth.tolist() if kth.size else kth, axis, **options)

    def on_lines(line: DistArray) -> DistArray:
        if line.dtype.kind in "iuf" and line._layout.largest >= SMALL_BLOCK:
            if name == "partition":
                return sorting.sort(line, kth.astype(np.intp).ravel() % line.size)
            if kth.size == 1:
                return _positions_about(line, int(kth.item()) % line.size)
        # A sort is a partition about every `kth`.
        return (sort if name == "partition" else argsort)(line, order=order)

    strides = strides_for("K", x) if name == "partition" else None
    return _along([x], axis, dtype, on_blocks, on_lines, strides=strides)


def _positions_about(line: Any, kth: int) -> DistArray:
    """The positions of what is less than the `kth` value, of what equals it, and of the rest."""
    pivot = sorting.select(line, np.array([kth]))[0]
    less, equal = (line < pivot, line == pivot) if pivot == pivot else (line == line, line != line)
    parts: list[Any] = [np.flatnonzero(mask) for mask in (less, equal, ~(less | equal))]
    result = empty(line._mesh, line._layout, parts[0].dtype)
    edges = pairwise(accumulate(map(len, parts), initial=0))
    assign_parts(result, [((range(a, b),), x, None) for (a, b), x in zip(edges, parts) if a < b])
    return result


@routine(np.partition)
def partition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> DistArray:
    return _partition("partition", a, kth, axis, kind, order)


@routine(np.argpartition)
def argpartition(
    a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", order: Any = None
) -> DistArray:
    return _partition("argpartition", a, kth, axis, kind, order)


@routine(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> DistArray:
    table, queries = arrays(a, v)
    np.searchsorted(proxy(table, small=True), proxy(queries, small=True), side)
    if sorter is not None:
        table = _in_order(*arrays(table, sorter))

    def answer(block: Block, values: Block, before: int) -> Block:
        found = searching.search_sorted(block, values, side)
        found += before
        return found

    if not cheaper_whole(table, queries):
        return scalar_if_0d(look_up(table, queries, answer, side, _INDEX))
    whole = replicated(table)._block
    return scalar_if_0d(
        map_local(gridded(queries), partial(searching.search_sorted, whole, side=side))
    )


def _in_order(table: DistArray, sorter: DistArray) -> Any:
    if sorter.ndim != 1 or sorter.dtype.kind not in "iu":
        raise TypeError("sorter must be a 1-D array of integers")
    if sorter.size != table.size:
        raise ValueError("sorter.size must equal a.size")
    if sorter.size and not 0 <= sorter.min() <= sorter.max() < table.size:
        raise ValueError("Sorter index out of range.")
    return table[sorter]
