"""Eigenvalues, singular values and QR of one matrix that is too large to gather.

These are LAPACK's methods. They work in host memory, and give matrices sharded by column.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.backends.host import Block, DType
from distarray.comm.mesh import DeviceMesh
from distarray.graph.sharded import assemble
from distarray.layout.grid import GridLayout, Split, placed_layout
from distarray.layout.placements import Shard
from distarray.primitives.factoring import tridiagonal
from distarray.primitives.factoring.householder import (
    Reflections,
    bidiagonalize,
    triangulate,
    tridiagonalize,
)
from distarray.primitives.movement.exchange import deliver
from distarray.routines.linalg.stacks import packed, precisions, real_type, shared, transposed
from distarray.settings import config

IF_SMALL = "one sharded square matrix, if it is within the limit"
"""When the functions that come here gather instead; for the docs."""
_TALL = 1.5
"""From this ratio of rows to columns on, an SVD is faster if it starts with QR."""


def is_large(a: DistArray) -> bool:
    """Whether `a` is one sharded matrix, of which all ranks would need more than the gather limit.

    They need all of a square one, and the core of any other (see `tsqr`).
    """
    if a.ndim != 2 or a._layout.replicated:
        return False
    short, long = sorted(a.shape)
    itemsize = a.itemsize if short == long else precisions(a)[0].itemsize
    return short * min(long, 2 * short) * itemsize > config.gather_limit


def by_columns(mesh: DeviceMesh, shape: tuple[int, ...]) -> GridLayout:
    """Whole columns, evenly on all ranks."""
    return placed_layout(mesh._shape, shape, (Shard(1),) * mesh.ndim)


def _from_columns(mesh: DeviceMesh, block: Block, count: int) -> Any:
    return assemble(DistArray, mesh, by_columns(mesh, (len(block), count)), [block], block.dtype)


def _like(a: DistArray, result: Any) -> Any:
    return result.astype(precisions(a)[1], copy=False).to_device(a.device)


def _scale(x: Any, failure: str) -> float:
    """A power of two near the largest element of `x`, by which dividing is exact."""
    largest = float(abs(x).max())
    if not np.isfinite(largest):
        raise np.linalg.LinAlgError(f"{failure} did not converge")
    return float(np.ldexp(1.0, max(np.frexp(largest)[1] - 1, -1000)))


def _expanded(
    mesh: DeviceMesh,
    factors: Sequence[Reflections],
    shape: tuple[int, int],
    dtype: DType,
    corner: Any,
) -> Any:
    """`factors`, applied in turn to the identity of `shape` with `corner`, if any, at top left."""
    layout = by_columns(mesh, shape)
    ((_, (first, last)),) = layout.boxes(mesh._rank)
    block = np.eye(shape[0], last - first, -first, dtype)
    if corner is not None:
        (rows, count), (dims, cuts) = corner.shape, layout.splits[1]
        clipped = Split(dims, tuple([(a, min(b, count)) for a, b in cuts]))
        wanted = layout.with_axis(0, rows).with_axis(1, count, clipped)
        deliver(corner, wanted, [block[:rows, : max(count - first, 0)]])
    for factor in factors:
        factor.apply(block, first if corner is None else None)
    return _from_columns(mesh, block, shape[1])


def eigh(a: DistArray, UPLO: Any, vectors: bool) -> Any:
    """``np.linalg.eigh``, or without `vectors` ``eigvalsh``."""
    model, (working, dtype) = np.linalg.eigh(np.ones((1, 1), a.dtype), UPLO), precisions(a)
    x: Any = a.to_device("cpu")
    x = np.tril(x if UPLO.upper() == "L" else x.conj().T).astype(working, copy=False)
    x /= (scale := _scale(x, "Eigenvalues"))
    x += np.tril(x, -1).conj().T
    np.fill_diagonal(x, x.diagonal().real.copy())
    mesh, n, (diagonal, beside, q) = x._mesh, len(x), tridiagonalize(x, working)
    del x
    if not vectors:
        values = tridiagonal.eigenvalues(diagonal, beside, n, mesh)
        return shared(a, values * scale, real_type(dtype))
    values, block = tridiagonal.eigenpairs(DistArray, diagonal, beside, n, mesh)
    q.apply(block := block.astype(working, copy=False))
    pair = shared(a, values * scale, real_type(dtype)), _like(a, _from_columns(mesh, block, n))
    return packed(model, pair)


def qr(a: DistArray, mode: str) -> Any:
    """``np.linalg.qr``."""
    x, (working, dtype), m = a.to_device("cpu"), precisions(a), len(a)
    matrix, q, scales = triangulate(x, working)
    raw = matrix.collect(by_columns(x._mesh, x.shape), dtype)
    del matrix
    if mode == "raw":
        return raw.to_device(a.device).T, shared(a, scales, dtype)
    inner = m if mode == "complete" else min(a.shape)
    r = _like(a, np.triu(raw[:inner]))
    del raw
    if mode == "r":
        return r
    basis = _expanded(x._mesh, [q], (m, inner), working, None)
    return packed(np.linalg.qr([[1]]), [_like(a, basis), r])


def _orthonormal(x: DistArray) -> Any:
    """The columns of the square `x`, each made orthogonal to those before it and of length 1."""
    matrix, q, _ = triangulate(x, x.dtype)
    signs = np.zeros(len(x))
    for (start, stop), panel in matrix.own_panels():
        signs[start:stop] = np.copysign(1, panel[start:stop].diagonal())
    signs = matrix.total(signs)
    del matrix
    return _expanded(x._mesh, [q], (len(x), len(x)), x.dtype, None) * signs


def svd(a: DistArray, full_matrices: bool, compute_uv: bool) -> Any:
    """``np.linalg.svd``. The singular pairs of a bidiagonal are a tridiagonal's eigenvectors."""
    (m, n), (working, dtype) = a.shape, precisions(a)
    if m < n:
        parts = svd(a.T, full_matrices, compute_uv)
        return (
            packed(parts, [transposed(parts[2]), parts[1], transposed(parts[0])])
            if compute_uv
            else parts
        )
    x: Any = a.to_device("cpu").astype(working)
    x /= (scale := _scale(x, "SVD"))
    mesh, outer = x._mesh, []
    if m >= _TALL * n:
        matrix, first, _ = triangulate(x, working)
        x, outer = np.triu(matrix.collect(by_columns(mesh, (m, n)), working)[:n]), [first]
        del matrix
    elements, q, p = bidiagonalize(x, working)
    del x
    if not compute_uv:
        values = tridiagonal.eigenvalues(np.zeros(2 * n), elements, n, mesh)
        return shared(a, np.maximum(values[::-1], 0) * scale, real_type(dtype))
    values, pairs = tridiagonal.eigenpairs(DistArray, np.zeros(2 * n), elements, n, mesh)
    # The vectors of tiny singular values mix with those of their negatives, and lose orthogonality.
    v, u = (_orthonormal(_from_columns(mesh, pairs[k::2], n)[:, ::-1]) for k in (0, 1))
    del pairs
    u = _expanded(
        mesh, [q, *outer], (m, m if full_matrices else n), working, u.astype(working, copy=False)
    )
    v = _expanded(mesh, [p], (n, n), working, v.astype(working, copy=False))
    s = shared(a, np.maximum(values[::-1], 0) * scale, real_type(dtype))
    return packed(np.linalg.svd([[1]]), [_like(a, u), s, transposed(_like(a, v.conj()))])
