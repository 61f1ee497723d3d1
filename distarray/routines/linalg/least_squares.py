"""What follows from singular values: least squares, pseudo-inverses, ranks and conditioning."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty, to_numpy
from distarray.arrays.operands import MISSING, arrays, as_array, mesh_of
from distarray.arrays.registry import routine
from distarray.backends.host import DType
from distarray.graph.sharded import grid_of
from distarray.primitives.factoring.tsqr import Compression, by_rows
from distarray.primitives.reducing.reduction import reduce_in_place
from distarray.routines.linalg.large import IF_SMALL, is_large
from distarray.routines.linalg.orthogonal import is_small_square, tall_core
from distarray.routines.linalg.stacks import (
    check_matrices,
    precisions,
    real_type,
    shared,
    stacked,
    transposed,
)


def _noise(a: DistArray, dtype: DType) -> Any:
    """The default cut-off for singular values, relative to the largest."""
    return max(a.shape[-2:]) * np.finfo(dtype).eps


@routine(np.linalg.lstsq, gathers=IF_SMALL)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = arrays(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"Incompatible dimensions: {a.shape} and {b.shape}")
    if is_small_square(a) and not a._layout.replicated:
        return NotImplemented
    working, dtype = precisions(a, b)
    sides = b[:, None] if b.ndim == 1 else b
    rcond = float(_noise(a, working) if rcond is None else rcond)
    (m, n), count = a.shape, sides.shape[1]
    few = count <= max(n, 8) and n + count < m and not is_large(a)
    x, residuals, rank, s = (_fit_together if few else _fit_apart)(a, sides, rcond, working)
    return (
        (x[:, 0] if b.ndim == 1 else x).astype(dtype),
        residuals.astype(real_type(dtype)),
        shared(a, rank, np.dtype(np.intc)),
        shared(a, s, real_type(dtype)),
    )


def _fit_together(a: DistArray, b: DistArray, rcond: float, working: DType) -> tuple[Any, ...]:
    """Compress `a` and a few right-hand sides as one matrix, which needs no basis."""
    n, lead = a.shape[1], by_rows(b if a._layout.replicated else a)
    both = empty(a._mesh, grid_of(lead).with_axis(1, n + b.shape[1]), working)
    both[:, :n], both[:, n:] = a if a._layout.replicated else lead, b
    core = tall_core(both)
    x, residuals, rank, s = a._mesh._backend.xp.linalg.lstsq(core[:, :n], core[:, n:], rcond)
    return shared(a, x), shared(a, residuals), rank, s


def _fit_apart(a: DistArray, b: DistArray, rcond: float, working: DType) -> tuple[Any, ...]:
    """Apply the singular value decomposition of `a` to `b`."""
    u, s, vh = np.linalg.svd(a.astype(working, copy=False), full_matrices=False)
    values = to_numpy(s)
    # LAPACK takes a cut-off outside (0, 1) to mean the machine's precision.
    cutoff = rcond if 0 < rcond < 1 else np.finfo(float).epsneg
    rank = int((values > cutoff * values.max(initial=0)).sum())
    projected = reduce_in_place(u[:, :rank].conj().T @ b)
    x = reduce_in_place(vh[:rank].conj().T @ (projected / s[:rank, None]))
    if rank < a.shape[1] or rank == len(a):
        return x, shared(a, values[:0]), rank, values
    return x, reduce_in_place((abs(b - u @ projected) ** 2).sum(axis=0)), rank, values


@routine(np.linalg.pinv, gathers=IF_SMALL)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = MISSING) -> Any:
    if rtol is not MISSING:
        if rcond is not None:
            raise ValueError("`rtol` and `rcond` can't be both set.")
        rcond = _noise(a, a.dtype) if rtol is None else rtol
    a, rcond = arrays(a, 1e-15 if rcond is None else rcond)
    check_matrices(a, square=hermitian)
    if a.ndim > 2:
        options = {"hermitian": True} if hermitian else {}
        return stacked(lambda linalg, *blocks: linalg.pinv(*blocks, **options), [a, rcond], (2, 0))
    if is_small_square(a) or rcond.ndim or not a.size:
        return NotImplemented
    if is_large(a):
        u, s, vh = np.linalg.svd(a, False, hermitian=hermitian)
        rank = int((s > rcond * s[0]).sum())
        return (vh[:rank].conj().T / s[:rank]) @ u[:, :rank].conj().T
    if a.shape[0] < a.shape[1]:
        return transposed(pinv(a.T, rcond))
    working, dtype = precisions(a)
    compression = Compression(a.conj() if a.dtype.kind == "c" else a, working)
    inverse = a._mesh._backend.xp.linalg.pinv(compression.core, float(rcond))
    return transposed(compression.expand(inverse.conj().T).astype(dtype, copy=False))


@routine(np.linalg.matrix_rank, gathers=IF_SMALL)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if rtol is not None and tol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    a = as_array(A, mesh_of(A, tol, rtol))
    if a.ndim < 2:
        return int((a != 0).any())
    if is_small_square(a):
        return NotImplemented
    s = np.linalg.svd(a, compute_uv=False, hermitian=hermitian)
    if tol is None:
        relative = as_array(_noise(a, s.dtype) if rtol is None else rtol, a._mesh)
        tol = s.max(axis=-1, initial=0) * relative
    return (s > as_array(tol, a._mesh)[..., None]).sum(axis=-1)


@routine(np.linalg.cond, gathers=IF_SMALL)
def cond(x: DistArray, p: Any = None) -> Any:
    spectral = p in (None, 2, -2)
    check_matrices(x, square=not spectral)
    if x.ndim > 2:
        return stacked(lambda linalg, block: linalg.cond(block, p), [x])
    if not x.size or (spectral and is_small_square(x)):
        return NotImplemented
    working, dtype = precisions(x)
    if spectral:
        extremes = to_numpy(np.linalg.svdvals(x.astype(working, copy=False)))[[0, -1]]
        return shared(x, np.linalg.cond(np.diag(extremes), p), real_type(dtype))
    try:
        inverse = np.linalg.inv(x.astype(working, copy=False))
        with np.errstate(all="ignore"):
            ratio = float(np.linalg.norm(x, p) * np.linalg.norm(inverse, p))
    except np.linalg.LinAlgError:
        ratio = np.nan
    singular = np.isnan(ratio) and not np.isnan(x).any()
    return shared(x, np.inf if singular else ratio, real_type(dtype))
