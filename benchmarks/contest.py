"""Run one workload: check each contender against NumPy, then measure them all in turn."""

import ctypes
import gc
import re
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mpi4py import MPI

import distarray as da
from benchmarks.by_hand import Counting, Staging
from benchmarks.libraries import Distarray, Library
from benchmarks.timing import interleave, ratio_quartiles, sleep_until_all_arrive
from benchmarks.workload import Workload

OURS, COMPILED, BY_HAND, SERIAL = "distarray", "Numba", "by hand", "NumPy"
_MOST_CALLS, _WARMING_SECONDS = 5000, 0.5


class Contender(NamedTuple):
    run: Callable[[], Any]
    get: Callable[[Any], Any]
    alone: bool = False
    received: Callable[[], int] | None = None
    """Runs the work, and returns the bytes that this rank received."""


def _of_library(lib: Library, workload: Workload, inputs: list[Any]) -> Contender:
    arguments = [lib.put(x) for x in inputs]
    if workload.prepare and arguments[0] is not None:
        arguments = workload.prepare(lib, *arguments)
    work = lib.bind(workload, arguments)

    def run() -> Any:
        return lib.finish(work())

    def received() -> int:
        with da.trace_communication() as trace:
            run()
        return trace.bytes_received

    return Contender(run, lib.get, lib.alone, received if isinstance(lib, Distarray) else None)


def _by_hand(comm: Any, ours: Distarray, make: Any, axis: Any, inputs: list[Any]) -> Contender:
    xp = ours.xp
    wire = comm if xp is np else Staging(comm)
    rows = [xp.array(da.to_numpy(x.to_local())) for x in inputs]
    work = make(wire, xp, *rows)

    def get(result: Any) -> Any:
        if axis is None:
            return da.to_numpy(result)
        parts = comm.gather(da.to_numpy(result))
        return parts and np.concatenate(parts, axis)

    def received() -> int:
        make(counting := Counting(wire), xp, *rows)()
        return counting.received

    return Contender(work if xp is np else lambda: ours.finish(work()), get, False, received)


def _once(comm: Any, contender: Contender, work: Callable[[], Any]) -> Any:
    try:
        return work() if comm.rank == 0 or not contender.alone else None
    finally:
        sleep_until_all_arrive(comm)


def _first_seconds(comm: Any, contender: Contender) -> float:
    """The time of the first call, with whatever it plans, allocates or compiles."""

    def timed() -> float:
        start = time.perf_counter()
        with suppress(Exception):  # `fault_of` meets it again.
            contender.run()
        return time.perf_counter() - start

    comm.Barrier()
    return comm.allreduce(_once(comm, contender, timed) or 0, MPI.MAX)


def fault_of(comm: Any, contender: Contender, expected: Any, *, excused: bool) -> str | None:
    """Why the contender cannot take part. Unless it is `excused`, that is an error."""
    fault = None
    try:
        result = _once(comm, contender, lambda: contender.get(contender.run()))
        if comm.rank == 0:
            scale = float(np.abs(expected).max())
            np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9 * scale)
    except Exception as error:
        if not excused:
            raise
        fault = "wrong result" if isinstance(error, AssertionError) else "not supported"
    return next(filter(None, comm.allgather(fault)), None)


def _peak_bytes(comm: Any, contender: Contender) -> int | None:
    """The most host memory that one run adds, summed over the ranks. Only Linux tells."""

    def resident(field: str) -> int:
        return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    gc.collect()
    da.release_buffers()
    getattr(ctypes.CDLL(None), "malloc_trim", bool)(0)
    try:
        Path("/proc/self/clear_refs").write_text("5")
        before = resident("VmRSS")
    except OSError:
        before = None
    _once(comm, contender, contender.run)
    peaks = comm.allgather(None if before is None else max(resident("VmHWM") - before, 0))
    return None if None in peaks else sum(peaks)


def contenders_for(
    workload: Workload, size: int, comm: MPI.Intracomm, peers: Sequence[Library] = ()
) -> dict[str, Contender]:
    """All that take part in `workload` on the ranks of `comm`, each with the same inputs."""
    mesh = da.DeviceMesh(comm=comm)
    ours, shapes = Distarray(mesh), workload.shapes(size)
    site = {"mesh": mesh, "placements": [da.Shard(0)]}
    inputs = [da.random.default_rng(k).random(shape, **site) for k, shape in enumerate(shapes)]
    entrants = {SERIAL: Library(), OURS: ours} | {p.name: p for p in peers if workload.peers}
    contenders = {name: _of_library(lib, workload, inputs) for name, lib in entrants.items()}
    if workload.by_hand:
        contenders[BY_HAND] = _by_hand(comm, ours, workload.by_hand, workload.axis, inputs)
    if workload.compiled and mesh.device == "cpu" and find_spec("numba"):
        make = getattr(import_module("benchmarks.compiled"), workload.compiled)
        contenders[COMPILED] = _by_hand(comm, ours, make, workload.axis, inputs)
    return contenders


def measure(
    workload: Workload,
    size: int,
    comm: MPI.Intracomm,
    peers: Sequence[Library],
    rounds: int,
    seconds: float,
) -> dict[str, Any]:
    """The results of `workload` on the ranks of `comm`, as plain data."""
    contenders, shapes = contenders_for(workload, size, comm, peers), workload.shapes(size)
    first = {name: _first_seconds(comm, contender) for name, contender in contenders.items()}
    expected = _once(comm, contenders[SERIAL], contenders[SERIAL].run)
    faults = {
        name: fault_of(comm, contender, expected, excused=name in [p.name for p in peers])
        for name, contender in contenders.items()
    }
    del expected
    contenders = {name: each for name, each in contenders.items() if not faults[name]}
    peaks = {name: _peak_bytes(comm, contender) for name, contender in contenders.items()}
    runs = {name: contender.run for name, contender in contenders.items()}
    alone = [name for name, contender in contenders.items() if contender.alone]
    # Chains are compiled once that pays, so what is timed is the steady state of a long run.
    interleave(
        {OURS: runs[OURS]}, 8, _MOST_CALLS, comm=comm, seconds=min(seconds, _WARMING_SECONDS)
    )
    times = interleave(runs, rounds, _MOST_CALLS, comm=comm, alone=alone, seconds=seconds)
    baseline = next(name for name in (COMPILED, BY_HAND, SERIAL) if name in contenders)
    standard = (comm.size, da.config.device) == (2, "cpu") and (COMPILED in runs) == bool(
        workload.compiled
    )
    target = dict(workload.targets).get(size) if standard else None
    results: dict[str, Any] = {name: {"fault": fault} for name, fault in faults.items() if fault}
    for name, contender in contenders.items():
        results[name] = {
            "seconds": statistics.median(times[name]),
            "ratio_quartiles": ratio_quartiles(times[name], times[baseline]),
            "first_seconds": first[name],
            "over_numpy": ratio_quartiles(times[name], times[SERIAL])[1],
            "target": target if name == OURS else None,
            "peak_bytes": peaks[name],
            "bytes_moved": comm.allreduce(contender.received()) if contender.received else None,
            "all_seconds": times[name],
        }
    described = {"work": workload.name, "size": size, "shapes": shapes, "ranks": comm.size}
    return described | {"baseline": baseline, "contenders": results}
