"""The plan of an elementwise call on grids: all that follows from its operands' metadata."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from distarray.backends.host import Block
from distarray.backends.programs import Kernel, dtype_of, kernel_for
from distarray.comm.mesh import DeviceMesh
from distarray.comm.swaps import Swap
from distarray.graph.nodes import Recipe
from distarray.graph.sharded import Form, Sharded, form_of
from distarray.layout.boxes import Box, Shape, extents, volume, within
from distarray.layout.grid import GridLayout, coordinate_of, cut_index
from distarray.layout.plans.halos import Halo, Part, plan_halo
from distarray.layout.plans.views import projected_layout
from distarray.layout.strides import memory_order
from distarray.primitives.mapping import lineup


@dataclass(frozen=True, slots=True)
class Plan:
    """How to make one call. An operand not in `cuts`, `fetches` or `halos` is used as it is."""

    function: Callable[..., Any]
    result: Form
    size: int
    """The most elements that any rank computes; 0 if all compute the same."""
    box: Box | None
    """None if this rank computes nothing."""
    shape: Shape
    order: tuple[int, ...]
    """The result's axes, from the slowest in memory to the fastest."""
    cuts: dict[int, Any]
    """For each operand that all ranks have whole: the index of this rank's part."""
    fetches: dict[int, GridLayout]
    """For each operand that needs a full exchange: the boxes that ranks want."""
    reuses: bool
    """Whether to keep what is fetched, as for wave numbers that multiply a spectrum often."""
    halos: dict[int, Halo]
    strips: list[tuple[int, Part]]
    """The parts of each operand that other ranks need for their halos."""
    places: list[Callable[[], Block]]
    """What makes room for each strip that this rank receives."""
    swap: Swap | None
    keeps_each: bool
    """Whether this rank has a part of each operand with a halo, to work on meanwhile."""
    aligned: bool
    """Whether there is nothing to cut, fetch or skip."""
    recipe: Recipe | None
    """The call, for the queue. None unless this rank computes a box of a sharded result."""
    stored: list[int]
    """The operands to store first, because they are broadcast or read at shifted positions."""
    brings: int
    """How many of the node's pieces are cut, fetched or received."""
    may_wait: Callable[[], bool] | bool
    """Whether it may be deferred. A call that can raise on a value must run on its line."""
    may_raise: bool
    """Whether a value can make it raise whatever ``np.errstate`` says."""
    same_bits: bool
    """Whether NumPy's call on whole blocks is sure to give the bits that a pass does."""

    def arranged(self, operands: Sequence[Any], brought: Sequence[Any]) -> list[Any]:
        """A piece for each box of the recipe. `brought` has the cuts, fetches and strips."""
        pieces, remaining = [[x] for x in operands], iter(brought)
        for k in (*self.cuts, *self.fetches):
            pieces[k] = [next(remaining)]
        for k, halo in self.halos.items():
            pieces[k] = [*pieces[k] * len(halo.keeps), *islice(remaining, len(halo.receives))]
        return list(chain(*pieces))


def plan_map(
    function: Any, operands: Sequence[Any], like: Sharded, out: Sharded | None, shifts: Shape
) -> Plan | None:
    """Raise what NumPy would. None unless all arrays are non-partial grids of one mesh."""
    mesh, outs = like._mesh, [] if out is None else [out]
    arrays = [x for x in (*operands, *outs) if isinstance(x, Sharded)]
    layouts = [x._layout for x in arrays]
    if not all([type(each) is GridLayout and not each.partial for each in layouts]):
        return None
    # Nothing vouches that a plain operand is the same on all ranks, so neither is the result.
    plain = any([type(x) is np.ndarray and x.ndim for x in operands])
    if any([x._mesh is not mesh for x in arrays]) or (plain and _all_replicated(layouts)):
        return None
    shape = lineup.result_shape(operands, outs)
    if not shape and not (isinstance(function, np.ufunc) and _all_replicated(layouts)):
        return None
    (dtype,) = lineup.result_dtypes(function, operands, outs, mesh._backend)
    layout = lineup.line_up(operands, outs, shape, like)[1]
    assert isinstance(layout, GridLayout)
    if (sources := _sources(operands, layout, mesh._rank, shifts)) is None:
        return None
    cuts, fetches, halos = sources
    strides = lineup.strides_of_result(operands, shape) if out is None else out._strides
    form, order = form_of(mesh, layout, strides, dtype), tuple(memory_order(shape, strides))
    box = layout.box(mesh._rank) if volume(layout.box(mesh._rank)) else None
    kernel, recipe = kernel_for(function, operands, dtype), None
    if box and not layout.replicated:
        boxes = [_boxes(x, box, halos.get(k)) for k, x in enumerate(operands)]
        recipe = Recipe(kernel, tuple(boxes), box, order, mesh._backend, form)
    stored = [
        k
        for k, x in enumerate(operands)
        if isinstance(x, Sharded) and (_is_shifted(halos[k]) if k in halos else x.shape != shape)
    ]
    spectrum = lineup.spectrum_among(operands, shape) if fetches else None
    aligned, room = box is not None and not (cuts or fetches or halos), mesh._backend.maker
    return Plan(
        function=function,
        result=form,
        size=0 if layout.replicated else layout.largest,
        box=box,
        shape=layout.local_shape(mesh._rank) if box is None else extents(box),
        order=order,
        cuts=cuts,
        fetches=fetches,
        reuses=spectrum is not None and spectrum._layout is layout,
        halos=halos,
        strips=[(k, part) for k, halo in halos.items() for part in halo.sends],
        places=[room(part.shape, operands[k].dtype) for k in halos for part in halos[k].receives],
        swap=_swap(mesh, operands, halos),
        keeps_each=all([halo.keeps for halo in halos.values()]),
        aligned=aligned,
        recipe=recipe,
        stored=stored,
        brings=len(cuts) + len(fetches) + sum([len(halo.receives) for halo in halos.values()]),
        may_wait=_may_wait(kernel, operands),
        may_raise=_may_raise(kernel, operands),
        same_bits=kernel.exact or (out is None and not halos),
    )


