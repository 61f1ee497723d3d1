"""Large random draws. The generators are NumPy's own, and so are the numbers."""

import inspect
from functools import cache
from math import prod
from typing import Any

import numpy as np

from distarray.runner.arrays import costs
from distarray.runner.arrays.calls import DECLINED, held, make_on_ranks
from distarray.runner.arrays.handles import Handle, swapped
from distarray.runner.arrays.placement import axes, home_of
from distarray.runner.ranks import sites

MODULES = ("numpy.random._generator", "numpy.random.mtrand")
"""Those of the generators' classes."""

_WORTH_SENDING = 8
"""A draw of so many times `costs.few` numbers pays for sending the generator."""
_SCALARS = (int, float, str, bool, type, np.generic, np.dtype)


@cache
def _size_position(kind: Any, name: str) -> int:
    if name == "permutation":
        return 0
    try:
        return list(inspect.signature(getattr(kind, name)).parameters).index("size") - 1
    except (ValueError, TypeError, AttributeError):
        return 99


def _shape(size: Any) -> tuple[int, ...]:
    """The shape that `size` stands for; an empty one if it is not made of integers."""
    if type(size) is int:
        return (size,)
    lengths = size if type(size) in (tuple, list) else [size]
    is_shape = all([isinstance(n, (int, np.integer)) for n in lengths])
    return tuple(map(int, lengths)) if is_shape else (0,)


def large_shape(method: Any, args: Any, kwargs: Any) -> tuple[int, ...] | None:
    """The shape that a call of a generator's `method` asks for, if that is large."""
    name = method.__name__
    kind: Any = type(method.__self__)
    position = _size_position(kind, name)
    if name in ("rand", "randn"):
        size = args
    elif (size := args[position] if len(args) > position else kwargs.get("size")) is None:
        return None
    shape = _shape(size)
    return shape if prod(shape) >= costs.few else None


def draw(shape: tuple[int, ...], method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A draw of that `shape`."""
    site, size, result = sites.current(), prod(shape), DECLINED
    given = [*args, *kwargs.values()]
    is_plain = all(
        [isinstance(x, _SCALARS) or (type(x) is tuple and all(_shape(x))) for x in given]
    )
    if is_plain and (size >= _WORTH_SENDING * costs.few or not costs.start):
        command = "draw", method.__self__, method.__name__, shape, axes.get(shape)
        result = make_on_ranks(size, 8 * size, site, *command, *args, **kwargs)
    if result is not DECLINED:
        return result

    def plain(value: Any) -> Any:
        return swapped(value, lambda x: home_of(x, "it is a parameter of a draw"))

    result = site.run(method, plain(args), {name: plain(x) for name, x in kwargs.items()})
    out = kwargs.get("out")
    return out if type(out) is Handle or out is result else held(result, site)
