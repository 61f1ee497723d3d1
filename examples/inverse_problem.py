"""Recover a plate's conductivity from its temperatures, with the adjoint of a plain NumPy solver.

mpirun -n 2 python examples/inverse_problem.py --size 48 --iterations 60
"""

import argparse

import numpy as np

import distarray as da
from distarray.autodiff import checkpoint, value_and_grad

RATE = 0.05
"""The time step over the square of the grid spacing. It is stable for conductivities below 5."""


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


def minimise(value_and_slope, x, iterations, memory=10):
    """Yield the points and values that L-BFGS passes, with a backtracking line search."""
    (value, slope), history = value_and_slope(x), []
    for _ in range(iterations):
        direction, weights = -slope, []
        for s, y, curvature in history[::-1]:
            weights.append(np.vdot(s, direction) / curvature)
            direction = direction - weights[-1] * y
        if history:
            direction = direction * (history[-1][2] / np.vdot(history[-1][1], history[-1][1]))
        for (s, y, curvature), weight in zip(history, weights[::-1]):
            direction = direction + (weight - np.vdot(y, direction) / curvature) * s
        if not (largest := abs(direction).max()):
            return
        step = direction * min(1, 0.25 / largest)
        for _ in range(20):
            new_value, new_slope = value_and_slope(x + step)
            if new_value <= value + 1e-4 * np.vdot(slope, step):
                break
            step = step / 2
        if (curvature := np.vdot(step, new_slope - slope)) > 0:
            history = [*history[1 - memory :], (step, new_slope - slope, curvature)]
        x, value, slope = x + step, new_value, new_slope
        yield x, value


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=48)
    parser.add_argument("--steps", type=int, default=10, help="between two measurements")
    parser.add_argument("--iterations", type=int, default=60)
    args = parser.parse_args()

    rows, columns = da.indices((args.size, args.size), float, sparse=True)
    y, x = rows / (args.size - 1), np.asarray(columns) / (args.size - 1)
    truth = 1 + np.exp(-40 * ((x - 0.35) ** 2 + (y - 0.4) ** 2))
    truth -= 0.5 * np.exp(-60 * ((x - 0.7) ** 2 + (y - 0.65) ** 2))
    phase = 0.6 * (args.size - 1)
    starts = [np.sin(phase * (x + 0.4 * y)), np.cos(phase * (y - 0.3 * x))]
    measured = [[advance(u, truth, k * args.steps) for k in (1, 2)] for u in starts]

    def error(guess):
        """Relative to the whole deviation of the conductivity from 1."""
        return np.linalg.norm(np.exp(guess) - truth) / np.linalg.norm(1 - truth)

    def value_and_slope(guess):
        return value_and_grad(misfit)(guess, starts, measured, args.steps)

    guess = np.zeros_like(truth)
    points = minimise(value_and_slope, guess, args.iterations)
    for number, (guess, value) in enumerate(points, 1):
        if number == 1 or number % 10 == 0:
            da.print(f"iteration {number:3}: misfit {value:.3e}, error {error(guess):.3f}")
    da.print(f"relative error of the recovered conductivity: {error(guess):.3f}")


if __name__ == "__main__":
    main()
