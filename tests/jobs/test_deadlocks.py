"""Every way to leave ranks waiting ends the job, and no correct job is ended."""

import pytest

from tests.jobs.crowd import job

NO_THREADS = """\
import time, mpi4py
mpi4py.rc.thread_level = "funneled"
import distarray as da
x = da.arange(12.0)
rank = x.mesh.rank
"""
NO_MESH = """\
import os, time
import distarray as da
rank = int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
"""


def assert_ended(done, *phrases):
    assert done.returncode != 0
    for phrase in phrases:
        assert phrase in done.stderr


def assert_quiet_success(done):
    assert done.returncode == 0
    assert "distarray" not in done.stderr


@job(
    """
    print(f"said by {rank}")
    x.sum()
    (2 ** da.array([1, 1, 1, -1])).sum()
    """
)
def test_an_exception_on_one_rank_ends_the_job_and_keeps_the_others_output(done):
    assert_ended(done, "ValueError", done.at(3).replace(":", '", line '), "raised on rank 1 of 2")
    assert "said by 0" in done.stdout


@job(
    """
    if rank == 1:
        sys.exit(0)
    print("began")
    x.sum()
    """,
    ranks=3,
)
def test_a_rank_that_exits_is_named(done):
    assert_ended(
        done,
        f"ranks 0, 2: waiting in sum at {done.at(4)}, for rank 1",
        f"rank 1: left by sys.exit(0) at {done.at(2)}",
    )
    assert "began" in done.stdout


@job(
    """
    if rank == 1:
        raise KeyError("early")
    da.ones(3)
    """,
    prelude=NO_MESH,
)
def test_an_exception_before_mpi_has_started(done):
    assert_ended(done, "KeyError: 'early'")


@job(
    """
    import subprocess, sys
    source = "import distarray.supervision.launch as l; print(l.must_start_mpi_to_fail())"
    child = subprocess.check_output([sys.executable, "-c", source], text=True)
    print(f"rank {da.supervision.launch.must_start_mpi_to_fail()}, child {child}", end="")
    """,
    prelude=NO_MESH,
)
def test_a_failing_rank_would_start_mpi_and_its_child_would_not(done):
    assert done.stdout.count("rank True, child False") == 2


@job("time.sleep(5 * rank); da.ones(3)", prelude=NO_MESH, env={"DISTARRAY_WAIT_WARNING": "1"})
def test_a_long_wait_for_mpi_to_start_shows_the_line(done):
    assert done.returncode == 0
    assert done.at(1).replace(":", '", line ') in done.stderr or done.at(1) in done.stderr


@job("np.asarray(x)[0] = 1")
def test_a_write_to_a_gathered_copy_names_the_remedy(done):
    assert_ended(done, "read-only", "write to x itself")


@job("if rank == 0: x.to_numpy()")
def test_a_gather_on_one_rank(done):
    assert_ended(done, f"rank 0: waiting in to_numpy at {done.at(1)}", "rank 1: left the program")


@job(
    """
    if rank == 0:
        x.mesh.collective.barrier()
    x.sum()
    """
)
def test_ranks_in_different_collectives(done):
    assert_ended(done, f"in barrier at {done.at(2)}", f"in sum at {done.at(3)}")


@job(
    """
    mesh = da.DeviceMesh((2, 2), ("row", "column"))
    a, b = (da.arange(4.0, mesh=mesh[name]) for name in mesh.names)
    if sum(mesh.coordinate) % 2:
        a.sum()
    b.sum()
    """,
    ranks=4,
)
def test_a_cycle_through_rows_and_columns(done):
    assert_ended(
        done,
        f"rank 0: waiting in sum at {done.at(5)}, for rank 1",
        f"rank 1: waiting in sum at {done.at(4)}, for rank 3",
    )


@job(
    """
    if rank == 0:
        da.DeviceMesh((2, 2))
    x.sum()
    """,
    ranks=4,
)
def test_a_later_mesh_made_by_one_rank(done):
    assert_ended(
        done, f"in DeviceMesh at {done.at(2)}", f"ranks 1, 2, 3: waiting in sum at {done.at(3)}"
    )


@job(
    """
    from mpi4py import MPI
    if rank == 1:
        x.redistribute([da.Replicate()], async_op=True).wait()
    MPI.Finalize()
    """
)
def test_an_asynchronous_transfer_against_a_rank_that_finalises(done):
    assert_ended(done, f"waiting in wait at {done.at(3)}", f"MPI.Finalize() at {done.at(4)}")


@job(
    """
    n = da.arange(12)
    n.sum() if rank else n.max()
    for _ in range(3):
        x.sum()
    """
)
def test_a_sum_against_a_maximum_that_completes(done):
    assert_ended(
        done,
        "rank 0: entered all_reduce by max",
        f"rank 1: entered all_reduce by sum of int64 for sum (8 bytes) at {done.at(2)}",
    )


