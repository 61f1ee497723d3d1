"""Joining, padding and repeating."""

from collections.abc import Iterator
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.autodiff.recording import (
    as_arrays,
    as_operand,
    has_gradient,
    opened,
    primitive,
    record,
)
from distarray.autodiff.rules.views import along
from distarray.autodiff.table import define, expand
from distarray.autodiff.tape import refuse


@expand(np.concatenate)
def _concatenate(arrays: Any, /, axis: int | None = 0, **options: Any) -> Any:
    operands = as_arrays(*arrays)
    if axis is None:
        operands, axis = list(map(np.ravel, operands)), 0
    tape, values, wanted = opened(operands)
    value = np.concatenate(values, axis, **options)
    cuts = list(pairwise(accumulate([x.shape[axis] for x in values], initial=0)))

    def pullback(g: Any) -> list[Any]:
        return [along(g, axis, slice(*cut)) if w else None for cut, w in zip(cuts, wanted)]

    return record(value, operands, tape, pullback, (axis, options))


@expand(np.stack)
def _stack(arrays: Any, axis: int = 0, **options: Any) -> Any:
    operands = list(map(as_operand, arrays))
    tape, values, wanted = opened(operands)

    def pullback(g: Any) -> list[Any]:
        return [along(g, axis, k) if w else None for k, w in enumerate(wanted)]

    return record(np.stack(values, axis, **options), operands, tape, pullback, (axis, options))


@expand(np.hstack)
def _hstack(tup: Any, **options: Any) -> Any:
    arrays = list(map(np.atleast_1d, as_arrays(*tup)))
    return np.concatenate(arrays, min(arrays[0].ndim - 1, 1), **options)


@expand(np.vstack)
def _vstack(tup: Any, **options: Any) -> Any:
    return np.concatenate(list(map(np.atleast_2d, as_arrays(*tup))), 0, **options)


@expand(np.dstack)
def _dstack(tup: Any) -> Any:
    return np.concatenate(list(map(np.atleast_3d, as_arrays(*tup))), 2)


@expand(np.column_stack)
def _column_stack(tup: Any) -> Any:
    return np.concatenate([x if x.ndim > 1 else np.atleast_2d(x).T for x in as_arrays(*tup)], 1)


@expand(np.block)
def _block(arrays: Any) -> Any:
    def depth(item: Any) -> int:
        return 1 + depth(item[0]) if isinstance(item, list) else 0

    def ndim(item: Any) -> int:
        return max(map(ndim, item)) if isinstance(item, list) else np.ndim(item)

    def joined(item: Any) -> Any:
        if isinstance(item, list):
            return np.concatenate(list(map(joined, item)), -depth(item))
        return as_arrays(item)[0][(None,) * (full - np.ndim(item)) + (...,)]

    full = max(ndim(arrays), depth(arrays))
    return joined(arrays) if isinstance(arrays, list) else joined(arrays).copy()


expand(np.append)(lambda arr, values, axis=None: np.concatenate([arr, values], axis))


def _runs(sources: Any, first: int) -> Iterator[tuple[slice, slice]]:
    """Stretches of a border that starts at `first`, each with the slice that it was copied from."""
    start = 0
    while start < len(sources):
        stop, step = start + 1, 1
        if stop < len(sources) and abs(gap := sources[stop] - sources[start]) <= 1:
            step = gap
        while stop < len(sources) and sources[stop] - sources[stop - 1] == step:
            stop += 1
        end = sources[stop - 1] + (step or 1)
        origin = slice(sources[start], None if end < 0 else end, step or 1)
        yield slice(first + start, first + stop), origin
        start = stop


