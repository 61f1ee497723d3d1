"""CuPy's ufuncs as C, amended where they differ from NumPy's. Only this file knows their insides.

The C of a loop sets ``out0`` from ``in0`` and ``in1``, whose types are ``out0_type`` and so on.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import cupy
import numpy as np
from cupy._core import create_ufunc

from distarray.backends.host import DType

_SIGNED, _UNSIGNED, _REAL, _COMPLEX = "bhilq", "BHILQ", "eEfd", "FD"
_INTEGER = _SIGNED + _UNSIGNED

# From the exact remainder. CuPy rounds the quotient first, so that 1.0 // 0.1 is 10.
_FLOOR_REAL = """
    typedef decltype(in0 * 1.0f) Wide;
    const Wide a = in0, b = in1, zero = 0;
    Wide whole = a / b, rest = fmod(a, b);
    if (b != 0) {
      const bool late = rest != 0 && (rest < 0) != (b < 0);
      const Wide near = (a - rest) / b - late, low = floor(near);
      whole = near == 0 ? copysign(zero, whole) : low + (near - low > 0.5f);
      rest = late ? rest + b : rest == 0 ? copysign(zero, b) : rest;
    }
"""
# C leaves the lowest integer over -1 undefined.
_FLOOR_SIGNED = """
    const in0_type whole = in1 == -1 ? -in0 : _floor_divide(in0, in1);
    const in0_type rest = in1 == 0 ? 0 : in0 - whole * in1;
"""
# It leaves a shift undefined, too, whose count is negative or too large.
_FITS = "(unsigned long long)in1 < 8 * sizeof(in0)"
_NEXT_NARROW = """
    unsigned short bits;
    memcpy(&bits, &in0, 2);
    const float from = in0, to = in1;
    bits = from == 0 ? (to < 0 ? 0x8001 : 1) : (from < to) == (from > 0) ? bits + 1 : bits - 1;
    memcpy(&out0, &bits, 2);
    if (!(from < to || from > to)) out0 = from == to ? in1 : out0_type(from + to);
"""
_SIGN_COMPLEX = """
    const auto re = in0.real(), im = in0.imag(), size = hypot(re, im);
    if (!isinf(size)) out0 = size == 0 ? out0_type(0) : out0_type(re / size, im / size);
    else if (isinf(re) && isinf(im)) out0 = out0_type(re / size, im / size);
    else out0 = isinf(re) ? out0_type(re > 0 ? 1 : -1, 0) : out0_type(0, im > 0 ? 1 : -1);
"""
# CUDA's functions may miss a result that is exact: 2.0 ** 11 is 2047.9999999999998, or 2047 as an
# integer. A fused multiply-add tells whether a product was rounded.
_POWER = """
    in0_type exact = 1, base = in0;
    bool is_exact = in1 == rint(in1) && fabs(in1) < 2048;
    for (int n = is_exact ? fabs(in1) : 0; n && is_exact; n >>= 1) {
      if (n & 1) is_exact = fma(exact, base, -(exact * base)) == 0, exact *= base;
      if (n > 1) is_exact &= fma(base, base, -(base * base)) == 0, base *= base;
    }
    if (is_exact) out0 = in1 < 0 ? 1 / exact : exact;
    else out0 = in1 == 0.5f && in0 > 0 ? sqrt(in0) : pow(in0, in1)
"""
_LOG10 = """
    out0 = log10(in0);
    if (const in0_type n = rint(out0); fabs(out0 - n) < 1e-5f && fabs(n) <= 22) {
      double exact = 1;
      for (int k = fabs(n); k; k--) exact *= 10;
      if (in0_type(n < 0 ? 1 / exact : exact) == in0) out0 = n;
    }
"""
_HYPOT = """
    const double a = {}, b = {}, square = fma(a, a, b * b);
    out0 = square > 1e-290 && square < 1e290 ? sqrt(square) : hypot(a, b)
