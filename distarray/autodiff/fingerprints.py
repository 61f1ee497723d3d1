"""Tell whether two runs of a function made the same calls on the same operands."""

from collections.abc import Sequence
from typing import Any
from zlib import crc32

import numpy as np

from distarray.autodiff.keeping import checksum, is_sharded, is_sparse, sparse_parts
from distarray.autodiff.tape import Memory, Tape, Unread, Variable, innermost, is_array, root_of
from distarray.comm.mesh import DeviceMesh

_LITERALS = (int, float, complex, str, slice, range, type(...), np.dtype, type)


class Fingerprint:
    """A checksum of all that decides the values of a region's traced arrays.

    An operand that the trace has computed enters by its number, which costs nothing. Only what
    comes from outside enters by its contents: constants, keys, scalars and settings.
    """

    def __init__(self, tape: Tape) -> None:
        self._tape, self._first, self.value = tape, tape.count, 0
        self.meshes: dict[DeviceMesh, None] = {}
        """Those of the arrays of which this rank has seen only its part."""

    def add(self, things: Sequence[Any]) -> None:
        """Take in the function and the arguments of one call."""
        for x in things:
            if isinstance(x, Unread):
                self._add_number(x.target)
            elif not self._tape.traces(x):
                self._add_constant(x)
            else:
                self._add_number(x)
                root = root_of(x)
                exposed = root._number < self._first or root._memory is Memory.ESCAPED
                if x._node is None and exposed:
                    self._add_constant(x)

    def _add_number(self, x: Variable) -> None:
        self._add_text(f"older {x._number}" if x._number < self._first else x._number - self._first)

    def _add_constant(self, x: Any) -> None:
        x = innermost(x)
        if is_array(x) or isinstance(x, np.generic):
            self._add_text((x.shape, x.dtype.str))
            if not x.dtype.hasobject:
                self.value = checksum(x, self.value)
            if is_sharded(x):
                self.meshes[x._mesh] = None
        elif is_sparse(x):
            self.add(sparse_parts(x))
            if hasattr(x, "_stored"):
                self.meshes[x._stored.mesh] = None
        else:
            self._add_text(x if isinstance(x, _LITERALS) else getattr(x, "__name__", type(x)))

    def _add_text(self, x: Any) -> None:
        self.value = crc32(f"{x!r},".encode(), self.value)
