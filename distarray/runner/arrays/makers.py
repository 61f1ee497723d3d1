"""NumPy's functions that make arrays, as the script calls them: a large result gets a handle.

A program with small arrays calls these in its loops, so each asks one cheap question first.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any

import numpy as np

from distarray.layout.counts import COUNTS, grid_count
from distarray.runner.arrays import costs, placement
from distarray.runner.arrays.calls import DECLINED, Operands, held, make_on_ranks, perform
from distarray.runner.arrays.handles import Handle
from distarray.runner.arrays.operations import Operation
from distarray.runner.ranks import sites

Function = Callable[..., Any]

_ndarray = np.ndarray
_NESTS = frozenset([list, tuple])
_SHAPED = ("zeros", "ones", "empty", "full")
_BLANK_SHARE = 1 / 8
"""Memory that nothing has been written to costs little, so such an array may wait at home."""
_CONVERTERS = ("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray")
_JOINS = (
    *("concatenate", "stack", "vstack", "hstack", "dstack", "column_stack", "block", "append"),
    *("pad", "diag", "diagflat", "einsum", "tensordot", "vander", "copy", "fromiter", "resize"),
    *("zeros_like", "ones_like", "empty_like", "full_like"),
)
"""Their results are looked at once NumPy has made them."""


def _bytes(size: float, kwargs: Any, args: Any) -> float:
    dtypes = [x for x in (kwargs.get("dtype"), *args) if isinstance(x, (type, np.dtype))]
    return size * (np.dtype(dtypes[0]).itemsize if dtypes else 8)


def _large(name: str, size: float, args: Any, kwargs: Any) -> Any:
    site, operands, result = sites.current(), Operands(args, kwargs), DECLINED
    placements = kwargs.pop("placements", None)
    if not operands.handles and (not operands.foreign or placements is not None):
        shape = None
        words = [x for x in (*args, kwargs.get("order")) if isinstance(x, str)]
        if name in _SHAPED and args and "F" not in words:
            shape = tuple(args[0]) if np.iterable(args[0]) else (args[0],)
        share = _BLANK_SHARE if name in ("zeros", "empty") else 1
        nbytes = max(_bytes(size, kwargs, args) * share, min(size, costs.few))
        where = {} if placements is None else {"placements": placements}
        command = "create", name, shape, placement.axes.get(shape or ())
        result = make_on_ranks(size * share, nbytes, site, *command, *args, **kwargs, **where)
    if result is DECLINED:
        return held(site.run(getattr(np, name), args, kwargs), site)
    return result


def _counted(name: str) -> Function:
    numpys, count = getattr(np, name), COUNTS[name]

    def make(*args: Any, **kwargs: Any) -> Any:
        try:
            size = count(*args, **kwargs)
            is_large = bool(size >= costs.few)
        except Exception:  # NumPy will say what is wrong with the arguments.
            is_large = False
        if is_large and kwargs.get("copy", True):
            return _large(name, size, args, kwargs)
        kwargs.pop("placements", None)
        return numpys(*args, **kwargs)

    return make


def _shaped(name: str) -> Function:
    numpys, general = getattr(np, name), _counted(name)

    def make(*args: Any, **kwargs: Any) -> Any:
        if args and "placements" not in kwargs:
            shape = args[0]
            try:
                is_small = (prod(shape) if type(shape) is tuple else shape) < costs.few
            except TypeError:
                is_small = False
            if is_small is True:
                return numpys(*args, **kwargs)
        return general(*args, **kwargs)

    return make


def _converting(name: str) -> Function:
    numpys = getattr(np, name)
    operation = Operation(numpys, lambda commands: partial(commands.create, name, None, None))

    def make(*args: Any, **kwargs: Any) -> Any:
        given = first = args[0] if args else None
        while (kind := type(first)) in _NESTS and first:
            first = first[0]
        if kind is Handle:
            if given is first and len(args) == 1 and not kwargs and name in _CONVERTERS[1:3]:
                return first
            return perform(operation, args, kwargs)
        result = numpys(*args, **kwargs) if kwargs else numpys(*args)
        if result.size < costs.few or result is given or result.base is not None:
            return result
        return held(result, sites.current())

    return make


def _joining(numpys: Function) -> Function:
    def make(*args: Any, **kwargs: Any) -> Any:
        result = numpys(*args, **kwargs)
        if type(result) is not _ndarray or result.size < costs.few:
            return result
        given = Operands(args, kwargs).plain
        is_view = any([np.may_share_memory(result, x) for x in given])
        return result if is_view else held(result, sites.current())

    return make


def _fromfunction(function: Any, shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """The function is the script's, and so runs once, on whole arrays of indices."""
    if prod(shape) < costs.few or "like" in kwargs:
        return np.fromfunction(function, shape, dtype=dtype, **kwargs)
    from distarray.runner.source.hooks import keyed

    return keyed(function, *MAKERS[np.indices](shape, dtype=dtype), **kwargs)()


class Grid:
    """What ``np.mgrid`` is to the script."""

    def __getitem__(self, key: Any) -> Any:
        size = 0
        with suppress(Exception):
            size = grid_count(key)
        if size < costs.few:
            return np.mgrid[key]
        site = sites.current()
        result = make_on_ranks(size, 8 * size, site, "create", "mgrid", None, None, key)
        return held(np.mgrid[key], site) if result is DECLINED else result


MAKERS: dict[Any, Function] = {
    **{getattr(np, name): _counted(name) for name in COUNTS},
    **{getattr(np, name): _shaped(name) for name in _SHAPED},
    **{getattr(np, name): _converting(name) for name in _CONVERTERS},
    **{getattr(np, name): _joining(getattr(np, name)) for name in _JOINS},
    np.fromfunction: _fromfunction,
}
"""By NumPy's function, the one that the script calls in its place."""
