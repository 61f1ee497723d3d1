"""Cotangents of large slices, as in a stencil, added up in one pass.

Adding each into its place would take a pass over memory apiece. Padded with zeros, they are instead
shifted views of the whole shape, whose sum the engine fuses.
"""

from collections.abc import Iterator
from math import prod
from types import EllipsisType
from typing import Any
from weakref import ref

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, Shape, slices, volume, whole
from distarray.layout.caches import cached
from distarray.layout.plans.growth import grown_layout

_SLICING = frozenset([slice, EllipsisType])
_LEAST_MARGIN = 2
"""A long axis gets this margin at least, so that one padded copy serves differences along any."""
_MOST_SPARE = 4


def large_box(key: Any, shape: Shape) -> Box | None:
    """The box that `key` selects, if it is most of an array of `shape` and `key` is slices."""
    items = key if type(key) is tuple else (key,)
    if not _SLICING.issuperset(kinds := list(map(type, items))):
        return None
    if EllipsisType in kinds:
        at = kinds.index(EllipsisType)
        items = (*items[:at], *[slice(None)] * (len(shape) - len(items) + 1), *items[at + 1 :])
    return _large_box(tuple(map(slice.indices, items, shape)), shape)


@cached
def _large_box(indices: tuple[tuple[int, int, int], ...], shape: Shape) -> Box | None:
    box = tuple([(start, max(start, stop)) for start, stop, _ in indices])
    box += whole(shape[len(box) :])
    is_dense = all([step == 1 for *_, step in indices])
    return box if is_dense and 2 * volume(box) > prod(shape) else None


def frame(box: Box, shape: Shape) -> Iterator[tuple[slice, ...]]:
    """The indices of strips that cover what `box` leaves of an array."""
    for axis, (start, stop) in enumerate(box):
        for cut in (0, start), (stop, shape[axis]):
            if cut[0] < cut[1]:
                yield slices((*box[:axis], cut, *whole(shape[axis + 1 :])))


def scaled(factor: float, x: Any) -> Any:
    """``factor * x``, or `x` itself if that is the same."""
    return x if factor == 1 else -x if factor == -1 else factor * x


def plus(total: Any, factor: float, x: Any) -> Any:
    """``total + factor * x``, where None is a total of nothing."""
    if total is None:
        return scaled(factor, x)
    return total - x if factor == -1 else total + scaled(factor, x)


def add_in_place(total: Any, factor: float, x: Any) -> None:
    """``total += factor * x``."""
    if factor == -1:
        total -= x
    else:
        total += scaled(factor, x)


class Padded:
    """Room for an array like `x` between margins of zeros. It can be filled again and again."""

    def __init__(self, x: DistArray, margins: Shape) -> None:
        inner = tuple([(margin, margin + n) for margin, n in zip(margins, x.shape)])

        def clear_margins(block: Any, box: Box) -> None:
            for axis, ((start, stop), (first, _)) in enumerate(zip(inner, box)):
                for cut in slice(max(start - first, 0)), slice(max(stop - first, 0), None):
                    block[(slice(None),) * axis + (cut,)] = 0

        shape = tuple([n + 2 * margin for n, margin in zip(x.shape, margins)])
        layout = grown_layout(x._layout, shape, margins)
        self._array = generate(x._mesh, layout, x.dtype, clear_margins)
        self._views: dict[tuple[Box, Shape], DistArray] = {}
        self.inner, self.margins = self._array[slices(inner)], margins
        self.kind, self.source, self.users = (x._mesh, x._layout, x.dtype, margins), ref(x), 0

    def view(self, box: Box, shape: Shape) -> DistArray:
        """An array of `shape` that has the contents in `box`, and is zero elsewhere."""
        if (box, shape) not in self._views:
            starts = [margin - start for margin, (start, _) in zip(self.margins, box)]
            seen = tuple([slice(start, start + n) for start, n in zip(starts, shape)])
            self._views[box, shape] = self._array[seen]
        return self._views[box, shape]


