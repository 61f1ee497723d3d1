"""A chain of elementwise steps, and any reduction that ends it, as one CUDA kernel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda import statements
from distarray.backends.cuda.kernels import Listing
from distarray.backends.cuda.launching import Launch, Rows, plan_launch
from distarray.backends.folds import Fold
from distarray.backends.host import DType
from distarray.backends.programs import Program


def launch_for(
    program: Program,
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    order: tuple[int, ...],
    fold: Fold | None,
) -> Launch | None:
    """What does the work of `Backend.run_program` in one kernel, if that can be done."""
    if fold is None and (not outputs[0].size or _is_for_cupy(program, inputs, outputs)):
        return None
    operands = (*inputs, *outputs)
    dtypes = tuple([x.dtype if isinstance(x, cupy.ndarray) else None for x in operands])
    if not (listing := _listing(program, dtypes, fold and fold.ufunc)):
        return None
    if fold is None:
        return plan_launch(listing, operands, Rows(outputs[0].shape, (), order))
    varying = [axis for axis in order if fold.shape[axis] > 1]
    kept = tuple([axis for axis in varying if axis not in fold.axes])
    are_columns = bool(kept) and kept[-1] == varying[-1]
    return plan_launch(listing, operands, Rows(fold.shape, kept, fold.axes, are_columns))


@lru_cache(1024)
def _listing(program: Program, dtypes: tuple[Any, ...], ufunc: np.ufunc | None) -> Listing | None:
    """A number has None among the operands' `dtypes`. A `ufunc` reduces the last output."""
    given, made = dtypes[: -len(program.outputs)], dtypes[-len(program.outputs) :]
    taken = {~k: t for kernel, own in program.steps for k, t in zip(own, kernel.takes or ())}
    outputs: list[tuple[int, DType]] = list(zip(program.outputs, made))
    try:
        steps = [statements.step_of(*step) for step in program.steps]
        inputs = [taken[k] if dtype is None else dtype for k, dtype in enumerate(given)]
        if ufunc:
            terms, dtype = outputs.pop()
            outputs.append((len(steps), dtype))
            steps.append(statements.reducing_step(ufunc, dtype, terms))
    except NotImplementedError:
        return None
    arrays = [~k for k, dtype in enumerate(given) if dtype is not None]
    varying = frozenset([*arrays, *range(len(program.steps))])
    return Listing(tuple(steps), tuple(inputs), varying, tuple(outputs))


def _is_for_cupy(program: Program, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """A copy of narrow elements is faster in bulk, and a power of integers may have to raise."""
    kernel, arguments = program.steps[0]
    if len(program.steps) == 1 and kernel.function is np.power and kernel.gives.kind == "i":
        return not isinstance(exponent := inputs[~arguments[1]], int) or exponent < 0
    dtype = outputs[0].dtype
    return program.is_cast and dtype.itemsize < 4 and getattr(inputs[0], "dtype", None) == dtype
