"""Compare distarray on GPUs with bare CuPy, and with hand-written staging through pinned memory."""

import argparse
import statistics
import sys
from collections.abc import Callable
from functools import partial
from operator import iadd

import cupy
import cupyx
import numpy as np

import distarray as da
from benchmarks.programs import conjugate_gradients, heat
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles

Work = Callable[[], object]

SINGLE, CHAIN, STAGED = 1.05, 0.5, 1.2
_WARMING_ROUNDS = 5
"""After these a loop is replayed."""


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
    rng = da.random.default_rng(0)
    x, y, z = (rng.random((size, size), mesh=mesh, placements=[da.Shard(0)]) for _ in range(3))
    w = rng.random((size, size // 8), mesh=mesh, placements=[da.Replicate()])
    a, b, c, m = (cupy.array(each.to_local()) for each in (x, y, z, w))
    x16, w16, a16, m16 = ((each - 0.5).astype(np.float16) for each in (x, w, a, m))
    found = {
        "add": (lambda: x + y, lambda: a + b, SINGLE),
        "add in place": (lambda: iadd(z, y), lambda: iadd(c, b), SINGLE),
        "exp": (lambda: np.exp(x), lambda: cupy.exp(a), SINGLE),
        "sum": (lambda: float(x.sum()), lambda: summed(a), SINGLE),
        "sum of rows": (lambda: x.sum(1), lambda: a.sum(1), SINGLE),
        "std of rows": (lambda: x.std(1), lambda: a.std(1), SINGLE),
        "matmul": (lambda: x @ w, lambda: a @ m, SINGLE),
        "matmul, float16": (lambda: x16 @ w16, lambda: a16 @ m16, SINGLE),
        "chain of 2": (lambda: x * x + x, lambda: a * a + a, CHAIN),
        "chain of 5": (
            lambda: np.sqrt(x * x + y * y) / 2,
            lambda: cupy.sqrt(a * a + b * b) / 2,
            CHAIN,
        ),
    }
    if WORLD.size > 1:
        found["redistribution"] = lambda: x.redistribute([da.Shard(1)]), staged_transpose(a), STAGED
    return found


def softmax(_: object, x: cupy.ndarray) -> cupy.ndarray:
    """Of each row."""
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def programs(size: int) -> dict[str, tuple[Work, Work, float]]:
    """As `contenders`, for one program under both libraries. CuPy has no other ranks to meet."""
    found = {}
    for side in (size // 16, size // 4, size) if WORLD.size == 1 else ():
        x = da.random.default_rng(0).random((side, side), device="cuda")
        plain = cupy.array(x.to_local())
        for name, program in {"heat": heat, "CG": conjugate_gradients, "softmax": softmax}.items():
            found[f"{name}, {side}"] = (
                partial(program, None, x),
                partial(program, None, plain),
                SINGLE,
            )
    return found


def awaited(work: Work) -> Work:
    """`work`, then a wait for its kernels. Its result is kept until then, or it would not run."""
    return lambda: (work(), da.synchronize())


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
    for name, (ours, by_hand, target) in (contenders(args.size) | programs(args.size)).items():
        result = ours()
        result = result.to_local() if isinstance(result, da.DistArray) else result
        expected = cupy.asarray(by_hand())
        error = abs(cupy.asarray(result) - expected).max() / abs(expected).max()
        assert error < (1e-10 if expected.dtype == float else 1e-2), name
        del result, expected  # While the program holds a block, work on that array is not deferred.
        interleave({"warming up": awaited(ours)}, _WARMING_ROUNDS)
        times = interleave({"ours": awaited(ours), "by hand": awaited(by_hand)}, args.rounds)
        first, second = (format_seconds(statistics.median(series)) for series in times.values())
        ratio = ratio_quartiles(times["ours"], times["by hand"])[1]
        verdict = "  missed" * (ratio > target)
        da.print(f"{name:<16}{first:>12}{second:>12}{ratio:>8.2f}{target:>8.2f}{verdict}")
        missed += [name] * (ratio > target)
    if missed and args.strict:
        sys.exit(f"slower than the target: {', '.join(missed)}")


main()
