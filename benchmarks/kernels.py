"""Single operations."""

from mpi4py import MPI

from benchmarks.by_hand import Ghosts, all_rows, summed, to_columns
from benchmarks.workload import Workload


def squares(count, divisor=1):
    return lambda n: [(n // divisor, n // divisor)] * count


def tiny(_):
    return [(max(8, MPI.COMM_WORLD.size), 8)]


def smooth(u, new):
    new[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return new


def stencil_by_hand(comm, xp, u, new):
    ghosts = Ghosts(comm, xp)
    u, new = ghosts.pad(u), ghosts.pad(new)

    def work():
        ghosts.exchange(u)
        return ghosts.own(smooth(u, new))

    return work


def tiny_sum_by_hand(comm, xp, x):
    def work():
        total = xp.asarray(x.sum())
        comm.Allreduce(MPI.IN_PLACE, total)
        return float(total)

    return work


def fft2_by_hand(comm, xp, x):
    return lambda: xp.fft.fft(to_columns(comm, xp, xp.fft.fft(x, axis=1)), axis=0)


KERNELS = [
    Workload(
        "x + x, 8x8",
        tiny,
        lambda lib, x: x + x,
        lambda comm, xp, x: lambda: x + x,
        target=3.0,
        calls=5000,
    ),
    Workload(
        "float(x.sum()), 8x8",
        tiny,
        lambda lib, x: lib.number(x.sum()),
        tiny_sum_by_hand,
        axis=None,
        target=2.0,
        calls=1000,
    ),
    Workload(
        "2*a + b*a",
        squares(2),
        lambda lib, a, b: 2 * a + b * a,
        lambda comm, xp, a, b: lambda: 2 * a + b * a,
        target=1.0,
        fused_target=0.65,
        fuses=True,
    ),
    Workload(
        "((a-b)**2).sum()",
        squares(2),
        lambda lib, a, b: ((a - b) ** 2).sum(),
        lambda comm, xp, a, b: lambda: summed(comm, xp, ((a - b) ** 2).sum()),
        axis=None,
        fused_target=0.65,
        fuses=True,
    ),
    Workload(
        "a.sum(0)",
        squares(1),
        lambda lib, a: a.sum(0),
        lambda comm, xp, a: lambda: summed(comm, xp, a.sum(0)),
        axis=None,
        target=1.05,
    ),
    Workload(
        "five-point stencil",
        squares(2),
        lambda lib, u, new: smooth(u, new),
        stencil_by_hand,
        target=1.0,
        fused_target=0.8,
        fuses=True,
    ),
    Workload(
        "matmul",
        squares(2, 2),
        lambda lib, a, b: a @ b,
        lambda comm, xp, a, b: lambda: a @ all_rows(comm, xp, b),
        target=1.0,
    ),
    Workload("fft2", squares(1, 2), lambda lib, x: lib.fft2(x), fft2_by_hand, axis=1, target=0.95),
    Workload(
        "Shard(0) to Shard(1)",
        squares(1),
        lambda lib, x: lib.to_columns(x),
        lambda comm, xp, x: lambda: to_columns(comm, xp, x),
        axis=1,
        target=0.6,
    ),
    Workload(
        "Shard(0) to Replicate",
        squares(1),
        lambda lib, x: lib.to_replicas(x),
        lambda comm, xp, x: lambda: all_rows(comm, xp, x),
        axis=None,
        target=1.0,
    ),
    Workload("sort", lambda n: [(n * n // 2,)], lambda lib, x: lib.sort(x), None, target=0.9),
]
