"""What a step of a loop costs: small ones against compiled loops, a large one against a copy."""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

import distarray as da
from benchmarks import report
from benchmarks.contest import measure
from benchmarks.kernels import KERNELS
from benchmarks.programs import PROGRAMS
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles

TARGETS = {
    "five-point stencil": {100: None, 140: None, 200: None, 300: 2.5, 1024: 1.3},
    "conjugate gradients": {512: 2},
}
"""For each side, the most that distarray's time should be over that of Numba with mpi4py."""


def against_a_copy(side, rounds, steps=24):
    """Time steps that share a sweep through memory can take less than one pass over the array."""
    arrays = [da.random.default_rng(seed).random((side, side)) for seed in (0, 1)]
    source, target = np.ones(arrays[0].local_shape), np.ones(arrays[0].local_shape)

    def relax():
        u, new = arrays
        for _ in range(steps):
            new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
            u, new = new, u
        da.synchronize()

    def copy():
        for _ in range(steps):
            np.copyto(target, source)

    times = interleave({"relax": relax, "copy": copy}, rounds)
    ratio = ratio_quartiles(times["relax"], times["copy"])[1]
    step = format_seconds(np.median(times["relax"]) / steps)
    da.print(f"\nA step of a stencil of side {side} takes {step}: {ratio:.2f} of a copy's time.")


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
    against_a_copy(4096, args.rounds)


main()
