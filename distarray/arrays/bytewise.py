"""Catch ``bytearray(x)``, which would take each element for a byte where NumPy gives its memory.

It tries its argument as an index, and then iterates over it without asking for its length. Code
that takes either a number or a shape tries the same two things, but does ask.
"""

from collections.abc import Iterator
from types import FrameType
from typing import Any

refused: list[tuple[int, ...]] = []
"""The last array that was tried as an index and where, until any array's length is asked for."""


def _attempt(x: Any, caller: FrameType) -> tuple[int, ...]:
    return id(x), id(caller), id(caller.f_code), caller.f_lasti


def note_refused_index(x: Any, caller: FrameType) -> None:
    """`caller` has tried `x` as an index."""
    if x.ndim == 1 and x.dtype.kind in "iu" and x.dtype.itemsize > 1:
        refused[:] = [_attempt(x, caller)]


def guarded(x: Any, caller: FrameType, elements: Iterator[Any]) -> Iterator[Any]:
    """The `elements` of `x`, unless the call that `caller` is making would use them as bytes."""
    if refused != [_attempt(x, caller)]:
        return elements
    return _unless_bytes(elements)


def _unless_bytes(elements: Iterator[Any]) -> Iterator[Any]:
    if refused:
        refused.clear()
        raise BufferError("a DistArray is no buffer; pass its tobytes() to bytearray")
    yield from elements
