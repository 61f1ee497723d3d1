"""LSQR, of Paige and Saunders (1982), with their estimates and SciPy's codes for stopping."""

from math import copysign, hypot, isfinite, nan, sqrt
from typing import Any

import numpy as np
from scipy.sparse import linalg

from distarray.arrays.array import DistArray
from distarray.scipy.calls import version
from distarray.scipy.sparse.linalg.operators import for_solver
from distarray.scipy.sparse.linalg.vectors import Space, norm, working_type

_EPSILON = float(np.finfo(float).eps)


def _normalized(x: Any) -> tuple[Any, float]:
    length = float(norm(x))
    return x * (1 / length) if length > 0 else x, length


class _SolutionLength:
    """The length of the solution so far, from rotations that make the triangle lower."""

    def __init__(self) -> None:
        self._cos, self._sin, self._last, self.fixed = 1.0, 0.0, 0.0, 0.0

    def update(self, rho: float, theta: float, phi: float) -> float:
        """The length, once the triangle has the row ``(rho, theta)`` and the right side `phi`."""
        diagonal, side = self._cos * rho, phi - self._sin * rho * self._last
        length, radius = hypot(self.fixed, side / diagonal), hypot(diagonal, theta)
        self._cos, self._sin, self._last = -diagonal / radius, theta / radius, side / radius
        self.fixed = hypot(self.fixed, self._last)
        return length


@version(linalg.lsqr, on_host=False)
def _lsqr(
    A: Any,
    b: Any,
    damp: float,
    atol: float,
    btol: float,
    conlim: float,
    iter_lim: Any,
    show: bool,
    calc_var: bool,
    x0: Any,
) -> Any:
    a, b = for_solver(A), (b if isinstance(b, DistArray) else np.asarray(b)).squeeze()
    if b.size != a.shape[0] or b.ndim > 1:
        raise ValueError(f"dimension mismatch: A has shape {a.shape}, and b {b.shape}")
    dtype, limit = working_type(a.dtype, b.dtype), 2 * a.shape[1] if iter_lim is None else iter_lim
    images = Space(a, 0, dtype, b, x0)
    unknowns = Space(a, 1, np.result_type(dtype, float), x0, b)
    x, u = unknowns.zeros() if x0 is None else unknowns.copy(x0), images.copy(b)
    variances, damp, size = np.zeros_like(x, float), float(damp), float(norm(u))
    u, beta = _normalized(u if x0 is None else u - images.fit(a.matvec(x)))
    v, alpha = _normalized(unknowns.fit(a.rmatvec(u)))
    w, lengths, code, step = v, _SolutionLength(), 0, 0
    diagonal, side, residual, slope = alpha, beta, beta, alpha * beta
    of_a = of_inverse = of_x = damped = 0.0
    while slope != 0 and step < limit and not code:
        if not isfinite(slope):
            return x * nan, 7, limit, nan, nan, nan, nan, nan, nan, variances
        step += 1
        u, beta = _normalized(images.fit(a.matvec(v)) - alpha * u)
        if beta != 0:
            of_a = hypot(of_a, alpha, beta, damp)
            v, alpha = _normalized(unknowns.fit(a.rmatvec(u)) - beta * v)
        if damp > 0:
            radius = hypot(diagonal, damp)
            damped = hypot(damped, side * damp / radius)
            diagonal, side = radius, side * diagonal / radius
        rho = hypot(diagonal, beta)
        cos, sin = diagonal / rho, beta / rho
        theta, phi, diagonal, side = sin * alpha, cos * side, -cos * alpha, sin * side
        of_inverse = hypot(of_inverse, float(norm(w)) / rho)
        if calc_var:
            variances = variances + (w / rho) ** 2
        x, w = x + (phi / rho) * w, v - (theta / rho) * w
        of_x = lengths.update(rho, theta, phi)
        residual, slope = hypot(side, damped), alpha * abs(sin * phi)
        scale = size + of_a * of_x
        angle, regularity = slope / (of_a * residual + _EPSILON), 1 / (of_a * of_inverse + _EPSILON)
        reasons = [
            residual <= btol * size + atol * of_a * of_x,
            angle <= atol,
            regularity * conlim <= 1 and conlim > 0,
            *[1 + ratio <= 1 for ratio in (residual / scale, angle, regularity)],
            step >= limit,
        ]
        code = reasons.index(True) + 1 if any(reasons) else 0
        if show and not images.mesh.rank:
            print(f"LSQR {step:6d}  residual {residual:10.3e}  normal {angle:8.1e}  istop {code}")
    square = residual**2 - (damp * lengths.fixed) ** 2
    undamped = copysign(sqrt(abs(square)), square) if damp > 0 else residual
    return x, code, step, undamped, residual, of_a, of_a * of_inverse, slope, of_x, variances
