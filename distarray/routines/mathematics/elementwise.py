"""Functions that work element by element without being ufuncs: selection, casts and copies."""

import inspect
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.bindings import Roles
from distarray.arrays.operands import MISSING, mesh_of, operand, operands, store, writable, write
from distarray.arrays.registry import ENTRANCE_DEPTH, entrance, routine
from distarray.arrays.replay import door
from distarray.backends import programs
from distarray.errors import UnsupportedError
from distarray.graph import queue
from distarray.graph.lineage import lineage_of
from distarray.graph.sharded import blocks_of, map_local, with_strides
from distarray.primitives.binding import bind
from distarray.primitives.mapping.callbacks import failing_together
from distarray.primitives.mapping.elementwise import elementwise
from distarray.primitives.movement.redistribution import cast, reduced, reduced_view
from distarray.primitives.reducing.reduction import scalar_if_0d
from distarray.primitives.viewing import views
from distarray.routines.memory_order import fortran_if, lies_in, strides_for

_EXACT_POWERS = 22
"""A double holds the powers of ten up to this one."""

_where_door = door(programs.where, Roles.TERNARY, ENTRANCE_DEPTH)
_clip_door = door(programs.clip, Roles.TERNARY, ENTRANCE_DEPTH)


def pointwise(kernel: Callable[..., Any], *values: Any) -> DistArray:
    """The result of `kernel`, which returns one new block, on `values` broadcast together."""
    result: DistArray = elementwise(kernel, operands(*values))[0]
    return result


def joins_chains(x: Any, chars: str = "bhilqBHILQfd") -> bool:
    """Whether `x` is large and in C order, and has one of these types.

    A function of it is then quickest written in ufuncs and ``where``, which share one pass.
    """
    is_large = isinstance(x, DistArray) and x._layout.largest >= queue.large
    return is_large and x.dtype.char in chars and x.dtype.isnative and x._strides is None


def _applied(function: Any, args: list[Any], *outs: Any) -> DistArray | None:
    return bind(function, args, next(x for x in (*args, *outs) if isinstance(x, DistArray)), *outs)


@routine(np.where)
def where(condition: Any, x: Any = MISSING, y: Any = MISSING, /) -> Any:
    if x is MISSING and y is MISSING:
        return np.nonzero(condition)
    if y is MISSING:
        raise ValueError("either both or neither of x and y should be given")
    result = _applied(programs.where, args := operands(condition, x, y))
    return elementwise(mesh_of(*args)._backend.xp.where, args)[0] if result is None else result


@entrance(np.where)
def _enter_where(condition: DistArray, *choices: Any) -> Any:
    return _where_door(condition, *choices) if len(choices) == 2 else None


@routine(np.clip)
def clip(
    a: Any,
    a_min: Any = MISSING,
    a_max: Any = MISSING,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **kwargs: Any,
) -> Any:
    if a_min is not MISSING or a_max is not MISSING:
        if a_min is MISSING or a_max is MISSING:
            raise TypeError("clip() takes both of 'a_min' and 'a_max', or neither")
        if min is not None or max is not None:
            raise ValueError("clip() takes 'min' and 'max' only without 'a_min' and 'a_max'")
        min, max = a_min, a_max
    mesh = mesh_of(a, min, max, out, kwargs.get("where"))
    masks = [kwargs.pop("where")] if "where" in kwargs else []

    def kernel(block: Any, low: Any, high: Any, *mask: Any, out: Any = (None,)) -> Any:
        masked = {"where": mask[0]} if mask else {}
        return mesh._backend.xp.clip(block, low, high, out=out[0], **masked, **kwargs)

    args = [operand(value, mesh) for value in (a, min, max, *masks)]
    outs = [] if out is None else [writable(out, mesh)]
    floats = isinstance(args[0], DistArray) and args[0].dtype.kind == "f"
    if floats and (min is None) != (max is None) and not (masks or kwargs):
        return np.maximum(a, min, out=out) if max is None else np.minimum(a, max, out=out)
    result = None if masks or kwargs else _applied(programs.clip, args, *outs)
    if result is None:
        result = elementwise(kernel, args, outs, takes_out=True)[0]
    return scalar_if_0d(result) if out is None else out


@entrance(np.clip)
def _enter_clip(a: DistArray, *bounds: Any, out: Any = None, **others: Any) -> Any:
    is_simple = len(bounds) == 2 and out is None and not others
    if is_simple and bounds[0] is not None and bounds[1] is not None:
        return _clip_door(a, *bounds)
    return None


@routine(np.round, np.around)
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    if joins_chains(a, "fd") and type(decimals) is int and 0 <= decimals <= _EXACT_POWERS:
        scale = 10.0**decimals
        result = fortran_if(a, np.rint(a * scale) / scale) if decimals else np.rint(a)
        return store(out, result, "same_kind")
    xp = mesh_of(a, out)._backend.xp

    def kernel(block: Any) -> Any:
        rounded = xp.round(block, decimals)
        # An integer block that needs no rounding may come back as it is.
        return rounded if rounded.dtype.kind in "fc" else xp.array(rounded)

    result = pointwise(kernel, a)
    result = fortran_if(a, result) if decimals and isinstance(a, DistArray) else result
    return store(out, scalar_if_0d(result), "same_kind")


@routine(operator.eq)
def equal(a: Any, b: Any) -> Any:
    return scalar_if_0d(pointwise(operator.eq, a, b))


@routine(operator.ne)
def not_equal(a: Any, b: Any) -> Any:
    return scalar_if_0d(pointwise(operator.ne, a, b))


