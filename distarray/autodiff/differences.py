"""Values that are cheaper to compute again than to keep: arithmetic on shifts of one array.

The adjoint of a time step may need ``u[1:] - u[:-1]`` and ``u[:, 1:] - u[:, :-1]``. Each would be
stored in a pass of its own. The tape keeps `u` instead, and they join the backward chains.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.autodiff.keeping import Kept, is_large, is_literal
from distarray.backends.programs import NUMBERS

_CHEAP = frozenset([np.add, np.subtract, np.negative, np.multiply, np.true_divide, np.square])
_MOST_CALLS, _MOST_SHIFT = 24, 8
"""A longer formula is not worth repeating, nor is a roll that moves more than a halo."""


class Derived(Kept):
    """A value of which only the root is kept. It is computed once for all its `users`."""

    __slots__ = ("_compute", "_reads", "_root", "users")

    def __init__(self, root: Kept, compute: Callable[[Any], Any]) -> None:
        self.value, self._root, self._compute = None, root, compute
        self.users = self._reads = 0

    def get(self) -> Any:
        value = self._compute(self._root.get()) if self.value is None else self.value
        self._reads += 1
        self.value = value if self._reads % self.users else None
        return value


@dataclass(slots=True)
class Origin:
    """A traced array is ``compute(value)``, for the value of `root` while that has this `mark`.

    An array that serves as a root has a mark for its `_origin`. A write takes either away.
    """

    root: Any
    mark: object
    compute: Callable[[Any], Any]
    calls: int
    derived: Derived | None = None

    def keep(self, protect: Callable[[Any], Kept]) -> Kept:
        """Keep the array, by having the tape `protect` the root."""
        self.derived = self.derived or Derived(protect(self.root), self.compute)
        self.derived.users += 1
        return self.derived


def _from_root(x: Any, step: Callable[[Any], Any]) -> Origin | None:
    if x._origin is None or type(x._origin) is Origin:
        is_whole = x._root is None and x._memory.is_watched and type(x._value) is DistArray
        if not (is_whole and is_large(x._value._layout)):
            return None
        x._origin = object()
    return Origin(x, x._origin, step, 1)


def origin_of(x: Any) -> Origin | None:
    """How the traced `x`, which is up to date, follows from one array."""
    if x._root is not None:
        is_slice = (
            x._step.function is operator.getitem and 4 * x._value.size > 3 * x._root._value.size
        )
        return _from_root(x._parent, x._step) if is_slice else None
    if type(origin := x._origin) is Origin:
        return origin if origin.root._origin is origin.mark else None
    return origin and _from_root(x, lambda value: value)


def origin_of_call(tape: Any, function: Any, args: Sequence[Any], kwargs: Any) -> Origin | None:
    """The origin of a short roll, or of arithmetic on numbers and on arrays with one root."""
    if function is np.roll and args:
        how = dict(zip(("shift", "axis"), args[1:]), **kwargs)
        is_plain = how.get("axis") is not None and all(map(is_literal, how.values()))
        is_near = is_plain and np.abs(how["shift"]).sum() <= _MOST_SHIFT
        return _from_root(args[0], lambda value: np.roll(value, **how)) if is_near else None
    if function not in _CHEAP or kwargs:
        return None
    parts: list[Callable[[Any], Any]] = []
    first, calls = None, 1
    for x in args:
        value = x._value if tape.traces(x) else x
        if type(value) in NUMBERS:
            parts.append(partial(_constant, value))
            continue
        origin = None if value is x else origin_of(x)
        if origin is None or origin.mark is not (first := first or origin).mark:
            return None
        parts.append(origin.compute)
        calls += origin.calls
    if first is None or calls > _MOST_CALLS:
        return None
    return Origin(first.root, first.mark, lambda u: function(*[part(u) for part in parts]), calls)


def _constant(number: Any, _: Any) -> Any:
    return number
