"""Loading MPI on first use, and telling whether the job was launched properly."""

import faulthandler
import os
import stat
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from distarray.errors import LaunchError
from distarray.settings import INDEPENDENT, config
from distarray.supervision import turns
from distarray.supervision.ancestry import launched_ranks


def must_start_mpi_to_fail() -> bool:
    """Whether this rank's launcher may hang if the rank dies before it has started MPI.

    MPICH's overlooks such a death. Open MPI 5's notices it, but now and then deadlocks as it shuts
    down with other ranks inside ``MPI_Init``.
    """
    return yet_to_join() and (_is_mpich_rank() or _is_open_mpi_rank())


def yet_to_join() -> bool:
    """Whether this is one of several ranks, and has not started MPI."""
    return launched_ranks() > 1 and "mpi4py.MPI" not in sys.modules


def _is_mpich_rank() -> bool:
    """A child of a rank inherits the launcher's variables, but not its socket."""
    try:
        return stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except (KeyError, ValueError, OSError):
        return False


def _is_open_mpi_rank() -> bool:
    """The parent of a rank is ``prterun``, or ``prted`` on another node."""
    try:
        return Path(f"/proc/{os.getppid()}/comm").read_bytes().startswith(b"prte")
    except OSError:
        return False


@contextmanager
def _shown_if_stuck() -> Iterator[None]:
    """Starting MPI waits for all ranks and holds the GIL, so only faulthandler can tell of it."""
    if not (yet_to_join() and config.watchdog and 0 < config.wait_warning < 1e9):
        yield
        return
    faulthandler.dump_traceback_later(config.wait_warning, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _is_fresh_worker() -> bool:
    """Whether multiprocessing started this interpreter, by "spawn" or "forkserver"."""
    return any([word.startswith("from multiprocessing.") for word in sys.orig_argv])


@cache
def load_mpi() -> Any:
    """``mpi4py.MPI``, initialised; None for a single process without an MPI library."""
    if INDEPENDENT:
        return None
    if yet_to_join():
        if _is_fresh_worker():
            return None  # It has inherited the launcher's variables, but is no rank.
        turns.refuse_in_child()
    try:
        with warnings.catch_warnings(), _shown_if_stuck():
            warnings.filterwarnings("ignore", "suspicious MPI execution environment")
            if not config.watchdog:
                # Only the watchdog needs more, and Open MPI then drops a UCX that lacks threads.
                vars(import_module("mpi4py").rc).setdefault("thread_level", "serialized")
            from mpi4py import MPI
    except (ImportError, RuntimeError, OSError) as error:
        if launched_ranks() == 1:
            return None
        raise LaunchError(
            f"the launcher started {launched_ranks()} ranks, but mpi4py finds no MPI library. "
            "Load your cluster's MPI, or `pip install mpich` into this environment"
        ) from error
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if MPI.COMM_WORLD.size == 1 < launched_ranks():
        raise LaunchError(
            f"the launcher started {launched_ranks()} ranks, but each believes that it is alone: "
            f"the launcher belongs to another MPI than the {MPI.get_vendor()[0]} that mpi4py "
            f"loaded. Use that library's own mpirun (look in {os.path.dirname(sys.executable)}), "
            "or point MPI4PY_LIBMPI at the launcher's library; under srun, choose --mpi=pmix or "
            "--mpi=pmi2. If each is meant to be a job of its own, set DISTARRAY_INDEPENDENT=1"
        )
    return MPI


def running_mpi() -> Any:
    """``mpi4py.MPI`` if it is initialised and not finalised, whoever imported it; else None."""
    mpi: Any = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def before_finalize(action: Callable[[], None]) -> None:
    """Run `action` first thing in a user's own ``MPI.Finalize()``; later actions come earlier."""
    mpi = load_mpi()
    mpi.COMM_SELF.Set_attr(mpi.Comm.Create_keyval(delete_fn=lambda *_: action()), True)
