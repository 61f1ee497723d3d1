"""The one door: run a call on traced arrays, and add what its rule needs to the graph."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import wraps
from typing import Any, NamedTuple, NoReturn, cast

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.nests import leaves, map_some
from distarray.autodiff.cotangents import Fresh, Home, stands_alone
from distarray.autodiff.differences import origin_of_call
from distarray.autodiff.keeping import Kept, copy_of, is_large, is_literal, snapshot
from distarray.autodiff.operands import check_constant, known
from distarray.autodiff.table import CONSTANT, Expansion, F, Pullback, Rule, define, entry_of
from distarray.autodiff.tape import (
    Memory,
    Node,
    Tape,
    Unread,
    Variable,
    clock,
    innermost,
    is_array,
    is_inexact,
    refuse,
    root_of,
    save_readers,
)
from distarray.graph.links import tree_of


class Step(NamedTuple):
    """The call that makes a view of its first argument, without that argument."""

    function: Any
    rule: Rule
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def __call__(self, x: Any) -> Any:
        return self.function(x, *self.args, **self.kwargs)


def name_of(function: Any) -> str:
    """`function` as a program would write it."""
    owner = getattr(function, "__self__", None)
    name = getattr(function, "__name__", repr(function)).strip("_")
    return f"{owner.__name__}.{name}" if isinstance(owner, np.ufunc) else name


def find_traced(values: Iterable[Any], found: list[Any]) -> list[Any]:
    """Add to `found` the traced arrays among `values`, at any depth of lists and tuples."""
    for value in values:
        if isinstance(value, Variable):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            find_traced(value, found)
    return found


def newest_tape(found: Sequence[Variable]) -> Tape:
    """The tape of the innermost differentiation. To it, other tapes' arrays are constants."""
    tape = found[0]._tape
    for x in found:
        tape = x._tape if x._tape.level > tape.level else tape
    return tape


def read(x: Variable) -> Node | None:
    """Bring `x` up to date with the writes to its root, and return its node."""
    root, tape = root_of(x), x._tape
    for region in tape.regions:
        if root._born < region.start:
            region.touch(root)
    if x._version != root._version:
        step, parent = x._step, x._parent
        active = read(parent) is not None
        x._value, x._version = step(parent._value), root._version
        x._node = None
        if active:
            given = _bind(step.function, step.rule, (parent, *step.args), step.kwargs)
            x._node = _node(tape, step.rule, given, x)
    return x._node if tape.live else None


def value_of(x: Any, tape: Tape) -> Any:
    """`x` without the tracing of `tape`. What is in it must have been `read`."""
    if isinstance(x, Variable):
        return x._value if x._tape is tape else x
    if isinstance(x, (list, tuple)) and not is_literal(x):
        return map_some(tape.traces, lambda each: each._value, x)
    return x


def prepare_write(x: Variable) -> None:
    """Make it safe to change the elements of `x`."""
    root = root_of(x)
    read(root)
    root._origin = None
    if root._memory is Memory.BORROWED:
        root._value, root._memory, root._readers = snapshot(root._value), Memory.OWN, []
        root._version = next(clock)
    elif root._readers:
        save_readers(root)
    read(x)


def escape(x: Variable) -> Any:
    """The value of `x`, which has no gradient, for the program to do with as it likes."""
    prepare_write(x)
    root_of(x)._memory = Memory.ESCAPED
    return x._value


def shares_memory(view: Any, x: Any) -> bool:
    """Whether `view`, the result of a call on `x`, is a view of it. The same on all ranks."""
    view, x = innermost(view), innermost(x)
    if isinstance(view, DistArray) and isinstance(x, DistArray):
        if view is x or view._base is (x if x._base is None else x._base):
            return True
        if tree_of(x) is not None and tree_of(x) is tree_of(view):
            return True
    # NumPy makes the views of replicated arrays, which therefore know no base.
    view, x = (_whole_block(each) for each in (view, x))
    return type(view) is type(x) and is_array(x) and bool(np.may_share_memory(view, x))


def _whole_block(x: Any) -> Any:
    if isinstance(x, DistArray):
        return x._block if x._layout.replicated else None
    return x.view(np.ndarray) if isinstance(x, np.ndarray) else x


def as_operand(x: Any) -> Any:
    """`x`, or if it is a nested list or an array-like, the array that NumPy would make of it."""
    if not isinstance(x := known(x), (list, tuple, range)):
        return x
    if any([isinstance(leaf, (Variable, DistArray)) for leaf in leaves(x)]):
        return np.stack([as_operand(item) for item in x])
    return known(np.asarray(x))


