"""Deferral never shows where an array shares memory with the program."""

import numpy as np
import pytest

import distarray as da
from distarray.graph import queue
from tests.harness import assert_same, line

SHAPE = 12 * line().size, 50

pytestmark = pytest.mark.host_only


@pytest.fixture(autouse=True)
def _defer_these_sizes(monkeypatch):
    monkeypatch.setattr(queue, "large", 1 << 9)


def _same_deferred(program):
    with da.config.override(defer=False):
        expected = program()
    assert_same(program(), expected, rtol=0)


def _read_only(plain):
    view = plain.view()
    view.flags.writeable = False
    return view


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "da.frombuffer(read_only(plain)).reshape(plain.shape)",
        "da.frombuffer(plain).reshape(plain.shape)",
        "da.from_dlpack(read_only(plain))",
        "da.asarray(plain)",
        "da.distribute(plain, root=0)",
        "from_local(own)",
        "from_local(memoryview(own))",
        "from_local(own).T.T[:, ::-1]",
        "from_local(plain, placements=[da.Partial()])",
        "from_local(own).redistribute([da.Shard(1)], async_op=True)",
        "np.roll(from_local(own), 1, 0)",
        "da.map_blocks(lambda block: own, x)",
        "da.map_overlap(lambda block: own, x, depth=0, boundary=0)",
        "np.broadcast_arrays(x, plain[1])[1]",
        "np.where(x > 0, plain, x)",
        "x * plain[1, 1, ...]",
        "x + from_local(own)[:1]",
    ],
)
def test_memory_that_the_program_gave(source, mapped, tmp_path):
    def program():
        plain = np.memmap(tmp_path / "data", float, "w+", 0, SHAPE) if mapped else np.empty(SHAPE)
        plain.flat = np.arange(plain.size)
        x = da.ones(SHAPE)
        names = {"plain": plain, "own": plain[x.local_slices], "x": x, "read_only": _read_only}
        y = eval(source, {"np": np, "da": da, "from_local": da.DistArray.from_local, **names})
        before = y * 2 + x
        plain[...] = -7
        results = [da.to_numpy(before), da.to_numpy(y)]
        if y.flags.writeable:
            y += 1
        return [*results, np.array(plain)]

    _same_deferred(program)


@pytest.mark.parametrize(
    "source",
    [
        "keep(x.to_local())",
        "keep(x.T.to_local())",
        "keep(np.from_dlpack(x.to_local()))",
        "keep(np.asarray(memoryview(x[:, 1:].to_local())))",
        "keep(da.DistArray.from_local(x.to_local()).to_local())",
        "da.map_blocks(keep, x)",
        "np.apply_along_axis(keep, 1, x)",
    ],
)
def test_memory_that_the_program_took(source):
    def program():
        x, kept = da.ones(SHAPE) * 3, []
        before = x + 1
        eval(source, {"np": np, "da": da, "x": x, "keep": lambda b: kept.append(b) or b})
        after = np.roll(x, 1, 0) + x
        x += 1
        seen = kept[-1].copy()
        kept[-1][...] = 0
        return [seen, *map(da.to_numpy, (before, after, x))]

    _same_deferred(program)


def test_a_save_has_the_values_of_its_own_line(mpi_tmp_path):
    x = da.zeros(SHAPE)
    x += 1
    da.save(mpi_tmp_path / "x.npy", x)
    doubled = 2 * x
    x += 1
    da.save_checkpoint(mpi_tmp_path / "state", [x, doubled])
    mapped = da.load(mpi_tmp_path / "x.npy", mmap_mode="r") + 1
    x += 1
    da.save(mpi_tmp_path / "x.npy", x)
    assert_same([mapped, *da.load_checkpoint(mpi_tmp_path / "state")], [np.full(SHAPE, 2.0)] * 3)


def test_chained_reshapes_follow_a_write():
    x = da.arange(30.0)
    y = x.reshape(3, 10).reshape(5, 6)
    x += 1
    assert y.sum() == 465


def test_a_halo_of_a_named_slice_may_be_shown_by_one_rank():
    a, made, name = da.ones((SHAPE[0] + 1, SHAPE[1])), {}, "_sum"

    def add():
        made[name[1:]] = a[1:] + a[:-1]
        return repr(made["sum"]) if a.mesh.rank == 0 else "2."

    assert "2." in add()
    assert_same(made["sum"], np.full(SHAPE, 2.0))
