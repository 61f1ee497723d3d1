"""Krylov solvers of square systems, with SciPy's stopping rules and codes.

The methods are those of Saad, *Iterative Methods for Sparse Linear Systems*. Once a residual is not
finite it stays so, and they give at once what SciPy gives after `maxiter` iterations.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse import linalg

from distarray.arrays.array import DistArray
from distarray.scipy.blocks import plain
from distarray.scipy.calls import version
from distarray.scipy.sparse.linalg.operators import for_solver
from distarray.scipy.sparse.linalg.vectors import Space, inner, norm, orthogonalized, working_type
from distarray.supervision.callers import warn

Outcome = tuple[Any, int]
"""The solution, and SciPy's ``info``."""


class System:
    """``A @ x = b``, checked, with the guess `x` that a solver improves in place."""

    def __init__(self, A: Any, b: Any, x0: Any, M: Any, rtol: Any, atol: Any, maxiter: Any) -> None:
        self._a, self._m = for_solver(A), None if M is None else for_solver(M)
        (m, n), b = self._a.shape, b if isinstance(b, DistArray) else np.asarray(b)
        if m != n:
            raise ValueError(f"expected square matrix, but got shape={self._a.shape}")
        if self._m is not None and self._m.shape != self._a.shape:
            raise ValueError("matrix and preconditioner have different shapes")
        for name, x in (("b", b), ("x0", x0)):
            if not (x is None or isinstance(x, str) or np.shape(x) in ((n,), (n, 1))):
                raise ValueError(f"shapes of A {(n, n)} and {name} {np.shape(x)} are incompatible")
        if atol is None or isinstance(atol, str) or atol < 0:
            raise ValueError(f"invalid `atol`={atol}; it must be a real, non-negative number")
        lead = self._a if self._a._mesh or self._m is None else self._m
        self.space = space = Space(lead, 0, working_type(self._a.dtype, b.dtype), b, x0)
        self.b, self.limit = space.copy(b), 10 * n if maxiter is None else int(maxiter)
        self.size = norm(self.b)
        self.goal = max(float(atol), float(rtol) * float(self.size))
        """The length of a residual that is small enough."""
        if isinstance(x0, str) and x0 != "Mb":
            raise ValueError(f"x0 must be an array or 'Mb', not {x0!r}")
        guess = self.preconditioned(self.b) if isinstance(x0, str) else x0
        self.x, self._from_zero = space.zeros() if x0 is None else space.copy(guess), x0 is None

    def times(self, x: Any) -> Any:
        """``A @ x``, for reading."""
        return self.space.fit(self._a.matvec(x))

    def preconditioned(self, x: Any) -> Any:
        """``M @ x``, for reading. Without a preconditioner it is `x` itself."""
        return x if self._m is None else self.space.fit(self._m.matvec(x))

    def first_residual(self) -> Any:
        """``b - A @ x``, as a new vector."""
        return self.b.copy() if self._from_zero else self.b - self.times(self.x)

    def lost(self) -> Outcome:
        """The outcome when the residual is not finite."""
        return np.full_like(self.x, np.nan), self.limit


def solver(function: Any) -> Callable[[Callable[..., Outcome]], Any]:
    """Register a method, which gets a `System` whose right-hand side is not zero."""

    def register(method: Callable[..., Outcome]) -> Any:
        @wraps(method)
        def solve(
            A: Any, b: Any, x0: Any, M: Any, rtol: Any, atol: Any, maxiter: Any, **rest: Any
        ) -> Outcome:
            system = System(A, b, x0, M, rtol, atol, maxiter)
            return (system.b, 0) if system.size == 0 else method(system, **rest)

        return version(function, on_host=False)(solve)

    return register


@solver(linalg.cg)
def _cg(system: System, callback: Any) -> Outcome:
    x, r, direction, before = system.x, system.first_residual(), system.space.zeros(), np.inf
    for step in range(system.limit):
        square = inner(r, r)
        if np.sqrt(square.real) < system.goal:
            return x, 0
        if not np.isfinite(square):
            return system.lost()
        z = system.preconditioned(r)
        rho = square if z is r else inner(r, z)
        direction *= rho / before if step else 0
        direction += z
        image = system.times(direction)
        distance, before = rho / inner(direction, image), rho
        x += distance * direction
        r -= distance * image
        if callback:
            callback(x)
    return x, system.limit


