"""examples/climate.py against xarray with Dask, from the files to the written results.

Run it without mpirun: it starts each contender in turn, as a job of its own, on the same cores.
Dask needs ``pip install dask flox``.
"""

import argparse
import glob
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import xarray as xr

MODES = 3
MONTHS = 240


def make(folder: str, megabytes: float) -> None:
    from examples import climate

    climate.make_files(folder, MONTHS // 12, max(int((megabytes * 1e6 / MONTHS / 8) ** 0.5), 4))


def with_distarray(folder: str) -> list[int]:
    import distarray as da
    from examples import climate

    field = climate.open_field(sorted(glob.glob(f"{folder}/tas_*.nc")))
    da.xarray.to_netcdf(climate.analyse(field, MODES), f"{folder}/distarray.nc")
    return da.default_mesh().collective.all_gather_objects(peak_bytes())


def with_dask(folder: str) -> list[int]:
    """Threads, flox for the groups, one read of the files, and anomalies that stay in memory."""
    import dask
    import dask.array
    import flox  # noqa: F401

    options = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "exact"}
    field = xr.open_mfdataset(f"{folder}/tas_*.nc", **options).tas
    band = max((32 << 20) // (field.nbytes // field.sizes["lat"]), 1)
    by_month = field.chunk(time=-1, lat=band).groupby("time.month")
    climatology = by_month.mean()
    normal = climatology.sel(month=field.time.dt.month).drop_vars("month").chunk(time=-1)
    anomaly = field.chunk(time=-1, lat=band) - normal
    weights = np.cos(np.radians(field.lat)).clip(0).astype(field.dtype)
    mean = anomaly.weighted(weights).mean(["lat", "lon"])
    x = (anomaly.fillna(0) * np.sqrt(weights)).data.reshape(len(field), -1)
    x, mean, climatology = dask.persist(x, mean, climatology)
    # Block by block, so that BLAS sees that the product is symmetric.
    products = [dask.delayed(lambda b: b @ b.T)(block) for block in x.to_delayed().ravel()]
    variances, vectors = np.linalg.eigh(sum(dask.compute(*products)).astype(float))
    leading = vectors[:, : -MODES - 1 : -1]
    leading = leading * np.sign(leading[abs(leading).argmax(0), range(MODES)])
    pcs = (leading * len(x) ** 0.5).astype(x.dtype)
    patterns = x.map_blocks(
        lambda b: pcs.T @ b / MONTHS, chunks=(MODES, x.chunks[1]), dtype=x.dtype
    )
    coords = {"lat": field.lat, "lon": field.lon}
    eofs = xr.DataArray(patterns.reshape(-1, *field.shape[1:]), coords, ("mode", "lat", "lon"))
    results = {"climatology": climatology, "mean_anomaly": mean, "eof": eofs / np.sqrt(weights)}
    results["pc"] = ("time", "mode"), pcs
    results["explained"] = "mode", variances[: -MODES - 1 : -1] / variances.sum()
    xr.Dataset(results).compute().to_netcdf(f"{folder}/dask.nc")
    return [peak_bytes()]


def peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def launch(part: str, folder: str, args: argparse.Namespace) -> tuple[float, list[int]]:
    """The seconds that a job takes, from its start to its end, and each process's peak memory."""
    launcher = [] if part == "dask" else ["mpirun", "-n", str(args.cores)]
    command = [sys.executable, "-m", "benchmarks.climate", "--size", str(args.size)]
    threads = {"DASK_NUM_WORKERS": str(args.cores), "OPENBLAS_NUM_THREADS": "1"}
    threads["DISTARRAY_MEMORY_LIMIT"] = args.limit
    start = time.perf_counter()
    output = subprocess.check_output(
        [*launcher, *command, "--part", part, "--folder", folder], env=os.environ | threads
    )
    return time.perf_counter() - start, json.loads(output.splitlines()[0])


def compare(folder: str, args: argparse.Namespace) -> None:
    launch("files", folder, args)
    size = sum(map(os.path.getsize, glob.glob(f"{folder}/tas_*.nc")))
    print(f"{size / 1e6:.0f} MB in {MONTHS} files, read from the page cache, on {args.cores} cores")
    runs: dict[str, list[tuple[float, list[int]]]] = {"distarray": [], "dask": []}
    for round_number in range(args.rounds):
        for part in sorted(runs, reverse=bool(round_number % 2)):
            runs[part].append(launch(part, folder, args))
    ours, theirs = (xr.load_dataset(f"{folder}/{part}.nc").isel(mode=[0, 1]) for part in runs)
    xr.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)
    for part, results in runs.items():
        seconds = ", ".join(f"{elapsed:.1f}" for elapsed, _ in results)
        peak = max(sum(peaks) for _, peaks in results)
        print(f"{part:<10}{seconds} s; its processes hold at most {peak / 1e6:.0f} MB together")
    ratios = [b / a for (a, _), (b, _) in zip(*runs.values())]
    print(f"distarray is {statistics.median(ratios):.2f} times as fast; the target is 1.5")


def grow(folder: str, args: argparse.Namespace) -> None:
    """distarray alone, on a tenth of the steps and then on all of them."""
    launch("files", folder, args)
    os.mkdir(few := f"{folder}/tenth")
    for path in sorted(glob.glob(f"{folder}/tas_*.nc"))[: MONTHS // 10]:
        os.link(path, f"{few}/{os.path.basename(path)}")
    for size, place in ((args.size / 10, few), (args.size, folder)):
        runs = [launch("distarray", place, args) for _ in range(args.rounds)]
        seconds, peak = min(elapsed for elapsed, _ in runs), max(max(peaks) for _, peaks in runs)
        print(f"{size:6.0f} MB: {seconds:.1f} s; a rank holds at most {peak / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.climate", description=__doc__)
    parser.add_argument("--size", type=float, default=2000, help="MB in all the files")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--limit", default="0", help="config.memory_limit, such as 256MiB")
    parser.add_argument("--growth", action="store_true", help="compare two sizes, without Dask")
    parser.add_argument("--folder", default=".", help="a directory with room for the files")
    parser.add_argument("--part", choices=["files", "distarray", "dask"], help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.part:
        parts = {"distarray": with_distarray, "dask": with_dask}
        peaks = (
            parts[args.part](args.folder) if args.part in parts else make(args.folder, args.size)
        )
        os.write(1, f"{json.dumps(peaks)}\n".encode())
        return
    folder = tempfile.mkdtemp(prefix="benchmark-", dir=args.folder)
    try:
        (grow if args.growth else compare)(folder, args)
    finally:
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
