"""Start real jobs, with the mpirun that belongs to this Python's MPI."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parent.parent

_OPEN_MPI_FLAGS = (
    "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,sm "
    "--mca mpi_yield_when_idle 1"
)

# A suite that a shell runs in the background ignores Ctrl-C, and its jobs would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@cache
def mpirun(python=sys.executable):
    """The launcher, with the flags that it needs here."""
    path = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    launcher = shutil.which("mpirun", path=path)
    version = subprocess.run([launcher, "--version"], capture_output=True, text=True, timeout=60)
    return (launcher, *(_OPEN_MPI_FLAGS.split() if "Open MPI" in version.stdout else ()))


def is_open_mpi():
    return len(mpirun()) > 1


def start(
    *arguments, ranks, env=None, cwd=None, python=sys.executable, stdin=subprocess.DEVNULL, on=None
):
    """Start ``python *arguments`` on `ranks` ranks, or with ``ranks=None`` without a launcher.

    They run on this machine, or `on` a pair of `TwoHosts`.
    """
    launcher = []
    if ranks is not None:
        launcher = [*(on.mpirun(ranks, env or ()) if on else mpirun()), "-n", str(ranks)]
    return subprocess.Popen(
        [*launcher, python, *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
        cwd=cwd,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(job, timeout=120):
    """Wait for a job. One that is still running after `timeout` seconds fails the test."""
    try:
        out, err = job.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(job.pid, signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            job.wait(timeout=30)
        job.kill()
        out, err = job.communicate(timeout=30)
        raise AssertionError(f"the job hung:\n{out}\n{err}") from None
    return subprocess.CompletedProcess(job.args, job.returncode, out, err)


def run(*arguments, timeout=120, check=True, **options):
    """`start` and `finish`. With `check`, the job must succeed."""
    result = finish(start(*arguments, **options), timeout)
    assert not check or result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return result


def run_source(source, folder, **options):
    """`run` Python source, saved as job.py in `folder`."""
    (folder / "job.py").write_text(textwrap.dedent(source).lstrip("\n"))
    return run("job.py", cwd=folder, **options)
