"""What the forward pass leaves for the backward one: a graph of nodes, and the values they need."""

import sys
from collections.abc import Callable, Sequence
from enum import Enum, auto
from itertools import count
from typing import Any, Literal, NoReturn, Protocol
from weakref import ref

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.trees import leaves, map_some
from distarray.errors import UnsupportedError
from distarray.supervision.callers import locate_call

clock = count(1)
"""Orders tapes, nodes, arrays and writes."""

_HELD_ELEMENTS, _HELD_RATIO = 1 << 16, 4
"""A constant is held, not copied, if it is this large and outweighs the traced arrays this much."""


Takes = Literal["value", "multiple", "own", "terms", "list"]


class NotDifferentiableError(UnsupportedError):
    """Going on would drop a gradient."""


def refuse(message: str) -> NoReturn:
    """Raise, naming the program's line."""
    raise NotDifferentiableError(f"{locate_call(sys._getframe(1))}: {message}")


def is_array(x: Any) -> bool:
    """Whether `x` is an array of any library, and so may change. NumPy's scalars cannot."""
    return hasattr(type(x), "__array_function__")


def is_inexact(x: Any) -> bool:
    """Whether `x` is an array or NumPy scalar that can have a gradient."""
    dtype = getattr(x, "dtype", None)
    if not isinstance(dtype, np.dtype) or not (is_array(x) or isinstance(x, np.generic)):
        return False
    return dtype.kind in "fc" or dtype.name == "bfloat16"


def innermost(x: Any) -> Any:
    """The untraced array that stands behind `x`, for its metadata."""
    while isinstance(x, Variable):
        x = x._value
    return x


class Node:
    """One value of the forward pass. `pullback` turns its cotangent into a term for each parent.

    It `takes` the whole "value" to read, any "multiple" of that, the value to "own" and write to,
    the "terms" one by one and perhaps partial, or the "list" of all that was passed to it. A leaf
    has no pullback.
    """

    __slots__ = ("home", "order", "parents", "pullback", "takes")

    def __init__(
        self,
        home: Any,
        parents: Sequence["Node | None"] = (),
        pullback: Callable[[Any], Sequence[Any]] | None = None,
        takes: Takes = "value",
    ) -> None:
        self.order, self.home, self.parents = next(clock), home, parents
        self.pullback, self.takes = pullback, takes


class Memory(Enum):
    """Who else can reach the elements of a traced array."""

    OWN = auto()
    BORROWED = auto()
    """They must not change, so the first write goes to a copy."""
    SHARED = auto()
    """The caller may change them unseen."""
    ESCAPED = auto()
    """The program may also read them unseen, so nothing with a gradient may be written there."""


class Variable:
    """The state of a traced array. It has no node while it depends on no differentiated argument.

    A view has a `_step`, which makes it again from its `_parent` once their `_root` has been
    written to. Only roots keep `_memory`, `_readers` and `_born`.
    """

    __slots__ = (
        "_born",
        "_memory",
        "_node",
        "_parent",
        "_readers",
        "_root",
        "_step",
        "_tape",
        "_value",
        "_version",
    )

    def __init__(self, tape: "Tape", value: Any, node: Node | None, memory: Memory) -> None:
        self._tape, self._value, self._node, self._memory = tape, value, node, memory
        self._root: Variable | None = None
        self._parent: Any = None
        self._step: Any = None
        self._readers: list[ref[Kept]] = []
        self._version = self._born = next(clock)


def root_of(x: Variable) -> Variable:
    """The traced array that owns the elements of `x`."""
    return x if x._root is None else x._root


class Kept:
    """A value for the backward pass, as it was when it was kept."""

    __slots__ = ("__weakref__", "value")

    def __init__(self, value: Any) -> None:
        self.value = value

    def get(self) -> Any:
        return self.value


def save_readers(root: Variable) -> None:
    """Copy what has been kept of `root`, which is about to change."""
    copies: dict[int, tuple[Any, Any]] = {}
    for kept in [kept for reader in root._readers if (kept := reader()) is not None]:
        if id(kept.value) not in copies:
            copies[id(kept.value)] = kept.value, kept.value.copy()
        kept.value = copies[id(kept.value)][1]
    root._readers = []


