"""Record a call that has queued a node, as an edge of the trie from which it can be repeated."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from sys import _getframe
from typing import Any
from weakref import ref

from distarray.arrays.bindings import Binding, is_lasting
from distarray.backends.insides import error_state, warning_filters
from distarray.graph import queue
from distarray.graph.issuing import limit_orphans
from distarray.graph.lineage import note_result, run_as
from distarray.graph.loans import is_on_loan, loans
from distarray.graph.lowering import Request
from distarray.graph.nodes import Node, Position
from distarray.graph.queue import ops, state, values, written
from distarray.graph.sharded import Form, Sharded, token_of
from distarray.graph.sites import current_site, current_watch
from distarray.graph.storage import DEFERRED
from distarray.graph.tokens import Token, deaths, gone
from distarray.layout.caches import charge
from distarray.primitives.mapping.arithmetic import bring, is_behind
from distarray.settings import config
from distarray.supervision.callers import user_depth
from distarray.supervision.ledger import current
from distarray.supervision.lines import line_of
from distarray.supervision.solo import under_way

Arguments = tuple[Any, Any, Any]
Follower = Callable[[Any, Any, Any, Position, int], Any]
"""An edge. It takes a door's arguments, the present position and its depth below the program.

It returns the result, `AGAIN`, or None if a check has failed. Hold `queue.lock` to call it.
"""

_EDGE_BYTES, _MARK_BYTES = 1 << 10, 1 << 8

_FIRSTS, _NO_TAG, _RESULT = (0, 2, 6), 4, 5
"""A follower lists ``x, its tag, y, its tag, None, the result, z, its tag``, and then any strips.

