"""A chain of floating-point ufuncs as one CUDA kernel."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from distarray.backends.host import DType
from distarray.backends.programs import Program

_TYPES = {np.dtype("f4"): ("float", "f"), np.dtype("f8"): ("double", "d")}
# The compiler would join a plain * and + into one instruction, which rounds once instead of twice.
_FORMS: dict[str, str] = {
    "add": "__{p}add_rn({0}, {1})",
    "subtract": "__{p}sub_rn({0}, {1})",
    "multiply": "__{p}mul_rn({0}, {1})",
    "divide": "__{p}div_rn({0}, {1})",
    "square": "__{p}mul_rn({0}, {0})",
    "negative": "-{0}",
    "absolute": "fabs({0})",
    "cast": "{0}",
    **{name: name + "({0})" for name in ("sqrt", "exp", "log", "tanh", "sin", "cos")},
}


class Source(NamedTuple):
    """The arguments of ``cupy.ElementwiseKernel``."""

    in_params: str
    out_params: str
    operation: str


def source_of(program: Program, inputs: int, dtype: DType) -> Source:
    """The kernel that runs `program` on values of one `dtype`."""
    kind, prefix = _TYPES[dtype]
    lines = []
    for number, (kernel, arguments) in enumerate(program.steps):
        names = [f"t{k}" if k >= 0 else f"x{~k}" for k in arguments]
        lines.append(f"{kind} t{number} = {_FORMS[kernel.name].format(*names, p=prefix)};")
    lines += [f"y{k} = t{number};" for k, number in enumerate(program.outputs)]
    return Source(
        ", ".join([f"{dtype} x{k}" for k in range(inputs)]),
        ", ".join([f"{dtype} y{k}" for k in range(len(program.outputs))]),
        "\n".join(lines),
    )


@lru_cache(256)
def _compiled(program: Program, inputs: int, dtype: DType) -> Any:
    known = all(
        kernel.name in _FORMS and {kernel.dtype, *(kernel.takes or [None])} == {dtype}
        for kernel, _ in program.steps
    )
    if not known or dtype not in _TYPES:
        return None
    return cupy.ElementwiseKernel(*source_of(program, inputs, dtype), "distarray_fused")


def run_as_one_kernel(program: Program, inputs: Sequence[Any], outputs: Sequence[Any]) -> bool:
    """Whether `program` has run. It must be of one real dtype, and use the listed ufuncs alone."""
    dtype = outputs[0].dtype
    kernel = _compiled(program, len(inputs), dtype)
    if kernel is None or any([x.dtype != dtype for x in inputs if isinstance(x, cupy.ndarray)]):
        return False
    values = (*inputs, *outputs)
    kernel(*[x.plain() if isinstance(x, cupy.ndarray) else dtype.type(x) for x in values])
    return True
