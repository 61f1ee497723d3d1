"""Jobs that are started wrongly, interrupted or killed."""

import os
import signal
import subprocess
import time

import pytest

from tests import launcher
from tests.jobs.crowd import Job

pytestmark = pytest.mark.launches

# Rank 0 waits in a collective, rank 1 is busy, and rank 2 has nothing to do with either.
BUSY = Job(
    """
    x.sum()
    with open(f"{rank}.tmp", "w") as file:
        file.write(str(os.getpid()))
    os.rename(f"{rank}.tmp", f"{rank}.pid")
    if rank:
        time.sleep(1000)
    x.sum()
    """,
    ranks=3,
)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize(
    ("victim", "blow"),
    [(None, signal.SIGINT), (1, signal.SIGINT), (1, signal.SIGKILL)],
    ids=["ctrl-c", "one rank interrupted", "one rank killed, as when out of memory"],
)
def test_a_signal_ends_the_job_and_leaves_no_process(tmp_path, victim, blow):
    job = BUSY.start(tmp_path)
    try:
        wait_until(lambda: len(list(tmp_path.glob("*.pid"))) == BUSY.ranks)
        pids = [int((tmp_path / f"{rank}.pid").read_text()) for rank in range(BUSY.ranks)]
        os.kill(job.pid if victim is None else pids[victim], blow)
    finally:
        done = launcher.finish(job, timeout=60)
    # After a Ctrl-C of its own, MPICH's launcher reports whatever it likes.
    assert done.returncode != 0 or victim is None
    wait_until(lambda: not any(map(is_running, pids)), 20)


def test_an_allocation_that_fails_on_one_rank_ends_the_job(tmp_path):
    done = Job("da.zeros(2**58, placements=[da.Owner(1)]).sum()").run(tmp_path)
    assert done.returncode != 0
    assert "MemoryError" in done.stderr
    assert "raised on rank 1" in done.stderr


def test_a_launcher_of_another_mpi_is_an_error_with_a_remedy():
    # This is all that a rank sees of a launcher whose protocol its library does not speak.
    source = "import distarray; distarray.zeros(3)"
    done = launcher.run("-c", source, ranks=None, env={"SLURM_STEP_NUM_TASKS": "4"}, check=False)
    assert done.returncode != 0
    assert "LaunchError: the launcher started 4 ranks, but each believes" in done.stderr
    assert "MPI4PY_LIBMPI" in done.stderr


@pytest.mark.parametrize("name", ["CHECK", "WAIT_WARNING", "MAX_MESSAGE_BYTES"])
def test_a_setting_that_makes_no_sense_is_named(name):
    env = {f"DISTARRAY_{name}": "plenty"}
    done = launcher.run("-c", "import distarray", ranks=None, env=env, check=False)
    assert f"LaunchError: DISTARRAY_{name}='plenty'" in done.stderr


@pytest.mark.launches
def test_a_task_farm_can_ask_for_independent_processes(tmp_path):
    source = "import distarray as da\nprint(f'{da.default_mesh().size}:{da.arange(5).sum()}')"
    job = launcher.run_source(source, tmp_path, ranks=2, env={"DISTARRAY_INDEPENDENT": "1"})
    assert job.stdout.count("1:10") == 2


@pytest.mark.launches
def test_without_the_watchdog_mpi_is_not_asked_for_concurrent_threads(tmp_path):
    source = """
        import distarray as da
        assert da.ones(8).sum() == 8
        from mpi4py import MPI
        assert MPI.Query_thread() < MPI.THREAD_MULTIPLE
    """
    assert not launcher.run_source(
        source, tmp_path, ranks=2, env={"DISTARRAY_WATCHDOG": "0"}
    ).returncode
