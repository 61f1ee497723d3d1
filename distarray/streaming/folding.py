"""Reduce unread arrays in one pass: each rank merges its own slabs, and then the ranks merge."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import DType
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import assemble
from distarray.io.memory import check_room
from distarray.io.progress import progress
from distarray.io.sources import Region, region_of
from distarray.layout.box_layout import box_layout
from distarray.layout.boxes import Box, Shape, extents, whole
from distarray.primitives.movement.redistribution import arranged
from distarray.streaming import passes, slabs
from distarray.streaming.arrays import layout_for
from distarray.streaming.formulas import Axes, Formula, Grain, Mapped
from distarray.streaming.rearranging import place_in

_SMALL_SLABS = 4
"""A result of more slabs than this is not held whole by each rank, if that can be helped."""


class Total(NamedTuple):
    """One of the results of a fold."""

    merge: np.ufunc
    dtype: DType


class Fold(Mapped):
    """A `kernel` that reduces slabs of operands to a part of each of the `totals`.

    `shape` has the axes that are `kept`, in the order of the results, and then those that are
    reduced. The parts have the kept axes, and then `extra` ones, such as a histogram's bins.
    """

    def __init__(
        self,
        kernel: Callable[..., Sequence[Any]],
        operands: Sequence[Formula],
        axes: Sequence[Axes],
        shape: Sequence[int],
        kept: int,
        totals: Sequence[Total],
        extra: Shape = (),
    ) -> None:
        super().__init__(kernel, operands, axes, shape, np.dtype([]))
        self._kept_axes, self._totals, self._extra = kept, totals, extra
        self._result = (*self.shape[:kept], *extra)
        self._state_bytes = prod(self._result) * sum([total.dtype.itemsize for total in totals])

    def compute(self, region: Region, *values: Any) -> Any:
        with np.errstate(**self.errors):
            return self.kernel(*values)

    def _shared_axis(self, ranks: int) -> int:
        """The axis along which the ranks divide the work."""
        read = [own for x, own in zip(self.operands, self.axes) if x.files]
        is_small = self._state_bytes <= _SMALL_SLABS * slabs.SLAB_BYTES

        def merit(axis: int) -> tuple[int, ...]:
            length, grain = self.shape[axis], self.grains[axis]
            return (
                min(length, ranks),
                all([axis in own for own in read]),  # Or all ranks would read some operand.
                min(-(-length // grain.chunk), ranks),
                is_small or axis < self._kept_axes,
                grain.sharded,
                grain.step,
            )

        return max(range(len(self.shape)), key=merit)

    def _shares(self, axis: int, ranks: int) -> list[Box]:
        """Those of the first ranks; the others have none."""
        length, box = self.shape[axis], whole(self.shape)
        unit = self.chunk[axis] if length >= ranks * self.chunk[axis] else 1
        count = -(-length // unit)
        edges = {min(count * rank // ranks * unit, length) for rank in range(ranks + 1)}
        return [(*box[:axis], cut, *box[axis + 1 :]) for cut in pairwise(sorted(edges))]

    def results(self, mesh: DeviceMesh, slab_bytes: int = 0) -> list[DistArray]:
        """The totals. Collective. They stay sharded if the sharded axis is not reduced."""
        kept, axis = self._kept_axes, self._shared_axis(mesh.size)
        shares = self._shares(axis, mesh.size)
        boxes = [(*share[:kept], *whole(self._extra)) for share in shares]
        shape = self._result
        if axis >= kept:  # Each rank has a part of every element. The parts are stacked.
            boxes = [((rank, rank + 1), *box) for rank, box in enumerate(boxes)]
            shape = (len(shares), *shape)
        held = [boxes[rank : rank + 1] for rank in range(mesh.size)]
        layout = box_layout(mesh._shape, shape, held)
        state = np.dtype([(str(k), total.dtype) for k, total in enumerate(self._totals)])
        check_room(f"a reduction of {passes.name_of(self.operands[0])}", mesh, layout, state)
        passes.keep_what_fits(mesh, self, layout.largest * state.itemsize)
        states = self._merged(mesh, shares[mesh._rank : mesh._rank + 1], slab_bytes)
        passes.verify(mesh, self)

        grains = (*self.grains[:kept], *[Grain()] * len(self._extra))
        wanted = layout_for(mesh, self._result, grains, replicate=True)
        results = []
        for merge, dtype in self._totals:
            own = [states.pop(0).reshape(extents(box)) for box in held[mesh._rank]]
            total = assemble(DistArray, mesh, layout, own, dtype)
            if axis >= kept:
                total = merge.reduce(total, 0, None if dtype.kind in "mM" else dtype)
            results.append(arranged(total, wanted) if total.ndim else total)
        return results

    def _merged(self, mesh: DeviceMesh, own: Sequence[Box], slab_bytes: int) -> list[Any]:
        kept, share = self._kept_axes, region_of(own[0] if own else ((0, 0),) * len(self.shape))
        shape = (*map(len, share[:kept]), *self._extra)
        states = [np.empty(shape, total.dtype) for total in self._totals]

        def take(region: Region, parts: Sequence[Any]) -> None:
            place = place_in(share[:kept], region[:kept])
            is_first = all([a[0] == b[0] for a, b in zip(region[kept:], share[kept:])])
            for state, part, total in zip(states, parts, self._totals):
                if is_first:
                    state[place] = part
                else:
                    total.merge(state[place], part, out=state[place])
            advance(prod(map(len, region)))

        label = f"reducing {passes.name_of(self.operands[0])}"
        with progress(label, prod(map(len, share)), mesh._rank) as advance:
            passes.run(mesh, slabs.cut(self, share, slab_bytes), take, self)
        return states


def summing(dtype: DType) -> Total:
    """A sum over many slabs, which is kept in double precision so that it loses no digits."""
    return Total(np.add, np.promote_types(dtype, float) if dtype.kind in "fc" else dtype)
