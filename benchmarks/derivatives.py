"""What a value and its gradient cost, as a multiple of the value alone.

OMP_NUM_THREADS=1 mpirun -n 2 python -m benchmarks.derivatives
"""

import argparse
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import distarray as da
from benchmarks.timing import format_seconds, interleave, ratio_quartiles
from distarray import nn
from distarray.autodiff import value_and_grad
from examples.inverse_problem import advance
from examples.llama_model import Config, Llama

Pair = tuple[Callable[[], Any], Callable[[], Any]]


def both(f: Callable[..., Any], *args: Any) -> Pair:
    return partial(f, *args), partial(value_and_grad(f), *args)


def heat(size: int, rng: Any) -> Pair:
    def misfit(conductivity: Any, u: Any) -> Any:
        return (advance(u, conductivity, 10) ** 2).sum()

    return both(misfit, 1 + rng.random((size, size)), rng.random((size, size)))


def stencil(size: int, rng: Any) -> Pair:
    def energy(u: Any) -> Any:
        u = u.copy()
        for _ in range(10):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return (u * u).sum()

    return both(energy, rng.random((size, size)))


def elementwise(size: int, rng: Any) -> Pair:
    def total(x: Any) -> Any:
        return (np.tanh(x) * np.exp(-x * x) + np.log1p(x * x)).sum()

    return both(total, rng.random((size, size)))


def spectral(size: int, rng: Any) -> Pair:
    def energy(u: Any, decay: Any) -> Any:
        for _ in range(2):
            u = np.fft.irfft2(decay * np.fft.rfft2(u - u**3 / 9), u.shape)
        return (u * u).sum()

    return both(energy, rng.random((size, size)), rng.random((size, size // 2 + 1)))


def regression(size: int, rng: Any) -> Pair:
    def loss(w: Any, features: Any, labels: Any) -> Any:
        return np.logaddexp(0, -labels * (features @ w)).mean()

    labels = np.sign(rng.random(16 * size) - 0.5)
    return both(loss, np.full(size // 2, 1 / size), rng.random((16 * size, size // 2)), labels)


def transformer(size: int, rng: Any) -> Pair:
    model = Llama(Config(4 * size, size // 2, size, 2, 8, 4))
    model.apply_tp(da.default_mesh())
    tokens = np.random.default_rng(0).integers(4 * size, size=(4, size // 8 + 1))
    return partial(model.loss, tokens), partial(nn.value_and_grad(model, model.loss), tokens)


WORKLOADS = [elementwise, stencil, heat, spectral, regression, transformer]


def finished(compute: Callable[[], Any]) -> None:
    result = compute()
    da.synchronize()
    del result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.derivatives", description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help="a multiple of 32")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    da.print(f"{'':<14}{'value':>10}{'with gradient':>15}{'ratio':>8}  quartiles")
    for workload in WORKLOADS:
        pair = workload(args.size, da.random.default_rng(0))
        contenders = {name: partial(finished, f) for name, f in zip(("value", "both"), pair)}
        interleave(contenders, 3, 3)  # Until recurring chains have been compiled.
        times = interleave(contenders, args.rounds, 5)
        value, total = (format_seconds(statistics.median(each)) for each in times.values())
        low, middle, high = ratio_quartiles(times["both"], times["value"])
        row = f"{workload.__name__:<14}{value:>10}{total:>15}{middle:>8.2f}"
        da.print(f"{row}  {low:.2f} to {high:.2f}", flush=True)


if __name__ == "__main__":
    main()
