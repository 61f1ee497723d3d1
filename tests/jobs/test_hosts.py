"""Jobs on two hosts, and what goes wrong there. `make test-hosts` runs these."""

import re
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from tests import launcher
from tests.hosts import TwoHosts, obstacle
from tests.jobs.crowd import PRELUDE, Job
from tests.jobs.test_launch_mistakes import wait_until
from tests.jobs.test_watchdog import SHOW_TRACES, TRACES

pytestmark = [pytest.mark.slow, pytest.mark.skipif(bool(obstacle()), reason=str(obstacle()))]

IMPATIENT = {"DISTARRAY_HOST_TIMEOUT": "2"}
LOST = "distarray: lost contact with host2, which has ranks 2, 3; ending the job"


@dataclass
class JobOnHosts(Job):
    """Once all ranks have begun, `mishap` befalls the hosts. The file "struck" then tells them."""

    ranks: int = 4
    prelude: str = PRELUDE + 'open(f"{rank}.began", "w").close()\n'
    mishap: Callable = lambda hosts: None
    spare_cable: bool = False

    def run(self, folder):
        with TwoHosts() as hosts:
            if self.spare_cable:
                hosts.connect("spare", ["198.51.100.1", "198.51.100.2"])
            (folder / "disk").symlink_to(hosts.disk)
            job = self.start(folder, on=hosts)
            try:
                began = lambda: len(list(folder.glob("*.began"))) == self.ranks  # noqa: E731
                wait_until(lambda: began() or job.poll() is not None)
                self.mishap(hosts)
                (folder / "struck").touch()
                job.wait(timeout=150)
                wait_until(lambda: not hosts.running("python"))
            except (subprocess.TimeoutExpired, AssertionError):
                hosts.close()
                pytest.fail(f"the job, or some of its ranks, hung:\n{launcher.finish(job).stderr}")
        return launcher.finish(job)


def job(*arguments, **options):
    def mark(test):
        test.job = JobOnHosts(*arguments, **options)
        return test

    return mark


def assert_ended(done, *phrases):
    assert done.returncode != 0
    for phrase in phrases:
        assert phrase in done.stderr


@pytest.fixture(autouse=True)
def _meanwhile(_outcomes):
    """The jobs below mostly wait for time to pass, so the busy tests come first, beside them."""


def test_the_runner_reads_back_its_files_from_the_disk_of_one_host(tmp_path):
    (script := tmp_path / "job.py").write_text(
        "import sys, numpy as np\n"
        "np.save(sys.argv[1], np.ones(9999))\n"
        "x = np.load(sys.argv[1])\n"
        "print(x.sum(), x.mesh.size)\n"
    )
    with TwoHosts() as hosts:
        command = "-m", "distarray", "run", script, hosts.disk / "x.npy"
        done = launcher.run(*command, ranks=2, on=hosts, env={"DISTARRAY_SMALL_BYTES": "4KiB"})
    assert done.stdout == "9999.0 2\n"


def test_the_suites_of_communication_and_files_pass():
    folders = "tests/comm", "tests/io", "tests/xarray/test_files.py"
    with TwoHosts() as hosts:
        # The first counts the bytes of all writes, and Open MPI's messages over TCP are writes.
        # The second has all ranks share the memory of one host.
        others = "not costs_its_own_bytes and not ranks_of_a_cgroup"
        options = "-q", "--with-mpi", "--sample", 1, "-k", others, *folders
        launcher.run("-m", "pytest", *options, ranks=2, on=hosts, cwd=launcher.ROOT, timeout=280)
        assert hosts.bytes_carried() > 10**6


def test_folders_that_the_hosts_do_not_share():
    with TwoHosts() as hosts:
        options = "-q", "--with-mpi", "tests/io/test_local_disks.py"
        env = {"DISTARRAY_TEST_DISK": str(hosts.disk)}
        done = launcher.run("-m", "pytest", *options, ranks=3, on=hosts, cwd=launcher.ROOT, env=env)
    assert "passed" in done.stdout and "skipped" not in done.stdout


UNTIL_STRUCK = 'while not os.path.exists("struck"): time.sleep(0.05)\n'


@job(UNTIL_STRUCK + "print(f'began {rank}'); x.sum()", mishap=TwoHosts.cut)
def test_a_cut_link_ends_the_job_on_both_sides_under_default_settings(done):
    assert_ended(done, LOST, "no answer from 192.0.2.2", "is 60 s")
    assert "began 1" in done.stdout


@job(UNTIL_STRUCK + "time.sleep(30); x.sum()", mishap=TwoHosts.cut)
def test_a_call_long_after_the_cut_ends_the_job_though_it_may_crash_mpi(done):
    assert_ended(done, "no answer from", "host2")


@job(
    UNTIL_STRUCK + "if rank == 1: os.kill(os.getpid(), 9)\ntime.sleep(1000)",
    mishap=TwoHosts.cut,
    env={"DISTARRAY_HOST_TIMEOUT": "15"},
)
def test_a_launcher_that_waits_for_a_lost_host_is_ended(done):
    assert_ended(done, "no answer from host2 (192.0.2.2); ending the launcher")


@job(
    "while True: da.ones((1000, 1000)).redistribute([da.Shard(1)]); time.sleep(0.01)",
    env=IMPATIENT,
    mishap=TwoHosts.kill_second,
)
def test_a_host_dies_amid_large_transfers(done):
    assert_ended(done, "host2", "no answer from")  # Open MPI may give up before a lifeline does.


@job("time.sleep(1000)", env=IMPATIENT, mishap=TwoHosts.kill_second)
def test_a_host_dies_while_no_rank_waits(done):
    assert_ended(done, LOST)


