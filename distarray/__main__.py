"""Run a NumPy program on several ranks, or show what a job would run on."""

import argparse
import platform

import numpy as np
from threadpoolctl import threadpool_info

import distarray.namespace
from distarray.backends.awareness import own_support
from distarray.backends.host import HOST
from distarray.comm.mesh import DeviceMesh
from distarray.runner import command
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


def main() -> None:
    """The ``distarray`` command."""
    parser = argparse.ArgumentParser(prog="distarray", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    info = commands.add_parser("info", help="show the MPI library, hosts, threads and devices")
    info.add_argument("--device", choices=["cpu", "cuda"], help="default: DISTARRAY_DEVICE")
    run = commands.add_parser("run", help=command.SUMMARY, description=command.SUMMARY)
    command.add_arguments(run)
    options = parser.parse_args()
    if options.command == "run":
        command.run(run, options)
    else:
        distarray.print(report(DeviceMesh(device=options.device)))


if __name__ == "__main__":
    main()
