"""Time contenders in turn, so that a noisy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Collection, Mapping

from mpi4py import MPI

WORLD = MPI.COMM_WORLD
_ROUND_SECONDS = 0.1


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

    A round is up to `calls` calls. Those that work `alone` run on rank 0. A contender drops out,
    after three rounds, once it has used up its `seconds`.
    """

    def timed(name: str, count: int) -> float:
        run = contenders[name]
        comm.Barrier()
        start = time.perf_counter()
        for _ in range(count * (name not in alone or comm.rank == 0)):
            run()
        elapsed = time.perf_counter() - start
        if name in alone:
            sleep_until_all_arrive(comm)
        return comm.allreduce(elapsed, MPI.MAX) / count

    length = min(_ROUND_SECONDS, seconds / 10)
    counts = {name: min(calls, int(length / timed(name, 1)) + 1) for name in contenders}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_number in range(rounds):
        for name in sorted(contenders, reverse=bool(round_number % 2)):
            if round_number < 3 or sum(times[name]) * counts[name] < seconds:
                times[name].append(timed(name, counts[name]))
    return times


def ratio_quartiles(ours: list[float], theirs: list[float]) -> list[float]:
    """The quartiles of the round-by-round ratios."""
    return statistics.quantiles([a / b for a, b in zip(ours, theirs)], n=4, method="inclusive")


def format_seconds(seconds: float) -> str:
    """`seconds` in a unit that suits it."""
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"
