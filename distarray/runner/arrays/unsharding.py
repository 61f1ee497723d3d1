"""Move an array into one buffer on every rank, for a subclass that is to share its memory."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.errors import UnsupportedError
from distarray.graph.links import Link
from distarray.graph.sharded import placed_blocks, replicate
from distarray.graph.storage import become, storage_of, writing
from distarray.layout.boxes import slices
from distarray.primitives.movement.gathering import check_gather
from distarray.runner.arrays.mirrors import Mirror


class _Remains(Mirror):
    """The old blocks, which earlier views still use. The buffer is written to unseen."""

    def __init__(self, base: DistArray) -> None:
        super().__init__(base)
        self._seen = [block.copy() for _, block in placed_blocks(self._blocks)]

    def complete(self, x: Any) -> None:
        for (box, block), seen in zip(placed_blocks(self._blocks), self._seen):
            if (now := self.whole[slices(box)]).tobytes() != seen.tobytes():
                with writing(self._blocks):
                    block[...] = seen[...] = now

    def note_write(self) -> None:
        self.whole[...] = self._blocks.to_numpy()
        for (box, _), seen in zip(placed_blocks(self._blocks), self._seen):
            seen[...] = self.whole[slices(box)]

    def note_loan(self) -> None:
        pass


def whole_in_place(x: DistArray, kind: type) -> Any:
    """NumPy's own array, whose memory `x` and its relatives share from now on. Collective."""
    if x._layout.replicated:
        return x.to_local()
    base, storage = x if x._base is None else x._base, storage_of(x)
    check_gather(base.nbytes, f"viewing a DistArray as a {kind.__name__}")
    remains, view = storage.pending, None
    if isinstance(remains, _Remains):
        view = remains.view_of(x)
    elif base._storage is storage and base.flags.forc and not isinstance(remains, Link):
        remains = _Remains(base)
        if (view := remains.view_of(x)) is not None:
            storage.pending = remains
            if base is not x:
                become(base, replicate(DistArray, x._mesh, remains.whole))
    if view is None:
        raise UnsupportedError(
            f"a {kind.__name__} cannot share the memory of this distributed array, which has been "
            "reshaped or reordered; make it of a copy()"
        )
    view = view[...]
    view.flags.writeable = x._writeable
    become(x, replicate(DistArray, x._mesh, view))
    return np.asarray(view)
