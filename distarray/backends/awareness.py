"""Whether the MPI library takes device buffers. It is asked, never tried: a wrong try segfaults."""

import ctypes
import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from distarray.errors import LaunchError


class Support(NamedTuple):
    """Whether device buffers may go straight to MPI, and why."""

    direct: bool
    reason: str


def detect_support(library: str, query: bool | None, environment: Mapping[str, str]) -> Support:
    """The support in `library`, whose ``MPIX_Query_cuda_support`` says `query`, if it has one."""
    choice = environment.get("DISTARRAY_CUDA_AWARE", "").strip()
    if choice not in ("", "0", "1"):
        raise LaunchError(f"DISTARRAY_CUDA_AWARE={choice!r} is neither on nor off: write 1 or 0")
    if choice:
        return Support(choice == "1", f"DISTARRAY_CUDA_AWARE={choice}")

    def switched_on(*variables: str) -> Support:
        for variable in variables:
            if environment.get(variable, "0").strip() not in ("", "0"):
                return Support(True, f"{variable} is set")
        return Support(False, f"{' or '.join(variables)} is not set")

    # These three are built on MPICH, and come first as their query is not known to be right.
    if "CRAY" in library.upper():
        return switched_on("MPICH_GPU_SUPPORT_ENABLED")
    if "MVAPICH" in library:
        return switched_on("MV2_USE_CUDA", "MVP_ENABLE_GPU")
    if "Intel" in library:
        if environment.get("I_MPI_OFFLOAD_MODE", "").lower() != "cuda":
            return Support(False, "I_MPI_OFFLOAD_MODE is not cuda")
        return switched_on("I_MPI_OFFLOAD")
    if query is None:
        return Support(False, "this MPI has no MPIX_Query_cuda_support")
    if query and library.startswith(("Open MPI v3", "Open MPI v4")):
        return Support(False, "before version 5, Open MPI only tells how it was built")
    return Support(query, f"MPIX_Query_cuda_support says {'yes' if query else 'no'}")


def own_support(mpi: Any) -> Support:
    """The support in this rank's library, given the initialised ``mpi4py.MPI`` or None."""
    if mpi is None:
        return Support(False, "there is no MPI library")
    try:
        query = bool(ctypes.CDLL(mpi.__file__).MPIX_Query_cuda_support())
    except (AttributeError, OSError):
        query = None
    return detect_support(mpi.Get_library_version(), query, os.environ)
