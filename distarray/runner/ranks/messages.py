"""What rank 0 tells the others.

A call is the tuple ``(site, function, args, places, kwargs, first, agreed, dropped, news)``:

- `site` and `function` are numbers, which `news` explains the first time.
- The `args` at `places` are the numbers of arrays. Elsewhere, a `Remote` unpickles as its array.
- The arrays that the call makes are numbered from `first`, and those in `dropped` have died.
- If it is `agreed`, the ranks tell each other how it went.
"""

import io
import pickle
import sys
from typing import Any

from distarray.debug.authorship import is_own

WAKE, JOIN, FAILED, END = b"w", b"j", b"f", b"e"
"""Load the engine; make the mesh; rank 0 has raised in the last call; the script is over."""

SITE, FUNCTION, CONTEXT = range(3)
"""The kinds of news."""

held: dict[int, Any] = {}
"""On the other ranks, the arrays by their numbers."""


def look_up(number: int) -> Any:
    """The array `number`."""
    return held[number]


class Remote:
    """Rank 0's hold on an array that all ranks have. The others keep it until `life` dies."""

    __slots__ = ("_life", "array", "number", "source", "views")

    def __init__(self, array: Any, number: int, source: Any, life: object) -> None:
        self.array, self.number, self._life = array, number, life
        self.source = source
        """The operand that the array is, or is a view of; else None."""
        self.views: dict[Any, Remote] = {}
        """Those that the ranks keep of it, by their keys."""

    def __reduce__(self) -> Any:
        return look_up, (self.number,)


class Unsent:
    """An argument that is `value` on rank 0, and None on the others."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __reduce__(self) -> Any:
        return type(None), ()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_class = isinstance(value, type) and value is not slice
        if is_class and is_own(getattr(sys.modules.get(value.__module__), "__dict__", {})):
            raise pickle.PicklingError(f"only rank 0 has the script's class {value.__name__}")
        return NotImplemented


_pickler = _Pickler(_pickled := io.BytesIO(), 5)


def pack(call: tuple[Any, ...]) -> bytes:
    """`call` as it travels. Raises if the other ranks could not unpickle it. Have the turn."""
    try:
        _pickler.dump(call)
        return _pickled.getvalue()
    finally:
        _pickler.memo = {}  # ``clear_memo`` would keep, and sweep, the largest table so far.
        _pickled.truncate(_pickled.seek(0))


def memory_order(array: Any) -> list[int]:
    """The axes, from the one with the longest stride to the one with the shortest."""
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


def rebuilt(nest: Any, items: list[Any]) -> Any:
    """A list or a tuple of the class of `nest`."""
    return nest._make(items) if hasattr(nest, "_make") else type(nest)(items)


def opened(value: Any) -> Any:
    """An argument as rank 0's own call takes it."""
    if type(value) is Remote:
        return value.array
    if type(value) is tuple or type(value) is list:
        return type(value)(map(opened, value))
    if type(value) is dict:
        return {key: opened(item) for key, item in value.items()}
    return value.value if type(value) is Unsent else value
