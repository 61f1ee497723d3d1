"""Python's operators. The common case skips NumPy's override machinery."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.dispatch import call_ufunc, dispatch, is_foreign
from distarray.arrays.temporaries import destined, reusing
from distarray.graph.sharded import Sharded
from distarray.graph.shortcut import NUMBERS, try_ufunc

Binary = Callable[[Any, Any], Any]

_new = object.__new__


def _defers_to(other: Any) -> bool:
    """NumPy's rule for when the other operand's reflected method gets to try."""
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    return bool(getattr(other, "__array_priority__", -1) > 0)


def _general(ufunc: np.ufunc, left: Any, right: Any, **kwargs: Any) -> Any:
    if is_foreign(left) or is_foreign(right):
        return ufunc(left, right, **kwargs)
    return call_ufunc(ufunc, "__call__", (left, right), kwargs)


def _forward(ufunc: np.ufunc, general: Callable[..., Any] = _general) -> Binary:
    operate = partial(general, ufunc)

    def method(self: Any, other: Any) -> Any:
        # The commonest case of all is spelled out: a few identity tests, the call, and a wrap.
        layout = self._layout
        if layout.direct and self._strides is None and self._chain is None:
            kind = type(other)
            alike = kind is type(self) and other._layout is layout and other._mesh is self._mesh
            if alike or kind in NUMBERS:
                block = ufunc(self._block, other._block if alike else other)
                result = _new(type(self))
                result._mesh = self._mesh
                result._layout = layout
                result._block = block
                return result
        if (result := try_ufunc(ufunc, (self, other), self, False)) is not None:
            return result
        if _defers_to(other):
            return NotImplemented
        return reusing(operate, (self, other), sys._getframe(1))

    return method


def _reflected(ufunc: np.ufunc, general: Callable[..., Any] = _general) -> Binary:
    operate = partial(general, ufunc)

    def method(self: Any, other: Any) -> Any:
        layout = self._layout
        if layout.direct and type(other) in NUMBERS and not (self._strides or self._chain):
            return self._make(self._mesh, layout, ufunc(other, self._block))
        result = try_ufunc(ufunc, (other, self), self, False)
        return reusing(operate, (other, self), sys._getframe(1)) if result is None else result

    return method


def _in_place(ufunc: np.ufunc) -> Binary:
    def method(self: Any, other: Any) -> Any:
        if self._scalar:
            return NotImplemented  # A scalar is rebound, as NumPy's are.
        if ufunc.signature is None and try_ufunc(ufunc, (self, other), self, True) is not None:
            return self
        return NotImplemented if _defers_to(other) else _general(ufunc, self, other, out=(self,))

    return method


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    def method(self: Any) -> Any:
        result = try_ufunc(ufunc, (self,), self, False)
        return call_ufunc(ufunc, "__call__", (self,), {}) if result is None else result

    return method


def _family(ufunc: np.ufunc, general: Callable[..., Any] = _general) -> tuple[Binary, ...]:
    return _forward(ufunc, general), _reflected(ufunc, general), _in_place(ufunc)


def _multiply(ufunc: np.ufunc, left: Any, right: Any) -> Any:
    """``[0] * n`` repeats the list when `n` is one of NumPy's integer scalars."""
    if isinstance(left, np.matrix) or isinstance(right, np.matrix):
        return dispatch(operator.mul, operator.mul, (left, right), {})
    for count, sequence in ((left, right), (right, left)):
        is_count = isinstance(count, Sharded) and count._scalar and count.dtype.kind in "iu"
        if is_count and isinstance(sequence, (list, tuple, str)):
            return sequence * operator.index(count)
    return _general(ufunc, left, right)


def _comparison(function: Binary, ufunc: np.ufunc) -> Binary:
    """``==`` and ``!=``, which unlike their ufuncs take records, None and mismatched types."""
    by_ufunc = _forward(ufunc)

    def method(self: Any, other: Any) -> Any:
        if other is not None and self.dtype.kind != "V":
            try:
                return by_ufunc(self, other)
            except TypeError as error:
                if "did not contain a loop" not in str(error):
                    raise
        return dispatch(function, function, (self, other), {})

    return method


def _without_shortcut(ufunc: np.ufunc) -> tuple[Binary, Binary]:
    """The forward and reflected operators of a ufunc that is not one-for-one elementwise."""

    def forward(self: Any, other: Any) -> Any:
        if _defers_to(other):
            return NotImplemented
        return destined(_general(ufunc, self, other), sys._getframe(1))

    def reflected(self: Any, other: Any) -> Any:
        return _general(ufunc, other, self)

    return forward, reflected


def _squared(x: Any, _: int) -> Any:
    return call_ufunc(np.square, "__call__", (x,), {})


_power, _sqrt = _forward(np.power), _unary(np.sqrt)


class Operators(Sharded):
    """The operators of `DistArray`."""

    __add__, __radd__, __iadd__ = _family(np.add)
    __sub__, __rsub__, __isub__ = _family(np.subtract)
    __mul__, __rmul__, __imul__ = _family(np.multiply, _multiply)
    __truediv__, __rtruediv__, __itruediv__ = _family(np.true_divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _family(np.floor_divide)
    __mod__, __rmod__, __imod__ = _family(np.remainder)
    __lshift__, __rlshift__, __ilshift__ = _family(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _family(np.right_shift)
    __and__, __rand__, __iand__ = _family(np.bitwise_and)
    __or__, __ror__, __ior__ = _family(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _family(np.bitwise_xor)
    __rpow__, __ipow__ = _reflected(np.power), _in_place(np.power)
    __divmod__, __rdivmod__ = _without_shortcut(np.divmod)
    __matmul__, __rmatmul__ = _without_shortcut(np.matmul)
    __imatmul__ = _in_place(np.matmul)
    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __eq__ = _comparison(operator.eq, np.equal)
    __ne__ = _comparison(operator.ne, np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __pow__(self, other: Any) -> Any:
        # ndarray takes the same shortcuts, and they show in the last bit and in bool's result type.
        if type(other) is int and other == 2 and not self._scalar:
            result = try_ufunc(np.square, (self,), self, False)
            return reusing(_squared, (self, other), sys._getframe(1)) if result is None else result
        if type(other) is float and other == 0.5 and self.dtype.kind in "fc" and not self._scalar:
            return _sqrt(self)
        return _power(self, other)
