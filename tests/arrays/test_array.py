import copy
import math
import pickle
from collections import deque

import ml_dtypes
import numpy as np
import pytest

import distarray as da
from distarray import Replicate, Shard
from distarray.arrays.registry import ROUTINES, routine_for
from tests.harness import LAYOUTS, assert_same, line, place, plane, sample

A = sample(7, 5)


def test_repr_tells_the_part_from_the_whole():
    mesh = da.DeviceMesh(names=["tp"])
    x = da.zeros((1, 2, 32), mesh=mesh, placements=[Shard(1)])
    for words in ("global shape=(1, 2, 32)", f"local shape={x.local_shape}", "Shard(1)", "'tp'"):
        assert words in repr(x)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_looking_never_communicates(layout):
    x = place(A, layout)
    with da.forbid_communication():
        if layout == "replicated":
            assert (str(x), repr(x)) == (str(A), repr(A))
        else:
            assert "global shape=(7, 5)" in str(x)
        assert (x.shape, x.ndim, x.size, x.itemsize, x.device) == ((7, 5), 2, 35, 8, line().device)
        assert x.local_nbytes == sum(block.nbytes for block in x.local_shards())


def test_a_scalar_acts_as_numpys_on_one_rank_alone():
    x = da.arange(6)
    total, mean = x.sum(), x.mean()
    if line().rank:
        return
    assert (int(total), float(mean), complex(total), bool(total)) == (15, 2.5, 15, True)
    assert (round(mean), round(mean, 1), math.floor(mean), math.ceil(mean)) == (2, 2.5, 2, 3)
    assert (f"{mean:.2f}", f"{mean}", repr(total)) == ("2.50", "2.5", "np.int64(15)")
    assert ({15: "found"}[total], list(range(20))[total], [0] * total) == ("found", 15, [0] * 15)
    assert (da.isscalar(total), da.isscalar(x), da.isscalar(1.5)) == (True, False, True)
    assert (total.bit_count(), mean.as_integer_ratio(), mean.is_integer()) == (4, (5, 2), False)
    before = total
    total += 1
    assert (before, total) == (15, 16)
    total[...] = 3
    assert total == 3
    assert pickle.loads(pickle.dumps(mean)) == 2.5


def test_a_scalar_does_not_alias_but_a_0d_view_does():
    x = da.arange(6.0)
    scalar, view = x[5], x[5, ...]
    view += 1
    assert (scalar, x[5]) == (5, 6)


def test_what_makes_no_sense_for_an_array_raises_as_in_numpy():
    x = place(A, "rows")
    with da.forbid_communication():
        for call, error in ((bool, ValueError), (float, TypeError), (hash, TypeError)):
            with pytest.raises(error):
                call(x)
        with pytest.raises(da.UnsupportedError, match="pickled"):
            pickle.dumps(x)


def test_copies_are_independent():
    x = place(A, "boxes")
    copies = [copy.copy(x), copy.deepcopy({"x": x})["x"]]
    x[...] = 0
    assert_same(copies, [A, A])


def test_read_only_arrays_refuse_writes_on_every_rank():
    x = place(A, "owner")
    x.flags.writeable = False
    for write in (lambda: x[1:].fill(0), lambda: x.__iadd__(1), lambda: np.negative(x, out=x)):
        with pytest.raises(ValueError, match="read-only"):
            write()


def test_validate_names_the_ranks_that_differ():
    block = np.full(10_000, np.nan if line().rank % 2 else -np.nan)
    x = da.DistArray.from_local(block, line(), [Replicate()])
    with da.trace_communication() as trace:
        x.validate()
    assert trace.bytes_sent < 200
    place(A, "partial").validate()
    da.DistArray.from_local(block.astype(ml_dtypes.bfloat16), line(), [Replicate()]).validate()
    if line().size > 1:
        x.to_local()[0] = line().rank == 1
        with pytest.raises(ValueError, match=r"against ranks \[1\]"):
            x.validate()


@pytest.fixture
def unimplemented(monkeypatch):
    for function in (np.cumsum, np.flip, np.copyto):
        routine_for(function)
        monkeypatch.delitem(ROUTINES, function, raising=False)


@pytest.mark.usefixtures("unimplemented")
def test_a_function_without_a_routine_gathers_loudly():
    x, out = place(A, "rows"), place(A, "columns")
    with pytest.warns(da.GatherWarning, match="cumsum.* 280 bytes") as caught:
        assert_same(np.cumsum(x), np.cumsum(A))
    assert caught[0].filename == __file__
    with pytest.warns(da.GatherWarning):
        assert np.cumsum(x, 0, out=out) is out
    assert_same(out, np.cumsum(A, 0))
    assert_same(np.cumsum(place(A, "replicated")), np.cumsum(A))
    with da.config.override(gather_limit=279), da.forbid_communication():
        for gather in (np.cumsum, np.asarray):
            with pytest.raises(da.GatherLimitError, match="to_numpy"):
                gather(x)


@pytest.mark.usefixtures("unimplemented")
def test_a_write_to_a_gathered_copy_is_never_lost_in_silence():
    x = place(A, "rows")
    with pytest.raises(da.UnsupportedError, match="gathered copy"):
        np.copyto(x, 0)
    with pytest.warns(da.GatherWarning), pytest.raises(ValueError, match="read-only"):
        np.flip(x)[0] = 0


def test_implements_overrides_a_function(monkeypatch):
    monkeypatch.setitem(ROUTINES, np.ptp, routine_for(np.ptp))  # So that the old entry comes back.
    da.implements(np.ptp)(lambda x, axis=None: ("ours", x.max(axis) - x.min(axis)))
    assert_same(np.ptp(place(A, "rows"), axis=0), ("ours", np.ptp(A, axis=0)))
    with pytest.raises(TypeError, match="ufunc"):
        da.implements(np.add)


def test_arrays_are_found_in_any_container():
    assert_same(np.concatenate(deque([place(A, "replicated")] * 2)), np.concatenate([A, A]))


def test_other_types_get_their_turn():
    class Opaque:
        __array_ufunc__ = None

        def __radd__(self, other):
            return "reflected"

    assert place(A, "grid") + Opaque() == "reflected"


def test_results_stay_on_their_own_mesh():
    with plane()["tp"] as mesh:
        product = da.eye(3) @ da.eye(3)
    assert product.mesh == mesh
    assert_same(product, np.eye(3))


@pytest.mark.host_only
@pytest.mark.skipif(line().size == 1, reason="one rank holds the whole array")
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning")
def test_as_strided_reads_what_numpy_would_or_raises():
    as_strided, x = np.lib.stride_tricks.as_strided, place(A, "rows")
    for take in (lambda a: a, lambda a: a.T, lambda a: a[::-1, 1:4]):
        got, wanted = [as_strided(v, (2,) * 4, v.strides * 2) for v in (take(x), take(A))]
        assert_same(got, wanted)
        assert not got.flags.writeable
    for outside in ((x[3], (2,), (-8,)), (x[:, 0], (2,), (8,))):
        with pytest.raises(da.UnsupportedError, match="outside"):
            as_strided(*outside)


@pytest.mark.host_only
@pytest.mark.filterwarnings("ignore::distarray.GatherWarning", "ignore::PendingDeprecationWarning")
def test_star_with_a_matrix_is_its_product():
    x, m = place(A, "rows"), np.asmatrix(A.T)
    assert (repr(x * m), repr(m * x)) == (repr(A * m), repr(m * A))


def test_ndarray_of_a_shape_is_empty():
    assert da.ndarray((7, 5), int).spec == da.empty((7, 5)).spec
