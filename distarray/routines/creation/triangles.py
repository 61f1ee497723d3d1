"""Matrices whose elements depend on their position: triangles and Vandermonde matrices."""

from functools import partial
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.operands import proxy
from distarray.arrays.registry import creator, routine
from distarray.backends.host import Block
from distarray.layout.boxes import Box, Interval
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.viewing import views
from distarray.routines.creation.basics import site


@creator(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, **where: Any) -> DistArray:
    """As ``numpy.tri``."""
    mesh, layout = site((max(int(N), 0), max(int(N if M is None else M), 0)), **where)
    arange, k = mesh._backend.xp.arange, int(k)

    def fill(block: Block, box: Box) -> None:
        block[...] = arange(*box[0])[:, None] + k >= arange(*box[1])

    return generate(mesh, layout, np.dtype(dtype), fill)


def _indices(n: int, m: int | None, k: int, is_lower: bool, where: dict[str, Any]) -> Any:
    """The rows and the columns of a triangle's elements. Each rank works out its own share."""
    given = n, n if m is None else m, k
    if any([int(each) != each for each in given]):
        raise TypeError(f"a triangle's n, m and k must be whole numbers, not {given}")
    n, m, k = map(int, given)
    rows, width = np.arange(max(n, 0)), max(m, 0)
    diagonal = (rows + min(max(k, -n), width) + is_lower).clip(0, width)
    firsts, counts = (0, diagonal) if is_lower else (diagonal, width - diagonal)
    starts = counts.cumsum() - counts
    mesh, layout = site((int(counts.sum()),), **where)
    backend = mesh._backend

    def fill_with(values: Any, block: Block, box: Box) -> None:
        """Give each element the entry of `values` for its row."""
        own = np.diff(starts.clip(*box[0]), append=box[0][1])
        block[...] = backend.xp.repeat(backend.adopt(values), backend.adopt(own))

    def fill_columns(block: Block, box: Box) -> None:
        fill_with(firsts - starts, block, box)
        block += backend.xp.arange(*box[0])

    fills = partial(fill_with, rows), fill_columns
    return tuple([generate(mesh, layout, rows.dtype, fill) for fill in fills])


@creator(np.tril_indices)
def tril_indices(n: int, k: int = 0, m: int | None = None, **where: Any) -> Any:
    """As ``numpy.tril_indices``."""
    return _indices(n, m, k, True, where)


@creator(np.triu_indices)
def triu_indices(n: int, k: int = 0, m: int | None = None, **where: Any) -> Any:
    """As ``numpy.triu_indices``."""
    return _indices(n, m, k, False, where)


def _indices_from(is_lower: bool, arr: DistArray, k: int) -> Any:
    if arr.ndim != 2:
        raise ValueError("input array must be 2-d")
    return _indices(arr.shape[0], arr.shape[1], k, is_lower, {"like": arr})


@routine(np.tril_indices_from)
def tril_indices_from(arr: DistArray, k: int = 0) -> Any:
    return _indices_from(True, arr, k)


@routine(np.triu_indices_from)
def triu_indices_from(arr: DistArray, k: int = 0) -> Any:
    return _indices_from(False, arr, k)


def _triangle(m: DistArray, k: int, is_lower: bool) -> DistArray:
    """The part of `m` on and below, or above, diagonal `k`, and zero elsewhere."""
    np.tril(proxy(m, small=True))
    m = m if m.ndim > 1 else views.broadcast(m, m.shape * 2)
    backend, labels = m._mesh._backend, tuple(range(m.ndim))
    xp, zero = backend.xp, backend.xp.zeros((), m.dtype)
    dtype = np.result_type(m.dtype, m.dtype)  # It has the machine's byte order.

    def kernel(block: Block, cuts: dict[int, Interval]) -> Block:
        out, (height, width) = backend.empty(block.shape, dtype), block.shape[-2:]
        step = max(backend.tile_elements * 2 // max(width, 1), 1)
        for top in range(0, height, step):
            source, target = (each[..., top : top + step, :] for each in (block, out))
            # The first column right of the triangle's edge, in the band's first row.
            edge = cuts[m.ndim - 2][0] + top + int(k) + is_lower - cuts[m.ndim - 1][0]
            edge = min(max(edge, -step), width)
            left, right = max(edge, 0), min(edge + step, width)
            is_left = xp.arange(left, right) < xp.arange(edge, edge + source.shape[-2])[:, None]
            target[..., :left] = source[..., :left] if is_lower else zero
            target[..., left:right] = xp.where(is_left == is_lower, source[..., left:right], zero)
            target[..., right:] = zero if is_lower else source[..., right:]
        return out

    return apply(kernel, [m], [labels], [Result(labels, m.shape, dtype)], locate=True)[0]


@routine(np.tril)
def tril(m: DistArray, k: int = 0) -> DistArray:
    return _triangle(m, k, True)


@routine(np.triu)
def triu(m: DistArray, k: int = 0) -> DistArray:
    return _triangle(m, k, False)


@routine(np.vander)
def vander(x: DistArray, N: int | None = None, increasing: bool = False) -> DistArray:
    dtype = np.vander(proxy(x, small=True), N).dtype
    count, xp = len(x) if N is None else int(N), x._mesh._backend.xp
    result = Result((0, None), (len(x), count), dtype)
    return apply(lambda block: xp.vander(block, count, increasing), [x], [(0,)], [result])[0]
