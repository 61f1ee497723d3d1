"""Whole programs. Each hand-written version does the same arithmetic on a rank's rows."""

from functools import partial

import numpy as np

from benchmarks.by_hand import Ghosts, Transposer, five_points, summed, transformed
from benchmarks.gpt2 import GPT2
from benchmarks.workload import CHAIN_TARGETS, MOVEMENT_TARGETS, STEPS, Workload

CLUSTERS = 8


def pca(lib, x):
    z = x - x.mean(0)
    z /= np.sqrt((z**2).mean(0))
    return np.linalg.eigvalsh(z.T @ z / (len(x) - 1))


def pca_by_hand(comm, xp, x):
    count, z = len(x) * comm.size, xp.empty_like(x)

    def work():
        xp.subtract(x, summed(comm, xp, x.sum(0)) / count, out=z)
        xp.divide(z, xp.sqrt(summed(comm, xp, xp.einsum("ij,ij->j", z, z)) / count), out=z)
        small = summed(comm, xp, z.T @ z) / (count - 1)  # Too small to repay a GPU's solver.
        return xp.asarray(np.linalg.eigvalsh(small if xp is np else small.get()))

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
    scores, members = xp.empty((2, len(x), CLUSTERS))

    def work():
        centres = xp.asarray(_first_centres(x.shape[1]))
        for _ in range(STEPS // 2):
            xp.matmul(x, -2 * centres.T, out=scores)
            labels = xp.add(scores, (centres**2).sum(1), out=scores).argmin(1)
            xp.take(xp.eye(CLUSTERS), labels, 0, members)
            sizes = xp.maximum(summed(comm, xp, xp.bincount(labels, minlength=CLUSTERS)), 1)
            centres = summed(comm, xp, members.T @ x) / sizes[:, None]
        return centres

    return work


def conjugate_gradients(lib, b):
    """For Poisson's equation, with zero on the edges."""
    x, r, q = np.zeros_like(b), np.zeros_like(b), np.zeros_like(b)
    r[1:-1, 1:-1] = b[1:-1, 1:-1]
    p, residual = r.copy(), np.vdot(r, r)
    for _ in range(STEPS):
        q[1:-1, 1:-1] = 4 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:]
        step = residual / np.vdot(p, q)
        x += step * p
        r -= step * q
        previous, residual = residual, np.vdot(r, r)
        p = r + residual / previous * p
    return x


def conjugate_gradients_by_hand(comm, xp, b):
    ghosts = Ghosts(comm, xp)
    b = ghosts.pad(b)
    x, r, p, q, spare = (xp.zeros_like(b) for _ in range(5))

    def dot(u, v):
        return summed(comm, xp, xp.vdot(ghosts.own(u), ghosts.own(v)))

    def work():
        x[...] = 0
        r[1:-1, 1:-1] = b[1:-1, 1:-1]
        p[...], residual = r, dot(r, r)
        for _ in range(STEPS):
            ghosts.exchange(p)
            inner = xp.multiply(4, p[1:-1, 1:-1], out=q[1:-1, 1:-1])
            for term in (p[:-2, 1:-1], p[2:, 1:-1], p[1:-1, :-2], p[1:-1, 2:]):
                inner -= term
            step = residual / dot(p, q)
            xp.add(x, xp.multiply(step, p, out=spare), out=x)
            xp.subtract(r, xp.multiply(step, q, out=spare), out=r)
            previous, residual = residual, dot(r, r)
            xp.add(r, xp.multiply(residual / previous, p, out=p), out=p)
        return ghosts.own(x)

    return work


def heat(lib, start):
    u, new = start.copy(), start.copy()
    for _ in range(STEPS):
        new[1:-1, 1:-1] = 0.2 * (
            u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        )
        u, new = new, u
    return u


def heat_by_hand(comm, xp, start):
    ghosts = Ghosts(comm, xp)
    start = ghosts.pad(start)
    pair = start.copy(), start.copy()

    def work():
        u, new = pair
        u[...] = new[...] = start
        for _ in range(STEPS):
            ghosts.exchange(u)
            five_points(xp, u, new, True, 0.2)
            u, new = new, u
        return ghosts.own(u)

    return work


def autocorrelation(lib, x):
    spectrum = np.fft.fftn(x)
    return np.fft.ifftn(spectrum.real**2 + spectrum.imag**2).real


def autocorrelation_by_hand(comm, xp, x):
    transposer, rows = Transposer(comm, xp, x.shape, complex), xp.empty(x.shape, complex)

    def work():
        transformed(xp, "fft", transformed(xp, "fft", x, 2, rows), 1, rows)
        columns = transposer.to_columns(rows)
        transformed(xp, "fft", columns, 0, columns)
        real, imag = (xp.square(part, out=part) for part in (columns.real, columns.imag))
        real += imag
        imag[...] = 0
        transformed(xp, "ifft", columns, 0, columns)
        transposer.to_rows(rows)
        return transformed(xp, "ifft", transformed(xp, "ifft", rows, 2, rows), 1, rows).real

    return work


_program = partial(Workload, peers=False)

PROGRAMS = [
    _program("PCA", lambda n: [(n * n // 64, 64)], pca, pca_by_hand, None),
    _program("k-means", lambda n: [(n * n // 32, 16)], kmeans, kmeans_by_hand, None),
    _program(
        "conjugate gradients",
        lambda n: [(n, n)],
        conjugate_gradients,
        conjugate_gradients_by_hand,
        compiled="conjugate_gradients",
        targets=CHAIN_TARGETS,
    ),
    _program(
        "heat equation",
        lambda n: [(n, n)],
        heat,
        heat_by_hand,
        compiled="heat",
        targets=CHAIN_TARGETS,
    ),
    _program(
        "3-D FFT",
        lambda n: [(n // 32,) * 3],
        autocorrelation,
        autocorrelation_by_hand,
        targets=MOVEMENT_TARGETS,
    ),
    GPT2,
]