def _sources(
    operands: Sequence[Any], layout: GridLayout, rank: int, shifts: Shape
) -> tuple[dict[int, Any], dict[int, GridLayout], dict[int, Halo]] | None:
    """A plan's `cuts`, `fetches` and `halos`. None for a roll that takes more than a halo."""
    cuts, fetches, halos = {}, {}, {}
    for k, x in enumerate(operands):
        held = x._layout if isinstance(x, Sharded) else None
        if not lineup.is_array(x) or (held is layout and not shifts):
            continue
        wanted: Any = projected_layout(layout, x.shape)
        if held is wanted and not (shifts or held.replicated):
            continue
        if held is None or held.replicated:
            cuts[k] = within(wanted.box(rank) or ())
        elif x.shape == layout.shape and (halo := plan_halo(held, wanted, rank, shifts)):
            halos[k] = halo
        elif shifts:
            return None
        else:
            fetches[k] = wanted
    return cuts, fetches, halos


def _is_shifted(halo: Halo) -> bool:
    """A value that is read at shifted positions is stored, or chains would only grow."""
    return any([part.source != part.box for part in halo.keeps])


def _boxes(x: Any, box: Box, halo: Halo | None) -> tuple[Box | None, ...]:
    """Where the pieces of an operand lie. Its own block lies wherever its kept parts put it."""
    if halo is None:
        return (box if lineup.is_array(x) else None,)
    held, boxes = x._layout.box(x._mesh._rank), []
    for part in halo.keeps:
        shifts = [to[0] - source[0] for to, source in zip(part.box, part.source)]
        boxes.append(tuple([(a + shift, b + shift) for (a, b), shift in zip(held, shifts)]))
    return (*boxes, *[part.box for part in halo.receives])


def _swap(mesh: DeviceMesh, operands: Sequence[Any], halos: dict[int, Halo]) -> Swap | None:
    if not (dims := tuple(sorted({dim for halo in halos.values() for dim in halo.dims}))):
        return None

    def strip(k: int, part: Part) -> tuple[int, int]:
        peer = cut_index(coordinate_of(mesh._shape, part.peer), dims, mesh._shape)
        return peer, volume(part.box) * operands[k].dtype.itemsize

    sends = [strip(k, part) for k, halo in halos.items() for part in halo.sends]
    receives = [strip(k, part) for k, halo in halos.items() for part in halo.receives]
    return Swap(mesh._group(dims), sends, receives, mesh._backend)


def _may_raise(kernel: Kernel, operands: Sequence[Any]) -> bool:
    if kernel.name == "cast":
        source = dtype_of(operands[0]).kind
        return source in "SU" and kernel.dtype.kind != source
    is_power = kernel.function is np.power and kernel.gives.kind == "i"
    return is_power and lineup.is_array(operands[1]) and operands[1].dtype.kind == "i"


def _all_replicated(layouts: list[Any]) -> bool:
    return all([layout.replicated for layout in layouts])


def _may_wait(kernel: Kernel, operands: Sequence[Any]) -> Callable[[], bool] | bool:
    function, kinds = kernel.function, {dtype_of(x).kind for x in operands if x is not None}
    if not kinds | {kernel.dtype.kind} <= set("biufc"):
        return False
    if not isinstance(function, np.ufunc):
        return "c" not in kinds or kernel.dtype.kind == "c"  # Or else it warns.
    if function is np.power and kernel.gives.kind == "i":
        return type(operands[1]) is int and operands[1] >= 0
    if getattr(np, kernel.name, None) is function:
        return True
    # Of other packages' ufuncs nothing is known.
    special: Any = sys.modules.get("scipy.special")
    known = getattr(special, kernel.name, None) is function
    return known and (lambda: set(special.geterr().values()) == {"ignore"})