class Region(Protocol):
    """A stretch of the forward pass whose values are computed again, not kept."""

    start: int

    def touch(self, root: Variable) -> None:
        """An older array is being read or written."""

    def keep(self, make: Callable[[], Kept]) -> Kept:
        """``make()``, or a stand-in for it."""

    def forget(self) -> None:
        """The backward pass has left the region."""


class Tape:
    """One differentiation. Its arrays act as ordinary ones once it is no longer `live`."""

    def __init__(self, kind: type[Variable], *, lasting: bool) -> None:
        self.kind, self.level, self.live = kind, next(clock), True
        self.lasting = lasting
        """Whether the backward pass may come after the program has got control back."""
        self.regions: list[Region] = []
        self.recomputed: list[Region] = []
        self.held = Held()

    def wrap(self, value: Any, node: Node | None = None, memory: Memory = Memory.OWN) -> Any:
        """`value` as a traced array."""
        return self.kind(self, value, node, memory)

    def traces(self, x: Any) -> bool:
        """Whether `x` is one of this tape's arrays."""
        return isinstance(x, Variable) and x._tape is self

    def keep(self, x: Any, scale: int) -> Kept:
        """Keep `x`, which has just been read by an operation on traced arrays of size `scale`."""
        if not is_array(x) and not any(map(is_array, leaves(x))):
            return Kept(list(x) if type(x) is list else x)
        return self.keep_made(lambda: self.protect(x, scale))

    def keep_sparse(self, matrix: Any) -> Kept:
        """Keep a constant sparse matrix."""
        large = matrix.nnz >= _HELD_ELEMENTS and not self.lasting
        held = large and self.held.add(getattr(matrix, "data", None))
        return self.keep_made(lambda: Kept(matrix if held else matrix.copy()))

    def keep_made(self, make: Callable[[], Kept]) -> Kept:
        """``make()``, unless a region will compute it again."""
        return self.regions[-1].keep(make) if self.regions else make()

    def protect(self, x: Any, scale: int) -> Kept:
        """`keep`, whatever region this is in."""
        if self.traces(x) and root_of(x)._memory in (Memory.OWN, Memory.BORROWED):
            kept = Kept(x._value)
            root_of(x)._readers.append(ref(kept))
            return kept
        return Kept(map_some(is_array, lambda each: self._constant(each, scale), x))

    def _constant(self, x: Any, scale: int) -> Any:
        x = x._value if self.traces(x) else x
        if x in self.held or not is_array(x):
            return x
        large = x.size >= max(_HELD_ELEMENTS, _HELD_RATIO * scale)
        return x if large and not self.lasting and self.held.add(x) else x.copy()


class Held:
    """Arrays that are read-only for a while, which saves copying them."""

    def __init__(self) -> None:
        self._arrays: dict[int, Any] = {}

    def __contains__(self, x: Any) -> bool:
        return id(x) in self._arrays

    def add(self, x: Any) -> bool:
        """Hold `x` and its base, and tell whether they are read-only now."""
        if not isinstance(x, (np.ndarray, DistArray)):
            return False
        for each in (x, x.base):
            if isinstance(each, (np.ndarray, DistArray)) and each.flags.writeable:
                if not _can_be_let_go(each):
                    return False
                _set_writeable(each, False)
                self._arrays[id(each)] = each
        return True

    def release(self) -> None:
        """Make them writeable again."""
        for x in sorted(self._arrays.values(), key=lambda x: is_array(x.base)):
            _set_writeable(x, True)
        self._arrays.clear()


def _can_be_let_go(x: Any) -> bool:
    """NumPy makes an array writeable only if it can tell that the memory's owner is."""
    try:
        _set_writeable(x, True)
    except ValueError:
        return False
    return True


def _set_writeable(x: Any, allowed: bool) -> None:
    if isinstance(x, DistArray):
        x._writeable = allowed
    else:
        x.flags.writeable = allowed
