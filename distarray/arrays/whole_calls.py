"""A user's call on the whole blocks of replicated arrays.

On the CPU that is NumPy's own function. CuPy's often answer otherwise, so on a GPU each rank runs
our routine by itself, as if it were a job of one rank and the blocks were its sharded arrays.
"""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from distarray.arrays.nests import map_nested
from distarray.arrays.registry import routine_for
from distarray.backends.host import Block
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import Sharded, replicate
from distarray.layout.grid import GridLayout, default_layout, replicated_layout
from distarray.layout.strides import memory_order
from distarray.primitives.movement.gathering import free_gathers
from distarray.primitives.movement.redistribution import redistribute
from distarray.settings import mode

_running: ContextVar[tuple[Any, ...]] = ContextVar("running", default=())
"""The functions whose routines are running. A nested call of one goes to the backend."""


def call_on_whole(
    mesh: DeviceMesh,
    kind: type[Sharded],
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Call `function` on blocks of `mesh`. Its routine, if that runs, gets arrays of `kind`."""
    backend: Any = mesh._backend
    routine = None if backend.device == "cpu" else routine_for(function)
    left = routine is None or routine.always or function in _running.get()
    if routine and not left and backend.wants_routine(function, args, kwargs):
        with mode(_running, (*_running.get(), function)):
            result = _run_alone(mesh._alone(), kind, routine.function, args, kwargs)
        if result is not NotImplemented:
            return result
    return backend.run(function, args, kwargs)


def _run_alone(
    mesh: DeviceMesh,
    kind: type[Sharded],
    routine: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    given: dict[int, Sharded] = {}

    def as_sharded(value: Any) -> Any:
        if type(value) is not mesh._backend.xp.ndarray:
            return value
        if id(value) not in given:
            whole = replicate(kind, mesh, value)
            x = given[id(value)] = whole._make(mesh, default_layout((1,), value.shape), whole._held)
            x._strides, x._writeable, x._scalar = whole._strides, whole._writeable, value.is_scalar
        return given[id(value)]

    arrays = map_nested(as_sharded, tuple(args))
    keywords = {name: map_nested(as_sharded, value) for name, value in kwargs.items()}
    if not any([x.ndim for x in given.values()]):
        return NotImplemented
    with mesh, free_gathers():
        result = routine(*arrays, **keywords)
        # Reading an operand's block runs any deferred write to it.
        operands = {id(x): x._block for x in given.values()}
        return map_nested(lambda x: operands[id(x)] if id(x) in operands else _block(x), result)


def _block(x: Any) -> Block:
    """The block of an array of the lone rank, which lies in memory as NumPy's result would."""
    if not isinstance(x, Sharded):
        return x
    backend, strides = x._mesh._backend, x._strides
    if not isinstance(x._layout, GridLayout):
        x = redistribute(x, replicated_layout((1,), x.shape))
    block = x._block
    if x._scalar:
        return block[()]
    order = memory_order(x.shape, strides)
    if x._base is None and x._writeable and not np.transpose(block, order).flags.c_contiguous:
        scrambled, block = block, backend.empty_in_order(x.shape, x.dtype, order)
        block[...] = scrambled
    return block
