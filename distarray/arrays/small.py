"""The policy of ``config.small_bytes``: a small result reaches the program as NumPy's own array.

It applies where a call returns to the program, and never between distarray's own functions. The
methods are wrapped only while the policy is on, so that it costs nothing otherwise.
"""

import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterable
from functools import wraps
from types import FrameType
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.flat import FlatIterator
from distarray.arrays.nests import find_arrays, map_nested
from distarray.comm import agreement
from distarray.errors import UnsupportedError
from distarray.settings import config, on_small_bytes
from distarray.supervision.callers import is_inside, passages
from distarray.supervision.solo import solo

limit = 0
"""``config.small_bytes``, where the hot paths find it soonest."""
few = 0
"""Fewer elements than this are small in any of NumPy's usual dtypes."""

on_plain: list[Callable[[str], None]] = []
"""Functions that are told why, whenever a large array has to be left to NumPy."""

_PLACING = frozenset(["mesh", "placements"])
_RESHAPES = ("reshape", "ravel", "view")
"""Functions whose results act as views, even if they have blocks of their own."""
_UNWRAPPED = {"redistribute", "rebalance", "to_device", "wait", "to_numpy", "to_local", "base"}
_UNWRAPPED |= {"local_shards", "validate"}
_OPERATORS = "add sub mul truediv floordiv mod divmod pow matmul lshift rshift and or xor"
_SPECIAL = (
    "lt le gt ge eq ne neg pos abs invert getitem iter round copy deepcopy "
    "array_ufunc array_function"
)

_followers: list[tuple[type, str, Any, Any]] = []
"""For each method: its class, its name, the method itself, and its wrapper or None."""


def in_step() -> bool:
    """Whether all ranks are running the calling code, as far as this one can tell.

    They are not in another thread, in a forked child, or in a function given to `on_root`,
    `map_blocks` or `vectorize`.
    """
    if solo.get() or threading.get_ident() != threading.main_thread().ident or _forked:
        return False
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals is not vars(agreement):
        frame = frame.f_back
    return frame is None


_forked: list[bool] = []
os.register_at_fork(after_in_child=lambda: _forked.append(True))


def is_for_distarray() -> bool:
    """Whether the function that asks has been called by distarray itself."""
    return is_inside(sys._getframe(2))


def left_plain(reason: str) -> None:
    """Note, for a profile, that every rank does some large work whole."""
    for tell in on_plain:
        tell(reason)


def shrunk(result: Any, operands: Any = ()) -> Any:
    """`result`, with NumPy's own in place of each small array that is no view of `operands`."""
    given = find_arrays(operands, [])
    owners = {id(x if x.base is None else x.base) for x in given} | set(map(id, given))

    def plain(x: Any) -> Any:
        # An element counts as 8 bytes at least, so that a mask stays with the array that it is of.
        if not isinstance(x, DistArray) or x.size * max(x.itemsize, 8) >= limit:
            return x
        if id(x) in owners or id(x.base) in owners or x._layout.partial:
            return x
        whole = x.to_numpy()
        return whole[()] if x._scalar else np.asfortranarray(whole) if x.flags.fnc else whole

    return map_nested(plain, result)


def _flattened(args: Iterable[Any], kwargs: dict[str, Any]) -> list[Any]:
    """All arguments in one nest, including the keywords that ``__array_function__`` is given."""
    return [[*arg.values()] if type(arg) is dict else arg for arg in (*args, kwargs)]


def _frozen_copy(x: Any) -> Any:
    """A write to it would be lost, and so must fail."""
    if type(x) is dict:
        return {name: map_nested(_frozen_copy, value) for name, value in x.items()}
    if not isinstance(x, DistArray):
        return x
    whole = np.array(x)
    whole.flags.writeable = False
    return whole


def _with_numpy(name: str, args: Any, kwargs: Any) -> Any:
    """Repeat a call on NumPy's arrays, because its result cannot be a distributed array."""
    (array, *args), kwargs = map_nested(_frozen_copy, args), _frozen_copy(kwargs)
    if name == "__array_function__":
        return args[0](*args[2], **args[3])
    return getattr(array, name)(*args, **kwargs)


def _shrinking(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def following_policy(*args: Any, **kwargs: Any) -> Any:
        try:
            result = method(*args, **kwargs)
        except UnsupportedError as error:
            if not limit or is_for_distarray() or "cannot hold dtype" not in str(error):
                raise
            if not isinstance(args[0], DistArray):
                raise
            left_plain("an array of objects")
            return _with_numpy(name, args, kwargs)
        if name == "__iter__" and limit and args[0].ndim == 1 and not is_for_distarray():
            return map(shrunk, result)
        if isinstance(result, DistArray):
            if result._layout.size * 8 >= limit:
                return result
        elif not (limit and isinstance(result, (tuple, list))):
            return result
        called = args[1].__name__ if name == "__array_function__" else name
        if called in _RESHAPES or _PLACING & kwargs.keys() or is_for_distarray():
            return result
        return shrunk(result, _flattened(args, kwargs))

    passages[:] = [following_policy.__code__]
    return wraps(method)(following_policy)


def follow_policy(kind: type, names: Iterable[str]) -> None:
    """Have those of `names` that are methods of `kind` return small results as NumPy's."""
    for name in names:
        if inspect.isfunction(method := inspect.getattr_static(kind, name)):
            _followers.append((kind, name, method, None))
    _set_limit(config.small_bytes)


def _set_limit(nbytes: int) -> None:
    global limit, few
    limit, few = nbytes, nbytes // 16
    for k, (kind, name, method, wrapper) in enumerate(_followers):
        if bool(nbytes) != bool(wrapper):
            wrapper = _shrinking(name, method) if nbytes else None
            _followers[k] = kind, name, method, wrapper
            setattr(kind, name, wrapper or method)


on_small_bytes.append(_set_limit)
follow_policy(FlatIterator, ["__getitem__", "__next__", "copy"])
follow_policy(
    DistArray,
    [
        *[name for name in dir(DistArray) if name[0] != "_" and name not in _UNWRAPPED],
        *[f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")],
        *[f"__{name}__" for name in _SPECIAL.split()],
    ],
)
