"""Workloads of a fixed size a rank, and what one rank spends on them. It prints that as JSON.

It runs under mpirun and under `tests.stand_in` alike. Arguments name the workloads; default: all.
"""

import json
import sys
import tracemalloc

import numpy as np

import distarray as da
from distarray.arrays.registry import routine_for
from distarray.layout.caches import clear_caches
from tests.stand_in import calls_of, inner_rank

RANKS = da.default_mesh().size
CUBE, SQUARE = (round(32 * RANKS ** (1 / 3)),) * 3, (round(128 * RANKS**0.5),) * 2
LINE = 4096 * RANKS
WORKLOADS = {}


def workload(make):
    """`make` sets the arrays up, and returns a step."""
    WORKLOADS[make.__name__] = make
    return make


def smoothed(u):
    """The sum of each inner element's neighbours."""
    inner = [slice(1, -1)] * u.ndim
    sides = [slice(2, None), slice(-2)]
    terms = [u[(*inner[:k], side, *inner[k + 1 :])] for k in range(u.ndim) for side in sides]
    return sum(terms[1:], terms[0])


def stencil(u):
    def step():
        u[(slice(1, -1),) * u.ndim] = smoothed(u) / (2 * u.ndim)

    return step


@workload
def stencil_1d():
    return stencil(da.ones(LINE))


@workload
def stencil_2d():
    return stencil(da.ones(SQUARE))


@workload
def stencil_3d():
    return stencil(da.ones(CUBE))


@workload
def stencil_on_a_named_mesh():
    columns = max(k for k in range(1, RANKS) if k * k <= RANKS and RANKS % k == 0)
    return stencil(da.ones(SQUARE, mesh=da.DeviceMesh((-1, columns))))


@workload
def staggered_grid():
    n = SQUARE[0]
    h, u, v = da.ones((n, n)), da.ones((n + 1, n)), da.ones((n, n + 1))

    def step():
        u[1:-1] -= 0.1 * (h[1:] - h[:-1])
        v[:, 1:-1] -= 0.1 * (h[:, 1:] - h[:, :-1])
        h[...] -= 0.1 * (u[1:] - u[:-1] + v[:, 1:] - v[:, :-1])

    return step


@workload
def periodic_field_of_coordinates():
    x = da.linspace(0, 1, SQUARE[0])
    u = np.sin(x)[:, None] * np.cos(x)
    return lambda: np.roll(u, 1, 0) + np.roll(u, -1, 1)


@workload
def conjugate_gradients():
    x, r, p, q = (da.ones(SQUARE) for _ in range(4))

    def step():
        q[1:-1, 1:-1] = 5 * p[1:-1, 1:-1] - smoothed(p)
        alpha = np.vdot(r, r) / np.vdot(p, q)
        x[...] += alpha * p
        r[...] -= 1e-3 * alpha * q
        p[...] = r + 1e-3 * p

    return step


@workload
def new_slices():
    x, starts = da.ones(LINE), iter(range(1, 100))
    return lambda: x[(k := next(starts)) :] - x[:-k]


@workload
def reductions():
    x, u = da.ones(LINE), da.ones(CUBE)
    return lambda: (x.sum(), x.max(), x.argmax(), x.std(), u.min(), u.argmin(), (x > 0).any())


@workload
def masks():
    x, limits = da.arange(LINE) % 4096, iter(range(100, 200))
    return lambda: x[x < next(limits)].sum()


@workload
def nearby_indices():
    x, indices = da.ones(LINE), np.maximum(da.arange(LINE) - 3, 0)
    return lambda: np.add.at(x, indices, x[indices])


@workload
def deposit():
    cells = da.arange(8 * LINE)
    return lambda: np.bincount(cells, minlength=len(cells))


@workload
def reshape():
    x = da.ones(LINE)
    return lambda: x[3:-5].reshape(-1, 8)


@workload
def sort():
    x = np.sin(da.arange(LINE))
    return lambda: (np.sort(x), np.argsort(x))


@workload
def filter_with_wrapping():
    from distarray.scipy import ndimage

    x = da.ones(LINE)
    return lambda: ndimage.maximum_filter(x, 5, mode="wrap")


@workload
def overlap():
    u = da.ones(LINE)
    return lambda: da.map_overlap(np.sqrt, u, depth=1, boundary="wrap")


@workload
def objects():
    return lambda: da.default_mesh().collective.all_gather_objects(None)


@workload
def fft():
    u = da.ones(CUBE)
    return lambda: np.fft.irfftn(np.fft.rfftn(u))


@workload
def product():
    a = da.ones((SQUARE[0] // 2,) * 2)
    return lambda: a @ a


@workload
def product_of_slabs():
    a = da.ones((SQUARE[0] // 2,) * 2, placements=[da.Shard(0)])
    return lambda: a @ a


def measure(make):
    def step():
        results = work()
        da.synchronize()
        for x in results if isinstance(results, tuple) else [results]:
            if isinstance(x, da.DistArray):
                x.wait()

    da.release_buffers()
    clear_caches()
    work = make()
    tracemalloc.start()
    first_calls = calls_of(step)
    memory = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    with da.trace_communication() as trace:
        step()
    step()
    events = [(e.collective, e.bytes_sent, e.bytes_received) for e in trace.events]
    traffic = max(trace.bytes_sent, trace.bytes_received)
    spent = {"first calls": first_calls, "calls": calls_of(step), "memory": memory}
    return spent | {"bytes": traffic, "events": events}


if __name__ == "__main__":
    da.config.compile = False  # A step that compiles would count the compiler's calls.
    routine_for(None)  # And a first step would count those of imports.
    found = {name: measure(WORKLOADS[name]) for name in sys.argv[1:] or WORKLOADS}
    if da.default_mesh().rank == inner_rank(RANKS):
        print(json.dumps(found))
