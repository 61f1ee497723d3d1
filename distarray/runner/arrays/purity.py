"""``vectorize`` and ``apply_along_axis``, which share out calls only if no one could tell.

A function that prints, draws random numbers or keeps count has to get all elements, in order, on
every rank. Whatever is not plainly free of such effects is taken to have them.
"""

import builtins
import dis
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays, map_nested
from distarray.debug.authorship import is_own
from distarray.routines import callbacks
from distarray.routines.creation.sized import large_or_plain
from distarray.runner.arrays.rewriting import HOOKS, nested

_LIBRARIES = ("builtins", "math", "cmath", "_operator", "operator", "numpy", "scipy", "distarray")
_DATA = (int, float, complex, str, bytes, range, type(None), np.generic, np.ndarray, DistArray)
_EFFECTS = {"print", "open", "input", "next", "exec", "eval", "setattr", "breakpoint", "random"}
_EFFECTS |= {"append", "extend", "insert", "pop", "remove", "clear", "update", "setdefault"}
_EFFECTS |= {"fill", "put", "copyto", "at", "rvs", "save", "savetxt", "savez", "tofile", "moment"}
_WRITES = ("STORE_GLOBAL", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "IMPORT_NAME")


def _only_computes(code: CodeType) -> bool:
    return _EFFECTS.isdisjoint(code.co_names) and not any(
        step.opname in _WRITES or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
        for step in dis.get_instructions(code)
    )


def is_inert(value: Any, seen: frozenset[int] = frozenset()) -> bool:
    """Whether reading or calling `value` is sure to leave no trace."""
    if isinstance(value, (*_DATA, np.ufunc)) or id(value) in seen:
        return True
    parts: list[Any]
    if isinstance(value, (tuple, list, dict)):
        parts = [*(value.values() if isinstance(value, dict) else value)]
    elif isinstance(value, partial):
        parts = [value.func, value.args, value.keywords]
    elif isinstance(value, FunctionType) and is_own(value.__globals__):
        codes, scope = nested(value.__code__), vars(builtins) | value.__globals__
        if not all(map(_only_computes, codes)):
            return False
        steps = [step for code in codes for step in dis.get_instructions(code)]
        names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"} - {HOOKS}
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [*map(scope.get, names), *cells, value.__defaults__, value.__kwdefaults__]
    else:
        return _is_of_library(value)
    return all([is_inert(part, seen | {id(value)}) for part in parts])


def _is_of_library(value: Any) -> bool:
    if not isinstance(value, (ModuleType, FunctionType, BuiltinFunctionType, type, type(np.sum))):
        return False
    if not isinstance(getattr(value, "__self__", None), (ModuleType, type(None))):
        return False
    name: str = getattr(value, "__name__", "")
    home = name if isinstance(value, ModuleType) else str(value.__module__)
    drawing = "random" in home or "draws" in home
    return home.partition(".")[0] in _LIBRARIES and not drawing and name not in _EFFECTS


def _call(ours: Any, numpys: Any, function: Any, args: Any, kwargs: Any) -> Any:
    given = [function, args, kwargs]
    if not find_arrays([args, *kwargs.values()], []) or is_inert(given):
        return small.shrunk(ours(*args, **kwargs), [args, *kwargs.values()])
    small.left_plain("a function that may have side effects")

    def whole(value: Any) -> Any:
        return np.asarray(value) if type(value) is DistArray else value

    named = {name: map_nested(whole, value) for name, value in kwargs.items()}
    return map_nested(large_or_plain, numpys(*map_nested(whole, args), **named))


class vectorize(callbacks.vectorize):
    __doc__ = np.vectorize.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        numpys = partial(np.vectorize.__call__, self)
        return _call(super().__call__, numpys, self.pyfunc, args, kwargs)


def apply_along_axis(*args: Any, **kwargs: Any) -> Any:
    """As ``numpy.apply_along_axis``."""
    return _call(np.apply_along_axis, np.apply_along_axis, None, args, kwargs)
