"""Find the arrays that a function of the program's can get at. NumPy keeps no list of views."""

import gc
import sys
from collections import deque
from collections.abc import Callable, Iterator
from inspect import CO_OPTIMIZED
from traceback import walk_stack
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.keeping import LITERALS
from distarray.autodiff.tape import Variable
from distarray.comm.mesh import DeviceMesh
from distarray.debug.authorship import is_own
from distarray.layout.caches import Cache

_LONGEST = 1 << 10
"""A longer container holds data, and would cost too much to search at every step."""
_searched: Cache[tuple[Any, ...], bool] = Cache()
"""The long containers that held no view, with the reference counts that the owners then had."""
_ARRAYS = (np.ndarray, DistArray)
_DEAD_ENDS: tuple[Any, ...] = (*LITERALS, DeviceMesh, Variable)


def views_within_reach(roots: Any, owners: list[Any], is_view: Callable[[Any], bool]) -> list[Any]:
    """The views of `owners` in the containers, attributes, closures and globals of `roots`.

    Each view refers to its owner. So a long container that held none is searched again only when
    its length has changed, or the count of references to an owner.
    """
    counts, views = tuple(map(sys.getrefcount, owners)), list[Any]()
    for x in _search(roots, _LONGEST):
        if issubclass(type(x), _ARRAYS):
            views += filter(is_view, [x])
        elif (state := (id(x), len(x), counts)) not in _searched:
            views += (inside := list(filter(is_view, _search([x], sys.maxsize))))
            if not inside:
                _searched.keep(state, True)
    return views


def _search(roots: Any, longest: int) -> Iterator[Any]:
    """The arrays that `roots` lead to, and the containers of more than `longest` items."""
    waiting, seen = list(roots), dict[int, Any]()
    while waiting:
        if issubclass(type(x := waiting.pop()), _DEAD_ENDS) or id(x) in seen:
            continue
        seen[id(x)] = x
        is_long = issubclass(type(x), (list, tuple, dict, set, deque)) and len(x) > longest
        if is_long or issubclass(type(x), _ARRAYS):
            yield x
        else:
            waiting += _leads(x)


def running_locals() -> Iterator[Any]:
    """The values of the local variables of the program's functions that are running."""
    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code.co_flags & CO_OPTIMIZED and is_own(frame.f_globals):
            yield from frame.f_locals.values()


def _leads(x: Any) -> list[Any]:
    """What `x` refers to, but for the namespaces of libraries."""
    kind = type(x)  # A proxy would run code of its own for ``isinstance``.
    if kind is FunctionType:
        named = _names(x.__code__) if is_own(x.__globals__) else ()
        return [x.__closure__, x.__defaults__, x.__kwdefaults__, *map(x.__globals__.get, named)]
    if issubclass(kind, ModuleType):
        return list(vars(x).values()) if kind is ModuleType and is_own(vars(x)) else []
    if issubclass(kind, type):
        module = sys.modules.get(x.__module__)
        return [*x.__bases__, *vars(x).values()] if module and is_own(vars(module)) else []
    return gc.get_referents(x)


def _names(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *[name for each in inner for name in _names(each)]]
