"""Replay: a cache in front of `bind` for the elementwise calls that a loop repeats.

`bind` finds a plan, sends its messages, and queues a node. Take ``b = a * 2`` at the second step of
a loop. The queue is at the same position as it was at the first, and `a` has the same token, so
only the block and the scalar are new. The rest has been saved in an edge of the trie, which a
*door* follows in one function. A call that fails a check goes to `bind`. That sends the same
messages, so ranks need not agree on which way they take.
"""

from collections.abc import Callable
from functools import lru_cache
from sys import _getframe
from typing import Any
from weakref import ref

import numpy as np

from distarray.arrays.edges import Call, Roles, record
from distarray.arrays.following import follow_bind
from distarray.backends.host import HOST
from distarray.backends.insides import error_state, warning_filters
from distarray.backends.programs import NUMBERS
from distarray.graph import queue
from distarray.graph.fingerprints import of_number
from distarray.graph.issuing import limit_orphans
from distarray.graph.lineage import call_lineage, note_result, run_as
from distarray.graph.loans import is_on_loan, loans
from distarray.graph.queue import lock, ops, state, values, written
from distarray.graph.sharded import Sharded
from distarray.graph.sites import current_site
from distarray.graph.storage import is_written
from distarray.graph.tokens import deaths, gone
from distarray.primitives.binding import traits
from distarray.primitives.mapping.arithmetic import bring
from distarray.settings import config
from distarray.supervision.ledger import current
from distarray.supervision.lines import is_early
from distarray.supervision.solo import under_way

Door = Callable[..., Any]
"""Takes an array and up to two more arguments. It returns None where `bind` does."""

_new = object.__new__
_acquire, _release = lock.acquire, lock.release
"""They take half as long as ``with lock``."""


@lru_cache(1024)
def door(function: Any, roles: Roles, depth: int = 1, params: tuple[int, ...] = ()) -> Door:
    """The function that replays calls of `function`, for use `depth` calls below the program."""
    call, (order, out_place) = Call(function, roles, params), roles.value
    reads_one, takes_three = len(order) == 1, 2 in (*order, out_place)
    is_plain = isinstance(function, np.ufunc) and not function.signature and out_place is None

    def enter(x: Any, y: Any = 0.0, z: Any = None, frames: int = depth + 1) -> Any:
        """It is written out in one piece, because calls of Python are much of its time."""
        trait: Any
        tag: Any
        if (token := x._token) is None:
            if x._layout.replicated:
                if (
                    x._scalar
                    and is_plain
                    and (made := _among_scalars(function, order, x, y)) is not None
                ):
                    return made
                return _with_replicated(call, frames, x, y, z)
            token = x._form or x._describe()
        if isinstance(y, Sharded):
            if (trait := y._token) is None:
                if y._scalar and not takes_three:
                    return _with_replicated(call, frames, x, y, z)
                trait = y._form or y._describe()
            value, tag = y._held, y._storage
            pending = tag.pending
        else:
            trait = float if type(y) is float else traits(y, function)
            value, tag, pending = y, id(y), None
        third, third_value, third_tag = _described(z, function) if takes_three else _NO_THIRD
        frame, storage = _getframe(frames), x._storage
        key = enter, token, storage.pending, trait, pending, third, frame.f_lasti, id(frame.f_code)
        out: Any = None if out_place is None else (x, y, z)[out_place]
        try:
            _acquire()
            before = state.position
            edge: Any = before.edges.get(key)
            if (
                edge is None
                or under_way
                or not (config.defer and state.epoch)
                or (out is not None and not out._writeable)
                or (loans and _any_on_loan(storage, tag, third_tag))
                or (edge.site and edge.site is not current_site(frames))
                or (
                    (edge.errors is not error_state() or edge.filters != warning_filters())
                    and not edge.renew()
                )
            ):
                return record(key, call, frames, x, y, z)
            if edge.first:
                if edge.first((x, y, z)):
                    return enter(x, y, z, frames + 1)
                return record(key, call, frames, x, y, z)
            if edge.sent and written:
                for k in edge.sent:
                    if is_written((x, y, z)[k]):
                        queue.run()
                        return enter(x, y, z, frames + 1)

            group = edge.group
            if not edge.code or current.call:
                code = 0
            elif edge.line is None:
                operands = roles.call(x, y, z)[0]
                code = call_lineage(function, operands, group, frames, params)
            else:  # As `call_lineage` does.
                plain = 0
                if reads_one or value is y:
                    code = hash((edge.code, x._history[0] + x._path))
                    if not reads_one:
                        plain = hash((0, y if trait is float and y >= 0 else of_number(y)))
                else:
                    code = hash((edge.code, x._history[0] + x._path, y._history[0] + y._path))
                if plain or is_early():
                    edge.line.note(plain, code)
                code += plain

            if (position := edge.position) is None:
                operands = (y, x) if order[0] else (x, y, z)[: len(order)]
                if edge.brings:
                    result = run_as(code, group, edge.run, edge.plan, operands, x, out)
                else:
                    result = edge.run(edge.plan, operands, x, out)
            else:
                result = out
                if out is None:
                    result = _new(type(x))
                    (
                        result._mesh,
                        result._layout,
                        result._form,
                        result._storage,
                        result._base,
                        result._writeable,
                        result._scalar,
                        result._history,
                        result._path,
                    ) = edge.fields
                alive = gone if edge.writes else ref(result)
                given: Any = x._held, storage, value, tag, None, alive, third_value, third_tag
                if edge.brings:
                    operands = (y, x) if order[0] else (x, y, z)
                    given += (*run_as(code, group, bring, edge.plan, operands, False),)
                if edge.writes:
                    written.add(out._storage.root)
                    out._storage.version += 1
                given, node, queued, waiting = edge.arrange(given), position.node, values, ops
                if state.position is not before:
                    queue.refuse_reentry()
                # No call lies between these three lines, so neither does a signal.
                queued += given
                waiting += (node,)
                state.position = position
                if not edge.writes:
                    if out is not None:
                        values[out._held.slot + 1] = gone
                    result._held, result._token = node, position.token
                state.replayed += 1
                if deaths:
                    limit_orphans(node.recipe)
        finally:
            _release()
        if code and out is None:
            result._history = [code]
        elif code:
            note_result(out, code)
        return result

    return enter


