"""Krylov solvers and SuperLU. See `implicit` for the rule that they share."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from distarray.autodiff.recording import as_operand
from distarray.autodiff.rules.scipy.implicit import (
    NoConvergenceError,
    held,
    inverted,
    kept,
    solution,
    transposing,
)
from distarray.autodiff.rules.scipy.matrices import is_matrix
from distarray.autodiff.rules.scipy.operators import (
    iterating,
    of_function,
    only_preconditioning,
    traced_product,
    transpose_by_tracing,
    transpose_for_later,
)
from distarray.autodiff.rules.scipy.table import depends, rule, untraced
from distarray.autodiff.tape import refuse
from distarray.scipy.calls import call
from distarray.scipy.sparse.linalg.factors import Factors
from distarray.scipy.sparse.linalg.operators import LinearOperator, as_operator, of_matrix
from distarray.scipy.sparse.linalg.vectors import careful_norm, working_type
from distarray.supervision.callers import locate_call

_LOOSEST = 1e-5
"""The relative tolerance of a backward solve, however large the forward one's `atol` was."""


def _matrix_or_operator(A: Any) -> Any:
    if not hasattr(A, "matvec"):
        return A if is_matrix(A) else np.atleast_2d(as_operand(A))
    operator = as_operator(A)
    return operator if operator._matrix is None else operator._matrix


def _constant(a: Any) -> Any:
    """The matrix or operator `a`, for a solver to iterate on."""
    return of_function(a, a.matvec) if hasattr(a, "matvec") else untraced(a)


@rule(linalg.cg, linalg.bicgstab, linalg.gmres, by="A b x0 M", always=True)
def _krylov(function: Any, A: Any, b: Any, x0: Any, M: Any, **options: Any) -> Any:
    a, b, where = _matrix_or_operator(A), as_operand(b), locate_call()
    m, is_function = None if M is None else _matrix_or_operator(M), hasattr(a, "matvec")
    active = depends(a)
    if is_function and b.size == a.shape[1]:
        # Besides, this brings up to date the views that the function reads, while tracing is on.
        active = depends(traced_product(a, untraced(b).ravel().astype(working_type(b.dtype))))
    with iterating():
        given = _constant(a), untraced(b), untraced(x0)
        x, info = call(function, *given, M=m if m is None else _constant(m), **options)
    if not (active or depends(b)):
        return x, info
    if info:
        _fail(info, f"{where}: {function.__name__}")
    if is_function:
        with iterating():
            transpose = transpose_for_later(a, x, is_hermitian=function is linalg.cg)
        system, product = held((a, transpose)), partial(traced_product, a)
    else:
        system, product = kept(a, b), a.__matmul__
    size = careful_norm(untraced(b).astype(x.dtype, copy=False))
    rtol = max(options["rtol"], min(options["atol"] / size if size else 0, _LOOSEST))
    options |= {"rtol": rtol or np.finfo(x.dtype).eps ** 0.5, "atol": 0.0, "callback": None}
    helpers = held(m)

    def solver(g: Any, turned: bool) -> Any:
        if not 0 < (length := careful_norm(g)) < np.inf:
            return g * length
        a, m = system(), helpers()  # Under a checkpoint this traces again, so it comes first.
        g = g / length  # SciPy's tests for a breakdown are not relative.
        with iterating():
            if is_function:
                operators = _operators(a[0], a[1], g, turned, function is linalg.cg)
            else:
                operators = [a.T if turned else a]
            for helper in _preconditioners(m, g, turned, function is linalg.cg):
                found: Any = None
                for operator in operators:
                    found, info = call(function, operator, g, found, M=helper, **options)
                    if info:
                        break
                else:
                    return found * length
        _fail(info, f"{where}: the solve of the backward pass, by {function.__name__},")

    return solution(x, b.ravel(), product if active else None, solver), info


def _operators(a: Any, transpose: Any, g: Any, turned: bool, is_hermitian: bool) -> list[Any]:
    """Those to solve with, each from the solution of the one before. The last decides the answer.

    The program's own function is quicker than its trace, which then only has to confirm the result.
    But that function may have changed since the forward pass, or not be the adjoint that it claims.
    """
    exact = transpose()
    if not turned:
        return [of_function(a, transpose_by_tracing(exact, g))]
    quick, image = _conjugated(a, a.matvec if is_hermitian else a.rmatvec), exact(g)
    with suppress(Exception):
        rounding = 1e3 * np.finfo(g.dtype).eps * careful_norm(image)
        if careful_norm(quick.matvec(g) - image) <= rounding:
            return [quick, of_function(a, exact)]
    return [of_function(a, exact)]


def _conjugated(like: Any, adjoint: Any) -> LinearOperator:
    """The transpose of the operator `like`, of which `adjoint` is the conjugate transpose."""

    def product(x: Any) -> Any:
        is_real = x.dtype.kind != "c" and like.dtype.kind != "c"
        return adjoint(x) if is_real else np.conjugate(adjoint(np.conjugate(x)))

    return of_function(like, product)


