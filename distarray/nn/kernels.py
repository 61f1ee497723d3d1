"""Run a layer's kernel, which is plain NumPy, on plain arrays or on each rank's cells."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from itertools import accumulate, starmap
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.checking import numbered
from distarray.arrays.construction import to_numpy
from distarray.arrays.following import follow
from distarray.arrays.operands import arrays
from distarray.arrays.operands import as_array as on_mesh
from distarray.autodiff.cotangents import Fresh, Home, Owed, stands_alone
from distarray.autodiff.cotangents import wide_type as wide_type
from distarray.autodiff.recording import has_gradient, opened, record
from distarray.autodiff.tape import Variable, refuse
from distarray.autodiff.zeros import mended
from distarray.backends.host import HOST, DType, in_one_pass
from distarray.graph.fingerprints import of_array
from distarray.graph.lineage import call_lineage, lineage_of, note_result, run_as
from distarray.graph.sharded import assemble, blocks_of
from distarray.layout.box_layout import Layout, held_boxes
from distarray.layout.boxes import Box
from distarray.layout.caches import Cache, cached
from distarray.layout.grid import GridLayout, PartialDims, default_layout
from distarray.layout.plans.cells import Cells, Sum, is_tiling_grid, plan_sum
from distarray.layout.plans.views import projected_layout
from distarray.primitives.contracting.cells import add_up, arguments
from distarray.primitives.mapping.callbacks import raising_afterwards
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.redistribution import all_reduce, redistribute, reduced
from distarray.primitives.reducing.reduction import finish, keep_partial
from distarray.settings import CHECK, mode

F = TypeVar("F", bound=Callable[..., Any])

_SINGLE = np.dtype(np.float32)
_FUSED_ELEMENTS = 1 << 16
"""From blocks of this size on, fusing a formula saves more than issuing its operations costs."""

_unrounded: ContextVar[list[DType] | None] = ContextVar("unrounded", default=None)


def widened(x: Any) -> Any:
    """`x` in its `wide_type`."""
    dtype = wide_type(x.dtype)
    return x if dtype is x.dtype else x.astype(dtype, copy=False)


@cached
def common_type(*dtypes: DType, floating: bool = False) -> DType:
    """The dtype in which `dtypes` combine. Beside another float, bfloat16 counts as float32."""
    floats = {dtype for dtype in dtypes if wide_type(dtype).kind in "fc"}
    if [dtype.name for dtype in floats] == ["bfloat16"]:
        return floats.pop()
    known = [_SINGLE if dtype.name == "bfloat16" else dtype for dtype in dtypes]
    return np.result_type(*known, *[1.0] * floating)


def float_type(*operands: Any) -> DType:
    """The floating-point dtype in which `operands` combine."""
    return common_type(*[x.dtype for x in operands], floating=True)


def round_last(layer: Callable[[], Any], place: Callable[[Any], Any]) -> Any:
    """``place(layer())``, where a narrow layer's terms stay in float32 until `place` adds them."""
    dtypes: list[DType] = []
    with mode(_unrounded, dtypes), keep_partial():
        output = layer()
    return place(output).astype(dtypes[-1]) if dtypes else place(output)


def as_array(value: Any) -> Any:
    """`value` itself if it is an array of any library, else as one of NumPy's."""
    return value if hasattr(value, "__array_function__") else np.asarray(value)


def beside(array: Any, model: Any) -> Any:
    """A plain `array` in the library, and so on the device, of the plain array `model`."""
    if type(array) is type(model):
        return array
    return to_numpy(array) if isinstance(model, np.ndarray) else np.asarray(array, like=model)


def on_one_mesh(operands: Sequence[Any]) -> Sequence[DistArray] | None:
    """`operands` as non-partial arrays of one mesh, or None if all are plain."""
    mesh = getattr(operands[0], "_mesh", None)
    for x in operands:
        if not isinstance(x, DistArray) or x._mesh is not mesh or x._layout.partial:
            spread = any([isinstance(x, DistArray) for x in operands])
            return list(map(reduced, arrays(*operands))) if spread else None
    return operands


def _numbered(function: F) -> F:
    """Without ``DISTARRAY_CHECK``, `_execute` keeps up the lineages in fewer calls."""
    return numbered(function) if CHECK else function


