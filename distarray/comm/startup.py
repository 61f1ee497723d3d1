"""What a cluster needs just before MPI starts, and just after its ranks have met."""

import os
from contextlib import suppress

from distarray.comm.devices import _LOCAL_RANK_VARIABLES
from distarray.comm.shared_files import spans_hosts
from distarray.comm.transport import Transport
from distarray.errors import DeviceError, LaunchError
from distarray.settings import config
from distarray.supervision.launch import yet_to_join

_SHARED = "check watchdog device defer gather_limit max_message_bytes small_bytes exact_random"
"""The settings on which it depends what a rank sends."""


def select_gpu(device: str | None) -> None:
    """Select this rank's GPU if MPI has yet to start: UCX takes the network card nearest to it."""
    if (device or config.device) != "cuda" or not yet_to_join():
        return
    ranks = [os.environ.get(variable, "") for variable in _LOCAL_RANK_VARIABLES]
    if local_rank := next(filter(str.isdigit, ranks), None):
        # Opening the device meets the same error later, when all ranks can be told of it.
        with suppress(ImportError, DeviceError):
            from distarray.backends.cuda.backend import CudaBackend

            CudaBackend(int(local_rank))


def require_same_settings(group: Transport) -> None:
    """Raise on all members if the launcher has given its hosts different settings. Collective."""
    if not spans_hosts(group):
        return
    # Not through the transport, whose own messages depend on these.
    first, *others = group.comm.allgather({k: getattr(config, k) for k in _SHARED.split()})
    for affinity, settings in zip(group.affinities[1:], others):
        for name, value in settings.items():
            if value != first[name]:
                variable = f"DISTARRAY_{name.upper()}"
                raise LaunchError(
                    f"{variable} is {first[name]!r} on {group.affinities[0].host} but {value!r} on "
                    f"{affinity.host}, and must be the same on all ranks. Open MPI's mpirun passes "
                    f"it to other hosts only with -x {variable}"
                )
