"""The one way into the engine for arithmetic, reductions and products on grids.

A call's plan follows from its function and its operands' forms, so it is made once and then found.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distarray.backends.programs import NUMBERS
from distarray.graph.issuing import advance
from distarray.graph.queue import lock, state, values
from distarray.graph.sharded import A, Form, Sharded
from distarray.graph.sites import current_site, current_watch
from distarray.graph.storage import DEFERRED
from distarray.graph.tokens import Token
from distarray.layout.caches import Cache
from distarray.primitives.contracting.products import PRODUCTS, plan_product, run_product
from distarray.primitives.mapping.arithmetic import run_map
from distarray.primitives.mapping.plans import Plan, plan_map
from distarray.primitives.reducing.reduction import REDUCTIONS, plan_reduction, run_reduction
from distarray.settings import config
from distarray.supervision.solo import under_way

_PRIMITIVES: dict[Any, tuple[Callable[..., Any], Callable[..., Any]]] = {
    **dict.fromkeys(PRODUCTS, (plan_product, run_product)),
    **dict.fromkeys(REDUCTIONS, (plan_reduction, run_reduction)),
}
"""What plans, and what runs, each function that is not elementwise."""


@dataclass(frozen=True, eq=False, slots=True)
class _Call:
    """A function with operands of known tokens or forms."""

    run: Callable[..., Any]
    """Takes the operands, `like` and `out`."""
    only_queues: bool = False
    """Whether it may be no more than an edge of the trie: it sends nothing, and copies nothing."""


_calls: Cache[tuple[Any, ...], _Call] = Cache()
_plans: Cache[tuple[Any, ...], Any] = Cache()


def bind(
    function: Any, operands: Sequence[Any], like: A, out: Any = None, params: tuple[Any, ...] = ()
) -> A | None:
    """``function(*operands)``, perhaps into `out`. None leaves the call to its routine.

    `function` is a ufunc with one result, one of those in `programs`, or one of `PRODUCTS` or
    `REDUCTIONS`. The operands must be non-partial grids on the mesh of `like`, NumPy arrays or
    numbers. `params` are the constants that the plan takes: a reduction's axes, or a roll's shifts.
    """
    key, epoch = [function, params], state.epoch
    given: list[Any] = []
    for x in operands if out is None else (*operands, out):
        if isinstance(x, Sharded):
            storage = x._storage
            if storage.pending and storage is not DEFERRED:
                storage.pending.complete(x)  # It may send, so no rank can put it off.
            key.append(x._token or x._form or x._describe())
            given += x._held, storage
        else:
            key.append(float if type(x) is float else _traits(x, function))
            given += x, id(x)
    call = _calls.get(tuple(key)) or _find(tuple(key), operands, like, out)
    if not (call.only_queues and config.defer and (out is None or out._writeable)) or under_way:
        result: A | None = call.run(operands, like, out)
        return result
    edge = call, current_site(3), current_watch()
    with lock:
        before, count = state.position, len(values)
        if epoch == state.epoch and (position := before.edges.get(edge)):
            state.replayed += 1
            return advance(position, given, like, out, epoch)
        result = call.run(operands, like, out)
        if epoch == state.epoch and len(values) == count + len(given) + 2:
            before.edges[edge] = state.position
    return result


def _traits(x: Any, function: Any) -> Any:
    """All that a plan and its errors depend on. `NotImplemented` for what needs converting."""
    kind = type(x)
    if kind is int:  # Which dtypes it fits. All have at least seven bits.
        return (x >> 7).bit_length() if x >= 0 else ~(~x >> 7).bit_length()
    if kind is np.ndarray:
        return x.shape, x.strides, x.dtype
    if kind in NUMBERS or (x is None and not isinstance(function, np.ufunc)):
        return kind
    return (x.dtype,) if isinstance(x, np.generic) else NotImplemented


def _find(key: tuple[Any, ...], operands: Sequence[Any], like: Sharded, out: Any) -> _Call:
    function, params, *traits = key
    arrays = operands if out is None else (*operands, out)
    forms = tuple([x._form if type(each) is Token else each for x, each in zip(arrays, traits)])
    planner, runner = _PRIMITIVES.get(function, (plan_map, run_map))
    if (plan := _plans.get((function, params, forms), key)) is key:
        known = all([trait is not NotImplemented for trait in traits])
        plan = planner(function, operands, like, out, params) if known else None
        _plans.keep((function, params, forms), plan)
    if plan is None:
        return _calls.keep(key, _Call(_decline))
    simple = type(plan) is Plan and plan.as_given and plan.may_wait is True and not plan.may_raise
    return _calls.keep(key, _Call(partial(runner, plan), simple and Form not in map(type, traits)))


def _decline(*_: object) -> None:
    return None
