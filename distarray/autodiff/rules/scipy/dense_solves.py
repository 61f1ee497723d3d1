"""Dense, triangular, Cholesky, LU and banded solves. Each says how its matrix multiplies."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import linalg

from distarray.autodiff.recording import as_operand, primitive
from distarray.autodiff.rules.linalg import adjoint
from distarray.autodiff.rules.scipy.implicit import Solver, hermitian, kept, solution, transposing
from distarray.autodiff.rules.scipy.table import depends, rule, untraced
from distarray.autodiff.tape import refuse
from distarray.scipy import blocks
from distarray.scipy.calls import call
from distarray.scipy.linalg.direct import pivoted_rows

_TRANS = {"N": 0, "T": 1, "C": 2}


def _solved(a: Any, b: Any, times: Callable[[Any, Any], Any], of: Callable[[Any], Solver]) -> Any:
    """The solution of ``times(a, x) = b``, where ``of(a)`` is the solver. `times` gets columns."""
    a, b = as_operand(a), as_operand(b)
    x, matrix, vector = of(untraced(a))(untraced(b), False), kept(a, b), b.ndim == 1

    def solver(g: Any, turned: bool) -> Any:
        stacked = vector and g.ndim > 1
        found = of(matrix())(g[..., None] if stacked else g, turned)
        return found[..., 0] if stacked else found

    def product(x: Any) -> Any:
        return times(a, x[..., None])[..., 0] if vector else times(a, x)

    return solution(x, b, product if depends(a) else None, solver)


def _turned(a: Any, trans: int) -> Any:
    return adjoint(a) if trans == 2 else a.mT if trans else a


def _triangle(a: Any, lower: bool, k: int = 0) -> Any:
    """One triangle, without its first `k` diagonals."""
    return np.tril(a, -k) if lower else np.triu(a, k)


def _as_read(a: Any, assume_a: Any, lower: bool) -> Any:
    """The matrix that `a` stands for. LAPACK reads only what `assume_a` leaves open."""
    kind = (assume_a or "general").split()[0][:3]
    if kind in ("sym", "her", "pos"):
        beyond = _triangle(a, lower, 1)
        if kind == "sym":
            return _triangle(a, lower) + beyond.mT
        return beyond + adjoint(beyond) + np.triu(np.tril(a.real))
    if kind in ("dia", "tri"):
        return np.triu(np.tril(a, int(kind == "tri")), -int(kind == "tri"))
    return _triangle(a, kind == "low") if kind in ("low", "upp") else a


@rule(linalg.solve, by="a b")
def _solve(
    function: Any, a: Any, b: Any, lower: bool, assume_a: Any, transposed: bool, **options: Any
) -> Any:
    def full(a: Any) -> Any:
        return _turned(_as_read(a, assume_a, lower), transposed)

    def solver(a: Any, b: Any, turned: bool) -> Any:
        if turned:
            positive = str(assume_a).startswith("pos")
            return call(function, full(a).mT, b, assume_a=assume_a if positive else None)
        named = {"assume_a": assume_a, "check_finite": options["check_finite"]}
        return call(function, a, b, lower, transposed=transposed, **named)

    return _solved(a, b, lambda a, x: full(a) @ x, lambda a: partial(solver, a))


@rule(linalg.solve_triangular, by="a b")
def _solve_triangular(
    function: Any, a: Any, b: Any, trans: Any, lower: bool, unit_diagonal: bool, **options: Any
) -> Any:
    trans, checks = _TRANS.get(trans, trans), options["check_finite"]

    def times(a: Any, x: Any) -> Any:
        product = _turned(_triangle(a, lower, int(unit_diagonal)), trans) @ x
        return product + x if unit_diagonal else product

    def solve(a: Any, b: Any, trans: int) -> Any:
        return call(function, a, b, trans, lower, unit_diagonal, check_finite=checks)

    return _solved(a, b, times, lambda a: transposing(partial(solve, a), trans))


@rule(linalg.cholesky, linalg.cho_factor, by="a")
def _cholesky(function: Any, a: Any, lower: bool, check_finite: bool, **_: Any) -> Any:
    a = as_operand(a)
    if check_finite:
        blocks.check_finite(a)
    factor = np.linalg.cholesky(a, upper=not lower)
    return factor if function is linalg.cholesky else (factor + _triangle(a, not lower, 1), lower)


@rule(linalg.cho_solve, by="c_and_lower b")
def _cho_solve(function: Any, c_and_lower: Any, b: Any, check_finite: bool, **_: Any) -> Any:
    lower = c_and_lower[1]

    def times(c: Any, x: Any) -> Any:
        factor = np.tril(c) if lower else adjoint(np.triu(c))
        return factor @ (adjoint(factor) @ x)

    def solve(c: Any, b: Any) -> Any:
        return call(function, (c, lower), b, check_finite=check_finite)

    return _solved(c_and_lower[0], b, times, lambda c: hermitian(partial(solve, c)))


def _unfactored(g: Any, ans: Any, rows: Any) -> Any:
    lower, upper = np.tril(ans, -1), np.triu(ans)
    by_lower = np.tril(g, -1)
    middle = np.tril(lower.T @ by_lower + by_lower, -1) + np.triu(np.triu(g) @ upper.T)
    half = call(linalg.solve_triangular, ans, middle, "T", True, True)
    return call(linalg.solve_triangular, ans, half.T).T[np.argsort(rows)]


@primitive("a both rows", a=_unfactored)
def _factored(a: Any, both: Any, rows: Any) -> Any:
    """`both` factors of the `rows` of `a`, which have been computed."""
    return both


@rule(linalg.lu_factor, by="a")
def _lu_factor(function: Any, a: Any, check_finite: bool, **_: Any) -> Any:
    a = as_operand(a)
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        refuse("lu_factor has a derivative rule for one square matrix")
    both, pivots = call(function, untraced(a), check_finite=check_finite)
    return _factored(a, both, pivoted_rows(pivots)), pivots


@rule(linalg.lu_solve, by="lu_and_piv b")
def _lu_solve(function: Any, lu_and_piv: Any, b: Any, trans: int, **options: Any) -> Any:
    pivots = np.array(blocks.plain(lu_and_piv[1]))

    def times(both: Any, x: Any) -> Any:
        lower, upper, rows = np.tril(both, -1), np.triu(both), pivoted_rows(pivots)
        if trans:
            return _turned(upper, trans) @ (_turned(lower, trans) @ x[rows] + x[rows])
        half = upper @ x
        return (lower @ half + half)[np.argsort(rows)]

    def solve(both: Any, b: Any, trans: int) -> Any:
        return call(function, (both, pivots), b, trans, check_finite=options["check_finite"])

    return _solved(lu_and_piv[0], b, times, lambda both: transposing(partial(solve, both), trans))


@rule(linalg.inv, linalg.det, by="a")
def _as_numpys(function: Any, a: Any, assume_a: Any = None, lower: bool = False, **_: Any) -> Any:
    return getattr(np.linalg, function.__name__)(_as_read(as_operand(a), assume_a, lower))


@rule(linalg.norm, by="a")
def _norm(function: Any, a: Any, check_finite: bool, **options: Any) -> Any:
    if check_finite:
        blocks.check_finite(as_operand(a))
    return np.linalg.norm(as_operand(a), **options)


def _band_times(bands: Any, above: int, x: Any, *, turned: bool = False) -> Any:
    """The product with the matrix of LAPACK's `bands`, of which `above` lie above the diagonal."""
    n, total = x.shape[-2], 0
    for row in range(bands.shape[-2]):
        if abs(below := row - above) >= n:
            continue
        columns = slice(max(-below, 0), n - max(below, 0))
        rows = slice(max(below, 0), n - max(-below, 0))
        band = bands[..., row, columns, None]
        source, target = (rows, columns) if turned else (columns, rows)
        terms = (np.conjugate(band) if turned else band) * x[..., source, :]
        margins = [(0, 0)] * (terms.ndim - 2) + [(target.start, n - target.stop), (0, 0)]
        total = total + np.pad(terms, margins)
    return total


