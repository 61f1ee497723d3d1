"""Add up the terms of a cotangent. Partial terms are added as they are, and reduced once."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute, to_numpy
from distarray.arrays.following import followed
from distarray.autodiff.keeping import is_large
from distarray.autodiff.keys import has_indices, is_basic
from distarray.autodiff.stencils import Pads, Patches, add_in_place, frame, large_box, plus, scaled
from distarray.autodiff.tape import Memory, Takes, Variable, innermost, is_array
from distarray.backends.host import DType
from distarray.comm.mesh import DeviceMesh
from distarray.graph.links import tree_of
from distarray.graph.sharded import assemble, map_local
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, Shape, extents, slices
from distarray.layout.caches import cached
from distarray.layout.grid import Dims, replicated_layout
from distarray.layout.plans.cells import dividing_dims
from distarray.layout.plans.views import projected_layout
from distarray.primitives.movement.buckets import Move, move_together
from distarray.primitives.movement.exchange import fetch
from distarray.primitives.movement.meshes import move, onto
from distarray.primitives.movement.redistribution import reduced
from distarray.primitives.reducing.reduction import keep_partial
from distarray.routines.creation.basics import zeros

_MOST_PATCHES = 12
"""A node keeps no more of them waiting, as each holds an array."""
_THIN = 64
"""A term for at most this fraction of a large array waits too, until the sum has been stored."""


class Fresh(NamedTuple):
    """A term that nothing else uses, so that others may be added into it."""

    array: Any


class Scatter(NamedTuple):
    """A term that is zero but at `key`."""

    key: Any
    array: Any


class Scaled(NamedTuple):
    """A multiple of another term. The factor waits for a pass that has to be made anyway."""

    factor: float
    term: Any


class Outside(NamedTuple):
    """A term that is `array`, but zero in `box`."""

    box: Box
    array: DistArray


class Owed(NamedTuple):
    """Boxes, which cannot be `Partial`, that have yet to be summed over the mesh `dims`."""

    array: DistArray
    dims: Dims


@cached
def wide_type(dtype: DType) -> DType:
    """The dtype that sums of `dtype` are taken in: float32 for float16 and bfloat16."""
    return np.dtype(np.float32) if dtype.name in ("float16", "bfloat16") else dtype


def is_partial(x: Any) -> bool:
    """Whether `x` owes a reduction."""
    return isinstance(x, DistArray) and x._layout.partial is not None


def stands_alone(x: Any) -> bool:
    """Whether `x` is an array that is no view of another."""
    if isinstance(x, DistArray):
        return not (x._layout.replicated or x._base is not None or tree_of(x)) and x._writeable
    return type(x) is np.ndarray and x.base is None


def able_to_take(x: Any, value: Any) -> Any:
    """`x`, which is the caller's own, traced if it must be for `value` to be written to it."""
    if isinstance(value, Variable) and not (isinstance(x, Variable) and x._tape is value._tape):
        return value._tape.wrap(x, None, Memory.OWN)
    return x


@followed
def _stretched(g: DistArray, mesh: DeviceMesh, layout: Layout) -> DistArray:
    parts = fetch(reduced(onto(g, mesh)), projected_layout(layout, g.shape))
    boxes = layout.boxes(mesh._rank)
    blocks = [np.broadcast_to(part, extents(box)) for part, box in zip(parts, boxes)]
    result = assemble(DistArray, mesh, layout, blocks, g.dtype)
    result._writeable = False
    return result


