"""The strides that NumPy's own array would have, in elements; None stands for C order.

No block has these strides. They decide, alike on all ranks, when NumPy would return a view.
"""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from distarray.layout.boxes import Shape
from distarray.layout.caches import cached
from distarray.layout.plans.views import Selection

Strides = tuple[int, ...] | None


def dense_strides(shape: Shape, order: Sequence[int]) -> tuple[int, ...]:
    """The strides of a gapless array whose axes vary, from slowest to fastest, in `order`."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


@cached
def explicit(shape: Shape, strides: Strides) -> tuple[int, ...]:
    """`strides`, spelled out."""
    return dense_strides(shape, range(len(shape))) if strides is None else strides


def compact(shape: Shape, strides: Sequence[int]) -> Strides:
    """`strides`, or None if they are C-contiguous."""
    dense = 1
    for length, step in zip(shape[::-1], strides[::-1]):
        if length != 1 and step != dense:
            return None if 0 in shape else tuple(strides)
        dense *= length
    return None


def ordered_strides(shape: Shape, order: Sequence[int]) -> Strides:
    """`dense_strides`, or None if they are C-contiguous."""
    return compact(shape, dense_strides(shape, order))


def fortran_strides(shape: Shape) -> Strides:
    """The strides of a Fortran-ordered array."""
    return ordered_strides(shape, range(len(shape) - 1, -1, -1))


def is_fortran(shape: Shape, strides: Strides) -> bool:
    """Whether NumPy's array would be Fortran-contiguous."""
    return compact(shape[::-1], explicit(shape, strides)[::-1]) is None


def memory_order(shape: Shape, strides: Strides) -> list[int]:
    """The axes from the slowest-varying to the fastest."""
    axes = range(len(shape))
    return list(axes) if strides is None else sorted(axes, key=lambda axis: -abs(strides[axis]))


def merged_axes(
    shape: Shape, order: Sequence[int], operands: Sequence[tuple[Shape, Shape]], least: int = 0
) -> tuple[list[int], list[list[int]]]:
    """The fewest axes, but at `least` so many, that visit the axes `order` of `shape` in turn.

    Returns their lengths, and the strides along them of each (shape, strides) operand.
    """
    lengths: list[int] = []
    steps: list[list[int]] = []
    for axis in [axis - len(shape) for axis in order if shape[axis] > 1]:
        own = [s[axis] if len(n) >= -axis and n[axis] > 1 else 0 for n, s in operands]
        if steps and steps[-1] == [step * shape[axis] for step in own]:
            lengths[-1], steps[-1] = lengths[-1] * shape[axis], own
        else:
            lengths, steps = [*lengths, shape[axis]], [*steps, own]
    spare = max(least - len(lengths), 0)
    strides = [[0] * spare + [own[k] for own in steps] for k in range(len(operands))]
    return [1] * spare + lengths, strides


@cached
def selected_strides(shape: Shape, strides: Strides, selection: Selection) -> Strides:
    """The strides of ``x[selection]``."""
    steps, lengths, kept = iter(explicit(shape, strides)), [], []
    for item in selection:
        step = 0 if item is None else next(steps)
        if not isinstance(item, int):
            lengths.append(1 if item is None else len(item))
            kept.append(0 if item is None else step * item.step)
    return compact(tuple(lengths), kept)


@cached
def permuted_strides(shape: Shape, strides: Strides, order: tuple[int, ...]) -> Strides:
    """The strides of ``x.transpose(order)``."""
    steps = explicit(shape, strides)
    return compact(tuple([shape[axis] for axis in order]), [steps[axis] for axis in order])


@cached
def result_strides(shape: Shape, operands: tuple[tuple[Shape, Strides], ...]) -> Strides:
    """The strides that order "K" gives an elementwise result of the (shape, strides) operands."""
    if len(shape) < 2 or 0 in shape:
        return None
    # Two elements an axis are enough to decide, so arrays of all lengths share the answer.
    order = _iterated(*[(tuple(map(min, own, repeat(2))), steps) for own, steps in operands])
    return ordered_strides(shape, order)


def visiting_order(shape: Shape, strides: Strides) -> list[int]:
    """The order of NumPy's iterator. Unlike `memory_order`, it leaves broadcast axes in place."""
    return memory_order(shape, strides and result_strides(shape, ((shape, strides),)))


@cached
def reduced_strides(
    shape: Shape, strides: Strides, axes: tuple[int, ...], keepdims: bool
) -> Strides:
    """The strides of a reduction over `axes`. The other axes keep their order in memory."""
    if strides is None:
        return None
    kept = [k for k in range(len(shape)) if keepdims or k not in axes]
    lengths = tuple([1 if k in axes else shape[k] for k in kept])
    order = visiting_order(shape, strides)
    return ordered_strides(lengths, [kept.index(k) for k in order if k in kept])


@cached
def _iterated(*operands: tuple[Shape, Strides]) -> list[int]:
    """The order in which NumPy's iterator goes through the axes of such operands."""
    proxies = [_proxy(shape, explicit(shape, strides)) for shape, strides in operands]
    made = np.nditer([*proxies, None], op_dtypes=[np.uint8] * (len(proxies) + 1)).operands[-1]
    return memory_order(made.shape, made.strides)


def reshaped_strides(shape: Shape, strides: Strides, new_shape: Shape) -> tuple[bool, Strides]:
    """Whether NumPy would reshape, in C order, without a copy; and the result's strides."""
    if strides is None:
        return True, None
    try:
        view = _proxy(shape, strides).reshape(new_shape, copy=False)
    except ValueError:
        return False, None
    return True, compact(new_shape, view.strides)


def _proxy(shape: Shape, strides: tuple[int, ...]) -> Any:
    """An array with this geometry and no memory behind it. It must never be read."""
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides, writeable=False)
