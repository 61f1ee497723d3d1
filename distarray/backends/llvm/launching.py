"""Decide when compiling a program has come to pay, and run its loop on given operands."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from math import inf, prod
from typing import Any

import numpy as np

from distarray.backends.folds import Fold, terms_of
from distarray.backends.insides import ERROR_FLAGS, give_errors
from distarray.backends.llvm import calling, machine
from distarray.backends.llvm.builder import DType
from distarray.backends.llvm.costs import (
    DISPATCH,
    EDGE,
    LOADING,
    OPTIMISING,
    THIN,
    cost_of,
    loss_of,
    saving_of,
)
from distarray.backends.llvm.emission import (
    FLAGS,
    REDUCED,
    RESUME,
    SCRATCH_ELEMENTS,
    Signature,
    emit,
)
from distarray.backends.llvm.folding import Folding, plan_folding, stand_ins, window_at
from distarray.backends.llvm.memory import Stride
from distarray.backends.llvm.operations import DOUBT, operation_of
from distarray.backends.llvm.stages import Staging, loop_of
from distarray.backends.programs import Kernel, Program
from distarray.layout.caches import cached
from distarray.layout.strides import merged_axes

eagerness = 1.0
"""How many times over a saving counts. Tests raise it to compile at first sight."""
uncached_bytes = 12 << 20
"""From this size on, a result is written past the cache, which saves reading its old contents."""

_TILE_ELEMENTS, _SQUARE_SIDE, _LONG_ROW = 4096, 16, 200
_ERRORS = sum(ERROR_FLAGS.values()) - ERROR_FLAGS["underflow"]
"""Those at which a loop stops. Work does not wait if the program watches for underflow."""
_ALWAYS = DOUBT | _ERRORS * REDUCED
_MOST_DOUBTS, _MOST_SLOTS, _MOST_LOOPS = 16, 96, 4096
_MOST_UNCACHED = 4
"""A processor can collect the stores to only so many lines at a time."""
_RECURRENCES = 4
"""What has recurred tends to go on recurring, so what it has lost counts so many times."""
_TINY = 512
"""A cell of this many elements is never worth a loop of its own."""


@dataclass(eq=False, slots=True)
class _Loop:
    """The machine code for a signature, or what it would have saved so far."""

    signature: Signature
    staging: Staging
    siblings: list["_Loop"]
    """The compiled loops of the same program and dtypes."""
    function: Any = None
    saving: float = 0
    runs: int = 0
    doubts: int = 0
    tolerance: float = inf
    """How much more time its code may lose before it is compiled again, and optimised."""

    def compile(self, optimises: bool) -> None:
        """Give it machine code."""
        _Totals.loops, _Totals.has_started = _Totals.loops + 1, True
        name, cost = f"loop{_Totals.loops}", cost_of(self.signature, self.staging)
        self.function = calling.load(name, emit(name, self.signature, self.staging), optimises)
        self.tolerance = inf if optimises else OPTIMISING * cost / _RECURRENCES


@dataclass(eq=False, slots=True)
class Launch:
    """A loop, and how it works through operands of given shapes and strides."""

    loop: _Loop
    shape: list[int]
    strides: list[list[int]]
    tile: list[int]
    geometry: bytes
    tiles: int
    saving: float
    loss: float
    conversions: list[tuple[int, DType]]
    """The inputs that have to be made 0-d arrays, each with the dtype of that."""
    folding: Folding | None
    is_stopgap: bool = False
    """Whether it makes do with a loop for other strides, until its own has come to pay."""
    watched: int = _ERRORS | _ALWAYS

    def displaced(self, offsets: list[int], words: Collection[str] | None) -> "Launch":
        """The same for arrays in which the operands lie at `offsets`. It stops at `words` alone."""
        geometry = np.frombuffer(self.geometry, np.int64).copy()
        geometry[1 + len(self.shape) * (3 + len(offsets)) :][: len(offsets)] = offsets
        watched = sum([ERROR_FLAGS[each] for each in words or ()]) | _ALWAYS
        return replace(self, geometry=geometry.tobytes(), watched=watched)

    def start(self, operands: tuple[Any, ...], first: int = 0, watched: int = 0) -> int:
        """Run from tile `first` on. Returns where it had to stop, or -1; see `emission`."""
        if self.conversions:
            arrays = list(operands)
            for k, dtype in self.conversions:
                arrays[k] = np.asarray(arrays[k], dtype)
            operands = tuple(arrays)
        loop = self.loop
        loop.tolerance -= self.loss
        if loop.tolerance < 0:
            loop.compile(optimises=True)
        stop: int = loop.function(operands, self.geometry, first, watched or self.watched)
        return stop

    def finish(
        self, stop: int, inputs: Sequence[Any], outputs: Sequence[Any], by_numpy: Any
    ) -> None:
        """Go on from a `stop`, on the operands themselves. Such a tile is run `by_numpy`."""
        operands, watched = (*inputs, *outputs), self.watched
        while stop >= 0:
            number, flags = divmod(stop, FLAGS)
            if flags >= REDUCED:
                give_errors(b"reduce", flags // REDUCED)
            else:
                parts = _tile_of(self, number, operands)
                by_numpy(parts[: len(inputs)], parts[len(inputs) :], tuple(range(len(self.shape))))
                self.loop.doubts += bool(flags & DOUBT)
            resumes = self.folding is not None and flags < REDUCED
            first = number if resumes else number + 1
            if first == self.tiles:
                return
            watched &= ~flags | DOUBT
            plain = self.displaced([0] * len(operands), ())
            stop = plain.start(operands, first, watched | RESUME * resumes)


class _Totals:
    saving = 0.0
    loops = 0
    has_started = False


def plan_launch(
    program: Program, operands: Sequence[Any], order: tuple[int, ...], fold: Fold | None = None
) -> Launch | None:
    """How a loop would run `program` on `operands`, if one can. It may not be compiled yet."""
    traits: Any = [
        (x.dtype, x.shape, x.strides) if type(x) is np.ndarray else type(x) for x in operands
    ]
    launch = _plan(program, tuple(traits), order, fold)
    return None if launch is None or launch.loop.doubts > _MOST_DOUBTS else launch


def compiled(launch: Launch) -> Launch | None:
    """Machine code that does what `launch` does, if that has come to pay."""
    if launch.loop.function:
        return launch
    borrowed = _borrowed(launch)
    if borrowed and not borrowed.is_stopgap:
        return borrowed
    return launch if _compile_if_due(launch, borrowed is None) else borrowed


def _is_supported(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fdFD")


def _can_emit(kernel: Kernel) -> bool:
    dtypes = (*(kernel.takes or ()), kernel.gives, kernel.dtype)
    usable = all(map(_is_supported, dtypes))
    return usable and bool(operation_of(kernel) or (len(dtypes) < 6 and loop_of(kernel)))


def _depends_on_strides(kernel: Kernel, arguments: tuple[int, ...], operands: list[Any]) -> bool:
    """Whether NumPy might take another of its loops than it does for a scratch tile."""
    strides = [step for k in (*arguments, 0) for step in operands[~k if k < 0 else -1][2]]
    if not kernel.exact and min(strides, default=0) < 0:
        return True
    # It takes shortcuts for exponents and bounds that repeat, if it happens to see that they do.
    others = [operands[~k if k < 0 else -1] for k in arguments[1:]]
    if kernel.name == "clip" and kernel.dtype.kind == "f":
        return any([shape and (prod(shape) == 1 or not any(steps)) for _, shape, steps in others])
    repeats = [shape not in ((), operands[-1][1]) or 0 in steps for _, shape, steps in others]
    return "power" in kernel.name and any(repeats)


@cached
def _plan(
    program: Program, traits: tuple[Any, ...], order: tuple[int, ...], fold: Fold | None
) -> Launch | None:
    if fold and fold.by_window:
        return None
    if not (all([_can_emit(kernel) for kernel, _ in program.steps]) and machine.is_available()):
        return None
    taken = {~k: x for kernel, own in program.steps for k, x in zip(own, kernel.takes or ())}
    conversions = {
        k: np.dtype(kind) if issubclass(kind, np.generic) else taken[k]
        for k, kind in enumerate(traits)
        if isinstance(kind, type)
    }
    operands = [(conversions[k], (), ()) if k in conversions else x for k, x in enumerate(traits)]
    if fold:
        outside, inside = stand_ins(fold, traits[-1][2])
        operands[-fold.terms :] = [inside] * fold.terms
    dtypes, shapes, _ = zip(*operands)
    if any([_depends_on_strides(*step, operands) for step in program.steps]):
        return None
    if not all(map(_is_supported, dtypes)):
        return None
    forms = [x[1:] for x in ([*operands, outside] if fold else operands)]
    shape, strides = merged_axes(forms[-1][0], order, forms, least=3)
    folding = None
    if fold:
        merged, unit = strides[-2:], [0] * (len(shape) - 1) + [fold.dtype.itemsize]
        strides[-1 - fold.terms :] = [unit] * fold.terms
    kinds = [
        {0: Stride.ZERO, dtype.itemsize: Stride.UNIT}.get(own[-1], Stride.ANY)
        if lengths
        else Stride.SCALAR
        for dtype, lengths, own in zip(dtypes, shapes, strides)
    ]
    calls = not all([operation_of(kernel) for kernel, _ in program.steps])
    flat = calls and shape[-1] >= _LONG_ROW and not _is_crosswise(strides)
    if fold:
        tile = _tile(shape, strides, SCRATCH_ELEMENTS, flat)
        folding = plan_folding(fold, traits[-1][2], shape, merged[::-1], tile)
        if not folding or (_is_crosswise(strides) and not fold.in_turn):
            return None
        strides[-1], flat = folding.partial_steps, flat and folding.tile[-2] == 1
    floats = frozenset(
        [k for k in conversions if issubclass(traits[k], float) and dtypes[k] == "d"]
    )
    ending = (fold.ufunc, folding.gathering.step != 0) if fold and folding else (None, False)
    uncached = not (fold or program.in_place) and _outgrows_cache(shape, strides, program)
    loop = _loop_of(
        Signature(program, dtypes, tuple(kinds), len(shape), flat, floats, uncached, *ending)
    )
    if len(set(loop.staging.slots.values())) > _MOST_SLOTS:
        return None
    converted = [x for x in conversions.items() if x[0] not in floats]
    return _launch(loop, shape, strides, converted, folding)


@lru_cache(1024)
def _loop_of(signature: Signature) -> _Loop:
    scalars = tuple([stride is Stride.SCALAR for stride in signature.strides])
    siblings = _siblings(*signature[:2], scalars, signature.floats, signature.reducer)
    return _Loop(signature, signature.staging(), siblings)


@lru_cache(1024)
def _siblings(*_: object) -> list[_Loop]:
    return []


def _is_crosswise(strides: list[list[int]]) -> bool:
    """Whether an operand is transposed, so that only square tiles use its cache lines well."""
    return any([0 < abs(own[-2]) < abs(own[-1]) for own in strides])


def _outgrows_cache(shape: list[int], strides: list[list[int]], program: Program) -> bool:
    """Whether the outputs are a few runs that would leave the cache anyway.

    Loops over rows are left out, since a stencil that is written so takes a quarter longer.
    """
    steps = [own[-1] for own in strides[-len(program.outputs) :]]
    is_dense = steps == [program.steps[k][0].dtype.itemsize for k in program.outputs]
    is_few = len(steps) <= _MOST_UNCACHED and prod(shape[:-1]) == 1
    return is_dense and is_few and shape[-1] * max(steps) >= uncached_bytes


def _tile(shape: list[int], strides: list[list[int]], room: int, flat: bool) -> list[int]:
    width = min(shape[-1], room // _SQUARE_SIDE if _is_crosswise(strides) else room)
    return [1] * (len(shape) - 2) + [1 if flat else min(room // width, shape[-2]), width]


def _launch(
    loop: _Loop,
    shape: list[int],
    strides: list[list[int]],
    conversions: list[tuple[int, DType]],
    folding: Folding | None = None,
) -> Launch:
    room = SCRATCH_ELEMENTS if loop.staging.slots else _TILE_ELEMENTS
    tile = folding.tile if folding else _tile(shape, strides, room, loop.signature.flat)
    counts = [-(-length // step) for length, step in zip(shape, tile)]
    axes = [n for axis in zip(shape, tile, counts) for n in axis]
    numbers = [prod(counts), *axes, *[step for own in strides for step in own], *[0] * len(strides)]
    numbers += [*folding.window_steps, *folding.gathering] if folding else []
    geometry = np.array(numbers, np.int64).tobytes()
    times = saving_of(loop.signature, shape, strides), loss_of(loop.signature, loop.staging, shape)
    return Launch(loop, shape, strides, tile, geometry, prod(counts), *times, conversions, folding)


def _borrowed(launch: Launch) -> Launch | None:
    """For a thin cell at the edge of a block: a launch of the loop that its interior has."""
    thin = launch.loop.siblings and prod(launch.shape) <= THIN and not launch.folding
    return _as_column(launch, launch.loop.siblings[0]) if thin else None


@cached
def _as_column(launch: Launch, loop: _Loop) -> Launch | None:
    """`launch` as rows of one element, which a loop for any strides can run."""
    ndim = loop.signature.ndim
    if prod(launch.shape[: 1 - ndim]) > 1:
        return None
    shape = [*[1] * ndim, *launch.shape, 1][-ndim:]
    strides = [[*[0] * ndim, *own, 0][-ndim:] for own in launch.strides]
    column = _launch(loop, shape, strides, launch.conversions)
    return replace(column, is_stopgap=prod(shape) > _TINY)


def _compile_if_due(launch: Launch, on_tiles: bool) -> bool:
    if prod(launch.shape) * eagerness <= EDGE and not _Totals.has_started:
        return False
    loop = launch.loop
    saving = launch.saving * eagerness if on_tiles else DISPATCH
    loop.saving += saving
    _Totals.saving += saving
    runs = loop.runs = loop.runs + 1
    # Ranks save slightly different amounts. If they compiled in turns, each would wait for the
    # others, so they decide only at runs 1, 2, 3, 4, 6, 8, 12, 16 and so on.
    if runs // (runs & -runs) > 3:
        return False
    cost = cost_of(loop.signature, loop.staging)
    ahead = _RECURRENCES if runs > 1 else 1
    due = ahead * loop.saving >= cost and ahead * _Totals.saving >= cost + LOADING
    if due and _Totals.loops < _MOST_LOOPS * eagerness:
        loop.compile(optimises=False)
        loop.siblings.append(loop)
    return loop.function is not None


def _tile_of(launch: Launch, number: int, operands: Sequence[Any]) -> list[Any]:
    counts = [-(-length // step) for length, step in zip(launch.shape, launch.tile)]
    indices = np.unravel_index(number, counts)
    corner = zip(indices, launch.tile)
    key = tuple([slice(index * step, (index + 1) * step) for index, step in corner])
    strided = np.lib.stride_tricks.as_strided
    parts = [
        strided(x, launch.shape, own)[key] if getattr(x, "ndim", 0) else x
        for x, own in zip(operands, launch.strides)
    ]
    if launch.folding:
        offset = int(np.dot(indices, launch.folding.window_steps))
        terms, like = terms_of(launch.loop.signature.reducer), parts[-1]
        parts[-terms:] = [window_at(k, offset, like.shape, like.dtype) for k in range(terms)]
    return parts
