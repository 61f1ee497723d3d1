"""Matrices whose elements depend on their position: triangles and Vandermonde matrices."""

from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import generate
from distarray.arrays.operands import proxy
from distarray.arrays.registry import creator, routine
from distarray.backends.host import Block
from distarray.layout.boxes import Box
from distarray.primitives.contracting.labels import Result, apply
from distarray.routines.creation.basics import site
from distarray.routines.mathematics.elementwise import pointwise


@creator(np.tri)
def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = float, **where: Any) -> DistArray:
    """As ``numpy.tri``."""
    mesh, layout = site((max(int(N), 0), max(int(N if M is None else M), 0)), **where)
    arange, k = mesh._backend.xp.arange, int(k)

    def fill(block: Block, box: Box) -> None:
        block[...] = arange(*box[0])[:, None] + k >= arange(*box[1])

    return generate(mesh, layout, np.dtype(dtype), fill)


def _triangle(m: DistArray, k: int, keeps: Any) -> DistArray:
    """`m` where ``keeps(column, row + k)``, and zero elsewhere."""
    np.tril(proxy(m, small=True))
    xp = m._mesh._backend.xp
    rows, columns = np.arange(m.shape[-2:][0])[:, None] + int(k), np.arange(m.shape[-1])

    def kernel(block: Block, row: Block, column: Block) -> Block:
        return xp.where(keeps(column, row), block, xp.zeros((), block.dtype))

    result = pointwise(kernel, m, rows, columns)
    result._strides = None
    return result


@routine(np.tril)
def tril(m: DistArray, k: int = 0) -> DistArray:
    return _triangle(m, k, lambda column, diagonal: column <= diagonal)


@routine(np.triu)
def triu(m: DistArray, k: int = 0) -> DistArray:
    return _triangle(m, k, lambda column, diagonal: column >= diagonal)


@routine(np.vander)
def vander(x: DistArray, N: int | None = None, increasing: bool = False) -> DistArray:
    dtype = np.vander(proxy(x, small=True), N).dtype
    count, xp = len(x) if N is None else int(N), x._mesh._backend.xp
    result = Result((0, None), (len(x), count), dtype)
    return apply(lambda block: xp.vander(block, count, increasing), [x], [(0,)], [result])[0]
