"""Writes to traced arrays. They happen in place, and their adjoints touch only what they wrote."""

import inspect
import operator
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.cotangents import Fresh, Home, Outside, able_to_take
from distarray.autodiff.keeping import is_large
from distarray.autodiff.keys import is_basic, may_repeat, plain_key
from distarray.autodiff.operands import known
from distarray.autodiff.recording import (
    Step,
    apply,
    as_operand,
    has_gradient,
    name_of,
    prepare_write,
    read,
    shares_memory,
    value_of,
)
from distarray.autodiff.stencils import large_box
from distarray.autodiff.table import entry_of
from distarray.autodiff.tape import (
    Memory,
    Node,
    Unread,
    Variable,
    clock,
    innermost,
    is_array,
    refuse,
    root_of,
)
from distarray.layout.boxes import slices

REMEDY = (
    "An array that is to take traced values must be traced itself: make it inside the function, "
    "with np.zeros_like(x), np.zeros(shape, like=x) or np.array(a, like=x) for a traced x, or pass "
    "it as an argument"
)


def _is_same_place(target: Variable, key: Any, value: Any) -> bool:
    """Whether this is the write that ends ``target[key] += ...``, and changes nothing."""
    if not isinstance(value, Variable) or value._parent is not target:
        return False
    return value._step.function is operator.getitem and is_basic(key) and value._step.args == [key]


def write(target: Any, key: Any, value: Any, sign: int = 0) -> None:
    """``target[key] = value``, or with a `sign`, `value` added or subtracted there."""
    key, value = plain_key(key), as_operand(value)
    if not sign and isinstance(target, Variable) and _is_same_place(target, key, value):
        return
    if isinstance(value, Variable) and not (
        isinstance(target, Variable) and target._tape.level >= value._tape.level
    ):
        if read(value) is not None:
            refuse(f"this writes a traced value to an array that is not traced. {REMEDY}")
        return write(target, key, value._value, sign)
    if not isinstance(target, Variable):
        return _store(target, key, value, sign)
    tape, root = target._tape, root_of(target)
    before, source = read(root), read(value) if tape.traces(value) else None
    if root._memory is Memory.ESCAPED and has_gradient(value):
        refuse(
            "this writes a traced value to an array that the program can also reach untraced, as "
            "after np.asarray or to_local; write to a copy() of it"
        )
    if root._memory is Memory.SHARED and source is not None and tape.take_over:
        if not innermost(target).flags.writeable:
            raise ValueError("assignment destination is read-only")
        tape.take_over(root)
    prepare_write(target)
    tape.observe(Unread(target), sign, key, value)
    plain = value_of(value, tape)
    if (holder := able_to_take(root._value, plain)) is not root._value:
        root._value, root._version = holder, next(clock)
        read(target)
    _store(target._value, key, plain, sign)
    if before is not None or source is not None:
        root._node = _node(target, key, sign, before, source)
        root._version = next(clock)
    return None


def _node(target: Any, key: Any, sign: int, before: Node | None, source: Node | None) -> Node:
    home, path = Home(root_of(target)), _path(target)
    is_slice = key is Ellipsis and len(path) == 1 and path[0].function is operator.getitem
    fits = not sign and is_large(home.layout) and (is_slice or not path)
    box = large_box(path[0].args[0] if is_slice else key, home.shape) if fits else None
    kept = target._tape.keep(key, innermost(target).size)

    def in_place(g: Any) -> tuple[Any, Any]:
        return Fresh(g), _undo(g, path, kept.get(), sign, source is not None)

    def by_views(g: Any) -> tuple[Any, Any]:
        """Most of the array was written, so it pays to leave `g` as it is."""
        assert box is not None
        return Outside(box, g), g[slices(box)]

    if box:
        return Node(home, (before, source), by_views)
    return Node(home, (before, source), in_place, "own")


def _store(target: Any, key: Any, value: Any, sign: int) -> None:
    ufunc = np.add if sign > 0 else np.subtract
    if not sign:
        target[key] = value
    elif key is Ellipsis:
        ufunc(target, value, out=target)
    else:
        ufunc.at(target, key, value)


