"""``distarray run`` launches once from the shell of ``srun --pty``, and never from a rank."""

import os
import shutil
import sys

import pytest

from distarray.supervision import ancestry
from tests.launcher import mpirun, run, run_source

SHELL = {"SLURM_PTY_PORT": "4000", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "4"}

# The launcher counts its starts and refuses the fourth, so a failure cannot flood the machine.
COUNTING = """#!/bin/sh
[ "$1" != --version ] || exec {launcher} --version
echo >> {folder}/starts
[ "$(wc -l < {folder}/starts)" -le 3 ] || exit 9
exec {launcher} "$@"
"""
STARTUP = """
import shutil
found = shutil.which
shutil.which = lambda name, *a, **k: {path!r} if name == "mpiexec" else found(name, *a, **k)
"""


@pytest.mark.parametrize("tasks", ["1", "4"])
def test_a_shell_launches_once(tmp_path, tasks):
    counting = tmp_path / "mpiexec"
    counting.write_text(COUNTING.format(folder=tmp_path, launcher=" ".join(mpirun())))
    counting.chmod(0o755)
    (tmp_path / "sitecustomize.py").write_text(STARTUP.format(path=str(counting)))
    (tmp_path / "job.py").write_text("import distarray\nprint(distarray.default_mesh().size)")
    path = os.pathsep.join([str(tmp_path), *sys.path])
    env = {**SHELL, "SLURM_STEP_NUM_TASKS": tasks, "PYTHONPATH": path}
    result = run("-m", "distarray", "run", "-n", 2, "job.py", ranks=None, cwd=tmp_path, env=env)
    assert result.stdout == "2\n" and (tmp_path / "starts").read_text() == "\n"


def test_python_in_a_shell_of_several_tasks_is_one_rank(tmp_path):
    source = "import distarray\nprint(distarray.ones(9).mesh.size)"
    assert run_source(source, tmp_path, ranks=None, env=SHELL).stdout == "1\n"


@pytest.mark.parametrize(
    ("variables", "launched"),
    [
        ({}, False),
        ({"PMI_RANK": "0", "PMI_SIZE": "4"}, False),
        ({"PMIX_RANK": "0"}, False),
        ({"SLURM_PROCID": "2"}, True),
        ({"PMI_RANK": "0", "MPI_LOCALRANKID": "0", "SLURM_STEP_NUM_TASKS": "1"}, True),
        ({"OMPI_COMM_WORLD_RANK": "0"}, True),
        ({ancestry.LAUNCHED: "1"}, True),
    ],
)
def test_ranks_are_told_from_the_shell_whose_variables_they_inherit(
    monkeypatch, variables, launched
):
    monkeypatch.setattr(os, "environ", SHELL | variables)
    assert ancestry.was_launched() == launched


@pytest.mark.parametrize("terminal", [False, True])
def test_the_first_task_of_a_step_is_a_shell_only_if_it_has_the_terminal(tmp_path, terminal):
    stepd = shutil.copy(shutil.which("sh"), tmp_path / "slurmstepd")
    (tmp_path / "task.py").write_text(
        "import os, subprocess, sys\n"
        "os.setsid()\n"
        f"if {terminal}: os.open(os.ttyname(os.openpty()[1]), os.O_RDWR)\n"
        "ask = 'from distarray.supervision.ancestry import *; print(launched_ranks())'\n"
        "subprocess.run([sys.executable, '-c', ask], check=True)\n"
    )
    command = [str(stepd), "-c", f"{sys.executable} task.py; true"]
    source = f"import subprocess\nsubprocess.run({command})"
    result = run_source(source, tmp_path, ranks=None, env=SHELL)
    assert result.stdout == ("1\n" if terminal else "4\n")
