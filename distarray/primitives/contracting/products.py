"""Small products of vectors and matrices: those whose plan follows from their forms alone."""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.folds import dot_ignores_addresses
from distarray.backends.host import HOST, Block
from distarray.graph import queue
from distarray.graph.issuing import issue_terms
from distarray.graph.loans import loans
from distarray.graph.nodes import Recipe
from distarray.graph.sharded import A, Sharded
from distarray.graph.sites import current_site, current_watch
from distarray.graph.storage import DEFERRED, is_written
from distarray.layout.grid import SMALL_BLOCK, GridLayout
from distarray.layout.plans.alignment import Labels
from distarray.layout.plans.panels import plan_panels
from distarray.primitives.contracting.labels import Labelled, Result, plan_labelled, run_labelled
from distarray.primitives.contracting.zeros import guarded, zero_wins
from distarray.primitives.mapping.plans import Plan, plan_map
from distarray.primitives.reducing.folding import folder_for
from distarray.primitives.reducing.reduction import finish
from distarray.supervision.ledger import current
from distarray.supervision.solo import refuse_sharded, under_way

PRODUCTS = (np.matmul, np.dot, np.vdot)
_LARGER = 8
"""An inner product joins a pass on host blocks that are so many times larger than deferred ones."""


class Product(NamedTuple):
    """The plan of a product."""

    function: Any
    kernel: Callable[..., Any]
    work: Labelled
    terms: Plan | None
    """For the inner product of large real blocks, cut alike: the plan of their product."""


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
    xp, terms = a._mesh._backend.xp, None
    alike = grids[0] is grids[1] is work.wanted[0] and a.dtype == b.dtype
    least = queue.large * (_LARGER if a._mesh._backend is HOST else 1)
    if alike and not free and a.dtype.kind == "f" and grids[0].largest >= least:
        terms = plan_map(np.multiply, operands, like, None, ())
    return Product(function, getattr(xp, "matmul" if free else function.__name__), work, terms)


def _labels(function: Any, a: tuple[int, ...], b: tuple[int, ...]) -> tuple[Labels, Labels] | None:
    """The axes "i" and "j" are kept, and any others are summed."""
    if function is np.vdot:
        return (tuple(range(len(a))),) * 2 if a == b else None
    if not (0 < len(a) < 3 and 0 < len(b) < 3 and a[-1] == b[0]):
        return None
    return ("i", "k")[-len(a) :], ("k", "j")[: len(b)]


def run_product(plan: Product, operands: Sequence[A], like: A, out: None) -> A:
    """See `binding.bind`."""
    if under_way:
        refuse_sharded(*operands)
    outer = current.operation
    current.operation = outer or plan.function
    try:
        total = _inner_product(plan, *operands) if plan.terms else None
        if total is None:
            (result,) = run_labelled(plan.work, guarded(plan.kernel), operands)
        else:
            result = like._make(like._mesh, plan.work.results[0][0], total)
        return finish(result) if result._layout.partial or not result._layout.shape else result
    finally:
        current.operation = outer


def _inner_product(plan: Product, a: Sharded, b: Sharded) -> Block | None:
    """This rank's part, by segments, so that it can join a pass that is yet to compute `a` or `b`.

    None leaves it to one call of NumPy's. So does a sum that is not finite, which may warn.
    """
    assert plan.terms
    recipe = plan.terms.recipe
    if recipe is None or plan.work.idle or current_watch().raises:
        return None
    axes = tuple(range(len(recipe.box)))
    if recipe.backend is not HOST:
        return None if zero_wins.get() else _sum_on_device(recipe, axes, a, b).reshape(())
    folder = folder_for(np.vecdot, recipe.form, axes, recipe.kernel.dtype)
    if folder.fold.by_window or not dot_ignores_addresses(folder.fold.dtype):
        return None
    with queue.lock, np.errstate(all="ignore"):
        if not loans and (DEFERRED in (a._storage, b._storage) or is_written(a) or is_written(b)):
            total = folder.of_deferred(issue_terms(recipe, (a, b), current_site(3)))
        else:
            total = folder.of_factors(a._block, b._block)
    return total.reshape(()) if isfinite(total.item()) else None


def _sum_on_device(recipe: Recipe, axes: tuple[int, ...], a: Sharded, b: Sharded) -> Block:
    """A GPU adds up the products as it does any other terms, and warns of nothing."""
    folder = folder_for(np.add, recipe.form, axes, recipe.kernel.dtype)
    with queue.lock:
        return folder.of_deferred(issue_terms(recipe, (a, b), current_site(4)))
