"""Viscous Burgers flow in a periodic cube, by a pseudo-spectral method on a 2-D mesh of ranks.

    mpirun -n 4 python examples/spectral_solver.py --size 64

The velocity is the gradient of a potential that obeys ``phi_t = nu lap(phi) - |grad phi|^2 / 2``.
The Cole-Hopf substitution ``phi = -2 nu log(theta)`` turns that into the heat equation, which gives
an exact solution to check against.
"""

import argparse
from math import isqrt

import numpy as np

import distarray as da


def squarest_mesh():
    """All ranks in two dimensions, as near to a square as their number allows."""
    ranks = da.default_mesh().size
    rows = max(k for k in range(1, isqrt(ranks) + 1) if ranks % k == 0)
    return da.DeviceMesh((rows, -1), ("x", "y"))


def exact(n, viscosity, time, mesh):
    """The potential at `time`, in pencils: each rank has whole lines along z."""
    wave = np.cos(2 * np.pi * np.arange(n) / n)
    theta = da.full((n, n, n), 0.5 * np.exp(-3 * viscosity * time), mesh=mesh)
    theta = 1 + theta * wave[:, None, None] * wave[:, None] * wave
    return -2 * viscosity * np.log(theta)


def advance(potential, viscosity, duration, steps):
    """Heun's method with an integrating factor, so that diffusion is exact."""
    n, dt = len(potential), duration / steps
    full, half = np.fft.fftfreq(n, 1 / n), np.fft.rfftfreq(n, 1 / n)
    wavenumbers = full[:, None, None], full[:, None], half
    spectrum = np.fft.rfftn(potential)
    # A spectrum is sharded along other axes than its field. Built like it, this never has to move.
    squares = sum((k**2 for k in wavenumbers), np.zeros_like(spectrum, float))
    decay = np.exp(-viscosity * dt * squares)

    def steepening(modes):
        gradient = (np.fft.irfftn(1j * k * modes) for k in wavenumbers)
        return np.fft.rfftn(-0.5 * sum(component**2 for component in gradient))

    for _ in range(steps):
        slope = steepening(spectrum)
        guess = decay * (spectrum + dt * slope)
        spectrum = decay * (spectrum + dt / 2 * slope) + dt / 2 * steepening(guess)
    return np.fft.irfftn(spectrum)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=32, help="points along each edge (even)")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--time", type=float, default=0.5)
    parser.add_argument("--viscosity", type=float, default=0.2)
    args = parser.parse_args()
    if args.size % 2:
        parser.error("--size must be even")

    mesh = squarest_mesh()
    start = exact(args.size, args.viscosity, 0, mesh)
    with da.trace_communication() as trace:
        end = advance(start, args.viscosity, args.time, args.steps)
    error = abs(end - exact(args.size, args.viscosity, args.time, mesh)).max()
    da.print(f"mesh {mesh.shape}, {len(trace.events)} transposes")
    da.print(f"largest error {error:.6e}")


if __name__ == "__main__":
    main()
