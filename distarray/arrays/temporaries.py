"""Let ``a + b + c`` add `c` into the memory of ``a + b``, as NumPy does for large arrays.

An array is a spent temporary only if the bytecode shows that it went straight from the operator
that made it to the one now running, and its reference count that nothing else has seen it. Reuse
changes neither values nor communication, so ranks need not agree on it.
"""

import sys
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any

from distarray.arrays.lookahead import next_use, place_of
from distarray.graph.sharded import Sharded


@lru_cache(1024)
def _consumer(code: CodeType, offset: int) -> tuple[CodeType, int, int] | None:
    """The operator that takes the result of the one at `offset` off the stack, and its side."""
    use = next_use(code, offset)
    if use is None or use.operand is None or use.maker or use.between:
        return None
    return code, use.place, use.operand


def reusing(operate: Callable[[Any, Any], Any], operands: tuple[Any, Any], frame: FrameType) -> Any:
    """``operate(*operands)``, for an operator in `frame`, with spent temporaries marked spare."""
    code, offset = frame.f_code, frame.f_lasti
    for side in (0, 1):
        if isinstance(operands[side], Sharded) and operands[side]._destiny:
            spent = operands[side]._destiny == (code, place_of(code, offset), side)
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
    return destined(result, frame)


def destined(result: Any, frame: FrameType) -> Any:
    """The fresh `result` of an operator in `frame`, marked with the next one that will take it."""
    if isinstance(result, Sharded) and result._base is None:
        result._destiny = _consumer(frame.f_code, frame.f_lasti)
    return result


class _Probe:
    """Counts the references to a temporary that reaches `reusing` as an operator's does."""

    def __add__(self, other: Any) -> int:
        return (lambda operands: sys.getrefcount(operands[0]))((self, other))


_TEMPORARY_REFERENCES = _Probe() + 0