@job(UNTIL_STRUCK, env=IMPATIENT, mishap=TwoHosts.cut)
def test_a_link_is_cut_as_the_ranks_leave(done):
    assert_ended(done, LOST)


@job(
    """
    import ctypes
    for holder in (0, 2):
        if rank == holder:
            ctypes.PyDLL(None).sleep(10)
        assert x.sum() == 66
    """,
    env=IMPATIENT,
)
def test_a_rank_that_holds_pythons_lock_for_long_is_left_in_peace(done):
    assert (done.returncode, "distarray" in done.stderr) == (0, False)


def _outage(hosts):
    hosts.cut()
    time.sleep(3)
    hosts.mend()


@job(
    UNTIL_STRUCK + "time.sleep(20); assert x.sum() == 66",
    env={"DISTARRAY_HOST_TIMEOUT": "12"},
    mishap=_outage,
)
def test_a_short_outage_is_outlasted(done):
    assert (done.returncode, "distarray" in done.stderr) == (0, False)


@job(
    UNTIL_STRUCK + "time.sleep(12); assert x.sum() == 66",
    env=IMPATIENT,
    spare_cable=True,
    mishap=lambda hosts: hosts.cut("spare"),
)
def test_the_loss_of_a_network_that_mpi_does_not_use_is_outlasted(done):
    assert (done.returncode, "distarray" in done.stderr) == (0, False)


@job(
    UNTIL_STRUCK + "import ctypes; rank < 2 or ctypes.PyDLL(None).sleep(25); assert x.sum() == 66",
    env=IMPATIENT,
    spare_cable=True,
    mishap=lambda hosts: hosts.cut("spare"),
)
def test_a_broken_lifeline_and_ranks_that_hold_pythons_lock_are_outlasted(done):
    assert (done.returncode, "distarray" in done.stderr) == (0, False)


@job(UNTIL_STRUCK + "x.sum()", env=IMPATIENT, spare_cable=True, mishap=TwoHosts.cut)
def test_the_loss_of_mpis_network_alone_ends_the_job(done):
    assert_ended(done, LOST, "no answer from 192.0.2.2")


@job(SHOW_TRACES, prelude=TRACES + JobOnHosts.prelude)
def test_hosts_are_tied_by_lifelines(done):
    assert done.returncode == 0
    assert sorted(re.findall(r"\d: \[.*?\]", done.stdout)) == [
        "0: ['socket.__new__', 'socket.connect', 'subprocess.Popen']",
        "1: ['socket.__new__']",
        "2: ['socket.__new__', 'socket.bind']",
        "3: ['socket.__new__']",
    ]


@job(SHOW_TRACES, prelude=TRACES + JobOnHosts.prelude, env={"DISTARRAY_HOST_TIMEOUT": "inf"})
def test_lifelines_can_be_turned_off(done):
    assert (done.returncode, done.stdout.count(": []")) == (0, 4)


@job(
    SHOW_TRACES, prelude=TRACES + 'import os; os.environ["PBS_JOBID"] = "7"\n' + JobOnHosts.prelude
)
def test_under_a_batch_system_no_port_is_opened_and_no_process_started(done):
    assert (done.returncode, done.stdout.count(": []")) == (0, 4)


ON_FIRST_HOST_ONLY = """\
import os, socket
if socket.gethostname() == "host1": os.environ["DISTARRAY_WATCHDOG"] = "0"
"""


@job("x.sum()", prelude=ON_FIRST_HOST_ONLY + JobOnHosts.prelude)
def test_a_setting_that_has_reached_only_one_host_is_named(done):
    assert_ended(done, "LaunchError: DISTARRAY_WATCHDOG is False on host1 but True on host2")


NOTE_THE_ABORT = """\
import socket, types
from distarray.supervision import failure
from mpi4py import MPI
def note(status):
    open(f"{socket.gethostname()}.aborted", "w").close()
    MPI.COMM_WORLD.Abort(status)
world = types.SimpleNamespace(rank=rank, size=4, Abort=note)
failure.running_mpi = lambda: types.SimpleNamespace(COMM_WORLD=world, Exception=MPI.Exception)
MPI.COMM_WORLD.Barrier()
"""


def test_hosts_do_not_abort_at_once_under_open_mpi(tmp_path):
    if not launcher.is_open_mpi():
        pytest.skip("only Open MPI's launcher hangs on that")
    done = JobOnHosts(NOTE_THE_ABORT + "1 / 0").run(tmp_path)
    assert_ended(done, "ZeroDivisionError")
    assert [path.stem for path in tmp_path.glob("*.aborted")] == ["host1"]


@job("if rank != 3: x.sum()")
def test_a_deadlock_is_reported(done):
    assert_ended(done, f"waiting in sum at {done.at(1)}, for rank 3", "rank 3: left the program")


@job("1 / (rank - 2); x.sum()")
def test_an_exception_names_its_host(done):
    assert_ended(done, "ZeroDivisionError", "raised on rank 2 of 4, on host2; ending the job")


@job("if rank == 3: os.kill(os.getpid(), 9)\nx.sum()")
def test_a_killed_rank_ends_the_job(done):
    assert done.returncode != 0
    assert re.search(r"BAD TERMINATION|signal 9|Socket closed", done.stdout + done.stderr)


@job(
    """
    if rank == 2:
        with open("disk/a.npy", "wb") as file:
            np.save(file, np.ones(3))
    x.sum()
    da.load("disk/a.npy")
    """
)
def test_an_uncaught_error_of_a_local_file_names_the_host_that_lacks_it(done):
    assert_ended(done, "FileNotFoundError", "is missing on host1, but not on all hosts")
