"""Triangular, Cholesky, LU and banded solves. A stack of matrices goes to SciPy, share by share."""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np
from scipy import linalg

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.operands import arrays, as_array
from distarray.backends.host import DType
from distarray.primitives.mapping.callbacks import map_slices
from distarray.primitives.movement.redistribution import assign, replicated
from distarray.routines.creation.basics import eye
from distarray.routines.linalg.elimination import Elimination
from distarray.routines.linalg.large import by_columns
from distarray.routines.linalg.stacks import precisions
from distarray.scipy import blocks
from distarray.scipy.calls import version
from distarray.supervision.callers import warn

_PANEL = 256
"""How many unknowns of a triangular system are found at a time."""


def lapack_type(*operands: Any) -> DType:
    """The dtype in which LAPACK would work on `operands`."""
    dtype: DType = linalg.get_lapack_funcs("getrf", [np.empty(0, x.dtype) for x in operands]).dtype
    return dtype


def dense(function: Any, *names: str, gathers: str = "") -> Callable[[Any], Any]:
    """Register a version for one matrix, which gets the operands `names` checked and cast."""

    def register(implementation: Any) -> Any:
        @wraps(implementation)
        def run(check_finite: bool, **named: Any) -> Any:
            operands = arrays(*[named.pop(name) for name in names])
            options = {k: value for k, value in named.items() if not k.startswith("overwrite_")}
            if not all([x.size and x.ndim for x in operands]) or operands[0].ndim < 2:
                return NotImplemented
            if check_finite:
                blocks.check_finite(*operands)
            if any([x.ndim > 2 for x in operands]):
                return _stacked(partial(function, check_finite=False, **options), operands)
            dtype = lapack_type(*operands)
            return implementation(*[x.astype(dtype, copy=False) for x in operands], **options)

        version(function, gathers=gathers)(run)
        return implementation

    return register


def _stacked(kernel: Any, operands: list[DistArray]) -> Any:
    results = map_slices(kernel, operands, [min(x.ndim, 2) for x in operands])
    return results[0] if len(results) == 1 else tuple(results)


def check_system(a: DistArray, b: Any = None) -> None:
    """Raise unless `a` is square, and `b`, if given, has as many rows."""
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"expected square matrix, but got shape {a.shape}")
    if b is not None and len(b) != len(a):
        raise ValueError(f"shapes of a {a.shape} and b {b.shape} are incompatible")


