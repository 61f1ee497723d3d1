"""``numpy.random`` under the runner: NumPy's own generators, whose large draws are distributed."""

import sys
from collections.abc import Callable
from functools import wraps
from math import prod
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.debug.authorship import is_own
from distarray.routines.random.generator import Generator
from distarray.routines.random.legacy import RandomState

Function = Callable[..., Any]

_SIZE_POSITIONS = {"choice": 1, "multivariate_normal": 2, "permutation": 0, "rand": 0, "randn": 0}
_SIZE_POSITIONS |= {"shuffle": 9, "permuted": 9}
"""Which argument tells the size, in the methods that are not plain distributions."""


def _count(name: str, position: int, args: Any, kwargs: Any) -> Any:
    """About how many numbers a call asks for."""
    size = args[position] if len(args) > position else kwargs.get("size")
    if name in ("rand", "randn"):
        size = args
    elif name == "permutation" and np.iterable(size):
        return getattr(size, "size", 0)
    try:
        return size if type(size) is int else prod(size, start=1.0)
    except TypeError:
        return size if isinstance(size, np.integer) else 0


def _is_for_us(count: Any, args: Any, kwargs: Any) -> bool:
    """A library that draws from a generator of the user's gets NumPy's arrays."""
    given = (*args, *kwargs.values())
    if DistArray not in map(type, given):
        if count * 8 < small.limit or not is_own(sys._getframe(2).f_globals):
            return False
        if any([isinstance(x, np.ndarray) and x.dtype.hasobject for x in given]):
            return False
    return small.in_step()


def _spread(kind: Any, source: Any, name: str, args: Any, kwargs: Any) -> Any:
    sampler = object.__new__(kind)
    sampler._source = source
    return small.shrunk(getattr(sampler, name)(*args, **kwargs), [args, *kwargs.values()])


def _positions(kind: type) -> dict[str, int]:
    """The methods of our `kind` that can draw arrays, and where each takes the size."""
    methods = {name: getattr(kind, name) for name in dir(kind) if not name.startswith("_")}
    found = {name: getattr(method, "size_position", None) for name, method in methods.items()}
    found |= {name: k for name, k in _SIZE_POSITIONS.items() if name in methods}
    return {name: position for name, position in found.items() if position is not None}


def _method(kind: type, numpys: Function, name: str, position: int) -> Function:
    @wraps(numpys)
    def draw(self: Any, *args: Any, **kwargs: Any) -> Any:
        if not args and not kwargs:
            return numpys(self)
        if _is_for_us(_count(name, position, args, kwargs), args, kwargs):
            return _spread(kind, self, name, args, kwargs)
        return numpys(self, *args, **kwargs)

    return draw


def _function(name: str, method: str, position: int) -> Function:
    numpys = getattr(np.random, name)

    @wraps(numpys)
    def draw(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            if not args:
                return numpys()
            if len(args) <= position:
                for value in args:
                    if type(value) is DistArray:
                        break
                else:
                    return numpys(*args)
        if _is_for_us(_count(method, position, args, kwargs), args, kwargs):
            return _spread(RandomState, np.random.mtrand._rand, method, args, kwargs)
        return numpys(*args, **kwargs)

    draw.__module__, draw.__qualname__ = __name__, name
    return draw


class _OfNumPy(type):
    """Any generator of NumPy's is an instance."""

    def __instancecheck__(cls, value: Any) -> bool:
        return issubclass(type(value), vars(cls).get("__wrapped__", cls))


def _subclass(numpys: type, kind: type) -> Any:
    methods = {
        name: _method(kind, getattr(numpys, name), name, position)
        for name, position in _positions(kind).items()
        if hasattr(numpys, name)
    }
    fields = {"__module__": __name__, "__doc__": numpys.__doc__, "__wrapped__": numpys}
    return _OfNumPy(numpys.__name__, (numpys,), {**methods, **fields})


@wraps(np.random.default_rng, ("__name__", "__doc__"))
def default_rng(seed: Any = None) -> Any:
    generator = np.random.default_rng(seed)
    return seed if generator is seed else NAMES["Generator"](generator.bit_generator)


_LEGACY = _positions(RandomState)
NAMES: dict[str, Any] = {
    **{name: _function(name, name, k) for name, k in _LEGACY.items() if name in np.random.__all__},
    **{name: _function(name, "random_sample", 0) for name in ("ranf", "sample")},
    "Generator": _subclass(np.random.Generator, Generator),
    "RandomState": _subclass(np.random.RandomState, RandomState),
    "default_rng": default_rng,
}
globals().update({name: value for name, value in NAMES.items() if name.islower()})  # For pickle.
