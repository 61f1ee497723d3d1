"""Time contenders in turn, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping

from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def sleep_until_all_arrive(comm: MPI.Comm = WORLD) -> None:
    """A barrier that leaves this rank's core to the others, as a blocking one would not."""
    request, nap = comm.Ibarrier(), 1e-4
    while not request.Test():
        time.sleep(nap := min(2 * nap, 0.02))
    comm.Barrier()


def interleave(
    contenders: Mapping[str, Callable[[], object]],
    rounds: int,
    calls: int = 1,
    *,
    comm: MPI.Comm = WORLD,
    alone: Collection[str] = (),
    seconds: float = float("inf"),
) -> dict[str, list[float]]:
    """Each contender's seconds a call on the slowest rank, for each round after a warm-up.

    Those that work `alone` run on rank 0. A contender drops out, after three rounds, once it has
    used up its `seconds`.
    """
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds + 1):
        for name in sorted(contenders, reverse=bool(round_number % 2)):
            if round_number > 3 and sum(times[name]) * calls > seconds:
                continue
            run = contenders[name]
            comm.Barrier()
            start = time.perf_counter()
            for _ in range(calls * (name not in alone or comm.rank == 0)):
                run()
            elapsed = time.perf_counter() - start
            if name in alone:
                sleep_until_all_arrive(comm)
            times[name].append(comm.allreduce(elapsed, MPI.MAX) / calls)
    return {name: series[1:] for name, series in times.items()}


def ratio_quartiles(ours: list[float], theirs: list[float]) -> list[float]:
    """The quartiles of the round-by-round ratios."""
    return statistics.quantiles([a / b for a, b in zip(ours, theirs)], n=4, method="inclusive")


def format_seconds(seconds: float) -> str:
    """`seconds` in a unit that suits it."""
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"
