"""Products of vectors and matrices whose plan is found by their forms, as elementwise plans are."""

from functools import lru_cache
from typing import Any

import numpy as np

from distarray.graph.sharded import A, Form, Sharded
from distarray.layout.grid import PLAN_CACHE_SIZE, SMALL_BLOCK, GridLayout
from distarray.layout.plans.panels import plan_panels
from distarray.primitives.contracting.labels import Labelled, Result, plan_labelled, run_labelled
from distarray.primitives.reducing.reduction import finish
from distarray.settings import CHECK, config
from distarray.supervision.ledger import current
from distarray.supervision.solo import solo


def multiply(function: Any, a: A, b: Any) -> A | None:
    """``function(a, b)``, for ``matmul`` or ``dot``. None leaves the call to `panels.contract`."""
    if not isinstance(b, Sharded) or CHECK or solo.get():
        return None
    plan = _plan(a._form or a._describe(), b._form or b._describe(), config.gather_limit)
    if plan is None:
        return None
    outer = current.operation
    current.operation = outer or function
    try:
        result: A = run_labelled(plan, a._mesh._backend.xp.matmul, (a, b))[0]  # type: ignore[assignment]
        return finish(result) if result._layout.partial or not result._layout.shape else result
    finally:
        current.operation = outer


@lru_cache(PLAN_CACHE_SIZE)
def _plan(a: Form, b: Form, limit: int) -> Labelled | None:
    """For non-partial grids of floats, if the product is small and needs no panels."""
    grids: Any = a.layout, b.layout
    usable = [type(g) is GridLayout and not g.partial and 0 < len(g.shape) < 3 for g in grids]
    if not all(usable) or a.mesh is not b.mesh or all([grid.replicated for grid in grids]):
        return None
    if grids[0].shape[-1] != grids[1].shape[0] or not {a.dtype.char, b.dtype.char} <= set("fdFD"):
        return None
    labels = ("i", "k")[-len(grids[0].shape) :], ("k", "j")[: len(grids[1].shape)]
    free, shape = labels[0][:-1] + labels[1][1:], grids[0].shape[:-1] + grids[1].shape[1:]
    result = Result(free, shape, np.result_type(a.dtype, b.dtype))
    plan = plan_labelled(grids, labels, (result,), frozenset(), "sum", a.mesh._rank)
    small = plan.results[0][0].largest < min(SMALL_BLOCK, limit // result.dtype.itemsize)
    return plan if small and plan_panels(grids, plan.wanted, labels, free) is None else None
