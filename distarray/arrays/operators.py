"""Python's operators. Operands that need no converting go straight to their plan."""

import operator
from collections import deque
from collections.abc import Callable
from datetime import date, timedelta
from typing import Any

import numpy as np

from distarray.arrays.bindings import Roles
from distarray.arrays.checking import checked_door
from distarray.arrays.dispatch import call_ufunc, dispatch, is_foreign
from distarray.backends.insides import NoLoopError
from distarray.graph.sharded import Sharded
from distarray.settings import config

Binary = Callable[[Any, Any], Any]
_TIMES = (date, timedelta)
_ON_TIMES = (np.add, np.subtract, np.true_divide, np.floor_divide, np.remainder)
_REPEATABLE = (list, tuple, str, bytes, bytearray, deque)


def _defers_to(other: Any) -> bool:
    """NumPy's rule for when the other operand's reflected method gets to try."""
    if hasattr(type(other), "__array_ufunc__"):
        return type(other).__array_ufunc__ is None
    has_priority = getattr(other, "__array_priority__", -1) > 0
    return bool(has_priority) and not isinstance(other, _TIMES)


def _plain_time(value: Any) -> Any:
    """NumPy's scalar for one of pandas' times, whose own operators know only ``ndarray``."""
    is_naive = isinstance(value, _TIMES) and getattr(value, "tzinfo", None) is None
    return getattr(value, "asm8", value) if is_naive else value


def _general(ufunc: np.ufunc, left: Any, right: Any, **kwargs: Any) -> Any:
    if is_foreign(left) or is_foreign(right):
        return ufunc(left, right, **kwargs)
    both = _plain_time(left), _plain_time(right)
    for x, other in (both, both[::-1]):
        if isinstance(other, _TIMES) and x._scalar and ufunc in _ON_TIMES:
            return ufunc(*[each.item() if each is x else each for each in both])  # As NumPy's do.
    return call_ufunc(ufunc, "__call__", both, kwargs)


def _forward(ufunc: np.ufunc, general: Callable[..., Any] = _general) -> Binary:
    attempt = checked_door(ufunc, Roles.FORWARD, is_operator=True)

    def method(self: Any, other: Any) -> Any:
        if (result := attempt(self, other)) is not None:
            return result
        return NotImplemented if _defers_to(other) else general(ufunc, self, other)

    return method


def _reflected(ufunc: np.ufunc, general: Callable[..., Any] = _general) -> Binary:
    attempt = checked_door(ufunc, Roles.REFLECTED, is_operator=True)

    def method(self: Any, other: Any) -> Any:
        result = attempt(self, other)
        return general(ufunc, other, self) if result is None else result

    return method


def _in_place(ufunc: np.ufunc) -> Binary:
    attempt = checked_door(ufunc, Roles.IN_PLACE)

    def method(self: Any, other: Any) -> Any:
        if self._scalar:
            return NotImplemented  # A scalar is rebound, as NumPy's are.
        if ufunc.signature is None and attempt(self, other) is not None:
            return self
        return NotImplemented if _defers_to(other) else _general(ufunc, self, other, out=(self,))

    return method


def _unary(ufunc: np.ufunc) -> Callable[[Any], Any]:
    attempt = checked_door(ufunc, Roles.UNARY, is_operator=True)

    def method(self: Any) -> Any:
        result = attempt(self)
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
        if is_count and isinstance(sequence, _REPEATABLE):
            # Python repeats one on the left by itself, in place if that was asked for.
            return NotImplemented if sequence is left else sequence * operator.index(count)
    return _general(ufunc, left, right)


def _comparison(function: Binary, ufunc: np.ufunc) -> Binary:
    """``==`` and ``!=``, which unlike their ufuncs take records, None and mismatched types."""
    by_ufunc = _forward(ufunc)

    def method(self: Any, other: Any) -> Any:
        if other is not None and self.dtype.kind != "V":
            try:
                return by_ufunc(self, other)
            except NoLoopError:
                pass
        return dispatch(function, function, (self, other), {})

    return method


def _dispatched(ufunc: np.ufunc) -> tuple[Binary, Binary]:
    """The forward and reflected operators of a ufunc that is not one-for-one elementwise."""

    def forward(self: Any, other: Any) -> Any:
        return NotImplemented if _defers_to(other) else _general(ufunc, self, other)

    def reflected(self: Any, other: Any) -> Any:
        return _general(ufunc, other, self)

    return forward, reflected


def _power_by(x: Any, exponent: Any) -> np.ufunc | None:
    """The ufunc that ndarray's ``**`` calls in place of ``power``, which gives other bits."""
    if type(exponent) not in (int, float) or x._scalar:
        return None
    ufunc = _POWERS.get((type(exponent), exponent))
    return ufunc if ufunc is np.square or x.dtype.kind in "fc" else None


_POWERS: dict[Any, np.ufunc] = {
    (int, 2): np.square,
    (int, -1): np.reciprocal,
    (float, 0.5): np.sqrt,
}
_SHORTCUTS = {ufunc: _unary(ufunc) for ufunc in _POWERS.values()}
_power, _power_in_place = _forward(np.power), _in_place(np.power)
_matmul, _rmatmul = _dispatched(np.matmul)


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
    __rpow__ = _reflected(np.power)
    __divmod__, __rdivmod__ = _dispatched(np.divmod)
    __rmatmul__ = _rmatmul
    __imatmul__ = _in_place(np.matmul)
    __lt__, __le__ = _forward(np.less), _forward(np.less_equal)
    __gt__, __ge__ = _forward(np.greater), _forward(np.greater_equal)
    __eq__ = _comparison(operator.eq, np.equal)
    __ne__ = _comparison(operator.ne, np.not_equal)
    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)

    def __matmul__(self, other: Any) -> Any:
        result = checked_door(np.matmul, Roles.FORWARD, (config.gather_limit,))(self, other)
        return _matmul(self, other) if result is None else result

    def __pow__(self, other: Any) -> Any:
        ufunc = _power_by(self, other)
        return _SHORTCUTS[ufunc](self) if ufunc else _power(self, other)

    def __ipow__(self, other: Any) -> Any:
        ufunc = _power_by(self, other)
        return ufunc(self, out=self) if ufunc else _power_in_place(self, other)
