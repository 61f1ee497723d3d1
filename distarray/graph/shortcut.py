"""Ufuncs on small arrays that need nothing moved: one cache look-up, then the bare call.

`elementwise` gives the same results, but its checks cost more than such a ufunc does. Nothing here
communicates, so each rank may take the shortcut or not.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distarray.graph.aliasing import prepare_write, written
from distarray.graph.sharded import Sharded
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import within
from distarray.layout.grid import PLAN_CACHE_SIZE, replicated_layout
from distarray.layout.plans.views import projected_layout
from distarray.layout.strides import Strides, result_strides

NUMBERS = frozenset([bool, int, float, complex, np.float64, np.float32, np.int64, np.int32])


class _Plan(NamedTuple):
    layout: Layout
    strides: Strides
    cuts: tuple[tuple[int, Any], ...]
    """(position, index) of each whole operand of which this rank needs only a part."""


@lru_cache(PLAN_CACHE_SIZE)
def _plan(operands: tuple[tuple[Layout, Strides] | None, ...], rank: int) -> _Plan | None:
    arrays = {k: operand for k, operand in enumerate(operands) if operand}
    layouts = [layout for layout, _ in arrays.values()]
    lead = max(layouts, key=lambda layout: (not layout.replicated, len(layout.shape), layout.size))
    if not lead.boxes(rank) or not (lead.direct or (lead.replicated and not lead.shape)):
        return None
    cuts = []
    for k, (layout, _) in arrays.items():
        trailing = zip(layout.shape[::-1], lead.shape[::-1])
        fits = len(layout.shape) <= len(lead.shape) and all([n in (1, m) for n, m in trailing])
        if layout is not lead and not (layout.replicated and fits):
            return None
        if layout is not lead and layout.shape:
            cuts.append((k, within(projected_layout(lead, layout.shape).boxes(rank)[0])))
    described = tuple([(layout.shape, strides) for layout, strides in arrays.values()])
    ordered = all([strides is None for _, strides in described])
    return _Plan(lead, None if ordered else result_strides(lead.shape, described), tuple(cuts))


def try_ufunc(ufunc: np.ufunc, inputs: tuple[Any, ...], like: Sharded, in_place: bool) -> Any:
    """The result of a plain call of `ufunc`, perhaps into `like`; None if there is no shortcut."""
    mesh = like._mesh
    key: list[tuple[Layout, Strides] | None] = []
    for x in inputs:
        if type(x) in NUMBERS:
            key.append(None)
        elif isinstance(x, Sharded) and x._mesh is mesh and x._chain is None:
            key.append((x._layout, x._strides))
        elif type(x) is np.ndarray and x.flags.c_contiguous and not like._layout.replicated:
            key.append((replicated_layout(mesh._shape, x.shape), None))
        else:
            return None
    plan = _plan(tuple(key), mesh._rank)
    if plan is None or (in_place and not (plan.layout is like._layout and like._writeable)):
        return None
    blocks = [x._block if isinstance(x, Sharded) else x for x in inputs]
    for position, index in plan.cuts:
        blocks[position] = mesh._backend.adopt(blocks[position][index])
    if in_place:
        prepare_write(like)
        ufunc(*blocks, out=like._block)
        written(like)
        return like
    block = ufunc(*blocks)
    if plan.layout.shape:
        result = like._make(mesh, plan.layout, block)
        result._strides = plan.strides
    else:
        result = like._make(mesh, plan.layout, mesh._backend.adopt(block))
        result._scalar = True
    mesh._backend.check_dtype(result._block.dtype)
    return result
