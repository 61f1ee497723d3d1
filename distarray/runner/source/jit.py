"""Numba reads a function's code and globals, so it is shown them as Python would have made them."""

import linecache
import sys
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from distarray.runner.arrays.handles import Handle
from distarray.runner.arrays.placement import home_of
from distarray.runner.source.hooks import HOOKS
from distarray.runner.source.rewriting import compile_own


def _nested(code: CodeType) -> list[CodeType]:
    """`code`, and that of all functions inside it."""
    inner = [_nested(each) for each in code.co_consts if isinstance(each, CodeType)]
    return [code, *[each for codes in inner for each in codes]]


def _namesakes(code: CodeType, module: CodeType) -> list[CodeType]:
    place = code.co_qualname, code.co_firstlineno
    return [each for each in _nested(module) if (each.co_qualname, each.co_firstlineno) == place]


def _as_written(code: CodeType) -> CodeType:
    if not any([HOOKS in each.co_names for each in _nested(code)]):
        return code
    source = "".join(linecache.getlines(code.co_filename))
    plain = _namesakes(code, compile(source, code.co_filename, "exec", dont_inherit=True))
    if len(plain) == 1:
        return plain[0]
    return plain[_namesakes(code, compile_own(source, code.co_filename)).index(code)]


def _plain(value: Any) -> Any:
    if type(value) is ModuleType and value.__name__ == "distarray.runner.face":
        return np
    return home_of(value, "Numba compiles it into a function") if type(value) is Handle else value


def _cell(cell: CellType) -> CellType:
    try:
        is_handle = type(cell.cell_contents) is Handle
    except ValueError:  # It is empty.
        return cell
    return CellType(_plain(cell.cell_contents)) if is_handle else cell


def _twin(function: Any) -> Any:
    if not isinstance(function, FunctionType) or HOOKS not in function.__globals__:
        return function
    code, names = _as_written(function.__code__), dict(function.__globals__)
    used = {name for each in _nested(code) for name in each.co_names}
    names.update({name: _plain(names[name]) for name in sorted(used & names.keys())})
    closure = function.__closure__ and tuple(map(_cell, function.__closure__))
    twin = FunctionType(code, names, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


_identity = sys.modules["numba"].core.bytecode.FunctionIdentity
_from_function = _identity.from_function
_identity.from_function = staticmethod(lambda function: _from_function(_twin(function)))
