"""The keys and values that decoding keeps from one step to the next."""

from collections.abc import Hashable
from typing import Any

import numpy as np

import distarray as da
from distarray import DistArray
from distarray.nn.tiling import tiling_from, tiling_of


class KVCache:
    """The keys and values of earlier positions, sharded as the first ones were. It grows."""

    def __init__(self, capacity: int = 64) -> None:
        self._capacity = capacity
        self._buffers: list[Any] = []
        self._length = 0
        self._split: Hashable = None

    def __len__(self) -> int:
        return self._length

    def takes_blocks(self, split: Hashable) -> bool:
        """Whether to append this rank's plain blocks of a `split`, rather than whole arrays.

        The first call decides. None stands for a layout that gives no such blocks.
        """
        if not self._buffers:
            self._split = split
        elif self._split not in (None, split):
            raise da.LayoutError(
                "this KVCache was filled from projections with another layout; start a new one"
            )
        return self._split is not None

    def append(self, key: Any, value: Any) -> tuple[Any, Any]:
        """Add positions, and return views of all keys and all values so far. Collective."""
        start, stop = self._length, self._length + key.shape[-2]
        for old, new in zip(self._buffers or (key, value), (key, value)):
            if new.shape != (*old.shape[:-2], stop - start, old.shape[-1]):
                raise ValueError(
                    f"a key of shape {key.shape} and a value of shape {value.shape} do not "
                    f"continue a cache of shape {(*old.shape[:-2], start, old.shape[-1])}"
                )
        if not self._buffers or stop > self._capacity:
            self._capacity = self._capacity if stop <= self._capacity else 2 * stop
            grown = [_with_room(x, self._capacity) for x in self._buffers or (key, value)]
            for old, new in zip(self._buffers, grown):
                new[..., :start, :] = old[..., :start, :]
            self._buffers = grown
        keys, values = self._buffers
        keys[..., start:stop, :], values[..., start:stop, :] = key, value
        self._length = stop
        return keys[..., :stop, :], values[..., :stop, :]


def _with_room(x: Any, positions: int) -> Any:
    """An uninitialised array that is laid out as `x` is, for this many positions."""
    shape = (*x.shape[:-2], positions, x.shape[-1])
    if not isinstance(x, DistArray):
        return np.empty_like(x, shape=shape, order="C")
    boxes = tuple(
        tuple(dict.fromkeys((*box[:-2], (0, positions), box[-1]) for box in own))
        for own in tiling_of(x).boxes
    )
    return da.empty(shape, x.dtype, mesh=x.mesh, placements=tiling_from(x.mesh, shape, boxes).spec)
