"""What a differentiated function sees in place of an array."""

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import distribute
from distarray.arrays.methods import one_tuple
from distarray.arrays.tracing import recorder
from distarray.autodiff import sparse
from distarray.autodiff.keeping import is_sparse
from distarray.autodiff.keys import plain_key
from distarray.autodiff.operands import is_array_like
from distarray.autodiff.recording import (
    apply,
    can_take_gradient,
    escape,
    find_traced,
    has_gradient,
    read,
    shares_memory,
)
from distarray.autodiff.tape import Memory, Tape, Variable, innermost, is_array, refuse
from distarray.autodiff.writes import REMEDY, call_function, call_with_out, is_scalar, write
from distarray.settings import mode

_METADATA = """itemsize nbytes strides flags device mesh placements spec shards local_shape
local_slices local_nbytes _layout _mesh _scalar"""
_SAME_AS_FUNCTIONS = """all any argmax argmin argpartition argsort cumprod cumsum diagonal dot max
mean min nonzero prod ravel put repeat round searchsorted squeeze std sum swapaxes take trace var"""
_FORWARDED, _METHODS = frozenset(_METADATA.split()), frozenset(_SAME_AS_FUNCTIONS.split())


def _operator(ufunc: np.ufunc, *, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if getattr(type(other), "__array_ufunc__", True) is None and not reflected:
            return NotImplemented
        if is_sparse(other):
            return sparse.product(ufunc, self, other, reflected)
        return apply(ufunc, (other, self) if reflected else (self, other), {})

    return method


def _family(ufunc: np.ufunc) -> tuple[Callable[[Any, Any], Any], ...]:
    def in_place(self: Any, other: Any) -> Any:
        if is_scalar(self):
            return apply(ufunc, (self, other), {})
        return call_with_out(ufunc, (self, other), {"out": self})

    return _operator(ufunc), _operator(ufunc, reflected=True), in_place


def _unary(function: Any) -> Callable[[Any], Any]:
    return lambda self: apply(function, (self,), {})


def _of_value(name: str) -> Any:
    return property(operator.attrgetter(f"_value.{name}"))


def _part(function: Any) -> property:
    return property(_unary(function), lambda self, value: write(function(self), ..., value))


def astype(x: Any, dtype: Any, *args: Any, **kwargs: Any) -> Any:
    """``ndarray.astype``, for the table."""
    return x.astype(dtype, *args, **kwargs)


def copy(x: Any, order: Any = "C") -> Any:
    """``ndarray.copy``, for the table. It leaves a scalar a scalar."""
    return x.copy(order)


def redistribute(x: Any, placements: Any, **options: Any) -> Any:
    """`DistArray.redistribute`, for the table."""
    return x.redistribute(placements, **options)


class Traced(Variable):
    """A plain or distributed array whose every use is recorded."""

    __slots__ = ()
    __array_priority__ = 100.0
    __pandas_priority__ = 5000

    __add__, __radd__, __iadd__ = _family(np.add)
    __sub__, __rsub__, __isub__ = _family(np.subtract)
    __mul__, __rmul__, __imul__ = _family(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _family(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _family(np.floor_divide)
    __mod__, __rmod__, __imod__ = _family(np.remainder)
    _power, __rpow__, __ipow__ = _family(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _family(np.matmul)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__, __abs__ = _unary(np.negative), _unary(np.positive), _unary(np.absolute)
    T, mT = property(_unary(np.transpose)), property(_unary(np.matrix_transpose))
    real, imag = _part(np.real), _part(np.imag)
    shape, ndim, size, dtype = map(_of_value, ("shape", "ndim", "size", "dtype"))

    def __pow__(self, other: Any) -> Any:
        return np.square(self) if type(other) is int and other == 2 else self._power(other)

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __len__(self) -> int:
        return len(self._value)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return apply(operator.getitem, (self, plain_key(key)), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        write(self, key, value)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        function = ufunc if method == "__call__" else getattr(ufunc, method)
        if method == "at" and ufunc in (np.add, np.subtract):
            return write(inputs[0], inputs[1], inputs[2], 1 if ufunc is np.add else -1)
        if method in ("reduce", "accumulate"):
            kwargs.setdefault("axis", 0)
        return call_with_out(function, inputs, kwargs) if kwargs else apply(function, inputs, {})

    def __array_function__(
        self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        if not find_traced(kwargs.values(), find_traced(args, [])):
            return self._create(function, args, kwargs)
        return call_function(function, args, kwargs)

    def _create(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """A creation function that was given this array as ``like=``."""
        model = next((x for x in args if isinstance(x, DistArray)), innermost(self))
        made = function(*args, **kwargs, **{"like": model} if is_array(model) else {})
        return _as_created(self._tape, function, made, [*args, *kwargs.values()])

    def __getattr__(self, name: str) -> Any:
        if name in _FORWARDED:
            return getattr(innermost(self), name)
        if name in _METHODS:
            return lambda *args, **kwargs: getattr(np, name)(self, *args, **kwargs)
        if name.startswith("_") or not hasattr(innermost(self), name):
            raise AttributeError(f"a traced array has no attribute {name!r}")
        return getattr(self._constant(f".{name}", aliases=True), name)

    def _constant(self, use: str, *, aliases: bool = False, remedy: str = "") -> Any:
        if has_gradient(self):
            if advice := sparse.advice_from(sys._getframe(1)):
                refuse(advice)
            refuse(
                f"{use} would drop the gradient of a traced array. If it is meant to, apply "
                f"stop_gradient first. {remedy}".strip()
            )
        return escape(self) if aliases else self._value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        whole = not isinstance(value := innermost(self), DistArray) or value._layout.replicated
        remedy = f"np.array and np.asarray take like=x, and np.stack joins a list. {REMEDY}"
        value = self._constant("a NumPy array", aliases=whole and not copy, remedy=remedy)
        return np.array(value, dtype, copy=copy)

    def __float__(self) -> float:
        return float(self._constant("a Python float", remedy=REMEDY))

    def __complex__(self) -> complex:
        return complex(self._constant("a Python complex", remedy=REMEDY))

    def __int__(self) -> int:
        return int(self._now())

    def __bool__(self) -> bool:
        return bool(self._now())

    def __round__(self, ndigits: int | None = None) -> Any:
        return round(self._now(), ndigits)

    def __floor__(self) -> int:
        return int(np.floor(self._now()))

    def __ceil__(self) -> int:
        return int(np.ceil(self._now()))

    def _now(self) -> Any:
        read(self)
        return self._value

    def __format__(self, spec: str) -> str:
        return format(self._now(), spec)

    def __str__(self) -> str:
        return str(self._now())

    def __repr__(self) -> str:
        return f"Traced({self._now()!r})"

    def __reduce__(self) -> Any:
        return self._constant("pickling").__reduce__()

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        return apply(astype, (self, dtype, *args), kwargs)

    def conjugate(self) -> Any:
        return np.conjugate(self) if self.dtype.kind == "c" else self

    conj = conjugate

    def copy(self, order: Any = "C") -> Any:
        return apply(copy, (self, order), {})

    def reshape(self, *shape: Any, **kwargs: Any) -> Any:
        return apply(np.reshape, (self, one_tuple(shape)), kwargs)

    def flatten(self, order: Any = "C") -> Any:
        return apply(np.ravel, (self, order), {}).copy()

    def transpose(self, *axes: Any) -> Any:
        return apply(np.transpose, (self, one_tuple(axes) if axes else None), {})

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> Any:
        return call_with_out(np.clip, (self, min, max), {"out": out})

    def fill(self, value: Any) -> None:
        self[...] = value

    def sort(self, axis: int = -1, **kwargs: Any) -> None:
        self[...] = apply(np.sort, (self, axis), kwargs)

    def redistribute(self, placements: Any, **options: Any) -> Any:
        return apply(redistribute, (self, placements), options)

    def rebalance(self) -> Any:
        return self.redistribute(self.placements)

    def to_device(self, device: str) -> Any:
        same = device == self.device
        return self if same else distribute(self, self.mesh._on(device), self._layout)

    def wait(self) -> Any:
        return self


def _as_created(tape: Tape, function: Any, made: Any, args: Sequence[Any]) -> Any:
    if not tape.live or not can_take_gradient(made):
        return made
    if not function.__name__.startswith("empty"):
        tape.observe(made)
    sources = [np.asarray(x) if is_array_like(x) and not is_array(x) else x for x in args]
    shared = any([shares_memory(made, x) for x in sources])
    return tape.wrap(made, None, Memory.ESCAPED if shared else Memory.OWN)


def recorder_of(tape: Tape) -> Callable[..., Any]:
    """What `traceable` functions hand their calls to while `tape` is the innermost."""

    def record(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], creates: bool) -> Any:
        if tape.traces(like := kwargs.get("like")):
            kwargs = {**kwargs, "like": innermost(like)}
        if find_traced(kwargs.values(), find_traced(args, [])):
            return call_with_out(function, args, kwargs)
        with mode(recorder, None):
            made = function(*args, **kwargs)
        if not creates or any([made is x for x in args]):
            return made
        return _as_created(tape, function, made, [*args, *kwargs.values()])

    return record