@routine(np.copy)
def copy(a: DistArray, order: str | None = "K", subok: bool = False) -> DistArray:
    strides = strides_for(order, a)
    in_order = strides is strides_for("K", a) is None
    result = _applied(programs.cast_to(a.dtype), [a]) if in_order else None
    result = map_local(a, a._mesh._backend.copy) if result is None else result
    result._strides = strides
    return result


@entrance(np.copy)
def _enter_copy(a: DistArray, order: Any = "K", subok: bool = False) -> Any:
    if order not in ("C", "K") or (a._strides and strides_for("K", a)):
        return None
    result = door(programs.cast_to(a.dtype), Roles.UNARY, ENTRANCE_DEPTH)(a)
    if result is not None:  # So it makes no difference if some ranks work on a copy.
        result._history = [lineage_of(a)]
    return result


@routine(np.ndarray.astype)
def astype(
    x: DistArray,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> DistArray:
    target = np.empty(0, x.dtype).astype(dtype, casting=casting).dtype
    x._mesh._backend.check_dtype(target)
    if target.kind in "mM" and np.datetime_data(target)[0] == "generic" and x.dtype.kind in "SU":
        raise UnsupportedError(
            f"astype({dtype!r}) would let each rank guess a unit from its own strings; "
            "name one, as in 'datetime64[s]'"
        )
    strides, order = strides_for(order, x), (order or "K").upper()
    if not copy and target == x.dtype and lies_in(order, x):
        return x
    if casting == "same_value" and target != x.dtype:
        x = reduced(x)
        blocks = blocks_of(x)
        with failing_together(x._mesh):
            for block in blocks:
                x._mesh._backend.to_host(block).astype(target, casting=casting)

    if order == "K" and (result := _applied(programs.cast_to(target), [x])) is not None:
        return result
    result = cast(x, target)
    result._strides = strides
    return scalar_if_0d(result) if x._scalar else result


@entrance(np.ndarray.astype)
def _enter_astype(x: DistArray, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    if args or kwargs or x.dtype.kind not in "biuf" or np.dtype(dtype).char not in "?bhilBHILfd":
        return None
    return door(programs.cast_to(np.dtype(dtype)), Roles.UNARY, ENTRANCE_DEPTH)(x)


@routine(np.astype, always=True)
def astype_function(x: DistArray, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return x.to_device(device or x.device).astype(dtype, copy=copy)


@routine(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    mesh = mesh_of(dst, src, where)
    target, source = writable(dst, mesh), operand(src, mesh)
    if not isinstance(source, (DistArray, np.ndarray)):
        scalar, source = source, np.empty((), target.dtype)
        np.copyto(source, scalar, casting)
    np.copyto(np.empty(0, target.dtype), np.empty(0, source.dtype), casting)
    source = fitted(source, target.shape)
    if where is True:
        write(target, source)
    else:
        copy_where(target, source, operand(where, mesh), casting)


def copy_where(target: DistArray, source: Any, mask: Any, casting: Any = "equiv") -> None:
    """``copyto``, for operands that fit. They may overlap `target`."""
    backend = target._mesh._backend

    def kernel(*sources: Any, out: Any) -> Any:
        values, chosen = (
            backend.copy(s) if np.ndim(s) and backend.may_overlap(s, out[0]) else s for s in sources
        )
        backend.xp.copyto(out[0], values, casting, chosen)
        return out[0]

    is_plain = source.dtype == target.dtype and programs.dtype_of(mask).kind == "b"
    defers = is_plain and target._layout.largest >= queue.large
    if not defers or bind(programs.where, (mask, source, target), target, target) is None:
        may_raise = programs.parses(source.dtype, target.dtype)
        elementwise(kernel, [source, mask], [target], takes_out=True, may_raise=may_raise)


def fitted(value: Any, shape: tuple[int, ...]) -> Any:
    """`value`, less any extra leading axes of length 1, checked to broadcast into `shape`."""
    extra = max(value.ndim - len(shape), 0)
    trailing = zip(value.shape[::-1], shape[::-1])
    if any([n != 1 for n in value.shape[:extra]]) or any([n not in (1, m) for n, m in trailing]):
        raise ValueError(
            f"could not broadcast input array from shape {value.shape} into shape {shape}"
        )
    return value[(0,) * extra + (...,)] if extra else value


def _linear_view(x: DistArray, kernel: Callable[[Any], Any]) -> DistArray:
    """A view of one part of each element. Only the parts of a sum have such parts."""
    partial = x._layout.partial
    result = views.reinterpret(x if partial and partial.op == "sum" else reduced_view(x), kernel)
    result._scalar = x._scalar
    return result


@routine(np.real)
def real(val: DistArray) -> DistArray:
    return _linear_view(val, lambda block: block.real) if val.dtype.kind == "c" else val


@routine(np.imag)
def imag(val: DistArray) -> DistArray:
    if val.dtype.kind == "c":
        return _linear_view(val, lambda block: block.imag)
    zeros = val._make(val._mesh, val._layout.reduced, val._block)
    zeros = map_local(zeros, val._mesh._backend.xp.zeros_like)
    with_strides(zeros, strides_for("A", val)).setflags(write=False)
    return scalar_if_0d(zeros) if val._scalar else zeros


@routine(np.ndarray.view)
def view(x: DistArray, dtype: Any = None, type: Any = None) -> DistArray:
    a_class = inspect.isclass(dtype) and issubclass(dtype, (np.ndarray, DistArray))
    kind, dtype = (dtype, None) if a_class else (type, dtype)
    if kind not in (None, DistArray, np.ndarray):
        raise UnsupportedError("a DistArray cannot be viewed as another class; use to_numpy()")
    if dtype is None or np.dtype(dtype) == x.dtype:
        return views.reinterpret(x, lambda block: block[...])
    return views.retyped(reduced_view(x), np.dtype(dtype))
