"""ndarray's methods, each a call of the NumPy function that does the same."""

import inspect
import operator
import os
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from types import GenericAlias
from typing import Any

import numpy as np

from distarray.arrays import bytewise
from distarray.arrays.bindings import Roles
from distarray.arrays.checking import checked_method
from distarray.arrays.dispatch import call, dispatch
from distarray.arrays.flags import Flags
from distarray.arrays.flat import FlatIterator
from distarray.arrays.replay import Door, door
from distarray.arrays.tracing import traceable
from distarray.backends.programs import cast_to
from distarray.comm.agreement import from_root
from distarray.graph.sharded import Sharded
from distarray.graph.storage import become
from distarray.graph.unread import unread_among
from distarray.layout.strides import reshaped_strides
from distarray.primitives.viewing.elements import iterate
from distarray.primitives.viewing.reshaping import reshape
from distarray.primitives.viewing.subscripts import brackets, transposed


def _method(function: Any, model: Any = None) -> Callable[..., Any]:
    """`function` as a method. If it is written in C, a `model` has to show its parameters."""

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return dispatch(function, function, (self, *args), kwargs)

    first, *rest = inspect.signature(model or function).parameters.values()
    vars(method)["__signature__"] = inspect.Signature([first.replace(name="self"), *rest])
    method.__name__, method.__qualname__ = function.__name__, f"DistArray.{function.__name__}"
    method.__doc__ = f"As ``ndarray.{function.__name__}``."
    return method


@lru_cache(256)
def _assigning(dtype: Any) -> Door:
    return door(cast_to(dtype), Roles.ASSIGNING)


_getitem, _setitem = brackets(dispatch, _assigning)
_transposed = checked_method(np.transpose, transposed)


def one_tuple(arguments: tuple[Any, ...]) -> Any:
    """``f(2, 3)`` and ``f((2, 3))`` mean the same."""
    return arguments[0] if len(arguments) == 1 else arguments


def _no_buffer(name: str) -> property:
    def refuse(self: Any) -> Any:
        raise AttributeError(
            f"a DistArray has no {name!r}, as its elements lie in no one buffer; "
            "use that of to_local() or of to_numpy()"
        )

    return property(refuse)


