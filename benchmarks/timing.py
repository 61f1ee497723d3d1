"""Time contenders in turn, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping

from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def interleave(
    contenders: Mapping[str, Callable[[], object]], rounds: int, calls: int = 1
) -> dict[str, list[float]]:
    """Each contender's seconds a call on the slowest rank, for each round after a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds + 1):
        for name in sorted(contenders, reverse=bool(round_number % 2)):
            run = contenders[name]
            WORLD.Barrier()
            start = time.perf_counter()
            for _ in range(calls):
                run()
            times[name].append(WORLD.allreduce(time.perf_counter() - start, MPI.MAX) / calls)
    return {name: series[1:] for name, series in times.items()}


def ratio_quartiles(ours: list[float], theirs: list[float]) -> list[float]:
    """The quartiles of the round-by-round ratios."""
    return statistics.quantiles([a / b for a, b in zip(ours, theirs)], n=4)


def format_seconds(seconds: float) -> str:
    """`seconds` in a unit that suits it."""
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"
