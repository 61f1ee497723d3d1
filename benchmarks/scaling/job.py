"""One job of the scaling benchmark. It prints what a step takes, in distarray and by hand.

Under `tests.stand_in` the time is one rank's own, and the step's messages are listed beside it.
"""

import json
import statistics
import sys
import time
from itertools import product

import numba
import numpy as np
from mpi4py import MPI

import distarray as da

WORLD = MPI.COMM_WORLD
STEPS, WARM_ROUNDS = 10, 12


def with_distarray(n):
    """NumPy's program, with default settings."""
    fields = [da.ones((n, n, n)), da.ones((n, n, n))]

    def run():
        u, v = fields
        for _ in range(STEPS):
            v[1:-1, 1:-1, 1:-1] = (
                u[2:, 1:-1, 1:-1]
                + u[:-2, 1:-1, 1:-1]
                + u[1:-1, 2:, 1:-1]
                + u[1:-1, :-2, 1:-1]
                + u[1:-1, 1:-1, 2:]
                + u[1:-1, 1:-1, :-2]
            ) * (1 / 6)
            u, v = v, u
        da.synchronize()

    return run


@numba.njit
def _smooth(u, v):
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            for k in range(1, u.shape[2] - 1):
                across = u[i + 1, j, k] + u[i - 1, j, k] + u[i, j + 1, k] + u[i, j - 1, k]
                v[i, j, k] = (across + u[i, j, k + 1] + u[i, j, k - 1]) * (1 / 6)


def _cube(ranks):
    """The grid of ranks whose blocks have least surface."""
    divisors = [k for k in range(ranks, 0, -1) if ranks % k == 0]
    pairs = [(a, b) for a, b in product(divisors, repeat=2) if ranks % (a * b) == 0]
    return min([(a, b, ranks // a // b) for a, b in pairs], key=sum)


def by_hand(n):
    """Cubic blocks with a layer of ghosts, persistent requests and a compiled loop."""
    grid = _cube(WORLD.size)
    here = np.unravel_index(WORLD.rank, grid)
    shape = [(n - 2) * (k + 1) // parts - (n - 2) * k // parts for k, parts in zip(here, grid)]
    fields, faces, requests = [np.ones(np.add(shape, 2)) for _ in range(2)], [], []
    for axis, (step, own, ghost) in product(range(3), [(-1, 1, 0), (1, -2, -1)]):
        there = np.add(here, step * np.eye(3, dtype=int)[axis])
        if 0 <= there[axis] < grid[axis]:
            peer = int(np.ravel_multi_index(there, grid))
            going, coming = np.ones((2, *np.delete(shape, axis)))
            keys = [
                tuple(at if k == axis else slice(1, -1) for k in range(3)) for at in (own, ghost)
            ]
            faces.append((*keys, going, coming))
            requests += [WORLD.Recv_init(coming, peer), WORLD.Send_init(going, peer)]

    def run():
        u, v = fields
        for _ in range(STEPS):
            for own, _, going, _ in faces:
                going[...] = u[own]
            MPI.Prequest.Startall(requests)
            MPI.Request.Waitall(requests)
            for _, ghost, _, coming in faces:
                u[ghost] = coming
            _smooth(u, v)
            u, v = v, u

    return run


def timed(run):
    """The seconds of a step, on the slowest rank, and its messages if MPI is the stand-in."""
    log = getattr(MPI, "LOG", None)
    WORLD.Barrier()
    if log is not None:
        log.clear()
        log.seconds = 0
    start = time.perf_counter()
    run()
    seconds = time.perf_counter() - start
    if log is None:
        return max(WORLD.allgather(seconds)) / STEPS, []
    return (seconds - log.seconds) / STEPS, list(log)


def main(n, rounds):
    contenders = {"distarray": with_distarray(n), "by hand": by_hand(n)}
    for run in [*contenders.values()] * min(WARM_ROUNDS, rounds):
        run()
    taken = [{name: timed(run) for name, run in contenders.items()} for _ in range(rounds)]
    if WORLD.rank == 0 or hasattr(MPI, "LOG"):
        results = {
            name: {
                "seconds": statistics.median([each[name][0] for each in taken]),
                "messages": taken[-1][name][1],
                "steps": STEPS,
            }
            for name in contenders
        }
        print(json.dumps(results))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
