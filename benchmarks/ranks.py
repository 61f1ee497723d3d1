"""The same work on 1, 2, 4... of a job's ranks: distarray over NumPy, and over code by hand."""

import argparse
import statistics
import time

from mpi4py import MPI
from threadpoolctl import threadpool_limits

import distarray as da
from benchmarks.contest import BY_HAND, COMPILED, OURS, SERIAL, contenders_for, fault_of
from benchmarks.kernels import KERNELS
from benchmarks.programs import PROGRAMS
from benchmarks.timing import (
    WORLD,
    format_seconds,
    interleave,
    ratio_quartiles,
    sleep_until_all_arrive,
)

WORKLOADS = ("heat equation", "conjugate gradients", "k-means", "matmul", "fft2", "sort")


def serial(contender):
    """NumPy's result, and the better of two times."""
    seconds = []
    for _ in range(2):
        start, result = time.perf_counter(), contender.run()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


def row(workload, args):
    """One cell for each count of ranks: the speed-up, and the time over that by hand."""
    cells, expected, numpy_seconds = [], None, 0
    for count in [1 << k for k in range(WORLD.size.bit_length())]:
        if comm := WORLD.Split(0 if WORLD.rank < count else MPI.UNDEFINED):
            contenders = contenders_for(workload, args.size, comm)
            if count == 1:
                expected, numpy_seconds = serial(contenders[SERIAL])
            names = [OURS, *[name for name in (COMPILED, BY_HAND) if name in contenders][:1]]
            for name in names:
                fault_of(comm, contenders[name], expected, excused=False)
            runs = {name: contenders[name].run for name in names}
            interleave({OURS: runs[OURS]}, 8, 100, comm=comm, seconds=0.5)
            times = interleave(runs, args.rounds, 100, comm=comm, seconds=2)
            speed_up, others = numpy_seconds / statistics.median(times[OURS]), names[1:]
            ratios = [f"({ratio_quartiles(times[OURS], times[name])[1]:.2f})" for name in others]
            cells.append(" ".join([f"{speed_up:.1f}", *ratios]).rjust(14))
            del contenders, runs
        sleep_until_all_arrive()
    return f"{workload.name:<22}{format_seconds(numpy_seconds):>10}{''.join(cells)}"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ranks", description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="rows and columns of the matrices")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if args.rounds < 2 or args.size % (32 * WORLD.size):
        parser.error(f"need at least 2 rounds, and a size that is a multiple of {32 * WORLD.size}")
    threadpool_limits(1)
    counts = "".join(f"{1 << k:>14}" for k in range(WORLD.size.bit_length()))
    da.print(f"{'work':<22}{'NumPy':>10}{counts}")
    for workload in [each for each in KERNELS + PROGRAMS if each.name in WORKLOADS]:
        da.print(row(workload, args))


main()
