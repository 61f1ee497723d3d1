"""A chain of elementwise steps as data, from which tiles, machine code and GPU kernels are made."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from distarray.backends import masking
from distarray.backends.insides import CLIP, data_address

NUMBERS = frozenset([bool, int, float, complex, np.float64, np.float32, np.int64, np.int32])
"""The commonest types of scalar."""

_WEAK = (int, float, complex)
_CHEAP = {
    *("add", "subtract", "multiply", "negative", "positive", "absolute", "square", "conjugate"),
    *("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "maximum", "minimum"),
    *("logical_and", "logical_or", "logical_not", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("invert", "cast", "where", "clip"),
}
_EXACT = _CHEAP | {"divide", "sqrt", "take", "place"}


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
    if out is not None and masking.blend(condition, chosen, other, out[0]):
        return out[0]
    result = np.where(condition, chosen, other)
    if out is not None:
        out[0][...] = result
    return result if out is None else out[0]


def clip(block: Any, low: Any, high: Any, out: Any = (None,)) -> Any:
    """``np.clip``, with ``out=`` as ufuncs take it."""
    return np.clip(block, low, high, out=out[0])


class Entries(int):
    """A vector that nothing will change, as a scalar operand: the address of its `values`."""

    values: Any

    def __new__(cls, values: Any) -> "Entries":
        entries = super().__new__(cls, data_address(values))
        entries.values = values
        return entries


def take(index: Any, entries: Entries, last: int, out: tuple[Any]) -> Any:
    """The `entries` at each `index`, which is taken to be at most `last`."""
    return entries.values.take(index.astype(np.intp, copy=False), 0, out[0], "clip")


ELSEWHERE = -(1 << 62)
"""The place of an element that a block lacks. It stays negative whatever later axes add."""


def place(
    before: Any, index: Any, start: int, count: int, length: int, step: int, out: tuple[Any]
) -> Any:
    """Add to a place in a block what an `index` into one more axis, of `length`, moves it by.

    The block has `count` elements of that axis, from `start` on, and they lie `step` apart. For the
    first axis, the place `before` is 0.
    """
    own, outside = index - start if start else index, None
    if np.maximum.reduce(own.view(np.uintp), None) >= count:
        if index.min() < 0:
            own = own + (index < 0) * length
        outside = own.view(np.uintp) >= count
    if np.ndim(before):
        np.add(before, own if step == 1 else own * step, out[0])
    else:
        np.multiply(own, step, out[0])
    if outside is not None:
        np.copyto(out[0], ELSEWHERE, where=outside)
    return out[0]


def select(block: Any, mask: Any) -> Any:
    """``block[mask]``. It alone is not elementwise, so it is never a step of a `Program`."""
    return block[mask]


def dtype_of(x: Any) -> np.dtype[Any]:
    """The dtype of an array or a number."""
    return np.dtype(getattr(x, "dtype", type(x)))


def errstate_raises() -> bool:
    """Whether ``np.errstate`` asks for exceptions, at once or after `holding_errors` has ended."""
    return "raise" in np.geterr().values() or getattr(np.geterrcall(), "raises", False) is True


def may_raise(function: Any, operands: Sequence[Any]) -> bool:
    """Whether a ufunc refuses some values: negative powers of integers, or a missing substring."""
    if function is not np.power:
        return isinstance(function, np.ufunc) and function.__name__ in ("index", "rindex")
    base, power = operands[:2]
    is_signed = power < 0 if type(power) is int else dtype_of(power).kind == "i"
    return is_signed and dtype_of(base).kind in "biu"


def parses(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Whether a cast reads text, and so refuses some values."""
    return source.kind in "SU" and target.kind != source.kind


def kernel_for(function: Any, operands: Sequence[Any], dtype: np.dtype[Any] | None) -> Kernel:
    """Find out the dtypes in which NumPy would compute. The result is cast to `dtype`."""
    ufunc = CLIP if function is clip else function
    takes: Any
    gives: Any
    if any([x is None or dtype_of(x).kind not in "biufc" for x in operands]):
        takes, gives = None, dtype
    elif isinstance(ufunc, np.ufunc):
        given = [type(x) if type(x) in _WEAK else dtype_of(x) for x in operands]
        *takes, gives = ufunc.resolve_dtypes((*given, None))
    elif function is where:
        gives = np.result_type(*[x if type(x) in _WEAK else dtype_of(x) for x in operands[1:]])
        takes = np.dtype(bool), gives, gives
    else:
        takes, gives = (dtype,), dtype
    for x, taken in zip(operands, takes or ()):
        # Comparisons and `clip` make their own sense of an integer that does not fit.
        if type(x) is int and taken.kind in "iu" and not _fits(x, np.iinfo(taken)):
            takes = None
        # `where` rounds such an integer to single precision at once, and others by way of double.
        if type(x) is int and taken.kind in "fc" and not -(1 << 53) <= x < 1 << 53:
            takes = None
    # `clip` drops a bound at the limit of its input's dtype, however wide the other bound is.
    if function is clip and int in map(type, operands[1:]):
        own = dtype_of(operands[0])
        takes = None if own.kind in "iu" and own != gives else takes
    return kernel_of(function, takes and tuple(takes), gives, gives if dtype is None else dtype)


def _fits(value: int, limits: Any) -> bool:
    return bool(limits.min <= value <= limits.max)


Step = tuple[Kernel, tuple[int, ...]]
"""A kernel and its arguments: k for the result of step k, and ~k for input k."""


class Program(NamedTuple):
    """Steps in order, and which of them fill the outputs. Shapes and scalars are no part of it."""

    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    in_place: bool
    """Whether an output may be one of the inputs."""

    @property
    def is_cast(self) -> bool:
        """Whether it only casts or copies an input."""
        return len(self.steps) == len(self.outputs) == 1 and self.steps[0][0].name == "cast"

    def with_factors(self) -> "Program":
        """Its last output is a product. This gives the two factors in its place."""
        *others, product = self.outputs
        kernel, factors = self.steps[product]
        is_spare = product == len(self.steps) - 1 and product not in others
        steps = self.steps[:-1] if is_spare else self.steps
        copy = kernel_of(cast_to(kernel.dtype), (kernel.dtype,), kernel.dtype, kernel.dtype)
        outputs = (*others, len(steps), len(steps) + 1)
        return Program((*steps, *[(copy, (k,)) for k in factors]), outputs, self.in_place)


Formula = tuple[tuple[Callable[..., Any], tuple[int, ...]], ...]
"""Steps that have functions in place of kernels. With none, the result is the input."""


@lru_cache(256)
def program_of(
    formula: Formula, inputs: tuple[np.dtype[Any], ...], dtype: np.dtype[Any]
) -> Program:
    """`formula` for arrays of the dtypes in `inputs`, with its result cast to `dtype`."""
    steps: list[Step] = []
    for function, arguments in formula:
        operands = [np.empty(0, inputs[~k] if k < 0 else steps[k][0].dtype) for k in arguments]
        steps.append((kernel_for(function, operands, None), arguments))
    if not steps or steps[-1][0].dtype != dtype:
        steps.append((kernel_of(cast_to(dtype), (dtype,), dtype, dtype), (len(steps) - 1,)))
    return Program(tuple(steps), (len(steps) - 1,), False)


Report = Callable[[int, str], None]
"""Is told the number of a step, and NumPy's words for a floating-point error that it met."""
