"""What makes a `Handle` behave as an ``ndarray``. Importing this module completes that class."""

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.debug.authorship import is_own
from distarray.runner.arrays import costs, operations
from distarray.runner.arrays.calls import Operands, perform
from distarray.runner.arrays.handles import (
    Handle,
    family,
    frozen,
    new_root,
    new_view,
    root_of,
    swapped,
)
from distarray.runner.arrays.operations import GETITEM, SETITEM, Operation, of_method
from distarray.runner.arrays.placement import copy_home, fits_at_home, home_of
from distarray.runner.arrays.strays import class_for
from distarray.runner.ranks import sites
from distarray.runner.ranks.leader import leader
from distarray.runner.ranks.turn import turn

_ndarray = np.ndarray
_NO_KEYWORDS: dict[str, Any] = {}
_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul lshift rshift and or xor"
_DISTRIBUTED = (
    "all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy "
    "cumprod cumsum diagonal dot fill flatten item max mean min nonzero prod put ravel repeat "
    "reshape round searchsorted squeeze std sum swapaxes take trace transpose var view"
)
_NEEDING_MEMORY = (
    "byteswap dump dumps getfield partition setfield setflags tobytes tofile tolist to_device "
    "__dlpack__ __dlpack_device__ __reduce__ __reduce_ex__ __sizeof__ __array_wrap__"
)
_FEW_ITEMS, _IDLE_VIEWS = 16, 127
_SUBSCRIPTS = ("__getitem__", "__setitem__")
_COPY = of_method("copy")


class _HandleInSubscript(Exception):
    """NumPy has met a handle in a key or a value. Looking first would slow down every element."""


def define(name: str, value: Any) -> None:
    """Give `Handle` the attribute `name`."""
    if callable(value):
        value.__name__, value.__qualname__ = name, f"ndarray.{name}"
        value.__doc__ = value.__doc__ or getattr(_ndarray, name, define).__doc__
    setattr(Handle, name, value)


def _method(function: Callable[..., Any]) -> None:
    define(function.__name__, function)


@_method
def __getitem__(self: Handle, key: Any) -> Any:
    if (home := self._home) is not None:
        try:
            part = home[key]
        except _HandleInSubscript:
            del home  # The reference would keep the array at home.
        else:
            if type(part) is not _ndarray or part.size < costs.few:
                return part
            root = self if self._root is None else self._root
            if root._plain_views > 0:
                root._plain_views -= 1
                return part
            return _held(self, key, part)
    return perform(GETITEM, (self, key))


def _held(self: Handle, key: Any, part: Any) -> Any:
    """A handle on `part`, which `key` has picked from an array at home."""
    if leader.is_in_call:
        return part
    # A loop over ``a[k][i, j]`` needs no handles. One now and then tells when it has ended.
    root = root_of(self)
    root._idle_views += 1
    if root._idle_views > _IDLE_VIEWS:
        root._plain_views = _IDLE_VIEWS - 1
    owner, home = part.base, self._array
    if owner is home or (owner is not None and owner is home.base):
        return new_view(part, self, (GETITEM, (self, frozen(key)), _NO_KEYWORDS, None))
    return new_root(part, root._account)


@_method
def __setitem__(self: Handle, key: Any, value: Any) -> None:
    if type(value) is not Handle and (home := self._home) is not None:
        try:
            home[key] = value
            return
        except _HandleInSubscript:
            del home  # The reference would keep the array at home.
    perform(SETITEM, (self, key, value))


@_method
def __delitem__(self: Handle, key: Any) -> None:
    del _model(self)[key]


@_method
def __len__(self: Handle) -> int:
    return len(self._array)


@_method
def __iter__(self: Any) -> Any:
    count, size = len(self._array), self._size
    is_short = self._home is None and count <= _FEW_ITEMS
    if is_short or size >= costs.few * count or not fits_at_home(self):
        return map(self.__getitem__, range(count))
    return iter(home_of(self, "a loop goes over its elements or short rows"))


@_method
def __contains__(self: Any, value: Any) -> bool:
    return bool(np.any(self == value))


@_method
def __array__(self: Handle, dtype: Any = None, copy: bool | None = None) -> Any:
    caller = sys._getframe().f_back
    if caller and caller.f_globals is globals() and caller.f_code.co_name in _SUBSCRIPTS:
        raise _HandleInSubscript
    if copy and self._home is None:
        with turn:
            if self._home is None:
                return np.asarray(copy_home(self, "a library asks for a copy"), dtype)
    return np.array(home_of(self, "a library asks for its memory"), dtype, copy=copy)


