"""What the user's rewritten code calls: see `rewriting`.

A hook only chooses a call. The user's own frame then makes it, so a library that looks at its
caller sees what it would under ``python``. In any process but the script's, no array is large.
"""

import os
import signal
import sys
from functools import cache, partial
from operator import *  # noqa: F403  (The rewritten code finds `call` and the operators here.)
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any, NoReturn

import numpy as np

from distarray.runner.arrays import costs, draws, growth, methods
from distarray.runner.arrays.files import FILE_FUNCTIONS
from distarray.runner.arrays.growth import factors as factors
from distarray.runner.arrays.growth import pair as pair
from distarray.runner.arrays.handles import Handle
from distarray.runner.arrays.handles import roots as roots
from distarray.runner.arrays.libraries import (
    Receiver,
    for_callee,
    for_caller,
    holds_handles,
    is_suspect,
)
from distarray.runner.arrays.libraries import each_plain as each_plain
from distarray.runner.arrays.makers import MAKERS, Grid
from distarray.runner.ranks import sites, turn
from distarray.runner.ranks.leader import leader, spmd_error
from distarray.runner.trust import is_trusted_class

HOOKS = "__distarray__"
"""The name under which rewritten code finds this module."""

_CACHED = type(cache(len))
_NO_KEYWORDS: dict[str, Any] = {}
_CONTAINERS = frozenset([Handle, tuple, list, dict, np.ndarray])


def _exit(status: int) -> NoReturn:
    if not leader.is_in_call:
        leader.end()
    os._exit(status)


class _Substitutes(dict[Any, Any]):
    def __missing__(self, function: Any) -> Any:
        return function


substitutes = _Substitutes(
    {
        **MAKERS,
        **growth.GROWERS,
        **FILE_FUNCTIONS,
        np.mgrid: Grid(),
        signal.signal: turn.set_handler,
        signal.getsignal: turn.get_handler,
        os._exit: _exit,
    }
)
"""By function, the one that the script calls in its place."""
_by_id = {id(function): ours for function, ours in substitutes.items()}


def substitute(value: Any) -> Any:
    """As `substitutes`, for a `value` that may be anything."""
    return _by_id.get(id(value), value)


def _of_method(method: Any, args: Any, kwargs: Any) -> Any:
    """What to call for a bound `method` whose result may be large; else None."""
    kind = type(method.__self__)
    if kind is np.ufunc:
        return growth.outer_of(method) if method.__name__ == "outer" else None
    if kind.__module__ in draws.MODULES and (shape := draws.large_shape(method, args, kwargs)):
        return partial(draws.draw, shape, method)
    return None


def prepared(*call: Any) -> Any:
    """The function and the arguments to use in place of those in `call`."""
    function = call[0]
    if id(function) in _by_id:
        return _by_id[id(function)], *call[1:]
    for x in call if roots else ():
        if is_suspect[type(x)] and holds_handles(call):
            function, args, _ = for_callee(function, call[1:], _NO_KEYWORDS)
            return function, *args
    return call


def keyed(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As `prepared`, for a call with keywords or of a draw. The result takes no arguments."""
    if id(function) in _by_id:
        return partial(_by_id[id(function)], *args, **kwargs)
    is_method = type(function) is MethodType or type(function) is BuiltinFunctionType
    if is_method and (ours := _of_method(function, args, kwargs)):
        return partial(ours, *args, **kwargs)
    if roots and (holds_handles(args) or holds_handles(kwargs.values())):
        function, args, kwargs = for_callee(function, args, kwargs)
    # What cannot be called is to raise Python's own error, which `partial` would not.
    return partial(function, *args, **kwargs) if callable(function) else function


def direct(function: Any) -> Any:
    """What to call for a `function` that is likely the user's, with no hook between the frames.

    A call through `call` counts twice towards the limit of recursion, and uses the C stack.
    """
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType and HOOKS in plain.__globals__:
        return function
    return function if type(function) is _CACHED else partial(_call_from_site, function)


def _call_from_site(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return sites.current(1).run(keyed(function, *args, **kwargs), (), _NO_KEYWORDS)


def drawn(*call: Any) -> Any:
    """As `prepared`, for what may be a draw. Most draws in loops are of a few numbers."""
    most = 1
    for x in call[1:]:
        if type(x) is int:
            most *= x or 1
        elif type(x) is not float:
            break
    else:
        if abs(most) < costs.few:
            return call
    return (keyed(*call),)


def stretched(*call: Any) -> Any:
    """As `prepared`, for what may be an elementwise function whose result outgrows its operands."""
    return prepared(*growth.stretched(*call))


def returned(result: Any) -> Any:
    """The `result` of a function that a library may have called."""
    if roots and is_suspect[type(result)] and holds_handles((result,)):
        caller = sys._getframe(1).f_back
        return for_caller(result, caller.f_globals) if caller else result
    return result


def converted(result: Any) -> Any:
    """The `result` of a method ``__array__``, for which NumPy takes nothing but its own."""
    return np.asarray(result) if type(result) is Handle else result


def class_of(value: Any) -> type:
    """What ``type(value)`` is to the script."""
    kind = type(value)
    return np.ndarray if kind is Handle else kind


def receiver(target: Any) -> Any:
    """What takes an assignment to the items of `target`."""
    kind = type(target)
    takes_handles = kind in _CONTAINERS or (is_trusted_class(kind) and kind is not memoryview)
    return target if takes_handles else Receiver(target)


def as_held(base: Any) -> Any:
    """The handle whose memory `base` is, if any, so that ``x[:3].base is x`` for a large `x`."""
    held = [root() for root in list(roots.values())] if type(base) is np.ndarray else []
    return next((handle for handle in held if handle is not None and handle._home is base), base)


def with_memory(value: Any) -> Any:
    """What has the ``data`` and the ``__array_interface__`` of `value`."""
    return methods.pinned(value) if type(value) is Handle else value


def refuse(what: str) -> NoReturn:
    """Raise in place of an import that only an SPMD program can use."""
    raise spmd_error(what)