def _fail(info: int, what: str) -> NoReturn:
    raise NoConvergenceError(
        f"{what} did not converge (info={info}), so the gradient would be wrong. Allow a larger "
        "maxiter or rtol, or give it a preconditioner"
    )


def _preconditioners(m: Any, g: Any, turned: bool, is_hermitian: bool) -> list[Any]:
    """What to try as ``M=``. It decides only how soon a solve converges."""
    if m is None or not turned:
        return [m if m is None else _constant(m)]
    if not hasattr(m, "matvec"):
        return [untraced(m).T]
    if is_hermitian:
        return [_conjugated(m, m.matvec)]
    with suppress(NotImplementedError):
        m.rmatvec(g)
        return [_conjugated(m, m.rmatvec)]
    with suppress(Exception):
        return [of_function(m, transpose_by_tracing(m.matvec, g))]
    return [_constant(m), None]


@rule(linalg.aslinearoperator, by="A")
def _as_operator(function: Any, A: Any) -> LinearOperator:
    return of_matrix(_matrix_or_operator(A))


def preconditioner(function: Any, A: Any, **options: Any) -> LinearOperator:
    """``jacobi`` or ``block_jacobi`` of a traced matrix."""
    plain = function(untraced(A), **options)
    forth, back = (
        only_preconditioning(f, A, function.__name__) for f in (plain.matvec, plain.rmatvec)
    )
    made: LinearOperator = LinearOperator(plain.shape, forth, back, dtype=plain.dtype)
    return made._placed(plain._mesh, plain._splits)


@rule(linalg.spsolve, by="A b")
def _spsolve(function: Any, A: Any, b: Any, **options: Any) -> Any:
    if is_matrix(b) or not is_matrix(A):
        refuse("spsolve has a derivative rule for a sparse matrix and a dense right-hand side")
    b, where = as_operand(b), locate_call()

    def solve(a: Any, b: Any) -> Any:
        if not np.isfinite(x := call(function, a, b, **options)).all() and np.isfinite(b).all():
            raise NoConvergenceError(
                f"{where}: spsolve met a singular matrix, which has no gradient"
            )
        return x

    x, matrix = solve(untraced(A), untraced(b)), kept(A, b)
    b = b.reshape(x.shape)
    product = A.__matmul__ if depends(A) else None
    return solution(x, b, product, lambda g, turned: solve(matrix().T if turned else matrix(), g))


@rule(linalg.spsolve_triangular, by="A b")
def _spsolve_triangular(
    function: Any, A: Any, b: Any, lower: bool, unit_diagonal: bool, **_: Any
) -> Any:
    def part(a: Any, k: int = 0) -> Any:
        return call(sparse.tril, a, -k, "csr") if lower else call(sparse.triu, a, k, "csr")

    def solve(a: Any, b: Any, turned: bool) -> Any:
        a = part(a)
        return call(function, a.T if turned else a, b, lower != turned, unit_diagonal=unit_diagonal)

    def product(x: Any) -> Any:
        return part(A, 1) @ x + x if unit_diagonal else part(A) @ x

    b = as_operand(b)
    x, matrix = solve(untraced(A), untraced(b), False), kept(A, b)
    return solution(x, b, product if depends(A) else None, lambda g, t: solve(matrix(), g, t))


def is_superlu_solve(function: Any) -> bool:
    """Whether `function` is the ``solve`` of one of SciPy's factorisations."""
    return isinstance(getattr(function, "__self__", None), linalg.SuperLU)


def solve_factored(solve: Any, matrix: Any, rhs: Any, trans: str = "N") -> Any:
    """SuperLU's `solve`. The factors are those of the traced `matrix`, or else constant."""
    rhs = as_operand(rhs)
    solver = transposing(lambda b, trans: call(solve, b, "NTH"[trans]), "NTH".index(trans))
    if not depends(matrix):
        return inverted(rhs, solver, False)
    turned = matrix if trans == "N" else matrix.T if trans == "T" else matrix.T.conj()
    return solution(solver(untraced(rhs), False), rhs, turned.__matmul__, solver)


@rule(linalg.splu, linalg.spilu, linalg.factorized, by="A")
def _factor(function: Any, A: Any, **options: Any) -> Any:
    made = call(linalg.splu if function is linalg.factorized else function, untraced(A), **options)
    solve = (made._whole if isinstance(made, Factors) else made).solve
    traced: Callable[..., Any] = partial(solve_factored, solve, A.copy())
    if function is linalg.spilu:
        traced = only_preconditioning(partial(solve_factored, solve, None), A, "spilu")
    # The factors themselves are left out, since they would carry no gradient.
    return traced if function is linalg.factorized else SimpleNamespace(solve=traced, shape=A.shape)
