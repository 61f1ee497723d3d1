"""What the forward pass leaves for the backward one: a graph of nodes, and the values they need."""

import sys
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from itertools import count
from threading import get_ident
from typing import Any, Literal, NoReturn, Protocol
from weakref import ref

import numpy as np

from distarray.arrays.nests import leaves, map_some
from distarray.arrays.tracing import RecordedArray
from distarray.autodiff.differences import origin_of
from distarray.autodiff.keeping import (
    LARGE,
    Copies,
    Kept,
    Seal,
    copy_of,
    is_literal,
    is_sharded,
    snapshot,
)
from distarray.backends import reducers
from distarray.errors import UnsupportedError
from distarray.supervision.callers import locate_call

clock = count(1)
"""Orders tapes, nodes, arrays and writes."""

_SEALED_RATIO = 4
"""A constant is sealed, not copied, only if it outweighs the traced arrays this much."""

Takes = Literal["value", "multiple", "multiples", "own", "terms", "list"]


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
    return reducers.is_inexact(dtype)


def innermost(x: Any) -> Any:
    """The untraced array that stands behind `x`, for its metadata."""
    while isinstance(x, Variable):
        x = x._value
    return x


class Node:
    """One value of the forward pass. `pullback` turns its cotangent into a term for each parent.

    It `takes` the whole "value" to read, any "multiple" of that, up to two "multiples" that add up
    to it, the value to "own" and write to, the "terms" one by one and perhaps partial, or the
    "list" of all that was passed to it. A leaf has no pullback.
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

    @property
    def is_watched(self) -> bool:
        """Whether the tape sees every write."""
        return self is Memory.OWN or self is Memory.BORROWED


class Variable(RecordedArray):
    """The state of a traced array. It has no node while it depends on no differentiated argument.

    A view has a `_step`, which makes it again from its `_parent` once their `_root` has been
    written to. Only roots keep `_memory`, `_readers`, `_origin` and `_born`.
    """

    __slots__ = (
        "_born",
        "_memory",
        "_node",
        "_number",
        "_origin",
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
        self._origin: Any = None
        self._readers: list[ref[Kept]] = []
        self._version = self._born = next(clock)
        self._number, tape.count = tape.count, tape.count + 1


class Unread:
    """For observers, an argument whose elements the call does not read, as a write's target."""

    def __init__(self, target: Variable) -> None:
        self.target = target


def root_of(x: Variable) -> Variable:
    """The traced array that owns the elements of `x`."""
    return x if x._root is None else x._root


def save_readers(root: Variable) -> None:
    """Copy what has been kept of `root`, which is about to change."""
    copies: dict[int, tuple[Any, Any]] = {}
    for kept in [kept for reader in root._readers if (kept := reader()) is not None]:
        if id(kept.value) not in copies:
            copies[id(kept.value)] = kept.value, copy_of(kept.value)
        kept.value = copies[id(kept.value)][1]
    root._readers = []


class Region(Protocol):
    """A stretch of the forward pass whose values are computed again, not kept."""

    start: int

    def touch(self, root: Variable) -> None:
        """An older array is being read or written."""

    def observe(self, things: Sequence[Any]) -> None:
        """A call is being made with these arguments."""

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
        self.count = 0
        """How many arrays it has traced."""
        self.observers: list[Callable[[Sequence[Any]], None]] = []
        """Each is shown the arguments of every call."""
        self.compares_constants = False
        """Whether one of those makes sure that all ranks have the same plain operands."""
        self.take_over: Callable[[Variable], None] | None = None
        """Makes a `SHARED` array the tape's own, before it takes a value with a gradient."""
        self.frozen: set[int] = set()
        """The identities of constants that are not expected to change, whatever their size."""
        self.refusal: Exception | None = None
        """What another thread was told. A future may hide it, so the backward pass raises it."""
        self._copies, self._thread = Copies(), get_ident()

    def wrap(self, value: Any, node: Node | None = None, memory: Memory = Memory.OWN) -> Any:
        """`value` as a traced array."""
        return self.kind(self, value, node, memory)

    def traces(self, x: Any) -> bool:
        """Whether `x` is one of this tape's arrays."""
        return isinstance(x, Variable) and x._tape is self

    def observe(self, *things: Any) -> None:
        """Show the function and arguments of a call, which have been `read`, to all who watch."""
        if self._thread != get_ident() and self.live:
            self.refusal = NotDifferentiableError(
                f"{locate_call()}: a second thread uses a traced array, but calls must be recorded "
                "in one order. Make them in the thread that differentiates"
            )
            raise self.refusal
        if (self.regions or self.observers) and self.live:
            found = leaves(things)
            for observer in (*self.observers, *[region.observe for region in self.regions]):
                observer(found)

    def observe_results(self, *things: Any) -> None:
        """Show the regions what code that is not traced has made. It may differ between ranks."""
        for region in self.regions if self.live else ():
            region.observe(leaves(things))

    def keep(self, x: Any, scale: int) -> Kept:
        """Keep `x`, which has just been read by an operation on traced arrays of size `scale`."""
        if is_literal(x) or not (is_array(x) or any(map(is_array, leaves(x)))):
            return Kept(snapshot(x))

        def make() -> Kept:
            origin = origin_of(x) if self.traces(x) else None
            return (
                origin.keep(partial(self.protect, scale=scale))
                if origin
                else self.protect(x, scale)
            )

        return self.keep_made(make)

    def keep_sparse(self, matrix: Any) -> Kept:
        """Keep a constant sparse matrix."""
        return self.keep_made(lambda: self._copies.of_sparse(matrix))

    def keep_made(self, make: Callable[[], Kept]) -> Kept:
        """``make()``, unless a region will compute it again."""
        return self.regions[-1].keep(make) if self.regions else make()

    def protect(self, x: Any, scale: int) -> Kept:
        """`keep`, whatever region this is in."""
        if self.traces(x) and root_of(x)._memory.is_watched:
            kept = Kept(x._value)
            root_of(x)._readers.append(ref(kept))
            return kept
        x = map_some(self.traces, lambda each: each._value, x)
        if not is_array(x) or isinstance(x, Variable) or x.size < LARGE:
            return Kept(snapshot(x))
        if not is_sharded(x):
            return self._copies.of_array(x)
        outweighs = id(x) in self.frozen or x.size >= _SEALED_RATIO * scale
        return Seal(x) if outweighs and not self.lasting else self._copies.of_sharded(x)
