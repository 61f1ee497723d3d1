"""NumPy's transforms, as one-dimensional steps in the order that needs the fewest all-to-alls.

A result stays in the layout of its last step, so another axis may be sharded than in the operand.
The inverse transform starts from there, and shards the leading axes again.
"""

import operator
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array, mesh_of, store
from distarray.arrays.registry import routine
from distarray.graph.sharded import grid_of, with_strides
from distarray.layout.plans.transposes import is_whole, plan_transpose
from distarray.layout.strides import memory_order, ordered_strides
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.movement.redistribution import arranged, gridded
from distarray.routines.fft.blocks import FROM_HALF, TO_HALF, Step, transform_blocks
from distarray.routines.fft.four_step import transform_sharded
from distarray.supervision.callers import warn

in_numpys_order: ContextVar[bool] = ContextVar("in_numpys_order", default=False)
"""Whether steps keep their order, and so NumPy's bits, at the price of more all-to-alls."""


def _ready(steps: Sequence[Step]) -> list[Step]:
    """The steps that may come next. Complex ones commute, if their axes differ."""
    if steps[0].name in TO_HALF or in_numpys_order.get():
        return [steps[0]]
    return [
        step
        for k, step in enumerate(steps)
        if not k or (step.name not in FROM_HALF and all([s.axis != step.axis for s in steps[:k]]))
    ]


def _transform(x: DistArray, steps: list[Step], out: Any) -> Any:
    if not steps:
        return x
    dtype, order = x.dtype, memory_order(x.shape, x._strides)
    for checked in steps:  # So that all ranks raise NumPy's errors before anything is sent.
        dtype = checked.result_type(dtype)
    x, spare = gridded(x), False
    with raising_afterwards(x._mesh, x):
        while steps:
            layout, ready = grid_of(x), _ready(steps)
            step = next((step for step in ready if is_whole(layout, step.axis)), None)
            if step is not None:
                x = transform_blocks(x, step, spare=spare)
            elif turned := plan_transpose(layout, _axes(ready), _axes(steps)):
                x = arranged(x, turned)
                continue
            else:
                step = ready[0]
                x = transform_sharded(x, step)
            steps.remove(step)
            spare = True
    x = with_strides(x, ordered_strides(x.shape, order))
    return store(out, x, "same_kind")


def _axes(steps: Sequence[Step]) -> tuple[int, ...]:
    return tuple(dict.fromkeys([step.axis for step in steps]))


def _step(name: str, x: DistArray, n: Any, axis: Any, norm: Any) -> Step:
    axis = normalize_axis_index(axis, x.ndim)
    if n is None:
        n = 2 * (x.shape[axis] - 1) if name in FROM_HALF else x.shape[axis]
    return Step(name, operator.index(n), axis, norm)


def _along_one(
    name: str, a: Any, n: Any = None, axis: Any = -1, norm: Any = None, out: Any = None
) -> Any:
    x = as_array(a, mesh_of(a, out))
    return _transform(x, [_step(name, x, n, axis, norm)], out)


def _along_many(
    name: str, a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None
) -> Any:
    """Transform the last of `axes` by `name`, and the others by its complex counterpart."""
    x = as_array(a, mesh_of(a, out))
    if s is not None and (axes is None or any([n is None for n in s])):
        warn("give `axes` whenever `s` is given, and no None in `s`", DeprecationWarning)
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
    lengths = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError("Shape and axes have different lengths.")
    pairs = [(x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes)]
    steps = [_step(name.replace("r", ""), x, *pair, norm) for pair in pairs]
    if name in FROM_HALF + TO_HALF:
        steps[-1] = _step(name, x, *pairs[-1], norm)
    return _transform(x, steps if name in FROM_HALF else steps[::-1], out)


def _along_two(
    name: str, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None
) -> Any:
    return _along_many(name, a, s, axes, norm, out)


for _name in ("fft", "ifft", *TO_HALF, *FROM_HALF):
    routine(getattr(np.fft, _name))(partial(_along_one, _name))
for _name in ("fft", "ifft", "rfft", "irfft"):
    routine(getattr(np.fft, f"{_name}2"))(partial(_along_two, _name))
    routine(getattr(np.fft, f"{_name}n"))(partial(_along_many, _name))
