"""Route a NumPy call: locally if all operands are replicated, else to a routine, else gather."""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.checking import compare_call
from distarray.arrays.following import follow
from distarray.arrays.nests import find_arrays, map_nested
from distarray.arrays.registry import ROUTINES, WIDENERS, Routine, routine_for, widened
from distarray.arrays.serials import number_arrays
from distarray.arrays.whole_calls import call_on_whole
from distarray.backends.host import is_device_array
from distarray.errors import SubclassError, UnsupportedError
from distarray.graph.links import catch_up, keep_links, tree_of
from distarray.graph.sharded import Sharded, all_replicated, map_local, replicate
from distarray.graph.storage import DEFERRED
from distarray.graph.unread import unread_among
from distarray.layout.grid import replicated_layout
from distarray.primitives.movement.gathering import announce_gather
from distarray.primitives.movement.meshes import common_mesh, onto
from distarray.primitives.movement.redistribution import assign, redistribute
from distarray.settings import CHECK
from distarray.supervision.ledger import current
from distarray.supervision.solo import refuse_sharded, under_way

_MUTATORS = (
    operator.setitem,
    np.copyto,
    np.fill_diagonal,
    np.place,
    np.put,
    np.put_along_axis,
    np.putmask,
)


def mutates(function: Any) -> bool:
    """Whether `function` writes to its first argument."""
    return function in _MUTATORS or getattr(function, "__name__", "") == "at"


