"""Polynomials as arrays of coefficients, highest power first."""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty, to_numpy
from distarray.arrays.operands import arrays, as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.backends.host import DType
from distarray.layout.boxes import split_evenly
from distarray.layout.grid import default_layout
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.gathering import check_gather
from distarray.primitives.movement.redistribution import reduced, replicated
from distarray.routines.creation.ranges import arange
from distarray.supervision.callers import warn


def _has_objects(*values: Any) -> bool:
    """Whether NumPy would return a `poly1d`, which holds a plain array."""
    return any([isinstance(value, np.poly1d) for value in values])


def _coefficients(*values: Any) -> list[Any]:
    return [x if x.ndim else x[None] for x in arrays(*values)]


def _allocate(like: DistArray, shape: tuple[int, ...], dtype: DType) -> Any:
    return empty(like._mesh, default_layout(like._mesh._shape, shape), dtype)


@routine(np.polyval, gathers="sharded coefficients")
def polyval(p: Any, x: Any) -> Any:
    if _has_objects(x):
        return NotImplemented
    p, x = arrays(p, x)
    check_gather(0 if p._layout.replicated else p.nbytes)
    p = replicated(p)  # Every point needs every coefficient.
    x = reduced(x)
    y = np.zeros((), x.dtype) if len(p) else np.zeros_like(x)
    for row in p:
        y = y * x + row
    return y


def _combine(ufunc: np.ufunc, a1: Any, a2: Any) -> Any:
    if _has_objects(a1, a2):
        return NotImplemented
    pair = _coefficients(a1, a2)
    longer = max(pair, key=len)
    for k, x in enumerate(pair):
        if len(x) < len(longer):
            pair[k] = np.zeros_like(reduced(longer), x.dtype)
            pair[k][len(longer) - len(x) :] = x
    return ufunc(*pair)


routine(np.polyadd)(partial(_combine, np.add))
routine(np.polysub)(partial(_combine, np.subtract))


def _from_first(x: Any, significant: Any) -> Any:
    """`x` from its first `significant` coefficient on; if there is none, its last."""
    return x[int(significant.argmax()) :] if significant.any() else x[-1:]


@routine(np.polymul)
def polymul(a1: Any, a2: Any) -> Any:
    pair = [] if _has_objects(a1, a2) else _coefficients(a1, a2)
    if not pair or any([x.ndim > 1 or not x.size for x in pair]):
        return NotImplemented
    return np.convolve(*[_from_first(x, x != 0) for x in pair])


@routine(np.polydiv, gathers="a sharded divisor")
def polydiv(u: Any, v: Any) -> Any:
    if _has_objects(u, v):
        return NotImplemented
    u, v = (x + 0.0 for x in _coefficients(u, v))
    degree, dtype = len(v) - 1, np.result_type(u.dtype, v.dtype)
    count, divisor = max(len(u) - degree, 0), to_numpy(v)
    quotient, remainder = _allocate(u, (max(count, 1),), dtype), u.astype(dtype)
    quotient[...], scale = 0, 1.0 / divisor[0]
    # Long division is sequential. It passes over the dividend one rank's share at a time.
    for start, stop in split_evenly((0, count), u._mesh.size) if count else ():
        window, digits = to_numpy(remainder[start : stop + degree]), np.empty(stop - start, dtype)
        for k in range(stop - start):
            digits[k] = scale * window[k]
            window[k : k + degree + 1] -= digits[k] * divisor
        quotient[start:stop], remainder[start : stop + degree] = digits, window
    return quotient, _from_first(remainder, ~(abs(remainder) <= 1e-8))


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"the order of a derivative or integral cannot be negative: got {m}")
    return int(m)


def _powers(p: DistArray) -> DistArray:
    """The numbers from ``len(p)`` down to 1, to go with the coefficients `p`."""
    layout = p._layout.reduced if p.ndim == 1 else None
    return arange(len(p), 0, -1, mesh=p._mesh, placements=layout)


@routine(np.polyder)
def polyder(p: Any, m: Any = 1) -> Any:
    for _ in range(_order(m)):
        p = p[:-1] * _powers(p[:-1])
    return p


@routine(np.polyint)
def polyint(p: Any, m: Any = 1, k: Any = None) -> Any:
    m, constants = _order(m), np.atleast_1d(0.0 if k is None else to_numpy(k))
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError(f"polyint needs one constant, or at least {m}: got {len(constants)}")
    for constant in constants[:m]:
        scaled = p / _powers(p)
        p = _allocate(p, (len(p) + 1,), np.result_type(scaled.dtype, constant))
        p[:-1], p[-1] = scaled, constant
    return p


@routine(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    mesh, order = mesh_of(x, y, w), int(deg) + 1
    x, y = (as_array(value, mesh) + 0.0 for value in (x, y))
    w = None if w is None else as_array(w, mesh) + 0.0
    if order < 1:
        raise ValueError("expected deg >= 0")
    fits = x.ndim == 1 and y.ndim in (1, 2) and 0 < len(x) == len(y)
    if not fits or (w is not None and w.shape != x.shape):
        raise TypeError(
            f"polyfit needs a non-empty vector x, with one row of y and one weight for each point: "
            f"got shapes {x.shape} and {y.shape}" + ("" if w is None else f", weights {w.shape}")
        )
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = Result((0, None), (len(x), order), np.result_type(x.dtype, int))
    design: Any = apply(partial(mesh._backend.xp.vander, N=order), [x], [(0,)], [powers])[0]
    column = (..., *[None] * (y.ndim - 1))
    if w is not None:
        design *= w[:, None]
        y *= w[column]
    scale = np.sqrt((design * design).sum(axis=0))
    design /= scale
    solution, residuals, rank, s = np.linalg.lstsq(design, y, rcond)
    solution = solution / scale[column]
    if full:
        return solution, residuals, rank, s, rcond
    if rank != order:
        warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning)
    if not cov:
        return solution
    if cov != "unscaled" and len(x) <= order:
        raise ValueError("scaling the covariance takes more points than coefficients")
    unscaled = np.linalg.inv(design.T @ design) / (scale[:, None] * scale)
    return solution, unscaled[column] * (1 if cov == "unscaled" else residuals / (len(x) - order))
