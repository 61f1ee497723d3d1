"""Libraries get NumPy's own arrays, as arguments and from callbacks, with the handles' memory."""

import operator
import sys
from collections.abc import Iterator
from functools import partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from distarray.runner.arrays import operations
from distarray.runner.arrays.calls import perform
from distarray.runner.arrays.handles import Handle
from distarray.runner.arrays.placement import home_of
from distarray.runner.ranks import sites
from distarray.runner.ranks.messages import rebuilt
from distarray.runner.trust import is_trusted, is_trusted_class, is_trusted_scope

_DISPATCHER = type(np.sum)
_SHORT, _DEPTH = 32, 3
"""A longer list is searched only if it starts with an array, and a deeper one not at all."""
_MOST_CLASSES = 1 << 12

_NEEDING_BUFFERS = (memoryview, bytearray, bytes)
_ASKING_LITTLE = (np.isscalar, np.iterable)
_RELAYS = ("map", "starmap", "filter", "partial", "submit", "Thread", "to_thread")


class _Suspects(dict[type, bool]):
    def __missing__(self, kind: type) -> bool:
        if len(self) > _MOST_CLASSES:
            self.clear()
        is_named_tuple = issubclass(kind, tuple) and hasattr(kind, "_make")
        self[kind] = found = is_named_tuple or kind in (Handle, tuple, list, dict)
        return found


is_suspect = _Suspects()
"""By class, whether an object is a handle, or a container that is searched for them."""


def holds_handles(values: Any, depth: int = _DEPTH) -> bool:
    """Whether there is a handle among `values`, or in the lists, tuples and dicts among them."""
    for x in values:
        kind = type(x)
        if kind is Handle:
            return True
        if depth and is_suspect[kind] and x:
            items = x.values() if kind is dict else x
            is_worth = len(x) <= _SHORT or type(next(iter(items))) is Handle
            if is_worth and holds_handles(items, depth - 1):
                return True
    return False


def _plain(value: Any, why: str, depth: int = _DEPTH) -> Any:
    """`value` with NumPy's arrays. A list or dict keeps its identity: a callee may change it."""
    if type(value) is Handle:
        return home_of(value, why)
    if not holds_handles([value], depth):
        return value
    if isinstance(value, tuple):
        return rebuilt(value, [_plain(item, why, depth - 1) for item in value])
    for key, item in list(value.items() if type(value) is dict else enumerate(value)):
        value[key] = _plain(item, why, depth - 1)
    return value


def each_plain(items: Any) -> Any:
    """`items`, with NumPy's arrays for the handles that are in it, or that it is yet to give."""
    plain = partial(_plain, why="its buffer is asked for")
    if isinstance(items, Iterator):
        return map(plain, items)
    if type(items) in (list, tuple) and holds_handles(items):
        return list(map(plain, items))
    return items


def takes_handles(function: Any) -> bool:
    """Whether `function` can be left to work on handles."""
    kind = type(function)
    if kind is FunctionType:
        if function.__globals__.get("__name__") == "distarray.arrays.foreign":
            return False  # A library's function, in a wrapper of ours.
        return is_trusted_scope(function.__globals__) or function in _ASKING_LITTLE
    if kind is MethodType:
        return takes_handles(function.__func__)
    if kind is np.ufunc or kind is _DISPATCHER:
        return True
    if kind is partial:
        return takes_handles(function.func)
    if kind is BuiltinFunctionType:
        owner = function.__self__
        if type(owner) is np.ufunc:
            return True
        if owner is None or isinstance(owner, (type, type(sys))):
            return is_trusted(function.__module__)
        return type(owner) not in _NEEDING_BUFFERS and is_trusted_class(type(owner))
    if kind is MethodDescriptorType or kind is WrapperDescriptorType:
        return is_trusted_class(function.__objclass__)
    if isinstance(function, type):
        made_by = [kind.__call__, function.__init__, function.__new__]  # type: ignore[misc]
        written = [each for each in made_by if type(each) is FunctionType]
        if written and not hasattr(function, "_make"):
            return all(map(takes_handles, written))
        return function not in _NEEDING_BUFFERS and all(map(is_trusted_class, function.__mro__))
    call = getattr(kind, "__call__", None)  # noqa: B004
    return takes_handles(call) if type(call) is FunctionType else is_trusted_class(kind)


def _relays(function: Any, args: Any, kwargs: Any) -> bool:
    """Whether `function` is to pass its arguments on to a library, as ``map`` and threads do."""
    if getattr(function, "__name__", None) not in _RELAYS:
        return False
    return not all([takes_handles(x) for x in (*args, *kwargs.values()) if callable(x)])


def for_caller(result: Any, scope: dict[str, Any]) -> Any:
    """What a function of the user's returns to code with the globals `scope`."""
    if is_trusted_scope(scope):
        return result
    return _plain(result, f"a callback returns it to {scope.get('__name__')}")


def for_callee(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    """The call to make in place of one that has handles among its arguments."""
    if takes_handles(function) and not _relays(function, args, kwargs):
        return function, args, kwargs
    module = getattr(function, "__module__", None) if callable(function) else None
    top, package, *_ = *str(module).split("."), ""
    is_function = type(function) is FunctionType or type(function).__module__ == "uarray"
    is_scipys = top == "scipy" and package in operations.SCIPY_PACKAGES and is_function
    if is_scipys and Handle in map(type, (*args, *kwargs.values())):
        return perform, (operations.of_scipy(function, package), args, kwargs), {}
    why = f"it is given to {getattr(function, '__name__', type(function).__name__)}"
    named = {name: _plain(value, why) for name, value in kwargs.items()}
    return function, [_plain(value, why) for value in args], named


class Receiver:
    """Stands for a library's object in an assignment to its items."""

    __slots__ = ("_target",)

    def __init__(self, target: Any) -> None:
        self._target = target

    def __getitem__(self, key: Any) -> Any:
        return self._target[_plain(key, "it indexes a library's object")]

    def __setitem__(self, key: Any, value: Any) -> None:
        why = f"it is assigned to a {type(self._target).__name__}"
        given = self._target, _plain(key, why), _plain(value, why)
        sites.current().run(operator.setitem, given, {})
