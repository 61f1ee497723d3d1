"""Making arrays from traced ones."""

from typing import Any

import numpy as np

from distarray.arrays.construction import distribute
from distarray.arrays.registry import CREATORS
from distarray.autodiff.recording import (
    apply,
    as_operand,
    can_take_gradient,
    find_traced,
    newest_tape,
)
from distarray.autodiff.table import TABLE, expand
from distarray.autodiff.tape import Variable, innermost
from distarray.routines.creation.sized import creator

_PLACES = ("mesh", "placements", "device")


def _add_alike(function: Any, empty: Any = None) -> None:
    """`empty` is the function that makes the array, if `function` also fills it."""

    @expand(function, always=True)
    def alike(prototype: Any, /, *args: Any, **options: Any) -> Any:
        tape = newest_tape(find_traced([prototype, args, *options.values()], []))
        if empty:
            fill, *rest = (options.pop("fill_value"), *args) if "fill_value" in options else args
            args = tuple(rest)
        made = (empty or function)(innermost(as_operand(prototype)), *args, **options)
        made = tape.wrap(made) if can_take_gradient(made) else made
        if empty:
            made[...] = fill
        return made


for _name in ("empty_like", "zeros_like", "ones_like"):
    _add_alike(getattr(np, _name))
    _add_alike(creator(_name))
_add_alike(np.full_like, np.empty_like)
_add_alike(creator("full_like"), creator("empty_like"))


@expand(np.array, always=True)
def _array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0
) -> Any:
    x = as_operand(object)
    x = x.astype(dtype or x.dtype, order or "K", copy=bool(copy) and x is object)
    return x[(None,) * (ndmin - x.ndim) + (...,)] if ndmin > x.ndim or not x.ndim else x


@expand(np.asarray, np.asanyarray, always=True)
def _asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    return _array(a, dtype, copy=copy, order=order)


expand(np.ascontiguousarray, always=True)(lambda a, dtype=None: _asarray(a, dtype, "C"))
expand(np.asfortranarray, always=True)(lambda a, dtype=None: _asarray(a, dtype, "F"))


@expand(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    fill = as_operand(fill_value)
    made = np.empty_like(fill, dtype, order, shape=shape)
    made[...] = fill
    return made


@expand(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    steps = np.linspace(0, 1, num, endpoint)
    return start + np.multiply.outer(steps, stop - start)


@expand(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    shapes = np.meshgrid(*[np.empty(2)] * len(xi), sparse=True, indexing=indexing)
    lines = [np.reshape(x, [-1 if n > 1 else 1 for n in s.shape]) for x, s in zip(xi, shapes)]
    grids = lines if sparse else np.broadcast_arrays(*lines)
    return tuple([x.copy() if copy else x for x in grids])


def _add_ours(name: str) -> None:
    """``distarray.<name>`` is NumPy's function, whose result is then distributed."""

    @expand(creator(name), always=TABLE[getattr(np, name)].always)
    def ours(*args: Any, **options: Any) -> Any:
        place = {key: options.pop(key) for key in _PLACES if options.get(key) is not None}
        options = {key: x for key, x in options.items() if key not in (*_PLACES, "like")}
        made = apply(getattr(np, name), args, options)
        if not isinstance(made, Variable) or not (place or name == "full"):
            return made
        return distribute(made, place.get("mesh"), place.get("placements"))


for _name in CREATORS:
    if creator(_name) not in TABLE and hasattr(TABLE.get(getattr(np, _name)), "always"):
        _add_ours(_name)
