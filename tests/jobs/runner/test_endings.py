"""However the script or a rank ends, the job ends with the cause and leaves no process behind."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests import launcher
from tests.jobs.runner.comparing import RUN, start

pytestmark = pytest.mark.launches

HEAD = """
import os, sys, numpy as np, distarray as da
x = np.ones(999)
worker = int(da.map_blocks(lambda block: block * os.getpid(), x)[-1])
print(worker, flush=True)
"""
FOR_EVER = "while True:\n    x += 1\n    x.sum()"


def processes_in(folder):
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        if os.path.realpath(link) == str(folder):
            found.append(link.parent.name)
    return found


def begin(folder, source, launched):
    (folder / "job.py").write_text(HEAD + source)
    job = start(folder, *RUN, "-n", 2, "job.py", ranks=2 if launched else None)
    return job, int(job.stdout.readline())


def finish(job, folder):
    result = launcher.finish(job, 60)
    for _ in range(200):
        if not processes_in(folder):
            return result
        time.sleep(0.05)
    raise AssertionError(f"processes {processes_in(folder)} are left")


def both_ways(test):
    launched = pytest.param(True, marks=pytest.mark.thorough)
    return pytest.mark.parametrize("launched", [False, launched])(test)


@both_ways
def test_a_rank_that_dies(tmp_path, launched):
    job, worker = begin(tmp_path, FOR_EVER, launched)
    os.kill(worker, signal.SIGKILL)
    result = finish(job, tmp_path)
    assert result.returncode and (launched or "a rank has died" in result.stderr), result.stderr


@pytest.mark.thorough
def test_ctrl_c_reaches_the_script_whose_arrays_are_whole(tmp_path):
    source = f"import atexit\natexit.register(lambda: print(x.min() == x.max()))\n{FOR_EVER}"
    job, _ = begin(tmp_path, f"print(1, flush=True)\n{source}", False)
    job.stdout.readline()
    time.sleep(0.2)
    os.killpg(job.pid, signal.SIGINT)
    result = finish(job, tmp_path)
    assert (result.returncode, result.stdout) == (-signal.SIGINT, "True\n")
    assert result.stderr.endswith("KeyboardInterrupt\n") and "distarray/" not in result.stderr


@pytest.mark.thorough
def test_a_script_that_is_killed_takes_the_ranks_along(tmp_path):
    job, _ = begin(tmp_path, FOR_EVER, False)
    job.kill()
    assert finish(job, tmp_path).returncode == -signal.SIGKILL


@pytest.mark.thorough
@both_ways
def test_an_exit_without_handlers_keeps_its_status(tmp_path, launched):
    result = finish(begin(tmp_path, "os._exit(0)", launched)[0], tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.slow
def test_an_error_of_another_rank_alone_ends_the_job_and_names_the_line(tmp_path):
    source = """
def sabotage(block):
    if os.getpid() == worker:
        sys.modules["distarray"].DistArray.__neg__ = None
    return block
da.map_blocks(sabotage, x)
print((-x).sum())
"""
    result = finish(begin(tmp_path, source, False)[0], tmp_path)
    assert result.returncode and "TypeError" in result.stderr
    assert "raised on rank 1 of 2 for" in result.stderr and "line 12" in result.stderr


@pytest.mark.thorough
def test_ranks_that_were_started_but_never_needed_are_ended(tmp_path):
    source = "from distarray.runner.ranks.leader import leader\nimport time\n"
    (tmp_path / "job.py").write_text(source + "leader.wake()\ntime.sleep(1)")
    result = finish(start(tmp_path, *RUN, "-n", 2, "job.py"), tmp_path)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
