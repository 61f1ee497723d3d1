"""Solving, factorising and norms."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from distarray.autodiff.recording import as_operand, has_gradient, primitive
from distarray.autodiff.rules.reductions import root, squares
from distarray.autodiff.table import constant, define, expand
from distarray.autodiff.tape import refuse
from distarray.autodiff.transforms import stop_gradient
from distarray.autodiff.zeros import cotangent_product, mended, mending

constant(np.linalg.matrix_rank)

_MATRIX = -2, -1


def adjoint(x: Any) -> Any:
    """The conjugate transpose of each matrix."""
    return np.conjugate(x.mT) if x.dtype.kind == "c" else x.mT


def _solve_by_both(g: Any, a: Any, ans: Any, wanted: list[bool]) -> tuple[Any, Any]:
    by_b = mended(g, np.linalg.solve(a.mT, g), (-2,))
    return cotangent_product(np.matmul, -by_b, ans.mT) if wanted[0] else None, by_b


@primitive("a b", a_and_b=_solve_by_both)
def _solve(a: Any, b: Any) -> Any:
    return np.linalg.solve(a, b)


define(np.linalg.inv, "a", a=mending(lambda g, ans: -ans.mT @ g @ ans.mT, _MATRIX))


@expand(np.linalg.solve)
def _solve_any(a: Any, b: Any) -> Any:
    a, b = as_operand(a), as_operand(b)
    return _solve(a, b[:, None])[..., 0] if b.ndim == 1 else _solve(a, b)


def _lower_half(x: Any) -> Any:
    """The lower triangle, with half of the diagonal."""
    return (np.tril(x) + np.tril(x, -1)) / 2


def _of_lower_triangle(g: Any) -> Any:
    """The cotangent `g` of a Hermitian matrix, as that of the triangle that NumPy reads."""
    return _lower_half(g + adjoint(g))


def _by_cholesky(g: Any, ans: Any) -> Any:
    inner = np.linalg.solve(ans.mT, _lower_half(ans.mT @ g))
    return _of_lower_triangle(np.linalg.solve(ans.mT, adjoint(inner)))


@primitive("a", a=mending(_by_cholesky, _MATRIX))
def _cholesky(a: Any) -> Any:
    return np.linalg.cholesky(a)


@expand(np.linalg.cholesky)
def _cholesky_either(a: Any, /, *, upper: bool = False) -> Any:
    lower = _cholesky(adjoint(a) if upper else a)
    return adjoint(lower) if upper else lower


def _by_log_determinant(g: Any, a: Any) -> Any:
    """A matrix whose cotangent is zero may be singular, so the identity takes its place."""
    g = g[..., None, None]
    if a.ndim > 2 and not has_gradient(g):
        a = np.where(g == 0, np.eye(a.shape[-1], dtype=a.dtype), a)
    return g * np.linalg.inv(a).mT


def _by_determinant(g: Any, a: Any, ans: Any) -> Any:
    if not (ans == 0).any():
        return _by_log_determinant(mended(g, g * ans), a)
    # A singular matrix has no inverse, but it has cofactors.
    left, values, right = np.linalg.svd(a, full_matrices=False)
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[..., None, :]).prod(-1)
    phase = np.linalg.det(left) * np.linalg.det(right)
    return (g * phase)[..., None, None] * np.conjugate(left * others[..., None, :] @ right)


@primitive("a", a=_by_log_determinant)
def _log_abs_det(a: Any) -> Any:
    return np.linalg.slogdet(a)[1]


define(np.linalg.det, "a", a=_by_determinant)


@expand(np.linalg.slogdet)
def _slogdet(a: Any) -> Any:
    if a.dtype.kind == "c":
        refuse("slogdet has no derivative rule for complex matrices")
    known = np.linalg.slogdet(stop_gradient(a))
    return known._replace(logabsdet=_log_abs_det(a))


def _by_eigenvalues(g: Any, a: Any) -> Any:
    vectors = np.linalg.eigh(a)[1]
    return _of_lower_triangle(np.conjugate(vectors) * g[..., None, :] @ vectors.mT)


def _by_eigenvectors(g: Any, a: Any, ans: Any) -> Any:
    values = np.linalg.eigvalsh(a)
    gaps = values[..., None, :] - values[..., None]
    turning = ans.mT @ g
    gaps = np.where(np.eye(values.shape[-1], dtype=bool), np.inf, gaps)
    mixing = mended(turning, turning / gaps)
    return _of_lower_triangle(ans @ mixing @ ans.mT)


def _by_singular_values(g: Any, x: Any) -> Any:
    left, _, right = np.linalg.svd(x, full_matrices=False)
    return np.conjugate(left * g[..., None, :] @ right)


@primitive("a", a=_by_eigenvalues)
def _eigenvalues(a: Any) -> Any:
    return np.linalg.eigvalsh(a)


@primitive("a", a=_by_eigenvectors)
def _eigenvectors(a: Any) -> Any:
    return np.linalg.eigh(a)[1]


define(np.linalg.svdvals, "x", x=_by_singular_values)


@expand(np.linalg.eigvalsh)
def _eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return _eigenvalues(adjoint(a) if UPLO.upper() == "U" else a)


@expand(np.linalg.eigh)
def _eigh(a: Any, UPLO: str = "L") -> Any:
    if a.dtype.kind == "c":
        refuse("eigh has no derivative rule for complex matrices; eigvalsh has")
    a = a.mT if UPLO.upper() == "U" else a
    return type(np.linalg.eigh(np.eye(1)))(_eigvalsh(a), _eigenvectors(a))


@expand(np.linalg.svd)
def _svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if compute_uv:
        refuse("svd has a derivative rule for the singular values alone: compute_uv=False")
    return np.linalg.svdvals(a)


@expand(np.linalg.vector_norm)
def _vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    if ord in (2, None):
        return root(squares(x).sum(axis, keepdims=keepdims))
    if ord in (np.inf, -np.inf):
        return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)
    if ord == 0:
        return (x != 0).sum(axis, keepdims=keepdims).astype(x.real.dtype)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order {ord!r} for vectors")
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    return (abs(x) ** ord).sum(axis, keepdims=keepdims) ** (1 / ord)


@expand(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = as_operand(x)
    np.linalg.norm(np.ones((1,) * x.ndim), ord, axis)
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if ord in (None, "fro", "f") or len(axes) == 1:
        return _vector_norm(x, axis=axes, keepdims=keepdims, ord=ord if len(axes) == 1 else 2)
    matrices = np.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        values = np.linalg.svdvals(matrices)
    else:
        values = abs(matrices).sum(-2 if ord in (1, -1) else -1)
    norms = values.sum(-1) if ord == "nuc" else values.max(-1) if ord > 0 else values.min(-1)
    return np.expand_dims(norms, axes) if keepdims else norms


@expand(np.linalg.matrix_norm)
def _matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return _norm(x, ord, (-2, -1), keepdims)
