"""The table of rules, and the ways to add to it."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from distarray.autodiff.tape import Takes

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True, slots=True)
class Pullback:
    """Gives the cotangent of some arguments. Its parameters' names say what it needs."""

    of: tuple[str, ...]
    function: Callable[..., Any]
    needs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Rule:
    """A function that is run as it is, and differentiated by `pullbacks`."""

    parameters: tuple[str, ...]
    pullbacks: tuple[Pullback, ...]
    view: bool
    takes: Takes
    operands: frozenset[str]
    """The parameters that have a pullback."""


@dataclass(frozen=True, slots=True)
class Expansion:
    """A function that is run as other calls on the traced arrays."""

    function: Callable[..., Any]
    always: bool


CONSTANT = object()
"""The entry of a function whose derivative is zero, or whose result can have none."""

TABLE: dict[Any, Any] = {}

_LATER: dict[str, Callable[[Any], None]] = {}


def define(
    functions: Any,
    parameters: str,
    /,
    *,
    view: bool = False,
    takes: Takes = "value",
    **pullbacks: Any,
) -> None:
    """Give `functions` a pullback for each argument that may be traced.

    `parameters` names the arguments that the rule allows, in their order. A pullback takes `g`, the
    result's cotangent, and by name whichever it needs of the arguments, of `ans`, the result, and
    of `home`, the `Home` of its own argument. Only those are kept. It need not undo broadcasting or
    casts. A pullback named ``a_and_b`` returns a term for each of the two, and may ask
    which of them are `wanted`.

    The result may be a `view` of the first argument. What the pullbacks `takes` is as for a `Node`.
    """
    entries = [
        Pullback(tuple(of.split("_and_")), each, tuple(inspect.signature(each).parameters)[1:])
        for of, each in pullbacks.items()
    ]
    operands = frozenset([name for each in entries for name in each.of])
    _enter(functions, Rule(tuple(parameters.split()), tuple(entries), view, takes, operands))


def expand(*functions: Any, always: bool = False) -> Callable[[F], F]:
    """Differentiate `functions` as the decorated one.

    While no argument has a gradient the original runs, unless `always` says that it writes to them
    or returns views of them.
    """

    def register(function: F) -> F:
        _enter(functions, Expansion(function, always))
        return function

    return register


def constant(*functions: Any) -> None:
    """Have `functions` return what they always do, with no gradient."""
    _enter(functions, CONSTANT)


def _enter(functions: Any, entry: Any) -> None:
    for function in functions if isinstance(functions, tuple) else (functions,):
        assert TABLE.setdefault(function, entry) is entry, f"{function} has a rule already"


def once_imported(module: str) -> Callable[[F], F]:
    """Have the decorated function add the rules of `module`, if the program comes to use that."""

    def register(function: F) -> F:
        _LATER[module] = function
        return function

    return register


def entry_of(function: Any) -> Any:
    """A `Rule`, an `Expansion`, `CONSTANT` or None."""
    if function not in TABLE:
        for module in [module for module in _LATER if module in sys.modules]:
            _LATER.pop(module)(sys.modules[module])
    return TABLE.get(function)
