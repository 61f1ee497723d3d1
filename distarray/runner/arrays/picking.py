"""The program's indexing, and its arithmetic on the small views that it picks, on a `Mirror`.

Only the user's own code takes this way. A library may be running on one rank alone.
"""

from collections.abc import Callable
from functools import partial, wraps
from inspect import unwrap
from sys import _getframe
from types import FrameType
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.debug.authorship import is_own
from distarray.runner.arrays.mirrors import Mirror, count_pick
from distarray.supervision.solo import solo

Method = Callable[..., Any]

_INTEGERS = frozenset([int, np.int64, np.int32, np.uint64, np.uint32, np.int16, np.uint8])
_BASIC = _INTEGERS | {slice, type(None), type(...)}
_NUMBERS = frozenset([bool, int, float, complex, *np.sctypeDict.values()])

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor"
_READING = [
    *[f"__{side}{name}__" for name in _OPERATORS.split() for side in ("", "r")],
    *[f"__{name}__" for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert")],
    *("sum", "mean", "min", "max", "any", "all", "argmin", "argmax", "dot", "copy"),
]
_UPDATING = [f"__i{name}__" for name in _OPERATORS.split() if name != "matmul"]
_FUNCTIONS = {np.dot, np.vdot, np.inner, np.cross, np.sum, np.prod, np.mean, np.std, np.median}
_FUNCTIONS |= {np.min, np.max, np.argmin, np.argmax, np.any, np.all, np.linalg.norm}
"""With at most two arguments, these write to nothing, and give no view."""

_ndarray = np.ndarray
_own_files: dict[str, bool] = {}


def _is_own(frame: FrameType) -> bool:
    filename = frame.f_code.co_filename
    if filename not in _own_files:
        _own_files[filename] = is_own(frame.f_globals)
    return _own_files[filename]


def _reading(original: Method) -> Method:
    unwrapped = unwrap(original)

    def following_policy(x: Any, key: Any) -> Any:
        frame, mirror = _getframe(1), x._storage.pending
        if not (_own_files.get(frame.f_code.co_filename) or _is_own(frame)):
            return original(x, key)
        if type(key) is not int:
            for item in key if type(key) is tuple else (key,):
                if type(item) not in _BASIC:
                    return original(x, key)
        if type(mirror) is not Mirror:
            result = original(x, key)
            if type(result) is not DistArray or result._layout.size * 8 < small.limit:
                count_pick(x)
            return result
        known = mirror.views.get(id(x))
        view = known[0] if known and known[1] is x._layout else mirror.view_of(x)
        if view is None:
            return original(x, key)
        if type(part := view[key]) is not _ndarray:
            return part
        result = unwrapped(x, key)
        if result._storage is x._storage:
            mirror.register(result, part)
        return result

    return following_policy


def _writing(original: Method) -> Method:
    def following_policy(x: Any, key: Any, value: Any) -> Any:
        frame, mirror, is_element = _getframe(1), x._storage.pending, True
        if not (_own_files.get(frame.f_code.co_filename) or _is_own(frame)):
            return original(x, key, value)
        if type(key) is not int:
            for item in key if type(key) is tuple else (key,):
                if type(item) not in _INTEGERS:
                    if type(item) not in _BASIC:
                        return original(x, key, value)
                    is_element = False
        if type(mirror) is not Mirror:
            original(x, key, value)
            return count_pick(x) if is_element else None
        plain = value if type(value) in _NUMBERS else _mirrored(value)
        if plain is not None and x._writeable and solo.get() is None:
            known = mirror.views.get(id(x))
            view = known[0] if known and known[1] is x._layout else mirror.view_of(x)
            if view is not None and (is_element or view[key].size * 8 < small.limit):
                view[key] = plain
                return mirror.note_pick(x, view, key)
        return original(x, key, value)

    return following_policy


def _iterating(original: Method) -> Method:
    def following_policy(x: Any) -> Any:
        if x.ndim and _is_own(_getframe(1)):
            return map(x.__getitem__, range(len(x)))
        return original(x)

    return following_policy


def _mirrored(value: Any) -> Any:
    """`value` as NumPy's own, if it is that or a small part of a mirror; else None."""
    kind = type(value)
    if kind is DistArray:
        mirror = value._storage.pending
        if type(mirror) is Mirror and value._layout.size * 8 < small.limit:
            return mirror.view_of(value)
        return None
    if kind is list or kind is tuple:
        return value if _NUMBERS.issuperset(map(type, value)) else None
    return value if kind is _ndarray or kind in _NUMBERS else None


def _operands(values: Any) -> list[Any] | None:
    """All `values` as NumPy's own, if they can be had so and cannot give a large result."""
    found = []
    for value in values:
        if (plain := _mirrored(value)) is None:
            return None
        found.append(plain)
    if len(found) > 1 and any([type(x) is _ndarray and x.ndim > 1 for x in found]):
        shapes = {x.shape for x in found if type(x) is _ndarray}
        if len(shapes) > 1 and np.prod([np.size(x) for x in found], dtype=float) >= small.few:
            return None
    return found


def _is_picking(x: Any) -> bool:
    return x._layout.size * 8 < small.limit and _is_own(_getframe(2))


def _method(name: str, original: Method) -> Method:
    numpys, updates = getattr(np.ndarray, name), name in _UPDATING

    def following_policy(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        mirror = x._storage.pending
        if type(mirror) is Mirror and len(args) < 2 and not kwargs and _is_picking(x):
            plain = _operands((x, *args))
            if plain and not updates:
                return numpys(*plain)
            if plain and x._writeable and solo.get() is None:
                mirror.note_pick(x, plain[0], ...)
                numpys(*plain)
                return x
        return original(x, *args, **kwargs)

    return following_policy


def _ufunc(original: Method) -> Method:
    def following_policy(x: Any, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if type(x._storage.pending) is Mirror and method == "__call__" and _is_picking(x):
            outs = kwargs.get("out", ())
            only_plain_outs = len(kwargs) == bool(outs) and DistArray not in map(type, outs)
            if only_plain_outs and (plain := _operands(inputs)):
                return ufunc(*plain, **kwargs)
        return original(x, ufunc, method, *inputs, **kwargs)

    return following_policy


def _function(original: Method) -> Method:
    def following_policy(x: Any, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if type(x._storage.pending) is Mirror and function in _FUNCTIONS and _is_picking(x):
            plain = len(args) < 3 and kwargs.keys() <= {"axis"} and _operands(args)
            if plain:
                return function(*plain, **kwargs)
        return original(x, function, types, args, kwargs)

    return following_policy


def install() -> None:
    """Put these in front of the methods of `DistArray`."""
    fronts: dict[str, Method] = {
        **{name: partial(_method, name) for name in (*_READING, *_UPDATING)},
        "__getitem__": _reading,
        "__setitem__": _writing,
        "__iter__": _iterating,
        "__array_ufunc__": _ufunc,
        "__array_function__": _function,
    }
    for name, front in fronts.items():
        original = getattr(DistArray, name)
        setattr(DistArray, name, wraps(original)(front(original)))
