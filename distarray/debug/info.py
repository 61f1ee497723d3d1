"""What ``distarray info`` prints."""

import platform

import numpy as np
from threadpoolctl import threadpool_info

import distarray
from distarray.backends.awareness import own_support
from distarray.backends.host import HOST
from distarray.comm.mesh import DeviceMesh
from distarray.supervision.launch import load_mpi


def report(mesh: DeviceMesh) -> str:
    """The libraries, the transport, and a line for each rank. Collective."""
    mpi, backend, affinities = load_mpi(), mesh._backend, mesh._transport.affinities
    library = " ".join(mpi.Get_library_version().splitlines()[0].split()) if mpi else "none"
    direct, reason = own_support(mpi) if backend is HOST else backend.support
    route = "straight to MPI" if direct else "through pinned host buffers"
    transport = f"GPU blocks {'would go' if backend is HOST else 'go'} {route}: {reason}"
    threads = max([pool["num_threads"] for pool in threadpool_info()], default=1)
    ranks = mesh._transport.all_gather_objects(f"{threads} threads, {backend.describe()}")
    return "\n".join(
        [
            f"distarray {distarray.__version__}, NumPy {np.__version__}, "
            f"Python {platform.python_version()}",
            f"MPI library: {library.rstrip(chr(0))}",
            f"ranks: {mesh.size}, hosts: {len({affinity.host for affinity in affinities})}",
            f"transport: {transport}",
            *[
                f"rank {rank}: {affinity.host}, {len(affinity.cores)} cores, {text}"
                for rank, (affinity, text) in enumerate(zip(affinities, ranks))
            ],
        ]
    )
