"""Derivatives through `distarray.scipy`, which imports this when it first meets a differentiation.

SciPy's functions know none of NumPy's protocols, so their calls arrive at `differentiate`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from distarray.arrays.nests import leaves, map_some
from distarray.arrays.tracing import is_traced
from distarray.autodiff.recomputing import current_tape
from distarray.autodiff.recording import apply, find_traced, refuse_without_rule
from distarray.autodiff.rules.scipy import (  # noqa: F401
    building,
    dense_solves,
    filters,
    integration,
    sampling,
    signals,
    sparse_solves,
    transforms,
)
from distarray.autodiff.rules.scipy.building import construct as construct
from distarray.autodiff.rules.scipy.matrices import TracedSparse
from distarray.autodiff.rules.scipy.matrices import traced_form as traced_form
from distarray.autodiff.rules.scipy.sparse_solves import preconditioner as preconditioner
from distarray.autodiff.rules.scipy.table import RULES, depends, untraced
from distarray.autodiff.tape import refuse
from distarray.autodiff.transforms import stop_gradient
from distarray.scipy.calls import by_name, call


def differentiate(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Call one of SciPy's functions, or return NotImplemented if tracing has no part in that."""
    tape, rule, given = current_tape.get(), RULES.get(function), (tuple(args), dict(kwargs))
    always = rule is not None and rule.always and tape is not None and tape.live
    if not (always or any(map(is_traced, leaves(given)))):
        return NotImplemented
    if not (always or depends(given)):
        return _without_gradient(function, *given)
    if sparse_solves.is_superlu_solve(function):
        return sparse_solves.solve_factored(function, None, *args, **kwargs)
    if rule is None:
        refuse_without_rule(_named(function))
    named = by_name(function, args, kwargs)
    for name in [name for name in named if name not in rule.operands]:
        if depends(named[name]):
            refuse(
                f"{_named(function).__name__} has no derivative with respect to {name}. Give it "
                "one with custom_vjp, or pass stop_gradient of it"
            )
        named[name] = stop_gradient(named[name])
    return rule.function(**named)


def as_data(values: Any, use: str) -> Any:
    """The traced `values` for an untraced sparse matrix to take, if it can."""
    if depends(values):
        refuse(
            f"{use}: a sparse matrix that is not traced cannot take a gradient. Build a new one, "
            "as in a * factor, a + diags_array(values - a.diagonal()) or, with the same pattern, "
            "csr_array((values, a.indices, a.indptr), a.shape)"
        )
    return building.released(values)


def _named(function: Any) -> Any:
    """A function that makes the call, under the name that messages are to give it."""

    def run(*args: Any, **kwargs: Any) -> Any:
        return call(function, *args, **kwargs)

    package = (getattr(function, "__module__", None) or "scipy").partition("._")[0]
    run.__name__ = f"{package}.{getattr(function, '__name__', function)}"
    return run


def _without_gradient(function: Any, args: Any, kwargs: Any) -> Any:
    args, kwargs = map_some(lambda x: isinstance(x, TracedSparse), untraced, (args, kwargs))
    if function in building.SHARING:
        args, kwargs = building.released((args, kwargs))
    if find_traced([*args, *kwargs.values()], []):
        return apply(_named(function), args, kwargs)
    args, kwargs = untraced((args, kwargs))  # Those within dicts.
    return call(function, *args, **kwargs)
