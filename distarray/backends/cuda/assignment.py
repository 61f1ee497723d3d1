"""Assign through an index. Of several writes to one element NumPy keeps the last, and CuPy any."""

from math import prod
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda.corrections import apart, for_cast

BASIC = {int, slice, type(None), type(...)}
"""The parts of an index that makes a view."""
_SPARSE = 16


def assign(array: Any, key: Any, value: Any) -> None:
    """``array[key] = value``, for a plain CuPy array."""
    given = key if isinstance(key, tuple) else (key,)
    value = for_cast(value, array.dtype)
    if isinstance(value, cupy.ndarray) and BASIC.issuperset(map(type, given)):
        # CuPy's own assignment sees a plain copy only if even axes of length 1 have equal strides.
        target = array[key]
        if _place(target) != _place(value):
            cupy.copyto(target, apart(value, target), "unsafe")
        return
    parts = [cupy.asarray(part) if isinstance(part, list) else part for part in given]
    parts = [apart(part, array) for part in parts]
    if isinstance(value, (list, tuple)):
        value = cupy.asarray(value, array.dtype)
    listed = [part for part in parts if isinstance(part, cupy.ndarray)]
    if np.size(value) > 1 and any([part.dtype.kind in "iu" and part.size > 1 for part in listed]):
        value = _last_values(array.shape, parts, value)
    array[tuple(parts)] = apart(value, array)


def _place(array: Any) -> tuple[Any, ...]:
    return array.data.ptr, array.shape, array.strides, array.dtype


def _last_values(shape: tuple[int, ...], parts: list[Any], value: Any) -> Any:
    """`value`, in which all that goes to one element is what comes last."""
    spans = list(map(_span, parts))
    indices, lengths, places, others = list[Any](), list[int](), list[int](), list[int]()
    axis = before = 0
    for k, (part, span) in enumerate(zip(parts, spans)):
        span = len(shape) - sum(spans) if part is ... else span
        own, axis = shape[axis : axis + span], axis + span
        if part is None or part is ...:
            others += own if part is ... else [1]
        elif isinstance(part, slice):
            others.append(len(range(own[0])[part]))
        elif span:
            indices += part.nonzero() if _is_mask(part) else [part]
            lengths += own
            before = before if places else len(others)
            places.append(k)
        else:
            raise NotImplementedError("a lone boolean")
    # The axes of the indices stand where the indices do, or first if anything parts those.
    before = before if places[-1] - places[0] == len(places) - 1 else 0
    latest, lead, trail = (
        _latest(indices, lengths),
        others[:before],
        [*others[before:], *shape[axis:]],
    )
    picked = (*lead, *latest.shape, *trail)
    value = cupy.broadcast_to(value.reshape(value.shape[-len(picked) :]), picked)
    return value.reshape(*lead, latest.size, *trail).take(latest, before)


def _latest(indices: list[Any], lengths: list[int]) -> Any:
    """For each of the broadcast `indices`, the flat position of the last that is the same."""
    common = np.broadcast_shapes(*map(np.shape, indices))
    turns = cupy.arange(prod(common), dtype=np.uint64).reshape(common)
    if prod(lengths) > _SPARSE * turns.size:  # Number the places that occur, for a smaller table.
        flat: Any = 0
        for index, length in zip(indices, lengths):
            flat = flat * length + cupy.asarray(index, np.intp) % length
        indices, lengths = [cupy.searchsorted(cupy.sort(flat, None), flat)], [turns.size]
    table, key = cupy.empty(lengths, turns.dtype), tuple(indices)
    table[key] = 0
    cupy.maximum.at(table, key, turns)
    return table[key].view(np.intp)


def _is_mask(part: Any) -> bool:
    return not isinstance(part, slice) and np.result_type(part).kind == "b"


def _span(part: Any) -> int:
    """How many axes a part of an index takes; 0 for an ellipsis."""
    return 0 if part is None or part is ... else np.ndim(part) if _is_mask(part) else 1
