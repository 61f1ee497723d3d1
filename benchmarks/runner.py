"""Time whole processes of `distarray run` against plain Python. Run it without mpirun, on Linux."""

import argparse
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from math import isclose
from pathlib import Path
from statistics import geometric_mean

from benchmarks import unchanged

IDLE = "import distarray, time; distarray.default_mesh(); time.sleep(0.5); print(0)"


def resident_bytes(process):
    """Those of `process` and of all its descendants. Pages that they share count once."""
    total = 0
    with suppress(OSError, IndexError):
        figures = Path(f"/proc/{process}/smaps_rollup").read_text()
        total = int(figures.split("Pss:")[1].split()[0]) << 10
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(resident_bytes, children.read_text().split()))
    return total


def measure(*command):
    """A command's seconds, its peak memory over all processes, and the number that it prints."""
    began, peak = time.perf_counter(), 0
    job = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)

    def watch():
        nonlocal peak
        while job.returncode is None:
            peak = max(peak, resident_bytes(job.pid))
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    result = float(job.communicate()[0])
    return time.perf_counter() - began, peak, result


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runner", description=__doc__)
    parser.add_argument("-n", type=int, default=2, help="ranks")
    parser.add_argument("--rounds", type=int, default=3, help="launches of each contender")
    parser.add_argument("--kinds", nargs="*", choices=unchanged.PROGRAMS)
    parser.add_argument("--only", nargs="*", help="the programs whose names start like this")
    args = parser.parse_args()
    contenders = (sys.executable,), (sys.executable, "-m", "distarray", "run", "-n", args.n)
    with tempfile.NamedTemporaryFile("w", suffix=".py") as script:
        print(IDLE, file=script, flush=True)
        _, idle, _ = measure(*contenders[1], script.name)
    print(f"The target for memory is 1.5 times python's, plus {idle >> 20} MiB of idle ranks.")
    headings = "python, s | distarray run, s | speed | python, MiB | all ranks, MiB | target, MiB"
    for kind in args.kinds or unchanged.PROGRAMS:
        print(f"\n| {kind} | {headings} |")
        speeds = []
        for name in unchanged.PROGRAMS[kind]:
            if not name.startswith(tuple(args.only or [""])):
                continue
            rounds = [
                [measure(*how, unchanged.__file__, kind, name) for how in contenders]
                for _ in range(args.rounds)
            ]
            (plain, plain_peak, wanted), (ours, peak, got) = map(min, zip(*rounds))
            assert isclose(got, wanted), (name, got, wanted)
            speeds.append(plain / ours)
            figures = f"{plain:.2f} | {ours:.2f} | {speeds[-1]:.2f} | {plain_peak >> 20}"
            target = plain_peak * 3 // 2 + idle
            print(f"| {name} | {figures} | {peak >> 20} | {target >> 20} |", flush=True)
        if speeds:
            print(f"| geometric mean | | | {geometric_mean(speeds):.2f} | | | |")


if __name__ == "__main__":
    main()
