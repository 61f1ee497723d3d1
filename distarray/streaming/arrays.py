"""Unread arrays: `DistArray`s whose storage holds a formula in place of blocks.

A call on one goes to its rule, which makes another formula or runs a pass. Without a rule, the
operands are read in. Which of these happens depends on metadata alone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.dispatch import call_ufunc, dispatch, mutates
from distarray.arrays.nests import find_arrays, map_nested
from distarray.arrays.specs import mesh_for, resolve_layout
from distarray.comm.agreement import from_root
from distarray.comm.mesh import DeviceMesh
from distarray.comm.shared_files import require_same
from distarray.comm.transport import Transport
from distarray.graph.links import link, tree_of
from distarray.graph.sharded import Form
from distarray.graph.storage import Storage, become
from distarray.graph.unread import Unread, unread_among
from distarray.io.sources import Source
from distarray.layout.boxes import Box, Shape
from distarray.layout.grid import (
    GridLayout,
    default_layout,
    placed_layout,
    replicated_layout,
    row_layout,
)
from distarray.layout.placements import Shard
from distarray.layout.strides import Strides, fortran_strides
from distarray.primitives.movement.redistribution import assign, redistribute
from distarray.primitives.viewing.subscripts import DEAD_END
from distarray.routines.manipulation.inherited import INHERITED
from distarray.settings import config
from distarray.streaming import passes, slabs
from distarray.streaming.formulas import Constant, Formula, Grain, Held, Stored, broadcast

F = TypeVar("F", bound=Callable[..., Any])

RULES: dict[Any, Callable[..., Any]] = {}
"""By NumPy's function. A rule may return NotImplemented, and then the operands are read in."""
COMPOSED: set[Any] = set(INHERITED)
"""The functions whose routines get unread operands, since they mostly call others that stream."""

VIEWS: set[Any] = set()
"""The functions whose rules may give views."""

_streaming: set[Transport] = set()
"""The groups of ranks that have opened a large array."""

_SMALL_SLABS = 2
"""An array with no more slabs than this for each rank is simply read."""
_MOST_DEPTH = 64
"""A longer chain of operations is read in, or a loop would make it grow for ever."""


def rule(*functions: Any) -> Callable[[F], F]:
    """Register what `functions` do with unread arrays."""

    def register(function: F) -> F:
        RULES.update(dict.fromkeys(functions, function))
        return function

    return register


def is_small(nbytes: int, mesh: DeviceMesh) -> bool:
    """Whether an array is not worth streaming."""
    most = _SMALL_SLABS * slabs.SLAB_BYTES
    return nbytes <= mesh.size * min(most, config.memory_limit or most)


