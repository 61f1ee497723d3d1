"""Find the launcher that belongs to the MPI library which mpi4py loads."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from distarray.errors import LaunchError
from distarray.supervision.ancestry import LAUNCHED


def _vendor() -> str:
    """Load the library without starting it, which would spoil this process for launching."""
    try:
        import mpi4py

        mpi4py.rc.initialize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:
        raise LaunchError(
            "mpi4py finds no MPI library. Load your cluster's MPI, or `pip install mpich` into "
            "this environment; `-n 1` needs none"
        ) from error
    return MPI.get_vendor()[0]


def _folders() -> list[str]:
    """Where to look: beside the library, beside Python, and on the path."""
    libraries = []
    with suppress(OSError):
        libraries = re.findall(r"/\S*/libmpi[^/\s]*", Path("/proc/self/maps").read_text())
    beside = [str(folder / "bin") for path in libraries[:1] for folder in Path(path).parents[1:3]]
    return [*beside, os.path.dirname(sys.executable), *os.get_exec_path()]


def _is_open_mpi(path: str) -> bool:
    answer = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=60)
    return bool(re.search("Open MPI|OpenRTE", answer.stdout))


def launcher() -> list[str]:
    """The start of a command that launches ranks, up to ``-n``.

    It also marks the environment, which those ranks inherit, so that none launches in its turn.
    """
    os.environ[LAUNCHED] = "1"
    vendor = _vendor()
    open_mpi = vendor == "Open MPI"
    # Debian installs several MPIs side by side, and tells their launchers apart by a suffix.
    names = ["mpiexec", "mpirun", "mpiexec.openmpi" if open_mpi else "mpiexec.hydra"]
    for folder in _folders():
        for name in names:
            path = shutil.which(name, path=folder)
            if path and _is_open_mpi(path) == open_mpi:
                # Like `python`, and like MPICH, it is to run for whoever asks and on any cores.
                flags = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
                return [path, *(flags if open_mpi else [])]
    raise LaunchError(
        f"found no mpiexec that belongs to the {vendor} which mpi4py loads. Start the ranks "
        "yourself, as in `srun -n 4 distarray run script.py`"
    )
