"""Where NumPy shares memory and distarray cannot, a write arrives or raises. It is never lost."""

import gc
import weakref

import numpy as np
import pytest

import distarray as da
from distarray.graph import sharded
from distarray.layout import caches
from tests.harness import assert_same, line

pytestmark = pytest.mark.host_only
several_ranks = pytest.mark.skipif(line().size == 1, reason="no reshape moves data")


@pytest.mark.parametrize(
    "statement",
    [
        "np.asarray(x)[:] = 1",
        "np.asarray(x, float)[0] += 1",
        "np.asanyarray(x[1:]).fill(1)",
        "np.ascontiguousarray(x).sort()",
        "np.asfortranarray(x.T)[0] = 1",
        "np.asarray(x.flat)[0] = 1",
        "np.from_dlpack(x)[0] = 1",
        "np.nditer(x, op_flags=['readwrite'])",
        "import scipy.ndimage as n; n.uniform_filter(np.ones((6, 5)), 3, output=x)",
        "import xarray; xarray.DataArray(x).values[0] = 1",
    ],
)
def test_a_gathered_copy_is_read_only_where_numpy_would_share(statement):
    with pytest.raises((ValueError, RuntimeError), match="read-only"):
        exec(statement, {"np": np, "x": da.zeros((6, 5))})


def test_bytes_are_those_of_the_elements():
    assert bytes(da.arange(5)) == bytes(np.arange(5))
    assert bytes(da.arange(5).max()) == bytes(np.arange(5).max())
    assert bytes(da.array(3)) == bytes(np.array(3))


def test_a_write_that_is_meant_for_a_mapped_file_is_refused(tmp_path):
    mapped = np.memmap(tmp_path / f"{line().rank}.raw", float, "w+", shape=(6, 5))
    for x in (da.asarray(mapped), da.ascontiguousarray(mapped[1:])):
        with pytest.raises(ValueError, match="read-only"):
            x[...] = 1
    for x in (da.array(mapped), da.asarray(mapped, "f4"), da.asarray(mapped.copy())):
        x += 1
        assert x.sum() == 30


@pytest.mark.parametrize(
    "copy", ["np.array(x)", "x.to_numpy()", "np.asarray(x, 'f4')", "np.asarray(x.sum())"]
)
def test_what_numpy_would_copy_is_writable(copy):
    x = da.zeros((6, 5))
    eval(copy)[...] = 1
    assert x.sum() == 0


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_code_that_copies_what_may_share_memory_gets_a_writable_copy(make):
    assert_same(make(0).permutation(da.arange(9)), make(0).permutation(9))


def test_a_replicated_array_shares_its_memory():
    x = da.zeros(4, placements=da.Replicate())
    np.asarray(x)[:] = 1
    assert x.sum() == 4


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState])
def test_numpys_own_shuffle_works_or_refuses(make):
    for x in (da.arange(40).reshape(20, 2), da.zeros(9, [("a", int)])):
        before = x.to_numpy()
        with pytest.raises(da.UnsupportedError, match=r"distarray\.random"):
            make(0).shuffle(x)
        assert_same(x, before)
    x, items = da.arange(9), list(range(9))
    make(0).shuffle(x)
    make(0).shuffle(items)
    assert x.tolist() == items != sorted(items)


@pytest.mark.parametrize("placements", [None, da.Replicate()])
def test_records_follow_their_array(placements):
    kind = np.dtype([("m", "f8"), ("at", [("x", "i1"), ("y", "i4")]), ("v", "f4", 2)], align=True)

    def program(p):
        record, inner, seen = p[4], p[4]["at"], []
        p["m"] = 1
        seen += [float(record["m"])]
        p["at"]["y"] = 2
        seen += [inner.item(), record == p[5]]
        inner["x"], record["v"][1] = 3, 4
        p.reshape(2, 15)["m"] += 1
        p[0] = record
        record[0] += 5
        return [*seen, repr(record), str(inner), record["v"].tolist(), p.tolist()[0][:2]]

    assert program(da.zeros(30, kind, placements=placements)) == program(np.zeros(30, kind))


def test_a_record_that_missed_a_local_write_raises_where_it_lies():
    p = da.zeros(30, [("m", "f8")])
    record = p[0]
    p.to_local()["m"] = 1
    if line().rank == 0:
        with pytest.raises(da.StaleViewError, match="to_local"):
            record["m"]


@pytest.mark.parametrize("through", ["x.reshape(7, 11)", "x[::-1]", "older"])
def test_elements_read_ahead_follow_a_write(through):
    x, seen = da.zeros(77), 0
    older = x.reshape(11, 7)
    for i in range(30):
        seen += float(x[i])
        if i == 12:
            eval(through, {"x": x, "older": older})[...] += 1
    assert seen == 17


@several_ranks
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("written", [0, 1])
def test_a_reshape_that_missed_a_local_write_raises_until_it_is_told(written, early):
    x = da.zeros(77)
    block = x.to_local() if early else None
    pair = [x, x.reshape(7, 11)]
    changed, other = pair[written], pair[1 - written]
    block = block if early and changed is x else changed.to_local()
    assert other.sum() == 0
    block[...] = 1
    del block
    assert changed.sum() == 77
    with pytest.raises(da.StaleViewError, match=r"x\[\.\.\.\] = x"):
        other.sum()
    changed[...] = changed
    assert other.sum() == 77


@several_ranks
def test_a_block_that_is_kept_may_be_written_before_each_reshape():
    x = da.zeros(77)
    block = x.to_local()
    for step in range(3):
        block += 1
        table = x.reshape(7, 11)
        assert table.sum() == 77 * (step + 1)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    "step", ["u.reshape(u.shape[::-1])", "u.reshape(-1).reshape(u.shape[::-1])"]
)
def test_a_chain_of_reshapes_frees_what_lies_between(step, keep):
    def program(u):
        kept, blocks = [u] if keep else [], []
        for k in range(12):
            u = eval(step)
            u[k % 3] += k
            blocks += [weakref.ref(u._block)] if isinstance(u, da.DistArray) else []
            kept += [u] if k == 5 and keep else []
        gc.collect()
        assert sum([block() is not None for block in blocks]) <= 4
        return u, kept

    assert_same(program(da.zeros((7, 11))), program(np.zeros((7, 11))))


def test_a_chain_of_reshapes_of_parts_is_freed_from_its_start():
    u, blocks = da.zeros((7, 11)), []
    for _ in range(12):
        u = u.reshape(-1)[::-1].reshape(u.shape[::-1])
        u += 1
        blocks.append(weakref.ref(u._block))
    assert sum([block() is not None for block in blocks]) <= 3 and u.min() == 12


def test_a_shrinking_view_keeps_no_plans_of_its_past(monkeypatch):
    monkeypatch.setattr(caches, "BUDGET", 1 << 15)
    u = da.zeros(1000)
    for _ in range(400):
        u = u[1:]
    gc.collect()
    forms = [each for each in gc.get_objects() if type(each) is sharded.Form]
    assert sum([600 < form.layout.size < 1000 for form in forms]) < 100


def test_seeding_gives_numpy_a_stream_of_its_own():
    draws = []
    for _ in range(2):
        da.random.seed(0)
        draws.append([da.random.rand(3).tolist(), np.random.rand(3).tolist()])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]
