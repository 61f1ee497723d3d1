"""Compare distarray on GPUs with bare CuPy, and with hand-written staging through pinned memory."""

import argparse
import statistics
import sys
from collections.abc import Callable

import cupy
import cupyx
import numpy as np

import distarray as da
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles

Work = Callable[[], object]


def summed(block: cupy.ndarray) -> float:
    """The sum over all ranks' blocks."""
    return WORLD.allreduce(float(block.sum()))


def staged_transpose(block: cupy.ndarray) -> Work:
    """Rows to columns, as one would write it for an MPI that is not CUDA-aware."""
    rows, ranks = len(block), WORLD.size
    outgoing, incoming = (cupyx.empty_pinned((ranks, rows, rows), block.dtype) for _ in range(2))

    def work() -> cupy.ndarray:
        cupy.ascontiguousarray(block.reshape(rows, ranks, rows).swapaxes(0, 1)).get(out=outgoing)
        WORLD.Alltoall(outgoing, incoming)
        return cupy.asarray(incoming, blocking=True).reshape(-1, rows)

    return work


def contenders(size: int) -> dict[str, tuple[Work, Work, float]]:
    """For each kind of work: ours, the same by hand, and the ratio that ours should keep within."""
    mesh = da.DeviceMesh(device="cuda")
    block = cupy.asarray(np.random.default_rng(mesh.rank).random((size // mesh.size, size)))
    square = cupy.asarray(np.random.default_rng(0).random((size, size)))
    x = da.DistArray.from_local(block, mesh, [da.Shard(0)])
    w = da.DistArray.from_local(square, mesh, [da.Replicate()])
    return {
        "elementwise": (lambda: x * x + x, lambda: block * block + block, 1.05),
        "reduction": (lambda: float(x.sum()), lambda: summed(block), 1.05),
        "matmul": (lambda: x @ w, lambda: block @ square, 1.05),
        "redistribution": (lambda: x.redistribute([da.Shard(1)]), staged_transpose(block), 1.2),
    }


def awaited(work: Work) -> Work:
    """`work`, then a wait for its kernels."""
    return lambda: (work(), cupy.cuda.get_current_stream().synchronize())


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--size", type=int, default=16384, help="rows and columns of the matrices")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--strict", action="store_true", help="fail if a target is missed")
    args = parser.parse_args()
    if args.size % WORLD.size or args.rounds < 2:
        parser.error(f"need at least 2 rounds, and a size that is a multiple of {WORLD.size}")

    missed = []
    da.print(f"{'work':<16}{'distarray':>12}{'by hand':>12}{'ratio':>8}{'target':>8}")
    for name, (ours, by_hand, target) in contenders(args.size).items():
        result = ours()
        result = result.to_local() if isinstance(result, da.DistArray) else result
        np.testing.assert_allclose(da.to_numpy(result), da.to_numpy(by_hand()), rtol=1e-10)
        times = interleave({"ours": awaited(ours), "by hand": awaited(by_hand)}, args.rounds)
        first, second = (format_seconds(statistics.median(series)) for series in times.values())
        ratio = ratio_quartiles(times["ours"], times["by hand"])[1]
        da.print(f"{name:<16}{first:>12}{second:>12}{ratio:>8.2f}{target:>8.2f}")
        missed += [name] * (ratio > target)
    if missed and args.strict:
        sys.exit(f"slower than the target: {', '.join(missed)}")


main()