class Home:
    """The shape, dtype and place of a value, which its cotangent takes. Narrow floats widen."""

    __slots__ = ("dtype", "layout", "mesh", "model", "shape", "size")

    def __init__(self, value: Any) -> None:
        value = innermost(value)
        self.shape: Shape = value.shape
        self.size: int = value.size
        self.dtype = wide_type(value.dtype)
        self.mesh: Any = None
        self.layout: Any = None
        self.model: Any = None
        """For a plain array that is not NumPy's: an empty one of its library."""
        if isinstance(value, DistArray):
            self.mesh, self.layout = value._mesh, value._layout.reduced
        elif is_array(value) and not isinstance(value, np.ndarray):
            self.model = np.empty_like(value, shape=0)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def zeros(self, to_take: Any = None) -> Any:
        """Zeros that lie here, and to which `to_take` can be written."""
        made: Any
        if self.mesh is not None:
            made = zeros(self.shape, self.dtype, mesh=self.mesh, placements=self.layout)
        elif self.model is not None:
            made = np.zeros(self.shape, self.dtype, like=self.model)
        else:
            made = np.zeros(self.shape, self.dtype)
        return able_to_take(made, to_take)

    def spread(self, g: Any) -> Any:
        """`g` broadcast to this shape and layout, in no more memory than it has."""
        if self.mesh is None or isinstance(g, Variable) or not self.shape:
            return np.broadcast_to(g if self.mesh is not None else self.local(g), self.shape)
        mesh, g = self.mesh, np.asarray(g) if not is_array(g) else g
        if not isinstance(g, DistArray):
            g = distribute(g, mesh, replicated_layout(mesh._shape, g.shape))
        elif g._mesh is not mesh and not g._layout.replicated:
            return np.broadcast_to(g, self.shape)
        return _stretched(g, mesh, self.layout)

    def fit(self, g: Any) -> Any:
        """The term `g` of what this value was broadcast and cast to, as a term of its own."""
        if g.shape != self.shape:
            extra = g.ndim - len(self.shape)
            if extra < 0:
                g, extra = g[(None,) * -extra], 0
            ones = [k for k, n in enumerate(self.shape, extra) if n != g.shape[k]]
            with keep_partial():
                g = g.sum(axis=tuple(ones), keepdims=True) if ones else g
                g = g.sum(axis=tuple(range(extra))) if extra else g
        if g.dtype == self.dtype:
            return g
        return map_local(g, self._cast) if is_partial(g) else self._cast(g)

    def _cast(self, g: Any) -> Any:
        return (g if self.dtype.kind == "c" else g.real).astype(self.dtype)

    def local(self, g: Any) -> Any:
        """`g` as a plain array of this value's library."""
        if isinstance(g, Variable):
            return g
        if self.model is None:
            return g if isinstance(g, (np.ndarray, np.generic)) else to_numpy(g)
        if isinstance(g, DistArray):
            return move(g, g._mesh, replicated_layout(g._mesh._shape, g.shape))._block
        return np.asarray(g, like=self.model)

    def place(self, g: Any) -> Any:
        """`g` exactly here."""
        if self.mesh is None:
            return self.local(g)
        if isinstance(g, DistArray) and g._mesh is self.mesh and g._layout is self.layout:
            return g
        return distribute(g, self.mesh, self.layout)

    def receive(self, g: Any) -> Any:
        """`g` here if that finishes a sum or saves work. Any other move would only add traffic."""
        if type(g) is DistArray and g._layout is self.layout:
            return g
        if self.mesh is None or is_partial(g):
            return self.place(g)
        value = innermost(g)
        whole = not isinstance(value, DistArray) or value._layout.replicated
        return self.place(g) if whole and not self.layout.replicated else g

    def target(self, mesh: DeviceMesh, value: Any) -> Layout | None:
        """The layout of `value`, which lies here, on a `mesh` that its cotangent lies on."""
        if self.mesh is None or self.layout.replicated:
            return replicated_layout(mesh._shape, self.shape)
        if mesh not in (self.mesh, self.mesh.parent):
            return None
        layout: Layout = onto(innermost(value), mesh)._layout.reduced
        return layout


def _lie_alike(total: Any, g: Any, home: Home) -> bool:
    if type(total) is type(g) is DistArray:
        suits = total._layout is g._layout or total._layout is home.layout
        return suits and total._mesh is g._mesh and stands_alone(total)
    return type(total) is type(g) is np.ndarray