@job("x.argmin() if rank else x.argmax()")
def test_operations_that_send_alike(done):
    assert_ended(done, "for argmax", "for argmin")


@job("np.roll(x, 1 if rank else -1)", ranks=3)
def test_ranks_that_expect_what_nobody_sends(done):
    assert_ended(done, f"for roll at {done.at(1)}", "not what the others expect")


@job("if rank == 0: x[0]")
def test_a_broadcast_that_nobody_receives(done):
    assert_ended(done, "rank 1 never joined rank 0 in broadcast")


@job(
    """
    if rank == 1:
        sys.exit(3)
    time.sleep(1000)
    """
)
def test_an_exit_with_an_error_waits_for_nobody(done):
    assert_ended(done, f"rank 1 left by sys.exit(3) at {done.at(2)}")
    assert done.returncode == 3


@job(
    """
    if rank == 1:
        raise SystemExit(4)
    time.sleep(1000)
    """,
    python_flags=("-m", "mpi4py"),
)
def test_the_runner_of_mpi4py_still_ends_the_job(done):
    assert done.returncode == 4


@job(
    """
    sys.excepthook = lambda kind, error, traceback: print("own hook:", error)
    if rank == 0:
        raise KeyError("lost")
    time.sleep(1000)
    """
)
def test_an_exception_under_the_users_own_hook(done):
    assert_ended(done, f"rank 0 left by an uncaught KeyError at {done.at(3)}")
    assert "own hook: 'lost'" in done.stdout


@pytest.mark.thorough
@job(
    """
    if rank == 0:
        print(x)
    if rank == 2:
        time.sleep(5)
    assert x.sum() == 66
    try:
        sys.exit(2)
    except SystemExit:
        pass
    whole = x.to_numpy(root=1)
    if rank == 1:
        time.sleep(7)
        print("alone", whole.sum())
    """,
    ranks=3,
)
def test_slow_ranks_and_one_that_goes_on_alone_are_left_in_peace(done):
    assert_quiet_success(done)
    assert "alone 66.0" in done.stdout


@job(
    """
    from mpi4py import MPI
    half = da.DeviceMesh(comm=MPI.COMM_WORLD.Split(rank // 2)) if rank < 2 else None
    if rank == 2:
        MPI.COMM_WORLD.Split(MPI.UNDEFINED)
        time.sleep(4)
    else:
        for _ in range(100):
            da.ones(4, mesh=half).sum()
    MPI.COMM_WORLD.Barrier()
    x.redistribute([da.Replicate()], async_op=True)
    MPI.Finalize()
    time.sleep(0.5)
    print("after")
    """,
    ranks=3,
)
def test_the_users_own_mpi_calls_and_finalize(done):
    assert_quiet_success(done)
    assert done.stdout.count("after") == 3


@job(
    """
    from mpi4py import MPI
    comm = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank > 0)
    if comm.size == 1:
        time.sleep(1000)
    import distarray as da
    x = da.ones(4, mesh=da.DeviceMesh(comm=comm))
    if comm.rank == 0:
        x.sum()
    """,
    ranks=3,
    prelude="import time\n",
)
def test_a_mesh_of_some_ranks_is_watched_without_the_others(done):
    assert_ended(done, f"rank 1: waiting in sum at {done.at(8)}, for rank 2")


@pytest.mark.thorough
@job(
    """
    for _ in range(2):
        if rank == 1:
            time.sleep(6)
        x.sum()
    """,
    env={"DISTARRAY_WAIT_WARNING": "1"},
)
def test_a_long_wait_warns_once(done):
    assert done.returncode == 0
    assert done.stderr.count("warning") == 1
    assert f"rank 0: waiting in sum at {done.at(4)}, for rank 1" in done.stderr
    assert f"rank 1: running at {done.at(3)}" in done.stderr


@job(
    """
    MPI.COMM_WORLD.Barrier()
    time.sleep(4 * MPI.COMM_WORLD.rank)
    da.ones(3)
    """,
    env={"DISTARRAY_WAIT_WARNING": "1"},
    prelude="import time\nfrom mpi4py import MPI\nimport distarray as da\n",
)
def test_a_long_wait_for_the_first_mesh_warns(done):
    assert done.returncode == 0
    assert f"{done.at(3)}, for all ranks to make their first mesh" in done.stderr


@job(
    """
    time.sleep(5 * rank)
    x.sum()
    x.argmin() if rank else x.argmax()
    """,
    env={"DISTARRAY_WAIT_WARNING": "1"},
    prelude=NO_THREADS,
)
def test_without_thread_support_waits_warn_and_ledgers_are_compared(done):
    assert_ended(done, f"rank 0: waiting in sum at {done.at(2)}", "different collective calls")


@job(
    """
    import threading
    assert threading.active_count() == 1
    x.argmin() if rank else x.argmax()
    """,
    env={"DISTARRAY_WATCHDOG": "0"},
)
def test_it_can_be_turned_off(done):
    assert_quiet_success(done)