def as_arrays(*values: Any) -> list[Any]:
    """`as_operand` of each, with Python's numbers as arrays too."""
    return [x if hasattr(x, "ndim") else np.asarray(x) for x in map(as_operand, values)]


def apply(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """``function(*args, **kwargs)``, where some argument is traced."""
    found, is_plain = [], not kwargs
    for x in args:
        if isinstance(x, Variable):
            found.append(x)
        elif not is_literal(x):
            is_plain = False
    found = found if is_plain else find_traced((*args, *kwargs.values()), [])
    tape, entry, active = newest_tape(found), entry_of(function), False
    for x in found:
        if x._tape is tape and read(x):
            active = True
    if entry is CONSTANT:
        return _call(tape, function, args, kwargs)
    expands = isinstance(entry, Expansion) and tape.live and (active or entry.always)
    if not (active or expands):
        found = [x for x in found if x._tape is tape]
        return _without_gradient(tape, function, entry, args, kwargs, found)
    if not is_plain:
        by_ufunc = isinstance(getattr(function, "__self__", function), np.ufunc)
        args = [known(x, by_ufunc=by_ufunc) for x in args]
        kwargs = {name: known(x) for name, x in kwargs.items()}
    if expands:
        return _expanded(entry.function, function, args, kwargs)
    if entry is None:
        return _without_rule(tape, function, args, kwargs)
    return _by_rule(tape, function, entry, args, kwargs)


def primitive(parameters: str, **pullbacks: Any) -> Callable[[F], F]:
    """Make a function of untraced arrays take traced ones. The arguments are those of `define`."""

    def register(function: F) -> F:
        @wraps(function)
        def run(*args: Any) -> Any:
            return apply(run, args, {}) if find_traced(args, []) else function(*args)

        define(run, parameters, **pullbacks)
        return cast(F, run)

    return register


def _by_rule(
    tape: Tape, function: Any, rule: Rule, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    given = _bind(function, rule, args, kwargs)
    for name, x in given.items():
        if name not in rule.operands:
            if not is_literal(x) and any(map(has_gradient, find_traced([x], []))):
                refuse(f"{name_of(function)} has no derivative with respect to {name}")
        elif isinstance(x, (list, tuple, range)):
            given[name] = as_operand(x)
            args, kwargs = list(given.values())[: len(args)], {key: given[key] for key in kwargs}
    tape.observe(function, args, kwargs)
    value = _call(tape, function, args, kwargs)
    if not is_inexact(value):
        check_constant(value, name_of(function))
        return value
    if not (rule.view or isinstance(function, np.ufunc)):
        aliased = any([is_array(x) and shares_memory(value, x) for x in given.values()])
        value = copy_of(value) if aliased else value
    result = _wrap(tape, value, function, rule, args, kwargs)
    if not (args and result is args[0]):
        result._node = _node(tape, rule, given, result)
    return result


def has_gradient(x: Any) -> bool:
    """Whether `x` depends on an argument that is being differentiated."""
    return isinstance(x, Variable) and (read(x) is not None or has_gradient(x._value))


def _call(tape: Tape, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    named = kwargs and {name: value_of(x, tape) for name, x in kwargs.items()}
    return function(*[value_of(x, tape) for x in args], **named)


def _expanded(
    expansion: Callable[..., Any], function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    try:
        return expansion(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(expansion).bind(*args, **kwargs)
        except TypeError as misfit:
            refuse(f"{name_of(function)} has no derivative rule for these arguments: it {misfit}")
        raise


def _bind(
    function: Any, rule: Rule, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    given = dict(zip(rule.parameters, args), **kwargs)
    if kwargs or len(args) > 2:
        unknown = [name for name in kwargs if name not in rule.parameters]
        unknown += ["out"] * (given.get("out") is not None)
        if unknown or len(args) > len(rule.parameters):
            what = f"{unknown[0]}=" if unknown else f"{len(args)} arguments"
            refuse(f"{name_of(function)} has no derivative rule with {what}")
    return given


def _wrap(
    tape: Tape, value: Any, function: Any, rule: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if not (isinstance(rule, Rule) and rule.view):
        result = tape.wrap(value)
        if type(value) is DistArray and is_large(value._layout):
            result._origin = origin_of_call(tape, function, args, kwargs)
        return result
    if not args:
        refuse(f"give {name_of(function)} its array as a positional argument")
    source = args[0]
    if not tape.traces(source) or not shares_memory(value, source):
        return tape.wrap(value)
    if value is source._value:
        return source
    view, root = tape.wrap(value), root_of(source)
    view._root, view._parent, view._version = root, source, root._version
    view._step = Step(function, rule, list(map(snapshot, args[1:])), kwargs and snapshot(kwargs))
    return view


def _node(tape: Tape, rule: Rule, given: dict[str, Any], result: Any) -> Node:
    nodes = {name: x._node for name, x in given.items() if tape.traces(x) and x._node}
    home, given["ans"] = Home(result), result
    parents: list[Node | None] = []
    chosen: list[Pullback] = []
    kept: dict[str, Kept] = {}
    for each in rule.pullbacks:
        if any(own := list(map(nodes.get, each.of))):
            parents += own
            chosen.append(each)
            for name in each.needs:
                if name in given and name not in kept:
                    sizes = [node.home.size for node in nodes.values()]
                    kept[name] = tape.keep(given[name], max(home.size, *sizes))

    def pullback(g: Any) -> list[Any]:
        terms = []
        for each in chosen:
            named = {name: kept[name].get() for name in each.needs if name in kept}
            if "home" in each.needs:
                named["home"] = nodes[each.of[0]].home
            if "wanted" in each.needs:
                named["wanted"] = [name in nodes for name in each.of]
            term = each.function(g, **named)
            if len(each.of) > 1:
                terms += term
            else:
                terms.append(Fresh(term) if term is not g and stands_alone(term) else term)
        return terms

    return Node(home, parents, pullback, rule.takes)


def _without_gradient(
    tape: Tape,
    function: Any,
    entry: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    found: list[Any],
) -> Any:
    """The results are traced too, so that values with a gradient can be written to them."""
    if not isinstance(entry, Rule) and not isinstance(function, np.ufunc):
        for x in found:
            prepare_write(x)  # It may write to them.
    is_view = isinstance(entry, Rule) and entry.view and bool(args)
    # Of a view's source only what is used counts, so that a large table is not read for each row.
    source = [Unread(args[0]) if tape.traces(args[0]) else None] if is_view else []
    tape.observe(function, source, args[is_view:], kwargs)
    value = _call(tape, function, args, kwargs)
    if is_view and shares_memory(value, args[0]):
        return _wrap(tape, value, function, entry, args, kwargs)
    if is_view:
        tape.observe(value)

    def traced(made: Any) -> Any:
        if aliases := [x for x in found if shares_memory(made, x)]:
            for x in aliases:
                escape(x)
            return made
        if any([shares_memory(made, x) for x in (*args, *kwargs.values()) if is_array(x)]):
            return made
        return _wrap(tape, made, function, None, args, kwargs) if tape.live else made

    return map_some(can_take_gradient, traced, value)


def can_take_gradient(x: Any) -> bool:
    """Whether `x` is an array to which a value with a gradient might be written."""
    plain = innermost(x)
    if not is_inexact(plain) or not is_array(plain) or getattr(plain, "_scalar", False):
        return False
    return type(plain) is np.ndarray or not isinstance(plain, np.ndarray)


def _without_rule(tape: Tape, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if isinstance(function, np.ufunc):
        value = _call(tape, function, args, kwargs)
        if not any(map(is_inexact, leaves(value))):
            for each in leaves(value):
                check_constant(each, name_of(function))
            return value
    return refuse_without_rule(function)


def refuse_without_rule(function: Any) -> NoReturn:
    """Raise because `function` was given an array with a gradient."""
    refuse(
        f"{name_of(function)} has no derivative rule. Give it one with custom_vjp, or pass it "
        "stop_gradient(x) if its result is to count as a constant"
    )


def record(
    value: Any,
    operands: Sequence[Any],
    tape: Tape,
    pullback: Callable[[Any], Sequence[Any]],
    settings: Any = None,
) -> Any:
    """`value`, a new array made of `operands`, traced. For what does not fit the table.

    `settings` are all else that decides `value`. Without them a checkpoint has to read `value` to
    tell that a second run gave the same.
    """
    tape.observe_results(value if settings is None else settings)
    parents = [x._node if tape.traces(x) and tape.live else None for x in operands]
    if any(parents) and is_inexact(value):
        return tape.wrap(value, Node(Home(value), parents, pullback))
    if any(parents):
        check_constant(value, "this call")
    return tape.wrap(value) if tape.live and can_take_gradient(value) else value


def opened(operands: Sequence[Any]) -> tuple[Tape, list[Any], list[bool]]:
    """The tape of some traced `operands`, their values, and which of them need a cotangent."""
    tape = newest_tape(find_traced(operands, []))
    wanted = [tape.traces(x) and read(x) is not None for x in operands]
    operands = list(map(known, operands))
    tape.observe(operands)
    return tape, [value_of(x, tape) for x in operands], wanted
