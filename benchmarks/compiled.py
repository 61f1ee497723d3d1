"""What an expert would write with Numba and mpi4py: fused loops, and no array made in them."""

import numba
import numpy as np

from benchmarks.by_hand import Ghosts, summed
from benchmarks.workload import STEPS

# Sums may be regrouped, or they would not be vectorised.
jit = numba.njit(fastmath={"reassoc"})


@jit
def _chain(a, b, out):
    for k in range(len(a)):
        out[k] = 2 * a[k] + b[k] * a[k]


def chain(comm, xp, a, b):
    out = np.empty_like(a)
    return lambda: _chain(a.ravel(), b.ravel(), out.ravel()) or out


@jit
def _distance(a, b):
    total = 0.0
    for k in range(len(a)):
        total += (a[k] - b[k]) ** 2
    return total


def distance(comm, xp, a, b):
    return lambda: summed(comm, np, _distance(a.ravel(), b.ravel()))


@jit
def _squared_gaps(a, mean):
    total = np.zeros_like(mean)
    for row in a:
        for j in range(len(row)):
            total[j] += (row[j] - mean[j]) ** 2
    return total


def deviation(comm, xp, a):
    rows = comm.size * len(a)

    def work():
        mean = summed(comm, np, a.sum(0)) / rows
        return np.sqrt(summed(comm, np, _squared_gaps(a, mean)) / rows)

    return work


@jit
def _smooth(u, new, centre, weight):
    for i in range(1, len(u) - 1):
        up, row, down, out = u[i - 1, 1:], u[i], u[i + 1, 1:], new[i, 1:]
        for j in range(len(row) - 2):
            out[j] = weight * (centre * row[j + 1] + up[j] + down[j] + row[j] + row[j + 2])


def stencil(comm, xp, u, new):
    ghosts = Ghosts(comm, np)
    u, new = ghosts.pad(u), ghosts.pad(new)

    def work():
        ghosts.exchange(u)
        _smooth(u, new, 0.0, 0.25)
        return ghosts.own(new)

    return work


def heat(comm, xp, start):
    ghosts = Ghosts(comm, np)
    start = ghosts.pad(start)
    pair = start.copy(), start.copy()

    def work():
        u, new = pair
        u[...] = new[...] = start
        for _ in range(STEPS):
            ghosts.exchange(u)
            _smooth(u, new, 1.0, 0.2)
            u, new = new, u
        return ghosts.own(u)

    return work


@jit
def _poisson_and_dot(p, q):
    total = 0.0
    for i in range(1, len(p) - 1):
        up, row, down, out = p[i - 1, 1:], p[i], p[i + 1, 1:], q[i, 1:]
        for j in range(len(row) - 2):
            out[j] = value = 4 * row[j + 1] - up[j] - down[j] - row[j] - row[j + 2]
            total += value * row[j + 1]
    return total


@jit
def _advance_and_dot(x, r, p, q, step):
    total = 0.0
    for k in range(len(x)):
        x[k] += step * p[k]
        r[k] = value = r[k] - step * q[k]
        total += value * value
    return total


@jit
def _turn(p, r, factor):
    for k in range(len(p)):
        p[k] = r[k] + factor * p[k]


def conjugate_gradients(comm, xp, b):
    ghosts = Ghosts(comm, np)
    b = ghosts.pad(b)
    x, r, p, q = (np.zeros_like(b) for _ in range(4))
    own_x, own_r, own_p, own_q = (ghosts.own(each).ravel() for each in (x, r, p, q))

    def work():
        x[...] = 0
        r[1:-1, 1:-1] = b[1:-1, 1:-1]
        p[...] = r
        residual = float(summed(comm, np, own_r @ own_r))
        for _ in range(STEPS):
            ghosts.exchange(p)
            step = residual / float(summed(comm, np, _poisson_and_dot(p, q)))
            part = _advance_and_dot(own_x, own_r, own_p, own_q, step)
            previous, residual = residual, float(summed(comm, np, part))
            _turn(own_p, own_r, residual / previous)
        return ghosts.own(x)

    return work
