"""Tests are of two kinds, told apart by their folder.

Those in `SERIAL` run in one process that never starts MPI, and may launch jobs of their own. All
others run on every rank of ``mpirun -n N python -m pytest --with-mpi``.
"""

import os
import sys
import tempfile
from collections import Counter
from importlib import import_module
from pathlib import Path
from zlib import crc32

import pytest
from hypothesis import settings

from distarray import DeviceError, default_mesh
from distarray.backends.llvm import launching, machine
from distarray.graph import backlog, queue
from distarray.supervision.failure import abort
from tests import harness

SERIAL = {"layout", "jobs"}

# Every rank must draw the same examples, and no test is timed.
settings.register_profile("suite", deadline=None, derandomize=True, database=None)
settings.load_profile("suite")


def pytest_addoption(parser):
    parser.addoption("--serial", action="store_true", help="run the tests that need no mpirun")
    parser.addoption("--ranks", type=int, help="fail unless MPI has this many ranks")
    parser.addoption("--layouts", help="run differential cases on these layouts alone: a,b,c")
    parser.addoption("--sample", type=int, help="run each case on only this many of its layouts")
    parser.addoption("--part", help="K/N: deal the tests out into N parts, and run the Kth")
    parser.addoption("--defer-all", action="store_true", help="treat even tiny blocks as large")
    parser.addoption("--compile-all", action="store_true", help="compile chains at first sight")
    parser.addoption("--thorough", action="store_true", help="run the thorough tests too")
    parser.addoption("--slow", action="store_true", help="run the slow tests instead of the rest")


def _world():
    from mpi4py import MPI

    return MPI.COMM_WORLD


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """Only rank 0 uses pytest's temporary root: ranks that prune it together trip each other up."""
    if config.getoption("--with-mpi") and _world().rank:
        own = tempfile.TemporaryDirectory(prefix="pytest-rank-")
        config.option.basetemp = own.name
        config.add_cleanup(own.cleanup)


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    if config.getoption("--serial") == config.getoption("--with-mpi"):
        raise pytest.UsageError(
            "half of the tests would be skipped: run `make test`, or give either --serial or, "
            "under mpirun, --with-mpi"
        )
    if config.getoption("--layouts"):
        harness.chosen_layouts &= set(config.getoption("--layouts").split(","))
    harness.most_combinations = config.getoption("--sample")
    if config.getoption("--defer-all"):
        queue.large, backlog.large, backlog.slab = 1, 64, 128
        # While warnings are errors, every operation runs on its own line.
        config.addinivalue_line("filterwarnings", "default::RuntimeWarning")
    if machine.is_available():  # Its megabytes must not fall into a test that measures memory.
        import_module("llvmlite.binding")
    if config.getoption("--compile-all"):
        launching.eagerness = 1e12
    if config.getoption("--with-mpi"):
        if config.getoption("--ranks") not in (None, _world().size):
            raise pytest.UsageError(f"MPI has {_world().size} ranks, not as many as --ranks says")
        if _world().rank:
            reporter = config.pluginmanager.get_plugin("terminalreporter")
            reporter._tw._file = open(os.devnull, "w")  # noqa: SIM115
            config.add_cleanup(reporter._tw._file.close)


@pytest.fixture(autouse=True, scope="session")
def _open_the_device(request):
    """The first use of a GPU is collective, which must not fall into a test that counts."""
    if request.config.getoption("--with-mpi"):
        default_mesh()


def _is_serial(path):
    return Path(path).relative_to(Path(__file__).parent).parts[0] in SERIAL


def pytest_ignore_collect(collection_path, config):
    if (
        collection_path.name.startswith("test_")
        and Path(__file__).parent in collection_path.parents
    ):
        return _is_serial(collection_path) != config.getoption("--serial") or None
    return None


def _part(items, part, parts):
    """Deal out each function's cases in turn, so that a new test moves no other to another part."""
    dealt = Counter()
    for item in items:
        function = item.nodeid.partition("[")[0]
        dealt[function] += 1
        if (crc32(function.encode()) + dealt[function]) % parts == part - 1:
            yield item


def pytest_collection_modifyitems(config, items):
    slow = config.getoption("--slow")
    items[:] = [item for item in items if bool(item.get_closest_marker("slow")) == slow]
    if not (slow or config.getoption("--thorough")):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
    if part := config.getoption("--part"):
        items[:] = _part(items, *map(int, part.split("/")))
    for item in items:
        if not _is_serial(item.path):
            item.add_marker(pytest.mark.mpi)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """On a GPU, a test of a dtype that CuPy lacks ends at the error that says so."""
    if item.get_closest_marker("host_only") and os.environ.get("DISTARRAY_DEVICE") == "cuda":
        pytest.skip("it is about NumPy blocks")
    try:
        return (yield)
    except DeviceError as error:
        if "a GPU cannot hold dtype" not in str(error):
            raise
        pytest.skip(str(error).split(",")[0])
    finally:
        if simulated := sys.modules.get("tests.simulator.device"):
            faults, simulated.faults[:] = list(simulated.faults), []
            assert not faults, faults[0]


def _end_job_if_failed(report):
    """The other ranks may be waiting for this one, or would pair up with its next collective."""
    if report.failed and "mpi4py.MPI" in sys.modules and _world().size > 1:
        text = f"\nFAILED on rank {_world().rank}: {report.nodeid}\n{report.longreprtext}\n"
        os.write(2, text.encode())
        abort(1)


pytest_runtest_logreport = pytest_collectreport = lambda report: _end_job_if_failed(report)
