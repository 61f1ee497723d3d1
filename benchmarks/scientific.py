"""Compare `distarray.scipy` with serial SciPy, and with PETSc and Heat where they are installed.

mpirun -n 2 python -m benchmarks.scientific
"""

import argparse
import statistics
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import scipy.fft
import scipy.ndimage
from threadpoolctl import threadpool_limits

import distarray as da
from benchmarks.timing import WORLD, format_seconds, interleave, ratio_quartiles
from distarray.scipy import fft, ndimage, sparse

OURS = "distarray"
ITERATIONS = 40


def compare(title, contenders, args, *, alone=(), per=1):
    """Print each contender's time, and ours as a multiple of it."""
    times = interleave(contenders, args.rounds, alone=alone, seconds=args.seconds)
    da.print(title)
    for name, seconds in times.items():
        low, middle, high = ratio_quartiles(times[OURS], seconds)
        ratio = (
            "" if name == OURS else f"   ours takes {middle:.2f} of it ({low:.2f} to {high:.2f})"
        )
        da.print(f"  {name:10} {format_seconds(statistics.median(seconds) / per):>10}{ratio}")


def petsc_cg(a, b):
    """PETSc's conjugate gradients on the same rows, without a preconditioner."""
    petsc, block = import_module("petsc4py.PETSc"), a.to_local()
    sizes = (block.shape[0], a.shape[0])
    matrix = petsc.Mat().createAIJ((sizes, sizes), csr=(block.indptr, block.indices, block.data))
    x, sides = matrix.createVecs()
    sides.array[:] = b.to_local()
    solver = petsc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("none")
    solver.setTolerances(rtol=0, atol=0, divtol=1e300, max_it=ITERATIONS)

    def solve():
        solver.solve(sides, x)
        return x.array

    return solve


def conjugate_gradients(args):
    n = args.grid
    second = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    a, b = sparse.kronsum(second, second), da.random.default_rng(0).random(n * n)

    def solve():
        return sparse.linalg.cg(a, b, rtol=0, maxiter=ITERATIONS)[0].to_local()

    contenders, x = {OURS: solve}, solve()
    if find_spec("petsc4py"):
        contenders["PETSc"] = petsc_cg(a, b)
        np.testing.assert_allclose(contenders["PETSc"](), x, rtol=1e-7)
    compare(f"An iteration of cg on a {n} x {n} grid", contenders, args, per=ITERATIONS)
    with da.trace_communication() as trace:
        solve()
    da.print(f"  rank 0 receives {trace.bytes_received // ITERATIONS} bytes; a row has {8 * n}")


def against_scipy(ours, theirs, args, dtype=np.float64, **options):
    x = da.random.default_rng(0).random((args.size, args.size)).astype(dtype)
    whole, result = x.to_numpy(root=0), ours(x, **options).to_numpy(root=0)
    if WORLD.rank == 0:
        tolerance = 1e-8 if dtype is np.float64 else 1e-5 * args.size
        np.testing.assert_allclose(result, theirs(whole, **options), atol=tolerance)
    contenders = {
        OURS: lambda: ours(x, **options).wait(),
        "SciPy": partial(theirs, whole, **options),
    }
    title = f"{theirs.__name__} of {args.size} x {args.size}, {x.dtype}"
    compare(title, contenders, args, alone=["SciPy"])


def eigh(args):
    x = da.random.default_rng(0).random((args.order, args.order))
    x = x + x.T
    whole = x.to_numpy()

    def ours():
        with da.config.override(gather_limit=0):
            return np.linalg.eigh(x)

    contenders = {OURS: ours, "NumPy": partial(np.linalg.eigh, whole)}
    values, vectors = (each.to_numpy() for each in ours())
    np.testing.assert_allclose(whole @ vectors, vectors * values, atol=1e-10)
    if find_spec("heat"):
        heat, torch = import_module("heat"), import_module("torch")
        torch.set_num_threads(1)
        contenders["Heat"] = partial(heat.linalg.eigh, heat.array(torch.from_numpy(whole), split=0))
    compare(f"eigh of order {args.order}", contenders, args, alone=["NumPy"])


PARTS = {
    "cg": conjugate_gradients,
    "gaussian_filter": partial(
        against_scipy, ndimage.gaussian_filter, scipy.ndimage.gaussian_filter, sigma=2
    ),
    "dctn": partial(against_scipy, fft.dctn, scipy.fft.dctn),
    "fft2": partial(against_scipy, fft.fft2, scipy.fft.fft2, dtype=np.float32),
    "ifft2": partial(against_scipy, fft.ifft2, scipy.fft.ifft2, dtype=np.complex64),
    "rfft2": partial(against_scipy, fft.rfft2, scipy.fft.rfft2, dtype=np.float32),
    "eigh": eigh,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--grid", type=int, default=2000, help="points along a side, for cg")
    parser.add_argument("--size", type=int, default=4096, help="of what is filtered or transformed")
    parser.add_argument("--order", type=int, default=2000, help="of the matrix for eigh")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=10, help="for each contender, at most")
    args = parser.parse_args()
    threadpool_limits(1)
    da.print(f"{WORLD.size} ranks of one thread")
    for name in args.parts:
        PARTS[name](args)


if __name__ == "__main__":
    main()