@_method
def __array_ufunc__(self: Handle, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    return perform(operations.of_ufunc(ufunc, method), inputs, kwargs)


@_method
def __array_function__(self: Handle, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if any([self is x for x in args]) or any([self is x for x in Operands(args, kwargs).handles]):
        return perform(operations.of_function(function), args, kwargs)
    # This array is `like=`, or lies in a container of another kind.
    return getattr(function, "_implementation", function)(*args, **kwargs)


@_method
def __array_namespace__(self: Handle, *, api_version: Any = None) -> Any:
    return np.empty(0).__array_namespace__(api_version=api_version)


@_method
def __copy__(self: Handle) -> Any:
    return perform(_COPY, (self, "K"))


@_method
def __deepcopy__(self: Handle, memo: Any) -> Any:
    return perform(_COPY, (self, "K"))


@_method
def __bytes__(self: Handle) -> bytes:
    return bytes(home_of(self, "its bytes are asked for"))


@_method
def __buffer__(self: Handle, flags: int) -> memoryview:
    return memoryview(home_of(self, "its buffer is asked for"))


@_method
def __format__(self: Handle, spec: str) -> str:
    return format(_model(self), spec) if spec or not self._array.ndim else str(self)


@_method
def resize(self: Handle, *shape: Any, refcheck: bool = True) -> None:
    """NumPy's own check would count the references of the handle, and of this call."""
    home = home_of(self, "it is resized")
    alone = self._root is None and len(family(self)) == 1 and sys.getrefcount(home) <= 4
    root_of(self)._is_pinned |= not alone
    home.resize(*shape, refcheck=refcheck and not alone)
    self._size = home.size


def _model(self: Handle) -> Any:
    """An ``ndarray`` that converts to a number as the array would, or raises as it would."""
    if self._size == 1:
        return np.asarray(perform(_COPY, (self,))) if self._home is None else self._home
    return np.broadcast_to(np.zeros((), self._array.dtype), self._array.shape)


def _conversion(convert: Callable[[Any], Any]) -> Any:
    return lambda self: convert(_model(self))


def _text(show: Callable[[Any], str]) -> Any:
    def method(self: Handle) -> Any:
        options = np.get_printoptions()
        with turn:
            if self._home is not None:
                return show(self._home)
            limits = options["threshold"], options["edgeitems"]
            return leader.ask(leader.commands.text, self._remote, show, *limits)

    return method


def _forward(operation: Operation) -> Any:
    return lambda self, other: perform(operation, (self, other))


def _reflected(operation: Operation) -> Any:
    return lambda self, other: perform(operation, (other, self))


def _distributed(operation: Operation) -> Any:
    return lambda self, *args, **kwargs: perform(operation, (self, *args), kwargs)


def _at_home(name: str) -> Any:
    def method(self: Handle, *args: Any, **kwargs: Any) -> Any:
        why = f"{name.strip('_')} needs all of it"
        given = [swapped(x, lambda other: home_of(other, why)) for x in (self, *args)]
        return sites.current().run(getattr(_ndarray, name), given, kwargs)

    return method


def _changing(name: str) -> Callable[[Handle, Any], None]:
    def change(self: Handle, value: Any) -> None:
        home, root = home_of(self, f"its {name} is set"), root_of(self)
        root._is_pinned |= len(family(root)) > 1  # The recipes of its views would not hold.
        setattr(home, name, value)
        self._size = home.size

    return change


def _metadata(name: str) -> property:
    return property(operator.attrgetter(f"_array.{name}"), _changing(name))


def _view(name: str) -> property:
    operation = Operation(operator.attrgetter(name), name=name)

    def assign(self: Handle, value: Any) -> None:
        if name == "real" or (name == "imag" and self._array.dtype.kind == "c"):
            perform(operation, (self,))[...] = value
        else:
            setattr(_model(self), name, value)  # It raises.

    return property(lambda self: perform(operation, (self,)), assign)


def pinned(self: Handle) -> Any:
    """The array as NumPy's own, at home for good: the script may keep its address alone."""
    root_of(self)._is_pinned = True
    return home_of(self, "its address is asked for")


def _data(self: Handle) -> Any:
    """The script's uses go through a hook, so one from its frame is a compiled library's.

    netCDF4 takes whatever has this attribute for an array of NumPy's.
    """
    if is_own(sys._getframe(1).f_globals):
        raise AttributeError("data")
    return home_of(self, "its buffer is asked for").data


def _base(self: Handle) -> Any:
    """An array that came from NumPy may be a view already, of one that has no handle."""
    owner = None if (home := root_of(self)._home) is None else home.base
    return self._root if owner is None else owner


def _memory(name: str) -> property:
    def get(self: Handle) -> Any:
        return getattr(home_of(self, f"its {name} is asked for"), name)

    return property(get, lambda self, value: setattr(home_of(self, "it is set"), name, value))


def _complete() -> None:
    for name in _ARITHMETIC.split():
        plain = Operation(getattr(operator, f"__{name}__"), name=name, is_fresh=True)
        in_place = Operation(getattr(operator, f"i{name}"), is_fresh=True, writes=True)
        define(f"__{name}__", _forward(plain))
        define(f"__r{name}__", _reflected(plain))
        define(f"__i{name}__", _forward(in_place))
    for name in ("lt", "le", "gt", "ge", "eq", "ne"):
        define(f"__{name}__", _forward(Operation(getattr(operator, name), is_fresh=True)))
    define("__divmod__", _forward(Operation(divmod, is_fresh=True)))
    define("__rdivmod__", _reflected(Operation(divmod, is_fresh=True)))
    for name in ("neg", "pos", "abs", "invert"):
        define(f"__{name}__", _distributed(Operation(getattr(operator, name), is_fresh=True)))
    for name in _DISTRIBUTED.split():
        define(name, _distributed(of_method(name)))
    define("sort", _distributed(of_method("sort", writes=True)))
    for name in _NEEDING_MEMORY.split():
        define(name, _at_home(name))
    for convert in (bool, int, float, complex, operator.index):
        define(f"__{convert.__name__}__", _conversion(convert))
    define("__repr__", _text(repr))
    define("__str__", _text(str))
    for name in ("shape", "dtype", "strides", "ndim", "size", "itemsize", "nbytes"):
        define(name, _metadata(name))
    for name in ("T", "mT", "real", "imag"):
        define(name, _view(name))
    for name in ("flags", "flat"):
        define(name, _memory(name))
    define("ctypes", property(lambda self: pinned(self).ctypes))
    define("data", property(_data))
    define("base", property(_base))
    define("_class_for", class_for)
    define("device", "cpu")
    define("__array_priority__", 0.0)
    define("__hash__", None)
    Handle.__name__ = Handle.__qualname__ = "DistArray"  # The script knows it by that name.


_complete()
