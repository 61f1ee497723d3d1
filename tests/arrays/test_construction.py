import numpy as np
import pytest

import distarray as da
from distarray import DistArray, Owner, Replicate, Shard
from tests.harness import LAYOUTS, Checkerboard, assert_same, line, place, plane, sample

A = sample(7, 5)


def test_distribute_copies_each_ranks_array_split():
    with da.forbid_communication():
        x = da.distribute(A)
    mine = np.array_split(A, line().size)[line().rank]
    assert_same(x.to_local(), mine)
    assert_same(A[x.local_slices], mine)
    assert (x.local_shape, x.local_nbytes, x.nbytes) == (mine.shape, mine.nbytes, A.nbytes)
    assert not np.shares_memory(x.to_local(), A)


def test_only_the_root_needs_or_gets_the_array():
    last = line().size - 1
    x = da.distribute(A if line().rank == last else None, plane(), Checkerboard(), root=last)
    assert_same(da.to_numpy(x, root=last), A if line().rank == last else None)
    everywhere = da.broadcast_from_worker0(A.T if line().rank == 0 else None)
    assert everywhere.placements == (Replicate(),)
    assert_same(everywhere.to_local(), A.T)


@pytest.mark.host_only
def test_from_local_takes_uneven_and_missing_blocks_without_a_copy():
    lengths = [1, 0, 4, 2][: line().size]
    start = sum(lengths[: line().rank])
    block = A.T[:, start : start + lengths[line().rank]].copy()
    x = DistArray.from_local(block if block.size else None, placements=[Shard(1)])
    assert_same(x, A.T[:, : sum(lengths)])
    assert x.to_local() is block or not block.size


@pytest.mark.parametrize("layout", LAYOUTS)
def test_blocks_with_a_shape_are_neither_copied_nor_sent(layout):
    x = place(A, layout)
    with da.forbid_communication():
        y = DistArray.from_local_shards(x.local_shards(), x.spec, x.shape, x.mesh, dtype=x.dtype)
        if x.placements:
            y = DistArray.from_local(y.to_local(), x.mesh, x.spec, shape=x.shape)
    y += 1
    assert_same(x, A + 1)
    assert_same(DistArray.from_local_shards(x.local_shards(), x.spec, x.shape, x.mesh), A + 1)
    if x.placements and layout not in ("uneven", "reversed"):
        assert_same(DistArray.from_local(x.to_local(), x.mesh, x.placements), A + 1)


RANK = da.default_mesh().rank
BAD_INPUT = [
    (lambda: da.distribute(A, line(), [Shard(0), Shard(1)]), da.LayoutError, "one per mesh dim"),
    (lambda: da.distribute(A, line(), [Shard(2)]), np.exceptions.AxisError, r"Shard\(2\)"),
    (lambda: da.distribute(A, line(), [Owner(9)]), da.LayoutError, "outside"),
    (lambda: da.distribute(A, line(), ["rows"]), da.LayoutError, "Shard"),
    (lambda: da.distribute(A, [Shard(0)]), TypeError, "DeviceMesh"),
    (lambda: da.distribute(A, root=99), da.MeshError, "root 99"),
    (lambda: da.distribute(None, root=0), ValueError, "None"),
    (lambda: da.distribute(A.astype(object)), da.UnsupportedError, "object"),
    (lambda: da.distribute([{}] if RANK == 0 else None, root=0), da.UnsupportedError, "object"),
    (lambda: da.distribute(["a"], line(), da.Partial("max")), da.UnsupportedError, "reduced"),
    (lambda: da.zeros(3, device="tpu"), da.DeviceError, "tpu"),
    (lambda: da.Partial("mean"), da.LayoutError, "mean"),
    (lambda: DistArray.from_local(None), da.LayoutError, "None"),
    (lambda: DistArray.from_local(np.empty(2, object if RANK == 0 else int)), TypeError, "object"),
    (lambda: DistArray.from_local(A, shape=(99, 5)), da.LayoutError, "do not fit"),
    (lambda: da.distribute(A) + da.distribute(A.T), ValueError, r"\(7, 5\) \(5, 7\)"),
]
if line().size > 1:
    BAD_INPUT += [
        (lambda: DistArray.from_local(np.ones((2, 3 + RANK))), da.LayoutError, "rank 1 has"),
        (lambda: DistArray.from_local(np.ones(2, "f4" if RANK else "f8")), ValueError, "dtypes"),
        (lambda: DistArray.from_local(np.ones((2,) * (1 + RANK))), ValueError, "axes"),
        (lambda: DistArray.from_local(A, None, Shard(RANK % 2)), ValueError, "placements"),
        (lambda: DistArray.from_local(A[RANK:], None, Replicate()), ValueError, "do not fit"),
    ]


@pytest.mark.parametrize(("call", "error", "words"), BAD_INPUT)
def test_bad_input_raises_on_every_rank_and_the_job_goes_on(call, error, words):
    x = da.distribute(A)
    with pytest.raises(error, match=words):
        call()
    assert x.sum() == A.sum()


def test_one_read_only_block_makes_writes_fail_on_all_ranks():
    block = np.ones(2)
    block.flags.writeable = line().rank > 0
    x = DistArray.from_local(block, line(), [Shard(0)])
    with pytest.raises(ValueError, match="read-only"):
        x[-1] = 0


@pytest.mark.host_only
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning", "ignore::PendingDeprecationWarning")
@pytest.mark.parametrize("kind", [lambda a: np.ma.masked_less(a, 0), np.asmatrix])
def test_masked_arrays_and_matrices_keep_their_class(kind):
    a = sample(4, 4)
    x, special = da.distribute(a), kind(a)
    assert repr(x + special) == repr(a + special)
    assert repr(np.dot(special, x)) == repr(np.dot(special, a))
    assert repr(da.ones_like(special)) == repr(np.ones_like(special))
    assert da.asanyarray(special) is special


@pytest.mark.host_only
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning")
def test_numpy_ma_sees_the_whole_array():
    x = da.distribute(A)
    for function in (np.ma.getdata, np.ma.sqrt, lambda y: np.ma.masked_less(y, 0)):
        assert repr(function(x)) == repr(function(A))