@cached
def _margins(inner: Shape, shape: Shape) -> Shape:
    return tuple([max(n - m, min(_LEAST_MARGIN, m // 64)) for n, m in zip(shape, inner)])


class Pads:
    """The padded arrays of one backward pass. Later time steps use those of earlier ones again."""

    def __init__(self) -> None:
        self._busy: list[Padded] = []
        self._spare: list[Padded] = []

    def holding(self, x: DistArray, shape: Shape) -> Padded | None:
        """The padded copy of `x` that has views of `shape`, if there is one."""
        for each in self._busy:
            if each.source() is x and each.margins == _margins(x.shape, shape):
                return each
        return None

    def fill(self, x: DistArray, shape: Shape) -> Padded:
        """Make a padded copy of `x`. If `x` is deferred, it is stored only there."""
        margins = _margins(x.shape, shape)
        kind = x._mesh, x._layout, x.dtype, margins
        if fitting := [each for each in self._spare if each.kind == kind]:
            self._spare.remove(fitting[-1])
        padded = fitting[-1] if fitting else Padded(x, margins)
        padded.inner[...], padded.source = x, ref(x)
        self._busy.append(padded)
        return padded

    def free(self) -> None:
        """Take back the padded arrays that no sum still needs."""
        self._spare += [each for each in self._busy if not each.users]
        del self._spare[:-_MOST_SPARE]
        self._busy = [each for each in self._busy if each.users]


class Patches:
    """Terms of an array with `layout`, each of which is zero outside a large box."""

    def __init__(self, layout: Layout, pads: Pads) -> None:
        self._layout, self._pads = layout, pads
        self._bare: dict[int, tuple[Box, float, DistArray]] = {}
        """The arrays that have come for one box alone, by their ``id``."""
        self._sums: dict[Box, DistArray] = {}
        self._padded: dict[tuple[Padded, Box], float] = {}

    def __len__(self) -> int:
        return len(self._bare) + len(self._sums) + len(self._padded)

    def add(self, box: Box, factor: float, x: DistArray) -> None:
        """Take ``factor * x`` in `box`. An array is padded once it comes for a second box."""
        padded = self._pads.holding(x, self._layout.shape)
        first_box, first_factor, _ = self._bare.pop(id(x), (box, 0.0, x))
        if first_box != box:
            padded = padded or self._pads.fill(x, self._layout.shape)
            self._place(padded, first_box, first_factor)
        else:
            factor += first_factor
        if padded:
            self._place(padded, box, factor)
        else:
            self._bare[id(x)] = box, factor, x
        # A coefficient that each time step slices alike must not hold a term from every step.
        boxes = {*self._sums, *[own for own, _, _ in self._bare.values()]}
        if (self._sums or len(self._bare) > 2) and not self._padded and len(boxes) == 1:
            self._add_up()

    def _add_up(self) -> None:
        """Add the bare arrays of each box to each other."""
        old = set(self._sums)
        for box, factor, x in self._bare.values():
            if box in old:
                add_in_place(self._sums[box], factor, x)
            else:
                self._sums[box] = plus(self._sums.get(box), factor, x)
        self._bare = {}

    def _place(self, padded: Padded, box: Box, factor: float) -> None:
        padded.users += (padded, box) not in self._padded
        self._padded[padded, box] = self._padded.get((padded, box), 0.0) + factor

    def terms(self) -> Iterator[tuple[Box | None, float, DistArray]]:
        """Give up the terms, as views of the whole shape, or else as one array with its box.

        The views must be read before the next array is padded.
        """
        self._add_up()
        sums, self._sums = self._sums, {}
        if len(sums) == 1 and not self._padded:
            box, total = sums.popitem()
            yield box, 1.0, total
            return
        for box in list(sums):
            self._place(self._pads.fill(sums.pop(box), self._layout.shape), box, 1.0)
        views = []
        for (padded, box), factor in self._padded.items():
            padded.users -= 1
            views.append((None, factor, padded.view(box, self._layout.shape)))
        self._padded = {}
        self._pads.free()
        # Their sum lies as its first term does. Equal factors stand together, to be taken out.
        views.sort(key=lambda each: (each[2]._layout is not self._layout, abs(each[1])))
        yield from views
