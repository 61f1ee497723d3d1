"""Share each node's cores among its ranks, so that BLAS does not oversubscribe them."""

import os
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from threadpoolctl import ThreadpoolController

from distarray.backends.headroom import cpu_quota

_CPUS = Path("/sys/devices/system/cpu")
_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
_NODE_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
_our_count: str | None = None


class Affinity(NamedTuple):
    """Where a rank runs."""

    host: str
    cores: frozenset[int]
    neighbours: int
    """How many ranks the launcher put on this host, if it says."""
    user_set_threads: bool
    hyperthreads: int = 1
    """How many of `cores` are one physical core."""
    quota: float = float("inf")
    """The cores' worth of time that the rank's control group may use."""


def own_affinity() -> Affinity:
    """Where this rank runs."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = affinity(0) if affinity else range(os.cpu_count() or 1)
    counts = [int(os.environ.get(name) or 1) for name in _NODE_SIZE_VARIABLES]
    settings = {name: os.environ[name] for name in _COUNT_VARIABLES if os.environ.get(name)}
    user_set = bool(settings) and settings != {"OMP_NUM_THREADS": _our_count}
    host, siblings = socket.gethostname(), _hyperthreads(cores)
    return Affinity(host, frozenset(cores), max(counts), user_set, siblings, cpu_quota())


def _hyperthreads(cores: Collection[int]) -> int:
    with suppress(OSError):
        lists = [(_CPUS / f"cpu{k}/topology/thread_siblings_list").read_text() for k in cores]
        return len(lists) // len(set(lists))
    return 1


def fair_thread_count(affinities: Sequence[Affinity]) -> int:
    """The most threads that every rank can have. One count for all keeps replicas bit-equal."""
    hosts: dict[str, list[Affinity]] = {}
    for affinity in affinities:
        hosts.setdefault(affinity.host, []).append(affinity)
    shares = []
    for local in hosts.values():
        cores = frozenset().union(*[affinity.cores for affinity in local])
        # Ranks outside this communicator compete for the cores too, unless ranks are bound.
        unbound = (
            all(affinity.cores == cores for affinity in local) and len(cores) == os.cpu_count()
        )
        sharing = max(len(local), local[0].neighbours if unbound else 1)
        usable = min(len(cores) // local[0].hyperthreads, local[0].quota)
        shares += [int(usable // sharing), *[len(x.cores) // x.hyperthreads for x in local]]
    return max(min(shares), 1)


def share_cores(affinities: Sequence[Affinity]) -> None:
    """Lower this rank's thread pools to the fair count, unless the user chose one."""
    global _our_count
    if (
        any(affinity.user_set_threads for affinity in affinities)
        or max(len(affinities), affinities[0].neighbours) == 1
    ):
        return
    count = min(fair_thread_count(affinities), int(_our_count or 1 << 30))
    for library in ThreadpoolController().lib_controllers:
        library.set_num_threads(min(count, library.num_threads or count))
    # For libraries that are loaded later, such as SciPy's own BLAS.
    os.environ["OMP_NUM_THREADS"] = _our_count = str(count)