class Methods(Sharded):
    """The methods that `DistArray` shares with ``ndarray``. Collective unless it is replicated."""

    all, any = _method(np.all), _method(np.any)
    sum, prod = _method(np.sum), _method(np.prod)
    min, max = _method(np.min), _method(np.max)
    argmin, argmax = _method(np.argmin), _method(np.argmax)
    mean, var, std = _method(np.mean), _method(np.var), _method(np.std)
    cumsum, cumprod = _method(np.cumsum), _method(np.cumprod)
    argsort, argpartition = _method(np.argsort), _method(np.argpartition)
    searchsorted, nonzero = _method(np.searchsorted), _method(np.nonzero)
    take, put, repeat = _method(np.take), _method(np.put), _method(np.repeat)
    ravel, squeeze, swapaxes = _method(np.ravel), _method(np.squeeze), _method(np.swapaxes)
    diagonal, trace, round = _method(np.diagonal), _method(np.trace), _method(np.round)
    astype = _method(
        np.ndarray.astype, lambda a, dtype, order="K", casting="unsafe", subok=True, copy=True: ...
    )
    view = _method(np.ndarray.view, lambda a, dtype=..., type=...: ...)
    byteswap = _method(np.ndarray.byteswap, lambda a, inplace=False: ...)
    getfield = _method(np.ndarray.getfield, lambda a, dtype, offset=0: ...)
    data, ctypes = _no_buffer("data"), _no_buffer("ctypes")

    def __class_getitem__(cls, parameters: Any) -> GenericAlias:
        return GenericAlias(cls, parameters)

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of unsized object")
        bytewise.refused.clear()
        return self._layout.shape[0]

    __getitem__ = checked_method(operator.getitem, _getitem)
    __setitem__ = checked_method(operator.setitem, _setitem)

    def __delitem__(self, key: Any) -> None:
        raise ValueError("cannot delete array elements")

    def __iter__(self) -> Iterator[Any]:
        if not self._layout.shape:
            raise TypeError("iteration over a 0-d array")
        return bytewise.guarded(self, sys._getframe(1), iterate(self))

    def __contains__(self, value: Any) -> bool:
        return bool(np.any(self == value))

    def __copy__(self) -> Any:
        return self.copy("K")

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy("K")

    @property
    def shape(self) -> tuple[int, ...]:
        """The global shape. Assigning to it reshapes in place, and is collective."""
        return self._layout.shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        shape = np.broadcast_to(0, self.shape).reshape(shape).shape
        if not reshaped_strides(self.shape, self._strides, shape)[0]:
            raise AttributeError(
                "Incompatible shape for in-place modification. Use `.reshape()` to make a copy "
                "with the desired shape."
            )
        if unread := unread_among([self]):
            unread.read_in(self)
        become(self, reshape(self, shape))

    @property
    def flat(self) -> FlatIterator:
        """As ``ndarray.flat``."""
        return FlatIterator(self)

    @flat.setter
    def flat(self, value: Any) -> None:
        self.flat[...] = value

    @property
    def flags(self) -> Flags:
        """As ``ndarray.flags``."""
        return Flags(self)

    def setflags(self, write: bool | None = None, align: Any = None, uic: Any = None) -> None:
        """As ``ndarray.setflags``. `align` changes nothing, as the array counts as aligned."""
        np.empty(0).setflags(align=align, uic=uic)
        if write is not None:
            self.flags.writeable = write

    @property
    def T(self) -> Any:
        """A view with the axes reversed."""
        view = _transposed(self)
        return self.transpose() if view is None else view

    @property
    def mT(self) -> Any:
        """A view with the last two axes swapped."""
        return call(np.matrix_transpose, self)

    @property
    def real(self) -> Any:
        """A view of the real part."""
        # xarray probes `real` and `imag` in an order that differs between ranks.
        return call(np.real, self) if self.dtype.kind == "c" else self

    @real.setter
    def real(self, value: Any) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Any:
        """A view of the imaginary part."""
        return call(np.imag, self)

    @imag.setter
    def imag(self, value: Any) -> None:
        if self.dtype.kind != "c":
            raise TypeError("array does not have imaginary part to set")
        self.imag[...] = value

    def transpose(self, *axes: Any) -> Any:
        """As ``ndarray.transpose``."""
        return call(np.transpose, self, one_tuple(axes) if axes else None)

    def reshape(self, *shape: Any, order: str = "C", copy: bool | None = None) -> Any:
        """As ``ndarray.reshape``."""
        return call(np.reshape, self, one_tuple(shape), order=order, copy=copy)

    def dot(self, b: Any, out: Any = None) -> Any:
        """As ``ndarray.dot``."""
        return np.dot(self, b) if out is None else np.dot(self, b, out)  # type: ignore[call-overload]

    def flatten(self, order: str = "C") -> Any:
        """As ``ndarray.flatten``."""
        return call(np.ndarray.flatten, self, order)

    @partial(traceable, creates=True)
    def copy(self, order: str = "C") -> Any:
        """A copy with the same layout."""
        result = call(np.copy, self, order=order)
        result._scalar = self._scalar
        return result

    def clip(self, min: Any = None, max: Any = None, out: Any = None, **kwargs: Any) -> Any:
        """As ``ndarray.clip``."""
        return call(np.clip, self, min, max, out=out, **kwargs)

    def choose(self, *choices: Any, out: Any = None, mode: Any = "raise") -> Any:
        """As ``ndarray.choose``."""
        return call(np.choose, self, one_tuple(choices), out=out, mode=mode)

    def compress(self, condition: Any, axis: int | None = None, out: Any = None) -> Any:
        """As ``ndarray.compress``."""
        return call(np.compress, condition, self, axis=axis, out=out)

    def conjugate(self, out: Any = None) -> Any:
        """As ``ndarray.conjugate``."""
        changes = self.dtype.kind == "c" or out is not None
        return np.conjugate(self, out) if changes else self  # type: ignore[call-overload]

    conj = conjugate

    def fill(self, value: Any) -> None:
        """As ``ndarray.fill``."""
        if not (self.dtype.names and isinstance(value, tuple)) and np.ndim(value):
            raise ValueError("setting an array element with a sequence.")
        if not self._scalar:  # NumPy's scalars fill a copy.
            self[...] = value

    def setfield(self, val: Any, dtype: Any, offset: int = 0) -> None:
        """As ``ndarray.setfield``."""
        self.getfield(dtype, offset)[...] = val

    def resize(self, *new_shape: Any, refcheck: bool = True) -> None:
        """As ``ndarray.resize``. If the size changes, views keep the old elements."""
        if new_shape:
            call(np.ndarray.resize, self, one_tuple(new_shape))

    def sort(self, axis: int = -1, kind: Any = None, order: Any = None, **kwargs: Any) -> None:
        """As ``ndarray.sort``. The array keeps its layout."""
        self[...] = call(np.sort, self, operator.index(axis), kind, order, **kwargs)

    def partition(self, kth: Any, axis: int = -1, **kwargs: Any) -> None:
        """As ``ndarray.partition``. The array keeps its layout."""
        self[...] = call(np.partition, self, kth, operator.index(axis), **kwargs)

    def tolist(self) -> Any:
        """As ``ndarray.tolist``. Gathers, within the gather limit."""
        return np.asarray(self).tolist()

    def tobytes(self, order: Any = "C") -> bytes:
        """As ``ndarray.tobytes``. Gathers, within the gather limit."""
        if order in ("A", "a"):
            order = "F" if self.flags.fnc else "C"
        return np.asarray(self).tobytes(order)

    def __bytes__(self) -> bytes:
        """Python would otherwise take each element for one byte."""
        return self.tobytes() if self.ndim else bytes(np.asarray(self)[()])

    def dumps(self) -> bytes:
        """The pickle of the whole as a NumPy array. Gathers, within the gather limit."""
        return np.asarray(self).dumps()

    def dump(self, file: Any) -> None:
        """Write `dumps` to `file`, as `tofile` would."""
        self._write_whole(np.ndarray.dump, file)

    def tofile(self, fid: Any, /, sep: str = "", format: str = "%s") -> None:
        """As ``ndarray.tofile``. Gathers, within the gather limit; ``distarray.save`` does not.

        Rank 0 writes a sharded array to a path. Otherwise, every rank that calls writes.
        """
        self._write_whole(np.ndarray.tofile, fid, sep, format)

    def _write_whole(self, write: Callable[..., None], file: Any, *options: Any) -> None:
        whole = np.asarray(self)
        if self._layout.replicated or not isinstance(file, (str, bytes, os.PathLike)):
            write(whole, file, *options)
        else:
            from_root(self._mesh._transport, lambda: write(whole, file, *options))
