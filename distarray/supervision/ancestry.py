"""Tell whether a launcher started this process, and with how many others."""

import os
from contextlib import suppress
from pathlib import Path

from distarray.settings import INDEPENDENT

LAUNCHED = "_DISTARRAY_LAUNCHED"
"""Set for the launcher that ``distarray run`` starts, so that no rank of it starts another."""

_MPIRUN_VARIABLES = (LAUNCHED, "OMPI_COMM_WORLD_RANK", "MPI_LOCALRANKID")
_RANK_VARIABLES = ("PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
# The innermost launcher comes first: a rank of mpirun inherits what Slurm gave to mpirun.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_ALLOCATION_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE", "FLUX_JOB_ID")


def was_launched() -> bool:
    """Whether this process is a rank that a launcher has started."""
    names = (*_MPIRUN_VARIABLES, "PMI_RANK", "PMIX_RANK", "SLURM_STEP_NUM_TASKS")
    return any([name in os.environ for name in names]) and not _is_in_slurm_shell()


def in_allocation() -> bool:
    """Whether this process runs on nodes that a batch system has given it."""
    return any([name in os.environ for name in _ALLOCATION_VARIABLES])


def launched_ranks() -> int:
    """How many ranks the launcher says that it started."""
    if INDEPENDENT or _is_in_slurm_shell():
        return 1
    sizes = [os.environ.get(name, "") for name in _SIZE_VARIABLES]
    return next((int(size) for size in sizes if size.isdigit()), 1)


def _is_in_slurm_shell() -> bool:
    """Whether this is a command typed into the shell of ``salloc`` or ``srun --pty``.

    That shell has all the variables of a rank, and the ranks of a job that it starts inherit
    ``SLURM_PTY_PORT`` from it. So the variables alone cannot tell the two apart.
    """
    if "SLURM_PTY_PORT" not in os.environ or any([v in os.environ for v in _MPIRUN_VARIABLES]):
        return False
    if any([os.environ.get(name, "0") != "0" for name in _RANK_VARIABLES]):
        return False  # Only the first task gets the terminal.
    if os.environ.get("SLURM_STEP_NUM_TASKS") == "1" or (task := _slurm_task()) is None:
        return True
    return task != os.getpid() and _status(task)[2]


def _slurm_task() -> int | None:
    """The process that Slurm started, of this one and its ancestors; None if there is none."""
    process = os.getpid()
    with suppress(OSError):
        while parent := _status(process)[1]:
            if _status(parent)[0].startswith("slurmstepd"):
                return process
            process = parent
    return None


def _status(process: int) -> tuple[str, int, bool]:
    """A process's name, its parent, and whether it has a terminal."""
    head, _, tail = Path(f"/proc/{process}/stat").read_text(errors="replace").rpartition(")")
    _state, parent, _group, _session, terminal, *_ = tail.split()
    return head.partition("(")[2], int(parent), terminal != "0"
