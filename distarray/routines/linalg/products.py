"""Products and tensor equations, composed of matmul, inv and solve."""

import operator
from collections.abc import Sequence
from functools import cache
from math import prod
from typing import Any

import numpy as np

from distarray.arrays import operands
from distarray.arrays.operands import store
from distarray.arrays.registry import routine
from distarray.layout.boxes import broadcast_shapes
from distarray.layout.plans.alignment import broadcast_labels
from distarray.primitives.contracting.labels import Result, apply
from distarray.primitives.movement.redistribution import reduced, replicated
from distarray.routines.linalg.stacks import check_matrices


@routine(np.linalg.outer)
def outer(x1: Any, x2: Any, /) -> Any:
    a, b = operands.arrays(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return a[:, None] * b


@routine(np.cross)
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    pair: list[Any] = operands.arrays(a, b)
    if (axisa, axisb) != (-1, -1) or not (pair[0].ndim and pair[1].ndim):
        pair = [np.moveaxis(x, own, -1) for x, own in zip(pair, (axisa, axisb))]
    empties: list[Any] = [np.empty((0, x.shape[-1]), x.dtype) for x in pair]
    trial = np.cross(*empties)
    loop = broadcast_shapes(*[x.shape[:-1] for x in pair])
    if prod(loop) == 1:
        pair = list(map(replicated, pair))  # Two vectors of three: there is nothing to share out.
    labels = [(*broadcast_labels(x.shape[:-1], loop), own) for x, own in zip(pair, "ab")]
    result = Result(
        (*range(len(loop)), None)[: len(loop) + trial.ndim - 1], loop + trial.shape[1:], trial.dtype
    )
    made: Any = apply(pair[0]._mesh._backend.xp.cross, pair, labels, [result], whole="ab")[0]
    return np.moveaxis(made, -1, axisc) if trial.ndim == 2 and axisc != -1 else made


@routine(np.linalg.cross)
def cross_in_three_dimensions(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = operands.arrays(x1, x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ValueError(
            f"cross takes vectors of three along axis {axis}: got {a.shape}, {b.shape}"
        )
    return cross(a, b, axis=axis)


@routine(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    check_matrices(a, square=True)
    n = operator.index(n)
    if n == 0:
        identity = np.zeros_like(reduced(a))
        np.einsum("...ii->...i", identity)[...] = 1
        return identity
    if n < 0:
        return matrix_power(np.linalg.inv(a), -n)
    if n == 1:
        return a
    root = matrix_power(a, n // 2)
    return root @ root @ a if n % 2 else root @ root


@routine(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    if len(arrays) < 2:
        raise ValueError("Expecting at least two arrays.")
    chain: list[Any] = operands.arrays(*arrays)
    ends = chain[0].ndim in (1, 2) and chain[-1].ndim in (1, 2)
    if len(chain) > 2 and not (ends and all([x.ndim == 2 for x in chain[1:-1]])):
        shapes = [x.shape for x in chain]
        raise np.linalg.LinAlgError(
            f"multi_dot takes matrices, or vectors at the ends, not {shapes}"
        )
    heights = [prod(chain[0].shape[:-1]), *[prod(x.shape[:1]) for x in chain[1:]]]
    lengths = [*heights, prod(chain[-1].shape[1:])]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The fewest multiplications for a stretch of the chain, and where to part it for that."""
        corners = lengths[start] * lengths[stop]
        costs = [
            (cheapest(start, k)[0] + cheapest(k, stop)[0] + corners * lengths[k], k)
            for k in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    return store(out, _multiply(chain, 0, len(chain), cheapest), "no")


def _multiply(chain: list[Any], start: int, stop: int, cheapest: Any) -> Any:
    if stop - start == 1:
        return chain[start]
    k = cheapest(start, stop)[1]
    return np.dot(_multiply(chain, start, k, cheapest), _multiply(chain, k, stop, cheapest))


@routine(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    inverse = np.linalg.inv(a.reshape(prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


@routine(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = operands.arrays(a, b)
    if axes is not None:
        a = np.moveaxis(a, axes, range(-len(axes), 0))
    shape = a.shape[b.ndim - a.ndim :]
    n = prod(shape)
    if a.size != n * n:
        raise np.linalg.LinAlgError(f"tensorsolve: {a.shape} and {b.shape} make no square system")
    return np.linalg.solve(a.reshape(n, n), b.ravel()).reshape(shape)
