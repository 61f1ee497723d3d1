"""Lattice Boltzmann flow past a cylinder."""

import numpy as np

nx, ny, tau = 18, 9, 0.8
cx = np.array([0, 0, 1, 1, 1, 0, -1, -1, -1])
cy = np.array([0, 1, 1, 0, -1, -1, -1, 0, 1])
weights = np.array([4 / 9] + [1 / 9, 1 / 36] * 4)
X, Y = np.meshgrid(range(nx), range(ny))
solid = (X - nx / 4) ** 2 + (Y - ny / 2) ** 2 < (ny / 4) ** 2

f = np.ones((ny, nx, 9)) + 0.01 * np.random.default_rng(1).random((ny, nx, 9))
f[:, :, 3] += 1 + 0.2 * np.cos(2 * np.pi * X / nx)
f /= f.sum(2)[..., np.newaxis]

for _ in range(3):
    for i, ex, ey in zip(np.arange(9), cx, cy):
        f[:, :, i] = np.roll(np.roll(f[:, :, i], ex, axis=1), ey, axis=0)
    bounced = f[solid, :][:, [0, 5, 6, 7, 8, 1, 2, 3, 4]]
    rho = np.sum(f, 2)
    ux, uy = np.sum(f * cx, 2) / rho, np.sum(f * cy, 2) / rho
    equilibrium = np.zeros(f.shape)
    for i, w in enumerate(weights):
        cu = cx[i] * ux + cy[i] * uy
        equilibrium[:, :, i] = rho * w * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
    f += (equilibrium - f) / tau
    f[solid, :] = bounced

ux[solid] = uy[solid] = 0
vorticity = np.gradient(uy, axis=1) - np.gradient(ux, axis=0)
vorticity[solid] = np.nan
strongest = np.unravel_index(np.nanargmax(np.abs(vorticity).round(9)), vorticity.shape)
peak = vorticity[strongest]
