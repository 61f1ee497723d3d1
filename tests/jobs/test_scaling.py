"""At a fixed size a rank, what a rank spends must not grow with the job."""

import json
import shlex
from functools import cache

import pytest

from tests import launcher

STENCILS = [
    "stencil_1d",
    "stencil_2d",
    "stencil_3d",
    "stencil_on_a_named_mesh",
    "staggered_grid",
    "periodic_field_of_coordinates",
    "conjugate_gradients",
    "new_slices",
    "overlap",
    "filter_with_wrapping",
]
COUNTING = ["reductions", "masks", "nearby_indices", "deposit", "objects", "reshape"]
"""Each hears a number or two from every rank, in one call of MPI."""
DENSE = ["fft", "product", "product_of_slabs"]
"""Each exchanges data with a row and a column of the ranks."""
ALL = STENCILS + COUNTING + DENSE


def stand_in(ranks, *arguments, **options):
    return launcher.run("-m", "tests.stand_in", ranks, *arguments, ranks=None, **options).stdout


@cache
def spent(ranks):
    return json.loads(stand_in(ranks, "tests.jobs.growth", *ALL))


def growth(name, what):
    return spent(4096)[name][what] / spent(64)[name][what]


@pytest.mark.parametrize("name", STENCILS + COUNTING)
def test_calls_do_not_grow(name):
    assert growth(name, "first calls") < 1.1
    assert growth(name, "calls") < 1.1


@pytest.mark.parametrize("name", STENCILS)
def test_halos_do_not_grow(name):
    """Slabs' would grow 8-fold or 16-fold. The surface of pencils doubles."""
    assert growth(name, "bytes") <= (2.1 if name == "stencil_3d" else 1)


@pytest.mark.parametrize("name", COUNTING)
def test_counts_take_a_few_numbers_a_rank(name):
    assert spent(4096)[name]["bytes"] < 40 * 4096


@pytest.mark.parametrize("name", DENSE)
def test_dense_work_grows_with_the_root_of_the_ranks_at_most(name):
    """A rank has 63 peers in its row instead of 7. With all ranks it would be 65 times as many."""
    assert growth(name, "first calls") < 10
    assert growth(name, "calls") < 10
    assert growth(name, "bytes") < (1.5 if name == "fft" else 8)


@pytest.mark.parametrize("name", ALL)
def test_memory_grows_by_a_few_numbers_a_rank(name):
    assert spent(4096)[name]["memory"] - spent(64)[name]["memory"] < 640 * 4096


def test_a_sort_makes_no_more_calls_and_hears_only_samples():
    few, many = (json.loads(stand_in(n, "tests.jobs.growth", "sort"))["sort"] for n in (64, 4096))
    assert many["calls"] < 1.2 * few["calls"]
    assert many["memory"] < 4096 * 4096  # A table of all ranks' counts takes eight times this.


SCRIPT = """
import json, sys
import numpy as np
from tests.stand_in import calls_of

ranks, log = int(sys.argv[1]), sys.modules["mpi4py.MPI"].LOG
n, m = round(128 * ranks**0.5), round(32 * ranks ** (1 / 3))
x = np.linspace(0, 1, n)
u, cube = np.sin(x)[:, None] * x, np.ones((m, m, m))
v, a = np.zeros((n, n)), np.ones((n // 2, n // 2))

def stencil():
    v[1:-1, 1:-1] = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]

def reductions():
    return cube.sum(), np.vdot(u, v), cube.std()

def fft():
    return np.fft.irfftn(np.fft.rfftn(cube))

def product():
    return a @ a

spent = {}
for step in (stencil, reductions, fft, product):
    step()
    log.clear()
    spent[step.__name__] = {"calls": calls_of(step), "bytes": sum(m.received for m in log)}
print(json.dumps(spent))
"""


