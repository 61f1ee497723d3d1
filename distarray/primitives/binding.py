"""The one way into the engine for arithmetic, reductions and products on grids.

A call's plan follows from its function and its operands' forms, so it is made once and then found.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distarray.backends.programs import NUMBERS
from distarray.graph.sharded import A, Sharded
from distarray.graph.storage import DEFERRED
from distarray.layout.caches import Cache
from distarray.primitives.contracting.products import PRODUCTS, Product, plan_product, run_product
from distarray.primitives.mapping.arithmetic import run_map
from distarray.primitives.mapping.plans import Plan, plan_map
from distarray.primitives.reducing.reduction import (
    REDUCTIONS,
    Reduction,
    plan_reduction,
    run_reduction,
)

_PLANNERS: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys(PRODUCTS, plan_product),
    **dict.fromkeys(REDUCTIONS, plan_reduction),
}
"""For each function that is not elementwise."""
RUNNERS: dict[type, Callable[..., Any]] = {
    Plan: run_map,
    Product: run_product,
    Reduction: run_reduction,
}

_plans: Cache[tuple[Any, ...], Any] = Cache()


def bind(
    function: Any, operands: Sequence[Any], like: A, out: Any = None, params: tuple[Any, ...] = ()
) -> A | None:
    """``function(*operands)``, perhaps into `out`. None leaves the call to its routine.

    `function` is a ufunc with one result, one of those in `programs`, or one of `PRODUCTS` or
    `REDUCTIONS`. The operands must be non-partial grids on the mesh of `like`, NumPy arrays or
    numbers. `params` are the constants that the plan takes: a reduction's axes, or a roll's shifts.
    """
    plan = find_plan(function, operands, like, out, params)
    result: A | None = None if plan is None else RUNNERS[type(plan)](plan, operands, like, out)
    return result


def find_plan(
    function: Any, operands: Sequence[Any], like: Sharded, out: Any, params: tuple[Any, ...] = ()
) -> Any:
    """The plan of that call, or None. It also brings linked operands up to date."""
    described = [function, params]
    for x in operands if out is None else (*operands, out):
        if isinstance(x, Sharded):
            described.append(x._form or x._describe())
            if x._storage.pending and x._storage is not DEFERRED:
                if x._storage.pending.is_unread:
                    return None
                x._storage.pending.complete(x)  # It may send, so no rank can put it off.
        else:
            described.append(float if type(x) is float else traits(x, function))
    if (plan := _plans.get(key := tuple(described), key)) is key:
        known = all([trait is not NotImplemented for trait in key])
        planner: Any = _PLANNERS.get(function, plan_map)
        plan = _plans.keep(key, planner(function, operands, like, out, params) if known else None)
    return plan


def traits(x: Any, function: Any) -> Any:
    """All that a plan and its errors depend on. `NotImplemented` for what needs converting."""
    kind = type(x)
    if kind is int:  # Which dtypes it fits. All have at least seven bits.
        return (x >> 7).bit_length() if x >= 0 else ~(~x >> 7).bit_length()
    if kind is np.ndarray:
        return x.shape, x.strides, x.dtype
    if kind in NUMBERS or (x is None and not isinstance(function, np.ufunc)):
        return kind
    return (x.dtype,) if isinstance(x, np.generic) else NotImplemented