@dense(linalg.solve_triangular, "a", "b")
def _solve_triangular(a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool) -> Any:
    """Every rank solves for a panel of unknowns, and takes them out of its own equations."""
    check_system(a, b)
    linalg.solve_triangular([[1.0]], [1.0], trans)
    if not unit_diagonal and len(zeros := np.flatnonzero(a.diagonal() == 0)):
        raise linalg.LinAlgError(f"singular matrix: resolution failed at diagonal {int(zeros[0])}")
    if conjugate := trans in (2, "C"):
        b = b.conj()
    if trans not in (0, "N"):
        a, lower = a.T, not lower
    x: Any = blocks.with_whole(b, []).copy()
    n, width = len(a), min(_PANEL, -(-len(a) // a._mesh.size))
    for start in range(0, n, width)[:: 1 if lower else -1]:
        panel = slice(start, start + width)
        rest = slice(start + width, n) if lower else slice(start)
        triangle, sides = replicated(a[panel, panel])._block, replicated(x[panel])._block
        solved = linalg.solve_triangular(
            triangle, sides, 0, lower, unit_diagonal, check_finite=False
        )
        x[panel] = solved
        x[rest] -= a[rest, panel] @ solved
    return x.conj() if conjugate else x


@dense(linalg.cholesky, "a")
def _cholesky(a: Any, lower: bool) -> Any:
    check_system(a)
    return np.linalg.cholesky(a, upper=not lower)


@version(linalg.cho_factor, gathers="a stack of matrices")
def _cho_factor(a: DistArray, lower: bool, check_finite: bool, **_: Any) -> Any:
    if a.ndim != 2:
        return NotImplemented
    if check_finite:
        blocks.check_finite(a)
    x = a.astype(lapack_type(a), copy=False)
    return _cholesky(x, lower) + (np.triu(x, 1) if lower else np.tril(x, -1)), lower


def _system(factors: Any, b: Any, check_finite: bool) -> list[DistArray]:
    operands = arrays(factors, b)
    if check_finite:
        blocks.check_finite(*operands)
    return [x.astype(lapack_type(*operands), copy=False) for x in operands]


@version(linalg.cho_solve, gathers="a stack of matrices")
def _cho_solve(c_and_lower: Any, b: Any, check_finite: bool, **_: Any) -> Any:
    (c, x), lower = _system(c_and_lower[0], b, check_finite), c_and_lower[1]
    if c.ndim != 2 or x.ndim not in (1, 2) or not x.size:
        return NotImplemented
    for trans in ("N", "C") if lower else ("C", "N"):
        x = _solve_triangular(c, x, trans, lower, False)
    return x


def _factored(a: DistArray) -> tuple[Any, Elimination]:
    """L and U of `a` in one matrix, and the elimination of its leading columns."""
    (m, n), working = a.shape, precisions(a)[0]
    beyond = empty(a._mesh, by_columns(a._mesh, (m, max(n - m, 0))), working)
    assign(beyond, a[:, m:])
    elimination = Elimination(a[:, :m], working, beyond)
    if m >= n:
        return elimination.factors.collect(a._layout.reduced, a.dtype), elimination
    both = empty(a._mesh, a._layout.reduced, a.dtype)
    both[:, :m] = elimination.factors.collect(by_columns(a._mesh, (m, m)), a.dtype)
    both[:, m:] = beyond
    return both, elimination


@dense(linalg.lu_factor, "a")
def _lu_factor(a: DistArray) -> Any:
    both, elimination = _factored(a)
    if len(zeros := np.flatnonzero(elimination.pivots == 0)):
        warn(
            f"Diagonal number {zeros[0] + 1} is exactly zero. Singular matrix.",
            linalg.LinAlgWarning,
        )
    rows, places, swaps = list(range(len(a))), list(range(len(a))), np.empty(min(a.shape), np.int32)
    for k, wanted in enumerate(elimination.rows[: len(swaps)].tolist()):
        swaps[k] = other = places[wanted]
        rows[other], places[rows[k]] = rows[k], other
    return both, as_array(swaps, a._mesh)


@dense(linalg.lu, "a")
def _lu(a: DistArray, permute_l: bool, p_indices: bool) -> Any:
    (both, elimination), (m, n) = _factored(a), a.shape
    order = np.argsort(elimination.rows).astype(np.int32)
    lower, upper = np.tril(both[:, :m], -1), np.triu(both[:n])
    np.fill_diagonal(lower, 1)
    if permute_l:
        return lower[order], upper
    if p_indices:
        return as_array(order, a._mesh), lower, upper
    return eye(m, dtype=a.real.dtype, mesh=a._mesh)[order], lower, upper


def pivoted_rows(pivots: Any) -> Any:
    """The order in which LAPACK's `pivots` put the rows."""
    rows = list(range(len(pivots)))
    for k, other in enumerate(np.asarray(blocks.plain(pivots)).tolist()):
        rows[k], rows[other] = rows[other], rows[k]
    return np.array(rows, np.intp)


@version(linalg.lu_solve, gathers="a stack of matrices, or a singular one")
def _lu_solve(lu_and_piv: Any, b: Any, trans: int, check_finite: bool, **_: Any) -> Any:
    both, x = _system(lu_and_piv[0], b, False)
    if both.ndim != 2 or x.ndim not in (1, 2) or not x.size or not both.diagonal().all():
        return NotImplemented
    if check_finite:
        blocks.check_finite(x)
    check_system(both, x)
    rows = pivoted_rows(lu_and_piv[1])
    x = x if trans else x[rows]
    for lower in (False, True) if trans else (True, False):
        x = _solve_triangular(both, x, trans, lower, lower)
    return x[np.argsort(rows)] if trans else x


def _banded(solve: Callable[..., Any], ab: Any, b: Any) -> Any:
    bands, sides = arrays(ab, b)
    if bands.ndim != 2 or sides.ndim != 2:
        most = max(bands.ndim, sides.ndim)
        whole = [replicated(x) if x.ndim <= 2 < most else x for x in (bands, sides)]
        return _stacked(solve, whole)
    kernel = partial(solve, blocks.plain(bands))
    return blocks.along(lambda columns: kernel(columns.T).T, sides, 0)


_ONE_SYSTEM = "one system with one right-hand side"


@version(linalg.solve_banded, gathers=_ONE_SYSTEM)
def _solve_banded(l_and_u: Any, ab: Any, b: Any, check_finite: bool, **_: Any) -> Any:
    return _banded(partial(linalg.solve_banded, l_and_u, check_finite=check_finite), ab, b)


@version(linalg.solveh_banded, gathers=_ONE_SYSTEM)
def _solveh_banded(ab: Any, b: Any, lower: bool, check_finite: bool, **_: Any) -> Any:
    return _banded(partial(linalg.solveh_banded, lower=lower, check_finite=check_finite), ab, b)


_STRUCTURED = 'an `assume_a` other than "general" or "positive definite"'


@dense(linalg.solve, "a", "b", gathers=_STRUCTURED)
def _solve(a: Any, b: Any, lower: bool, assume_a: Any, transposed: bool) -> Any:
    check_system(a, b)
    if assume_a in ("pos", "positive definite") and not transposed:
        return _cho_solve((_cholesky(a, lower), lower), b, False)
    if assume_a not in (None, "gen", "general") or (transposed and a.dtype.kind == "c"):
        return NotImplemented
    return np.linalg.solve(a.T if transposed else a, b)


@dense(linalg.inv, "a", gathers="any `assume_a`")
def _inv(a: Any, assume_a: Any = None, lower: bool = False) -> Any:
    check_system(a)
    return np.linalg.inv(a) if assume_a is None else NotImplemented


@dense(linalg.det, "a")
def _det(a: Any) -> Any:
    check_system(a)
    return np.linalg.det(a.astype(precisions(a)[0], copy=False))
