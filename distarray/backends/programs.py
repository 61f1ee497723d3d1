"""A chain of elementwise steps as data, from which tiles, machine code and GPU kernels are made."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

_CHEAP = {
    *("add", "subtract", "multiply", "negative", "positive", "absolute", "square", "conjugate"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "maximum", "minimum"),
    *("logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("invert", "cast", "where", "clip"),
}
_EXACT = _CHEAP | {"divide", "sqrt"}


@dataclass(frozen=True, eq=False, slots=True)
class Kernel:
    """An elementwise function on operands of known dtypes. Interned: build with `kernel_of`."""

    function: Callable[..., Any]
    """It takes ``out=`` as a ufunc does."""
    name: str
    takes: tuple[np.dtype[Any], ...] | None
    """The dtypes to which the operands are cast; None if only `function` knows."""
    gives: np.dtype[Any]
    dtype: np.dtype[Any]
    """What the result is then cast to."""
    cost: float
    """Roughly, in passes over memory."""
    exact: bool
    """Whether its bits are the same whatever the strides. NumPy has several loops for others."""


@lru_cache(None)
def kernel_of(
    function: Any,
    takes: tuple[np.dtype[Any], ...] | None,
    gives: np.dtype[Any],
    dtype: np.dtype[Any],
) -> Kernel:
    """The one `Kernel` with these fields."""
    name = function.__name__
    real = name in ("cast", "where") or all([each.kind != "c" for each in takes or (gives,)])
    cost = 3 if name not in _EXACT else 0.25 if name in _CHEAP and real else 1
    return Kernel(function, name, takes, gives, dtype, cost, real and name in _EXACT)


@lru_cache(None)
def cast_to(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """The function that copies a block as `dtype`, as assignment does."""

    def cast(block: Any, out: Any = None) -> Any:
        if out is None:
            return block.astype(dtype)
        (target,) = out
        # In one dimension NumPy copes with overlap only if the strides are equal.
        uneven = target.ndim == 1 and getattr(block, "strides", ()) not in ((), target.strides)
        target[...] = block.copy() if uneven and np.may_share_memory(block, target) else block
        return target

    return cast


def where(condition: Any, chosen: Any, other: Any, out: Any = None) -> Any:
    """``np.where``, with ``out=``."""
    result = np.where(condition, chosen, other)
    if out is not None:
        out[0][...] = result
    return result if out is None else out[0]


def clip(block: Any, low: Any, high: Any, out: Any = (None,)) -> Any:
    """``np.clip``, with ``out=`` as ufuncs take it."""
    return np.clip(block, low, high, out=out[0])


def select(block: Any, mask: Any) -> Any:
    """``block[mask]``. It alone is not elementwise, so it is never a step of a `Program`."""
    return block[mask]


Step = tuple[Kernel, tuple[int, ...]]
"""A kernel and its arguments: k for the result of step k, and ~k for input k."""


class Program(NamedTuple):
    """Steps in order, and which of them fill the outputs. Shapes and scalars are no part of it."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    in_place: bool
    """Whether an output may be one of the inputs."""


Report = Callable[[int, str], None]
"""Is told the number of a step, and NumPy's words for a floating-point error that it met."""
