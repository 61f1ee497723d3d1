"""Large results of small operands. The user's code calls these: see `rewriting`."""

from functools import lru_cache
from itertools import zip_longest
from math import prod
from operator import *  # noqa: F403  (The rewritten code finds the operators here.)
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.construction import distribute
from distarray.layout.boxes import Shape
from distarray.layout.placements import Shard
from distarray.routines.creation.sized import large_or_plain
from distarray.runner.effects.clocks import moment as moment

_ndarray = np.ndarray

JOINS = (
    *("concatenate", "concat", "stack", "vstack", "hstack", "dstack", "column_stack", "block"),
    *("pad", "diag", "diagflat", "einsum", "tensordot", "vander"),
)
"""NumPy's functions whose fresh result is distributed once it is made."""
_JOINS = [getattr(np, name) for name in JOINS if name not in ("diag", "einsum")]


def _is_large(count: float, *arrays: Any) -> bool:
    if any([x.dtype.hasobject for x in arrays]):
        return False
    return count * max([8, *[x.itemsize for x in arrays]]) >= small.limit and small.in_step()


def _sharding(operands: Any, position: int, axis: int) -> Any:
    """`operands`, with one of them distributed along `axis`."""
    spread = distribute(operands[position], placements=Shard(axis))
    return (*operands[:position], spread, *operands[position + 1 :])


def _broadcast(operands: Any) -> Any:
    arrays = [x for x in operands if type(x) is _ndarray]
    if not all([type(x) is _ndarray or np.isscalar(x) for x in operands]):
        return operands
    try:
        shape = np.broadcast_shapes(*[x.shape for x in arrays])
    except ValueError:
        return operands
    if prod(shape) <= max([x.size for x in arrays]) or not _is_large(prod(shape), *arrays):
        return operands
    # The result is to be cut as a new array of its shape would be: along its first long axis.
    axis = next((k for k, n in enumerate(shape) if n > 8), shape.index(max(shape))) - len(shape)
    spanning = [type(x) is _ndarray and x.ndim >= -axis and x.shape[axis] > 1 for x in operands]
    return _sharding(operands, spanning.index(True), axis)


@lru_cache(1024)
def _growth(first: Shape, second: Shape) -> int:
    """The size of the broadcast, if that is larger than both; else 0."""
    size = prod(map(max, zip_longest(reversed(first), reversed(second), fillvalue=1)))
    return size if size > max(prod(first), prod(second)) else 0


def pair(a: Any, b: Any) -> Any:
    """The operands of an elementwise operator, one of them distributed if the result is large."""
    both = type(a) is _ndarray is type(b)
    if both and a.size * b.size >= small.few and _growth(a.shape, b.shape) >= small.few:
        return _broadcast((a, b))
    return a, b


def factors(a: Any, b: Any) -> Any:
    """The same for a matrix product."""
    if type(a) is _ndarray is type(b) and b.ndim == 2 == a.ndim:
        count = len(a) * b.shape[1]
        grows = count >= small.few and count > max(a.size, b.size) and a.shape[1] == len(b)
        if grows and _is_large(count, a, b):
            return _sharding((a, b), 0, 0)
    return a, b


def arguments(function: Any, *args: Any) -> Any:
    """The same for a call, which may turn out to be of any function."""
    if len(args) < 2 or type(first := args[0]) is not _ndarray:
        return args
    second = args[1]
    if function is np.dot or function is np.matmul:
        return factors(first, second) if first.ndim == 2 == len(args) else args
    if function is np.where or (type(function) is np.ufunc and len(args) == function.nin):
        sizes = [x.size for x in args if type(x) is _ndarray]
        elementwise = function is np.where or not getattr(function, "signature", None)
        return _broadcast(args) if prod(sizes) >= small.few and elementwise else args
    count = 0
    if function is np.tile:
        count = first.size * (second if type(second) is int else np.prod(second, dtype=float))
    elif function is np.repeat and type(second) is int:
        count = first.size * second
    elif (
        function is np.outer
        or function is np.kron
        or type(getattr(function, "__self__", 0)) is np.ufunc
    ):
        count = first.size * second.size if type(second) is _ndarray and len(args) == 2 else 0
    if count < small.few or not first.ndim or count <= first.size:
        return args
    others = [second] if type(second) is _ndarray else []
    return _sharding(args, 0, 0) if _is_large(count, first, *others) else args


def joined(function: Any, result: Any) -> Any:
    """What `function` has returned, distributed if that is one of NumPy's joins and it is large."""
    if type(result) is not _ndarray or result.size < small.few:
        return result
    # These two give views of a single operand, when they can.
    fresh = _JOINS if result.base is not None else (*_JOINS, np.diag, np.einsum)
    return large_or_plain(result) if any([function is each for each in fresh]) else result
