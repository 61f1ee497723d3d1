"""The plan of an elementwise call on grids: all that follows from its operands' metadata."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from distarray.backends.host import Backend
from distarray.backends.programs import Kernel, dtype_of, kernel_for, may_raise, parses
from distarray.comm.mesh import DeviceMesh
from distarray.comm.swaps import Strip, Swap
from distarray.graph.nodes import Recipe
from distarray.graph.sharded import Form, Sharded, form_of
from distarray.layout.boxes import Box, Shape, moved, within
from distarray.layout.caches import Cache
from distarray.layout.grid import GridLayout, cut_of
from distarray.layout.plans.halos import Halo, Part, plan_halo
from distarray.layout.plans.views import projected_layout
from distarray.layout.strides import memory_order
from distarray.primitives.mapping import lineup


@dataclass(eq=False, slots=True)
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
    only_copies: bool
    """Whether it meets no floating-point error, so that a rank may make the call alone."""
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
    replicated, plain = True, False
    for x in (*operands, *outs):
        if not isinstance(x, Sharded):
            plain |= type(x) is np.ndarray and x.ndim > 0
        elif type(x._layout) is not GridLayout or x._layout.partial or x._mesh is not mesh:
            return None
        else:
            replicated &= x._layout.replicated
    if plain and replicated:
        return None  # Nothing vouches that a plain operand is the same on all ranks.
    shape = lineup.result_shape(operands, outs)
    if not shape and not (isinstance(function, np.ufunc) and replicated):
        return None
    kernel, may_wait, raises, only_copies = _typed(function, operands, outs, mesh._backend)
    layout = lineup.line_up(operands, outs, shape, like)[1]
    assert isinstance(layout, GridLayout)
    if (sources := _sources(operands, layout, mesh._rank, shifts)) is None:
        return None
    cuts, fetches, halos = sources
    strides = lineup.strides_of_result(operands, shape) if out is None else out._strides
    form, order = form_of(mesh, layout, strides, kernel.dtype), tuple(memory_order(shape, strides))
    local_shape, recipe = layout.local_shape(mesh._rank), None
    box = None if 0 in local_shape else layout.box(mesh._rank)
    if box and not layout.replicated:
        own: list[Any] = [(box if lineup.is_array(x) else None,) for x in operands]
        for k, halo in halos.items():
            own[k] = _boxes(operands[k]._layout.box(mesh._rank), halo)
        recipe = Recipe(kernel, tuple(own), box, order, mesh._backend, form)
    stored, strips, brings, keeps_each = [], [], len(cuts) + len(fetches), True
    for k, x in enumerate(operands):
        if isinstance(x, Sharded) and (_is_shifted(halos[k]) if k in halos else x.shape != shape):
            stored.append(k)
    for k, halo in halos.items():
        strips += [(k, part) for part in halo.sends]
        brings += len(halo.receives)
        keeps_each &= bool(halo.keeps)
    spectrum = lineup.spectrum_among(operands, shape) if fetches else None
    return Plan(
        function=function,
        result=form,
        size=0 if layout.replicated else layout.largest,
        box=box,
        shape=local_shape,
        order=order,
        cuts=cuts,
        fetches=fetches,
        reuses=spectrum is not None and spectrum._layout is layout,
        halos=halos,
        strips=strips,
        swap=_swap(mesh, operands, halos) if halos else None,
        keeps_each=keeps_each,
        aligned=box is not None and not (cuts or fetches or halos),
        recipe=recipe,
        stored=stored,
        brings=brings,
        may_wait=may_wait,
        may_raise=raises,
        only_copies=only_copies,
        same_bits=kernel.exact or (out is None and not halos),
    )


_Typed = tuple[Kernel, Callable[[], bool] | bool, bool, bool]
_by_types: Cache[tuple[Any, ...], _Typed] = Cache()


def _typed(function: Any, operands: Sequence[Any], outs: list[Any], backend: Backend) -> _Typed:
    """A plan's kernel, `may_wait`, `may_raise` and `only_copies`, for operands of any shape."""
    key: tuple[Any, ...] = function, backend, len(outs)
    for x in (*operands, *outs):
        key += type(x), x if type(x) is int else getattr(x, "dtype", None)
    if known := _by_types.get(key):
        return known
    (dtype,) = lineup.result_dtypes(function, operands, outs, backend)
    kernel = kernel_for(function, operands, dtype)
    may_wait, raises = _may_wait(kernel, operands), _may_raise(kernel, operands)
    return _by_types.keep(key, (kernel, may_wait, raises, _only_copies(kernel, operands)))


def _sources(
    operands: Sequence[Any], layout: GridLayout, rank: int, shifts: Shape
) -> tuple[dict[int, Any], dict[int, GridLayout], dict[int, Halo]] | None:
    """A plan's `cuts`, `fetches` and `halos`. None for a roll that takes more than a halo."""
    cuts, fetches, halos = {}, {}, {}
    for k, x in enumerate(operands):
        held = x._layout if isinstance(x, Sharded) else None
        if (held is layout and not shifts) or not lineup.is_array(x):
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


def _boxes(held: Box, halo: Halo) -> tuple[Box, ...]:
    """Where the pieces of an operand lie. Its own block lies wherever its kept parts put it."""
    boxes = []
    for part in halo.keeps:
        shifts = tuple([to[0] - source[0] for to, source in zip(part.box, part.source)])
        boxes.append(moved(held, shifts))
    return (*boxes, *[part.box for part in halo.receives])


def _swap(mesh: DeviceMesh, operands: Sequence[Any], halos: dict[int, Halo]) -> Swap | None:
    dims = tuple(sorted({dim for halo in halos.values() for dim in halo.dims}))
    if all([mesh._shape[dim] == 1 for dim in dims]):
        return None

    def strip(k: int, part: Part) -> Strip:
        return Strip(cut_of(mesh._shape, dims, part.peer), part.shape, operands[k].dtype)

    sends = [strip(k, part) for k, halo in halos.items() for part in halo.sends]
    receives = [strip(k, part) for k, halo in halos.items() for part in halo.receives]
    return Swap(mesh._group(dims), sends, receives, mesh._backend)


def _may_raise(kernel: Kernel, operands: Sequence[Any]) -> bool:
    if kernel.name == "cast":
        return parses(dtype_of(operands[0]), kernel.dtype)
    return may_raise(kernel.function, operands)


def _only_copies(kernel: Kernel, operands: Sequence[Any]) -> bool:
    if kernel.name not in ("cast", "where"):
        return False
    values = operands[1:] if kernel.name == "where" else operands
    return all([dtype_of(x) == kernel.dtype and type(x) is not int for x in values])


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