class State(Unread):
    """That of one unread array. If it is a view of `parent`, `retake` makes it again."""

    def __init__(self, formula: Formula, form: Form) -> None:
        self._formula, self.form = formula, form
        self.parent: DistArray | None = None
        self.retake: Callable[[DistArray], DistArray] = lambda parent: parent
        self.made_from: Formula | None = None

    @property
    def formula(self) -> Formula:
        """A view follows what has been done to its parent in place."""
        if self.parent is not None and (now := state_of(self.parent).formula) is not self.made_from:
            self._formula, self.made_from = state_of(self.retake(self.parent)).formula, now
        return self._formula

    @formula.setter
    def formula(self, formula: Formula) -> None:
        self._formula = formula

    def is_overtaken(self) -> bool:
        """Whether it is a view of an array that has since been read in."""
        return self.parent is not None and not is_unread(self.parent)

    def delay(self) -> str:
        return "not read yet"

    def filled(self, value: Any) -> DistArray:
        formula = broadcast(Constant(value), self.formula.shape)
        formula.grains = self.formula.grains
        return result_of(self.form.mesh, formula)

    def chunk(self) -> Shape:
        return self.formula.chunk

    def tiles(self, rounds: Iterable[Sequence[Box]]) -> Iterator[list[Any]]:
        return passes.tiles(self.form.mesh, self.formula, rounds)

    def snapshot(self) -> DistArray:
        """The values of a view, read-only. Its parent, which may be far larger, stays unread."""
        formula, mesh = self.formula, self.form.mesh
        if formula.kept is None or formula.kept._layout is not self.form.layout:
            formula.kept = passes.read_in(mesh, formula, self.form.layout)
            mesh._backend.freeze(formula.kept._block)
            formula.kept._writeable = False
        return formula.kept

    def complete(self, x: Any) -> None:
        if x._form is not self.form:  # A view that was taken of a snapshot.
            return
        if self.parent is None:
            x._held = passes.read_in(x._mesh, self.formula, x._layout)._block
            x._storage.pending = x._form = x._token = None
            x._strides = self.form.strides
        elif self.is_overtaken():
            # The caller may have planned for the layout that `x` has now.
            view = self.retake(self.parent.wait())
            link(view, copy := redistribute(view, x._layout), assign)
            become(x, copy)
        else:
            x._held, x._token = self.snapshot()._block, None

    def read_in(self, x: Any) -> None:
        read_for_writing(x)

    def call(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        arrays = find_arrays(kwargs.values(), find_arrays(args, []))
        for x in arrays:
            if unread_among([x]) and (function is np.ndarray.resize or state_of(x).is_overtaken()):
                read_for_writing(x)
        unread = list(filter(is_unread, arrays))
        if not unread:
            return NotImplemented
        own = RULES.get(function) or RULES.get(_family(function))
        alike = all([x._mesh._transport is self.form.mesh._transport for x in arrays])
        if own and alike and all([x.size and _is_worth_it(x, function) for x in unread]):
            first = () if function in RULES else (function,)
            if (result := own(*first, *args, **kwargs)) is not NotImplemented:
                return result
        if function in COMPOSED and kwargs.get("out") is None:
            return NotImplemented
        return _call_on_values(function, args, kwargs, unread)


def _family(function: Any) -> Any:
    """All ufuncs share a rule, and so do their methods of one name."""
    if isinstance(function, np.ufunc):
        return np.ufunc
    is_method = isinstance(getattr(function, "__self__", None), np.ufunc)
    return getattr(np.ufunc, function.__name__) if is_method else None


def _is_worth_it(x: DistArray, function: Any) -> bool:
    return state_of(x).formula.depth < _MOST_DEPTH or function in VIEWS


def _call_on_values(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], unread: Sequence[DistArray]
) -> Any:
    for x in find_arrays([kwargs.get("out"), args[0] if mutates(function) else None], []):
        if x._writeable:
            read_for_writing(x)
        elif is_unread(x):
            raise ValueError("assignment destination is read-only")
    for x in unread:
        if unread_among([x]) and state_of(x).parent is None:
            x.wait()
    for x in unread:
        if not is_unread(x):
            read_for_writing(x)
    views = [x for x in unread if is_unread(x)]
    if not views:
        return NotImplemented
    snapshots = {id(x): state_of(x).snapshot() for x in views}

    def replaced(value: Any) -> Any:
        return snapshots.get(id(value), value)

    positional = map_nested(replaced, tuple(args))
    keywords = {name: map_nested(replaced, value) for name, value in kwargs.items()}
    if _family(function) is None:
        result = dispatch(function, function, positional, keywords)
    else:
        method = "__call__" if isinstance(function, np.ufunc) else function.__name__
        result = call_ufunc(getattr(function, "__self__", function), method, positional, keywords)
    made = find_arrays([result], [])
    if not any([_shares(a, b) for a in made for b in snapshots.values()]):
        return result
    for x in views:  # The result is a view too, and so has to follow writes.
        read_for_writing(x)
    return NotImplemented


def _shares(a: DistArray, b: DistArray) -> bool:
    return a is b or a._base is b or tree_of(a) is tree_of(b) is not None


def read_for_writing(x: DistArray) -> None:
    """Read `x` in, and if it is a view, the array that it is a view of."""
    if unread_among([x]):
        if (parent := state_of(x).parent) is None:
            x.wait()
        else:
            read_for_writing(parent)
            become(x, view := state_of(x).retake(parent))
            x._mesh, x._base = view._mesh, view._base


def state_of(x: DistArray) -> State:
    """That of an array that is known to be unread."""
    state: State = x._storage.pending
    return state


def is_unread(x: Any) -> bool:
    """Whether `x` is an array whose values are given by a formula."""
    return isinstance(x, DistArray) and bool(unread_among([x])) and not state_of(x).is_overtaken()


def is_streamed(x: Any) -> bool:
    """Whether `x` is unread, and too large to be simply read."""
    return is_unread(x) and not is_small(x.nbytes, x._mesh)


def layout_for(
    mesh: DeviceMesh, shape: Shape, grains: Sequence[Grain], replicate: bool = False
) -> GridLayout:
    """Sharded as the operands were. If that axis is gone, a small array may be replicated."""
    for axis, grain in enumerate(grains):
        if grain.sharded and shape[axis] >= mesh.size:
            return placed_layout(mesh._shape, shape, (Shard(axis),) * mesh.ndim)
    if replicate and np.prod(shape) * 8 <= 4 * slabs.SLAB_BYTES:
        return replicated_layout(mesh._shape, shape)
    return default_layout(mesh._shape, shape)


def unread_array(
    mesh: DeviceMesh, formula: Formula, strides: Strides = None, layout: Any = None
) -> DistArray:
    """An array that has axes, and stands for `formula`."""
    layout = layout or layout_for(mesh, formula.shape, formula.grains)
    form = Form(mesh, layout, strides, formula.dtype)
    form.subscripts = DEAD_END
    x = DistArray._make(mesh, layout, np.empty(0, formula.dtype), form)
    x._storage = Storage(State(formula, form))
    return x


def is_better_read(formula: Formula, mesh: DeviceMesh) -> bool:
    """Whether it is small, or takes little more room than the copies that its formula holds."""
    held = sum([leaf.nbytes for leaf in formula.leaves if not isinstance(leaf, Stored)])
    return is_small(formula.nbytes, mesh) or 2 * held >= formula.nbytes


