"""Record what a call did, as an edge of the trie from which `replay` can repeat it."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial
from operator import itemgetter
from sys import _getframe
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.following import follow_bind
from distarray.backends.insides import error_state, warning_filters
from distarray.backends.programs import NUMBERS
from distarray.comm.transport import Transport
from distarray.graph import lineage, queue
from distarray.graph.lowering import Request
from distarray.graph.nodes import Position
from distarray.graph.queue import state
from distarray.graph.sharded import NO_HISTORY, Form, Sharded, token_of
from distarray.graph.sites import Site, Watch, current_site, current_watch
from distarray.graph.storage import DEFERRED
from distarray.layout.caches import charge
from distarray.primitives.binding import find_plan
from distarray.primitives.mapping.arithmetic import on_the_spot, run_map, stays_on_the_spot
from distarray.primitives.mapping.plans import Plan
from distarray.settings import config
from distarray.supervision import lines

_EDGE_BYTES, _MARK_BYTES = 1 << 10, 1 << 8

_FIRSTS, _NO_TAG, _RESULT, _BROUGHT = (0, 2, 6), 4, 5, 8
"""The places in what a door has gathered. Each argument has two: its value, then its tag."""


class Roles(Enum):
    """Which of a door's arguments are the operands, and which is written to."""

    UNARY = (0,), None
    FORWARD = (0, 1), None
    REFLECTED = (1, 0), None
    TERNARY = (0, 1, 2), None
    IN_PLACE = (0, 1), 0
    ASSIGNING = (0,), 1
    INTO = (0, 1), 2
    MASKING = (0, 1, 2), 2

    __hash__ = object.__hash__  # Enum's own is written in Python.

    def call(self, *arguments: Any) -> tuple[tuple[Any, ...], Any, Any]:
        """The operands, `like` and `out`, as `bind` takes them."""
        order, out = self._value_  # Its `value` is a property, and slow.
        operands = arguments[1::-1] if order[0] else arguments[: len(order)]
        return operands, arguments[0], None if out is None else arguments[out]


class Call(NamedTuple):
    """All that is the same for each call through one door."""

    function: Any
    roles: Roles
    params: tuple[int, ...]


@dataclass(slots=True)
class Edge:
    """What a call does from one position.

    It queues a node and leads to the next `position`, or it does something `first` and starts
    again. With neither, it has `run` carry out the `plan`.
    """

    caller: Any
    """The caller's code. It is kept alive so that no other code can get the same ``id``."""
    site: Site | None
    """The user's call, if that is further out than the caller."""
    watch: Watch
    errors: object
    filters: list[Any]
    """`watch` is valid for as long as `errors` and `filters` have not changed."""
    plan: Any
    group: Transport
    first: Callable[[tuple[Any, ...]], bool] | None = None
    """It is given the arguments, and tells whether it has made a difference."""
    run: Callable[..., Any] = run_map
    position: Any = None
    writes: bool = False
    brings: bool = False
    """Whether the call needs more than its operands' own blocks, or others need a part of them."""
    sent: tuple[int, ...] = ()
    """The arguments of which other ranks need a part."""
    arrange: Any = None
    """Turns what the door has gathered into the values that the node expects."""
    fields: Any = None
    """The attributes of a new result."""
    code: int = 0
    """The hash of the function, from which the lineage starts; 0 if lineages are not kept."""
    line: Any = None
    """Where to note the lineage. None unless the operands are sharded arrays and a number."""

    def renew(self) -> bool:
        """Take over the present `errors` and `filters`, if they ask for the same `watch`."""
        if is_valid := self.watch is current_watch():
            self.errors, self.filters = error_state(), list(warning_filters())
        return is_valid