def test_the_rank_that_runs_the_script_spends_as_little(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    options = {"cwd": tmp_path, "env": {"DISTARRAY_SMALL_BYTES": "128KiB"}}
    few, many = (
        json.loads(stand_in(n, "distarray", "run", "script.py", n, **options)) for n in (64, 4096)
    )
    bounds = {"stencil": (1.1, 1), "reductions": (1.1, 1), "fft": (10, 1.5), "product": (10, 10)}
    for name, (calls, nbytes) in bounds.items():
        assert many[name]["calls"] <= calls * few[name]["calls"], name
        assert 0 < many[name]["bytes"] <= nbytes * few[name]["bytes"], name


TARGETS = """
import numpy as np
import distarray as da
from tests.jobs.growth import stencil

u = da.ones((256, 256, 256))
with da.trace_communication() as trace:
    stencil(u)()
    da.synchronize()
assert {shard.sizes for shard in u.shards} == {(8, 16, 256)}
assert 0 < trace.bytes_sent < 100 << 10, trace
assert np.fft.irfftn(np.fft.rfftn(u)).shards == u.shards

for where in ({}, {"placements": [da.Shard(0)]}):
    a = da.ones((4096, 4096), **where)
    with da.trace_communication() as trace:
        assert (a @ a).placements == a.placements
    assert trace.bytes_received < 0.11 * a.nbytes, trace

with da.trace_communication() as trace:
    np.linalg.slogdet(a)
assert trace.bytes_received < 0.11 * a.nbytes, trace
"""


def test_a_stencil_a_transform_a_product_and_a_factorisation_on_512_ranks(tmp_path):
    (tmp_path / "targets.py").write_text(TARGETS)
    stand_in(512, "targets", cwd=tmp_path)


@pytest.mark.parametrize("ranks", [8, pytest.param(27, marks=pytest.mark.slow)])
def test_the_stand_in_spends_what_a_real_rank_does(ranks):
    # Routes depend on values, and the filter would have all ranks import SciPy.
    left_out = ("nearby_indices", "deposit", "filter_with_wrapping")
    names = [name for name in ALL if name not in left_out]
    env = {"DISTARRAY_WATCHDOG": "0", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}
    done = launcher.run("-m", "tests.jobs.growth", *names, ranks=ranks, env=env, timeout=240)
    for name, real in json.loads(done.stdout).items():
        assert spent(ranks)[name]["events"] == real["events"], name
        assert spent(ranks)[name]["calls"] == pytest.approx(real["calls"], rel=0.15), name


@pytest.mark.slow
@pytest.mark.parametrize("estimated", [True, False])
def test_the_benchmark_gives_a_time_for_each_job(estimated, tmp_path):
    pytest.importorskip("numba")
    how = ["--ranks", 2, "--launcher", shlex.join([*launcher.mpirun(), "-n"])]
    how = ["--ranks", 64, "--estimate", "--latency", 1] if estimated else how
    sizes = ["--side", 32, "--block", 8, "--rounds", 1, "--out", tmp_path]
    launcher.run("-m", "benchmarks.scaling", *how, *sizes, ranks=None)
    points = json.loads((tmp_path / "scaling.json").read_text())["points"]
    assert [point["scaling"] for point in points] == ["strong", "weak"]
    for point in points:  # At a second a message, the estimate counts a block's six faces.
        assert int(point["by hand"]) == 6 * estimated
        assert (point["distarray"] >= 4) == estimated


MASKS = """
import resource
import distarray as da

x = da.arange(64 * 4096) % 64
for step in range(250):
    chosen = x[x < 9][step:]
    (2 * chosen[chosen < 5]).sum()
    if step in (99, 249):
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def test_masks_whose_counts_change_leave_memory_flat(tmp_path):
    (tmp_path / "masks.py").write_text(MASKS)
    early, late = map(int, stand_in(4096, "masks", cwd=tmp_path).split())
    assert late - early < 16 << 10  # In KiB. Each step makes over 200 KiB of layouts.
