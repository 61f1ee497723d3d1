"""Open a device on all ranks of a group, or on none."""

import os
from typing import Any

from distarray.backends.awareness import Support, own_support
from distarray.backends.host import HOST, Backend
from distarray.comm.agreement import from_all
from distarray.comm.transport import Transport
from distarray.errors import DeviceError
from distarray.supervision.launch import load_mpi
from distarray.supervision.watchdog import thread_setup

_LOCAL_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
)

gpus: list[Backend] = []
"""The backend of this rank's GPU, once that is open."""
_opened: list[frozenset[int]] = []
"""The sets of ranks that have opened their GPUs together."""


def check_device(device: Any) -> None:
    """Raise unless `device` names one."""
    if device not in ("cpu", "cuda"):
        raise DeviceError(
            f"unknown device {device!r}: blocks live on 'cpu' or 'cuda', where each rank takes the "
            "GPU of its node-local rank"
        )


def open_backend(device: Any, group: Transport) -> Backend:
    """The backend of `device`. A group's first use of "cuda" is collective."""
    if device == "cpu":
        return HOST
    check_device(device)
    if not any([ranks.issuperset(group.members) for ranks in _opened]):
        supports = from_all(group, lambda: _open_cuda(group))
        if gpus[0].support.direct:
            rank = min(range(group.size), key=lambda k: supports[k].direct)
            where = f" on rank {rank}" if len(set(supports)) > 1 else ""
            gpus[0].support = Support(supports[rank].direct, supports[rank].reason + where)
        _opened.append(frozenset(group.members))
        if all([each.direct for each in supports]):
            gpus[0].direct_groups = [*gpus[0].direct_groups, _opened[-1]]
    return gpus[0]


def _open_cuda(group: Transport) -> Support:
    if not gpus:
        try:
            from distarray.backends.cuda.backend import CudaBackend
        except ImportError as error:
            raise DeviceError(
                f"device 'cuda' needs CuPy, which cannot be imported ({error}); "
                "pip install cupy-cuda12x, or cupy-cuda13x for CUDA 13"
            ) from None
        gpus.append(backend := CudaBackend(_local_rank(group)))
        thread_setup.append(backend.select)  # Older UCX needs a device in every thread.
    return own_support(load_mpi())


def _local_rank(group: Transport) -> int:
    """The launcher knows best, as it also counts the ranks outside `group`."""
    for variable in _LOCAL_RANK_VARIABLES:
        if os.environ.get(variable, "").isdigit():
            return int(os.environ[variable])
    return [affinity.host for affinity in group.affinities[: group.rank]].count(
        group.affinities[group.rank].host
    )