def record(key: Any, call: Call, frames: int, *arguments: Any) -> Any:
    """Make the call through `bind`, and leave an edge if an edge can repeat all that it did."""
    function, roles, params = call
    before, epoch, issued = state.position, state.epoch, state.issued
    before.request, given = None, (*roles.call(*arguments), params)
    if False in (tokens := [_token(x) for x in arguments]):  # The key would keep its link alive.
        return follow_bind(function, *given)
    if key not in before.edges:  # Code that never repeats is spared the rest.
        charge(_MARK_BYTES)
        before.edges[key] = None
        return follow_bind(function, *given)
    result, watch = follow_bind(function, *given), current_watch()
    if result is None or watch.words is None or not config.defer:
        return result
    plan, is_queued = find_plan(function, *given), state.issued == issued + 1
    is_final = plan.may_wait is True if is_queued else stays_on_the_spot(plan, *given[1:3])
    if plan.may_raise or not is_final:
        return result
    frame, site = _getframe(frames + 1), current_site(frames + 1)
    outer = None if site.code is frame.f_code else site
    group = arguments[0]._mesh._transport
    edge = Edge(frame.f_code, outer, watch, error_state(), list(warning_filters()), plan, group)
    edge.brings = bool(plan.brings or plan.swap)
    if not is_queued:
        edge.run = on_the_spot
    elif state.epoch != epoch:
        if before.request is None:
            return result
        if before.request.part is None:  # A part is computed between two of the call's messages.
            edge.first = partial(_run_queue, before.request)
    elif new := _new_tokens(tokens, arguments):
        edge.first = partial(_give_tokens, new)
    else:
        _describe_node(edge, roles, tokens, state.position)
    if lineage.enabled and group.size > 1:
        edge.code = lineage.code_of(function)
        if not params and _has_simple_lineage(roles, *arguments[:2]):
            edge.line = lines.line_of(frame, group.members)
    charge(_EDGE_BYTES)
    before.edges[key] = edge
    return result


def _run_queue(request: Request, _: tuple[Any, ...]) -> bool:
    queue.run(request)
    return True


def _new_tokens(tokens: list[Any], arguments: tuple[Any, ...]) -> list[int]:
    """The arguments that the queue has just met for the first time."""
    return [k for k, x in enumerate(arguments) if type(tokens[k]) is Form and x._token]


def _give_tokens(places: list[int], arguments: tuple[Any, ...]) -> bool:
    return all([token_of(arguments[k]) for k in places])


def _token(x: Any) -> Any:
    """What a node that reads `x` should have as its token. False if `x` must not be replayed."""
    if not isinstance(x, Sharded):
        return None
    is_linked = x._storage.pending and x._storage is not DEFERRED
    return False if is_linked else x._token or x._form


def _has_simple_lineage(roles: Roles, x: Sharded, y: Any) -> bool:
    order = roles.value[0]
    if len(order) != 2:
        return len(order) == 1
    return not (order[0] or y._layout.replicated) if isinstance(y, Sharded) else _is_number(y)


def _is_number(x: Any) -> bool:
    return type(x) in NUMBERS or (isinstance(x, np.generic) and x.dtype.kind in "biufc")


def _describe_node(edge: Edge, roles: Roles, tokens: list[Any], position: Position) -> None:
    """Fill in `edge`, unless the node has an operand that the door cannot give it."""
    plan: Plan = edge.plan
    order, out = roles.value
    own = [((_FIRSTS[k], _FIRSTS[k] + 1), token) for k, token in enumerate(tokens)]
    pieces = plan.arranged(
        [own[k] for k in order], [((_BROUGHT + k, _NO_TAG), None) for k in range(plan.brings)]
    )
    pieces += [] if out is None else [own[out]]
    if any([token is not wanted for (_, token), wanted in zip(pieces, position.node.tokens)]):
        return
    form = plan.result
    edge.position, edge.writes = position, position.node.writes
    edge.arrange = itemgetter(*[place for pair, _ in pieces for place in pair], _NO_TAG, _RESULT)
    swapped = [k for k, halo in plan.halos.items() if halo.sends or halo.receives]
    edge.sent = tuple({order[k] for k in (*plan.fetches, *swapped)})
    edge.fields = form.mesh, form.layout, form, DEFERRED, None, True, False, NO_HISTORY, 0
