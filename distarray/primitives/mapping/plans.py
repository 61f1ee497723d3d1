"""The plan of an elementwise call on grids: all that follows from its operands' metadata."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distarray.backends.programs import Kernel, dtype_of, kernel_for
from distarray.graph.sharded import Form, Sharded, form_of
from distarray.layout.boxes import Box, Shape, extents, volume, within
from distarray.layout.grid import Dims, GridLayout, group_ranks
from distarray.layout.plans.halos import Halo, plan_halo
from distarray.layout.plans.views import projected_layout
from distarray.layout.strides import memory_order
from distarray.primitives.mapping import lineup


@dataclass(frozen=True, slots=True)
class Plan:
    """An operand that is in none of `cuts`, `fetches` and `halos` is used as it is."""

    result: Form
    kernel: Kernel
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
    """For each that takes a full exchange: the boxes wanted."""
    reuses: bool
    """Whether they are fetched to meet a spectrum, as a solver's wave numbers are at every step."""
    halos: dict[int, Halo]
    dims: Dims
    """The mesh dimensions that halos cross."""
    peers: dict[int, int]
    """The number, among the ranks that differ along those, of each rank of the mesh."""
    aligned: bool
    """Whether there is nothing to cut, fetch or skip."""
    may_wait: Callable[[], bool] | bool
    """Whether no value can make it raise, which it would have to do on its own line."""


def plan_call(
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
    strides = lineup.strides_of_result(operands, shape) if out is None else out._strides
    box = layout.box(mesh._rank) if volume(layout.box(mesh._rank)) else None
    cuts, fetches, halos = {}, {}, {}
    for k, x in enumerate(operands):
        if not lineup.is_array(x):
            continue
        wanted: Any = projected_layout(layout, x.shape)
        held = x._layout if isinstance(x, Sharded) else None
        if held is wanted and not shifts:
            continue
        if held is None or held.replicated:
            cuts[k] = within(wanted.box(mesh._rank) or ())
        elif x.shape == shape and (halo := plan_halo(held, wanted, mesh._rank, shifts)):
            halos[k] = halo
        elif shifts:
            return None
        else:
            fetches[k] = wanted
    spectrum = lineup.spectrum_among(operands, shape)
    kernel = kernel_for(function, operands, dtype)
    dims = tuple(sorted({dim for halo in halos.values() for dim in halo.dims}))
    return Plan(
        form_of(mesh, layout, strides, dtype),
        kernel,
        0 if layout.replicated else layout.largest,
        box,
        layout.local_shape(mesh._rank) if box is None else extents(box),
        tuple(memory_order(shape, strides)),
        cuts,
        fetches,
        spectrum is not None and spectrum._layout is layout,
        halos,
        dims,
        {rank: k for k, rank in enumerate(group_ranks(mesh._shape, dims, mesh._rank))},
        box is not None and not (cuts or fetches or halos),
        _may_wait(kernel, operands),
    )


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