class Total:
    """The terms that one node has received."""

    _own, _factor = False, 1.0
    _sum: Any = None
    """Times `_factor`, the sum of the terms that do not wait."""
    _patches: Patches | None = None
    _shared: tuple[float, DistArray] | None = None
    """A term that other nodes got too. If each shifts it alone, it is stored once for them all."""

    def __init__(self, home: Home, pads: Pads, takes: Takes = "value") -> None:
        self._home, self._pads = home, pads
        self._splits = takes == "multiples" and is_large(home.layout)
        self._parts: dict[Any, Any] = {}
        self._owed: dict[Any, Owed] = {}
        self._strips: list[tuple[Any, Any, float]] = []

    def add(self, term: Any, factor: float = 1.0) -> None:
        """Take `factor` times an array, or a `Fresh`, `Scaled`, `Scatter`, `Outside` or `Owed`."""
        kind = type(term)
        if kind is Scatter:
            self._take_scatter(term.key, term.array, factor)
        elif kind is Scaled:
            self.add(term.term, factor * term.factor)
        elif kind in (float, complex):  # Python's complex numbers take over products with float64.
            self.add(np.asarray(term)[()], factor)
        elif kind is Outside:
            strips = frame(term.box, self._home.shape)
            self._strips += [(key, term.array[key], 1.0) for key in strips]
        elif kind is Owed:
            self._owe(term)
        elif is_partial(g := self._home.fit(given := term.array if kind is Fresh else term)):
            key = id(g._mesh), g._layout
            self._parts[key] = plus(self._parts.get(key), factor, g)
        elif self._splits and kind is type(g) is DistArray and g._layout is self._home.layout:
            self._splits, self._shared = False, (factor, g)
        else:
            self._add(g, kind is Fresh or (g is not given and stands_alone(g)), factor)

    def _add(self, g: Any, own: bool, factor: float = 1.0) -> None:
        if self._sum is None:
            self._sum, self._own, self._factor = g, own, factor
            return
        if self._factor and abs(factor) == abs(self._factor):
            factor /= self._factor
        else:
            self._multiplied()
        if self._own and _lie_alike(self._sum, g, self._home):
            add_in_place(self._sum, factor, g)
        else:
            self._sum, self._own = plus(self._sum, factor, g), True

    def _multiplied(self) -> Any:
        if self._factor != 1:
            self._sum, self._own, self._factor = scaled(self._factor, self._sum), True, 1.0
        return self._sum

    def _take_scatter(self, key: Any, g: Any, factor: float) -> None:
        home = self._home
        waits = isinstance(g, DistArray) and g._mesh is home.mesh and is_large(home.layout)
        if waits and (box := large_box(key, home.shape)):
            self._patches = self._patches or Patches(home.layout, self._pads)
            self._patches.add(box, factor, g)
        elif waits and is_basic(key) and g.size * _THIN <= home.size:
            self._strips.append((key, g, factor))
        else:
            self._scatter(key, g, factor)
        if len(self._patches or ()) + len(self._strips) >= _MOST_PATCHES:
            self._add_patches()

    def _add_patches(self) -> None:
        if self._patches:
            # Views are summed apart: between two writes in place, a halo would cut the pass short.
            views = Total(self._home, self._pads)
            for box, factor, g in self._patches.terms():
                self._scatter(slices(box), g, factor) if box else views._add(g, False, factor)
            if views._sum is not None:
                self._add(views._sum, views._own, views._factor)
            if not self._own:  # It is a view of memory that will be used again.
                self._sum, self._own = self._sum.copy(), True
        while self._strips:
            self._scatter(*self._strips.pop(0))

    def _scatter(self, key: Any, g: Any, factor: float) -> None:
        total = self._sum = able_to_take(self._writeable(), g)
        if has_indices(key):
            np.add.at(total, key, scaled(factor, g))
        elif is_basic(key) and g.shape:
            add_in_place(total[key], factor, g)
        else:
            total[key] += scaled(factor, g)

    def _owe(self, term: Owed) -> None:
        x, dims = term
        key = id(x._mesh), x._layout, dims
        self._owed[key] = Owed(self._owed[key].array + x, dims) if key in self._owed else term

    def _writeable(self) -> Any:
        if self._sum is None:
            self._sum = self._home.zeros()
        else:
            g = self._home.receive(self._multiplied())
            if not is_array(g) or getattr(g, "_scalar", False):
                self._sum = self._home.zeros(g)
                self._sum[...] = g
            elif not (self._own or (g is not self._sum and stands_alone(g))):
                self._sum = g.copy()
            else:
                self._sum = g
        self._own = True
        return self._sum

    def _pay(self) -> None:
        if self._patches is not None or self._strips:
            self._add_patches()
        if self._owed:
            moves = [Move(x, x._layout, dims) for x, dims in self._owed.values()]
            for _, g in move_together(moves):
                self._add(g, False)
            self._owed = {}

    def _reduce(self) -> None:
        self._pay()
        while self._parts:
            self._add(self._home.place(self._parts.pop(next(iter(self._parts)))), True)

    def is_empty(self) -> bool:
        """Whether no term has come."""
        waiting = self._parts, self._owed, self._patches, self._strips
        return self._sum is None and not any(waiting)

    def value(self) -> Any:
        """The sum, for reading."""
        return scaled(*self.factored())

    def factored(self) -> tuple[float, Any]:
        """The sum as a factor of moderate size, and an array for reading."""
        self._reduce()
        if self._sum is None:
            return 1.0, self._home.zeros()
        if not 1e-3 < abs(self._factor) < 1e3:
            self._multiplied()
        return self._factor, self._home.receive(self._sum)

    def multiples(self) -> list[tuple[float, Any]]:
        """One or two pairs of a factor and an array, whose products add up to the sum."""
        if self._shared is None:
            return [self.factored()]
        return [self._shared] if self.is_empty() else [self._shared, self.factored()]

    def own(self) -> Any:
        """The sum, for writing."""
        self._reduce()
        return self._writeable()

    def terms(self) -> Iterator[Any]:
        """Arrays that add up to the sum. Some may be partial."""
        self._pay()
        yield from self._parts.values()
        if self._sum is not None:
            yield self._multiplied()

    def shrink(self, value: Any) -> None:
        """Reduce at once the terms that are larger than this rank's share of the leaf `value`."""
        moves = [(g, g._layout.partial.dims) for g in self._parts.values()]
        for g, dims in [*moves, *self._owed.values()]:
            layout = self._home.target(g._mesh, value)
            if layout is None or not set(dims).isdisjoint(dividing_dims(layout)):
                return self._reduce()
        return None


def gradients(totals: Sequence[Total], values: Sequence[Any], *, partial: bool) -> list[Any]:
    """The cotangents of the leaves `values`, which share no memory. Sums go in buckets.

    Each lies as its value does; or with `partial` as it came, and then it may be `Partial`.
    """
    moves, owners = [], []
    for total, value in zip(totals, values):
        due = [Move(x, x._layout, dims) for x, dims in total._owed.values()]
        total._owed = {}
        for key, g in [] if partial else list(total._parts.items()):
            if (layout := total._home.target(g._mesh, value)) is not None:
                due.append(Move(total._parts.pop(key), layout))
        moves += due
        owners += [total] * len(due)
    for position, g in move_together(moves):
        owners[position]._add(g, False)
    return [_left_partial(total) if partial else total._home.place(total.own()) for total in totals]


def _left_partial(total: Total) -> Any:
    if not total._parts:
        return total.own()
    part = total._parts.pop(next(iter(total._parts)))
    total._pay()
    if total._sum is None and not total._parts:
        return part
    return part + distribute(total.value(), part._mesh, part._layout)
