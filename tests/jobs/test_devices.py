"""Opening the GPU in real jobs, the simulator's own checks, and the run on a GPU."""

import os
import re

import pytest

from tests.launcher import ROOT, run, run_source

SIMULATED = {"PYTHONPATH": os.environ.get("PYTHONPATH", "")}
ON_CPU = {"DISTARRAY_DEVICE": "cpu"}

simulated = pytest.mark.skipif(
    "simulator" not in SIMULATED["PYTHONPATH"], reason="run by `make test-simulator`"
)

OPEN = """
    import os, sys
    import distarray as da
    rank = da.default_mesh().rank
    assert "cupy" not in sys.modules
    if rank == 1:
        {}
    try:
        outcome = da.DeviceMesh(device="cuda")._backend.support
    except da.DeviceError as error:
        outcome = error
    da.print(*da.default_mesh().collective.all_gather_objects(str(outcome)), sep="\\n")
"""


@simulated
@pytest.mark.parametrize(
    ("on_one_rank", "outcome"),
    [
        ("sys.modules['cupy'] = None", "needs CuPy"),
        ("import cupy; cupy.__version__ = '14.1.0'", "14.2 or later"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "finds no GPU"),
        ("os.environ['DISTARRAY_CUDA_AWARE'] = '0'", "DISTARRAY_CUDA_AWARE=0 on rank 1"),
    ],
)
def test_what_one_rank_lacks_counts_for_all(on_one_rank, outcome, tmp_path):
    env = SIMULATED | ON_CPU | {"DISTARRAY_CUDA_AWARE": "1"}
    lines = run_source(OPEN.format(on_one_rank), tmp_path, ranks=2, env=env).stdout.splitlines()
    assert [outcome in line for line in lines] == [True, True]


@simulated
def test_info_tells_each_ranks_device_and_why_blocks_are_staged():
    text = run("-m", "distarray", "info", "--device", "cuda", ranks=3, env=SIMULATED).stdout
    assert "ranks: 3, hosts: 1" in text
    assert "go through pinned host buffers: MPIX_Query_cuda_support says no" in text
    assert re.findall(r"threads, (cuda:\d)", text) == ["cuda:0", "cuda:1", "cuda:0"]


def test_info_needs_no_cupy():
    assert "threads, cpu" in run("-m", "distarray", "info", ranks=None, env=ON_CPU).stdout


@simulated
def test_cupy_without_a_gpu_says_what_is_missing(tmp_path):
    bare = re.sub(r"[^:]*simulator[^:]*:", "", SIMULATED["PYTHONPATH"])
    env = ON_CPU | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": bare}
    lines = run_source(OPEN.format("pass"), tmp_path, ranks=2, env=env).stdout.splitlines()
    assert ["CuPy finds no" in line for line in lines] == [True, True]


@simulated
@pytest.mark.parametrize(
    ("mistake", "fault"),
    [
        ("x[1:] = x[:-1]", "overlaps its source"),
        ("x.view('u1')[1:9].view('f8') + 1", "misaligned"),
        ("cupy.putmask(x, x > 0, x[:2])", "writes over its input"),
        ("x.set(pinned); pinned[0] = 7; x.get()", "changed during its upload"),
        ("cupy.add.at(x, [0, 0], 0.1)", "order that varies"),
        ("x += 1; MPI.buffer(x)", "while a stream was busy"),
        ("x.get(); MPI.buffer(x)", "not CUDA-aware"),
    ],
)
def test_the_simulator_objects(mistake, fault, tmp_path):
    source = f"""
        import cupy, cupyx, mpi4py
        mpi4py.rc.initialize = False
        from mpi4py import MPI
        x, pinned = cupy.ones(8), cupyx.zeros_pinned(8)
        {mistake}
    """
    job = run_source(source, tmp_path, ranks=None, env=SIMULATED, check=False)
    assert job.returncode and fault in job.stderr


