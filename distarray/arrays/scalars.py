"""Python's scalar protocols, which let a 0-d array stand for a NumPy scalar."""

import math
import operator
import sys
from typing import Any

import numpy as np

from distarray.arrays.bytewise import note_refused_index
from distarray.arrays.dispatch import call
from distarray.graph.sharded import Sharded
from distarray.primitives.movement.redistribution import replicated


class ScalarProtocols(Sharded):
    """Conversions of one-element arrays. Local if the array is replicated, else collective."""

    def _value(self) -> Any:
        """The array as NumPy would have it; if that cannot convert anyway, a proxy for errors."""
        if self._layout.size != 1:
            return np.broadcast_to(np.zeros((), self.dtype), self.shape)
        block = self._block if self._layout.replicated else replicated(self)._block
        host = self._mesh._backend.to_host(block)
        return host[()] if self._scalar else host

    def __bool__(self) -> bool:
        return bool(self._value())

    def __int__(self) -> int:
        return int(self._value())

    def __float__(self) -> float:
        if self._scalar and self._layout.replicated and self._block.dtype.kind == "f":
            return float(self._mesh._backend.to_host(self._block))
        return float(self._value())

    def __complex__(self) -> complex:
        return complex(self._value())

    def __index__(self) -> int:
        if self._layout.shape or self.dtype.kind not in "iu":
            note_refused_index(self, sys._getframe(1))
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return operator.index(self._value())

    def _number(self, use: str) -> Any:
        if self._layout.shape:
            raise TypeError(f"{use}: a DistArray of shape {self.shape} is no scalar")
        return self._value()[()]

    def _real(self, use: str) -> float:
        value: float = self._number(use).item()
        return value

    def __hash__(self) -> int:
        return hash(self._number("unhashable type"))

    def __round__(self, ndigits: int | None = None) -> Any:
        if ndigits is None:
            return round(self._number("round"))
        self._number("round")
        return call(np.round, replicated(self), ndigits)

    def __trunc__(self) -> int:
        return math.trunc(self._real("trunc"))

    def __floor__(self) -> int:
        return math.floor(self._real("floor"))

    def __ceil__(self) -> int:
        return math.ceil(self._real("ceil"))

    def __format__(self, spec: str) -> str:
        is_number = spec or (self._scalar and self._layout.replicated)
        return format(self._number("format"), spec) if is_number else str(self)

    def is_integer(self) -> bool:
        """Whether this scalar has no fractional part."""
        return bool(self._number("is_integer").is_integer())

    def as_integer_ratio(self) -> tuple[int, int]:
        """This scalar as an exact fraction."""
        return self._real("as_integer_ratio").as_integer_ratio()

    def hex(self) -> str:
        """This floating-point scalar in hexadecimal."""
        return float.hex(self._real("hex"))

    def bit_count(self) -> int:
        """The number of ones in this integer scalar's magnitude."""
        return operator.index(self).bit_count()

    def item(self, *index: Any) -> Any:
        """One element as a Python scalar."""
        if not index:
            return self._value().item()
        position = index[0] if len(index) == 1 and isinstance(index[0], tuple) else index
        if len(position) == 1 and self.ndim != 1:
            position = np.unravel_index(range(self.size)[position[0]], self.shape)
        if len(position) != self.ndim:
            raise ValueError("incorrect number of indices for array")
        return call(operator.getitem, self, tuple(position)).item()