class Backward(NamedTuple):
    """The derivative of a kernel, which runs on the same cells.

    ``kernel(cell, wanted, g, *blocks)`` gets the cotangent of the cell's term, and gives a new term
    for each block of the operands that are `wanted`. It must not close over any large array.
    """

    kernel: Callable[..., Sequence[Any]]
    unread: tuple[int, ...] = ()
    """The operands that it gets None for."""
    added: tuple[int, ...] = ()
    """The operands that are added once to each box of the result, whatever the cells."""
    settings: tuple[Any, ...] = ()
    """All but the operands that decides the kernel's result, for a checkpoint to compare."""


@_numbered
def run(
    plan: Callable[..., Cells | None],
    kernel: Callable[..., Any],
    operands: Sequence[Any],
    dtype: Any,
    backward: Backward,
    compared: bool = False,
) -> Any:
    """The array of which ``kernel(cell, *blocks)`` gives a term for each cell of the plan.

    ``plan(*operands)`` gets them on one mesh. If all are plain, or it returns None, the kernel
    gets the whole operands, and None for a cell. It computes in the `wide_type` of `dtype`.
    An input that is `compared` between the ranks elsewhere does not enter the result's lineage.
    """
    for x in operands:
        if isinstance(x, Variable):
            return _run_traced(plan, kernel, operands, dtype, backward)
    ready = on_one_mesh(operands)
    if ready is None:
        return kernel(None, *_side_by_side(operands)).astype(dtype, copy=False)
    cells = plan(*ready)
    if cells is None:
        return kernel(None, *ready).astype(dtype, copy=False)
    steps = _steps(cells, ready[0]._mesh._rank, dtype, *[x._layout for x in ready])
    return _execute(kernel, steps, ready, None if compared else operands[0])


class Job(NamedTuple):
    """The arguments of `run`, but for the operands. It closes over none of them."""

    plan: Callable[..., Cells | None]
    kernel: Callable[..., Any]
    dtype: DType
    backward: Backward


class _Steps(NamedTuple):
    """What this rank does for some `Cells`."""

    own: tuple[Box, ...]
    fetches: tuple[Layout | None, ...]
    """For each operand the boxes to fetch, or None if they are just its block."""
    total: Sum
    otherwise: Layout
    dtype: DType
    wide: DType


_known = Cache[tuple[Any, ...], tuple[Callable[..., Any], _Steps]]()


@_numbered
def run_job(prepare: Callable[..., Job], settings: tuple[Any, ...], *operands: Any) -> Any:
    """`run` the job ``prepare(*settings, *operands)``, which depends on their metadata alone.

    So a call that is repeated, as in decoding, checks and plans nothing.
    """
    forms = [type(x) is DistArray and (x._form or x._describe()) for x in operands]
    if known := _known.get(key := (prepare, settings, *forms)):
        return _execute(*known, operands, operands[0])
    operands = tuple(map(as_array, operands))
    job = prepare(*settings, *operands)
    if all(forms) and on_one_mesh(operands) is operands and (cells := job.plan(*operands)):
        layouts = [x._layout for x in operands]
        steps = _steps(cells, operands[0]._mesh._rank, job.dtype, *layouts)
        _known.keep(key, (job.kernel, steps))
    backward = job.backward._replace(settings=(prepare, settings))
    return run(job.plan, job.kernel, operands, job.dtype, backward)


@cached
def _steps(cells: Cells, rank: int, dtype: DType, *held: Layout) -> _Steps:
    made, total = cells.made, plan_sum(cells.space, cells.made, rank)
    fetches = [
        None if own is wanted and isinstance(own, GridLayout) and own.boxes(rank) else wanted
        for own, wanted in zip(held, cells.wanted)
    ]
    otherwise = default_layout(made.mesh_shape, made.shape) if total.stacked else made
    return _Steps(
        cells.space.boxes(rank), tuple(fetches), total, otherwise, dtype, wide_type(dtype)
    )


