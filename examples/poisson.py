"""Poisson's equation on the unit square, by conjugate gradients on a sparse matrix.

    mpirun -n 4 python examples/poisson.py --size 1000 --preconditioner block

Each rank builds its own rows of the matrix. An iteration swaps one row of the grid with each
neighbour, and adds up a few numbers.
"""

import argparse

import distarray as np
from distarray.scipy import sparse
from distarray.scipy.sparse import linalg

PRECONDITIONERS = {"none": lambda a: None, "jacobi": linalg.jacobi, "block": linalg.block_jacobi}


def laplacian(n):
    """Minus the five-point Laplacian on n by n inner points, with zero on the boundary."""
    second = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(n, n))
    return sparse.kronsum(second, second, format="csr") * (n + 1) ** 2


def problem(n):
    """A right-hand side, and the solution of the differential equation for it."""
    points = np.arange(1, n + 1) / (n + 1)
    x, y = np.meshgrid(points, points, indexing="ij")
    bump, wave = x * (1 - x) * np.exp(x), np.sin(np.pi * y) + np.sin(3 * np.pi * y)
    curvature = np.pi**2 * (np.sin(np.pi * y) + 9 * np.sin(3 * np.pi * y))
    return (x * (x + 3) * np.exp(x) * wave + bump * curvature).ravel(), (bump * wave).ravel()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=300, help="points along each side")
    parser.add_argument("--preconditioner", choices=PRECONDITIONERS, default="none")
    parser.add_argument("--rtol", type=float, default=1e-8)
    options = parser.parse_args()

    a, (b, exact) = laplacian(options.size), problem(options.size)
    m, steps = PRECONDITIONERS[options.preconditioner](a), []
    with np.trace_communication() as trace:
        u, info = linalg.cg(a, b, rtol=options.rtol, M=m, callback=lambda _: steps.append(None))
    if info:
        raise SystemExit(f"no convergence in {info} iterations")
    np.print(f"{a.shape[0]} unknowns, {a.nnz} entries, {len(steps)} iterations")
    np.print(f"relative residual: {np.linalg.norm(b - a @ u) / np.linalg.norm(b):.2e}")
    np.print(f"largest error: {abs(u - exact).max():.3e}")
    np.print(f"rank 0 received {trace.bytes_received // len(steps)} bytes an iteration")


if __name__ == "__main__":
    main()
