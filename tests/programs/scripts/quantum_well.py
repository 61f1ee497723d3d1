"""Bound states of a double well, and a wave packet moved by the split-step method."""

import numpy as np

n, dt = 32, 0.02
x, dx = np.linspace(-6, 6, n, endpoint=False, retstep=True)
potential = np.piecewise(x, [abs(x) < 1, abs(x) > 4], [lambda s: 2 - 2 * s**2, 9, 0])

kinetic = (2 * np.eye(n) - np.eye(n, k=1) - np.diag(np.ones(n - 1), -1)) / (2 * dx**2)
hamiltonian = kinetic + np.diag(potential)
state = np.exp(-(x**2))
for _ in range(3):
    state = np.linalg.solve(hamiltonian, state)
    state /= np.linalg.norm(state)
ground = state @ hamiltonian @ state

k = 2 * np.pi * np.fft.fftfreq(n, dx)
psi = np.exp(-((x + 2.5) ** 2) + 2j * x)
psi /= np.sqrt(np.trapezoid(np.abs(psi) ** 2, x))
centres = []
for _ in range(4):
    psi *= np.exp(-0.5j * dt * potential)
    psi = np.fft.ifft(np.exp(-0.5j * dt * k**2) * np.fft.fft(psi))
    psi *= np.exp(-0.5j * dt * potential)
    centres.append(np.vdot(psi, x * psi).real * dx)
speed = np.mean(np.diff(np.array(centres))) / dt
phase = np.unwrap(np.angle(psi[5:14]))
tunnelled = (psi.conj() * psi).real[x > 0].sum() * dx

sigma_x, sigma_z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
spins = np.kron(sigma_z, sigma_z) + 0.5 * (
    np.kron(sigma_x, np.eye(2)) + np.kron(np.eye(2), sigma_x)
)
moment = np.trace(np.linalg.matrix_power(spins, 4))
