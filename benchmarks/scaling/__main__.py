"""Strong and weak scaling of a seven-point stencil, beside hand-written MPI with Numba.

Run it without a launcher: it starts a job for each number of ranks. With --estimate it times
one rank of each job on this machine, and adds its messages under a model of the network.
"""

import argparse
import json
import shlex
import subprocess
import sys
from importlib.util import find_spec
from math import ceil, log2
from pathlib import Path

ROOT = Path(__file__).parents[2]
NAMES = ("distarray", "by hand")
HEADER = f"{'scaling':<8}{'ranks':>6}{'side':>6}{'distarray':>13}{'by hand':>13}{'ratio':>7}"


def parse():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 216, 512, 1728, 4096])
    parser.add_argument("--launcher", default="mpirun -n", help="what comes before the count")
    parser.add_argument("--side", type=int, default=512, help="of the cube, for strong scaling")
    parser.add_argument("--block", type=int, default=64, help="a rank's side, for weak scaling")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--estimate", action="store_true")
    parser.add_argument("--latency", type=float, default=2e-6, help="seconds a message")
    parser.add_argument("--bandwidth", type=float, default=1e9, help="bytes a second for each rank")
    parser.add_argument("--out", type=Path, default="benchmark-results", help="for JSON and chart")
    args = parser.parse_args()
    if min(*args.ranks, args.side - 2, args.block, args.rounds, args.bandwidth) <= 0:
        parser.error("counts, sizes and the bandwidth must be positive")
    return args


def network_seconds(messages, latency, bandwidth):
    """A rank's messages go one after another, and overlap only with those that it receives."""
    seconds = 0.0
    for kind, group, peers, sent, received in messages:
        hops = peers if kind in ("send", "all_to_all") else ceil(log2(group))
        seconds += 0 if kind == "receive" else hops * latency + max(sent, received) / bandwidth
    return seconds


def measure(ranks, side, args):
    """The seconds that each contender takes for a step."""
    command = [*shlex.split(args.launcher), ranks, sys.executable, "-m"]
    if args.estimate:
        command = [sys.executable, "-m", "tests.stand_in", ranks]
    command += ["benchmarks.scaling.job", side, args.rounds]
    done = subprocess.run(list(map(str, command)), cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"the job on {ranks} ranks failed with status {done.returncode}")
    results = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    return {
        name: each["seconds"]
        + network_seconds(each["messages"], args.latency, args.bandwidth) / each["steps"]
        for name, each in results.items()
    }


def chart(points, title, path):
    from matplotlib.figure import Figure

    figure = Figure((8, 3.4), layout="constrained")
    for axes, scaling in zip(figure.subplots(1, 2), ("strong", "weak")):
        own = [point for point in points if point["scaling"] == scaling]
        ranks = [point["ranks"] for point in own]
        for name in NAMES:
            axes.loglog(ranks, [1e3 * point[name] for point in own], "o-", label=name)
        axes.set(title=f"{scaling} scaling", xlabel="ranks", ylabel="ms a step", ylim=(0.03, None))
        axes.set_xticks(ranks, map(str, ranks))
        axes.set_xticks([], minor=True)
        axes.legend()
    figure.suptitle(title, fontsize=10)
    figure.savefig(path, dpi=100, metadata={"Software": None})


def main():
    args, points = parse(), []
    title = "Measured"
    if args.estimate:
        title = (
            f"An estimate: one rank's time, plus {1e6 * args.latency:g} µs a message "
            f"and {args.bandwidth / 1e9:g} GB/s a rank"
        )
    print(title, HEADER, sep="\n")
    for scaling in ("strong", "weak"):
        for ranks in args.ranks:
            side = args.side if scaling == "strong" else round(args.block * ranks ** (1 / 3))
            seconds = measure(ranks, side, args)
            points.append({"scaling": scaling, "ranks": ranks, "side": side, **seconds})
            ours, theirs = (1e3 * seconds[name] for name in NAMES)
            row = f"{scaling:<8}{ranks:>6}{side:>6}{ours:>10.3f} ms{theirs:>10.3f} ms"
            print(f"{row}{ours / theirs:>7.2f}", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "scaling.json").write_text(json.dumps({"title": title, "points": points}, indent=1))
    if find_spec("matplotlib"):
        chart(points, title, args.out / "scaling.png")
    print(f"wrote to {args.out}")


main()