def call(function: Any, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function on arguments of which at least one is distributed."""
    return dispatch(function, function, args, kwargs)


def dispatch(function: Any, key: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call `function`, whose routine is registered under `key`."""
    routine = ROUTINES.get(key) or routine_for(key)
    entrance = routine and routine.entrance
    if entrance and (result := _enter(function, entrance, args, kwargs)) is not None:
        return result
    if function in WIDENERS and (result := widened(function, args, kwargs)) is not NotImplemented:
        return result
    arrays = find_arrays(args, [])
    if kwargs:
        find_arrays(kwargs.values(), arrays)
    if not (routine and routine.always) and arrays and all_replicated(arrays):
        return run_locally(function, args, kwargs, arrays)
    run = partial(_run_routine, function, routine, args, args, kwargs, arrays)
    is_followed = arrays and not (routine and routine.metadata)
    return follow(function, args, kwargs, run, False, 2) if is_followed else run()


def _enter(function: Any, entrance: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if not (args and isinstance(args[0], Sharded)) or args[0]._layout.replicated:
        return None
    outer = current.operation
    try:
        current.operation = outer or function
        if CHECK and outer is None:
            compare_call(function, args, kwargs)
        result = entrance(*args, **kwargs)
    finally:
        current.operation = outer
    if CHECK and outer is None:
        number_arrays(result)
    return result


def _run_routine(
    function: Any,
    routine: Routine | None,
    routine_args: Sequence[Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    arrays: Sequence[Sharded],
) -> Any:
    """Run the routine or else gather, noting the user's call for ranks to compare."""
    outer, reads, unread = current.operation, not (routine and routine.metadata), None
    if under_way and reads:
        refuse_sharded(*arrays)
    try:
        if outer is None:
            current.operation = function
            if CHECK and reads:
                compare_call(function, args, kwargs)
        for x in arrays if reads else ():
            if x._storage.pending and x._storage is not DEFERRED:
                if outer is None:
                    catch_up(arrays)
                unread = unread_among(arrays)
                break
        try:
            result = unread.call(function, args, kwargs) if unread else NotImplemented
            if routine and result is NotImplemented and (routine.always or _fits_blocks(kwargs)):
                result = routine.function(*routine_args, **kwargs)
        except SubclassError:
            result = NotImplemented
        if result is NotImplemented:
            return gather_and_run(function, args, kwargs)
    finally:
        current.operation = outer
    if CHECK and outer is None:
        number_arrays(result)
    base = result._base if isinstance(result, Sharded) else None
    if base is not None and base._scalar and outer is None and result._writeable:
        return _detached(result, function)
    return result


def _fits_blocks(kwargs: Mapping[str, Any]) -> bool:
    """Whether a call asks for no objects, as ``x.prod(dtype=object)`` does for an exact result."""
    return kwargs.get("dtype") is None or not np.empty(0, kwargs["dtype"]).dtype.hasobject


def _detached(view: Sharded, function: Any) -> Sharded:
    """A copy of a view of a scalar. NumPy's scalars share their memory with nothing."""
    copy = map_local(view, view._mesh._backend.copy)
    copy._scalar = view._scalar or not (view.shape or function is operator.getitem)
    return copy


def run_locally(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    arrays: Sequence[Sharded],
    *,
    plain: bool = False,
) -> Any:
    """Call `function` on the blocks of replicated `arrays`; wrap new results, unless `plain`."""
    mesh = common_mesh(arrays)
    made: list[Sharded] = []

    def unwrap(value: Any) -> Any:
        if isinstance(value, Sharded):
            return value._block[()] if value._scalar else value._block
        return value

    def wrap(value: Any) -> Any:
        for x in arrays:
            if value is x._block:
                return x
        is_scalar = isinstance(value, np.generic) or getattr(value, "is_scalar", None) is True
        if plain:
            return mesh._backend.plain_result(value, (*args, *plain_outs))
        if not (is_scalar or type(value) is mesh._backend.xp.ndarray):
            return value
        if isinstance(value, (str, bytes)):
            return value
        if value.dtype.hasobject or any([value is out for out in plain_outs]):
            return value
        result = replicate(type(arrays[0]), mesh, value)
        if is_scalar:
            result._scalar = True
        made.append(result)
        return result

    out = kwargs.get("out")
    plain_outs = out if isinstance(out, tuple) else (out,)
    keywords = {name: map_nested(unwrap, value) for name, value in kwargs.items()}

    def run() -> Any:
        blocks = map_nested(unwrap, tuple(args))
        return map_nested(wrap, call_on_whole(mesh, type(arrays[0]), function, blocks, keywords))

    linked = list(filter(tree_of, arrays))
    result = keep_links(linked, run, made) if linked else run()
    for view in [each for each in made if each._base is None and each._held.base is not None]:
        for x in arrays:
            if not x._scalar and mesh._backend.may_overlap(view._held, x._held):
                view._base = x if x._base is None else x._base
    return result


def gather_and_run(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The last resort: gather the operands on all ranks, with a warning, and run NumPy's own."""
    name = getattr(function, "__name__", repr(function))
    arrays = find_arrays(kwargs.values(), find_arrays(args, []))
    spread = {id(x): x for x in arrays if not x._layout.replicated}
    if args and id(args[0]) in spread and mutates(function):
        raise UnsupportedError(
            f"{name} cannot write to a sharded array with these arguments, and would only change "
            "a gathered copy; redistribute the array to Replicate first"
        )
    if spread:
        announce_gather(sum(x.size * x.dtype.itemsize for x in spread.values()), name)
    outs = {id(x): x for x in find_arrays([kwargs.get("out")], []) if id(x) in spread}
    copies = {}
    for key, x in spread.items():
        copy = copies[key] = redistribute(x, replicated_layout(x._mesh._shape, x.shape))
        copy._scalar = x._scalar
        if key not in outs:
            # So a write, at once or through a view that is returned, fails rather than gets lost.
            x._mesh._backend.freeze(copy._block)

    def gathered(value: Any) -> Any:
        return copies.get(id(value), value)

    keywords = {name: map_nested(gathered, value) for name, value in kwargs.items()}
    result = run_locally(
        function, map_nested(gathered, args), keywords, list(map(gathered, arrays))
    )
    for key, out in outs.items():
        assign(out, onto(copies[key], out._mesh))
    originals = {id(copy): spread[key] for key, copy in copies.items()}
    return map_nested(lambda value: originals.get(id(value), value), result)


def is_foreign(value: Any) -> bool:
    """Whether `value` has ideas of its own about ufuncs, as xarray's and pandas's arrays do."""
    override = getattr(type(value), "__array_ufunc__", _NUMPY_OVERRIDE)
    return not (override is _NUMPY_OVERRIDE or isinstance(value, Sharded) or is_device_array(value))


_NUMPY_OVERRIDE = np.ndarray.__array_ufunc__


def call_ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call a method of `ufunc` on operands of which at least one is distributed."""
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    routine = routine_for(getattr(np.ufunc, method))
    entrance = routine and routine.entrance and partial(routine.entrance, ufunc)
    if entrance and (result := _enter(function, entrance, inputs, kwargs)) is not None:
        return result
    if function in WIDENERS and (result := widened(function, inputs, kwargs)) is not NotImplemented:
        return result
    arrays = find_arrays(kwargs.values(), find_arrays(inputs, []))
    if all_replicated(arrays):
        # Nothing vouches that a plain operand is the same on all ranks, so neither is the result.
        plain = method == "__call__" and any(map(_is_plain_array, inputs))
        return run_locally(function, inputs, kwargs, arrays, plain=plain)
    run = partial(_run_routine, function, routine, (ufunc, *inputs), inputs, kwargs, arrays)
    return follow(function, inputs, kwargs, run, False, 2)


def _is_plain_array(value: Any) -> bool:
    if isinstance(value, Sharded):
        return False
    return isinstance(value, (list, tuple, range)) or getattr(value, "ndim", 0) > 0
