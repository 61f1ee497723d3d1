"""Ufuncs, and other functions that work element by element."""

import math
from functools import partial
from typing import Any

import numpy as np

from distarray.autodiff.cotangents import Scaled
from distarray.autodiff.table import constant, define, expand, once_imported
from distarray.autodiff.traced import astype, copy
from distarray.autodiff.zeros import mended, mending, times

_LN2, _LN10 = math.log(2), math.log(10)


def _same(g: Any) -> Any:
    return g


def _negated(g: Any) -> Any:
    return Scaled(-1.0, g)


def _is_factor(g: Any, x: Any) -> bool:
    return isinstance(x, (int, float)) and g.ndim and 1e-30 < abs(x) < 1e30


def _times(g: Any, factor: Any) -> Any:
    return Scaled(float(factor), g) if _is_factor(g, factor) else times(g, factor)


def _over(g: Any, y: Any) -> Any:
    return Scaled(1 / float(y), g) if _is_factor(g, y) else mended(g, g / y)


def _power_by_base(g: Any, x: Any, y: Any) -> Any:
    if isinstance(y, (int, float, np.number)):
        return g * y * x ** (y - 1) if y != 0 else g * 0
    return g * y * x ** np.where(y == 0, 1, y - 1)


def _power_by_exponent(g: Any, x: Any, ans: Any) -> Any:
    base = np.where(x == 0, 1, x)
    return g * ans * np.log(base.astype(ans.dtype))


def _share(g: Any, own: Any, other: Any, ans: Any) -> Any:
    """The cotangent of the one of two operands that was chosen. Equal ones get half each."""
    return np.where(own == ans, np.where(other == ans, 0.5 * g, g), 0)


def _unless_zero(x: Any) -> Any:
    return np.where(x == 0, 1, x)


def _sign(g: Any, x: Any, ans: Any) -> Any:
    if x.dtype.kind != "c":
        return None
    return 1j * np.conjugate(ans) * (g * ans).imag / _unless_zero(abs(x))


def _outer(ufunc: np.ufunc, a: Any, b: Any) -> Any:
    return ufunc(np.reshape(a, np.shape(a) + (1,) * np.ndim(b)), b)


def _define(parameters: str, ufuncs: Any, **pullbacks: Any) -> None:
    define(ufuncs, parameters, takes="multiple", **pullbacks)
    for ufunc in ufuncs if isinstance(ufuncs, tuple) else (ufuncs,):
        if "y" in pullbacks:
            expand(ufunc.outer)(partial(_outer, ufunc))


