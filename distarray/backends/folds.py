"""Fix the order in which a large block is reduced, so that every tier gives the same bits.

The block is cut into *segments*. NumPy's loop reduces each one to a *partial*, and at the end it
reduces the partials. For a sum over all axes of a 2000 x 1200 block, each row has segments of 512,
512 and 176 elements, so there are 2000 x 3 partials. For the sums of its rows, each row is one
segment. For those of its columns, each element is one, and is added to its partial *in turn*.
These last two have NumPy's own bits. An inner product is cut as a sum is, and goes to BLAS.
"""

from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.backends import loops
from distarray.layout.boxes import Box, Shape, extents, slices
from distarray.layout.caches import cached, charge
from distarray.layout.plans.tiles import Tile, plan_tiles

SEGMENT = 512
"""The most elements in a segment, unless it is a whole row."""
WINDOW = 1 << 16
"""The most elements that the host holds at a time for a reduction."""


class Fold(NamedTuple):
    """How to reduce values of `shape`, whose axes vary in `order`, to partials of `dtype`."""

    ufunc: np.ufunc
    dtype: np.dtype[Any]
    shape: Shape
    order: tuple[int, ...]
    limit: int
    """How many of the values are held at a time, in a *window*."""
    axes: tuple[int, ...]
    """Those that are reduced within a segment, or else in turn."""
    segment: Shape
    in_turn: bool
    by_window: bool
    """Whether each window is reduced as a whole, because its rows are short."""

    @property
    def terms(self) -> int:
        """How many arrays of values it takes."""
        return terms_of(self.ufunc)

    @property
    def ends_loops(self) -> bool:
        """Whether the loop that computes the values can reduce them. A GPU's always can."""
        return not self.by_window or self.limit > WINDOW

    @property
    def keeps_rows(self) -> bool:
        """Whether each index of the outermost axis that has several has partials of its own."""
        return not self.by_window and self._outer not in self.axes

    @property
    def _outer(self) -> int:
        return next((axis for axis in self.order if self.shape[axis] > 1), 0)

    def for_rows(self, count: int) -> "Fold":
        """The same for `count` indices of the outermost axis that has several."""
        outer = self._outer
        return self._replace(shape=(*self.shape[:outer], count, *self.shape[outer + 1 :]))

    def partials(self, box: Box) -> Box:
        """The partials to which `box` contributes."""
        return tuple(
            [
                (0, 1) if self.in_turn and axis in self.axes else (start // n, -(-stop // n))
                for axis, ((start, stop), n) in enumerate(zip(box, self.segment))
            ]
        )


def terms_of(ufunc: np.ufunc | None) -> int:
    """How many arrays `ufunc` reduces together."""
    return 2 if ufunc is np.vecdot else int(ufunc is not None)


@cache
def dot_ignores_addresses(dtype: np.dtype[Any]) -> bool:
    """Whether BLAS gives the same bits wherever a segment lies. Some align their vectors first."""
    x, room = np.sin(np.arange(SEGMENT * 8.0)).astype(dtype), np.empty(SEGMENT * 8 + 16, dtype)
    results = set()
    for start in range(16):
        (moved := room[start:][: x.size])[...] = x
        rows = [each.reshape(8, SEGMENT) for each in (x, moved)]
        results.add(np.vecdot(rows[0], rows[1][::-1]).tobytes())
        results.add(np.vecdot(rows[1], rows[0][::-1]).tobytes())
    return len(results) == 1


def plan_fold(
    ufunc: np.ufunc, dtype: Any, shape: Shape, order: tuple[int, ...], axes: Shape, limit: int
) -> Fold:
    """For a reduction over `axes`. With a `limit` beyond the host's, there is just one window."""
    varying = [axis for axis in order if shape[axis] > 1]
    inner = list(varying)  # The innermost axes, which are all reduced or all kept.
    while len({axis in axes for axis in inner}) > 1:
        del inner[0]
    length = prod([shape[axis] for axis in inner])
    by_window, segment = length < loops.NARROW or limit > WINDOW, [1] * len(shape)
    if by_window:
        window = plan_tiles(shape, order, limit)[0].shape
        in_turn = any([window[axis] < shape[axis] for axis in axes])
        segment = [n if axis in axes and not in_turn else 1 for axis, n in enumerate(shape)]
    elif not (in_turn := inner[0] not in axes):
        room = length if length <= limit and inner != varying else min(SEGMENT, limit)
        for axis in reversed(inner):
            segment[axis], room = max(min(shape[axis], room), 1), room // shape[axis]
        varying = [axis for axis in inner if segment[axis] > 1]
    axes = tuple([axis for axis in varying if axis in axes])
    return Fold(ufunc, dtype, shape, order, limit, axes, tuple(segment), in_turn, by_window)


@cached
def windows(fold: Fold) -> list[tuple[Tile, tuple[slice, ...]]]:
    """Tiles of whole segments, each with the index of its partials."""
    counts = tuple([-(-n // step) for n, step in zip(fold.shape, fold.segment)])
    boxes = [
        tuple([(a * k, min(b * k, n)) for (a, b), k, n in zip(tile.box, fold.segment, fold.shape)])
        for tile in plan_tiles(counts, fold.order, fold.limit // prod(fold.segment))
    ]
    charge(1024 * len(boxes))
    return [(Tile(box, slices(box), extents(box)), slices(fold.partials(box))) for box in boxes]


def lies_as_window(fold: Fold, values: Any) -> bool:
    """Whether `fold_window` can take `values` as they are, and leaves them so."""
    if getattr(values, "shape", None) != fold.shape or values.dtype != fold.dtype:
        return False
    if fold.by_window or fold.in_turn:
        return fold.by_window and values.transpose(fold.order).flags.c_contiguous
    return _has_dense_segments(fold, values.strides)


@cached
def _has_dense_segments(fold: Fold, strides: tuple[int, ...]) -> bool:
    step = fold.dtype.itemsize
    for axis in [axis for axis in reversed(fold.order) if fold.shape[axis] > 1]:
        if strides[axis] != step if axis in fold.axes else abs(strides[axis]) < step:
            return False
        step *= fold.shape[axis] if axis in fold.axes else 1
    return True


def fold_window(fold: Fold, terms: Sequence[Any], partials: Any) -> None:
    """Reduce dense `terms` that begin at a segment. If that is in turn, it may overwrite them."""
    ufunc, dtype, order = fold.ufunc, fold.dtype, fold.order
    terms, partials = [x.transpose(order) for x in terms], partials.transpose(order)
    axes = tuple([k for k, axis in enumerate(order) if axis in fold.axes])
    if fold.by_window:
        part = loops.reduce(ufunc, terms[0], axes, dtype, True)
        if fold.in_turn:
            ufunc(partials, part, out=partials)
        else:
            partials[...] = part
    elif fold.in_turn:
        _fold_in_turn(ufunc, terms[0], axes, partials)
    else:
        outer, length = terms[0].shape[: axes[0]], prod(fold.segment)
        runs = [x.reshape(*outer, -1) for x in terms]
        partials = partials.reshape((*outer, -1), copy=False)
        count, rest = divmod(runs[0].shape[-1], length)
        reduce: Any = ufunc if len(terms) > 1 else ufunc.reduce
        if count:
            whole = [x[..., : count * length].reshape(*outer, count, length) for x in runs]
            reduce(*whole, axis=-1, out=partials[..., :count])
        if rest:
            reduce(*[x[..., None, -rest:] for x in runs], axis=-1, out=partials[..., count:])


def _fold_in_turn(ufunc: np.ufunc, values: Any, axes: tuple[int, ...], partials: Any) -> None:
    if values.shape == partials.shape:
        ufunc(partials, values, out=partials)
        return
    first = values[tuple([slice(n) for n in partials.shape])]
    ufunc(partials, first, out=first)
    if prod(values.shape[axes[-1] + 1 :]) > 1:
        ufunc.reduce(values, axes, partials.dtype, partials, keepdims=True)
    else:  # NumPy would add up a lone column in pairs.
        rows = np.moveaxis(values, axes, range(len(axes))).reshape(-1, *partials.shape)
        partials[...] = ufunc.accumulate(rows, 0, partials.dtype)[-1]
