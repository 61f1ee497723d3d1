from collections import namedtuple

import numba.experimental
import numpy as np
from checks import large, show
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


@numba.experimental.jitclass([("cells", numba.float64[:])])
class Grid:
    def __init__(self, cells):
        self.cells = cells

    def warm(self):
        self.cells += np.ones(len(self.cells))


u = np.arange(999.0) ** 2
assert np.shares_memory(smooth(u), u)
smooth(u[::2])
large(u)
products, _ = numba.njit(table)(WEIGHTS)
grid = Grid(u)
u *= 2
grid.warm()
show(u, halved(u), products)
State = namedtuple("State", "position speed")
show(numba.njit(lambda state: state.position[3] + state.speed[4])(State(u + 1, u + 2)))