def _execute(
    kernel: Callable[..., Any], steps: _Steps, operands: Sequence[DistArray], given: Any
) -> Any:
    """Run `steps` as one call of the program's, whose input was `given`.

    The other replicated operands are parameters, and would cost too much to read at every step.
    """
    mesh = operands[0]._mesh
    parents = [lineage_of(x) for x in operands if not x._layout.replicated]
    if not parents:
        return _compute(kernel, steps, operands)
    inputs = []
    if isinstance(given, np.ndarray):
        inputs.append(of_array(given))
    elif given is not None and operands[0]._layout.replicated and mesh._backend is HOST:
        inputs.append(of_array(operands[0]._block))
    if not (lineage := call_lineage(_execute, parents, inputs, group := mesh._transport, 2)):
        return _compute(kernel, steps, operands)
    note_result(result := run_as(lineage, group, _compute, kernel, steps, operands), lineage)
    return result


def _compute(kernel: Callable[..., Any], steps: _Steps, operands: Sequence[DistArray]) -> Any:
    own, fetches, total, otherwise, dtype, wide = steps
    fetched = []
    for x, wanted in zip(operands, fetches):
        fetched.append((x._block,) if wanted is None else fetch(x, wanted))
    with raising_afterwards(operands[0]._mesh, *operands):
        terms = list(starmap(kernel, arguments(own, fetched)))
    result = add_up(operands[0], total, terms, wide, otherwise)
    if total.owed:
        if not result._layout.partial:  # Boxes cannot be `Partial`.
            for block in blocks_of(result):
                all_reduce(result, PartialDims("sum", total.owed), [block])
        result = finish(result)
    if dtype is wide:
        return result
    if result._layout.partial and (dtypes := _unrounded.get()) is not None:
        dtypes.append(dtype)
        return result
    blocks = [block.astype(dtype) for block in blocks_of(result)]
    return assemble(DistArray, result._mesh, result._layout, blocks, dtype)


def _side_by_side(operands: Sequence[Any]) -> list[Any]:
    given = [x for x in operands if x is not None and not isinstance(x, np.generic)]
    model = next((x for x in given if type(x) is not np.ndarray), given[0])
    return [None if x is None else beside(x, model) for x in operands]


def untraced(x: Any) -> Any:
    """The values of `x`, for reading now."""
    return untraced(opened([x])[1][0]) if isinstance(x, Variable) else x


def _run_traced(
    plan: Callable[..., Cells | None],
    kernel: Callable[..., Any],
    operands: Sequence[Any],
    dtype: Any,
    backward: Backward,
) -> Any:
    tape, values, wanted = opened(operands)
    if not any(wanted):
        return record(
            run(plan, kernel, values, dtype, backward), operands, tape, list, backward.settings
        )
    if any(map(has_gradient, values)):
        refuse("the functions of distarray.nn have no second derivatives")
    values, kept = list(map(untraced, values)), list(operands)
    ready = on_one_mesh(values)
    cells = plan(*ready) if ready else None
    layouts = [x._layout for x in ready or ()]
    first = cells and cells.wanted[0]
    if ready and first and is_tiling_grid(first) and first.largest > layouts[0].largest:
        values[0] = redistribute(ready[0], first)  # Kept, so as not to gather it a second time.
        kept[0] = tape.wrap(values[0])
    result = run(lambda *_: cells, kernel, values, dtype, backward, tape.compares_constants)
    scale = max([result.size, *[x.size for x, w in zip(values, wanted) if w]])
    saved = [None if k in backward.unread else tape.keep(x, scale) for k, x in enumerate(kept)]
    home, dtypes = Home(result), [wide_type(x.dtype) for x in values]

    def pullback(g: Any) -> Sequence[Any]:
        if has_gradient(g):
            refuse("the functions of distarray.nn have no second derivatives")
        g, given = untraced(g), [each and untraced(each.get()) for each in saved]
        if cells is None:
            terms = backward.kernel(None, wanted, *_whole([g, *given]))
            return [Fresh(t) if stands_alone(t) else t for t in terms]
        if not isinstance(g, DistArray) or g._mesh is not home.mesh:
            g = home.place(g)
        forms = list(zip(layouts, dtypes))
        return follow(
            _pull_back, [g], {}, lambda: _pull_back(cells, backward, wanted, g, given, forms)
        )

    return record(result, operands, tape, pullback, backward.settings)


def _whole(operands: list[Any]) -> list[Any]:
    ready = on_one_mesh([x for x in operands if x is not None])
    if ready is None:
        return _side_by_side([as_array(operands[0]), *operands[1:]])
    each = iter(ready)
    return [None if x is None else next(each) for x in operands]


