"""Rules for what works element by element. They read nothing, unless the result is small."""

import operator
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays
from distarray.arrays.operands import with_plain_arrays
from distarray.comm.mesh import DeviceMesh
from distarray.layout.plans.alignment import broadcast_labels
from distarray.layout.strides import result_strides
from distarray.routines.memory_order import lies_in, strides_for
from distarray.streaming.arrays import (
    COMPOSED,
    RULES,
    formula_of,
    is_better_read,
    is_small,
    is_unread,
    mesh_among,
    pin,
    result_of,
    rule,
    state_of,
)
from distarray.streaming.formulas import Formula, Mapped


def mapped(
    mesh: DeviceMesh, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Formula | None:
    """The formula of an elementwise call, if it is worth having. Raises what NumPy would."""
    values = [*args, *kwargs.values()]
    varying = [k for k, x in enumerate(values) if isinstance(x, (DistArray, np.ndarray, list))]
    nested = find_arrays([x for x in values if isinstance(x, (list, tuple))], [])
    others = [x for k, x in enumerate(values) if k not in varying or isinstance(x, np.ndarray)]
    if nested or any([type(x) is not np.ndarray and np.ndim(x) for x in others]):
        return None
    shape = np.broadcast_shapes(*[np.shape(values[k]) for k in varying])
    if is_small(np.prod(shape) * max([x.itemsize for x in find_arrays(values, [])]), mesh):
        return None
    operands = [formula_of(values[k]) for k in varying]
    fixed = [None if k in varying else x for k, x in enumerate(values)]
    count, names = len(args), list(kwargs)

    def kernel(*blocks: Any) -> Any:
        filled = list((dict(enumerate(fixed)) | dict(zip(varying, blocks))).values())
        return function(*filled[:count], **dict(zip(names, filled[count:])))

    dtype = kernel(*[np.empty(0, x.dtype) for x in operands]).dtype
    if dtype.hasobject or dtype.kind in "SU":  # How long strings are can depend on the values.
        return None
    axes = [broadcast_labels(x.shape, shape) for x in operands]
    formula = Mapped(kernel, operands, axes, shape, dtype)
    slowest = max(range(len(shape)), key=lambda k: (shape[k] > 1, formula.grains[k].step))
    for x, own in zip(operands, axes):
        if slowest not in own:
            pin(mesh, x)
    return formula


def _apply(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if kwargs.pop("out", None) is not None:
        return NotImplemented
    mesh = mesh_among(args, list(kwargs.values()))
    formula = mapped(mesh, function, args, kwargs)
    if formula is None:
        return NotImplemented
    arrays = tuple([(x.shape, x._strides) for x in find_arrays(args, [])])
    return result_of(mesh, formula, strides=result_strides(formula.shape, arrays))


def _without_out(function: Callable[..., Any], most: int, /, *args: Any, **kwargs: Any) -> Any:
    """`function`, unless it has more than `most` positional arguments: the next is ``out``."""
    return _apply(function, *args, **kwargs) if len(args) <= most else NotImplemented


_function: Any
for _function in (operator.eq, operator.ne, np.isclose, np.angle, np.sinc, np.i0, np.isreal):
    RULES[_function] = partial(_apply, _function)
for _function in (np.fix, np.isposinf, np.isneginf):
    RULES[_function] = partial(_without_out, _function, 1)
for _function, _most in {np.clip: 3, np.round: 2, np.around: 2}.items():
    RULES[_function] = partial(_without_out, _function, _most)


@rule(np.ufunc)
def _ufunc(ufunc: np.ufunc, *inputs: Any, out: Any = None, **options: Any) -> Any:
    if ufunc.signature or ufunc.nout > 1 or "where" in options:
        return NotImplemented
    if out is None:
        return _apply(ufunc, *inputs, **options)
    (target,) = out if isinstance(out, tuple) else (out,)
    if not (is_unread(target) and target._writeable) or state_of(target).parent is not None:
        return NotImplemented
    dtype = target.dtype

    def kernel(*blocks: Any) -> Any:
        shape = np.broadcast_shapes(*map(np.shape, blocks))
        return ufunc(*blocks, out=np.empty(shape, dtype), **options)

    formula = mapped(target._mesh, kernel, inputs, {}) if any(map(is_unread, inputs)) else None
    if formula is None or formula.shape != target.shape:
        return NotImplemented
    state_of(target).formula = formula
    return target.wait() if is_better_read(formula, target._mesh) else target


@rule(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return _apply(_choose, condition, *choices) if len(choices) == 2 else NotImplemented


def _choose(condition: Any, x: Any, y: Any) -> Any:
    """``np.where``, but for a cast and a broadcast. Most slabs of most data have no gap to fill."""
    if isinstance(x, np.ndarray) and np.ndim(condition) and condition.size and condition.all():
        return x
    return np.where(condition, x, y)


@rule(np.nan_to_num)
def _nan_to_num(x: Any, copy: Any = True, *args: Any, **kwargs: Any) -> Any:
    return _apply(np.nan_to_num, x, True, *args, **kwargs) if copy else NotImplemented


@rule(np.copy)
def _copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return _astype(a, a.dtype, order or "K")


@rule(np.ndarray.astype)
def _astype(
    x: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = 1, copy: Any = True
) -> Any:
    if casting == "same_value" or x.dtype.kind in "SU":
        return NotImplemented
    strides = strides_for(order, x)
    if not copy and np.dtype(dtype) == x.dtype and lies_in(order, x):
        return x
    formula = mapped(x._mesh, lambda block: block.astype(dtype, casting=casting), [x], {})
    return NotImplemented if formula is None else result_of(x._mesh, formula, strides=strides)


def _look_up(function: Any, x: Any, *tables: Any, **options: Any) -> Any:
    if not is_unread(x) or find_arrays(options.values(), []) or any(map(is_unread, tables)):
        return NotImplemented
    tables, options = deepcopy((with_plain_arrays(tables), options))
    return _apply(lambda block: function(block, *tables, **options), x)


RULES.update({function: partial(_look_up, function) for function in (np.digitize, np.interp)})
COMPOSED.update([np.empty_like, np.zeros_like, np.ones_like, np.full_like, np.polyval])
