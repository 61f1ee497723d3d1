"""Real jobs that die, or run out of disk, in the middle of a save."""

import json
import os
import random
import signal
import time
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.numpy
import zarr

from tests import launcher

SHAPE = (64, 1024)

SAVE_FOREVER = f"""
import itertools, os, pathlib, sys
import distarray as da

name, = sys.argv[1:]
pids = da.default_mesh().collective.all_gather_objects(os.getpid())
for step in itertools.count(1):
    x = da.full({SHAPE}, step, "i4")
    if name == "checkpoint":
        da.save_checkpoint(name, {{"step": step, "arrays": [x, x.T]}})
    elif name.startswith("steps"):
        da.save(name, x[None], append_axis=0)
    else:
        da.save(name, x)
    if step == 1:
        da.on_root(pathlib.Path("pids").write_text, " ".join(map(str, pids)))
"""


def _checkpoint(path):
    manifest = json.loads((path / "manifest.json").read_text())
    step = dict(manifest["tree"]["items"])["step"]
    for entry in manifest["arrays"]:
        assert zlib.crc32((path / entry["file"]).read_bytes()) == int(entry["crc32"], 16)
        assert (np.load(path / entry["file"]) == step).all()
    return np.load(path / manifest["arrays"][0]["file"])


def _hdf5(path):
    with h5py.File(path, locking=False) as file:
        return file["data"][...]


READERS = {
    "checkpoint": _checkpoint,
    "x.npy": np.load,
    "x.safetensors": lambda path: safetensors.numpy.load_file(path)["data"],
    "x.h5": _hdf5,
    "x.zarr": lambda path: zarr.open_array(path, mode="r")[...],
}
APPENDED = {".h5": _hdf5, ".nc": _hdf5, ".zarr": READERS["x.zarr"]}


def _wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, "the job got nowhere"
        time.sleep(0.002)


def _is_stopped(pid):
    threads = Path(f"/proc/{pid}/task").glob("*/stat")
    return all(stat.read_text().rpartition(")")[2].split()[0] == "T" for stat in threads)


def _signal(pids, number):
    for pid in pids:
        os.kill(pid, number)


def _whole_step(path):
    if path.stem == "steps":
        steps = APPENDED[path.suffix](path)
        assert (np.arange(1, len(steps) + 1) == steps.T).all()
        return len(steps)
    a = READERS[path.name](path)
    assert a.shape == SHAPE
    assert a.min() == a.max() > 0
    return int(a.max())


def _kill_while_saving(folder, name):
    """A stopped job leaves on disk what a kill would, so one job serves for many moments."""
    (folder / "job.py").write_text(SAVE_FOREVER)
    job, pause = launcher.start("job.py", name, ranks=2, cwd=folder), random.Random(0)
    try:
        _wait_for(lambda: (folder / "pids").exists() and (folder / "pids").read_text())
        pids, steps = list(map(int, (folder / "pids").read_text().split())), []

        def has_seen_enough():
            _signal(pids, signal.SIGSTOP)
            try:
                _wait_for(lambda: all(map(_is_stopped, pids)))
                steps.append(_whole_step(folder / name))
            finally:
                _signal(pids, signal.SIGCONT)
            time.sleep(pause.uniform(0, 0.006))
            return len(steps) >= 40 and len(set(steps)) >= 4

        _wait_for(has_seen_enough)
        os.kill(pids[0], signal.SIGKILL)
    except BaseException:
        job.terminate()
        raise
    finally:
        result = launcher.finish(job)
    assert result.returncode != 0
    assert steps == sorted(steps)
    assert _whole_step(folder / name) >= steps[-1]


@pytest.mark.thorough
@pytest.mark.parametrize("name", list(READERS)[1:])
def test_a_file_is_whole_at_every_moment(tmp_path, name):
    _kill_while_saving(tmp_path, name)


@pytest.mark.thorough
@pytest.mark.parametrize("suffix", APPENDED)
def test_appended_steps_outlast_a_kill_and_the_next_job_goes_on(tmp_path, suffix):
    _kill_while_saving(tmp_path, name := f"steps{suffix}")
    step = _whole_step(tmp_path / name) + 1
    source = f"""
        import distarray as da

        da.save({name!r}, da.full({SHAPE}, {step}, "i4"), append_axis=0)
    """
    launcher.run_source(source, tmp_path, ranks=3)
    assert _whole_step(tmp_path / name) == step


def test_a_killed_job_resumes_on_other_ranks(tmp_path):
    _kill_while_saving(tmp_path, "checkpoint")
    source = f"""
        import distarray as da

        state = da.load_checkpoint("checkpoint")
        assert state["step"] == {_whole_step(tmp_path / "checkpoint")}
        assert all((x == state["step"]).all() for x in state["arrays"])
        da.save_checkpoint("checkpoint", state)
    """
    launcher.run_source(source, tmp_path, ranks=3)
    assert len(os.listdir(tmp_path / "checkpoint")) == 2


def test_a_killed_first_save_leaves_no_checkpoint_and_its_draft_is_swept(tmp_path):
    source = """
        import os, signal
        import distarray as da

        if os.environ["KILL"]:
            os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        da.save_checkpoint("checkpoint", da.ones(9))
    """
    launcher.run_source(source, tmp_path, ranks=None, env={"KILL": "1"}, check=False)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".draft", ".py"]
    launcher.run_source(source, tmp_path, ranks=None, env={"KILL": ""})
    assert sorted(os.listdir(tmp_path)) == ["checkpoint", "job.py"]


def test_a_job_that_runs_out_of_space_says_so_and_leaves_the_old_file(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(3))
    source = """
        import resource
        import distarray as da

        x = da.ones(1 << 18)
        resource.setrlimit(resource.RLIMIT_FSIZE, (x.nbytes * 3 // 4,) * 2)
        da.save("x.npy", x)
    """
    result = launcher.run_source(source, tmp_path, ranks=2, check=False)
    assert result.returncode != 0
    assert "File too large: 'x.npy'" in result.stderr
    assert np.load(tmp_path / "x.npy").tolist() == [0, 1, 2]
    assert sorted(os.listdir(tmp_path)) == ["job.py", "x.npy"]
