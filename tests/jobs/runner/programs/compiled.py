import numba
import numpy as np
from checks import agreed, large, show
from numpy import zeros

WEIGHTS = np.array([0.25, 0.5, 0.25])


@numba.njit
def smooth(u):
    before = zeros(len(u))
    before[:] = u
    for i in range(1, len(u) - 1):
        u[i] = np.sum(before[i - 1 : i + 2] * WEIGHTS)
    return u


def table(x):
    return x.reshape(-1, 1) * x, np.random.random()


@numba.vectorize
def halved(value):
    return np.floor(value / 2)


u = np.arange(999.0) ** 2
assert smooth(u) is u
smooth(u[::2])
large(u, halved(u))
products, number = numba.njit(table)(WEIGHTS)
agreed(number)
show(u, halved(u), products)
