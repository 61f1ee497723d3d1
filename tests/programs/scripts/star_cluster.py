"""A leapfrog N-body integration, with its energy and the cluster's half-mass radius."""

import math

import numpy as np

rng = np.random.default_rng(2)
n, dt = 14, 0.01
mass = rng.uniform(0.5, 1.5, n)
pos, vel = rng.uniform(-1, 1, (n, 3)), rng.uniform(-0.2, 0.2, (n, 3))
vel -= np.average(vel, axis=0, weights=mass)


def acceleration(pos):
    apart = pos[None, :, :] - pos[:, None, :]
    r2 = (apart**2).sum(-1) + 0.01
    np.fill_diagonal(r2, np.inf)
    return np.einsum("ijk,ij,j->ik", apart, r2**-1.5, mass)


def energy():
    potential = 0.0
    for i in range(n - 1):
        potential -= np.sum(mass[i] * mass[i + 1 :] / np.linalg.norm(pos[i + 1 :] - pos[i], axis=1))
    return potential + 0.5 * mass @ (vel * vel).sum(axis=1)


history = [energy()]
track = np.empty((4, n, 3))
for step in range(len(track)):
    vel += acceleration(pos) * dt / 2
    pos += vel * dt
    vel += acceleration(pos) * dt / 2
    track[step] = pos
history.append(energy())

drift = np.diff(history) / abs(history[0])
spin = np.cross(pos, mass[:, None] * vel).sum(axis=0)
tilt = math.degrees(math.acos(spin[2] / math.hypot(*spin)))
radius = np.sqrt(np.square(pos).sum(1))
order = radius.argsort()
half_mass_radius = radius[order][np.searchsorted(np.cumsum(mass[order]), mass.sum() / 2)]
