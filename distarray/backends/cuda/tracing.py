"""Run a function that is written for NumPy as one kernel, by noting what it does to its blocks."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.mixins import NDArrayOperatorsMixin

from distarray.backends import programs
from distarray.backends.cuda import statements
from distarray.backends.cuda.kernels import Listing
from distarray.backends.cuda.launching import compute
from distarray.backends.cuda.statements import Step, reducing_step
from distarray.backends.host import DType
from distarray.backends.programs import Kernel, kernel_for, kernel_of
from distarray.backends.reducers import WIDE, is_narrow
from distarray.layout.boxes import Shape, broadcast_shapes
from distarray.layout.strides import memory_order


class _Outline(NamedTuple):
    shape: Shape
    dtype: DType


class _Tape:
    """What has been done to `blocks` inputs that broadcast to `shape`."""

    def __init__(self, blocks: int, shape: Shape) -> None:
        self.blocks, self.shape = blocks, shape
        self.steps: list[Step] = []
        self.numbers: list[tuple[Any, DType]] = []
        self.shapes: dict[int, Shape] = {}
        self.axes: tuple[int, ...] = ()

    def add(self, step: Step, shape: Shape, dtype: DType) -> "Traced":
        self.steps.append(step)
        return Traced(self, len(self.steps) - 1, shape, dtype)

    def apply(self, kernel: Kernel, operands: Sequence[Any]) -> "Traced":
        arguments = []
        for x, taken in zip(operands, kernel.takes or ()):
            if isinstance(x, (int, float, complex, np.generic)):
                arguments.append(~(self.blocks + len(self.numbers)))
                self.numbers.append((x, taken))
            else:
                arguments.append(x.number)
        shape = broadcast_shapes(*[getattr(x, "shape", ()) for x in operands])
        return self.add(statements.step_of(kernel, tuple(arguments)), shape, kernel.dtype)


class Traced(NDArrayOperatorsMixin):
    """Stands for a block. It takes ufuncs, ``where``, casts, and reductions with ``keepdims``."""

    def __init__(self, tape: _Tape, number: int, shape: Shape, dtype: DType) -> None:
        self._tape, self.number, self.shape, self.dtype = tape, number, shape, dtype
        tape.shapes[number] = shape

    def __bool__(self) -> bool:
        raise NotImplementedError("its values are not known")

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **options: Any
    ) -> "Traced":
        if method == "reduce" and out is None:
            return self._reduce(ufunc, **options)
        if method != "__call__" or options or ufunc.nout != 1 or ufunc.signature:
            raise NotImplementedError(ufunc.__name__)
        result = self._tape.apply(kernel_for(ufunc, inputs, out and out[0].dtype), inputs)
        if out is None:
            return result
        target: Traced = out[0]
        target.number = result.number
        return target

    def __array_function__(self, function: Any, _: Any, args: Any, kwargs: Any) -> "Traced":
        if function is not np.where or len(args) != 3:
            raise NotImplementedError(function.__name__)
        return self._tape.apply(kernel_for(programs.where, args, None), args)

    def __pow__(self, exponent: Any) -> Any:
        return np.square(self) if type(exponent) is int and exponent == 2 else NotImplemented

    def astype(self, dtype: Any, copy: bool = True) -> "Traced":
        if (dtype := np.dtype(dtype)) == self.dtype and not copy:
            return self
        return self._tape.apply(kernel_of(programs.cast_to(dtype), (dtype,), dtype, dtype), [self])

    def _part(self, function: Any) -> "Traced":
        dtype = np.finfo(self.dtype).dtype
        return self._tape.apply(kernel_of(function, (self.dtype,), dtype, dtype), [self])

    real = property(lambda self: self._part(np.real) if self.dtype.kind == "c" else self)
    imag = property(lambda self: self._part(np.imag) if self.dtype.kind == "c" else self * 0)

    def _reduce(
        self, ufunc: np.ufunc, axis: Any = 0, dtype: Any = None, keepdims: bool = False
    ) -> "Traced":
        tape, axes = self._tape, tuple(sorted(normalize_axis_tuple(axis, len(self.shape))))
        if not (keepdims and axes) or self.shape != tape.shape or tape.axes not in ((), axes):
            raise NotImplementedError("a reduction of another kind")
        dtype = ufunc.reduce(np.zeros(1, self.dtype), 0, dtype).dtype
        wide = WIDE if is_narrow(dtype) else dtype
        terms, tape.axes = self.astype(wide, copy=False), axes
        shape = tuple([1 if k in axes else n for k, n in enumerate(self.shape)])
        total = tape.add(reducing_step(ufunc, wide, terms.number), shape, wide)
        return total.astype(dtype, copy=False)

    def sum(self, axis: Any, dtype: Any = None, *, keepdims: bool) -> "Traced":
        return self._reduce(np.add, axis, dtype, keepdims)

    def max(self, axis: Any, *, keepdims: bool) -> "Traced":
        return self._reduce(np.maximum, axis, None, keepdims)


class _Trace(NamedTuple):
    listing: Listing
    numbers: list[Any]
    shape: Shape
    axes: tuple[int, ...]
    single: bool


@lru_cache(1024, typed=True)
def _trace(function: Callable[..., Any], *arguments: Any) -> _Trace | None:
    outlines = [x for x in arguments if type(x) is _Outline]
    tape = _Tape(len(outlines), broadcast_shapes(*[x.shape for x in outlines]))
    blocks = iter([Traced(tape, ~k, *x) for k, x in enumerate(outlines)])
    try:
        made = function(*[next(blocks) if type(x) is _Outline else x for x in arguments])
        results = made if isinstance(made, (tuple, list)) else (made,)
        outputs = tuple([(x.number, x.dtype) for x in results])
    except (NotImplementedError, TypeError, AttributeError):
        return None
    axes = tape.axes or tuple(range(len(tape.shape)))
    reduced = tuple([1 if k in axes else n for k, n in enumerate(tape.shape)])
    fits = all([x.number >= 0 and x.shape in (tape.shape, reduced) for x in results])
    if 0 in tape.shape or not fits:
        return None
    varying = [k for k, own in tape.shapes.items() if broadcast_shapes(own, reduced) != reduced]
    inputs = (*[x.dtype for x in outlines], *[dtype for _, dtype in tape.numbers])
    listing = Listing(tuple(tape.steps), inputs, frozenset(varying), outputs)
    return _Trace(listing, [x for x, _ in tape.numbers], tape.shape, axes, made is not results)


def run_traced(function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
    """``function(*arguments)`` as plain CuPy arrays; None if it cannot be one kernel."""
    arrays = [x for x in arguments if isinstance(x, cupy.ndarray)]
    outlines = [_Outline(x.shape, x.dtype) if isinstance(x, cupy.ndarray) else x for x in arguments]
    if (trace := _trace(function, *outlines)) is None:
        return None
    listing, numbers, shape, axes, single = trace
    if len(axes) > 1 and arrays[0].shape == shape and listing.reductions:
        axes = tuple([axis for axis in memory_order(shape, arrays[0].strides) if axis in axes])
    outputs = compute(listing, [*arrays, *numbers], shape, axes)
    return outputs and (outputs[0] if single else tuple(outputs))