@simulated
def test_nvidias_compiler_takes_each_kind_of_kernel(tmp_path):
    """The simulator has them compiled by g++, which is more lenient."""
    source = """
        import ctypes, os, pathlib
        import cupy, ml_dtypes, numpy as np, distarray as da
        from tests.simulator import kernels

        x = da.random.default_rng(0).random((300, 300))
        waves, half = x * 1j + 1, da.random.default_rng(0).random((4, 5), "f4").astype("f2")
        results = [x.std(0), waves.std(1), np.sign(waves[0]), np.nextafter(half, half)]
        results += [a.argmax() for a in (x, half, x.astype("i1"))] + [a // a for a in (x, half)]
        results += [np.where(x > 0.5, np.exp(x) % 2, (9 * x).astype("i4") << 2)]
        results += [da.nn.linear(x[:1].astype("f4"), x.astype(ml_dtypes.bfloat16))]
        results += [da.nn.softmax(x, -1), da.random.default_rng(0).random(9000, "f4")]
        results += [(x[1:] - x[:-1]).max(1), waves.sum(), half * 2 + half, (x > 0).any(0)]
        results += [np.log10(a) + np.log2(a) + np.exp2(a) ** a for a in (x[0], x.astype("f4"))]
        results += [np.hypot(x, x), abs(waves), (x.astype("f2") * 2).astype("u1")]
        results += [(x.astype(ml_dtypes.bfloat16) * 2).astype("i2")]
        results += [np.add.at(a, [0, 0], a[:2]) for a in (x, waves, half)]
        da.synchronize()

        for library in pathlib.Path(os.environ["CUDA_PATH"]).glob("lib/libnvrtc-builtins.so.*"):
            ctypes.CDLL(library)  # NVRTC would not find it there.
        for kernel in [k for k in kernels.known[1:] if k.name.startswith("distarray")]:
            options = cupy._core.core.assemble_cupy_compiler_options((*kernel.options,))
            if cupy.cuda.compiler.compile_using_nvrtc(kernel.source, options, "90")[0]:
                print(kernel.name.removeprefix("distarray_").partition("__")[0])
    """
    compiled = run_source(source, tmp_path, ranks=None, env=SIMULATED, timeout=200).stdout.split()
    assert {"chain", "rows", "fold", "uniform", "floor_divide", "nextafter", "sign"} <= set(
        compiled
    )


@simulated
@pytest.mark.parametrize(
    "command",
    [
        "pca.py",
        "kmeans.py --points 2000",
        "heat_equation.py --size 32 --steps 20",
        "spectral_solver.py --size 8 --steps 2 --time 0.05",
        "poisson.py --size 12",
        "train_mlp.py --epochs 1 --hidden 16",
    ],
)
def test_the_examples_run(command, tmp_path):
    script, *arguments = command.split()
    assert run(ROOT / "examples" / script, *arguments, ranks=2, env=SIMULATED, cwd=tmp_path).stdout


@simulated
def test_the_run_on_a_gpu_goes_on_after_a_failure_and_sums_up(tmp_path):
    files = "tests/backends/cuda/test_staging.py", "tests/backends/test_awareness.py"
    options = {"ranks": None, "cwd": ROOT, "check": False}
    good = run("-m", "tests.on_gpu", "--out", tmp_path, *files, env=SIMULATED, **options)
    assert good.returncode == 0 and good.stdout.endswith("jobs: 5 passed\n"), good.stdout
    assert (tmp_path / "summary.txt").read_text() == good.stdout
    broken = SIMULATED | {"PYTEST_ADDOPTS": "--no-such-option"}
    bad = run("-m", "tests.on_gpu", "--out", tmp_path, *files, env=broken, **options)
    assert bad.returncode == 1 and bad.stdout.endswith("jobs: 1 passed, 4 failed\n"), bad.stdout


@simulated
@pytest.mark.parametrize(
    "command",
    [
        "benchmarks.gpu --size 512 --rounds 2",
        "benchmarks --size 64 --rounds 2 --seconds 0.02 --parts kernels --out {}",
    ],
)
def test_the_benchmarks_run(command, tmp_path):
    job = run("-m", *command.format(tmp_path).split(), ranks=2, env=SIMULATED, timeout=300)
    assert "matmul" in job.stdout
