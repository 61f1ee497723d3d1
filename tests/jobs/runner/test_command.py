"""Launching, failing, debugging and windows."""

import pytest

from tests import launcher
from tests.jobs.runner.comparing import RUN, run, start

pytestmark = pytest.mark.launches

KINDS = """\
import sys, numpy as np, installed, named
from . import own
modules = np, own.np, named.np, installed.np
hashes = sys.modules["distarray"].default_mesh().collective.all_gather_objects(hash("a"))
kinds = [type(each.ones(999)).__name__ for each in modules]
print(*kinds, len(hashes), len(set(hashes)), sys.argv[1:])
sys.exit(3)
"""


def test_under_a_launcher_a_module_runs_in_place_with_the_packages_named(tmp_path):
    for name in ("site-packages/installed.py", "site-packages/named.py", "app/own.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("import numpy as np")
    (tmp_path / "app/__main__.py").write_text(KINDS)
    env = {"PYTHONPATH": f"{launcher.ROOT}:{tmp_path / 'site-packages'}", "PYTHONHASHSEED": ""}
    job = start(tmp_path, *RUN, "--include", "named", "-m", "app", "-n", "7", ranks=2, env=env)
    result = launcher.finish(job)
    assert result.stdout == "DistArray DistArray DistArray ndarray 2 1 ['-n', '7']\n", result.stderr
    assert result.returncode == 3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "name a script"),
        (("missing.py",), "missing.py': no such file"),
        (("-n", "0", "job.py"), "at least 1"),
        (("-n", "1", "--include", "nothing_so_named", "job.py"), "no package has that import name"),
        (("-n", "1", "-m", "nothing_so_named"), "No module named nothing_so_named"),
        (("-n", "1", "job.py"), "SyntaxError"),
    ],
)
def test_a_mistake_is_named(tmp_path, arguments, message):
    (tmp_path / "job.py").write_text("x = (")
    result = launcher.finish(start(tmp_path, *RUN, *arguments))
    assert result.returncode and message in result.stderr and "distarray/" not in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.thorough
def test_an_exception_of_one_rank_ends_the_job_and_names_the_rank(tmp_path):
    source = """
        import numpy as np
        powers = np.arange(999, -2, -1)
        print("before")
        print((2 ** powers).sum())
    """
    result = run(source, tmp_path)
    assert result.returncode and result.stdout.startswith("before\n")
    assert result.stderr.count("ValueError: Integers to negative") == 1, result.stderr
    assert 'job.py", line 4' in result.stderr


def test_breakpoint_gives_one_prompt_that_drives_all_ranks(tmp_path):
    source = """
        import numpy as np
        x = np.arange(999.0)
        breakpoint()
        y = x * 2
        print("end", y.sum())
    """
    result = run(source, tmp_path, typed="p x.sum()\n!x[:] = 1\nnope\nstep\np y[-2:]\ncontinue\n")
    assert result.returncode == 0, result.stderr
    for text in ("np.float64(498501.0)", "NameError", "array([2., 2.])", "end 1998.0"):
        assert result.stdout.count(text) == 1, result.stdout
    assert result.stdout.count("(Pdb) ") == 6


WINDOWS = """
from matplotlib.backend_bases import FigureManagerBase, TimerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

timers = []

class Manager(FigureManagerBase):
    def show(self):
        import os
        os.write(2, b"a window opens\\n")
        self.canvas.draw()

    @classmethod
    def start_main_loop(cls):
        for _ in range(3):
            timers[0]._on_timer()

class FigureCanvas(FigureCanvasAgg):
    manager_class = Manager

    def new_timer(self, *args, **kwargs):
        timers.append(TimerBase(*args, **kwargs))
        return timers[-1]
"""


@pytest.mark.thorough
def test_one_window_opens_and_its_animation_runs_on_all_ranks(tmp_path):
    (tmp_path / "windows.py").write_text(WINDOWS)
    source = """
        import matplotlib, numpy as np
        matplotlib.use("module://windows")
        import matplotlib.pyplot as plt
        from matplotlib.animation import FuncAnimation
        x = np.zeros((30, 30))
        image = plt.imshow(x)
        def advance(frame):
            x[...] += 1
            image.set_data(x)
        film = FuncAnimation(plt.gcf(), advance, frames=9)
        plt.show()
        print(x.min(), x.max())
    """
    result = run(source, tmp_path)
    assert (result.stdout, result.stderr) == ("4.0 4.0\n", "a window opens\n")


@pytest.mark.thorough
def test_the_profile_follows_the_output(tmp_path):
    source = """
        import numpy as np, sys
        class Field(np.ndarray): pass
        x = np.ones((40, 40)).view(Field)
        print("done")
        sys.exit()
    """
    result = run(source, tmp_path, "--profile", "--timeline", "timeline.json")
    assert result.stdout == "done\n" and result.stderr.count("distarray profile on 2 ranks") == 1
    assert "job.py:3 runs as plain NumPy: an array of class Field" in result.stderr
    assert "rank 1" in (tmp_path / "timeline.json").read_text()


@pytest.mark.thorough
def test_work_is_deferred_and_warns_on_its_own_line(tmp_path):
    source = """
        import numpy as np
        from distarray.graph import queue
        for x in np.arange(999.0), np.arange(-299_999.0, 1):
            y = 1 / x
            z = 2 / x
        print(len(queue.ops))
    """
    result = run(source, tmp_path)
    assert result.stdout == "2\n"
    assert [result.stderr.count(f"job.py:{k}: RuntimeWarning: divide") for k in (4, 5)] == [1, 1]