_UNARY: dict[Any, Any] = {
    np.positive: _same,
    np.negative: _negated,
    np.conjugate: lambda g: np.conjugate(g),
    (np.absolute, np.fabs): lambda g, x: g * np.sign(np.conjugate(x) if x.dtype.kind == "c" else x),
    np.sign: _sign,
    np.sqrt: lambda g, ans: 0.5 * g / ans,
    np.cbrt: lambda g, ans: g / (3 * ans * ans),
    np.reciprocal: lambda g, ans: -g * ans * ans,
    np.exp: lambda g, ans: g * ans,
    np.exp2: lambda g, ans: g * ans * _LN2,
    np.expm1: lambda g, ans: g * (ans + 1),
    np.log: lambda g, x: g / x,
    np.log2: lambda g, x: g / (x * _LN2),
    np.log10: lambda g, x: g / (x * _LN10),
    np.log1p: lambda g, x: g / (1 + x),
    np.sin: lambda g, x: g * np.cos(x),
    np.cos: lambda g, x: -g * np.sin(x),
    np.tan: lambda g, ans: g * (1 + ans * ans),
    np.arcsin: lambda g, x: g / np.sqrt(1 - x * x),
    np.arccos: lambda g, x: -g / np.sqrt(1 - x * x),
    np.arctan: lambda g, x: g / (1 + x * x),
    np.sinh: lambda g, x: g * np.cosh(x),
    np.cosh: lambda g, x: g * np.sinh(x),
    np.tanh: lambda g, ans: g * (1 - ans * ans),
    np.arcsinh: lambda g, x: g / np.sqrt(1 + x * x),
    np.arccosh: lambda g, ans: g / np.sinh(ans),
    np.arctanh: lambda g, x: g / (1 - x * x),
    (np.deg2rad, np.radians): lambda g: g * (math.pi / 180),
    (np.rad2deg, np.degrees): lambda g: g * (180 / math.pi),
    np.sinc: lambda g, x, ans: g * (np.cos(math.pi * x) - ans) / _unless_zero(x),
}
_BINARY: dict[Any, tuple[Any, Any]] = {
    np.add: (_same, _same),
    np.subtract: (_same, _negated),
    (np.power, np.float_power): (_power_by_base, _power_by_exponent),
    (np.maximum, np.minimum, np.fmax, np.fmin): (
        lambda g, x, y, ans: _share(g, x, y, ans),
        lambda g, x, y, ans: _share(g, y, x, ans),
    ),
    np.remainder: (_same, lambda g, x, y: -g * (x // y)),
    np.fmod: (_same, lambda g, x, y, ans: -g * np.rint((x - ans) / y)),
    np.arctan2: (
        lambda g, x, y: g * y / np.square(np.hypot(x, y)),
        lambda g, x, y: -g * x / np.square(np.hypot(x, y)),
    ),
    np.hypot: (
        lambda g, x, ans: g * x / _unless_zero(ans),
        lambda g, y, ans: g * y / _unless_zero(ans),
    ),
    np.logaddexp: (lambda g, x, ans: g * np.exp(x - ans), lambda g, y, ans: g * np.exp(y - ans)),
    np.logaddexp2: (lambda g, x, ans: g * np.exp2(x - ans), lambda g, y, ans: g * np.exp2(y - ans)),
    np.copysign: (lambda g, x, ans: g * np.sign(x) * np.sign(ans), lambda g: None),
    np.nextafter: (_same, lambda g: None),
    np.ldexp: (lambda g, y: np.ldexp(g, y), lambda g: None),
    np.heaviside: (lambda g: None, lambda g, x: np.where(x == 0, g, 0)),
}
_unary = partial(_define, "x dtype casting order")
_binary = partial(_define, "x y dtype casting order")
for _ufuncs, _pullback in _UNARY.items():
    _unary(_ufuncs, x=mending(_pullback))
for _ufuncs, (_first, _second) in _BINARY.items():
    _binary(_ufuncs, x=mending(_first), y=mending(_second))
_unary(np.square, x=lambda g, x: Scaled(2.0, times(g, x)))
_binary(np.multiply, x=lambda g, y: _times(g, y), y=lambda g, x: _times(g, x))
_binary(np.true_divide, x=_over, y=lambda g, y, ans: Scaled(-1.0, mended(g, g * ans / y)))

define(
    np.where,
    "condition x y",
    condition=lambda g: None,
    x=lambda g, condition: np.where(condition, g, 0),
    y=lambda g, condition: np.where(condition, 0, g),
)
define((copy, np.copy), "a order subok", takes="terms", a=_same)
define((astype, np.astype), "x dtype order casting subok copy", view=True, takes="terms", x=_same)

constant(np.floor, np.ceil, np.trunc, np.rint, np.floor_divide, np.spacing)
constant(np.round, np.around, np.fix, np.shape, np.ndim, np.size, np.result_type, np.can_cast)
constant(np.isclose, np.allclose, np.array_equal, np.array_equiv, np.isposinf, np.isneginf)
constant(np.isreal, np.iscomplex, np.isrealobj, np.iscomplexobj, np.isin, np.digitize)
constant(np.array2string, np.array_repr, np.array_str, np.may_share_memory, np.shares_memory)
constant(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)


@expand(np.divmod)
def _divmod(x: Any, y: Any) -> Any:
    return np.floor_divide(x, y), np.remainder(x, y)


@expand(np.modf)
def _modf(x: Any) -> Any:
    return x - np.trunc(x), np.trunc(x)


@expand(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = np.positive(a) if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@expand(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    angle = np.arctan2(np.imag(z), np.real(z))
    return np.rad2deg(angle) if deg else angle


@expand(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    if x.dtype.kind == "c":
        real, imag = (
            _nan_to_num(p, nan=nan, posinf=posinf, neginf=neginf) for p in (x.real, x.imag)
        )
        return real + 1j * imag
    limits = np.finfo(x.dtype)
    x = np.where(x == np.inf, limits.max if posinf is None else posinf, x)
    x = np.where(x == -np.inf, limits.min if neginf is None else neginf, x)
    return np.where(np.isnan(x), nan, x)


@expand(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in list(zip(condlist, choicelist, strict=True))[::-1]:
        default = np.where(condition, choice, default)
    return default


@expand(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    total = 0 * x
    for coefficient in p:
        total = total * x + coefficient
    return total


@once_imported("scipy.special")
def _special(special: Any) -> None:
    root = 2 / math.sqrt(math.pi)
    unary = {
        "erf": lambda g, x: g * root * np.exp(-x * x),
        "erfc": lambda g, x: -g * root * np.exp(-x * x),
        "erfinv": lambda g, ans: g / root * np.exp(ans * ans),
        "ndtr": lambda g, x: g * np.exp(-x * x / 2) / math.sqrt(2 * math.pi),
        "expit": lambda g, ans: g * ans * (1 - ans),
        "log_expit": lambda g, x: g * special.expit(-x),
        "logit": lambda g, x: g / (x * (1 - x)),
        "gamma": lambda g, x, ans: g * ans * special.psi(x),
        "gammaln": lambda g, x: g * special.psi(x),
        "j0": lambda g, x: -g * special.j1(x),
        "i0": lambda g, x: g * special.i1(x),
    }

    def ufunc(name: str) -> Any:
        return getattr(function := getattr(special, name), "__wrapped__", function)

    for name, pullback in unary.items():
        define(ufunc(name), "x", x=mending(pullback))
    define(
        ufunc("xlogy"),
        "x y",
        x=mending(lambda g, y: g * np.log(y)),
        y=mending(lambda g, x, y: g * x / np.where(x == 0, 1, y)),
    )
