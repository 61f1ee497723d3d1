"""Launching, failing, debugging and windows."""

import pytest

from tests import launcher
from tests.jobs.runner.comparing import RUN, run, start

pytestmark = pytest.mark.launches

KINDS = """\
import sys, numpy as np, installed, named
from . import own
arrays = np.ones(999), own.make(), named.make(), installed.make()
print(*[type(x).__name__ for x in arrays], arrays[0].mesh.size, sys.argv[1:])
sys.exit(3)
"""


def test_under_a_launcher_a_module_runs_in_place_with_the_packages_named(tmp_path):
    for name in ("site-packages/installed.py", "site-packages/named.py", "app/own.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("import numpy as np\nmake = lambda: np.ones(999)")
    (tmp_path / "app/__main__.py").write_text(KINDS)
    env = {"PYTHONPATH": f"{launcher.ROOT}:{tmp_path / 'site-packages'}"}
    job = start(tmp_path, *RUN, "--include", "named", "-m", "app", "-n", "7", ranks=2, env=env)
    result = launcher.finish(job)
    assert result.stdout == "DistArray DistArray DistArray ndarray 2 ['-n', '7']\n", result.stderr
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
@pytest.mark.parametrize("line", ["from mpi4py import MPI", "import distarray.nn"])
def test_an_spmd_program_is_sent_to_mpirun(tmp_path, line):
    result = run(line, tmp_path)
    assert result.returncode == 1 and "mpirun -n N python" in result.stderr


def test_a_script_without_large_arrays_starts_neither_the_engine_nor_mpi(tmp_path):
    source = """
        import sys, numpy as np
        np.ones((500, 500)).sum()
        print(sorted({"distarray.namespace", "mpi4py"} & sys.modules.keys()))
    """
    assert run(source, tmp_path, env={"DISTARRAY_SMALL_BYTES": ""}).stdout == "[]\n"


def test_a_slice_that_a_loop_takes_again_needs_no_command(tmp_path):
    source = """
        import sys, numpy as np
        x, commands = np.arange(9999.0), []
        sys.modules["distarray.runner.arrays.calls"].observers.append(lambda *_: commands.append(1))
        for _ in range(10):
            x[1:-1] = x[2:] + x[:-2]
        print(len(commands))
    """
    assert run(source, tmp_path).stdout == "22\n"


def test_the_slices_and_keys_of_past_calls_hold_no_memory(tmp_path):
    source = """
        import gc, tracemalloc, numpy as np, distarray as da

        def shorten(_):
            global x
            for _ in range(200):
                x = x[:9999]
                x += 1

        def pick(step):
            np.zeros(5000 * step + 999) + list(np.arange(5000 * step + 999.0))

        def read(step):
            np.sort(unread[step * 200_000 : (step + 1) * 200_000])

        np.save("x.npy", np.zeros(6_000_000))
        x, unread = np.arange(9999.0), da.load("x.npy", mmap_mode="r") * 2
        for work in (shorten, pick, read):
            work(0)
            tracemalloc.start()
            for step in range(1, 6):
                work(step)
            da.release_buffers()
            gc.collect()
            print(tracemalloc.get_traced_memory()[0] < 300_000)
            tracemalloc.stop()
    """
    assert run(source, tmp_path).stdout.split() == ["True"] * 3


@pytest.mark.thorough
def test_the_ranks_start_once_the_work_pays_for_it(tmp_path):
    source = """
        import numpy as np
        x, places = np.ones(1_000_000), []
        for _ in range(80):
            x = np.sin(x)
            places.append(x._home is None)
        print(places[0], places[-1], places == sorted(places))
    """
    assert run(source, tmp_path, env={"DISTARRAY_SMALL_BYTES": ""}).stdout == "False True True\n"


@pytest.mark.thorough
def test_narrow_elements_count_for_less_and_a_broadcast_for_its_result(tmp_path):
    source = """
        import sys, numpy as np
        cells = np.ones(400_000, np.uint8)
        for _ in range(6000):
            cells += cells
        print("mpi4py" in sys.modules)
        x = np.ones((200_000, 1))
        table = x - np.arange(90.0)
        print(table._home is None, table.sum())
    """
    out = run(source, tmp_path, env={"DISTARRAY_SMALL_BYTES": ""}).stdout
    assert out == "False\nTrue -783000000.0\n"


def test_the_first_large_array_reaches_a_library_as_numpys_own(tmp_path):
    source = """
        import numpy as np
        from zlib import crc32
        class Source:
            @property
            def samples(self):
                return np.ones(200_000)
            def __getitem__(self, key):
                return np.ones(200_000)
        source = Source()
        print(len({crc32(source.samples), crc32(source[0]), crc32(np.ones(200_000))}))
    """
    assert run(source, tmp_path, env={"DISTARRAY_SMALL_BYTES": ""}).stdout == "1\n"


@pytest.mark.thorough
def test_what_does_not_fit_on_rank_0_is_refused_with_the_cause(tmp_path):
    source = """
        import json, numpy as np
        from distarray.runner.arrays import placement
        x = np.ones(3_000_000)
        placement._room = lambda: 1 << 20
        try:
            json.dumps(x)
        except MemoryError as error:
            print(error, x.sum())
    """
    out = run(source, tmp_path).stdout
    assert "whole on rank 0 because it is given to dumps" in out and out.endswith(" 3000000.0\n")


def test_rewritten_modules_are_cached_apart_from_pythons_own(tmp_path):
    source = """
        import sys
        from distarray.runner.source import loading
        if sys.argv[1:]:
            loading.compile_own = None
        import helper
        print(helper.x.shape, type(helper.x).__name__)
    """
    env = {"DISTARRAY_SMALL_BYTES": "", "PYTHONDONTWRITEBYTECODE": ""}
    for size in (150_000, 200_000):
        (tmp_path / "helper.py").write_text(f"import numpy as np\nx = np.ones({size})")
        assert run(source, tmp_path, env=env).stdout == f"({size},) DistArray\n"
    again = launcher.finish(start(tmp_path, *RUN, "-n", 2, "job.py", "cached", env=env))
    assert again.stdout == "(200000,) DistArray\n"
    assert launcher.run("-c", "import helper", ranks=None, cwd=tmp_path).returncode == 0


def test_breakpoint_gives_a_prompt_that_can_use_spread_arrays(tmp_path):
    source = """
        import numpy as np
        x = np.arange(999.0)
        breakpoint()
        y = x * 2
        print("end", y.sum())
    """
    result = run(source, tmp_path, typed="p x.sum()\n!x[:] = 1\nnope\nnext\np y[-2:]\ncontinue\n")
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
def test_one_window_opens_and_its_animation_uses_spread_arrays(tmp_path):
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
def test_the_profile_says_where_arrays_lay_and_what_ran_alone(tmp_path):
    source = """
        import json, numpy as np, sys, time
        x = np.ones((40, 40))
        memoryview(x)
        time.sleep(0.5)
        print("done")
        sys.exit()
    """
    result = run(source, tmp_path, "--profile", "--timeline", "timeline.json")
    assert result.stdout == "done\n" and result.stderr.count("distarray profile on 2 ranks") == 1
    for text in (
        "job.py:2: float64 (40, 40) was made spread",
        "job.py:3: float64 (40, 40) came home, because it is given to memoryview",
        "1. job.py:4 (up to",
        "more ranks would not help",
    ):
        assert text in result.stderr, result.stderr
    assert "rank 1" in (tmp_path / "timeline.json").read_text()


@pytest.mark.thorough
def test_deferred_work_of_any_rank_warns_once_on_its_own_line(tmp_path):
    source = """
        import numpy as np
        for x in np.arange(-299_999.0, 1), np.arange(-299_999.0, 1):
            y = 1 / x
            z = 2 / x
    """
    result = run(source, tmp_path)
    assert [result.stderr.count(f"job.py:{k}: RuntimeWarning: divide") for k in (3, 4)] == [1, 1]
