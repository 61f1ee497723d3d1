"""The CuPy array that a rank holds, which answers to NumPy's functions as an ndarray would.

So kernels are written once, for NumPy, and the host's paths carry no test for the device.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

import cupy
import numpy as np

from distarray.backends.cuda.assignment import BASIC
from distarray.backends.cuda.calls import (
    REFUSALS,
    Function,
    call,
    each,
    errors_raise,
    is_method,
    name_of,
    targets,
)
from distarray.backends.cuda.copies import check_dtype
from distarray.backends.cuda.gaps import counterpart
from distarray.backends.cuda.selection import select
from distarray.backends.cuda.tracing import run_traced
from distarray.errors import DeviceError

_READ_ONLY_VIEWS = {"broadcast_to", "diagonal", "sliding_window_view"}
_KEEP_ARRAYS = {
    *("array", "asarray", "astype", "broadcast_arrays", "broadcast_to", "copy", "getfield"),
    *("empty", "empty_like", "full", "full_like", "ones", "ones_like", "zeros", "zeros_like"),
    *("imag", "moveaxis", "real", "reshape", "squeeze", "transpose", "view"),
    *("isin", "pad", "piecewise", "resize", "roll", "select", "tensordot", "tile", "where"),
}
"""Functions whose 0-d results are arrays in NumPy. Those of all others are scalars."""
_KEEP_SCALARS = {"astype", "imag", "moveaxis", "real", "reshape", "squeeze", "transpose", "view"}
"""Those of them that make a scalar of a scalar."""

_view_as = cupy.ndarray.view


class Flags(NamedTuple):
    """CuPy's flags, and the one that it lacks."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool


def _method(function: Function) -> Function:
    return lambda *args, **kwargs: run(function, *args, **kwargs)


def _quick(function: Function) -> Function:
    """A method that only makes a view or a copy, which must not take `run`'s time."""
    theirs = getattr(cupy.ndarray, function.__name__)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        view = None if kwargs else _try_view(theirs, self, args)
        if view is None:
            return run(function, self, *args, **kwargs)
        view.is_scalar = self.is_scalar and not view.ndim
        return view

    return method


def _try_view(theirs: Function, block: "CudaBlock", args: Sequence[Any]) -> Any:
    try:
        view = _view_as(theirs(block.plain(), *args), CudaBlock)
    except REFUSALS:
        return None
    if not block.writeable:
        view.writeable = view.data.mem is not block.data.mem
    return view


def _operators(ufunc: np.ufunc) -> tuple[Function, Function, Function]:
    return (
        lambda self, other: ufunc(self, other),
        lambda self, other: ufunc(other, self),
        lambda self, other: ufunc(self, other, out=(self,)),
    )


def _comparison(ufunc: np.ufunc, function: Function) -> Function:
    """Unlike their ufuncs, ``==`` and ``!=`` take anything."""

    def method(self: Any, other: Any) -> Any:
        try:
            return ufunc(self, other)
        except TypeError:
            return run(function, self, other)

    return method


class CudaBlock(cupy.ndarray):  # type: ignore[misc]
    """A ``cupy.ndarray`` that takes host operands and all of NumPy's keywords."""

    writeable = True
    is_scalar = False
    """Whether NumPy would have returned a scalar. It stays here, as reading it means waiting."""

    def plain(self) -> Any:
        """The same memory as an array of CuPy's own class, to be computed on in this thread."""
        select()
        return _view_as(self, cupy.ndarray)

    def in_one_pass(self, function: Function, *others: Any) -> Any:
        """See `host.in_one_pass`."""
        on_device = not (any([isinstance(x, np.ndarray) for x in others]) or errors_raise())
        if on_device and (result := run_traced(function, (self, *others))) is not None:
            return each(as_block, result)
        return function(self, *others)

    @property
    def flags(self) -> Flags:
        own = super().flags
        return Flags(own.c_contiguous, own.f_contiguous, own.owndata, self.writeable)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and (result := _try_directly(ufunc, inputs, kwargs)) is not None:
            return result
        operands = (*inputs, *kwargs.get("out", ()), kwargs.get("where"))
        if not _all_plain([type(x) for x in operands if hasattr(x, "__array_ufunc__")]):
            return NotImplemented
        return run(ufunc if method == "__call__" else getattr(ufunc, method), *inputs, **kwargs)

    def __array_function__(
        self, function: Any, types: Collection[type], args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        return run(function, *args, **kwargs) if _all_plain(types) else NotImplemented

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        basic = BASIC.issuperset(map(type, parts))
        if not basic or (result := _try_view(cupy.ndarray.__getitem__, self, (key,))) is None:
            result = run(np.ndarray.__getitem__, self, key)
        if result.ndim == 0:
            result.is_scalar = False
            if not any([part is ... for part in parts]):
                result = result.copy()
                result.is_scalar = True
        return result

    def __dlpack__(self, *, copy: bool | None = None, **options: Any) -> Any:
        """CuPy copies only to the host."""
        own = self.plain().copy() if copy else self.plain()
        return own.__dlpack__(copy=None if copy else copy, **options)

    def __index__(self) -> int:
        if self.ndim or self.dtype.kind not in "iu":
            raise TypeError("only integer scalar arrays can be converted to a scalar index")
        return int(self)

    __setitem__ = _method(np.ndarray.__setitem__)
    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __pow__, __rpow__, __ipow__ = _operators(np.power)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __lt__, __gt__ = _operators(np.less)[:2]
    __le__, __ge__ = _operators(np.less_equal)[:2]
    __eq__, __ne__ = _comparison(np.equal, operator.eq), _comparison(np.not_equal, operator.ne)

    reshape, transpose = _quick(np.ndarray.reshape), _quick(np.ndarray.transpose)
    swapaxes, copy, T = _quick(np.swapaxes), _quick(np.ndarray.copy), property(transpose)
    real, imag = property(_method(np.real)), property(_method(np.imag))
    real = real.setter(lambda self, value: self.real.__setitem__(..., value))
    imag = imag.setter(lambda self, value: self.imag.__setitem__(..., value))


for _name in (
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "choose", "cumprod", "cumsum"),
    *("diagonal", "dot", "max", "mean", "min", "nonzero", "prod", "repeat", "round"),
    *("searchsorted", "squeeze", "std", "sum", "take", "trace", "var"),
):
    setattr(CudaBlock, _name, _method(getattr(np, _name)))
