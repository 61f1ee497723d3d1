"""Let a distributed array pass for NumPy's, in a program that has never heard of another kind."""

import dis
import gc
import sys
from functools import lru_cache, partial
from inspect import signature
from types import CodeType, FrameType
from typing import Any

import numpy as np

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.debug.authorship import is_own
from distarray.routines.text import Excerpt
from distarray.runner import step
from distarray.runner.arrays.unsharding import whole_in_place


@lru_cache(1024)
def _questions(code: CodeType) -> frozenset[int]:
    """The offsets where `code` itself asks for a class or a buffer, and calls no library."""
    steps = [(each, at) for each in dis.get_instructions(code) if (at := each.positions)]
    calls = {(at.lineno, at.col_offset) for each, at in steps if each.argval == "isinstance"}
    ends = [*[each.offset for each, _ in steps[1:]], len(code.co_code)]
    return frozenset(
        offset
        for (each, at), end in zip(steps, ends)
        if each.argval in ("__class__", "data")
        or each.opname == "MATCH_CLASS"
        or ("CALL" in each.opname and (at.lineno, at.col_offset) in calls)
        for offset in range(each.offset, end)
    )


def _is_asking(frame: FrameType) -> bool:
    """A compiled library has no frames, so its questions seem to come from the user's."""
    return is_own(frame.f_globals) and frame.f_lasti in _questions(frame.f_code)


def _class(x: DistArray) -> type:
    """``isinstance`` asks this when the true type fails. Libraries must learn the truth."""
    caller = sys._getframe(1)
    if caller.f_globals.get("__name__") == "functools" and caller.f_back:  # For singledispatch.
        return np.ndarray if is_own(caller.f_back.f_globals) else type(x)
    return np.ndarray if _is_asking(caller) else type(x)


def _data(x: DistArray) -> memoryview:
    """netCDF4 takes whatever has this for an array of NumPy's."""
    if not _is_asking(sys._getframe(1)):
        raise AttributeError("a DistArray has no attribute 'data'")
    return _buffer(x)


def _text(show: Any, original: Any, x: DistArray) -> Any:
    return Excerpt(x).text(show) if small.in_step() else original(x)


def _pickled(original: Any, x: DistArray, protocol: Any) -> Any:
    if not small.in_step():
        return original(x, protocol)
    whole = np.asarray(x, order="F" if x.flags.fnc else "C")
    return (whole[()] if x._scalar else whole).__reduce_ex__(protocol)


def _view(original: Any, x: DistArray, *args: Any, **kwargs: Any) -> Any:
    """A subclass needs all elements in one buffer, so the array moves into one on every rank."""
    given = [*args, *kwargs.values()]
    kinds = [kind for kind in given if isinstance(kind, type) and issubclass(kind, np.ndarray)]
    if not kinds:
        return original(x, *args, **kwargs)
    if kinds == [np.ndarray]:
        return original(x, *[each for each in given if each is not np.ndarray])
    small.left_plain(f"an array of class {kinds[0].__name__}")
    return whole_in_place(x, kinds[0]).view(*args, **kwargs)


def _sharing(kind: type, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A `kind` that the program makes of the argument `name` with no copy shares memory too."""
    if DistArray in map(type, (*args, *kwargs.values())) and step.is_programs_call(("numpy",)):
        small.left_plain(f"an array of class {kind.__name__}")
        given = signature(original).bind(*args, **kwargs)
        given.apply_defaults()
        x = given.arguments[name]
        if type(x) is DistArray and not given.arguments["copy"] and small.in_step():
            given.arguments[name] = whole_in_place(x, kind)
            return original(*given.args, **given.kwargs)
    return original(*args, **kwargs)


def _interface(x: DistArray) -> dict[str, Any]:
    """Pillow wants this, and given strides goes on to ask for ``tobytes()``."""
    if not str(sys._getframe(1).f_globals.get("__name__")).startswith("PIL."):
        raise AttributeError("a DistArray has no __array_interface__")
    return {"shape": x.shape, "typestr": x.dtype.str, "strides": x.strides, "version": 3}


def _buffer(x: DistArray, flags: int = 0) -> memoryview:
    """A copy, which nothing can write to: the write would be lost."""
    return np.asarray(x).data.toreadonly()


def install() -> None:
    """Change how distributed arrays print, pickle and answer ``isinstance``."""
    kind: Any = DistArray
    # Assigning to a class's `__class__` would change its metaclass, so this goes straight into its
    # namespace. The assignments that follow make Python drop what it has cached of the class.
    (namespace,) = gc.get_referents(vars(kind))
    namespace["__class__"] = property(_class, vars(object)["__class__"].__set__)
    step.replace(kind, "__repr__", lambda original, x: _text(repr, original, x))
    step.replace(kind, "__str__", lambda original, x: _text(str, original, x))
    step.replace(kind, "__reduce_ex__", _pickled)
    step.replace(kind, "view", _view)
    kind.__array_interface__, kind.data = property(_interface), property(_data)
    kind.__buffer__ = _buffer
    step.replace(np.matrix, "__new__", partial(_sharing, np.matrix, "data"))


def _adapt_masked(ma: Any) -> None:
    step.replace(ma.MaskedArray, "__new__", partial(_sharing, ma.MaskedArray, "data"))
    for name in ("masked_where", "masked_invalid"):
        step.replace(ma.core, name, partial(_sharing, ma.MaskedArray, "a"))
        setattr(ma, name, getattr(ma.core, name))


ADAPTERS = {"numpy.ma": _adapt_masked}
