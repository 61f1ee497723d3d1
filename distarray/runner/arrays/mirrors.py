"""A whole copy of a large array on every rank, for as long as a loop picks through it.

Picks read and write the copy, and send nothing. The blocks catch up when they are next read, which
is local too. Any other write ends the mirror. All ranks make the same picks and writes, so they
begin and end it together.
"""

from typing import Any
from weakref import ref

import numpy as np
from numpy.lib.array_utils import byte_bounds

from distarray.arrays import small
from distarray.arrays.array import DistArray
from distarray.backends.host import HOST
from distarray.graph.loans import is_on_loan
from distarray.graph.sharded import placed_blocks
from distarray.graph.storage import Pending, storage_of, writing
from distarray.layout.box_layout import Layout
from distarray.layout.boxes import Box, intersect, slices, whole, within
from distarray.layout.grid import GridLayout
from distarray.settings import CHECK, config

_BYTES_PER_PICK = 1 << 14
"""A gather moves about this much in the time of one pick without a mirror."""
_FEWEST_PICKS = 16
_LONGEST_JOURNAL = 64


class Mirror(Pending):
    """What the storage of `base` waits for: the writes that only the copy has had."""

    def __init__(self, base: DistArray) -> None:
        self.whole = np.asarray(base.to_numpy(), order="F" if base.flags.fnc else "C")
        self.views: dict[int, tuple[Any, Layout, Any]] = {}
        """By an array's ``id``: the same view of the copy or None, and its layout."""
        self.journal: list[tuple[Any, Any]] = []
        """The view and the key of each write since the blocks caught up. A full one means all."""
        self._blocks = base._make(base._mesh, base._layout, base._block)
        self._storage = ref(storage_of(base))
        self.register(base, self.whole)

    def register(self, x: DistArray, view: Any) -> Any:
        """Note that `view` of the copy has the elements of `x`."""
        views, key = self.views, id(x)
        views[key] = view, x._layout, ref(x, lambda _: views.pop(key, None))
        return view

    def view_of(self, x: DistArray) -> Any:
        """`x` in the copy, or None. Collective the first time, unless `x` has been picked."""
        known = self.views.get(id(x))
        if known and known[1].shape == x._layout.shape:
            return known[0]
        if not small.in_step():
            return None
        offsets = set(x._mesh._transport.all_gather_objects(self._offset(x))) - {None}
        if len(offsets) != 1 or min(offsets) < 0:
            return self.register(x, None)
        flat = self.whole.reshape(-1, order="A")
        return self.register(x, np.ndarray(x.shape, x.dtype, flat, min(offsets), x.strides))

    def _offset(self, x: DistArray) -> int | None:
        """Where `x` begins in the copy, as the address of this rank's block tells; else -1."""
        if not isinstance(x._layout, GridLayout):
            return -1
        own = [(box, block) for box, block in placed_blocks(x) if block.size]
        for (box, block), (base_box, base) in zip(own, placed_blocks(self._blocks)):
            rest, offset = HOST.address(block) - HOST.address(base), 0
            for axis in sorted(range(base.ndim), key=lambda axis: -base.strides[axis]):
                index, rest = (
                    divmod(rest, base.strides[axis]) if base.shape[axis] > 1 else (0, rest)
                )
                offset += (base_box[axis][0] + index) * self.whole.strides[axis]
            starts = sum([start * step for (start, _), step in zip(box, x.strides)])
            return int(offset + rest - starts)
        return None

    def note_pick(self, x: DistArray, view: Any, key: Any) -> None:
        """``view[key]``, which stands for ``x[key]``, has been written to."""
        x._storage.version += 1
        if len(self.journal) < _LONGEST_JOURNAL:
            self.journal.append((view, key))

    def complete(self, x: Any) -> None:
        if not self.journal:
            return
        changed, self.journal = self._changed(), []
        with writing(self._blocks):
            for box, block in placed_blocks(self._blocks):
                for part in filter(None, [intersect(each, box) for each in changed]):
                    block[within(part, box)] = self.whole[slices(part)]

    def _changed(self) -> set[Box]:
        """For each write, the rows that it lies in."""
        everything = whole(self.whole.shape)
        if len(self.journal) == _LONGEST_JOURNAL:
            return {everything}
        axis, origin = int(np.argmax(self.whole.strides)), HOST.address(self.whole)
        step, boxes = self.whole.strides[axis], set()
        for view, key in self.journal:
            items = key if type(key) is tuple else (key,)
            low, high = byte_bounds(view[items if ... in items else (*items, ...)])
            rows = (low - origin) // step, -((origin - high) // step)
            boxes.add((*everything[:axis], rows, *everything[axis + 1 :]))
        return boxes

    def note_write(self) -> None:
        self.views.clear()
        if (storage := self._storage()) and storage.pending is self:
            storage.pending = None

    note_loan = note_write


def count_pick(x: DistArray) -> None:
    """Mirror `x` once its picks have cost as much as that will. Collective."""
    base: Any = x if x._base is None else x._base
    picks = vars(base)["_picks"] = vars(base).get("_picks", 0) + 1
    if picks >= _FEWEST_PICKS and picks * _BYTES_PER_PICK >= base.nbytes and small.in_step():
        base._picks = 0
        if _can_be_mirrored(base) and x._storage is base._storage:
            small.left_plain("a loop that picks through a large array")
            base._storage.pending = Mirror(base)


def _can_be_mirrored(base: DistArray) -> bool:
    layout, mesh = base._layout, base._mesh
    if CHECK or mesh._backend is not HOST or base.nbytes > config.gather_limit:
        return False
    if type(layout) is not GridLayout or layout.replicated or layout.partial or layout.owners:
        return False
    if storage_of(base).pending or base.dtype.kind not in "biufc" or not base.flags.forc:
        return False
    block = base._block
    usable = not block.size or (min(block.strides) > 0 and not is_on_loan(id(HOST.root(block))))
    return all(mesh._transport.all_gather_objects(usable))