for _name in (
    *("astype", "byteswap", "clip", "compress", "conj", "conjugate", "fill", "flatten"),
    *("getfield", "partition", "put", "ravel", "sort", "view"),
):
    setattr(CudaBlock, _name, _method(getattr(np.ndarray, _name)))


def _try_directly(ufunc: np.ufunc, inputs: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The commonest call, on blocks and numbers alone, without `run`'s cost; else None."""
    out = kwargs.get("out", (None,))[0]
    simple = ufunc.nout == 1 and len(kwargs) == (out is not None)
    if (
        not simple
        or errors_raise()
        or not all([type(x) in (CudaBlock, float, int) for x in inputs])
    ):
        return None
    if out is not None and not (type(out) is CudaBlock and out.writeable):
        return None
    try:
        # CuPy copies an input that overlaps the output, unless it is the same object.
        sink = None if out is None else out.plain()
        plains = [sink if x is out else x.plain() if type(x) is CudaBlock else x for x in inputs]
        result = counterpart(ufunc)(*plains, **({} if out is None else {"out": sink}))
    except REFUSALS:
        return None
    if not result.size:
        return None
    if out is None:
        out = as_block(result)
        out.is_scalar = not out.ndim
    return out


def _check_alignment(array: Any) -> None:
    """A GPU ends the process at a misaligned read, and CuPy makes such views without a word."""
    steps = [step for step, length in zip(array.strides, array.shape) if length > 1]
    if array.size and any([n % array.itemsize for n in (array.data.ptr, *steps)]):
        raise DeviceError(
            f"this view of {array.dtype} is not aligned to its {array.itemsize} bytes, which a GPU "
            "cannot read; copy the array first"
        )


def _all_plain(types: Collection[type]) -> bool:
    return all([issubclass(kind, (cupy.ndarray, np.ndarray, np.generic)) for kind in types])


def as_block(array: Any) -> CudaBlock:
    """The memory of a CuPy array as a block."""
    block: CudaBlock = _view_as(array, CudaBlock)
    return block


def run(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Call NumPy's `function`, with blocks for the arrays that it returns."""
    if not all([getattr(x, "writeable", True) for x in targets(function, args, kwargs)]):
        raise ValueError("assignment destination is read-only")
    select()
    name = name_of(function)
    plains: dict[int, Any] = {}
    blocks: dict[int, CudaBlock] = {}

    def unwrap(value: Any) -> Any:
        if not isinstance(value, CudaBlock):
            return value
        if id(value) not in plains:
            plains[id(value)] = value.plain()
            blocks[id(plains[id(value)])] = value
        return plains[id(value)]

    def wrap(value: Any) -> Any:
        if name in ("astype", "getfield", "view"):
            check_dtype(value.dtype)
            _check_alignment(value)
        if not isinstance(value, cupy.ndarray):
            return value
        if id(value) in blocks and name != "__getitem__":
            return blocks[id(value)]
        block = as_block(value)
        frozen = [x for x in blocks.values() if not x.writeable]
        fixed = name in _READ_ONLY_VIEWS or (name == "diag" and value.ndim == 1)
        if fixed or any([x.data.mem is value.data.mem for x in frozen]):
            block.writeable = False
        if not block.ndim:
            keeps = name in _KEEP_SCALARS or is_method(function)
            of_scalar = keeps and getattr(args[0], "is_scalar", False)
            block.is_scalar = of_scalar or name not in _KEEP_ARRAYS
        return block

    return each(wrap, call(function, each(unwrap, args), each(unwrap, kwargs)))


class Namespace:
    """One of NumPy's modules, whose functions compute on the device and return blocks."""

    ndarray = CudaBlock

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> "Namespace | Callable[..., Any]":
        value = getattr(self._module, name)
        if isinstance(value, ModuleType):
            value = Namespace(value)
        elif callable(value) and not isinstance(value, type):
            value = partial(run, value)
        setattr(self, name, value)
        return value  # type: ignore[no-any-return]
