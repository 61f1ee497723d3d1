"""What a call costs on a small sharded array, as time over NumPy's on the whole array."""

from itertools import cycle, product

import numpy as np

import distarray as da
from benchmarks.timing import format_seconds, interleave, ratio_quartiles

SIDE, CALLS = 64, 2016

STATEMENTS = {
    "a[1:-1, 1:-1]": 6,
    "a[i, :j]": 10,
    "a[i, j] = 1": 8,
    "replicated[i, j]": 8,
    "a[1:] + a[:-1]": 10,
    "b[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])": 6,
    "a @ v": 12,
    "np.roll(a, 1, 0)": 3,
    "a[a > 0.5]": 8,
}
"""Each with the most that its ratio should be on 2 ranks."""

HEADER = f"{'statement':<24}{'distarray':>12}{'NumPy':>12}{'ratio':>8}  {'quartiles':<16}target"


def _loop(statement, arrays):
    """A function that runs `statement` many times, with other `i` and `j` each time."""
    indices = cycle(product(range(SIDE), range(1, SIDE)))
    scope = {"np": np, **arrays, "indices": [next(indices) for _ in range(2 * CALLS)][::2]}
    exec(f"def run():\n for i, j in indices:\n  {statement}", scope)
    return scope["run"]


def measure(rounds):
    """The results, as plain data."""
    random = np.random.default_rng(0).random
    results = []
    for statement, target in STATEMENTS.items():
        plain = {name: random((SIDE, SIDE)) for name in ("a", "b", "replicated")}
        plain["v"] = random(SIDE)
        ours = {name: da.distribute(x, placements=[da.Shard(0)]) for name, x in plain.items()}
        ours["replicated"] = ours["replicated"].redistribute([da.Replicate()])
        runs = {"distarray": _loop(statement, ours), "NumPy": _loop(statement, plain)}
        times = interleave(runs, rounds)
        seconds = {name: float(np.median(each)) / CALLS for name, each in times.items()}
        ratios = ratio_quartiles(times["distarray"], times["NumPy"])
        results.append(
            {"work": statement, "seconds": seconds, "ratio_quartiles": ratios, "target": target}
        )
    return results


def row(result):
    """One line of the table."""
    name = "five-point stencil" if len(result["work"]) > 24 else result["work"]
    low, middle, high = result["ratio_quartiles"]
    times = "".join(f"{format_seconds(each):>12}" for each in result["seconds"].values())
    verdict = f"{result['target']} {'met' if middle <= result['target'] else 'MISSED'}"
    return f"{name:<24}{times}{middle:>8.1f}  {f'{low:.1f} to {high:.1f}':<16}{verdict}"