@rule(linalg.solve_banded, by="ab b")
def _solve_banded(
    function: Any, l_and_u: Any, ab: Any, b: Any, check_finite: bool, **_: Any
) -> Any:
    below, above = l_and_u

    def solver(bands: Any, b: Any, turned: bool) -> Any:
        if not turned:
            return call(function, l_and_u, bands, b, check_finite=check_finite)
        rows = [np.roll(bands[..., above - k, :], -k, -1) for k in range(-below, above + 1)]
        return call(function, (above, below), np.stack(rows, -2), b, check_finite=False)

    return _solved(ab, b, lambda a, x: _band_times(a, above, x), lambda a: partial(solver, a))


@rule(linalg.solveh_banded, by="ab b")
def _solveh_banded(
    function: Any, ab: Any, b: Any, lower: bool, check_finite: bool, **_: Any
) -> Any:
    def times(bands: Any, x: Any) -> Any:
        above = 0 if lower else bands.shape[-2] - 1
        both = _band_times(bands, above, x) + _band_times(bands, above, x, turned=True)
        return both - bands[..., above, :, None].real * x

    def solve(bands: Any, b: Any) -> Any:
        return call(function, bands, b, lower=lower, check_finite=check_finite)

    return _solved(ab, b, times, lambda bands: hermitian(partial(solve, bands)))


@rule(linalg.cho_solve_banded, by="cb_and_lower b")
def _cho_solve_banded(
    function: Any, cb_and_lower: Any, b: Any, check_finite: bool, **_: Any
) -> Any:
    lower = cb_and_lower[1]

    def times(bands: Any, x: Any) -> Any:
        above = 0 if lower else bands.shape[-2] - 1
        half = _band_times(bands, above, x, turned=bool(lower))
        return _band_times(bands, above, half, turned=not lower)

    def solve(bands: Any, b: Any) -> Any:
        return call(function, (bands, lower), b, check_finite=check_finite)

    return _solved(cb_and_lower[0], b, times, lambda bands: hermitian(partial(solve, bands)))
