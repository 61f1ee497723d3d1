"""Compare distarray with hand-written mpi4py + NumPy, in one interleaved run."""

import argparse
import statistics

import numpy as np

import distarray as da
from benchmarks.timing import format_seconds, interleave, ratio_quartiles
from benchmarks.workloads import RANKS, WORKLOADS, Workload


def verify(workload: Workload) -> None:
    """Both contenders must give NumPy's answer."""
    ours, expected = workload.ours(), workload.expected()
    if isinstance(ours, da.DistArray):
        ours, expected = ours.to_local(), expected[ours.local_slices]
    np.testing.assert_allclose(ours, expected, rtol=1e-10)
    np.testing.assert_allclose(workload.by_hand(), expected, rtol=1e-10)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="rows and columns of the matrices")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    args = parser.parse_args()
    if args.size % (2 * RANKS) or args.rounds < 2:
        parser.error(f"need at least 2 rounds, and a size that is a multiple of {2 * RANKS}")

    da.print(f"{RANKS} ranks, {args.size}x{args.size} float64, medians of {args.rounds} rounds")
    da.print(f"{'work':<24}{'distarray':>12}{'by hand':>12}{'ratio':>8}  quartiles")
    for name in [name for name in WORKLOADS if args.only in name]:
        workload = WORKLOADS[name](args.size)
        verify(workload)
        contenders = {"ours": workload.ours, "by hand": workload.by_hand}
        times = interleave(contenders, args.rounds, workload.calls)
        ours, theirs = (format_seconds(statistics.median(times[key])) for key in contenders)
        low, middle, high = ratio_quartiles(times["ours"], times["by hand"])
        da.print(f"{name:<24}{ours:>12}{theirs:>12}{middle:>8.2f}  {low:.2f} to {high:.2f}")


main()
