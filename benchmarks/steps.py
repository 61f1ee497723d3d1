"""What a replayed step costs: small stencils and conjugate gradients against compiled loops."""

import argparse

from threadpoolctl import threadpool_limits

import distarray as da
from benchmarks import report
from benchmarks.contest import measure
from benchmarks.kernels import KERNELS
from benchmarks.programs import PROGRAMS
from benchmarks.timing import WORLD

TARGETS = {
    "five-point stencil": {100: None, 140: None, 200: None, 300: 2.5, 1024: 1.3},
    "conjugate gradients": {512: 2},
}
"""For each side, the most that distarray's time should be over that of Numba with mpi4py."""


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=1, help="for each contender, at most")
    args = parser.parse_args()
    threadpool_limits(1)
    da.print(report.SWEEP_HEADER)
    for workload in [each for each in KERNELS + PROGRAMS if each.name in TARGETS]:
        targets = TARGETS[workload.name]
        for side in targets:
            judged = workload._replace(targets=tuple(targets.items()))
            result = measure(judged, side - side % WORLD.size, WORLD, [], args.rounds, args.seconds)
            da.print(report.sweep_row(result), flush=True)


main()
