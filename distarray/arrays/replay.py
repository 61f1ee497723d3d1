"""Doors: the way from the program to `bind`, on which a call that has been seen before is replayed.

`bind` finds a plan, sends its messages, and queues a node. Take ``b = a * 2`` at the second step of
a loop. The queue is at the same position as it was at the first, and `a` has the same token, so
only the block and the scalar are new. The rest has been saved in an edge of the trie (`edges`). A
call that has no edge, or fails one of its checks, runs its plan (`bindings`). That sends the same
messages, so ranks need not agree on which way they take.
"""

import operator
from collections.abc import Callable
from functools import lru_cache, partial
from sys import _getframe
from typing import Any

import numpy as np

from distarray.arrays.bindings import Call, Roles, bindings, is_number, new_binding
from distarray.arrays.edges import AGAIN, record
from distarray.backends.host import HOST
from distarray.graph.queue import lock, state
from distarray.graph.sharded import Sharded
from distarray.primitives.binding import traits

Door = Callable[..., Any]
"""Takes an array and up to two more arguments. It returns None where `bind` does."""

_acquire, _release = lock.acquire, lock.release
"""They take half as long as ``with lock``."""

_SCALAR_OPERATORS: dict[Any, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.true_divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.power: operator.pow,
    np.negative: operator.neg,
    np.absolute: operator.abs,
}
"""Unlike their ufuncs, they warn of overflow in NumPy's integers, and some round otherwise."""


@lru_cache(1024)
def door(
    function: Any,
    roles: Roles,
    depth: int = 1,
    params: tuple[Any, ...] = (),
    is_operator: bool = False,
) -> Door:
    """The function that makes calls of `function`, for use `depth` calls below the program."""
    call = Call(function, roles, params)
    takes_three = 2 in (*roles.order, roles.out)
    turned = partial(_turned, call, is_operator)
    turns = roles in (Roles.UNARY, Roles.FORWARD, Roles.REFLECTED, Roles.IN_PLACE)

    def enter(x: Any, y: Any = 0.0, z: Any = None, frames: int = depth + 1) -> Any:
        key: tuple[Any, ...]
        token: Any
        other: Any
        try:
            _acquire()  # Another thread could change the tokens, or the position that they go with.
            if (token := x._token) is None:
                if turns and x._layout.replicated and (made := turned(frames, x, y)) is not None:
                    return made
                token = x._form or x._describe()
            frame = _getframe(frames)
            if isinstance(y, Sharded):
                if (other := y._token) is None:
                    if turns and y._scalar and (made := turned(frames, x, y)) is not None:
                        return made
                    other = y._form or y._describe()
                key = (
                    frame.f_lasti,
                    id(frame.f_code),
                    enter,
                    token,
                    x._storage.pending,
                    other,
                    y._storage.pending,
                )
            else:
                other = float if type(y) is float else traits(y, function)
                key = frame.f_lasti, id(frame.f_code), enter, token, x._storage.pending, other
            if takes_three:
                key += _described(z, function)

            position = state.position
            edge = position.edges.get(key)
            if edge and (result := edge(x, y, z, position, frames)) is not None:
                return enter(x, y, z, frames + 1) if result is AGAIN else result

            binding = bindings.get(key[2:]) or new_binding(key[2:], call, (x, y, z))
            if binding is None:
                return None
            if binding.at_once and (result := binding.at_once(x, y, z, frame)) is not None:
                return result
            issued, epoch = state.issued, state.epoch
            result = binding.run(x, y, z, frame)
            if state.issued != issued and edge is not False:
                record(key, binding, (x, y, z), (position, epoch, issued), frames)
            return result
        finally:
            try:  # noqa: SIM105
                _release()
            except RuntimeError:  # A signal's handler has raised during the wait for the lock.
                pass

    return enter


def _described(x: Any, function: Any) -> tuple[Any, ...]:
    if isinstance(x, Sharded):
        return x._token or x._form or x._describe(), x._storage.pending
    return (traits(x, function),)


def _turned(call: Call, is_operator: bool, frames: int, x: Any, y: Any) -> Any:
    """Make a call with a replicated operand in a quicker form; None if there is none.

    ``x.sum() * y`` becomes the reflected product of `y` with NumPy's scalar, which can be replayed.
    A call on scalars alone goes straight to NumPy.
    """
    function, roles, params = call
    mesh, is_array = x._mesh, type(y) is type(x)
    if is_array and y._mesh is not mesh:
        return None
    has_numbers = mesh._backend is HOST and isinstance(function, np.ufunc)
    if has_numbers and is_array and y._scalar and y._layout.replicated:
        if not x._layout.replicated:
            return door(function, roles, 1, params)(x, y._block[()], None, frames + 2)
        y, is_array = y._block[()], False
    if not x._layout.replicated or roles is Roles.IN_PLACE:
        return None
    if is_array:
        if roles is not Roles.FORWARD or y._layout.replicated:
            return None
        x = x._block[()] if has_numbers and x._scalar else x
        return door(function, Roles.REFLECTED, 1, params)(y, x, None, frames + 2)
    if not (has_numbers and x._scalar and is_number(y)) or function.signature:
        return None
    # An operator that has one of NumPy's scalars on its left arrives as a call of the ufunc.
    if is_operator or (roles is Roles.REFLECTED and isinstance(y, np.generic)):
        function = _SCALAR_OPERATORS.get(function, function)
    result = x._make(mesh, x._layout, np.asarray(function(*roles.operands((x._block[()], y)))))
    result._scalar = True
    state.calls += 1
    return result
