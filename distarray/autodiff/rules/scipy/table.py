"""The table of rules for SciPy's functions, and what they all use."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute
from distarray.arrays.nests import leaves, map_some
from distarray.arrays.tracing import is_traced, value_now
from distarray.autodiff.keeping import is_sharded
from distarray.autodiff.recording import has_gradient
from distarray.autodiff.table import F
from distarray.autodiff.tape import Variable, innermost
from distarray.layout.placements import Replicate


class Rule(NamedTuple):
    """A function of SciPy's as calls that have derivatives. It gets all parameters by name."""

    function: Callable[..., Any]
    operands: list[str]
    """The parameters that may have a gradient. The others arrive untraced."""
    always: bool
    """Whether it runs even if no argument has a gradient, as a function among them may hide one."""


RULES: dict[Any, Rule] = {}


def rule(*functions: Any, by: str, always: bool = False) -> Callable[[F], F]:
    """Register the rule of `functions`, which it gets as its first argument. See `Rule`."""

    def register(implementation: F) -> F:
        for function in functions:
            RULES[function] = Rule(partial(implementation, function), by.split(), always)
        return implementation

    return register


def depends(tree: Any) -> bool:
    """Whether any array or sparse matrix in `tree` has a gradient."""
    traced = [x for x in leaves(tree) if is_traced(x)]
    return any([has_gradient(x) if isinstance(x, Variable) else x._depends() for x in traced])


def alike(*arrays: Any) -> list[Any]:
    """Arrays that can index one another: if any of them is sharded, all are distributed."""
    lead = next((x for x in map(innermost, arrays) if is_sharded(x)), None)
    if lead is None:
        return list(arrays)
    return [x if is_sharded(innermost(x)) else distribute(x, lead.mesh) for x in arrays]


def taken(x: Any, *key: Any) -> Any:
    """``x[key]``. A plain array would gather sharded indices, so it is replicated first."""
    lead = next((k for k in key if is_sharded(k)), None)
    if lead is not None and not isinstance(innermost(x), DistArray):
        x = distribute(x, lead.mesh, [Replicate()] * lead.mesh.ndim)
    return x[key]


def untraced(tree: Any) -> Any:
    """`tree` with the values of its traced arrays and matrices, for reading."""
    return map_some(is_traced, value_now, tree)
