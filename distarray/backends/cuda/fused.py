"""A chain of floating-point ufuncs as one CUDA kernel."""

from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np

from distarray.backends.host import DType, Instruction

_TYPES = {np.dtype("f4"): ("float", "f"), np.dtype("f8"): ("double", "d")}
# The compiler would join a plain * and + into one instruction, which rounds once instead of twice.
_FORMS: dict[Any, str] = {
    np.add: "__{p}add_rn({0}, {1})",
    np.subtract: "__{p}sub_rn({0}, {1})",
    np.multiply: "__{p}mul_rn({0}, {1})",
    np.true_divide: "__{p}div_rn({0}, {1})",
    np.square: "__{p}mul_rn({0}, {0})",
    np.negative: "-{0}",
    np.absolute: "fabs({0})",
    **{ufunc: ufunc.__name__ + "({0})" for ufunc in (np.sqrt, np.exp, np.log, np.tanh)},
    **{ufunc: ufunc.__name__ + "({0})" for ufunc in (np.sin, np.cos)},
}


class Source(NamedTuple):
    """The arguments of ``cupy.ElementwiseKernel``."""

    in_params: str
    out_params: str
    operation: str


def source_of(
    program: Sequence[Instruction], inputs: Sequence[int], outputs: Sequence[int], dtype: DType
) -> Source:
    """The kernel that runs `program` on values of one `dtype`."""
    kind, prefix = _TYPES[dtype]
    names, lines = {k: f"x{k}" for k in inputs}, []
    for number, (kernel, arguments, result, _) in enumerate(program):
        value = _FORMS[kernel].format(*[names[k] for k in arguments], p=prefix)
        names[result] = f"t{number}"
        lines.append(f"{kind} t{number} = {value};")
    lines += [f"y{k} = {names[k]};" for k in outputs]
    return Source(
        ", ".join([f"{dtype} x{k}" for k in inputs]),
        ", ".join([f"{dtype} y{k}" for k in outputs]),
        "\n".join(lines),
    )


@lru_cache(256)
def _compiled(source: Source) -> Any:
    return cupy.ElementwiseKernel(*source, "distarray_fused")


def one_kernel(
    program: Sequence[Instruction],
    given: Sequence[Any],
    scratch: Sequence[DType],
    wanted: Collection[int],
) -> Callable[[list[Any]], None] | None:
    """As `Backend.chain`; None unless all is of one real dtype and uses the listed ufuncs alone."""
    results = {instruction.result for instruction in program}
    inputs, outputs = [k for k in range(len(given)) if k not in results], sorted(wanted)
    dtypes = {*scratch, *[x.dtype for x in given if type(x) not in (int, float, bool, complex)]}
    dtype = dtypes.pop()
    known = all([instruction.kernel in _FORMS for instruction in program])
    if dtypes or dtype not in _TYPES or not known:
        return None
    kernel = _compiled(source_of(program, inputs, outputs, dtype))

    def plain(value: Any) -> Any:
        return value.plain() if isinstance(value, cupy.ndarray) else dtype.type(value)

    def run(values: list[Any]) -> None:
        kernel(*[plain(values[k]) for k in (*inputs, *outputs)])

    return run