These are the places in that list of the three arguments, of the None and of the result.
"""

_new = object.__new__


AGAIN = object()
"""What an edge returns if it has changed the queue or the tokens, and not yet made the call."""


def _follower(binding: Binding, position: Position, places: Sequence[int], frames: int) -> Follower:
    """A function that queues the node of `position` again, with the values listed at `places`.

    It is written out in one piece, because calls of Python functions are much of its time.
    """
    frame, site, watch = _getframe(frames + 1), current_site(frames + 1), current_watch()
    beyond, is_small = user_depth(frame), binding.plan.size < queue.large
    plan, roles, rule, group = binding.plan, binding.roles, binding.rule, binding.group
    line, node, form = line_of(frame, group.members), position.node, plan.result
    fields = (form.mesh, form.layout, node, DEFERRED, form, None, True, False, position.token, 0)
    out, writes, brings = roles.out, node.writes, bool(plan.brings or plan.swap)
    swapped = [k for k, halo in plan.halos.items() if halo.sends or halo.receives]
    sent = {roles.order[k] for k in (*plan.fetches, *swapped)}
    arrange, added = itemgetter(*places), (node,)
    errors, filters = error_state(), list(warning_filters())

    def follow(x: Any, y: Any, z: Any, before: Position, frames: int) -> Any:
        nonlocal errors, filters
        if errors is not error_state() or filters != warning_filters():
            if watch is not current_watch():
                return None
            errors, filters = error_state(), list(warning_filters())
        if under_way or (loans and any(map(_is_on_loan, (x, y, z)))) or not config.defer:
            return None
        if is_small and site.is_wasteful and x._storage is not DEFERRED:
            return None
        if beyond and not site.is_at(frames + 1 + beyond):  # A routine makes it, for that site.
            return None
        if sent and written:  # What other ranks get must be up to date.
            for k in sent:
                if is_behind((x, y, z)[k]):
                    queue.run()
                    return AGAIN
        if state.position is not before or not state.epoch:
            return None
        if out is None:
            result = _new(type(x))
            (
                result._mesh,
                result._layout,
                result._held,
                result._storage,
                result._form,
                result._base,
                result._writeable,
                result._scalar,
                result._token,
                result._path,
            ) = fields
        elif not (result := (x, y, z)[out])._writeable:
            return None
        lineage = rule(x, y, z, line) if rule and not current.call else 0
        alive = gone if writes else ref(result)
        given: Any
        if isinstance(y, Sharded):
            given = x._held, x._storage, y._held, y._storage, None, alive
        else:
            given = x._held, x._storage, y, id(y), None, alive
        if z is not None:
            given += (z._held, z._storage) if isinstance(z, Sharded) else (z, id(z))
        if brings:
            given += (*run_as(lineage, group, bring, plan, roles.operands((x, y, z)), False),)
        if writes:
            written.add(result._storage.root)
            result._storage.version += 1
        given, queued, waiting = arrange(given), values, ops
        if state.position is not before:
            queue.refuse_reentry()
        # No call lies between these three lines, so neither does a signal.
        queued += given
        waiting += added
        state.position = position
        if out is None:
            result._history = [lineage]
        else:
            if lineage:
                note_result(result, lineage)
            if not writes:
                values[result._held.slot + 1] = gone
                result._held, result._token = node, position.token
        state.replayed += 1
        if deaths:
            limit_orphans(node.recipe)
        return result

    return follow


def _is_on_loan(x: Any) -> bool:
    return isinstance(x, Sharded) and is_on_loan(x._storage.root)


def record(
    key: Any, binding: Binding, arguments: Arguments, start: tuple[Position, int, int], frames: int
) -> None:
    """Leave an edge for the call that was just queued, if an edge can repeat all that it did.

    The call was made `frames` below the program. `start` has the queue's position, epoch and count
    of issued nodes from before it. If the call first had to run the queue, or to give its arguments
    tokens, the edge repeats only that, and the door then looks for the next edge.
    In place of an edge, None says that there is none yet, and False that there can be none.
    """
    plan, (before, epoch, issued) = binding.plan, start
    is_simple = getattr(plan, "may_wait", None) is True and not plan.may_raise
    if not (is_simple and config.defer and state.issued == issued + 1):
        return
    if current_watch().words is None or not is_lasting(key):
        return
    if key not in before.edges:  # Code that never repeats is spared the rest.
        charge(_MARK_BYTES)
        before.edges[key] = None
        return
    tokens, (request, when) = _tokens_in(key, arguments), before.request
    edge: Follower | bool | None
    if state.epoch != epoch:
        if when != epoch:
            edge = None
        elif request.part:  # It is computed between two of the call's messages, so never first.
            edge = False
        else:
            edge = partial(_run_queue, request)
    elif new := [k for k, x in enumerate(arguments) if type(tokens[k]) is Form and x._token]:
        edge = partial(_give_tokens, new)
    elif places := _places(binding, tokens, state.position.node):
        edge = _follower(binding, state.position, places, frames + 1)
    else:
        edge = None
    charge(_EDGE_BYTES)
    before.edges[key] = edge
    before.edges[key[1]] = _getframe(frames + 1).f_code  # No other code may get the same ``id``.


def _tokens_in(key: tuple[Any, ...], arguments: Arguments) -> list[Any]:
    """The token or else the form that each argument had before the call. A number has None."""
    found = iter([part for part in key if type(part) in (Token, Form)])
    return [next(found) if isinstance(x, Sharded) else None for x in arguments]


def _places(binding: Binding, tokens: list[Any], node: Node) -> list[int] | None:
    """Where the values of `node` lie in a follower's list. None if the list lacks any of them."""
    plan, roles = binding.plan, binding.roles
    own = [((_FIRSTS[k], _FIRSTS[k] + 1), token) for k, token in enumerate(tokens)]
    pieces = plan.arranged(
        roles.operands(own), [((k - plan.brings, _NO_TAG), None) for k in range(plan.brings)]
    )
    pieces += [] if roles.out is None else [own[roles.out]]
    if any([token is not wanted for (_, token), wanted in zip(pieces, node.tokens)]):
        return None
    return [*[place for pair, _ in pieces for place in pair], _NO_TAG, _RESULT]


def _run_queue(request: Request, x: Any, y: Any, z: Any, before: Position, frames: int) -> Any:
    """The edge of a call before which the queue has to run."""
    if state.position is before:
        queue.run(request)
    return AGAIN


def _give_tokens(places: list[int], *given: Any) -> Any:
    """The edge of a call whose arguments at `places` are new to the queue."""
    return AGAIN if all([token_of(given[k]) for k in places]) else None
