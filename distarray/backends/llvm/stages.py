"""Cut a program into stages: loops of our own, between which NumPy's loops run on scratch tiles."""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from distarray.backends import programs
from distarray.backends.insides import CLIP, inner_loop
from distarray.backends.llvm.builder import DType
from distarray.backends.llvm.operations import operation_of
from distarray.backends.programs import Kernel, Program

Value = tuple[int, DType]
"""A step or an input, numbered as in `Step`, as some dtype."""


class Stage(NamedTuple):
    """One loop over a tile, and the calls that follow it."""

    steps: list[int]
    keeps: list[Value]
    """What it leaves in scratch tiles."""
    calls: list[int]


class Staging(NamedTuple):
    """The last stage stores the outputs."""

    stages: list[Stage]
    slots: dict[Value, int]
    """The scratch tile of each value that has one."""


def loop_of(kernel: Kernel) -> tuple[int, int] | None:
    """The addresses of NumPy's loop for `kernel`, and of its last argument."""
    ufunc = CLIP if kernel.function is programs.clip else kernel.function
    if not kernel.takes or not isinstance(ufunc, np.ufunc) or kernel.gives != kernel.dtype:
        return None
    return inner_loop(ufunc, f"{''.join([x.char for x in kernel.takes])}->{kernel.gives.char}")


def saved(program: Program, output: int) -> Value:
    """What an output held before. It is numbered after the steps, and keeps a boolean's byte."""
    dtype = program.steps[program.outputs[output]][0].dtype
    return len(program.steps) + output, np.dtype(np.uint8) if dtype.kind == "b" else dtype


def plan_stages(program: Program, direct: Callable[[Value], bool]) -> Staging:
    """Each step runs as late as it can. `direct` tells which inputs a call reads where they lie."""
    steps, outputs, in_place = program
    called = [operation_of(kernel) is None for kernel, _ in steps]
    ready: list[int] = []
    for (_, arguments), call in zip(steps, called):
        ready.append(max([ready[k] for k in arguments if k >= 0], default=0) + call)
    last = max(ready)
    at = [first - 1 if call else last for first, call in zip(ready, called)]
    for number in reversed(range(len(steps))):
        for k in steps[number][1]:
            if k >= 0:
                at[k] = min(at[k], at[number])
    stages = [Stage([], [], []) for _ in range(last + 1)]
    spans: dict[Value, list[int]] = {}  # Stage s runs at time 2s, and its calls at 2s + 1.

    def held(k: int) -> Value:
        return k, steps[k][0].dtype

    def keep(value: Value, stage: int, until: int) -> None:
        if value not in spans:
            spans[value] = [2 * stage, until]
            stages[stage].keeps.append(value)
        elif 2 * stage < spans[value][0]:
            stages[spans[value][0] // 2].keeps.remove(value)
            stages[stage].keeps.append(value)
            spans[value][0] = 2 * stage
        spans[value][1] = max(spans[value][1], until)

    def read(k: int, stage: int) -> None:
        if k >= 0 and at[k] < stage:
            keep(held(k), at[k] + called[k], 2 * stage)

    for number, (kernel, arguments) in enumerate(steps):
        stage = at[number]
        (stages[stage].calls if called[number] else stages[stage].steps).append(number)
        for k, dtype in zip(arguments, kernel.takes or ()):
            if not called[number]:
                read(k, stage)
            elif k >= 0 and held(k) == (k, dtype):
                keep((k, dtype), at[k] + called[k], 2 * stage + 1)
            elif k >= 0 or not direct((k, dtype)):
                read(k, stage)
                keep((k, dtype), stage, 2 * stage + 1)
        if called[number]:
            spans[held(number)] = [2 * stage + 1] * 2
    for k in outputs:
        read(k, len(stages) - 1)
    # What the outputs held is saved, so that a tile can be undone and then run again by NumPy.
    for number in range(len(outputs) * in_place):
        spans[saved(program, number)] = [2 * last] * 2
    return Staging(stages, _share_slots(spans))


def _share_slots(spans: dict[Value, list[int]]) -> dict[Value, int]:
    slots: dict[Value, int] = {}
    busy_until: dict[int, int] = {}
    for value, (start, stop) in sorted(spans.items(), key=lambda item: item[1]):
        slots[value] = next(slot for slot in count() if busy_until.get(slot, -1) < start)
        busy_until[slots[value]] = stop
    return slots
