"""Keep the plan of a call, so that the next call with operands of the same kinds can start from it.

``a + b`` and ``c + d`` share a `Binding` if their arrays have the same forms, on whichever lines
they stand. A door uses it when the queue has no edge for the call.
"""

from collections.abc import Callable
from enum import Enum
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.insides import error_state
from distarray.backends.programs import NUMBERS
from distarray.graph import backlog, lineage, queue
from distarray.graph.aliasing import picker
from distarray.graph.fingerprints import of_number
from distarray.graph.lineage import code_of, input_hashes, lineage_of, note_result, run_as
from distarray.graph.queue import ops, state
from distarray.graph.sharded import Sharded
from distarray.graph.sites import current_watch, site_of
from distarray.graph.storage import DEFERRED, Pending
from distarray.layout.caches import Cache, cached
from distarray.primitives.binding import RUNNERS, find_plan
from distarray.primitives.mapping import arithmetic
from distarray.primitives.mapping.arithmetic import is_in_loop
from distarray.primitives.mapping.plans import Plan
from distarray.supervision.ledger import current
from distarray.supervision.lines import Line, is_early, line_of
from distarray.supervision.solo import under_way


class Roles(Enum):
    """The places of the operands among a door's arguments, and that of the array written to.

    A door's first argument is always an array. So ``2 - x`` passes ``(x, 2)`` and is `REFLECTED`,
    and ``y[...] = x`` passes ``(x, y)`` and is `ASSIGNING`.
    """

    UNARY = (0,), None
    FORWARD = (0, 1), None
    REFLECTED = (1, 0), None
    TERNARY = (0, 1, 2), None
    IN_PLACE = (0, 1), 0
    ASSIGNING = (0,), 1
    INTO = (0, 1), 2
    REFLECTED_INTO = (1, 0), 2
    MASKING = (0, 1, 2), 2

    __hash__ = object.__hash__  # Enum's own is written in Python.

    def __init__(self, order: tuple[int, ...], out: int | None) -> None:
        self.order, self.out, self.operands = order, out, picker(order)

    def target(self, arguments: tuple[Any, ...]) -> Any:
        """The argument that is written to, or None."""
        return None if self.out is None else arguments[self.out]


class Call(NamedTuple):
    """All that is the same for each call through one door."""

    function: Any
    roles: Roles
    params: tuple[Any, ...]


Rule = Callable[[Any, Any, Any, Line], int]
"""Gives the lineage of a call from a door's arguments, and notes it at the call's line."""


class Binding:
    """A call's plan, together with the rule for its lineage."""

    __slots__ = ("_runner", "_sends", "at_once", "group", "plan", "roles", "rule")

    def __init__(self, call: Call, plan: Any, arguments: tuple[Any, ...], waits: bool) -> None:
        self.plan, self.roles, self.group = plan, call.roles, arguments[0]._mesh._transport
        self._runner = RUNNERS[type(plan)]
        self._sends = type(plan) is not Plan or bool(plan.swap or plan.fetches)
        self.rule: Rule | None = None
        if lineage.enabled and self.group.size > 1:
            self.rule = _rule_for(call, tuple(map(_is_sharded, arguments)), is_number(arguments[1]))
        self.at_once = None
        """A shortcut for `run`, if the plan needs no more than NumPy's call on the blocks."""
        if not (self._sends or waits or plan.cuts or plan.halos or plan.may_raise) and plan.size:
            self.at_once = _at_once(self, arguments)

    def run(self, x: Any, y: Any, z: Any, frame: FrameType) -> Any:
        """Make the call that `frame` asks for. None leaves it to its routine after all."""
        arguments, roles, made = (x, y, z), self.roles, 0
        if self.rule and not current.call:
            made = self.rule(x, y, z, line_of(frame, self.group.members))
        operands = roles.operands(arguments)
        out = None if roles.out is None else arguments[roles.out]
        if self._sends:
            result = run_as(made, self.group, self._runner, self.plan, operands, x, out)
        else:
            result = self._runner(self.plan, operands, x, out)
        if made and out is not None:
            note_result(out, made)
        elif made and result is not None:
            result._history = [made]
        return result


