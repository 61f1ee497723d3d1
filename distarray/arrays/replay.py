"""Replay: a cache in front of `bind` for operators, ufuncs and assignments that a loop repeats.

`bind` finds a plan, sends its halos, and queues a node. Take ``b = a * 2`` at the second step of a
loop. The queue is at the same position as it was at the first, and `a` has the same token, so only
the block and the scalar are new. `_record` has saved the rest in an edge of the trie, which a
*door* follows in one function. A call that fails a check goes to `bind`. That sends the same
messages, so ranks need not agree on which way they take.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from operator import itemgetter
from sys import _getframe
from typing import Any
from weakref import ref

from distarray.arrays.following import follow_bind
from distarray.backends.host import HOST
from distarray.backends.insides import error_state, warning_filters
from distarray.graph import lineage, queue
from distarray.graph.fingerprints import of_number
from distarray.graph.issuing import limit_orphans
from distarray.graph.lineage import code_of, note_result, run_as
from distarray.graph.loans import is_on_loan, loans
from distarray.graph.lowering import Request
from distarray.graph.nodes import Position
from distarray.graph.queue import lock, ops, state, values, written
from distarray.graph.sharded import Sharded
from distarray.graph.sites import Site, Watch, current_site, current_watch
from distarray.graph.storage import DEFERRED
from distarray.graph.tokens import deaths, gone
from distarray.layout.caches import charge
from distarray.primitives.binding import find_plan, traits
from distarray.primitives.mapping.arithmetic import exchange
from distarray.primitives.mapping.plans import Plan
from distarray.settings import config
from distarray.supervision import lines
from distarray.supervision.ledger import current
from distarray.supervision.solo import under_way

Door = Callable[..., Any]
"""Takes an array and perhaps another operand. It returns None where `bind` does."""

_EDGE_BYTES = 1 << 10
_new = object.__new__


class Roles(Enum):
    """Which of a door's arguments are the operands, and which is written to."""

    UNARY = (0,), None
    FORWARD = (0, 1), None
    REFLECTED = (1, 0), None
    IN_PLACE = (0, 1), 0
    ASSIGNING = (0,), 1

    __hash__ = object.__hash__  # Enum's own is written in Python.

    def call(self, x: Any, y: Any) -> tuple[tuple[Any, ...], Any, Any]:
        """The operands, `like` and `out`, as `bind` takes them."""
        order, out = self._value_  # Its `value` is a property, and slow.
        operands = (x,) if len(order) == 1 else (y, x) if order[0] else (x, y)
        return operands, x, None if out is None else (x, y)[out]


@dataclass(slots=True)
class _Edge:
    """What a call does from one position: it leads to the next, or else first runs the queue."""

    caller: Any
    """The caller's code. It is kept alive so that no other code can get the same ``id``."""
    site: Site | None
    """The user's call, if that is further out than the caller."""
    watch: Watch
    errors: object
    filters: list[Any]
    """`watch` is valid for as long as `errors` and `filters` have not changed."""
    request: Request | None = None
    position: Any = None
    halos: Plan | None = None
    arrange: Any = None
    """Turns the door's arguments and the halos into the values that the node expects."""
    fields: Any = None
    """The attributes of a new result."""
    code: int = 0
    """The hash of the function, from which the lineage starts; 0 if lineages are not kept."""
    line: Any = None