def unpadded(g: Any, home: Any, pad_width: Any, mode: Any = "constant") -> Any:
    """Fold each border onto what it is a copy of, which moves only halos."""
    if isinstance(pad_width, dict):
        given = {normalize_axis_index(axis, g.ndim): n for axis, n in pad_width.items()}
        pad_width = [np.broadcast_to(given.get(axis, 0), 2) for axis in range(g.ndim)]
    widths = np.broadcast_to(pad_width, (g.ndim, 2)).tolist()
    for axis, ((before, after), n) in enumerate(zip(widths, home.shape)):
        inner = along(g, axis, slice(before, before + n))
        if mode != "constant" and before + after:
            inner, sources = inner.copy(), np.pad(np.arange(n), (before, after), mode)
            borders = (sources[:before].tolist(), 0), (sources[before + n :].tolist(), before + n)
            for stretch, origin in [run for border in borders for run in _runs(*border)]:
                part, term = along(inner, axis, origin), along(g, axis, stretch)
                part += term if part.shape == term.shape else term.sum(axis, keepdims=True)
        g = inner
    return g


@primitive("array pad_width mode constant_values", array=unpadded)
def _pad(array: Any, pad_width: Any, mode: Any, constant_values: Any) -> Any:
    options = {"constant_values": constant_values} if mode == "constant" else {}
    return np.pad(array, pad_width, mode, **options)


@expand(np.pad)
def _pad_by_mode(
    array: Any,
    pad_width: Any,
    mode: Any = "constant",
    *,
    constant_values: Any = 0,
    reflect_type: str = "even",
) -> Any:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap") or reflect_type != "even":
        refuse("pad has derivative rules for constant, edge, wrap, and even reflect and symmetric")
    if has_gradient(constant_values) and not constant_values.ndim:
        outside = np.pad(np.zeros_like(array), pad_width, constant_values=1)
        return np.pad(array, pad_width) + outside * constant_values
    return _pad(as_operand(array), pad_width, mode, constant_values)


def _unrepeated(g: Any, home: Any, repeats: Any, axis: int | None = None) -> Any:
    shape, axis = (home.shape, axis) if axis is not None else ((prod(home.shape),), 0)
    axis = normalize_axis_index(axis, len(shape))
    if np.size(repeats) == 1:
        count = int(np.ravel(repeats)[0])
        total = g.reshape(*shape[: axis + 1], count, *shape[axis + 1 :]).sum(axis + 1)
    else:
        total = np.zeros_like(g, shape=shape)
        sources = np.repeat(np.arange(shape[axis]), repeats)
        np.add.at(np.moveaxis(total, axis, 0), sources, np.moveaxis(g, axis, 0))
    return total.reshape(home.shape)


def _untiled(g: Any, home: Any) -> Any:
    shape = (1,) * (g.ndim - home.ndim) + home.shape
    for axis, n in enumerate(shape):
        if g.shape[axis] != n:
            g = g.reshape(*shape[:axis], g.shape[axis] // n, n, *g.shape[axis + 1 :]).sum(axis)
    return g.reshape(home.shape)


define(np.repeat, "a repeats axis", a=_unrepeated)
define(np.tile, "A reps", A=_untiled)


def _uninserted(g: Any, n: int, obj: Any, axis: int) -> tuple[Any, Any]:
    """Where the `n` old entries along `axis` are in `g`, and where the new ones are."""
    order = np.argsort(np.insert(np.arange(n), obj, np.arange(n, g.shape[axis])))
    return order[:n], order[n:]


def _insert_by_both(g: Any, arr: Any, obj: Any, axis: int) -> tuple[Any, Any]:
    old, new = (np.take(g, at, axis) for at in _uninserted(g, arr.shape[axis], obj, axis))
    return old, new if np.ndim(obj) or isinstance(obj, slice) else np.moveaxis(new, axis, 0)


@primitive("arr obj values axis", arr_and_values=_insert_by_both)
def _insert(arr: Any, obj: Any, values: Any, axis: int) -> Any:
    return np.insert(arr, obj, values, axis)


@expand(np.insert)
def _insert_along(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr = np.ravel(as_operand(arr)) if axis is None else as_operand(arr)
    return _insert(arr, obj, values, axis or 0)