def _at_once(binding: Binding, arguments: tuple[Any, ...]) -> Callable[..., Any]:
    """A function that calls NumPy on the blocks, or returns None if `run` might do anything else.

    It is written out in one piece, because calls of Python functions are much of its time.
    """
    plan, roles, rule, members = binding.plan, binding.roles, binding.rule, binding.group.members
    function, form, size, out = plan.function, plan.result, plan.size, roles.out
    pick, is_idle, has_axes = roles.operands, plan.box is None, len(plan.shape) > 1
    has_y, has_z = [isinstance(each, Sharded) for each in arguments[1:]]
    recipe, errors = plan.recipe, None

    def at_once(x: Any, y: Any, z: Any, frame: FrameType) -> Any:
        nonlocal errors
        if ops or under_way or backlog.passes or size >= queue.large:
            return None
        if recipe and size >= arithmetic.small and is_in_loop(recipe, site_of(frame), size, x):
            return None
        if errors is not error_state():
            if current_watch().raises:
                return None
            errors = error_state()
        if out is not None and not (result := (x, y, z)[out])._writeable:
            return None
        made = rule(x, y, z, line_of(frame, members)) if rule and not current.call else 0
        blocks = pick((x._held, y._held if has_y else y, z._held if has_z else z))
        state.calls += 1
        if out is not None:
            result._storage.version += 1
            if made:
                note_result(result, made)
            if not is_idle:
                function(*blocks, out=(result._held,))
            return result
        block = form.mesh._backend.empty(plan.shape, form.dtype) if is_idle else function(*blocks)
        if has_axes and not is_idle and (form.strides or not block.flags.c_contiguous):
            block = arithmetic.in_order(plan, block)
        result = x._make(form.mesh, form.layout, block, form)
        result._history = [made]
        return result

    return at_once


@cached
def _rule_for(call: Call, sharded: tuple[bool, ...], has_number: bool) -> Rule | None:
    """The rule for a call, given which arguments are `sharded`; None if none is.

    `has_number` tells whether the second is a number. The commonest cases need no loop.
    """
    function, roles, params = call
    code = hash((code_of(function), roles.order, *input_hashes(params)))

    def of_array(x: Any, y: Any, z: Any, line: Line) -> int:
        made = hash((code, x._history[0] + x._path))
        if is_early():
            line.note(0, made)
        return made

    def of_arrays(x: Any, y: Any, z: Any, line: Line) -> int:
        made = hash((code, x._history[0] + x._path, y._history[0] + y._path))
        if is_early():
            line.note(0, made)
        return made

    def of_array_and_number(x: Any, y: Any, z: Any, line: Line) -> int:
        made = hash((code, x._history[0] + x._path))
        line.note(number := hash(y) if type(y) is float and y >= 0 else of_number(y), made)
        return made + number

    def of_any(x: Any, y: Any, z: Any, line: Line) -> int:
        operands = roles.operands((x, y, z))
        made = hash((code, *map(lineage_of, filter(_is_sharded, operands))))
        line.note(inputs := hash(tuple(input_hashes(operands))), made)
        return made + inputs

    if sharded[0] and len(roles.order) == 1:
        return of_array
    if sharded[0] and len(roles.order) == 2 and (sharded[1] or has_number):
        return of_arrays if sharded[1] else of_array_and_number
    return of_any if any(sharded) else None


bindings: Cache[tuple[Any, ...], Binding] = Cache()
"""Each is listed under its plan, and under every key of a door that has led to that plan."""


def new_binding(kind: tuple[Any, ...], call: Call, arguments: tuple[Any, ...]) -> Binding | None:
    """Plan a call, whose key without its place in the program is `kind`. None if `bind` refuses."""
    function, roles, params = call
    operands, out = roles.operands(arguments), roles.target(arguments)
    waits = any([x._storage.pending for x in arguments if isinstance(x, Sharded)])
    if (plan := find_plan(function, operands, arguments[0], out, params)) is None:
        return None
    binding = bindings.get(planned := (call, id(plan), waits))
    binding = binding or bindings.keep(planned, Binding(call, plan, arguments, waits))
    if is_lasting(kind):
        bindings.keep(kind, binding)
    return binding


def is_lasting(key: tuple[Any, ...]) -> bool:
    """Whether a door's key may be kept. A link or a transfer in it would keep its blocks alive."""
    return not any([isinstance(x, Pending) and x is not DEFERRED.pending for x in key])


def _is_sharded(x: Any) -> bool:
    return isinstance(x, Sharded) and not x._layout.replicated


def is_number(x: Any) -> bool:
    """Whether `x` is one of Python's numbers, or of NumPy's."""
    return type(x) in NUMBERS or (isinstance(x, np.generic) and x.dtype.kind in "biufc")
