"""Recover two hidden fields from measurements, with the adjoints of ordinary solvers.

    mpirun -n 2 python examples/inverse_problem.py --size 48 --iterations 60

An aquifer's permeability is found from steady pressures, through a sparse solve. A plate's
conductivity is found from its temperatures, through explicit time steps in plain NumPy.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import distarray as da
from distarray.autodiff import checkpoint, value_and_grad
from distarray.scipy import optimize, sparse
from distarray.scipy.sparse import linalg

SMOOTHING = 1e-5
"""The weight of a permeability's roughness, which decides what the gauges leave open."""
RATE = 0.05
"""The time step over the square of the grid spacing. It is stable for conductivities below 5."""


def flow_matrix(permeability):
    """Darcy's law on a square grid of cells, with zero pressure beyond the edges."""
    n, wide = len(permeability), np.pad(permeability, 1, "edge")
    steps, eye = sparse.eye_array(n + 1, n) - sparse.eye_array(n + 1, n, k=-1), sparse.eye_array(n)
    down, across = sparse.kron(steps, eye, "csr"), sparse.kron(eye, steps, "csr")
    between_rows = sparse.diags_array((wide[1:, 1:-1] + wide[:-1, 1:-1]).ravel() / 2)
    between_columns = sparse.diags_array((wide[1:-1, 1:] + wide[1:-1, :-1]).ravel() / 2)
    return (down.T @ between_rows @ down + across.T @ between_columns @ across).tocsr()


def pressures(permeability, inflows):
    """For each of the `inflows`, the steady pressures at gauges in every other row and column."""
    matrix = flow_matrix(permeability)
    helper = linalg.block_jacobi(matrix)
    solved = [linalg.cg(matrix, inflow.ravel(), rtol=1e-9, M=helper)[0] for inflow in inflows]
    return [pressure.reshape(permeability.shape)[::2, ::2] for pressure in solved]


def pressure_misfit(log_permeability, inflows, measured):
    """How far the pressures are from the measurements, relative to those, plus the roughness."""
    found = pressures(np.exp(log_permeability), inflows)
    errors = [((p - m) ** 2).sum() / (m**2).sum() for p, m in zip(found, measured)]
    roughness = [(np.diff(log_permeability, axis=axis) ** 2).sum() for axis in (0, 1)]
    return 1e4 * (sum(errors) + SMOOTHING * sum(roughness))


def advance(u, conductivity, steps):
    """The temperatures `u` some explicit time steps later. The edges keep theirs."""
    u = u.copy()
    down = RATE / 2 * (conductivity[1:, 1:-1] + conductivity[:-1, 1:-1])
    across = RATE / 2 * (conductivity[1:-1, 1:] + conductivity[1:-1, :-1])
    for _ in range(steps):
        vertical = down * (u[1:, 1:-1] - u[:-1, 1:-1])
        horizontal = across * (u[1:-1, 1:] - u[1:-1, :-1])
        u[1:-1, 1:-1] += vertical[1:] - vertical[:-1] + horizontal[:, 1:] - horizontal[:, :-1]
    return u


def misfit(log_conductivity, starts, measured, steps):
    """How far the solver is from the measurements, which were taken every `steps` steps."""
    conductivity, total = np.exp(log_conductivity), 0
    for u, series in zip(starts, measured):
        for expected in series:
            u = checkpoint(advance)(u, conductivity, steps)
            total += ((u - expected) ** 2).sum()
    return total


def recover(name, objective, truth, iterations, *data):
    """The field `name` whose logarithm minimises `objective`. `truth` is only for the report."""
    steps = []

    def error(guess):
        """Relative to the whole deviation of the field from 1."""
        return np.linalg.norm(np.exp(guess) - truth) / np.linalg.norm(1 - truth)

    def report(intermediate_result):
        steps.append(intermediate_result.fun)
        if len(steps) == 1 or len(steps) % 10 == 0:
            found = error(intermediate_result.x)
            da.print(f"iteration {len(steps):3}: misfit {steps[-1]:.3e}, error {found:.3f}")

    result = optimize.minimize(
        value_and_grad(objective),
        np.zeros_like(truth),
        args=data,
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(np.log(0.2), np.log(4.5)),
        callback=report,
        options={"maxiter": iterations},
    )
    da.print(f"relative error of the recovered {name}: {error(result.x):.3f}")
    return np.exp(result.x)


def draw(path, truth, permeability, conductivity):
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    titles = "The hidden field", "Permeability from pressures", "Conductivity from temperatures"
    for axes, title, field in zip(
        figure.subplots(1, 3), titles, (truth, permeability, conductivity)
    ):
        image = axes.imshow(field, vmin=truth.min(), vmax=truth.max(), extent=(0, 1, 1, 0))
        axes.set_title(title)
    figure.colorbar(image)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=48)
    parser.add_argument("--steps", type=int, default=10, help="between two temperature readings")
    parser.add_argument("--iterations", type=int, default=60)
    parser.add_argument("--output", default="inverse_problem.png")
    args = parser.parse_args()

    rows, columns = da.indices((args.size, args.size), float, sparse=True)
    y, x = rows / (args.size - 1), np.asarray(columns) / (args.size - 1)
    truth = 1 + np.exp(-40 * ((x - 0.35) ** 2 + (y - 0.4) ** 2))
    truth -= 0.5 * np.exp(-60 * ((x - 0.7) ** 2 + (y - 0.65) ** 2))

    inflows = [np.sin(9 * x + 3 * y), np.cos(9 * y - 3 * x)]
    data = inflows, pressures(truth, inflows)
    permeability = recover("permeability", pressure_misfit, truth, args.iterations, *data)

    phase = 0.6 * (args.size - 1)
    starts = [np.sin(phase * (x + 0.4 * y)), np.cos(phase * (y - 0.3 * x))]
    measured = [[advance(u, truth, k * args.steps) for k in (1, 2)] for u in starts]
    data = starts, measured, args.steps
    conductivity = recover("conductivity", misfit, truth, args.iterations, *data)

    fields = [field.to_numpy(root=0) for field in (truth, permeability, conductivity)]
    da.on_root(draw, args.output, *fields)


if __name__ == "__main__":
    main()
