"""Opening the GPU, in real jobs, and the stand-in's likeness to CuPy."""

import importlib.util
import re
from functools import reduce

import numpy as np
import pytest

from distarray.backends.programs import Program, kernel_of
from tests import cupy_api
from tests.launcher import ROOT, run, run_source

STAND_IN = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests' / 'stand_in'}"}

needs_cupy = pytest.mark.skipif(
    not importlib.util.find_spec("cupy"), reason="needs CuPy: run `make test-cupy-api`"
)

OPEN = """
    import os, sys
    import distarray as da
    if da.default_mesh().rank == 1:
        {}
    assert not sys.modules.get("cupy")
    try:
        outcome = da.DeviceMesh(device="cuda")._backend.support
    except da.DeviceError as error:
        outcome = error
    da.print(*da.default_mesh().collective.all_gather_objects(str(outcome)), sep="\\n")
"""


@pytest.mark.parametrize(
    ("on_one_rank", "outcome"),
    [
        ("sys.modules['cupy'] = None", "needs CuPy"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "finds no GPU"),
        ("os.environ['DISTARRAY_CUDA_AWARE'] = '0'", "DISTARRAY_CUDA_AWARE=0 on rank 1"),
    ],
)
def test_what_one_rank_lacks_counts_for_all(on_one_rank, outcome, tmp_path):
    env = STAND_IN | {"DISTARRAY_CUDA_AWARE": "1"}
    lines = run_source(OPEN.format(on_one_rank), tmp_path, ranks=2, env=env).stdout.splitlines()
    assert [outcome in line for line in lines] == [True, True]


@pytest.mark.launches
def test_info_tells_each_ranks_device_and_why_blocks_are_staged():
    text = run("-m", "distarray", "info", "--device", "cuda", ranks=3, env=STAND_IN).stdout
    assert "ranks: 3, hosts: 1" in text
    assert "go through pinned host buffers: MPIX_Query_cuda_support says no" in text
    assert re.findall(r"threads, (cuda:\d)", text) == ["cuda:0", "cuda:1", "cuda:0"]


def test_info_needs_no_cupy():
    assert "threads, cpu" in run("-m", "distarray", "info", ranks=None).stdout


@needs_cupy
def test_cupy_has_all_that_the_stand_in_offers():
    assert set(cupy_api.RECORD.read_text().splitlines()) <= set(cupy_api.describe())


@needs_cupy
def test_cupy_has_every_name_that_we_spell_out():
    sources = [*(ROOT / "distarray" / "backends" / "cuda").glob("*.py"), ROOT / "benchmarks/gpu.py"]
    text = "".join([path.read_text() for path in sources])
    names = set(re.findall(r"\b(cupyx?)\.([\w.]*\w)", text))
    assert ("cupy", "copyto") in names
    for package, path in names:
        reduce(getattr, path.split("."), importlib.import_module(package))


@needs_cupy
def test_cupy_without_a_gpu_says_what_is_missing(tmp_path):
    env = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": f"{ROOT}:{cupy_api.location()}"}
    lines = run_source(OPEN.format("pass"), tmp_path, ranks=2, env=env).stdout.splitlines()
    assert ["CuPy finds no" in line for line in lines] == [True, True]


@needs_cupy
def test_cupy_takes_the_declaration_of_a_fused_kernel():
    from distarray.backends.cuda import fused

    single = np.dtype("f4")
    times, plus = (kernel_of(f, (single, single), single, single) for f in (np.multiply, np.add))
    kernel = fused._compiled(Program(((times, (~0, ~1)), (plus, (0, ~0))), (1,), False), 2, single)
    assert (kernel.nin, kernel.nout) == (2, 1)
