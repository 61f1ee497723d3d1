"""Compare distarray with NumPy, mpi4py by hand and with Numba, and the peers that are installed."""

import argparse
import json
import os
import platform
from importlib.util import find_spec
from pathlib import Path

from mpi4py import MPI
from threadpoolctl import threadpool_limits

import distarray as da
from benchmarks import overhead, planning, report
from benchmarks.contest import measure
from benchmarks.kernels import KERNELS
from benchmarks.libraries import Distarray, Library, installed_peers
from benchmarks.programs import PROGRAMS
from benchmarks.timing import WORLD, sleep_until_all_arrive

PARTS = ("kernels", "programs", "overhead", "sweeps", "planning")
SWEPT = ("2*a + b*a", "five-point stencil", "conjugate gradients")


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--size", type=int, default=4096, help="rows and columns of the matrices")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=float, default=4, help="for each contender, at most")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--only", default="", help="run the workloads whose name has this text")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--out", type=Path, default="benchmark-results", help="for JSON and chart")
    args = parser.parse_args()
    if args.rounds < 2 or args.size < 1:
        parser.error("need at least 2 rounds, and a positive size")
    if not any(args.only in workload.name for workload in KERNELS + PROGRAMS):
        parser.error(f"no such workload; there are {[w.name for w in KERNELS + PROGRAMS]}")
    return args


def even(size, unit):
    """The nearest size that the hand-written versions can split evenly."""
    return max(round(size / unit), 1) * unit


def sweep(workload, args):
    """Sizes from a 64th up on all ranks, and the largest on 1, 2, 4, ... of them."""
    counts = [1 << k for k in range(WORLD.size.bit_length()) if 1 << k < WORLD.size]
    points = [(args.size >> k, WORLD.size) for k in range(6, -1, -1) if args.size >> k >= 32]
    for size, count in [*points, *[(args.size, count) for count in reversed(counts)]]:
        comm = WORLD.Split(0 if WORLD.rank < count else MPI.UNDEFINED)
        if comm:
            yield measure(workload, even(size, 2 * count), comm, [], args.rounds, args.seconds / 4)
            comm.Free()
        sleep_until_all_arrive()


def main():
    args, mesh = parse(), da.default_mesh()
    peers = [] if args.no_peers or mesh.device != "cpu" else installed_peers()
    threadpool_limits(1)
    size = even(args.size, 32 * WORLD.size)
    title = f"{WORLD.size} ranks of one thread on {mesh.device}, size {size}"
    results = {
        "title": title,
        "machine": f"{platform.machine()}, {os.cpu_count()} cores, {platform.system()}",
        "mpi": " ".join(MPI.Get_library_version().splitlines()[0].split()),
        "libraries": [lib.describe() for lib in (Distarray(mesh), Library(), *peers)],
    } | {part: [] for part in PARTS}
    da.print(title, results["machine"], results["mpi"], ", ".join(results["libraries"]), sep="\n")

    for part, workloads in (("kernels", KERNELS), ("programs", PROGRAMS)):
        for workload in [w for w in workloads if part in args.parts and args.only in w.name]:
            if not results[part]:
                da.print(f"\n{report.HEADER}")
            results[part].append(measure(workload, size, WORLD, peers, args.rounds, args.seconds))
            da.print(report.rows(results[part][-1]), flush=True)
    if len(results["programs"]) == len(PROGRAMS):
        da.print(report.geometric_mean(results["programs"]))
    if "overhead" in args.parts and not args.only:
        results["overhead"] = overhead.measure(args.rounds)
        da.print("", overhead.HEADER, *map(overhead.row, results["overhead"]), sep="\n")
    swept = [w for w in KERNELS + PROGRAMS if w.name in SWEPT and args.only in w.name]
    if "sweeps" in args.parts and swept:
        da.print(f"\n{report.SWEEP_HEADER}")
        for workload in swept:
            for point in sweep(workload, args):
                results["sweeps"].append(point)
                if WORLD.rank == 0:
                    print(report.sweep_row(point), flush=True)
    if WORLD.rank == 0:
        if "planning" in args.parts and not args.only:
            results["planning"] = planning.measure()
            print("", planning.HEADER, *map(planning.row, results["planning"]), sep="\n")
        save(results, args.out)
    sleep_until_all_arrive()


def save(results, folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(results, indent=1))
    print(f"\nwrote {folder / 'results.json'}")
    if (compared := results["kernels"] + results["programs"]) and find_spec("matplotlib"):
        report.chart(compared, results["title"], folder / "chart.png")
        print(f"wrote {folder / 'chart.png'}")


main()
