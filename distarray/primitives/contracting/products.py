"""Small products of vectors and matrices: those whose plan follows from their forms alone."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.graph.sharded import A, Sharded
from distarray.layout.grid import SMALL_BLOCK, GridLayout
from distarray.layout.plans.alignment import Labels
from distarray.layout.plans.panels import plan_panels
from distarray.primitives.contracting.labels import Labelled, Result, plan_labelled, run_labelled
from distarray.primitives.contracting.zeros import guarded
from distarray.primitives.reducing.reduction import finish
from distarray.supervision.ledger import current
from distarray.supervision.solo import refuse_sharded, solo

PRODUCTS = (np.matmul, np.dot, np.vdot)


class Product(NamedTuple):
    """The plan of a product."""

    function: Any
    kernel: Callable[..., Any]
    work: Labelled


def plan_product(
    function: Any, operands: Sequence[Any], like: Sharded, out: Any, params: tuple[int]
) -> Product | None:
    """For non-partial grids of floats, if the result is small, within the limit in `params`."""
    if out is not None or not all([isinstance(x, Sharded) for x in operands]):
        return None
    a, b = operands
    grids: Any = a._layout, b._layout
    if not all([type(grid) is GridLayout and not grid.partial for grid in grids]):
        return None
    if a._mesh is not b._mesh or all([grid.replicated for grid in grids]):
        return None
    labels = _labels(function, a.shape, b.shape)
    if labels is None or not {a.dtype.char, b.dtype.char} <= set("fdFD"):
        return None
    lengths = dict(zip(labels[0] + labels[1], a.shape + b.shape))
    free = tuple([label for label in "ij" if label in lengths])
    result = Result(free, tuple([lengths[k] for k in free]), np.result_type(a.dtype, b.dtype))
    work = plan_labelled(grids, labels, (result,), frozenset(), "sum", a._mesh._rank)
    small = work.results[0][0].largest < min(SMALL_BLOCK, params[0] // result.dtype.itemsize)
    if not small or plan_panels(grids, work.wanted, labels, free) is not None:
        return None
    xp = a._mesh._backend.xp
    return Product(function, xp.vdot if function is np.vdot else xp.matmul, work)


def _labels(function: Any, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[Labels, Labels] | None:
    """The axes "i" and "j" are kept, and any others are summed."""
    if function is np.vdot:
        return (tuple(range(len(a))),) * 2 if a == b else None
    if not (0 < len(a) < 3 and 0 < len(b) < 3 and a[-1] == b[0]):
        return None
    return ("i", "k")[-len(a) :], ("k", "j")[: len(b)]


def run_product(plan: Product, operands: Sequence[A], like: A, out: None) -> A:
    """See `binding.bind`."""
    if solo.get():
        refuse_sharded(*operands)
    outer = current.operation
    current.operation = outer or plan.function
    try:
        (result,) = run_labelled(plan.work, guarded(plan.kernel), operands)
        return finish(result) if result._layout.partial or not result._layout.shape else result
    finally:
        current.operation = outer