_NO_THIRD = None, None, None


def _described(x: Any, function: Any) -> tuple[Any, Any, Any]:
    """What an argument adds to the key of an edge, and its value and tag in the queue."""
    if isinstance(x, Sharded):
        return (x._token or x._form or x._describe(), x._storage.pending), x._held, x._storage
    return traits(x, function), x, id(x)


def _any_on_loan(*tags: Any) -> bool:
    return any([is_on_loan(getattr(tag, "root", 0)) for tag in tags])


def _among_scalars(ufunc: np.ufunc, order: tuple[int, ...], x: Any, y: Any) -> Any:
    """Call NumPy on the spot if `y` is a scalar too, as there is nothing to plan; else None."""
    mesh = x._mesh
    if type(y) is type(x) and y._scalar and y._mesh is mesh and y._layout is x._layout:
        y = y._block
    elif type(y) not in NUMBERS:
        return None
    if mesh._backend is not HOST:
        return None
    operands = (x._block,) if len(order) == 1 else (y, x._block) if order[0] else (x._block, y)
    result = x._make(mesh, x._layout, ufunc(*operands, out=...))
    result._scalar = True
    state.calls += 1
    return result


def _with_replicated(call: Call, frames: int, x: Any, y: Any, z: Any) -> Any:
    """Put the sharded operand first if there is one, and make a 0-d one NumPy's scalar."""
    function, roles, params = call
    if type(y) is type(x) and x._mesh is y._mesh and x._layout.replicated != y._layout.replicated:
        whole, sharded = (x, y) if x._layout.replicated else (y, x)
        if roles is Roles.FORWARD or (roles is Roles.IN_PLACE and whole is y):
            is_number = whole._scalar and x._mesh._backend is HOST
            if is_number or not whole._scalar:
                turned = door(function, Roles.REFLECTED if whole is x else roles)
                return turned(sharded, whole._block[()] if is_number else whole, z, frames + 2)
    return follow_bind(function, *roles.call(x, y, z), params)
