"""Large results of small operands, such as ``x[:, None] - x``, which the ranks can make at once."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from distarray.runner.arrays import costs
from distarray.runner.arrays.calls import DECLINED, Operands, held, make_on_ranks
from distarray.runner.ranks import sites

_ndarray = np.ndarray


def _grow(size: int, broadcasts: bool, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function`, whose result has `size` elements. It may be one that `broadcasts`."""
    site, operands, result = sites.current(), Operands(args, kwargs), DECLINED
    is_small = all([x.size < costs.few and x.dtype.kind in "biufc" for x in operands.plain])
    if is_small and not (operands.handles or operands.foreign or "out" in kwargs):
        command = "grow", function, broadcasts
        result = make_on_ranks(size, 8 * size, site, *command, *args, **kwargs)
    if result is not DECLINED:
        return result
    result = site.run(function, args, kwargs)
    return result if any([result is x for x in operands.plain]) else held(result, site)


def pair(operator: Any, a: Any, b: Any) -> tuple[Any, ...]:
    """The call to make for an elementwise `operator`."""
    if type(a) is _ndarray is type(b) and a.size * b.size >= costs.few:
        size = costs.outgrown(a.shape, b.shape)
        if size >= costs.few:
            return _grow, size, True, operator, a, b
    return operator, a, b


def factors(operator: Any, a: Any, b: Any) -> tuple[Any, ...]:
    """The call to make for a matrix product."""
    if type(a) is _ndarray is type(b) and a.ndim == 2 == b.ndim:
        size = len(a) * b.shape[1]
        if size >= costs.few and size > max(a.size, b.size):
            return _grow, size, False, operator, a, b
    return operator, a, b


def stretched(function: Any, *args: Any) -> tuple[Any, ...]:
    """The call to make for ``np.where`` or a ufunc."""
    if function is np.where or (type(function) is np.ufunc and not function.signature):
        sizes = [x.size for x in args if type(x) is _ndarray]
        if len(sizes) > 1 and prod(sizes) >= costs.few and len(args) == getattr(function, "nin", 3):
            size = costs.outgrown(*[x.shape if type(x) is _ndarray else () for x in args])
            if size >= costs.few:
                return _grow, size, True, function, *args
    return function, *args


def _growing(function: Any, times: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`function`, whose result has ``times(first, second)`` the elements of its first argument."""

    def make(*args: Any, **kwargs: Any) -> Any:
        if len(args) > 1 and type(first := args[0]) is _ndarray and first.size:
            size = first.size * times(first, args[1])
            if size >= costs.few and first.ndim:
                return _grow(size, False, function, *args, **kwargs)
        return function(*args, **kwargs)

    return make


def _count(_: Any, counts: Any) -> int:
    counts = counts if type(counts) in (tuple, list) else [counts]
    return prod(counts) if all([type(n) is int for n in counts]) else 0


def _size(_: Any, other: Any) -> int:
    return other.size if type(other) is _ndarray else 0


def _product(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if kwargs or len(args) != 2 or type(args[0]) is not _ndarray or args[0].ndim != 2:
        return function(*args, **kwargs)
    call = factors(function, *args)
    return call[0](*call[1:])


def outer_of(method: Any) -> Callable[..., Any]:
    """What the script calls for the `method` ``outer`` of a ufunc."""
    return _growing(method, _size) if getattr(np, method.__self__.__name__, None) else method


GROWERS = {
    np.tile: _growing(np.tile, _count),
    np.repeat: _growing(np.repeat, lambda _, count: count if type(count) is int else 0),
    np.outer: _growing(np.outer, _size),
    np.kron: _growing(np.kron, _size),
    np.dot: partial(_product, np.dot),
    np.matmul: partial(_product, np.matmul),
}
"""By NumPy's function, the one that the script calls in its place."""
