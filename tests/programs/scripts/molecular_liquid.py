"""A Lennard-Jones liquid: Metropolis moves, the pair distribution, and an Arrhenius fit."""

import numpy as np

rng, box = np.random.default_rng(10), 3.6
atoms = np.zeros(27, dtype=[("position", float, 3), ("charge", "f4"), ("moves", int)])
atoms["position"] = np.indices((3, 3, 3)).reshape(3, -1).T * box / 3
atoms["charge"][::2] = 1
position = atoms["position"]
position += rng.uniform(-0.05, 0.05, position.shape)


def energy_of(index):
    apart = np.delete(position, index, axis=0) - position[index]
    apart -= box * np.rint(apart / box)
    inverse6 = np.sum(apart**2, axis=1) ** -3
    return 4 * np.sum(inverse6**2 - inverse6)


accepted = 0
for index in range(0, len(atoms), 4):
    old, old_energy = position[index].copy(), energy_of(index)
    position[index] = (old + 0.2 * (rng.random(3) - 0.5)) % box
    if rng.random() < np.exp(min(0, old_energy - energy_of(index))):
        accepted += 1
        atoms["moves"][index] += 1
    else:
        position[index] = old
position[[0, 5]] = position[[5, 0]]

i, j = np.triu_indices(len(atoms), k=1)
apart = (position[i] - position[j] + box / 2) % box - box / 2
pairs, radii = np.histogram(np.linalg.norm(apart, axis=-1), np.linspace(0.5, box / 2, 7))
distribution = pairs / np.diff(4 / 3 * np.pi * radii**3) * box**3 / len(i)
dipole = np.tensordot(atoms["charge"], position, 1)
moves = np.array(atoms["moves"].tolist())
del atoms

kelvin = np.geomspace(250, 500, 9)
rate = 1e3 * np.exp(-1800 / kelvin) * (1 + 0.01 * np.cos(kelvin))
q, r = np.linalg.qr(np.vander(1e3 / kelvin, 2))
barrier, prefactor = np.linalg.inv(r) @ q.T @ np.log(rate)
del q, r  # Their signs are arbitrary.
