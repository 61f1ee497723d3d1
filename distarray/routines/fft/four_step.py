"""Transforms along an axis that has to stay sharded, as a long vector's must.

A sequence of length ``rows * columns`` is folded into a matrix. Transforming its columns, turning
each element by a root of unity and transforming its rows gives the spectrum, transposed: three
all-to-alls in all. A length without such factors becomes a convolution of a length that has them
(Bluestein's method).
"""

from collections.abc import Callable
from itertools import count
from math import isqrt
from typing import Any

import numpy as np

from distarray.arrays.array import DistArray
from distarray.arrays.construction import empty, generate
from distarray.backends.host import Block, DType
from distarray.graph.sharded import assemble, blocks_of, grid_of, map_local, placed_blocks
from distarray.layout.boxes import Box, extents, tiles, within
from distarray.layout.grid import GridLayout, Split, even_split, replicated_layout, unsplit
from distarray.layout.plans.transposes import moved_dims
from distarray.primitives.movement.redistribution import arranged, assign
from distarray.primitives.viewing import views
from distarray.routines.fft.blocks import FROM_HALF, TO_HALF, Step, transform_blocks


def transform_sharded(x: DistArray, step: Step) -> DistArray:
    """Take `step`, whose axis is sharded in `x`, and evenly sharded in the result."""
    n, dtype = step.n, step.result_type(x.dtype)
    inverse = step.name.startswith("i")
    x = _swapped(x, step.axis)[..., : n // 2 + 1 if step.name in FROM_HALF else n]
    working = np.result_type(dtype, np.complex64)
    rows = next(k for k in range(isqrt(n), 0, -1) if n % k == 0)
    parts = len(grid_of(x).splits[-1].cuts)

    def signal(rows: int, columns: int) -> DistArray:
        padded = _padded(x, rows, columns, working)
        if step.name in FROM_HALF:
            # The missing half is the conjugate of this one, so it would only double the real part.
            padded[..., 1 : (n + 1) // 2] *= 2
        return padded

    # Each stage takes the only reference to its operand, which is freed as soon as it has moved.
    if rows % parts == 0 or rows >= min(4 * parts, isqrt(n) // 2 + 1):
        spectrum = _unfolded(_four_step(_folded(signal(rows, n // rows), rows), inverse))
    else:
        spectrum = _bluestein(signal, n, inverse)
    spectrum = spectrum[..., : step.length]
    if step.name in TO_HALF:
        spectrum.imag[..., :: n // 2 if n % 2 == 0 else n] = 0
    result = spectrum.real if step.name in FROM_HALF else spectrum
    if step.norm == "ortho":
        result /= np.sqrt(np.finfo(working).dtype.type(n))
    elif (step.norm == "forward") != inverse:
        result /= n
    return _swapped(_balanced(result, dtype), step.axis)


def _swapped(x: DistArray, axis: int) -> DistArray:
    order = list(range(x.ndim))
    order[axis], order[-1] = order[-1], order[axis]
    return views.permute(x, order)


def _even(layout: GridLayout, length: int, unit: int = 1) -> GridLayout:
    """`layout` with a last axis of `length` units, cut evenly between units."""
    dims, cuts = even_split(length, layout.splits[-1].dims, layout.mesh_shape)
    split = Split(dims, tuple([(start * unit, stop * unit) for start, stop in cuts]))
    return layout.with_axis(-1, length * unit, split)


def _balanced(x: DistArray, dtype: DType) -> DistArray:
    """The fresh `x` as a dense array of `dtype` with its last axis evenly cut."""
    layout = _even(grid_of(x), x.shape[-1])
    if layout is x._layout and x.dtype == dtype and x._strides is None:
        return x._make(x._mesh, layout, x._block)
    result = empty(x._mesh, layout, dtype)
    assign(result, x)
    return result


def _reshaped(x: DistArray, layout: GridLayout) -> DistArray:
    blocks = [b.reshape(extents(box)) for b, box in zip(blocks_of(x), layout.boxes(x._mesh._rank))]
    return assemble(DistArray, x._mesh, layout, blocks, x.dtype)


def _padded(x: DistArray, rows: int, columns: int, dtype: DType) -> DistArray:
    """A copy of `x` with its last axis filled up with zeros, and cut between whole rows."""
    padded, length = empty(x._mesh, _even(grid_of(x), rows, columns), dtype), x.shape[-1]
    padded[..., :length], padded[..., length:] = x, 0
    return padded


def _folded(padded: DistArray, rows: int) -> DistArray:
    """The last axis of `padded` as a matrix, of which ranks hold whole rows."""
    by_rows, columns = _even(grid_of(padded), rows), padded.shape[-1] // rows
    shape, splits = (*by_rows.shape, columns), (*by_rows.splits, unsplit(columns))
    return _reshaped(padded, by_rows.replace(shape=shape, splits=splits))


def _unfolded(matrix: DistArray) -> DistArray:
    """The last two axes as one, in C order."""
    matrix = map_local(matrix, matrix._mesh._backend.copy)  # Now what is sent needs no packing.
    matrix = arranged(matrix, _sharding(matrix, -2))
    layout, (rows, columns) = grid_of(matrix), matrix.shape[-2:]
    by_rows = layout.replace(shape=layout.shape[:-1], splits=layout.splits[:-1])
    return _reshaped(matrix, _even(by_rows, rows, columns))


def _sharding(matrix: DistArray, axis: int) -> GridLayout:
    """The layout in which, of the last two axes, only `axis` is sharded."""
    layout = grid_of(matrix)
    return moved_dims(layout, dict.fromkeys(layout.dims_of((-2, -1)), matrix.ndim + axis))


def _four_step(matrix: DistArray, inverse: bool) -> DistArray:
    """The unscaled transform of a folded sequence, folded with rows and columns exchanged.

    It may overwrite `matrix`.
    """
    rows, columns = matrix.shape[-2:]
    name, norm = ("ifft", "forward") if inverse else ("fft", "backward")
    matrix = arranged(matrix, _sharding(matrix, -1))
    matrix = transform_blocks(matrix, Step(name, rows, matrix.ndim - 2, norm), spare=True)
    _twiddle(matrix, inverse)
    matrix = arranged(matrix, _sharding(matrix, -2))
    matrix = transform_blocks(matrix, Step(name, columns, matrix.ndim - 1, norm), spare=True)
    return _swapped(matrix, -2)


def _twiddle(matrix: DistArray, inverse: bool) -> None:
    rows, columns = matrix.shape[-2:]
    xp = matrix._mesh._backend.xp
    for box, block in placed_blocks(matrix):
        # Element (j, k) turns by the root to the power j * k. Two small tables spare most of the
        # exponentials, which cost more than the transform.
        k, band = xp.arange(*box[-1]), isqrt(rows)
        fine = _roots(xp, xp.arange(band)[:, None] * k, rows * columns, inverse, matrix.dtype)
        fine = fine.astype(matrix.dtype, copy=False)
        for j in range(0, rows, band):
            coarse = _roots(xp, j * k, rows * columns, inverse, matrix.dtype)
            block[..., j : j + band, :] *= fine[: rows - j] * coarse.astype(fine.dtype, copy=False)


def _roots(xp: Any, powers: Block, n: int, inverse: bool, dtype: DType) -> Block:
    """Powers of the `n`-th root of unity, in double precision or, for such a `dtype`, better."""
    real = np.finfo(np.result_type(dtype, np.float64)).dtype.type
    angle = (8 if inverse else -8) * np.arctan(real(1)) / n
    return xp.exp(1j * (powers * angle))


def _bluestein(signal: Callable[[int, int], DistArray], n: int, inverse: bool) -> DistArray:
    """The unscaled transform of length `n`, by ``2jk = j**2 + k**2 - (k - j)**2``."""
    rows = _smooth(isqrt(2 * n))
    columns = _smooth(-(-(2 * n - 1) // rows))
    total = rows * columns

    product = signal(rows, columns)
    mesh, dtype, xp = product._mesh, product.dtype, product._mesh._backend.xp
    split = grid_of(product).splits[-1]
    layout = replicated_layout(mesh._shape, (total,)).with_axis(0, total, split)

    def fill(block: Block, box: Box) -> None:
        # Symmetric about 0, as the circular convolution needs. Squaring in two parts keeps the
        # products within 64 bits.
        for tile in tiles(box, mesh._backend.tile_elements // 8):
            j = xp.arange(*tile[0])
            j = xp.minimum(j, total - j)
            squares = ((j * (j >> 16) % (2 * n) << 16) + j * (j & 0xFFFF)) % (2 * n)
            block[within(tile, box)] = _roots(xp, squares, 2 * n, inverse, dtype)

    chirp = generate(mesh, layout, dtype, fill)
    product *= chirp
    product = _four_step(_folded(product, rows), False)
    product *= _four_step(_folded(chirp.conj() / total, rows), False)
    product = _four_step(product, True)
    product = _unfolded(product)
    product *= chirp
    return product


def _smooth(least: int) -> int:
    """The first number from `least` on with no prime factor above 7."""
    return next(k for k in count(least) if pow(2 * 3 * 5 * 7, k.bit_length(), k) == 0)