def result_of(
    mesh: DeviceMesh, formula: Formula, replicate: bool = False, strides: Strides = None
) -> DistArray:
    """A new array: unread if that saves memory."""
    if formula.shape and not is_better_read(formula, mesh):
        return unread_array(mesh, formula, strides)
    layout = layout_for(mesh, formula.shape, formula.grains)
    result = passes.read_in(mesh, formula, layout)
    if replicate and (wanted := layout_for(mesh, result.shape, formula.grains, True)) is not layout:
        result = redistribute(result, wanted)
    result._scalar, result._strides = not formula.shape, strides
    return result


def view_of(
    x: DistArray, formula: Formula, strides: Strides, retake: Callable[[DistArray], Any]
) -> DistArray:
    """The view of the unread `x` that `retake` takes, and whose values are `formula`."""
    if not formula.size:
        return result_of(x._mesh, formula)
    view = unread_array(x._mesh, formula, strides)
    view._writeable, state = x._writeable, state_of(view)
    if x._writeable or state_of(x).parent is not None:  # Or else nothing can ever change it.
        state.parent, state.retake, state.made_from = x, retake, state_of(x).formula
        view._base = x if x._base is None else x._base
    return view


def formula_of(value: Any) -> Formula:
    """The formula of an unread array, or else one that holds a copy of `value` as it is now."""
    if is_unread(value):
        return state_of(value).formula
    x = value if isinstance(value, DistArray) else np.asarray(value)
    if x.size and 0 in x.strides:  # A broadcast array is copied as the little that it is.
        x = x[(*[slice(None if step else 1) for step in x.strides], ...)]
    if not isinstance(x, DistArray):
        return broadcast(Constant(x.copy()), np.shape(value))
    if x._layout.replicated or x.nbytes * 4 <= slabs.SLAB_BYTES:
        return broadcast(Constant(x.to_numpy()), value.shape)
    return broadcast(Held(redistribute(x, x._layout.reduced)), value.shape)


def as_unread(x: DistArray, nbytes: int) -> DistArray:
    """`x`, or in a job that streams, an unread copy from which `nbytes` are about to be made."""
    mesh = x._mesh
    if is_unread(x) or mesh._transport not in _streaming or is_small(nbytes, mesh):
        return x
    return unread_array(mesh, formula_of(x)) if mesh.device == "cpu" else x


def files_of(x: DistArray) -> list[str]:
    """The paths that the values of `x` have yet to be read from."""
    leaves = state_of(x).formula.files if is_unread(x) else []
    return [path for leaf in leaves for path in leaf.source.files]


def mesh_among(*values: Any) -> DeviceMesh:
    """That of the first unread array."""
    mesh: DeviceMesh = next(filter(is_unread, find_arrays(values, [])))._mesh
    return mesh


def pin(mesh: DeviceMesh, formula: Formula) -> None:
    """Compute a costly `formula` once and for all, as its elements are about to be repeated."""
    while len(formula.operands) == 1 and formula.operands[0].size == formula.size:
        if formula.kept is not None or not formula.operands[0].is_costly:
            break
        formula = formula.operands[0]
    if formula.is_costly and formula.kept is None:
        layout = layout_for(mesh, formula.shape, formula.grains)
        formula.kept = passes.read_in(mesh, formula, layout)


def _between_chunks(source: Source, mesh: DeviceMesh) -> Any:
    """Rows, if only they give each rank chunks of its own; else None, for the default layout.

    A pass shares out whole chunks. If blocks cut through them, each pass over a kept array would
    send most of it.
    """
    chunk = source.chunk
    if not chunk or mesh.ndim > 1:
        return None

    def suits(layout: GridLayout) -> bool:
        return all([-(-source.shape[k] // chunk[k]) >= mesh.size for k in layout.sharded_axes])

    default, rows = default_layout(mesh._shape, source.shape), row_layout(mesh._shape, source.shape)
    return rows.placements if suits(rows) and not suits(default) else None


def backed_by(
    source: Source, mesh: DeviceMesh, placements: Any, always: bool = False
) -> DistArray | None:
    """`source` as an unread array, unless it is small, or placed as those cannot be. Collective."""
    placements = _between_chunks(source, mesh) if placements is None else placements
    layout = resolve_layout(placements, source.shape, mesh)
    if mesh.device != "cpu" or not isinstance(layout, GridLayout):
        return None
    formula = Stored(source, layout)
    if layout.partial or not (layout.sharded_axes and formula.nbytes) or source.dtype.hasobject:
        return None
    if not always and is_small(formula.nbytes, mesh):
        return None
    if not always:
        _streaming.add(mesh._transport)
    require_same(mesh._transport, source.files)
    from_root(mesh._transport, formula.follow_chunks)
    strides = fortran_strides(source.shape) if source.fortran else None
    return unread_array(mesh_for(placements, source.shape, mesh), formula, strides, layout)
