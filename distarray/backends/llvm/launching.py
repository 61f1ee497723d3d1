"""Decide when compiling a program has come to pay, and run its loop on given operands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from math import prod
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.llvm import machine
from distarray.backends.llvm.builder import DType
from distarray.backends.llvm.emission import FLAGS, SCRATCH_ELEMENTS, Signature, emit
from distarray.backends.llvm.memory import Stride
from distarray.backends.llvm.operations import DOUBT, operation_of
from distarray.backends.llvm.stages import Staging, loop_of, plan_stages
from distarray.backends.programs import Program

eagerness = 1.0
"""How many times over a saving counts. Tests raise it to compile at first sight."""

# Seconds, roughly. A model, unlike a clock, makes all ranks compile at the same moment.
_LOADING, _COMPILING, _COMPILING_STEP = 0.06, 0.005, 0.0004
_ELEMENT, _ROW, _CALL = 0.5e-9, 8e-9, 1.5e-6

_TILE_ELEMENTS, _SQUARE_SIDE, _THIN = 4096, 16, 1 << 13
_ERRORS = 1 | 2 | 8
"""NumPy's flags for division by zero, overflow and invalid values."""
_MOST_DOUBTS, _MOST_SLOTS, _MOST_LOOPS = 16, 96, 4096
_names = count()


@dataclass(eq=False, slots=True)
class _Chain:
    """A program on operands of given dtypes, with its loop for each way of striding."""

    staging: Staging
    loops: dict[Signature, Callable[..., int]] = field(default_factory=dict)
    savings: dict[Signature, float] = field(default_factory=dict)
    """What each missing loop would have saved so far."""
    doubts: int = 0


class _Launch(NamedTuple):
    chain: _Chain
    signature: Signature
    geometry: bytes
    tiles: int
    shape: list[int]
    tile: list[int]
    strides: list[list[int]]
    saving: float


class _Totals:
    saving = 0.0
    loops = 0


def run_compiled(
    program: Program,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    order: tuple[int, ...],
    by_numpy: Callable[[list[Any], list[Any], tuple[int, ...]], None],
) -> bool:
    """Run the program, or return False. Tiles that meet an error are run `by_numpy` instead."""
    weak = _scalar_dtypes(program)
    if weak is None:
        return False
    arrays = [np.asarray(x, None if hasattr(x, "dtype") else weak[k]) for k, x in enumerate(inputs)]
    operands = (*arrays, *outputs)
    launch = _plan(program, tuple([(x.dtype, x.shape, x.strides) for x in operands]), order)
    if launch is None or launch.chain.doubts > _MOST_DOUBTS:
        return False
    loop = launch.chain.loops.get(launch.signature)
    if loop is None:
        if launch.chain.loops and prod(launch.shape) <= _THIN:
            launch = _as_column(launch) or launch
        loop = launch.chain.loops.get(launch.signature) or _compile_if_due(launch)
        if loop is None:
            return False
    first, watched = 0, _ERRORS | DOUBT
    while first < launch.tiles and (stop := loop(operands, launch.geometry, first, watched)) >= 0:
        number, flags = divmod(stop, FLAGS)
        parts = _tile_of(launch, number, operands)
        given = [part if getattr(x, "ndim", 0) else x for x, part in zip(inputs, parts)]
        by_numpy(given, parts[len(inputs) :], tuple(range(len(launch.shape))))
        first, watched = number + 1, watched & ~flags | DOUBT
        launch.chain.doubts += flags >= DOUBT
    return True


def _is_supported(dtype: DType) -> bool:
    return dtype.isnative and (dtype.kind in "biu" or dtype.char in "fdFD")


@lru_cache(1024)
def _scalar_dtypes(program: Program) -> dict[int, DType] | None:
    """The dtype that each input takes if it is a Python number. None if no loop can be made."""
    found: dict[int, DType] = {}
    for kernel, arguments in program.steps:
        takes = kernel.takes or ()
        known = len(takes) < 4 and (operation_of(kernel) or loop_of(kernel))
        if not known or not all(map(_is_supported, (*takes, kernel.gives, kernel.dtype))):
            return None
        found |= {~k: dtype for k, dtype in zip(arguments, takes) if k < 0}
    return found if machine.is_available() else None


@lru_cache(1024)
def _chain_of(program: Program, dtypes: tuple[DType, ...], scalars: tuple[bool, ...]) -> _Chain:
    return _Chain(plan_stages(program, scalars))


