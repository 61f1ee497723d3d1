"""Creation under ``config.small_bytes``: NumPy's function for a small array, ours for a large one.

A program with small arrays calls these in its loops, so each asks one cheap question first.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from inspect import isfunction, signature
from math import prod
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute
from distarray.arrays.nests import find_arrays
from distarray.arrays.registry import CREATORS
from distarray.arrays.tracing import called_by_program, recorder, traceable
from distarray.errors import UnsupportedError
from distarray.layout.counts import COUNTS

Function = Callable[..., Any]

_ndarray = np.ndarray
_PLACING = frozenset(["mesh", "placements", "device", "like"])


_CONVERTERS = "array asarray asanyarray ascontiguousarray asfortranarray fromiter fromstring"


def large_or_plain(array: Any) -> Any:
    """A fresh `array` of NumPy's, which all ranks have: distributed if it is large and can be."""
    if type(array) is not _ndarray or array.nbytes < small.limit or not small.in_step():
        return array
    if array.dtype.hasobject:
        small.left_plain("an array of objects")
        return array
    return CREATORS["array"](array) if array.flags.fnc else distribute(array)


def _ours(name: str, args: Any, kwargs: Any) -> Any:
    if not small.in_step():
        return getattr(np, name)(*args, **kwargs)
    try:
        return small.shrunk(CREATORS[name](*args, **kwargs), [args, *kwargs.values()])
    except UnsupportedError:
        small.left_plain("an array of objects")
        return getattr(np, name)(*args, **kwargs)


@cache
def _parameters(name: str) -> list[str]:
    return list(signature(CREATORS[name]).parameters)


def _itemsize(name: str, args: Any, kwargs: Any) -> int:
    dtype = dict(zip(_parameters(name), args), **kwargs).get("dtype")
    if dtype is None and name.endswith("_like"):
        dtype = getattr(args[0], "dtype", None)
    if dtype is None and name == "full" and len(args) > 1:
        dtype = np.result_type(args[1])
    return np.dtype(dtype).itemsize


def _by_size(name: str, args: Any, kwargs: Any) -> Any:
    nbytes = 0
    with suppress(Exception):  # NumPy will say what is wrong with the arguments.
        nbytes = COUNTS[name](*args, **kwargs) * _itemsize(name, args, kwargs)
    if name.endswith("_like") and args and type(args[0]) is not _ndarray:
        if isinstance(args[0], _ndarray) and nbytes >= small.limit:
            small.left_plain(f"an array of class {type(args[0]).__name__}")
        nbytes *= not isinstance(args[0], _ndarray)
    if nbytes >= small.limit or find_arrays(args, []):
        return _ours(name, args, kwargs)
    return getattr(np, name)(*args, **kwargs)


def _counted(name: str) -> Function:
    numpys, count = getattr(np, name), COUNTS[name]

    def make(*args: Any, **kwargs: Any) -> Any:
        try:
            plain = count(*args, **kwargs) < small.few and DistArray not in map(type, args)
        except Exception:
            plain = False
        return numpys(*args, **kwargs) if plain else _by_size(name, args, kwargs)

    return make


def _shaped(name: str) -> Function:
    numpys = getattr(np, name)

    def make(shape: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            plain = (shape if type(shape) is int else prod(shape, start=1.0)) < small.few
        except TypeError:
            plain = False
        if not plain:
            return _by_size(name, (shape, *args), kwargs)
        return numpys(shape, *args, **kwargs) if args or kwargs else numpys(shape)

    return make


def _modelled(name: str) -> Function:
    numpys = getattr(np, name)

    def make(*args: Any, **kwargs: Any) -> Any:
        if args and type(args[0]) is _ndarray and args[0].size < small.few and not kwargs:
            return numpys(*args)
        return _by_size(name, args, kwargs)

    return make


def _converting(name: str) -> Function:
    numpys = getattr(np, name)

    def make(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else next(iter(kwargs.values()), None)
        while (type(first) is list or type(first) is tuple) and first:
            first = first[0]
        if type(first) is DistArray:
            return _ours(name, args, kwargs)
        result = numpys(*args, **kwargs) if kwargs else numpys(*args)
        if result.size < small.few:
            return result
        # What may share memory with its source has to stay where it is.
        fresh = result.flags.owndata and (name == "array" or isinstance(args[0], _SEQUENCES))
        return large_or_plain(result) if args and fresh and result is not args[0] else result

    return make


_SEQUENCES = (list, tuple, range)


def _as_given(name: str) -> Function:
    numpys = getattr(np, name)

    def make(*args: Any, **kwargs: Any) -> Any:
        return _ours(name, args, kwargs) if find_arrays(args, []) else numpys(*args, **kwargs)

    return make


def _sized(name: str, make: Callable[[str], Function]) -> Function:
    return wraps(getattr(np, name))(make(name))


SIZED: dict[str, Any] = {
    **{name: _sized(name, _modelled if name.endswith("_like") else _counted) for name in COUNTS},
    **{name: _sized(name, _shaped) for name in ("zeros", "ones", "empty", "full")},
    **{name: _sized(name, _converting) for name in _CONVERTERS.split()},
    **{name: _sized(name, _as_given) for name in ("asarray_chkfinite", "require", "lexsort")},
    **{name: _sized(name, _as_given) for name in ("nditer", "from_dlpack")},
}
"""Stand-ins for NumPy's functions. Each has NumPy's own as ``__wrapped__``."""


@cache
def creator(name: str) -> Any:
    """``distarray.<name>``: ours, but sized while the policy is on and no place is asked for."""
    function = CREATORS[name]
    if not isfunction(function):
        return function
    if name not in SIZED:
        return traceable(function, creates=True)

    @wraps(function)
    def create(*args: Any, **kwargs: Any) -> Any:
        if record := recorder.get():
            return record(create, args, kwargs, called_by_program())
        if not small.limit or _PLACING & kwargs.keys() or small.is_for_distarray():
            return function(*args, **kwargs)
        return SIZED[name](*args, **kwargs)

    create.__module__, create.__qualname__ = "distarray", name
    return create
