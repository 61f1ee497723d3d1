"""Each workload, by distarray and by hand-written mpi4py + NumPy. Both return this rank's block."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

import distarray as da
from benchmarks.timing import WORLD

RANK, RANKS = WORLD.rank, WORLD.size


class Workload(NamedTuple):
    ours: Callable[[], Any]
    by_hand: Callable[[], Any]
    expected: Callable[[], Any]
    """NumPy's answer for the whole array."""
    calls: int = 1


def _matrix(n: int, seed: int) -> tuple[Any, Any]:
    """A matrix in rows, and a plain copy of this rank's block."""
    x = da.random.default_rng(seed).random((n, n))
    return x, x.to_local().copy()


def _whole(n: int, seed: int) -> Any:
    return np.random.default_rng(seed).random((n, n))


def tiny_add(_: int) -> Workload:
    x, block = _matrix(8, 0)
    return Workload(lambda: x + x, lambda: block + block, lambda: 2 * _whole(8, 0), calls=20_000)


def tiny_sum(_: int) -> Workload:
    x, block = _matrix(8, 0)

    def by_hand() -> float:
        total = np.array(block.sum())
        WORLD.Allreduce(MPI.IN_PLACE, total)
        return float(total)

    return Workload(lambda: float(x.sum()), by_hand, lambda: _whole(8, 0).sum(), calls=5_000)


def elementwise(n: int) -> Workload:
    (x, a), (y, b) = _matrix(n, 0), _matrix(n, 1)
    return Workload(
        lambda: 2 * x + y * x, lambda: 2 * a + b * a, lambda: (2 + _whole(n, 1)) * _whole(n, 0)
    )


def column_sums(n: int) -> Workload:
    x, block = _matrix(n, 0)

    def by_hand() -> Any:
        sums = block.sum(0)
        WORLD.Allreduce(MPI.IN_PLACE, sums)
        return sums

    return Workload(lambda: x.sum(0), by_hand, lambda: _whole(n, 0).sum(0))


def _smooth(u: Any, new: Any) -> Any:
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return new


def stencil(n: int) -> Workload:
    u, block = _matrix(n, 0)
    new = da.zeros((n, n))
    above, below = RANK > 0, RANK < RANKS - 1
    up, down = RANK - 1 if above else MPI.PROC_NULL, RANK + 1 if below else MPI.PROC_NULL
    padded = np.pad(block, ((int(above), int(below)), (0, 0)))
    result = np.zeros_like(padded)

    def by_hand() -> Any:
        WORLD.Sendrecv(padded[1], up, recvbuf=padded[-1], source=down)
        WORLD.Sendrecv(padded[-2], down, recvbuf=padded[0], source=up)
        return _smooth(padded, result)[above : len(padded) - below]

    return Workload(
        lambda: _smooth(u, new), by_hand, lambda: _smooth(_whole(n, 0), np.zeros((n, n)))
    )


def matmul(n: int) -> Workload:
    n //= 2
    (x, a), (y, b) = _matrix(n, 0), _matrix(n, 1)

    def by_hand() -> Any:
        whole = np.empty((n, n))
        WORLD.Allgather(b, whole)
        return a @ whole

    return Workload(lambda: x @ y, by_hand, lambda: _whole(n, 0) @ _whole(n, 1))


def rows_to_columns(n: int) -> Workload:
    x, block = _matrix(n, 0)
    width = n // RANKS

    def by_hand() -> Any:
        packed = np.ascontiguousarray(block.reshape(width, RANKS, width).swapaxes(0, 1))
        columns = np.empty((n, width))
        WORLD.Alltoall(packed, columns)
        return columns

    return Workload(lambda: x.redistribute([da.Shard(1)]), by_hand, lambda: _whole(n, 0))


def rows_to_replicas(n: int) -> Workload:
    x, block = _matrix(n, 0)

    def by_hand() -> Any:
        whole = np.empty((n, n))
        WORLD.Allgather(block, whole)
        return whole

    return Workload(lambda: x.redistribute([da.Replicate()]), by_hand, lambda: _whole(n, 0))


WORKLOADS = {
    "x + x, 8x8": tiny_add,
    "float(x.sum()), 8x8": tiny_sum,
    "2*a + b*a": elementwise,
    "a.sum(0)": column_sums,
    "five-point stencil": stencil,
    "matmul, half the size": matmul,
    "Shard(0) to Shard(1)": rows_to_columns,
    "Shard(0) to Replicate": rows_to_replicas,
}