def _path(view: Any) -> list[Step]:
    return [] if view._parent is None else [*_path(view._parent), view._step]


def _undo(g: Any, path: list[Step], key: Any, sign: int, wanted: bool) -> Any:
    """Take the written value's cotangent out of `g`, which becomes that of the array before."""
    views = [g]
    for step in path:
        views.append(step(views[-1]))
    part, taken = views[-1], None
    if wanted:
        taken = part[key]
        if (sign < 0) != any([step.function is np.imag for step in path]):
            taken = -taken
        elif is_basic(key):
            taken = taken.copy()
        if not sign and may_repeat(key):
            taken = np.where(_written_last(part, key, taken.shape), taken, 0)
    if not sign:
        part[key] = 0
        for outer, inner in list(pairwise(views))[::-1]:
            if not shares_memory(inner, outer):  # A reshape, for which `g` has the wrong strides.
                outer[...] = inner.reshape(outer.shape)
    return None if taken is None else Fresh(taken)


def _written_last(target: Any, key: Any, shape: tuple[int, ...]) -> Any:
    """Which of the values assigned at `key` were not overwritten by a later one."""
    target = innermost(target)
    marks = np.zeros_like(target, np.intp)
    numbers = np.arange(prod(shape), like=target).reshape(shape)
    marks[key] = numbers
    return marks[key] == numbers


@cache
def _positional_names(function: Any) -> tuple[str, ...]:
    """The parameters of `function` that can be given by position, if ``out`` is one of them."""
    for each in (function, getattr(entry_of(function), "function", function)):
        with suppress(TypeError, ValueError):  # Compiled functions may have no signature.
            parameters = inspect.signature(each).parameters.values()
            names = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
            return tuple(names) if "out" in names else ()
    return ()


def call_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`apply` for one of NumPy's functions, which may have been given ``out`` by position."""
    if (names := _positional_names(function)) and len(names) >= len(args) > names.index("out"):
        at = names.index("out")
        args, kwargs = args[:at], {**dict(zip(names[at:], args[at:])), **kwargs}
    return (call_with_out if "out" in kwargs else apply)(function, args, kwargs)


def call_with_out(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`apply`, with NumPy's ``out=``, and for ufuncs ``where=``."""
    options = dict(kwargs)
    out = options.pop("out", None)
    if isinstance(out, tuple):
        if len(out) > 1:
            refuse(f"{name_of(function)} has no derivative rule with several outputs in out=")
        (out,) = out
    elementwise = isinstance(function, np.ufunc) and not function.signature
    mask = options.pop("where", True) if elementwise else True
    if elementwise and any(map(has_gradient, (*args, out))):
        args = [known(x, by_ufunc=True) for x in args]
    if mask is not True:  # What is masked out must not give a NaN, which would reach the gradient.
        args = [np.where(mask, x, 1) if is_array(x) else x for x in args]
    if out is None:
        return apply(function, args, options)
    if function in (np.add, np.subtract) and args[0] is out and mask is True and not options:
        write(out, ..., args[1], 1 if function is np.add else -1)
        return out
    casting = options.pop("casting", "same_kind" if elementwise else "unsafe")
    result = function(*args, **options)
    result = result if hasattr(result, "dtype") else np.asarray(result)
    if not np.can_cast(result.dtype, out.dtype, casting):
        raise TypeError(
            f"Cannot cast {name_of(function)} output from {result.dtype!r} to {out.dtype!r} "
            f"with casting rule {casting!r}"
        )
    if not elementwise and result.shape != out.shape:
        raise ValueError(f"output has shape {out.shape}, but the result has {result.shape}")
    write(out, ..., result if mask is True else np.where(mask, result, out))
    return out


def is_scalar(x: Any) -> bool:
    """Whether ``x += y`` binds a new value to the name, and writes nothing."""
    value = innermost(x)
    return value._scalar if isinstance(value, DistArray) else not is_array(value)
