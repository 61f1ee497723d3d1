"""Single operations."""

from mpi4py import MPI

from benchmarks.by_hand import Ghosts, Transposer, five_points, summed, transformed
from benchmarks.workload import CHAIN_TARGETS, MOVEMENT_TARGETS, Workload


def squares(count, divisor=1):
    return lambda n: [(n // divisor, n // divisor)] * count


def tiny(_):
    return [(max(8, MPI.COMM_WORLD.size), 8)]


def smooth(lib, u, new):
    mean = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return lib.assign(new, (slice(1, -1), slice(1, -1)), mean)


def stencil_by_hand(comm, xp, u, new):
    ghosts = Ghosts(comm, xp)
    u, new = ghosts.pad(u), ghosts.pad(new)

    def work():
        ghosts.exchange(u)
        five_points(xp, u, new, False, 0.25)
        return ghosts.own(new)

    return work


def chain_by_hand(comm, xp, a, b):
    out, spare = xp.empty_like(a), xp.empty_like(a)
    return lambda: xp.add(xp.multiply(2, a, out=out), xp.multiply(b, a, out=spare), out=out)


def distance_by_hand(comm, xp, a, b):
    spare = xp.empty_like(a)
    return lambda: summed(comm, xp, xp.vdot(xp.subtract(a, b, out=spare), spare))


def deviation_by_hand(comm, xp, a):
    gap, rows = xp.empty_like(a), comm.size * len(a)

    def work():
        xp.subtract(a, summed(comm, xp, a.sum(0)) / rows, out=gap)
        return xp.sqrt(summed(comm, xp, xp.einsum("ij,ij->j", gap, gap)) / rows)

    return work


def tiny_sum_by_hand(comm, xp, x):
    def work():
        total = xp.asarray(x.sum())
        comm.Allreduce(MPI.IN_PLACE, total)
        return float(total)

    return work


def replicas_by_hand(comm, xp, rows):
    whole = xp.empty((comm.size * len(rows), *rows.shape[1:]))
    return lambda: comm.Allgather(rows, whole) or whole


def matmul_by_hand(comm, xp, a, b):
    gather, out = replicas_by_hand(comm, xp, b), xp.empty_like(a)
    return lambda: xp.matmul(a, gather(), out=out)


def columns_by_hand(comm, xp, x):
    transposer = Transposer(comm, xp, x.shape, x.dtype)
    return lambda: transposer.to_columns(x)


def fft2_by_hand(comm, xp, x):
    transposer, rows = Transposer(comm, xp, x.shape, complex), xp.empty(x.shape, complex)

    def work():
        columns = transposer.to_columns(transformed(xp, "fft", x, 1, rows))
        return transformed(xp, "fft", columns, 0, columns)

    return work


KERNELS = [
    Workload("x + x, 8x8", tiny, lambda lib, x: x + x, lambda comm, xp, x: lambda: x + x),
    Workload(
        "float(x.sum()), 8x8", tiny, lambda lib, x: lib.number(x.sum()), tiny_sum_by_hand, None
    ),
    Workload(
        "2*a + b*a",
        squares(2),
        lambda lib, a, b: 2 * a + b * a,
        chain_by_hand,
        compiled="chain",
        targets=CHAIN_TARGETS,
    ),
    Workload(
        "((a-b)**2).sum()",
        squares(2),
        lambda lib, a, b: ((a - b) ** 2).sum(),
        distance_by_hand,
        axis=None,
        compiled="distance",
        targets=CHAIN_TARGETS,
    ),
    Workload(
        "a.sum(0)",
        squares(1),
        lambda lib, a: a.sum(0),
        lambda comm, xp, a: lambda: summed(comm, xp, a.sum(0)),
        axis=None,
    ),
    Workload(
        "a.std(0)",
        squares(1),
        lambda lib, a: a.std(0),
        deviation_by_hand,
        axis=None,
        compiled="deviation",
    ),
    Workload(
        "five-point stencil",
        squares(2),
        smooth,
        stencil_by_hand,
        compiled="stencil",
        targets=CHAIN_TARGETS,
        overwrites=1,
    ),
    Workload(
        "matmul", squares(2, 2), lambda lib, a, b: a @ b, matmul_by_hand, targets=MOVEMENT_TARGETS
    ),
    Workload(
        "fft2", squares(1, 2), lambda lib, x: lib.fft2(x), fft2_by_hand, 1, targets=MOVEMENT_TARGETS
    ),
    Workload(
        "Shard(0) to Shard(1)",
        squares(1),
        lambda lib, x: lib.to_columns(x),
        columns_by_hand,
        axis=1,
        targets=MOVEMENT_TARGETS,
    ),
    Workload(
        "Shard(0) to Replicate",
        squares(1),
        lambda lib, x: lib.to_replicas(x),
        replicas_by_hand,
        axis=None,
        targets=MOVEMENT_TARGETS,
    ),
    Workload("sort", lambda n: [(n * n // 2,)], lambda lib, x: lib.sort(x), None),
]
