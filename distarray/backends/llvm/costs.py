"""What compiling a loop costs and what it saves, in seconds, roughly.

A model, unlike a clock, makes all ranks compile at the same moment.
"""

from math import log2, prod

from distarray.backends.llvm.emission import Signature
from distarray.backends.llvm.memory import Stride
from distarray.backends.llvm.operations import operation_of
from distarray.backends.llvm.stages import Staging

LOADING = 0.025
"""What LLVM takes to start."""
DISPATCH = 25e-6
"""What it takes to find a loop anew."""

EDGE = 2048
"""A cell of so few elements lies at an edge, which not all ranks have. If it had a say in when LLVM
starts, they would start it in turns, each waiting for the others."""
THIN = 1 << 13
"""A cell of so few may lie at the edge of a large block. It has no say in when LLVM optimises."""

OPTIMISING = 3
"""How many times as long it takes to compile a loop if LLVM is to optimise it."""

_UNOPTIMISED_STEP = 0.05e-9
_BEYOND_CACHE = 1 << 19
"""A loop over so many elements waits for memory, which hides most of what its code loses."""
_ELEMENT, _ROW, _CALL = 0.5e-9, 8e-9, 1.5e-6
_CACHE_LINE = 64
_UNCACHED_PASSES = 0.3
"""What it saves not to read the memory that is about to be overwritten."""


def cost_of(signature: Signature, staging: Staging) -> float:
    """The time that compiling takes, without optimising."""
    arrays = len(signature.strides) - signature.strides.count(Stride.SCALAR)
    accesses = arrays + signature.strides.count(Stride.ANY) + len(staging.slots)
    steps, stages = len(signature.program.steps), len(staging.stages)
    return 1e-3 * (2 + 0.06 * steps + 0.2 * accesses + 0.6 * stages)


def saving_of(signature: Signature, shape: list[int], strides: list[list[int]]) -> float:
    """The time by which a run of the loop over `shape` beats NumPy's calls on tiles."""
    steps, size = signature.program.steps, prod(shape)
    passes: float = sum([1 + 4 * (k.name == "where") for k, _ in steps if operation_of(k)])
    # NumPy reads a strided input anew, and without vectors, for each step that uses it.
    strided = [k for _, own in steps for k in own if k < 0 and signature.strides[~k] is Stride.ANY]
    weights = [8 if abs(strides[~k][-1]) >= _CACHE_LINE else 1.5 for k in strided]
    passes += sum(weights) * (len(steps) > 1)
    passes -= 1 if signature.reducer is None else 0.75 * signature.program.is_cast
    passes += _UNCACHED_PASSES * signature.uncached
    calls = (len(steps) - 1) * (1 + size // (1 << 14))
    rows = len(steps) * prod(shape[:-1])
    # With no pass to save, the loop is a little slower than NumPy's own.
    each = passes * _ELEMENT if passes > 0 else -_ELEMENT / 4
    return max(size * each + calls * _CALL + rows * _ROW + DISPATCH, 0)


def loss_of(signature: Signature, staging: Staging, shape: list[int]) -> float:
    """The time that a run over `shape` loses while the loop is not optimised.

    Long stages lose most, as they run out of registers, and no store is uncached. The size is
    rounded, so that ranks whose blocks differ by a row optimise at the same run.
    """
    if prod(shape) <= THIN:
        return 0
    size: int = 2 ** round(log2(prod(shape)))
    step = _UNOPTIMISED_STEP if size < _BEYOND_CACHE else _UNOPTIMISED_STEP / 3
    each = len(signature.program.steps) / len(staging.stages) * step
    return size * (each + _UNCACHED_PASSES * _ELEMENT * signature.uncached)
