"""Heat spreading through a plate, by the plain NumPy slicing stencil.

mpirun -n 4 python examples/heat_equation.py [--size 256] [--steps 2000] [--output heat.png]
"""

import argparse

from matplotlib.figure import Figure
from tqdm import trange

import distarray as da


def initial_plate(n, np=da):
    """A cold plate with a hot edge and a hot disc."""
    u = np.zeros((n, n))
    axis = np.linspace(0, 1, n)
    u += 100.0 * ((axis[:, None] - 0.6) ** 2 + (axis - 0.4) ** 2 < 0.02)
    u[0] = 100.0
    return u


def step(u):
    """One explicit time step. Only the rows at the edges of the blocks move."""
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def draw(picture, title, path):
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(picture, cmap="inferno", extent=(0, 1, 1, 0)), label="temperature")
    axes.set_title(title)
    figure.savefig(path, dpi=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--output", default="heat.png")
    args = parser.parse_args()

    u = initial_plate(args.size)
    for _ in trange(args.steps, unit="step", disable=u.mesh.rank != 0):
        step(u)

    stride = max(args.size // 512, 1)  # Gather no more than the picture has pixels for.
    picture = u[::stride, ::stride].to_numpy(root=0)
    da.on_root(draw, picture, f"after {args.steps} steps on {u.mesh.size} ranks", args.output)
    da.print(f"mean temperature {u.mean():.6f}; picture in {args.output}")


if __name__ == "__main__":
    main()
