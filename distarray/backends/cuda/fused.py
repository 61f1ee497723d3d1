"""A chain of elementwise steps as one CUDA kernel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import cupy
import numpy as np

from distarray.backends.cuda import statements
from distarray.backends.cuda.statements import Step, c_type, variable
from distarray.backends.host import DType
from distarray.backends.programs import Program

_PARAMETER_BYTES = 4096
"""The most that every GPU takes for the arguments of a kernel."""


@lru_cache(1024)
def chain_kernel(
    steps: tuple[Step, ...], inputs: tuple[DType, ...], outputs: tuple[tuple[int, DType], ...]
) -> Any:
    """The kernel that fills each output from a step. A thread writes only when it has read all."""
    types = list(map(c_type, inputs))
    lines = [statements.definition(number, steps, types) for number in range(len(steps))]
    for k, (number, dtype) in enumerate(outputs):
        value = statements.cast(variable(number), steps[number].result, c_type(dtype))
        lines.append(f"y{k} = {value};")
    return cupy.ElementwiseKernel(
        ", ".join([f"{dtype} x{k}" for k, dtype in enumerate(inputs)]),
        ", ".join([f"{dtype} y{k}" for k, (_, dtype) in enumerate(outputs)]),
        "\n".join(lines),
        "distarray_chain",
        preamble=statements.preamble(steps),
        options=statements.OPTIONS,
    )


@lru_cache(1024)
def _compiled(
    program: Program, arrays: tuple[DType | None, ...], outputs: tuple[DType, ...]
) -> tuple[Any, list[DType]] | None:
    """The kernel and its inputs' dtypes. A number, None in `arrays`, has the one it is taken in."""
    try:
        steps = tuple([statements.step_of(*step) for step in program.steps])
        taken = {k: t for kernel, own in program.steps for k, t in zip(own, kernel.takes or ())}
        inputs = [taken[~k] if dtype is None else dtype for k, dtype in enumerate(arrays)]
        return chain_kernel(steps, tuple(inputs), tuple(zip(program.outputs, outputs))), inputs
    except NotImplementedError:
        return None


def fits_a_kernel(arrays: int, ndim: int) -> bool:
    """Whether a kernel can take so many arguments."""
    return (arrays + 1) * 16 * (ndim + 1) <= _PARAMETER_BYTES


def _is_for_cupy(program: Program, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """A plain copy has a faster way than any kernel, and a power of integers may have to raise."""
    kernel, arguments = program.steps[0]
    if len(program.steps) == 1 and kernel.function is np.power and kernel.gives.kind == "i":
        return not isinstance(exponent := inputs[~arguments[1]], int) or exponent < 0
    copies = len(program.steps) == 1 and kernel.name == "cast"
    return copies and getattr(inputs[0], "dtype", None) == outputs[0].dtype


def run_as_one_kernel(
    program: Program, inputs: Sequence[Any], outputs: Sequence[Any], order: tuple[int, ...]
) -> bool:
    """As `Backend.run_program`. Returns whether it could."""
    arrays = tuple([x.dtype if isinstance(x, cupy.ndarray) else None for x in inputs])
    if not fits_a_kernel(len(inputs) + len(outputs), len(order)):
        return False
    if _is_for_cupy(program, inputs, outputs):
        return False
    if not (compiled := _compiled(program, arrays, tuple([y.dtype for y in outputs]))):
        return False
    (kernel, dtypes), shape = compiled, outputs[0].shape
    values = [
        statements.as_scalar(x, dtype) if own is None else x
        for x, own, dtype in zip(inputs, arrays, dtypes)
    ]
    values += outputs
    if list(order) != sorted(order):  # Neighbouring threads must take neighbouring addresses.
        for k, x in enumerate(values):
            if isinstance(x, cupy.ndarray):
                values[k] = cupy.broadcast_to(x.plain(), shape).transpose(order)
    kernel(*[x.plain() if hasattr(x, "plain") else x for x in values])
    return True
