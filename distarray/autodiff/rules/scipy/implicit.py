"""The derivative of a linear solve, whatever found the solution.

If ``A @ x = b``, then ``dx = inverse(A) @ (db - dA @ x)``: the change of the residual ``b - A @ x``
at a fixed `x`, sent through the inverse. So the solver runs untraced, one traced product gives the
residual, and the backward pass makes one solve with the transpose.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distarray.autodiff.keeping import Kept, is_sparse
from distarray.autodiff.recomputing import current_tape
from distarray.autodiff.recording import find_traced, opened, primitive, record
from distarray.autodiff.rules.scipy.matrices import TracedSparse
from distarray.autodiff.rules.scipy.table import untraced
from distarray.autodiff.tape import NotDifferentiableError, Variable
from distarray.autodiff.transforms import stop_gradient

Solver = Callable[[Any, bool], Any]
"""Solves for an untraced right-hand side: with the matrix, or if the flag is set its transpose."""


class NoConvergenceError(NotDifferentiableError, np.linalg.LinAlgError):
    """A solve has failed, so that the derivative of its result would be wrong."""


def _uninverted(g: Any, solver: Solver, turned: bool) -> Any:
    return inverted(g, solver, not turned)


@primitive("b solver turned", b=_uninverted)
def inverted(b: Any, solver: Solver, turned: bool) -> Any:
    """The solution for a constant matrix, as a linear function of `b`."""
    return solver(b, turned)


def _corrected(x: Any, residual: Any, solver: Solver) -> Any:
    """``x + inverse(A) @ residual``. The residual's value is zero, so only its gradient counts."""
    if not find_traced([x, residual], []):
        return x.copy()
    tape, values, _ = opened([x, residual])
    value = _corrected(*values, solver)  # type: ignore[call-arg]
    return record(value, [x, residual], tape, lambda g: [g, inverted(g, solver, True)])


def solution(x: Any, b: Any, product: Callable[[Any], Any] | None, solver: Solver) -> Any:
    """The untraced solution `x` of ``product(x) = b``, traced. A constant matrix has no `product`.

    Each correction makes one more order of derivatives exact, so nested gradients take several.
    """
    if product is None:
        return _corrected(x, b, solver)
    inner = residual = b - product(x)
    x = _corrected(x, residual, solver)
    while isinstance(inner, Variable) and isinstance(inner := inner._value, Variable):
        x = _corrected(x, b - product(x), solver)
    return x


def held(value: Any) -> Callable[[], Any]:
    """What gives the backward pass `value`, which never changes. A checkpoint makes it again."""
    tape = current_tape.get()
    assert tape is not None
    return tape.keep_made(lambda: Kept(value)).get


def kept(matrix: Any, b: Any) -> Callable[[], Any]:
    """What gives the backward pass the dense or sparse `matrix`, untraced and as it is now."""
    tape = current_tape.get()
    assert tape is not None
    if isinstance(matrix, TracedSparse):
        return held(untraced(matrix))
    if isinstance(matrix._value if tape.traces(matrix) else matrix, Variable):
        return held(stop_gradient(matrix))  # An outer differentiation may outlast this tape.
    return (tape.keep_sparse(matrix) if is_sparse(matrix) else tape.keep(matrix, b.size)).get


def transposing(solve: Callable[[Any, Any], Any], trans: Any) -> Solver:
    """The solver of ``solve(b, trans)``, where `trans` is one of LAPACK's 0, 1 and 2."""

    def solver(b: Any, turned: bool) -> Any:
        if turned and trans == 2:
            return np.conjugate(solve(np.conjugate(b), 0))
        return solve(b, 1 - trans if turned else trans)

    return solver


def hermitian(solve: Callable[[Any], Any]) -> Solver:
    """The solver of a Hermitian matrix, whose transpose is its conjugate."""
    return lambda b, turned: np.conjugate(solve(np.conjugate(b))) if turned else solve(b)