def _pull_back(
    cells: Cells,
    backward: Backward,
    wanted: list[bool],
    g: DistArray,
    operands: list[Any],
    forms: list[tuple[Layout, DType]],
) -> list[Any]:
    """The forward plan in reverse: fetch the boxes that it made, and add up those that it read."""
    mesh, own = g._mesh, cells.space.boxes(g._mesh._rank)
    fetched = [
        [None] if x is None else fetch(reduced(on_mesh(x, mesh)), layout)
        for x, layout in zip(operands, cells.wanted)
    ]
    rows = arguments(own, [fetch(g, cells.made), *fetched])
    made = [backward.kernel(cell, wanted, *blocks) for cell, *blocks in rows]
    edges = list(accumulate([len(each) if len(own) == 1 else 1 for each in fetched], initial=0))

    def total(k: int) -> Any:
        (layout, dtype), space = forms[k], cells.made if k in backward.added else cells.space
        terms = [t for row in made for t in row[edges[k] : edges[k + 1]]]
        terms = [mesh._backend.adopt(t.astype(dtype, copy=False)) for t in terms]
        plan = plan_sum(space, cells.wanted[k], mesh._rank)
        result, owed = add_up(g, plan, terms, dtype, layout), plan.owed
        return Owed(result, owed) if owed and not result._layout.partial else Fresh(result)

    return [total(k) if is_wanted else None for k, is_wanted in enumerate(wanted)]


def summed_to(term: Any, model: Any) -> Any:
    """The `term` of what the block `model` was broadcast to, as one of `model`."""
    if term.shape == model.shape or isinstance(term, DistArray):
        return term
    lead = term.ndim - model.ndim
    ones = [k for k, n in enumerate(model.shape, lead) if n != term.shape[k]]
    return term.sum(axis=(*range(lead), *ones)).reshape(model.shape)


@cached
def _row_cells(axes: tuple[int, ...], layout: Layout, *others: Layout) -> Cells | None:
    if any(
        box[a] != (0, layout.shape[a]) for own in held_boxes(layout) for box in own for a in axes
    ):
        return None
    return Cells(layout, (layout, *[projected_layout(layout, o.shape) for o in others]), layout)


def _suits_engine(x: DistArray, axes: tuple[int, ...]) -> bool:
    """A GPU makes one kernel of a formula on bare blocks, reductions and all."""
    is_large = x._layout.largest >= _FUSED_ELEMENTS and not x._layout.replicated
    return is_large and (not axes or x._mesh._backend is HOST)


def rowwise(
    function: Callable[..., Any],
    pullback: Callable[..., Sequence[Any]],
    axes: tuple[int, ...],
    *operands: Any,
) -> Job:
    """The job of ``function(*operands)``, in floating point. It mixes elements along `axes` alone.

    The result has the shape of the first operand, to which the others broadcast.
    ``pullback(g, *operands)`` gives a new term, of the result's shape, for each operand that can
    have one. Both are ordinary formulas, which the engine fuses with their neighbours. They run on
    the bare blocks instead where that is quicker, and none of `axes` is sharded.
    """
    dtype = float_type(*operands)
    wide = wide_type(dtype)

    def widening(x: Any, *others: Any) -> Any:
        return function(x.astype(wide, copy=False), *map(widened, others))

    forward = function if all([x.dtype == wide for x in operands]) else widening

    def kernel(_: Any, *blocks: Any) -> Any:
        return in_one_pass(forward, *blocks)

    def backward(_: Any, wanted: list[bool], g: Any, x: Any, *others: Any) -> list[Any]:
        terms = in_one_pass(pullback, g, x.astype(wide, copy=False), *map(widened, others))
        mixed = [axes, *[()] * len(others)]  # The other operands act element by element.
        found = zip(terms, (x, *others), mixed, wanted)
        return [summed_to(mended(g, t, along), b) if w else None for t, b, along, w in found]

    def plan(*xs: DistArray) -> Cells | None:
        return None if _suits_engine(xs[0], axes) else _row_cells(axes, *[x._layout for x in xs])

    return Job(plan, kernel, dtype, Backward(backward))