@solver(linalg.bicgstab)
def _bicgstab(system: System, callback: Any) -> Outcome:
    x, r, tiny = system.x, system.first_residual(), np.finfo(system.space.dtype).eps ** 2
    shadow, direction, image, before, alpha, omega = r, r, r, 1, 1, 1
    for step in range(system.limit):
        if (length := norm(r)) < system.goal:
            return x, 0
        if not np.isfinite(length):
            return system.lost()
        if abs(rho := inner(shadow, r)) < tiny:
            return x, -10
        if abs(omega) < tiny:
            return x, -11
        if step:
            direction = (direction - omega * image) * ((rho / before) * (alpha / omega)) + r
        first = system.preconditioned(direction)
        image = system.times(first)
        if (overlap := inner(shadow, image)) == 0:
            return x, -11
        alpha, before = rho / overlap, rho
        r = r - alpha * image
        x += alpha * first
        if norm(r) < system.goal:
            return x, 0
        second = system.preconditioned(r)
        smoothed = system.times(second)
        omega = inner(smoothed, r) / inner(smoothed, smoothed)
        x += omega * second
        r = r - omega * smoothed
        if callback:
            callback(x)
    return x, system.limit


def _cycle(
    system: System, basis: Any, r: Any, goal: float, report: Callable[[float], bool]
) -> tuple[float, bool]:
    """Improve `system.x` within one Krylov space, until the preconditioned residual is at `goal`.

    `report` is told its length after each step, and says whether to stop. Returns the last such
    length, and whether the space could grow no further.
    """
    dtype, steps = system.space.dtype, len(basis)
    rotation = scipy.linalg.get_lapack_funcs("lartg", dtype=dtype)
    triangle, sides = np.zeros((steps + 1, steps), dtype), np.zeros(steps + 1, dtype)
    w = system.preconditioned(r)
    turns: list[Any] = []
    sides[0] = length = norm(w)
    for j, column in enumerate(triangle.T):
        basis[j] = w * (1 / length)
        image = system.preconditioned(system.times(basis[j]))
        w, column[: j + 1] = orthogonalized(image, basis[: j + 1])
        column[j + 1] = length = norm(w)
        if closed := not length > np.finfo(dtype).eps * np.linalg.norm(column):
            column[j + 1] = 0
        for k, turn in enumerate(turns):
            column[k : k + 2] = turn @ column[k : k + 2]
        cos, sin, column[j] = rotation(column[j], column[j + 1])
        turns.append(np.array([[cos, sin], [-np.conj(sin), cos]], dtype))
        sides[j : j + 2] = turns[j] @ sides[j : j + 2]
        if report(left := abs(sides[j + 1])) or left <= goal or closed:
            break
    if count := j + bool(triangle[j, j]):
        square = triangle[:count, :count]
        system.x += (
            scipy.linalg.solve_triangular(square, sides[:count], check_finite=False) @ basis[:count]
        )
    return left, closed


@solver(linalg.gmres)
def _gmres(system: System, restart: Any, callback: Any, callback_type: Any) -> Outcome:
    if callback_type not in (None, "x", "pr_norm", "legacy"):
        raise ValueError(f"Unknown callback_type: {callback_type!r}")
    if callback is not None and callback_type is None:
        warn("gmres was called with a callback, but without `callback_type`", DeprecationWarning)
    style, steps = None if callback is None else callback_type or "legacy", 0

    def report(left: float) -> bool:
        nonlocal steps
        steps += 1
        if style in ("pr_norm", "legacy"):
            callback(left / system.size)
        return style == "legacy" and steps == system.limit

    if (length := norm(r := system.first_residual())) < system.goal:
        return system.x, 0
    basis = system.space.stack(min(20 if restart is None else int(plain(restart)), len(r)))
    # A cycle sees only the preconditioned residual, so its goal is adapted to the true one's.
    caution = 1.0
    goal = norm(system.preconditioned(system.b)) * min(caution, system.goal / system.size)
    for _ in range(system.limit):
        if not np.isfinite(length):
            return system.lost()
        left, closed = _cycle(system, basis, r, goal, report)
        length = norm(r := system.b - system.times(system.x))
        if style == "x":
            callback(system.x)
        if length <= system.goal or (style == "legacy" and steps == system.limit):
            break
        if closed and np.isfinite(length):
            break
        caution = float(
            np.clip(caution * (0.25 if left <= goal else 1.5), np.finfo(r.dtype).eps, 1)
        )
        goal = left * min(caution, system.goal / length)
    return system.x, 0 if length <= system.goal else system.limit
