import os

import pytest

from tests.launcher import ROOT, run, run_source

pytestmark = pytest.mark.launches

NO_MPI = {"MPI4PY_LIBMPI": "no-such-library.so"}
THREADS = """
    import distarray as da, threadpoolctl
    counts = da.default_mesh().collective.all_gather_objects(
        {pool["num_threads"] for pool in threadpoolctl.threadpool_info()})
    da.print(*set().union(*counts))
"""


def test_importing_does_not_start_mpi(tmp_path):
    source = """
        import sys, distarray as da
        print("mpi4py.MPI" in sys.modules, da.FakeCollective().world_size)
        print(da.arange(5).sum(), "mpi4py.MPI" in sys.modules)
    """
    assert run_source(source, tmp_path, ranks=None).stdout == "False 1\n10 True\n"


def test_features_are_imported_when_they_are_used(tmp_path):
    source = """
        import sys, numpy as np, distarray as da
        from distarray.arrays.registry import CREATORS, ROUTINES, WIDENERS, routine_for

        def loaded():
            return [name for name in sys.modules if name.startswith("distarray")]

        assert len(loaded()) < 200, len(loaded())
        names = {*CREATORS, *WIDENERS, "loadtxt", "genfromtxt"}
        da.implements(np.median)(lambda x: "mine")
        u = da.ones((9, 9))
        u[1:] += u[:-1]
        assert (u.sum(), np.median(u)) == (153, "mine")
        assert not {"distarray.io", "distarray.random", "distarray.routines.fft"} & {*loaded()}
        np.save("u.npy", u)
        routine_for(None)
        assert not {'zarr', 'h5py', 'netCDF4', 'scipy', 'xarray'} & set(sys.modules)
        assert {'save', 'savez', 'savetxt', 'loadtxt'} <= {f.__name__ for f in ROUTINES}
        count = len(ROUTINES)
        import importlib, pkgutil
        for module in pkgutil.walk_packages(da.routines.__path__, "distarray.routines."):
            importlib.import_module(module.name)
        assert (names, count) == ({*CREATORS, *WIDENERS}, len(ROUTINES))
        assert {*da.io.__all__} <= {*da.__all__}
    """
    run_source(source, tmp_path, ranks=None)


def test_no_thread_finds_a_routine_whose_module_is_half_imported(tmp_path):
    (tmp_path / "slow.py").write_text(
        "from __main__ import begun, routine, time\n"
        "routine('key')(lambda: LATER)\n"
        "begun.set(); time.sleep(0.2); LATER = 7\n"
    )
    source = f"""
        import sys, threading, time
        from distarray.arrays.registry import CHAPTERS, routine, routine_for
        sys.path.append({str(tmp_path)!r})
        CHAPTERS.clear()
        CHAPTERS["slow"], begun = None, threading.Event()
        threading.Thread(target=routine_for, args=["key"]).start()
        begun.wait(20)
        assert routine_for("key").function() == 7
    """
    run_source(source, tmp_path, ranks=None)


def test_one_process_needs_no_mpi_library_but_several_do(tmp_path):
    source = """
        import distarray as da
        x = da.arange(12.0, mesh=da.DeviceMesh((1, 1), ("a", "b"))).reshape(3, 4)
        da.save("x.npy", x @ x.T)
        da.print(da.load("x.npy").sum(), type(x.mesh["b"].collective).__name__)
    """
    assert run_source(source, tmp_path, ranks=None, env=NO_MPI).stdout == "1134.0 FakeCollective\n"
    result = run_source(source, tmp_path, ranks=2, env=NO_MPI, check=False)
    assert result.returncode
    assert "finds no MPI library" in result.stderr


def test_ranks_share_the_cores_unless_the_user_chose(tmp_path):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    unset = {"OMP_NUM_THREADS": "", "OPENBLAS_NUM_THREADS": ""}
    assert int(run_source(THREADS, tmp_path, ranks=2, env=unset).stdout) <= max(cores // 2, 1)
    chosen = {**unset, "OPENBLAS_NUM_THREADS": "2"}
    assert int(run_source(THREADS, tmp_path, ranks=2, env=chosen).stdout) == min(cores, 2)


def test_an_exception_on_one_rank_ends_the_job_with_its_traceback(tmp_path):
    source = """
        import distarray as da
        (2 ** da.array([1, 1, 1, -1])).sum()
    """
    result = run_source(source, tmp_path, ranks=2, check=False)
    assert result.returncode
    for words in ('job.py", line 2', "ValueError: Integers to negative", "rank 1"):
        assert words in result.stderr


def test_an_asynchronous_move_that_is_never_used_completes(tmp_path):
    source = """
        import distarray as da
        from mpi4py import MPI
        da.ones((2000, 500)).redistribute([da.Shard(1)], async_op=True)
    """
    for ending in ("", "    MPI.Finalize()"):
        assert run_source(source + ending, tmp_path, ranks=2).stderr == ""


@pytest.mark.thorough
def test_the_suite_fails_loudly(tmp_path):
    """A failure on one rank ends the run, and a run without the MPI tests is no pass."""
    (tmp_path / "conftest.py").write_text((ROOT / "tests" / "conftest.py").read_text())
    (tmp_path / "test_one.py").write_text(
        "import distarray as da\n"
        "def test_one():\n"
        "    assert da.default_mesh().rank != 1\n"
        "    da.ones(4).sum()\n"
    )
    pytest_command = ["-m", "pytest", "-p", "no:cacheprovider"]
    result = run(*pytest_command, "--with-mpi", ranks=2, cwd=tmp_path, check=False)
    assert result.returncode
    assert "FAILED on rank 1" in result.stderr
    assert "assert 1 != 1" in result.stderr
    for flags in ([], ["--with-mpi", "--ranks", "2"]):
        result = run(*pytest_command, *flags, ranks=None, cwd=tmp_path, check=False)
        assert result.returncode == pytest.ExitCode.USAGE_ERROR


def test_compiling_first_in_an_exit_handler_ends_quietly(tmp_path):
    pytest.importorskip("llvmlite")
    source = """
        import atexit, sys, distarray as da

        def work():
            y = da.ones(2_000_000)
            for _ in range(100):
                y = (y * y + y) / 2
                da.synchronize()
            print("llvmlite.binding" in sys.modules)

        atexit.register(work)
        da.default_mesh()
    """
    done = run_source(source, tmp_path, ranks=1)
    assert (done.stdout, done.stderr) == ("True\n", "")
