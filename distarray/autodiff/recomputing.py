"""Checkpoints: run a function again in the backward pass, in place of keeping its values.

The first run builds the graph as usual, but each value to keep is only numbered. The second builds
a graph that is thrown away, and fills in the values by their numbers. Both runs must have the
same `Fingerprint`.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass, field
from functools import wraps
from types import CellType, FunctionType
from typing import Any, TypeVar, cast

from distarray.arrays.nests import leaves, map_tree
from distarray.autodiff.fingerprints import Fingerprint
from distarray.autodiff.keeping import Kept, Seal, copy_of
from distarray.autodiff.tape import (
    Memory,
    Node,
    NotDifferentiableError,
    Tape,
    Variable,
    clock,
    is_array,
)
from distarray.comm.agreement import together
from distarray.supervision.callers import locate_call

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

current_tape: ContextVar[Tape | None] = ContextVar("current_tape", default=None)


@dataclass
class _Recipe:
    """All that it takes to run a region again."""

    function: Callable[..., Any]
    arguments: Any
    context: Context
    fingerprint: Fingerprint
    inputs: dict[int, tuple[Variable, Kept, Node | None]] = field(default_factory=dict)
    draws: list[Any] = field(default_factory=list)
    count: int = 0


class _Recomputed(Kept):
    __slots__ = ("_number", "_region")

    def __init__(self, region: "_FirstRun", number: int) -> None:
        self._region, self._number = region, number

    def get(self) -> Any:
        return self._region.values()[self._number].get()


class _FirstRun:
    def __init__(self, tape: Tape, recipe: _Recipe) -> None:
        self.start, self._tape, self._where = next(clock), tape, locate_call()
        self.recipe: Any = recipe
        self._values: list[Kept] | None = None

    def touch(self, root: Variable) -> None:
        if id(root) not in self.recipe.inputs:
            kept = self._tape.protect(root, root._value.size)
            root._origin = None  # It would keep another array alive.
            self.recipe.inputs[id(root)] = root, kept, root._node

    def observe(self, things: Sequence[Any]) -> None:
        self.recipe.fingerprint.add(things)

    def keep(self, make: Callable[[], Kept]) -> Kept:
        self.recipe.count += 1
        return _Recomputed(self, self.recipe.count - 1)

    def forget(self) -> None:
        self._values = None

    def values(self) -> list[Kept]:
        if self._values is None:
            recipe = self.recipe.get()
            second = _SecondRun(self._tape, recipe, self._where)
            self._values = recipe.context.copy().run(second.run)
            self._tape.recomputed.append(self)
        return self._values


class _SecondRun:
    def __init__(self, tape: Tape, recipe: _Recipe, where: str) -> None:
        self.start, self._tape, self.recipe, self._where = next(clock), tape, recipe, where
        self._values: list[Kept] = []
        self.draws, self._fingerprint = iter(recipe.draws), Fingerprint(tape)

    def touch(self, root: Variable) -> None:
        if id(root) not in self.recipe.inputs:
            self._refuse()

    def observe(self, things: Sequence[Any]) -> None:
        self._fingerprint.add(things)

    def keep(self, make: Callable[[], Kept]) -> Kept:
        self._values.append(make())
        return self._values[-1]

    def forget(self) -> None:
        """Nothing refers to a second run."""

    def _refuse(self) -> None:
        raise NotDifferentiableError(
            f"{self._where}: the function under checkpoint did something else when it ran again. "
            "Pass it whatever changes between calls as arguments, random numbers too"
        )

    def run(self) -> list[Kept]:
        """Run with the older arrays as they were, and then put them back as they are."""
        tape, recipe, inputs = self._tape, self.recipe, self.recipe.inputs.values()
        now = [(x, (x._value, x._node, x._memory, x._readers)) for x, _, _ in inputs]
        outside = tape.live, tape.regions
        try:
            for x, kept, node in inputs:
                x._value, x._node, x._memory, x._readers = kept.get(), node, Memory.BORROWED, []
                x._version = next(clock)
            tape.live, tape.regions = True, [self]
            args, kwargs = map_tree(lambda each: _argument(tape, each), recipe.arguments)
            _rebound(recipe.function)(*args, **kwargs)
        finally:
            tape.live, tape.regions = outside
            for x, state in now:
                x._value, x._node, x._memory, x._readers = state
                x._version = next(clock)
        first = recipe.fingerprint
        with ExitStack() as agreements:
            for mesh in first.meshes:  # A sharded constant may differ on some ranks alone.
                agreements.enter_context(together(mesh._transport))
            if (len(self._values), self._fingerprint.value) != (recipe.count, first.value):
                self._refuse()
        return self._values


def _argument(tape: Tape, kept: Kept) -> Any:
    """The function gets a copy of a constant, as it may write to it."""
    value = kept.get()
    untraced = is_array(value) and not tape.traces(value)
    return copy_of(value) if untraced and not isinstance(kept, Seal) else value


def _rebound(function: Any) -> Any:
    """`function`, with the variables that it closes over fixed to what they are now."""
    if not isinstance(function, FunctionType) or not function.__closure__:
        return function

    def fixed(cell: CellType) -> CellType:
        return cell if cell == CellType() else CellType(cell.cell_contents)

    cells = tuple(map(fixed, function.__closure__))
    code, defaults = function.__code__, function.__defaults__
    copy = FunctionType(code, function.__globals__, None, defaults, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def drawn_once(draw: Callable[[], T]) -> T:
    """``draw()``, which a checkpoint's second run does not repeat: it gets the first's result."""
    tape = current_tape.get()
    regions: list[Any] = [] if tape is None else tape.regions
    value: T = next(regions[0].draws) if regions and type(regions[0]) is _SecondRun else draw()
    for region in regions:
        if type(region) is _FirstRun:
            region.recipe.draws.append(value)
    return value


def checkpoint(f: F) -> F:
    """`f`, but keeping only its inputs for the backward pass, which runs it a second time.

    Checkpoints may be nested. Outside a differentiation `f` simply runs.

    Parameters
    ----------
    f : callable
        A layer, or some time steps. It may write to traced arrays, and use ones that it closes
        over. Its second run must do what the first did, which is checked.

    Examples
    --------
    >>> from distarray.autodiff import checkpoint, grad
    >>> step = checkpoint(lambda u: np.sin(np.sin(u)))
    >>> grad(lambda u: step(step(u)).sum())(da.zeros(2)).to_numpy()
    array([1., 1.])
    """
    if not callable(f):
        raise TypeError(f"checkpoint takes a function, not {f!r}")

    @wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        tape = current_tape.get()
        if tape is None or not tape.live:
            return f(*args, **kwargs)
        scale = max([x.size for x in leaves((args, kwargs)) if tape.traces(x)], default=0)

        def keep(x: Any) -> Kept:
            return tape.protect(x, scale) if is_array(x) and not tape.traces(x) else Kept(x)

        arguments = map_tree(keep, (args, kwargs))
        recipe = _Recipe(_rebound(f), arguments, copy_context(), Fingerprint(tape))
        region = _FirstRun(tape, recipe)
        tape.regions.append(region)
        try:
            result = f(*args, **kwargs)
        finally:
            tape.regions.pop()
        region.recipe = tape.keep_made(lambda: Kept(recipe))
        return result

    return cast(F, checkpointed)
