"""Compare load, save and loadtxt on all ranks with NumPy's on one, in one interleaved run."""

import argparse
import os
import shutil
import statistics
import tempfile
from collections.abc import Callable

import numpy as np

import distarray as da
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles

COLUMNS = 16
TEXT_FORMAT, TEXT_CELL_BYTES = "%.8f", 11


def save_durably(path: str, array: np.ndarray) -> None:
    with open(path, "wb") as file:
        np.save(file, array)
        file.flush()
        os.fsync(file.fileno())


def compare(name: str, ours: Callable, numpys: Callable, target: float, rounds: int) -> None:
    times = interleave({"ours": ours, "NumPy": numpys}, rounds, alone=["NumPy"])
    mine, theirs = (format_seconds(statistics.median(series)) for series in times.values())
    low, middle, high = ratio_quartiles(times["ours"], times["NumPy"])
    quartiles = f"{low:.2f} to {high:.2f}"
    da.print(f"{name:<20}{mine:>12}{theirs:>12}{middle:>8.2f}  {quartiles:<14}{target:>7.3f}")


def binary(folder: str, megabytes: float, rounds: int) -> None:
    ours, theirs = f"{folder}/ours.npy", f"{folder}/theirs.npy"
    x = da.random.default_rng(0).random((int(megabytes * 1e6) // (8 * COLUMNS), COLUMNS))
    da.save(ours, x)
    whole = np.load(ours) if WORLD.rank == 0 else None
    saves = (lambda x=x: da.save(ours, x)), (lambda whole=whole: save_durably(theirs, whole))
    compare(f"save {megabytes:g} MB", *saves, 1.1, rounds)
    assert (da.load(theirs) == x).all()
    del x, whole, saves
    compare(f"load {megabytes:g} MB", lambda: da.load(ours), lambda: np.load(ours), 1, rounds)


def text(folder: str, megabytes: float, rounds: int) -> None:
    path, rows = f"{folder}/table.csv", int(megabytes * 1e6) // (TEXT_CELL_BYTES * COLUMNS)
    x = da.random.default_rng(0).random((rows, COLUMNS))
    da.savetxt(path, x, TEXT_FORMAT, ",")
    assert abs(da.loadtxt(path, delimiter=",") - x).max() < 1e-8
    loads = (lambda: da.loadtxt(path, delimiter=",")), (lambda: np.loadtxt(path, delimiter=","))
    compare(f"loadtxt {megabytes:g} MB", *loads, 1 / 1.6, rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.files", description=__doc__)
    parser.add_argument("--size", type=float, default=2000, help="MB of .npy; text is a tenth")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--folder", default=".", help="a directory on the file system to measure")
    args = parser.parse_args()
    if args.size < 0.1 or args.rounds < 2:
        parser.error("need at least 2 rounds, and a size of at least 0.1")

    folder = da.on_root(tempfile.mkdtemp, prefix="benchmark-", dir=args.folder)
    # A buffer from the pool would spare our loads the page faults that NumPy's pay for.
    da.config.pool_limit = 0
    try:
        da.print(f"{WORLD.size} ranks, medians of {args.rounds} rounds, reads from the page cache")
        da.print(f"{'work':<20}{'distarray':>12}{'NumPy':>12}{'ratio':>8}  quartiles      target")
        text(folder, args.size / 10, args.rounds)
        binary(folder, args.size, args.rounds)
    finally:
        if WORLD.rank == 0:
            shutil.rmtree(folder)


if __name__ == "__main__":
    main()