@lru_cache(1024)
def door(function: Any, roles: Roles, depth: int = 1) -> Door:
    """The function that replays calls of `function`, for use `depth` calls below the program."""
    order, out_place = roles.value
    reads_both, frames = len(order) == 2, depth + 1

    def enter(x: Any, y: Any = 0.0) -> Any:
        trait: Any
        tag: Any
        if x._token is None:
            return _without_tokens(function, roles, frames, x, y)
        if isinstance(y, Sharded):
            if y._token is None:
                return _without_tokens(function, roles, frames, x, y)
            trait, value, tag = y._token, y._held, y._storage
            pending = tag.pending
        else:
            trait = float if type(y) is float else traits(y, function)
            value, tag, pending = y, id(y), None
        frame, storage = _getframe(frames), x._storage
        key = enter, x._token, storage.pending, trait, pending, frame.f_lasti, id(frame.f_code)
        out: Any = None if out_place is None else y if out_place else x
        with lock:
            edge: Any = state.position.edges.get(key)
            if (
                edge is None
                or under_way
                or not (config.defer and state.epoch)
                or (out is not None and not out._writeable)
                or (loans and (is_on_loan(storage.root) or is_on_loan(getattr(tag, "root", 0))))
                or (edge.site and edge.site is not current_site(frames))
                or (
                    (edge.errors is not error_state() or edge.filters != warning_filters())
                    and edge.watch is not current_watch()
                )
            ):
                return _record(key, function, roles, frames, x, y)
            if edge.request or (edge.halos and written and _is_written(x, y)):
                queue.run(edge.request or Request())
                return door(function, roles, frames)(x, y)

            code = edge.code
            if code and not current.call:
                code, plain = hash((code, x._history[0] + x._path)), 0
                if reads_both and value is y:
                    plain = hash((0, y if trait is float and y >= 0 else of_number(y)))
                elif reads_both:
                    code = hash((code, y._history[0] + y._path))
                if plain or lines.is_early():
                    edge.line.note(plain, code)
                code += plain
            else:
                code = 0

            position = edge.position
            node, result = position.node, out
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
                ) = edge.fields
            given: Any = x._held, storage, value, tag, None, gone if node.writes else ref(result)
            if edge.halos:
                given += (*_send(edge.halos, (y, x) if order[0] else (x, y), code),)
            if node.writes:
                written.add(out._storage.root)
                out._storage.version += 1
            if edge is not state.position.edges.get(key, gone):
                queue.refuse_reentry()
            # No call lies between the assignments, so neither does a signal. They append.
            values[node.slot :], ops[node.slot :] = edge.arrange(given), (node,)
            state.position = position
            if not node.writes:
                if out is not None:
                    values[out._held.slot + 1] = gone
                result._held, result._token = node, position.token
            state.replayed += 1
            if deaths:
                limit_orphans(node.recipe)
        if code and out is None:
            result._history = [code]
        elif code:
            note_result(out, code)
        return result

    return enter


def _is_written(*operands: Any) -> bool:
    return any([isinstance(x, Sharded) and x._storage.root in written for x in operands])


def _send(plan: Plan, operands: tuple[Any, ...], code: int) -> Any:
    if not code:
        return exchange(plan, operands, False)
    return run_as(code, plan.result.mesh._transport, exchange, plan, operands, False)


def _without_tokens(function: Any, roles: Roles, frames: int, x: Any, y: Any) -> Any:
    """Call `bind`. But first turn a 0-d operand into NumPy's scalar, which can be replayed."""
    if type(y) is type(x) and x._scalar is not y._scalar and x._mesh is y._mesh:
        scalar, array = (x, y) if x._scalar else (y, x)
        usable = scalar._layout.replicated and not array._layout.replicated
        if usable and x._mesh._backend is HOST and roles in (Roles.FORWARD, Roles.IN_PLACE):
            turned = Roles.REFLECTED if scalar is x else roles
            return door(function, turned, frames + 1)(array, scalar._block[()])
    return follow_bind(function, *roles.call(x, y))


def _record(key: Any, function: Any, roles: Roles, frames: int, x: Any, y: Any) -> Any:
    """Make the call through `bind`, and leave an edge if an edge can repeat all that it did."""
    before, epoch, issued = state.position, state.epoch, state.issued
    linked = any([each not in (None, DEFERRED.pending) for each in (key[2], key[4])])
    before.request, call = None, roles.call(x, y)
    result = follow_bind(function, *call)
    watch = current_watch()
    if state.issued != issued + 1 or watch.words is None or linked or not config.defer:
        return result
    frame, site = _getframe(frames + 1), current_site(frames + 1)
    outer = None if site.code is frame.f_code else site
    edge = _Edge(frame.f_code, outer, watch, error_state(), list(warning_filters()))
    if state.epoch != epoch:
        edge.request = before.request
        is_usable = edge.request is not None and edge.request.part is None
    else:
        plan = find_plan(function, *call)
        is_usable = plan.may_wait is True and plan.keeps_each and not (plan.cuts or plan.fetches)
        if is_usable := is_usable and not plan.may_raise:
            _describe(edge, plan, roles, state.position)
        group = x._mesh._transport
        if lineage.enabled and group.size > 1:
            edge.code, edge.line = code_of(function), lines.line_of(frame, group.members)
    if is_usable:
        charge(_EDGE_BYTES)
        before.edges[key] = edge
    return result


def _describe(edge: _Edge, plan: Plan, roles: Roles, position: Position) -> None:
    """Fill in `edge`. A door has two values for each argument and the result, one for each halo."""
    order, out = roles.value
    picks, halo = list[int](), 6
    for k, argument in enumerate(order):
        own = [2 * argument, 2 * argument + 1]
        picks += own * (len(plan.halos[k].keeps) if k in plan.halos else 1)
        for _ in plan.halos[k].receives if k in plan.halos else ():
            picks += halo, 4
            halo += 1
    picks += [] if out is None else [2 * out, 2 * out + 1]
    form = plan.result
    edge.position, edge.arrange = position, itemgetter(*picks, 4, 5)
    edge.halos = plan if plan.swap else None
    edge.fields = form.mesh, form.layout, form, DEFERRED, None, True, False
