"""Jobs that are sent real signals."""

import os
import re
import signal
import time

import numpy as np
import pytest

from tests import launcher
from tests.jobs.crowd import job

pytestmark = pytest.mark.launches


def _documented_job():
    page = (launcher.ROOT / "docs" / "clusters.md").read_text()
    return re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1], ids=lambda s: s.name)
def test_the_documented_job_survives(tmp_path, number):
    """The signal goes to one rank alone, which is the worst that a batch system can do."""
    source = _documented_job().replace("STEPS = 50", "STEPS = int(os.environ['STEPS'])")
    announce = "os.mkdir(f'pid-{os.getpid()}') if state['x'].mesh.rank == 1 else None\n"
    source = source.replace("while ", announce + "while ", 1)
    (tmp_path / "job.py").write_text(source + "state['x'].validate()\n")
    first = launcher.start("job.py", ranks=2, cwd=tmp_path, env={"STEPS": str(10**9)})
    while not (found := list(tmp_path.glob("pid-*"))) and first.poll() is None:
        time.sleep(0.01)
    for folder in found:
        os.kill(int(folder.name[4:]), number)
    assert launcher.finish(first).returncode == 0

    (stored,) = tmp_path.glob("state/arrays-*/0.npy")
    (step,) = np.unique(np.load(stored))
    launcher.run("job.py", ranks=3, cwd=tmp_path, env={"STEPS": str(int(step) + 5)})
    (stored,) = tmp_path.glob("state/arrays-*/0.npy")
    assert np.unique(np.load(stored)).tolist() == [step + 5]


@job("""
    import functools, signal

    def save():
        try:
            da.save_checkpoint("state", {"x": x})
        except da.CommunicationForbiddenError as error:
            said.append(str(error))

    def once(*arguments):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        save()

    def forgetful(number, frame):
        del frame
        save()

    def labelled(label, number, frame):
        save()

    said = []
    for handler in (lambda *_: save(), once, forgetful, functools.partial(labelled, "a")):
        signal.signal(signal.SIGTERM, handler)
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGINT):
        try:
            signal.raise_signal(number)
        except BaseException:
            save()
    assert len(said) == 6 and all(["stop_flag" in text for text in said]), said
    assert not os.path.exists("state")

    stop, other = da.stop_flag(), da.stop_flag(signal.SIGUSR1, signal.SIGUSR2)
    assert not stop() and not other()
    if rank:
        signal.raise_signal(signal.SIGUSR1)
    assert stop() and other() and stop() and not da.stop_flag()()
    try:
        raise ValueError
    except ValueError:
        save()
    assert len(said) == 6 and os.path.exists("state")
""")
def test_a_save_in_a_handler_is_refused(done):
    assert done.returncode == 0


@job("""
    import signal

    if rank == 0:
        x[:3] * 2
    da.save("looked.npy", x)  # With no handler, that is no sign of anything.

    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    for step in range(9):
        x += 1
        if step == 3 + 2 * rank:
            signal.raise_signal(signal.SIGTERM)
        if stopping:
            break
    for save in (da.save_checkpoint, da.save):
        try:
            save("state", x)
        except da.CommunicationForbiddenError as error:
            print(error)
    assert not os.path.exists("state") and not os.path.exists("state.npy")
""")
def test_a_flag_of_the_programs_own_never_saves_different_steps(done):
    assert done.returncode == 0
    assert done.stdout.count("stop_flag") == 4
