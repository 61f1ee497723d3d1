"""The steps of a computation as statements of C, of which kernels are put together.

Whatever has no statement raises `NotImplementedError`, and is left to CuPy's calls, one by one.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from distarray.backends.cuda.ufuncs import Loop, loop_of
from distarray.backends.host import DType
from distarray.backends.programs import Kernel

WRAPPING = ("int8", "int16", "uint8", "uint16", "uint32")
"""NumPy wraps a float round that lies outside these, and a GPU clips it. So it goes by int64."""

_HEADERS = ("complex.cuh", "carray.cuh", "math_constants.h")
_C_TYPES = {
    **{"bool": "bool", "int8": "signed char", "int16": "short", "int32": "int"},
    **{"uint8": "unsigned char", "uint16": "unsigned short", "uint32": "unsigned int"},
    **{"int64": "long long", "uint64": "unsigned long long"},
    **{"float16": "float16", "bfloat16": "bfloat16", "float32": "float", "float64": "double"},
    **{"complex64": "thrust::complex<float>", "complex128": "thrust::complex<double>"},
}
_WRAPPING = {_C_TYPES[name] for name in WRAPPING}
_FORMS = {
    "cast": "out0 = in0",
    "where": "out0 = in0 ? in1 : in2",
    "real": "out0 = in0.real()",
    "imag": "out0 = in0.imag()",
    "clip": "out0 = in0 != in0 || in0 > in1 ? in0 : in1;"
    "out0 = out0 != out0 || out0 < in2 ? out0 : in2",
}


class Step(NamedTuple):
    """A loop, its C types, and its arguments: k for the result of step k, and ~k for input k."""

    loop: Loop
    takes: tuple[str, ...]
    gives: str
    result: str
    """What it is then cast to."""
    arguments: tuple[int, ...]
    reduces: bool = False
    """If so, the loop merges two values of its one argument."""


def c_type(dtype: DType) -> str:
    """What CuPy's kernels call `dtype`."""
    if dtype.name not in _C_TYPES or not dtype.isnative:
        raise NotImplementedError(dtype.name)
    return _C_TYPES[dtype.name]


def step_of(kernel: Kernel, arguments: tuple[int, ...]) -> Step:
    """`kernel` in C."""
    if kernel.takes is None or (kernel.name == "clip" and kernel.gives.kind == "c"):
        raise NotImplementedError(kernel.name)
    if isinstance(kernel.function, np.ufunc):
        loop, dtypes = loop_of(kernel.function, kernel.takes, kernel.gives)
    else:
        loop, dtypes = Loop(_FORMS[kernel.name]), list(kernel.takes)
    takes = tuple(map(c_type, dtypes))
    return Step(loop, takes, c_type(kernel.gives), c_type(kernel.dtype), arguments)


def reducing_step(ufunc: np.ufunc, dtype: DType, terms: int) -> Step:
    """The step that reduces the results of step `terms`."""
    loop, kind = loop_of(ufunc, (dtype, dtype), dtype)[0], c_type(dtype)
    return Step(loop, (kind, kind), kind, kind, (terms,), True)


def cast(value: str, source: str, target: str) -> str:
    """An expression for `value` in the type `target`."""
    if source == target:
        return value
    if "complex" in source and "complex" not in target:
        if target != "bool":
            raise NotImplementedError("NumPy has to warn of the lost imaginary part")
        return f"({value} != {source}(0))"
    if "float" in source or source == "double":
        value = f"static_cast<long long>({value})" if target in _WRAPPING else value
    return f"static_cast<{target}>({value}{' ? 1 : 0' if source == 'bool' else ''})"


def variable(number: int) -> str:
    """The name of a step's result, or of an input."""
    return f"v{number}" if number >= 0 else f"x{~number}"


def assignment(target: str, step: Step, operands: Sequence[tuple[str, str]]) -> str:
    """A block that sets `target` from `operands`, which are expressions with their types."""
    lines = [
        f"typedef {taken} in{k}_type; const in{k}_type in{k} = {cast(*operand, taken)};"
        for k, (taken, operand) in enumerate(zip(step.takes, operands))
    ]
    lines += [f"typedef {step.gives} out0_type; out0_type out0;", f"{step.loop.code};"]
    return "\n".join(["{", *lines, f"{target} = {cast('out0', step.gives, step.result)};", "}"])


def definition(number: int, steps: Sequence[Step], inputs: Sequence[str]) -> str:
    """The variable of an elementwise step, given the types of the `inputs`."""
    step, name = steps[number], variable(number)
    operands = [(variable(k), steps[k].result if k >= 0 else inputs[~k]) for k in step.arguments]
    return f"{step.result} {name};\n{assignment(name, step, operands)}"


def preamble(steps: Sequence[Step], operands: Iterable[str]) -> str:
    """All that `steps` and the types of their `operands` need. That of ``lcm`` holds ``gcd``."""
    types = {each for step in steps for each in (*step.takes, step.gives, step.result)}
    types.update(operands)
    narrow = [f"{name}.cuh" for name in ("float16", "bfloat16") if name in types]
    headers = [f"#include <cupy/{name}>" for name in (*_HEADERS, *narrow)]
    parts = sorted({step.loop.preamble.strip() for step in steps})
    own = [part for part in parts if sum([part in other for other in parts]) == 1]
    return "\n".join([*headers, *own, ""])


def as_scalar(value: Any, dtype: DType) -> Any:
    """A number of the host's, converted as by assignment."""
    if type(value) is float and dtype.char == "d":
        return value
    holder = np.empty((), dtype)
    holder[()] = value
    return holder[()]