@lru_cache(4096)
def _plan(program: Program, operands: tuple[Any, ...], order: tuple[int, ...]) -> _Launch | None:
    dtypes, shapes, _ = zip(*operands)
    exponents = [own[1] for kernel, own in program.steps if "power" in kernel.name and own[1] < 0]
    # NumPy takes shortcuts for an exponent that repeats, if it happens to see that it does.
    if any([shapes[~k] not in ((), shapes[-1]) or 0 in operands[~k][2] for k in exponents]):
        return None
    if not all(map(_is_supported, dtypes)):
        return None
    chain = _chain_of(program, dtypes, tuple([not shape for shape in shapes]))
    if len(set(chain.staging.slots.values())) > _MOST_SLOTS:
        return None
    shape, strides = _merge_axes(operands, order)
    kinds = [
        {0: Stride.ZERO, dtype.itemsize: Stride.UNIT}.get(own[-1], Stride.ANY)
        if lengths
        else Stride.SCALAR
        for dtype, lengths, own in zip(dtypes, shapes, strides)
    ]
    return _launch(chain, Signature(program, dtypes, tuple(kinds), len(shape)), shape, strides)


def _merge_axes(
    operands: tuple[Any, ...], order: tuple[int, ...]
) -> tuple[list[int], list[list[int]]]:
    """The fewest axes, but at least three, that visit the elements in `order`; and the strides."""
    whole = operands[-1][1]
    lengths: list[int] = []
    steps: list[list[int]] = []
    for axis in [axis - len(whole) for axis in order if whole[axis] > 1]:
        own = [s[axis] if len(n) >= -axis and n[axis] > 1 else 0 for _, n, s in operands]
        if steps and steps[-1] == [step * whole[axis] for step in own]:
            lengths[-1], steps[-1] = lengths[-1] * whole[axis], own
        else:
            lengths, steps = [*lengths, whole[axis]], [*steps, own]
    spare = max(3 - len(lengths), 0)
    return [1] * spare + lengths, [
        [0] * spare + [own[k] for own in steps] for k in range(len(operands))
    ]


def _launch(
    chain: _Chain, signature: Signature, shape: list[int], strides: list[list[int]]
) -> _Launch:
    room = SCRATCH_ELEMENTS if chain.staging.slots else _TILE_ELEMENTS
    crosswise = any([0 < abs(own[-2]) < abs(own[-1]) for own in strides])
    width = min(shape[-1], room // _SQUARE_SIDE if crosswise else room)
    tile = [1] * (len(shape) - 2) + [min(room // width, shape[-2]), width]
    counts = [-(-length // step) for length, step in zip(shape, tile)]
    axes = [n for axis in zip(shape, tile, counts) for n in axis]
    geometry = np.array([prod(counts), *axes, *[step for own in strides for step in own]], np.int64)
    saving = _saving(signature, shape)
    return _Launch(chain, signature, geometry.tobytes(), prod(counts), shape, tile, strides, saving)


def _saving(signature: Signature, shape: list[int]) -> float:
    """The seconds by which a run of the loop beats one of NumPy's calls on tiles."""
    steps, size = signature.program.steps, prod(shape)
    passes = sum([1 + 2 * (k.name == "where") for k, _ in steps if operation_of(k)]) - 1
    calls = (len(steps) - 1) * (1 + size // (1 << 14))
    return max(passes, 0) * size * _ELEMENT + calls * _CALL + len(steps) * _ROW * prod(shape[:-1])


def _as_column(launch: _Launch) -> _Launch | None:
    """The launch as rows of one element, which any loop of its chain can run."""
    signature = next(iter(launch.chain.loops))
    if prod(launch.shape[: 1 - signature.ndim]) > 1:
        return None
    shape = [*[1] * signature.ndim, *launch.shape, 1][-signature.ndim :]
    strides = [[*[0] * signature.ndim, *own, 0][-signature.ndim :] for own in launch.strides]
    return _launch(launch.chain, signature, shape, strides)


def _compile_if_due(launch: _Launch) -> Callable[..., int] | None:
    chain, signature, saving = launch.chain, launch.signature, launch.saving * eagerness
    chain.savings[signature] = chain.savings.get(signature, 0) + saving
    _Totals.saving += saving
    gathered = signature.strides.count(Stride.ANY)
    size = len(signature.program.steps) + 2 * len(chain.staging.slots) + 4 * gathered
    cost = _COMPILING + _COMPILING_STEP * size
    if chain.savings[signature] < cost or _Totals.saving < cost + _LOADING:
        return None
    if _Totals.loops >= _MOST_LOOPS * eagerness:
        return None
    _Totals.loops += 1
    name = f"loop{next(_names)}"
    chain.loops[signature] = machine.load(name, emit(name, signature, chain.staging))
    return chain.loops[signature]


def _tile_of(launch: _Launch, number: int, operands: Sequence[Any]) -> list[Any]:
    counts = [-(-length // step) for length, step in zip(launch.shape, launch.tile)]
    corner = zip(np.unravel_index(number, counts), launch.tile)
    key = tuple([slice(index * step, (index + 1) * step) for index, step in corner])
    strided = np.lib.stride_tricks.as_strided
    return [strided(x, launch.shape, own)[key] for x, own in zip(operands, launch.strides)]
