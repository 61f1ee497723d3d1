"""Numba, which reads a function's code and globals, and takes NumPy's arrays alone."""

from types import CellType, FunctionType
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.arrays.nests import find_arrays, map_nested
from distarray.debug.authorship import is_own
from distarray.runner import modules, step
from distarray.runner.arrays.rewriting import as_written
from distarray.runner.effects import seeds


def _plain(value: Any) -> Any:
    # Numba freezes a global array into the compiled code.
    return np.asarray(value) if isinstance(value, DistArray) else modules.original(value)


def _names(code: Any) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if hasattr(constant, "co_names")]
    return set(code.co_names).union(*inner)


def _cell(cell: CellType) -> CellType:
    try:
        return CellType(_plain(cell.cell_contents))
    except ValueError:  # It is empty.
        return cell


def _twin(function: Any) -> Any:
    """`function` as it would be under plain Python."""
    if not isinstance(function, FunctionType) or not is_own(function.__globals__):
        return function
    code, names = as_written(function.__code__), dict(function.__globals__)
    names.update({name: _plain(names[name]) for name in sorted(_names(code) & names.keys())})
    closure = function.__closure__ and tuple(map(_cell, function.__closure__))
    twin = FunctionType(code, names, function.__name__, function.__defaults__, closure)
    twin.__kwdefaults__, twin.__qualname__ = function.__kwdefaults__, function.__qualname__
    return twin


def _call_on_whole_arrays(original: Any, compiled: Any, args: Any, kwargs: Any) -> Any:
    """Every rank runs the function on the whole of each array, and keeps its part of the writes."""
    small.left_plain("a function compiled by Numba")
    found = {id(x): x for x in find_arrays([args, *kwargs.values()], [])}
    wholes = {key: np.asarray(x, order="F" if x.flags.fnc else "C") for key, x in found.items()}
    owners = [id(x if x.base is None else x.base) for x in found.values()]
    # Of two views of one array, only the one that was written to may be written back.
    before = {key: wholes[key].copy() for key, own in zip(found, owners) if owners.count(own) > 1}

    def whole(value: Any) -> Any:
        return wholes.get(id(value), value)

    named = {name: map_nested(whole, value) for name, value in kwargs.items()}
    result = original(compiled, *map_nested(whole, args), **named)
    for key, x in found.items():
        if x.flags.writeable and not (
            key in before and before[key].tobytes() == wholes[key].tobytes()
        ):
            x[...] = wholes[key]
    given = {id(wholes[key]): x for key, x in found.items()}
    return map_nested(lambda value: given.get(id(value), value), result)


def _adapt(numba: Any) -> None:
    identity = numba.core.bytecode.FunctionIdentity
    from_function = identity.from_function
    identity.from_function = staticmethod(lambda function: from_function(_twin(function)))

    dispatcher = numba.core.dispatcher.Dispatcher
    call = dispatcher.__call__

    def __call__(self: Any, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if type(value) is DistArray or (type(value) is tuple and find_arrays(value, [])):
                return _call_on_whole_arrays(call, self, args, kwargs)
        return call(self, *args, **kwargs)

    dispatcher.__call__ = __call__
    if step.group().size > 1:  # Compiled code has generators of its own.
        helper = numba._helperlib
        for state in (helper.rnd_get_np_state_ptr(), helper.rnd_get_py_state_ptr()):
            helper.rnd_seed(state, seeds.bits(32))


ADAPTERS = {"numba": _adapt}
