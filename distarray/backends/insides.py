"""All that leans on the insides of CPython or NumPy. A test fails when any of it changes."""

import ctypes
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

DATA_OFFSET = object.__basicsize__
"""Where an ``ndarray`` object keeps the address of its first element."""
FLOAT_OFFSET = object.__basicsize__
"""Where a ``float``, or a ``numpy.float64``, keeps its value."""
ITEMS_OFFSET = tuple.__basicsize__
"""Where a tuple's items begin."""

_pointer_at = ctypes.c_size_t.from_address
_umath: Any = sys.modules["numpy._core.umath"]

error_state: Callable[[], object] = _umath._extobj_contextvar.get
"""Returns an object that stays the same for as long as ``np.errstate`` does."""
CLIP: np.ufunc = _umath.clip
"""The ufunc behind ``np.clip`` with both bounds."""
NoLoopError: type[Exception] = sys.modules["numpy._core._exceptions"]._UFuncNoLoopError
"""What a ufunc raises for dtypes that it does not take."""
warning_filters: Callable[[], Any] = getattr(
    warnings, "_get_filters", partial(getattr, warnings, "filters")
)
"""Returns the filters in force. From Python 3.14 on they may belong to the context."""


_open_capsule = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_ufunc_api = _open_capsule(_umath._UFUNC_API, None)
TAKE_FLAGS = _pointer_at(_ufunc_api + 28 * 8).value
"""The address of ``PyUFunc_getfperr``, which returns the floating-point flags and clears them."""
take_flags = ctypes.PYFUNCTYPE(ctypes.c_int)(TAKE_FLAGS)
"""That function."""
give_errors = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_int)(
    _pointer_at(_ufunc_api + 46 * 8).value
)
"""Does what ``np.errstate`` says about an operation, given by name, that has raised some flags."""
ERROR_FLAGS = {"divide by zero": 1, "overflow": 2, "underflow": 4, "invalid value": 8}
"""Those flags, by NumPy's words for the errors."""

_traced = ctypes.c_uint, ctypes.c_size_t
track = ctypes.PYFUNCTYPE(ctypes.c_int, *_traced, ctypes.c_size_t)(
    ("PyTraceMalloc_Track", ctypes.pythonapi)
)
"""Tells ``tracemalloc`` of memory: its domain, its address and its size."""
untrack = ctypes.PYFUNCTYPE(ctypes.c_int, *_traced)(("PyTraceMalloc_Untrack", ctypes.pythonapi))


def data_address(array: Any) -> int:
    """Where the first element of a NumPy array lies."""
    return _pointer_at(id(array) + DATA_OFFSET).value


def other_references(holder: list[Any]) -> int:
    """How many references there are to the last item of `holder`, besides that one."""
    return sys.getrefcount(holder[-1]) - _OWN_REFERENCES


_OWN_REFERENCES = 0
_OWN_REFERENCES = other_references([object()])


class _Ufunc(ctypes.Structure):
    """The start of ``PyUFuncObject``."""

    _fields_ = (
        ("head", ctypes.c_char * object.__basicsize__),
        *[(name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")],
        ("functions", ctypes.POINTER(ctypes.c_size_t)),
        ("data", ctypes.POINTER(ctypes.c_size_t)),
        ("ntypes", ctypes.c_int),
    )


def inner_loop(ufunc: np.ufunc, types: str) -> tuple[int, int] | None:
    """The addresses of the C loop for `types`, such as "dd->d", and of its last argument."""
    fields = _Ufunc.from_address(id(ufunc))
    if types not in ufunc.types or (fields.nin, fields.ntypes) != (ufunc.nin, ufunc.ntypes):
        return None
    k = ufunc.types.index(types)
    return (
        (fields.functions[k], fields.data[k] if fields.data else 0) if fields.functions[k] else None
    )
