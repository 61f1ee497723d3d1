"""Find the arrays that a function of the program's can get at. NumPy keeps no list of views."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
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

_LONGEST = 1 << 10
"""A longer container holds data, and would cost too much to search at every step."""
_DEAD_ENDS: tuple[Any, ...] = (*LITERALS, DeviceMesh, Variable)


def arrays_within_reach(*roots: Any) -> Iterator[Any]:
    """The arrays in the containers, attributes, closures and globals that `roots` lead to."""
    waiting, seen = list(roots), dict[int, Any]()
    while waiting:
        if issubclass(type(x := waiting.pop()), _DEAD_ENDS) or id(x) in seen:
            continue
        seen[id(x)] = x
        if issubclass(type(x), (np.ndarray, DistArray)):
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
    if issubclass(kind, (list, tuple, dict, set, deque)) and len(x) > _LONGEST:
        return []
    return gc.get_referents(x)


def _names(code: CodeType) -> list[str]:
    inner = [each for each in code.co_consts if isinstance(each, CodeType)]
    return [*code.co_names, *[name for each in inner for name in _names(each)]]
