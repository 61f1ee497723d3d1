"""Square matrices: solving, inverting, determinants and Cholesky factors."""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty
from distarray.arrays.dispatch import run_locally
from distarray.arrays.operands import arrays
from distarray.arrays.registry import routine
from distarray.layout.grid import default_layout
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.factoring import cyclic
from distarray.primitives.movement.redistribution import arranged, assign, redistribute, replicated
from distarray.routines.creation.basics import eye
from distarray.routines.linalg.elimination import Elimination, lower_cholesky
from distarray.routines.linalg.large import by_columns
from distarray.routines.linalg.stacks import (
    check_matrices,
    packed,
    precisions,
    real_type,
    shared,
    stacked,
    transposed,
)
from distarray.settings import config

SMALL_ORDER = 256


def _is_small(a: DistArray) -> bool:
    """Whether LAPACK on each rank is quicker than elimination, which broadcasts all of `a` too."""
    order = SMALL_ORDER if a.nbytes <= config.gather_limit else cyclic.MIN_WIDTH
    return len(a) <= order or a._mesh.size == 1


def _on_each_rank(function: Any, *operands: DistArray, **kwargs: Any) -> Any:
    whole = list(map(replicated, operands))
    return run_locally(function, whole, kwargs, whole)


@routine(np.linalg.solve)
def solve(a: Any, b: Any) -> Any:
    a, b = arrays(a, b)
    check_matrices(a, square=True)
    if not b.ndim or b.shape[-min(b.ndim, 2)] != a.shape[-1]:
        raise ValueError(f"solve: right-hand sides {b.shape} do not fit matrices {a.shape}")
    if a.ndim > 2:
        # Every matrix of the stack needs a `b` that has no stack of its own.
        sides = replicated(b[:, None] if b.ndim == 1 else b) if b.ndim <= 2 else b
        x = stacked(lambda linalg, *blocks: linalg.solve(*blocks), [a, sides], (2, 2))
        return x[..., 0] if b.ndim == 1 else x
    layout = default_layout(b._mesh._shape, b.shape) if b._layout.replicated else b._layout.reduced
    if a._layout.replicated or _is_small(a):
        return arranged(_solve_by_columns(replicated(a), b), layout)
    if b.ndim == 1:
        return arranged(_eliminate(a, b[:, None])[:, 0], layout)
    rows_first = b.swapaxes(0, -2)
    x = _eliminate(a, rows_first.reshape(len(a), b.size // len(a)))
    return redistribute(x.reshape(rows_first.shape).swapaxes(0, -2), layout)


def _solve_by_columns(a: DistArray, b: DistArray) -> Any:
    """Solve with a matrix that every rank has, each for its share of the right-hand sides."""
    if b.size <= len(a):
        return _on_each_rank(np.linalg.solve, a, b)
    labels = (*range(b.ndim - 2), "row", "column")
    result = Result(labels, b.shape, precisions(a, b)[1])
    kernel, both = a._mesh._backend.xp.linalg.solve, [(None, None), labels]
    return apply(kernel, [a, b], both, [result], whole=["row"], may_raise=True)[0]


def _eliminate(a: DistArray, b: DistArray) -> DistArray:
    """The solutions for the columns of `b`, sharded by column."""
    working, dtype = precisions(a, b)
    x = empty(b._mesh, by_columns(b._mesh, b.shape), working)
    assign(x, b)
    Elimination(a, working, x).back_substitute()
    solutions: DistArray = x.astype(dtype, copy=False)
    return solutions


@routine(np.linalg.inv)
def inv(a: DistArray) -> Any:
    check_matrices(a, square=True)
    if a.ndim > 2:
        return stacked(lambda linalg, block: linalg.inv(block), [a])
    if _is_small(a):
        return arranged(_on_each_rank(np.linalg.inv, a), a._layout.reduced)
    identity = eye(len(a), dtype=a.dtype, mesh=a._mesh, placements=by_columns(a._mesh, a.shape))
    return arranged(_eliminate(a, identity), a._layout.reduced)


@routine(np.linalg.cholesky)
def cholesky(a: DistArray, /, *, upper: bool = False) -> Any:
    check_matrices(a, square=True)
    if upper:
        return transposed(cholesky(a.mT))
    if a.ndim > 2:
        return stacked(lambda linalg, block: linalg.cholesky(block), [a])
    if _is_small(a):
        return arranged(_on_each_rank(np.linalg.cholesky, a), a._layout.reduced)
    working, dtype = precisions(a)
    return lower_cholesky(a, working).collect(a._layout.reduced, dtype)


def _determinant(name: str, a: DistArray) -> Any:
    """``det`` or ``slogdet``."""
    check_matrices(a, square=True)
    if a.ndim > 2:
        return stacked(lambda linalg, block: getattr(linalg, name)(block), [a])
    if _is_small(a):
        return _on_each_rank(getattr(np.linalg, name), a)
    working, dtype = precisions(a)
    elimination, sign, logarithm = Elimination(a, working), 0.0, -np.inf
    if (pivots := elimination.pivots).all():
        sign, logarithm = elimination.sign * np.sign(pivots).prod(), np.log(abs(pivots)).sum()
    if name == "det":
        return shared(a, sign * np.exp(logarithm), dtype)
    results = shared(a, sign, dtype), shared(a, logarithm, real_type(dtype))
    return packed(np.linalg.slogdet([[1]]), results)


routine(np.linalg.det)(partial(_determinant, "det"))
routine(np.linalg.slogdet)(partial(_determinant, "slogdet"))
