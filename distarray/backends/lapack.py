"""The steps of blocked factorisations, by the BLAS and LAPACK that NumPy has loaded.

NumPy's own functions neither work in place nor return an LU factorisation. Each function here
declines, and leaves its operands alone, if they do not suit or the library cannot be reached.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np

from distarray.backends.insides import data_address

_LETTERS: dict[Any, str] = {np.dtype(code): letter for code, letter in zip("fdFD", "sdcz")}
_LINALG: Any = getattr(np.linalg, "_umath_linalg", None)
_WIDE: bool | None = getattr(_LINALG, "_ilp64", None)
_Integer = ctypes.c_int64 if _WIDE else ctypes.c_int32


@cache
def _routine(name: str, dtype: np.dtype[Any]) -> Any:
    """The Fortran routine, or None. NumPy's wheels give its name a prefix."""
    if _WIDE is None or dtype not in _LETTERS:
        return None
    library = ctypes.CDLL(_LINALG.__file__)
    symbol = f"{_LETTERS[dtype]}{name}{'_64_' if _WIDE else '_'}"
    return getattr(library, f"scipy_{symbol}", None) or getattr(library, symbol, None)


def _call(routine: Any, *arguments: bytes | int | np.ndarray[Any, Any]) -> None:
    """Fortran takes everything by reference, and then the length of each string."""
    given: list[Any] = []
    for x in arguments:
        if isinstance(x, np.ndarray):
            given.append(ctypes.c_void_p(data_address(x)))
        else:
            given.append(x if isinstance(x, bytes) else ctypes.byref(_Integer(x)))
    routine(*given, *[ctypes.c_size_t(1) for x in arguments if isinstance(x, bytes)])


def _pitch(matrix: Any, dtype: np.dtype[Any]) -> int:
    """How many elements apart the rows lie, if each is contiguous; else 0.

    To Fortran such a matrix is its transpose.
    """
    if type(matrix) is not np.ndarray or matrix.dtype != dtype or matrix.ndim != 2:
        return 0
    pitch, odd = divmod(matrix.strides[0], dtype.itemsize)
    suits = matrix.size and matrix.flags.aligned and matrix.strides[1] == dtype.itemsize and not odd
    return pitch if suits and matrix.shape[1] <= pitch < 1 << 31 > len(matrix) else 0


def factor(panel: Any) -> list[int] | None:
    """Overwrite a Fortran-ordered `panel` with L and U. Returns the row that each swapped with."""
    getrf, pitch = _routine("getrf", panel.dtype), _pitch(panel.T, panel.dtype)
    if not (getrf and pitch):
        return None
    swaps = np.empty(min(panel.shape), _Integer)
    _call(getrf, *panel.shape, panel, pitch, swaps, 0)
    return list((swaps - 1).tolist())


def substitute(triangle: Any, sides: Any, upper: bool, unit: bool) -> bool:
    """Overwrite `sides` with ``inv(triangle) @ sides``, and tell whether that was done."""
    dtype = sides.dtype
    trsm, pitches = _routine("trsm", dtype), (_pitch(triangle, dtype), _pitch(sides, dtype))
    if not (trsm and all(pitches) and triangle.shape == (len(sides),) * 2):
        return False
    options = b"R", b"L" if upper else b"U", b"N", b"U" if unit else b"N"
    one = np.ones(1, dtype)
    _call(trsm, *options, *sides.shape[::-1], one, triangle, pitches[0], sides, pitches[1])
    return True


def subtract_product(target: Any, left: Any, right: Any) -> bool:
    """``target -= left @ right``, where they do not overlap, and tell whether that was done."""
    dtype = target.dtype
    gemm, pitch = _routine("gemm", dtype), _pitch(target, dtype)
    turns = [b"N" if _pitch(x, dtype) else b"T" for x in (right, left)]
    pitches = [_pitch(x, dtype) or _pitch(x.T, dtype) for x in (right, left)]
    if not (gemm and pitch and all(pitches)):
        return False
    if (len(left), left.shape[1], right.shape[1]) != (len(target), len(right), target.shape[1]):
        return False
    sizes, one = (*target.shape[::-1], len(right)), np.ones(1, dtype)
    _call(gemm, *turns, *sizes, -one, right, pitches[0], left, pitches[1], one, target, pitch)
    return True
