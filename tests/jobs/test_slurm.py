"""The batch scripts of the docs, under a real Slurm."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

from tests import launcher, slurm
from tests.jobs.crowd import PRELUDE
from tests.jobs.test_launch_mistakes import wait_until

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(slurm.obstacle()), reason=str(slurm.obstacle())),
]


def documented(language, number=0):
    text = (launcher.ROOT / "docs" / "clusters.md").read_text()
    code = re.findall(f"```{language}\n(.*?)```", text, re.DOTALL)[number]
    return code if launcher.is_open_mpi() else code.replace("pmix", "pmi2")


RECIPE = documented("sh")
SMALL = "--nodes=1 --ntasks-per-node=2 --cpus-per-task=2"


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with slurm.cluster(tmp_path_factory.mktemp("slurm")) as run:
        yield run


class Batch:
    """A job that has been submitted from `folder`, where `source` is job.py."""

    def __init__(self, node, folder, script, source, options=SMALL):
        (folder / "job.sh").write_text(script)
        (folder / "job.py").write_text(source)
        (folder / ".venv").symlink_to(sys.prefix)
        self._node, self._output = node, folder / "output"
        setup = f"module() {{ :; }}; export -f module; PATH={Path(sys.executable).parent}:$PATH"
        command = f"{setup}; sbatch --parsable --output=output {options} job.sh"
        self.number = int(node(command, folder, PYTHONPATH=str(launcher.ROOT)).stdout)

    def fact(self, name):
        return re.search(rf"{name}=(\S*)", self._node(f"scontrol show job {self.number}").stdout)[1]

    def update(self, setting):
        assert not self._node(f"scontrol update JobId={self.number} {setting}").stderr

    def outcome(self):
        wait_until(lambda: self.fact("JobState") in ("COMPLETED", "FAILED"), 200)
        return self.fact("JobState"), self._output.read_text()


@pytest.mark.parametrize(
    ("source", "state", "phrase"),
    [
        ("da.print(x.mesh.size, 'ranks', x.sum().item())", "COMPLETED", "2 ranks 66.0"),
        ("1 / rank; x.sum()", "FAILED", "raised on rank 0 of 2; ending the job"),
        ("if rank: x.sum()", "FAILED", "rank 1: waiting in sum at job.py"),
        ("if rank: os.kill(os.getpid(), 9)\nx.sum()", "FAILED", "task 1: Killed"),
    ],
    ids=["success", "exception", "deadlock", "kill"],
)
def test_the_recipe(node, tmp_path, source, state, phrase):
    found, output = Batch(node, tmp_path, RECIPE, PRELUDE + source).outcome()
    assert (found, phrase in output) == (state, True), output


def test_a_rank_that_fails_before_mpi_starts_ends_the_job(node, tmp_path):
    source = "import os, distarray as da\n1 / int(os.environ['SLURM_PROCID'])\nda.ones(9).sum()"
    state, output = Batch(node, tmp_path, RECIPE, source).outcome()
    assert (state, "ZeroDivisionError" in output) == ("FAILED", True)


@pytest.mark.parametrize("launch", ["srun", "alone"])
def test_the_runner(node, tmp_path, launch):
    script = RECIPE.replace("python job.py", "python -m distarray run job.py")
    if launch == "alone":
        script = re.sub(r"srun .* run ", "python -m distarray run -n 2 ", script)
    source = "import numpy as np\nx = np.ones(10**6)\nprint(x.mesh.size, x.sum())"
    assert Batch(node, tmp_path, script, source).outcome() == ("COMPLETED", "2 1000000.0\n")


def test_ranks_without_a_protocol_are_an_error_unless_they_are_a_task_farm(node, tmp_path_factory):
    script, source = re.sub(r"--mpi=\w+", "--mpi=none", RECIPE), PRELUDE + "print(x.mesh.size)"
    state, output = Batch(node, tmp_path_factory.mktemp("job"), script, source).outcome()
    assert (state, "each believes that it is alone" in output) == ("FAILED", True)
    script = script.replace("srun", "DISTARRAY_INDEPENDENT=1 srun")
    outcome = Batch(node, tmp_path_factory.mktemp("job"), script, source).outcome()
    assert outcome == ("COMPLETED", "1\n1\n")


def test_a_job_saves_before_its_time_limit_and_goes_on_from_the_queue(node, tmp_path):
    """The first run never ends by itself, and the second has five steps to go."""
    source = documented("python").replace(
        "\nwhile ",
        "\nSTEPS = state['step'] + (5 if state['step'] else 10**12)\n"
        "da.on_root(os.mkdir, f'from-{state[\"step\"]}')\nwhile ",
    )
    job = Batch(node, tmp_path, documented("sh", 1), source, "--ntasks=2")
    wait_until((tmp_path / "from-0").exists)
    job.update("TimeLimit=3")
    wait_until(lambda: len(list(tmp_path.glob("from-*"))) == 2, 200)
    assert job.outcome()[0] == "COMPLETED"
    resumed = max(int(path.name[5:]) for path in tmp_path.glob("from-*"))
    (stored,) = tmp_path.glob("state/arrays-*/0.npy")
    assert resumed > 0 and np.unique(np.load(stored)).tolist() == [resumed + 5]
