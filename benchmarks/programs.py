"""Whole programs. Each hand-written version does the same arithmetic on a rank's rows."""

import numpy as np

from benchmarks.by_hand import Ghosts, summed, to_columns, to_rows
from benchmarks.gpt2 import GPT2
from benchmarks.workload import Workload

CLUSTERS, STEPS = 8, 10


def pca(lib, x):
    z = x - x.mean(0)
    z /= np.sqrt((z**2).mean(0))
    return np.linalg.eigvalsh(z.T @ z / (len(x) - 1))


def pca_by_hand(comm, xp, x):
    count = len(x) * comm.size

    def work():
        z = x - summed(comm, xp, x.sum(0)) / count
        z /= xp.sqrt(summed(comm, xp, (z**2).sum(0)) / count)
        return xp.linalg.eigvalsh(summed(comm, xp, z.T @ z) / (count - 1))

    return work


def _first_centres(features):
    return np.random.default_rng(1).random((CLUSTERS, features))


def kmeans(lib, x):
    centres = lib.replicated(_first_centres(x.shape[1]))
    for _ in range(STEPS // 2):
        labels = ((centres**2).sum(1) - 2 * (x @ centres.T)).argmin(1)
        members = (labels[:, None] == np.arange(CLUSTERS)).astype(float)
        centres = members.T @ x / np.maximum(members.sum(0), 1)[:, None]
    return centres


def kmeans_by_hand(comm, xp, x):
    def work():
        centres = xp.asarray(_first_centres(x.shape[1]))
        for _ in range(STEPS // 2):
            labels = ((centres**2).sum(1) - 2 * (x @ centres.T)).argmin(1)
            members = (labels[:, None] == xp.arange(CLUSTERS)).astype(float)
            sizes = xp.maximum(summed(comm, xp, members.sum(0)), 1)
            centres = summed(comm, xp, members.T @ x) / sizes[:, None]
        return centres

    return work


def _poisson(p, q):
    q[1:-1, 1:-1] = 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]


def _solve(xp, b, dot, exchange):
    """Conjugate gradients for Poisson's equation, with zero on the edges."""
    x, r, q = xp.zeros_like(b), xp.zeros_like(b), xp.zeros_like(b)
    r[1:-1, 1:-1] = b[1:-1, 1:-1]
    p, residual = r.copy(), dot(r, r)
    for _ in range(STEPS):
        exchange(p)
        _poisson(p, q)
        step = residual / dot(p, q)
        x += step * p
        r -= step * q
        previous, residual = residual, dot(r, r)
        p = r + residual / previous * p
    return x


def conjugate_gradients_by_hand(comm, xp, b):
    ghosts = Ghosts(comm, xp)
    b = ghosts.pad(b)

    def dot(u, v):
        return summed(comm, xp, xp.vdot(ghosts.own(u), ghosts.own(v)))

    return lambda: ghosts.own(_solve(xp, b, dot, ghosts.exchange))


def _diffuse(start, exchange):
    u, new = start.copy(), start.copy()
    for _ in range(STEPS):
        exchange(u)
        new[1:-1, 1:-1] = 0.2 * (
            u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        )
        u, new = new, u
    return u


def heat_by_hand(comm, xp, start):
    ghosts = Ghosts(comm, xp)
    start = ghosts.pad(start)
    return lambda: ghosts.own(_diffuse(start, ghosts.exchange))


def autocorrelation(lib, x):
    spectrum = np.fft.fftn(x)
    return np.fft.ifftn(spectrum.real**2 + spectrum.imag**2).real


def autocorrelation_by_hand(comm, xp, x):
    def work():
        spectrum = xp.fft.fft(to_columns(comm, xp, xp.fft.fft2(x)), axis=0)
        power = spectrum.real**2 + spectrum.imag**2
        return xp.fft.ifft2(to_rows(comm, xp, xp.fft.ifft(power, axis=0))).real

    return work


def _nothing(_):
    pass


def _program(name, shapes, program, by_hand, axis=0):
    return Workload(name, shapes, program, by_hand, axis, fuses=True, peers=False)


PROGRAMS = [
    _program("PCA", lambda n: [(n * n // 64, 64)], pca, pca_by_hand, None),
    _program("k-means", lambda n: [(n * n // 32, 16)], kmeans, kmeans_by_hand, None),
    _program(
        "conjugate gradients",
        lambda n: [(n, n // 2)],
        lambda lib, b: _solve(np, b, np.vdot, _nothing),
        conjugate_gradients_by_hand,
    ),
    _program(
        "heat equation", lambda n: [(n, n // 2)], lambda lib, u: _diffuse(u, _nothing), heat_by_hand
    ),
    _program("3-D FFT", lambda n: [(n // 32,) * 3], autocorrelation, autocorrelation_by_hand),
    GPT2,
]
