"""QR and singular value decompositions.

NumPy's own function runs on the small core of a tall matrix (see `tsqr`), and the long
factor is expanded from its result. Long factors are sharded, and short ones replicated. A square
matrix has no small core, so one that is sharded is left to the gather, and its warning. What is
beyond the gather's limit goes to `large`.
"""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.operands import as_array
from distarray.arrays.registry import routine
from distarray.backends.host import Block
from distarray.primitives.factoring.tsqr import Compression, by_rows
from distarray.primitives.movement.gathering import check_gather
from distarray.primitives.movement.redistribution import replicated
from distarray.routines.linalg import large
from distarray.routines.linalg.stacks import (
    check_matrices,
    packed,
    precisions,
    real_type,
    shared,
    stacked,
    transposed,
)


def is_small_square(a: DistArray) -> bool:
    """Whether `a` is one square matrix that may be gathered."""
    return a.ndim == 2 and a.shape[0] == a.shape[1] and not large.is_large(a)


def tall_core(a: DistArray) -> Block:
    """A small matrix with the singular values of `a`, and if that is tall its triangle."""
    tall = a if a.shape[0] > a.shape[1] else a.T
    return Compression(tall, precisions(a)[0], basis=False).core


def _completed(compression: Compression[DistArray], unitary: Block, xp: Any) -> Any:
    """The matrix that acts as `unitary` on the span of the basis, and leaves the rest alone."""
    identity = xp.eye(len(unitary))
    adjoint = compression.expand(identity).conj().T
    full = compression.expand(unitary - identity) @ replicated(adjoint)
    np.einsum("ii->i", full)[...] += 1
    return full


@routine(np.linalg.qr, gathers=large.IF_SMALL)
def qr(a: DistArray, mode: str = "reduced") -> Any:
    check_matrices(a)
    if a.ndim > 2:
        return stacked(lambda linalg, block: linalg.qr(block, mode), [a])
    if is_small_square(a) or mode not in ("reduced", "complete", "r", "raw"):
        return NotImplemented
    if large.is_large(a):
        return large.qr(a, mode)
    (m, n), (working, dtype), xp = a.shape, precisions(a), a._mesh._backend.xp
    if m < n:
        return _wide_qr(a, mode)
    if mode == "r":
        return shared(a, xp.linalg.qr(tall_core(a), mode), dtype)
    compression = Compression(a, working)
    factors = left, right = xp.linalg.qr(compression.core, mode)
    if mode == "raw":
        return compression.expand(left.T).astype(dtype, copy=False).T, shared(a, right, dtype)
    if mode == "reduced":
        q, r = compression.expand(left), shared(a, right, dtype)
    else:
        q, r = _completed(compression, left, xp), compression.expand(right).astype(dtype)
    return packed(factors, [q.astype(dtype, copy=False), r])


def _wide_qr(a: DistArray, mode: str) -> Any:
    """The leading square determines the reflections, which then turn the other columns."""
    m, (working, dtype), linalg = len(a), precisions(a), a._mesh._backend.xp.linalg
    check_gather(m * m * working.itemsize)
    square = replicated(a[:, :m])._block.astype(working)
    factors = q, triangle = linalg.qr(square)
    r = (shared(a, q.conj().T) @ by_rows(a.T).T).astype(dtype, copy=False)
    if mode == "raw":
        reflectors, scales = linalg.qr(square, mode)
        r[:, :m] = shared(a, reflectors.T)
        return r.T, shared(a, scales, dtype)
    r[:, :m] = shared(a, triangle)
    return r if mode == "r" else packed(factors, [shared(a, q, dtype), r])


@routine(np.linalg.svd, gathers=large.IF_SMALL)
def svd(
    a: DistArray, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    check_matrices(a, square=hermitian)
    if a.ndim > 2:
        options = {"hermitian": True} if hermitian else {}
        return stacked(lambda linalg, x: linalg.svd(x, full_matrices, compute_uv, **options), [a])
    if is_small_square(a):
        return NotImplemented
    if large.is_large(a):
        whole = np.tril(a) + np.tril(a, -1).conj().T if hermitian else a
        return large.svd(as_array(whole, a._mesh), full_matrices, compute_uv)
    (working, dtype), xp, wide = precisions(a), a._mesh._backend.xp, a.shape[0] < a.shape[1]
    if not compute_uv:
        return shared(a, xp.linalg.svd(tall_core(a), compute_uv=False), real_type(dtype))
    compression = Compression(a.T if wide else a, working)
    factors = u, s, vh = xp.linalg.svd(
        compression.core.T if wide else compression.core, full_matrices
    )
    small = vh.T if wide else u
    long = _completed(compression, small, xp) if full_matrices else compression.expand(small)
    long, s = long.astype(dtype, copy=False), shared(a, s, real_type(dtype))
    return packed(
        factors,
        [shared(a, u, dtype), s, transposed(long)] if wide else [long, s, shared(a, vh, dtype)],
    )


@routine(np.linalg.svdvals, gathers=large.IF_SMALL)
def svdvals(x: DistArray, /) -> Any:
    return svd(x, compute_uv=False)
