"""What a type checker makes of a user's program. `make lint` checks it, and a test runs it.

mypy reports an ``ignore`` that it does not need, so each of those marks a mistake that it finds.
"""

from typing import Any, assert_type

import numpy as np

import distarray as da
from distarray import DistArray


def program() -> list[DistArray]:
    """Results that the stubs say are distributed arrays."""
    x = assert_type(da.zeros(3) + 1, DistArray)
    table = assert_type(da.random.default_rng(0).normal(size=(4, 3)), DistArray)
    x += table[0]
    table[1:] = 2 * x
    assert_type(table.shape, tuple[int, ...])
    assert_type(da.allclose(x, x), bool)
    assert_type(da.float32(da.pi), np.float32)
    return [
        assert_type(-(x**2) < 1 / da.linspace(1, 2, 3), DistArray),
        assert_type((table @ x).astype(int).sum(axis=0), DistArray),
        assert_type(table.T[1:].reshape(-1).redistribute([da.Replicate()]), DistArray),
        assert_type(da.sum(da.maximum(0, da.sin(x))), DistArray),
        assert_type(da.where(x > 0, x, 0), DistArray),
        assert_type(da.concatenate([x, da.array([1.0]), da.random.rand(2)]), DistArray),
        assert_type(da.linalg.norm(da.fft.fft(x)), DistArray),
        assert_type(da.nonzero(x)[0], DistArray),
        assert_type(next(iter(table)), Any),
    ]


def mistakes(x: DistArray) -> None:
    da.zerros(3)  # type: ignore[attr-defined]
    da.zeros(3, placement=[da.Shard(0)])  # type: ignore[call-arg]
    da.zeros(3, mesh=2)  # type: ignore[arg-type]
    da.random.nromal(size=3)  # type: ignore[attr-defined]
    da.linalg.inverse(x)  # type: ignore[attr-defined]
    da.sum(x, axes=0)  # type: ignore[call-overload]
    x.sum(axes=0)  # type: ignore[call-arg]
    (x + 1).to_nunpy()  # type: ignore[attr-defined]
