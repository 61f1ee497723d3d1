"""Let ``a + b + c`` add `c` into the memory of ``a + b``, as NumPy does for large arrays.

An array is a spent temporary only if the bytecode shows that it went straight from the operator
that made it to the one now running, and its reference count that nothing else has seen it. Reuse
changes neither values nor communication, so ranks need not agree on it.
"""

import dis
import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from distarray.engine.sharded import Sharded

_PUSHING = (
    *("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_CONST", "LOAD_SMALL_INT"),
    *("LOAD_ATTR", "BUILD_SLICE", "BUILD_TUPLE", "BINARY_", "UNARY_NEGATIVE"),
)
"""Instructions that compute the other operand, and can neither jump nor store."""


@lru_cache(1024)
def _consumer(code: CodeType, offset: int) -> tuple[CodeType, int, int] | None:
    """The operator that takes the result of the one at `offset` off the stack, and its side."""
    ahead = (each for each in dis.get_instructions(code) if each.offset >= offset)
    if next(ahead).opname != "BINARY_OP":
        return None
    above = 0
    for instruction in ahead:
        if instruction.is_jump_target:
            break
        if instruction.opname == "BINARY_OP" and above <= 1:
            return code, instruction.offset, 1 - above
        if instruction.opname != "EXTENDED_ARG":
            above += dis.stack_effect(instruction.opcode, instruction.arg)
            if above < 1 or not instruction.opname.startswith(_PUSHING):
                break
    return None


def reusing(operate: Callable[[Any, Any], Any], operands: tuple[Any, Any], frame: FrameType) -> Any:
    """``operate(*operands)``, for an operator in `frame`, with spent temporaries marked spare."""
    code, offset = frame.f_code, frame.f_lasti
    for side in (0, 1):
        if isinstance(operands[side], Sharded) and operands[side]._destiny:
            spent = operands[side]._destiny == (code, offset, side)
            operands[side]._destiny = None
            operands[side]._spare = (
                spent and sys.getrefcount(operands[side]) <= _TEMPORARY_REFERENCES
            )
    try:
        result = operate(*operands)
    finally:
        for x in operands:
            if isinstance(x, Sharded) and x._spare:
                x._spare = False
    if isinstance(result, Sharded) and result._base is None:
        result._destiny = _consumer(code, offset)
    return result


class _Probe:
    """Counts the references to a temporary that reaches `reusing` as an operator's does."""

    def __add__(self, other: Any) -> int:
        return (lambda operands: sys.getrefcount(operands[0]))((self, other))


_TEMPORARY_REFERENCES = _Probe() + 0
