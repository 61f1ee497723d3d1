"""``x.flat``: the elements of an array by their numbers in C order."""

import operator
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from distarray.arrays.dispatch import call
from distarray.graph.sharded import Sharded
from distarray.layout.grid import SMALL_BLOCK


def _on_copy(function: Callable[[Any, Any], Any]) -> Any:
    return lambda self, other: function(self.copy(), other)


class FlatIterator:
    """As ``np.flatiter``. Collective unless the array is replicated; each step is a broadcast."""

    def __init__(self, base: Any) -> None:
        self.base = base
        self.index = 0
        """The number of the next element."""

    __eq__, __ne__ = _on_copy(operator.eq), _on_copy(operator.ne)
    __lt__, __le__ = _on_copy(operator.lt), _on_copy(operator.le)
    __gt__, __ge__ = _on_copy(operator.gt), _on_copy(operator.ge)

    @property
    def coords(self) -> tuple[int, ...]:
        """The index of the next element."""
        if self.index >= len(self):
            return (*self.base.shape[:1], *[0] * (self.base.ndim - 1))
        return tuple(map(int, np.unravel_index(self.index, self.base.shape)))

    def copy(self) -> Any:
        """The elements as a new 1-D array."""
        return self.base.flatten()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.base, dtype, copy=copy).reshape(-1)

    def __len__(self) -> int:
        return int(self.base.size)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self.index >= len(self):
            raise StopIteration
        element = self.base[self.coords]
        self.index += 1
        return element

    def __getitem__(self, key: Any) -> Any:
        return call(np.take, self.base, self._numbers(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        numbers = self._numbers(key)
        if not numbers.ndim and np.ndim(value):
            raise ValueError("Error setting single item of array.")
        call(np.put, self.base, numbers, value.copy() if isinstance(value, FlatIterator) else value)

    def _numbers(self, key: Any) -> Any:
        """The numbers of the elements that `key` names. Like NumPy's, this rewinds the iterator."""
        self.index = 0
        if isinstance(key, tuple):
            if len(key) > 1:
                raise IndexError(f"flat iterator is 1-dimensional, but {len(key)} were indexed")
            key = key[0] if key else ...
        if key is Ellipsis or isinstance(key, slice):
            bounds = (slice(None) if key is Ellipsis else key).indices(len(self))
            # Numbers that every rank has need not be sent, so share them out only if they are many.
            many = len(range(*bounds)) > max(self.base._layout.largest, SMALL_BLOCK)
            return np.arange(*bounds, like=self.base if many else np.empty(0))
        if not isinstance(key, (Sharded, np.ndarray)):
            key = np.asarray(key, None if np.size(key) else np.intp)
        if key.dtype == bool and key.shape == (len(self),):
            return np.flatnonzero(key)
        if key.dtype.kind not in "iu":
            raise IndexError(
                "only integers, slices (`:`), ellipsis (`...`), integer arrays and masks of "
                f"length {len(self)} are valid indices of this flat iterator"
            )
        return key
