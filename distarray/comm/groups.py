"""One transport for each ordered set of processes, made once and kept.

Freeing a communicator is collective, so garbage collection cannot do it, and MPICH runs out after
about 2,000. Keyed by their members, ours are shared by all meshes over the same ranks, and outlive
the user's communicator that they were copied from.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from distarray.backends.threads import own_affinity, share_cores
from distarray.comm.startup import require_same_settings, select_gpu
from distarray.comm.transport import Transport
from distarray.errors import LaunchError, MeshError
from distarray.supervision import failure
from distarray.supervision.launch import load_mpi
from distarray.supervision.watchdog import start_watching

_transports: dict[tuple[int, ...], Transport] = {}


@cache
def solitary() -> Transport:
    """A group of one rank that needs no MPI."""
    return Transport((0,), 0, [own_affinity()])


def transport_of(comm: Any = None, device: str | None = None) -> Transport:
    """The transport among the ranks of `comm` (default: all). Collective the first time.

    `device` is the one that it is wanted for, if that is not the default.
    """
    select_gpu(device)
    mpi = load_mpi()
    if mpi is None and comm is None:
        return solitary()
    if mpi is not None and mpi.Is_finalized():
        raise LaunchError("MPI has been finalised, so no mesh can be made")
    comm = mpi.COMM_WORLD if comm is None else comm
    if mpi is None or not isinstance(comm, mpi.Intracomm) or comm == mpi.COMM_NULL:
        raise MeshError(
            f"comm must be an mpi4py intracommunicator that has this rank, not {comm!r}"
        )
    group, world = comm.Get_group(), mpi.COMM_WORLD.Get_group()
    members = tuple(group.Translate_ranks(None, world))
    group.Free()
    world.Free()
    if mpi.UNDEFINED in members:
        raise MeshError("comm has spawned or connected processes; all must be in COMM_WORLD")
    if members not in _transports:
        failure.install_excepthook()
        transport = Transport(members, comm.rank, ())
        with start_watching(comm, members):
            transport.connect(comm.Dup)
            require_same_settings(transport)
            transport.entropy = transport.comm.allgather(transport.entropy)[0]
        failure.hosts.update([affinity.host for affinity in transport.affinities])
        share_cores(transport.affinities)
        _transports[members] = transport
    return _transports[members]


def subgroup(parent: Transport, ranks: Sequence[int]) -> Transport:
    """The transport among `ranks` of `parent`. The first time, collective among those alone."""
    members = tuple([parent.members[rank] for rank in ranks])
    if members == parent.members:
        return parent
    if members not in _transports:
        everyone = parent.comm.Get_group()
        group = everyone.Incl(ranks)
        affinities = [parent.affinities[rank] for rank in ranks]
        transport = Transport(members, group.rank, affinities)
        transport.entropy = parent.entropy
        transport.connect(lambda: parent.comm.Create_group(group))
        _transports[members] = transport
        group.Free()
        everyone.Free()
    return _transports[members]
