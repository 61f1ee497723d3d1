"""Compare `distarray run` with plain Python, and with a changed import. Run without mpirun."""

import argparse
import json
import subprocess
import sys
import tempfile
from math import isclose
from pathlib import Path
from statistics import geometric_mean

from benchmarks import unchanged
from distarray.supervision.launchers import launcher


def output_of(*command):
    words = list(map(str, command))
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True, timeout=600).stdout


def measure(commands, kind, rounds):
    """Each command's least time and result for each program. They take turns."""
    best = {name: {} for name in commands}
    runs = 30 if kind == "small" else 3
    for _ in range(rounds):
        for name, command in commands.items():
            results, _ = json.JSONDecoder().raw_decode(output_of(*command, runs, kind))
            best[name] = {key: min(new, best[name].get(key, new)) for key, new in results.items()}
    return best


def start_up(*command, rounds):
    return unchanged.timed(lambda: len(output_of(*command)), rounds)[0]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.runner", description=__doc__)
    parser.add_argument("-n", type=int, default=2, help="ranks")
    parser.add_argument("--rounds", type=int, default=4, help="launches of each contender")
    parser.add_argument("--kinds", nargs="*", choices=unchanged.PROGRAMS)
    args = parser.parse_args()
    script, python = Path(unchanged.__file__), sys.executable
    runner = (python, "-m", "distarray", "run", "-n", args.n)
    for kind in unchanged.PROGRAMS if args.kinds is None else args.kinds:
        commands = {"NumPy": (python, script), "distarray run": (*runner, script)}
        with tempfile.TemporaryDirectory() as folder:
            if kind == "large":
                changed = Path(folder, script.name)
                changed.write_text(script.read_text().replace("import numpy", "import distarray"))
                commands["changed import"] = (*launcher(), "-n", args.n, python, changed)
            elif kind == "small":  # Cores slow each other down, and this shows by how much.
                commands["copies of python"] = (*launcher(), "-n", args.n, python, script)
            contenders = measure(commands, kind, args.rounds)
        numpys = contenders.pop("NumPy")
        print(f"\n| {kind} | NumPy, ms | {' | '.join(contenders)} |")
        speeds = []
        for name, (seconds, result) in numpys.items():
            assert all(isclose(each[name][1], result) for each in contenders.values()), name
            speeds.append([seconds / each[name][0] for each in contenders.values()])
            print(f"| {name} | {seconds * 1e3:.3g} |", *[f"{x:.2f} |" for x in speeds[-1]])
        print("| geometric mean | |", *[f"{geometric_mean(x):.2f} |" for x in zip(*speeds)])
    plain, ours = (start_up(*how, script, 1, rounds=args.rounds) for how in ([python], runner))
    print(f"\nStart-up: {plain:.2f} s under python, {ours:.2f} s under distarray run")


if __name__ == "__main__":
    main()