"""
_LOG2 = "int n; out0 = frexp(in0, &n) == 0.5f ? n - 1 : log2(in0)"
_EXP2 = "out0 = in0 == rint(in0) && fabs(in0) < 2048 ? ldexp(in0_type(1), int(in0)) : exp2(in0)"


def _floored(results: str) -> dict[str, str]:
    return {_REAL: _FLOOR_REAL + results, _SIGNED: _FLOOR_SIGNED + results}


_AMENDMENTS: dict[np.ufunc, dict[str, str]] = {
    np.floor_divide: _floored("out0 = whole"),
    np.remainder: _floored("out0 = rest"),
    np.divmod: _floored("out0 = whole; out1 = rest"),
    np.fmod: {  # CuPy's goes through double.
        _SIGNED: "out0 = in1 == 0 || in1 == -1 ? 0 : in0 % in1",
        _UNSIGNED: "out0 = in1 == 0 ? 0 : in0 % in1",
    },
    np.left_shift: {_INTEGER: f"out0 = {_FITS} ? in0 << in1 : 0"},
    np.right_shift: {_INTEGER: f"out0 = {_FITS} ? in0 >> in1 : -(in0 < 0)"},
    np.logical_and: {_INTEGER: "out0 = in0 && in1"},
    np.logical_or: {_INTEGER: "out0 = in0 || in1"},
    np.ldexp: {
        _REAL: "out0 = ldexp(in0 * 1.0f, in1 > 9999 ? 9999 : in1 < -9999 ? -9999 : int(in1))"
    },
    np.power: {"fd": _POWER},
    np.float_power: {"d": _POWER},
    np.log10: {"fd": _LOG10},
    np.log2: {"fd": _LOG2},
    np.exp2: {"fd": _EXP2},
    np.hypot: {"d": _HYPOT.format("in0", "in1")},
    np.absolute: {"D": _HYPOT.format("in0.real()", "in0.imag()")},
    np.nextafter: {"eE": _NEXT_NARROW},
    np.sign: {_COMPLEX: _SIGN_COMPLEX},
    np.maximum: {_COMPLEX: "out0 = isnan(in0) || (!isnan(in1) && in0 >= in1) ? in0 : in1"},
    np.minimum: {_COMPLEX: "out0 = isnan(in0) || (!isnan(in1) && in0 <= in1) ? in0 : in1"},
    np.fmax: {_COMPLEX: "out0 = isnan(in1) || (!isnan(in0) && in0 >= in1) ? in0 : in1"},
    np.fmin: {_COMPLEX: "out0 = isnan(in1) || (!isnan(in0) && in0 <= in1) ? in0 : in1"},
}
"""The right C, by the codes of the first operand's dtype."""
_SLOW = {np.floor_divide, np.remainder, np.fmod, np.gcd, np.lcm}


class Loop(NamedTuple):
    """The C for one element, and the definitions that it needs."""

    code: str
    preamble: str = ""
    is_slow: bool = False
    """Whether it takes longer than reading its operands does."""


@cache
def device_ufunc(ufunc: np.ufunc) -> Any:
    """CuPy's version of one of NumPy's own ufuncs."""
    if getattr(np, ufunc.__name__, None) is not ufunc or not hasattr(cupy, ufunc.__name__):
        raise NotImplementedError(ufunc.__name__)
    theirs = getattr(cupy, ufunc.__name__)
    if ufunc not in _AMENDMENTS:
        return theirs
    codes = {char: code for chars, code in _AMENDMENTS[ufunc].items() for char in chars}
    loops = [
        ([op.in_types, op.out_types], codes.get(np.dtype(op.in_types[0]).char, op.routine))
        for op in theirs._ops.ops
    ]
    name, promotion = f"distarray_{ufunc.__name__}", theirs._ops.promote_types
    return create_ufunc(name, loops, preamble=theirs._preamble, promote_types=promotion)


def loop_of(ufunc: np.ufunc, takes: Sequence[DType], gives: DType) -> tuple[Loop, list[DType]]:
    """The loop for these dtypes, or else the first for wider operands; and those that it takes."""
    theirs = device_ufunc(ufunc)
    for casting in ("no", "safe"):
        for op in theirs._ops.ops if isinstance(theirs, cupy.ufunc) else ():
            own = list(map(np.dtype, op.in_types))
            fits = all([np.can_cast(a, b, casting) for a, b in zip(takes, own)])
            if fits and op.routine and [*map(np.dtype, op.out_types)] == [gives]:
                return Loop(op.routine, theirs._preamble, ufunc in _SLOW), own
    raise NotImplementedError(ufunc.__name__)
