"""The keys and values that decoding keeps from one step to the next."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.errors import LayoutError
from distarray.graph.sharded import allocate
from distarray.layout.box_layout import box_layout
from distarray.layout.grid import GridLayout, replicated_layout


class KVCache:
    """The keys and values of earlier positions, sharded as the first ones were. It grows.

    Parameters
    ----------
    capacity : int
        The number of positions that it has room for at first.

    Examples
    --------
    >>> cache = da.nn.KVCache()
    >>> for _ in range(3):
    ...     y = da.nn.causal_self_attention(np.ones((1, 1, 12)), heads=2, cache=cache)
    >>> len(cache)
    3
    """

    def __init__(self, capacity: int = 64) -> None:
        self._capacity = capacity
        self._buffers: list[Any] = []
        self._length = 0
        self._split: GridLayout | None = None

    def __len__(self) -> int:
        return self._length

    def _split_as(self, split: GridLayout | None) -> Any:
        """How rows and heads are split when the cache holds a rank's bare blocks.

        The first call decides. None stands for plain arrays.
        """
        if not self._length:
            self._split = split
        if self._split is None:
            return split and replicated_layout(split.mesh_shape, split.shape)
        if split is None and self._split.replicated:
            return None
        filled = self._split.mesh_shape, self._split.shape
        if split is None or (split.mesh_shape, split.shape) != filled:
            raise LayoutError(
                "this KVCache was filled from projections with another layout or shape; "
                "start a new one"
            )
        return self._split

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
    layout = x._layout.reduced
    if isinstance(layout, GridLayout):
        return allocate(DistArray, x._mesh, layout.with_axis(x.ndim - 2, positions), x.dtype)
    held = [dict.fromkeys([(*b[:-2], (0, positions), b[-1]) for b in own]) for own in layout.held]
    return allocate(DistArray, x._mesh, box_layout(layout.mesh_shape, shape, held), x.dtype)
